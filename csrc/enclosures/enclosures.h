/* Enclosures over boxes, for the proofs. docs/proofs.md derives the bounds. No size is checked here.
 *
 * A form is 2 + symbols numbers: a radius, a centre, and a term for each symbol. It stands for the
 * values within the radius of centre + sum of e[k] term[k], where all forms of a box share one e in
 * [-1, 1]^symbols. Overflow gives infinity or NaN, which proves nothing. */
#pragma once

#include <stdint.h>
#include <string.h>

enum { RT_RADIUS, RT_CENTRE, RT_TERMS };

/* What a step makes of its entries, each a source and a number. */
enum {
    RT_SUM,  /* the sum of number * source */
    RT_KINK, /* max(number * source, source), for a number in [-1, 1] */
    RT_GATE, /* from (value, low), (coordinate, high) and (z, zone): a skeleton's blend of value */
    /* The rest are for `carry` alone. */
    RT_PRODUCT, /* of two sources */
    RT_CURVE,   /* the numbers are a function's place in the table, its curvature and its limits */
    RT_JUMP,    /* 1 where the source is positive, and 0 where it is negative */
};

/* The values are a box's `sides` coordinates, then the `states` of x, then one for each step. */
typedef struct {
    int64_t sides, states, steps, results;
    const int64_t *kinds, *starts, *sources, *result_places;
    const double *numbers;
} rt_program;

/* Without `groups`, the program runs once. Otherwise its n results are its first arguments, or with
 * a step h their rates. The symbols are then n of the start, `groups` times n of the steps'
 * radii, and one that is kept free. */
typedef struct {
    int64_t first, last, groups;
    int64_t spare; /* for one run: the last symbols, which no argument uses */
    double h;
} rt_journey;

enum { RT_RECTIFIED, RT_LOGARITHMIC };

/* Each profile has a table of pairs: a function and its slope at multiples of 1 / RT_KNOTS. */
enum { RT_KNOTS = 2048, RT_LAST_KNOT = 16 };

typedef struct {
    int64_t states, count;
    const int64_t *profiles;
    const double *directions, *weights, *tables[2];
} rt_ridges;

/* V = x'Px + the ridges. `slack` is a matrix whose form in |x| covers the tables and rounding. */
typedef struct {
    rt_ridges ridges;
    const double *P, *slack;
} rt_lyapunov;

/* The columns of `bound`'s result. An effect for each symbol follows. */
enum { RT_VALUE, RT_EXCESS, RT_LEAST_VALUE, RT_MOST_EXCESS, RT_EFFECTS };

/* Arrays have a row for each box or point. Each function returns zero if memory ran out. */
typedef struct {
    /* The forms of the results, with x = basis * coordinates. Without `half`, there is no symbol. */
    int (*enclose)(const rt_program *program, const double *basis, double widening, int64_t boxes,
                   const double *centre, const double *half, double *forms, uint8_t *needed);
    /* From the forms of (f, s, x), bounds on V(x) and on E V(f + s noise) - rate V(x). */
    int (*bound)(const rt_lyapunov *V, double rate, int is_noisy, int64_t symbols, int64_t boxes,
                 const double *forms, double *bounds);
    /* Each ridge's expectation at f + s noise, without its weight. `s` may be NULL. */
    int (*expect)(const rt_ridges *ridges, int64_t points, const double *f, const double *s,
                  double *values);
    /* From the forms of the arguments of a program without `states`, to those of its results. */
    int (*carry)(const rt_program *program, const rt_journey *journey, int64_t symbols,
                 int64_t count, const double *arguments, double *results);
} rt_enclosures;

extern const rt_enclosures rt_enclosures_baseline, rt_enclosures_avx2, rt_enclosures_avx512;

/* The processor must have this instruction set. */
static inline const rt_enclosures *rt_enclosures_for(const char *isa)
{
#ifdef __x86_64__
    if (strcmp(isa, "baseline") != 0)
        return strcmp(isa, "avx2") == 0 ? &rt_enclosures_avx2 : &rt_enclosures_avx512;
#endif
    (void)isa;
    return &rt_enclosures_baseline;
}
