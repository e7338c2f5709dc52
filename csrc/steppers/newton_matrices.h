/* The matrices (eigenvalue / h - Jacobian) of a Radau step, and their LU factors. They are small
 * and lie across the lanes, or else each member's go to LAPACK. */
#pragma once

#include "stepper.h"

/* A row must be this much larger to replace the pivot, since a swap in any lane costs all. */
#define PIVOT_ADVANTAGE 4

typedef struct {
    row re, im;
} complex_row;

typedef struct {
    machine at_point, along; /* the two parts of the field's derivative; they share their rows */
    const rt_lapack *lapack; /* or NULL */
    int64_t n;
    row *factors, *pivots;
    double *column; /* for LAPACK */
} newton_matrices;

/* An infinite slope, as of a root at zero, would end Newton's method; a wrong one only slows it. */
INLINE vec finite_or_zero(vec x) { return choose(is_finite(x), x, splat(0)); }

INLINE row *directions_of(const newton_matrices *m)
{
    return m->along.rows + m->along.tape->states + m->along.tape->inputs - m->n;
}

INLINE complex_row *matrix_in_lanes(const newton_matrices *m, int pair)
{
    return (complex_row *)m->factors + pair * m->n * m->n;
}

INLINE vec size_of_entry(const complex_row *a, int t)
{
    return magnitude(a->re.v[t]) + magnitude(a->im.v[t]);
}

/* a -= b c */
INLINE void subtract_product(complex_row *a, const complex_row *b, const complex_row *c)
{
    EACH_VECTOR(t) {
        vec re = c->re.v[t], im = c->im.v[t];
        a->re.v[t] = mul_add(b->im.v[t], im, mul_add(-b->re.v[t], re, a->re.v[t]));
        a->im.v[t] = mul_add(-b->im.v[t], re, mul_add(-b->re.v[t], im, a->im.v[t]));
    }
}

INLINE complex_row product(const complex_row *a, const complex_row *b)
{
    complex_row c;
    EACH_VECTOR(t) {
        c.re.v[t] = mul_add(a->re.v[t], b->re.v[t], -(a->im.v[t] * b->im.v[t]));
        c.im.v[t] = mul_add(a->re.v[t], b->im.v[t], a->im.v[t] * b->re.v[t]);
    }
    return c;
}

/* In each lane, swap row k of `a` with the row that `pivot` names. */
INLINE void swap_with_pivots(complex_row *a, int64_t width, int64_t k, const row *pivot)
{
    uint64_t rest = 0;
    EACH_VECTOR(t) rest |= tile_bits(pivot->v[t] != (double)k, t);
    while (rest) {
        const double other = pivot->lane[__builtin_ctzll(rest)];
        row *upper = &a[k * width].re, *lower = &a[(int64_t)other * width].re;
        EACH_VECTOR(t) {
            mask swaps = pivot->v[t] == other;
            rest &= ~tile_bits(swaps, t);
            for (int64_t j = 0; j < 2 * width; j++) {
                vec kept = upper[j].v[t];
                upper[j].v[t] = choose(swaps, lower[j].v[t], kept);
                lower[j].v[t] = choose(swaps, kept, lower[j].v[t]);
            }
        }
    }
}

/* Gaussian elimination, row by row. The diagonal keeps the reciprocals of the pivots. */
static void factor_lanes(complex_row *a, row *pivots, int64_t n)
{
    for (int64_t k = 0; k < n; k++) {
        EACH_VECTOR(t) {
            vec largest = PIVOT_ADVANTAGE * size_of_entry(a + k * n + k, t), at = splat((double)k);
            for (int64_t i = k + 1; i < n; i++) {
                vec size = size_of_entry(a + i * n + k, t);
                at = choose(size > largest, splat((double)i), at);
                largest = larger(size, largest);
            }
            pivots[k].v[t] = at;
        }
        swap_with_pivots(a, n, k, pivots + k);
        complex_row *top = a + k * n;
        EACH_VECTOR(t) {
            /* Scaled first, since the square of a pivot may overflow. */
            vec scale = 1 / size_of_entry(top + k, t);
            vec re = top[k].re.v[t] * scale, im = top[k].im.v[t] * scale;
            scale /= mul_add(re, re, im * im);
            top[k].re.v[t] = re * scale;
            top[k].im.v[t] = -im * scale;
        }
        for (complex_row *below = top + n; below < a + n * n; below += n) {
            const complex_row multiplier = below[k] = product(below + k, top + k);
            for (int64_t j = k + 1; j < n; j++)
                subtract_product(below + j, &multiplier, top + j);
        }
    }
}

static void solve_lanes(const complex_row *a, const row *pivots, int64_t n, complex_row *x)
{
    for (int64_t k = 0; k < n; k++)
        swap_with_pivots(x, 1, k, pivots + k);
    for (int64_t i = 1; i < n; i++) {
        complex_row sum = x[i];
        for (int64_t j = 0; j < i; j++)
            subtract_product(&sum, a + i * n + j, x + j);
        x[i] = sum;
    }
    for (int64_t i = n - 1; i >= 0; i--) {
        complex_row sum = x[i];
        for (int64_t j = n - 1; j > i; j--)
            subtract_product(&sum, a + i * n + j, x + j);
        x[i] = product(&sum, a + i * n + i);
    }
}

static void factor_all_lanes(const newton_matrices *m, const complex_row shifts[RT_RADAU_PAIRS])
{
    const int64_t n = m->n;
    run(m->at_point);
    for (int64_t j = 0; j < n; j++) {
        fill(directions_of(m) + j, 1);
        run(m->along);
        fill(directions_of(m) + j, 0);
        UNROLL for (int pair = 0; pair < RT_RADAU_PAIRS; pair++) {
            complex_row *column = matrix_in_lanes(m, pair) + j;
            for (int64_t i = 0; i < n; i++) {
                EACH_VECTOR(t)
                    column[i * n].re.v[t] = -finite_or_zero(output_row(m->along, i)->v[t]);
                fill(&column[i * n].im, 0);
            }
            EACH_VECTOR(t) column[j * n].re.v[t] += shifts[pair].re.v[t];
            column[j * n].im = shifts[pair].im;
        }
    }
    for (int pair = 0; pair < RT_RADAU_PAIRS; pair++)
        factor_lanes(matrix_in_lanes(m, pair), m->pivots + pair * n, n);
}

/* Column by column, with each entry's real part and then its imaginary one. */
INLINE double *matrix_of_lane(const newton_matrices *m, uint64_t lane, int pair)
{
    return (double *)m->factors + ((int64_t)lane * RT_RADAU_PAIRS + pair) * 2 * m->n * m->n;
}

INLINE int *pivots_of_lane(const newton_matrices *m, uint64_t lane, int pair)
{
    return (int *)m->pivots + ((int64_t)lane * RT_RADAU_PAIRS + pair) * m->n;
}

/* The derivative's arguments must hold this lane's member in all lanes; each takes a column. */
static void factor_one_lane(const newton_matrices *m, uint64_t lane,
                            const complex_row shifts[RT_RADAU_PAIRS])
{
    int n = (int)m->n, info;
    double *matrix = matrix_of_lane(m, lane, 0);
    run(m->at_point);
    for (int64_t first = 0; first < n; first += LANES) {
        const int64_t columns = n - first < LANES ? n - first : LANES;
        for (int64_t j = 0; j < columns; j++)
            directions_of(m)[first + j].lane[j] = 1;
        run(m->along);
        memset(directions_of(m) + first, 0, (size_t)columns * sizeof(row));
        for (int64_t i = 0; i < n; i++) {
            row slopes;
            EACH_VECTOR(t) slopes.v[t] = finite_or_zero(output_row(m->along, i)->v[t]);
            for (int64_t j = 0; j < columns; j++)
                matrix[2 * ((first + j) * n + i)] = -slopes.lane[j],
                matrix[2 * ((first + j) * n + i) + 1] = 0;
        }
    }
    for (int pair = RT_RADAU_PAIRS - 1; pair >= 0; pair--) {
        double *own = matrix_of_lane(m, lane, pair);
        if (pair)
            memcpy(own, matrix, 2 * sizeof(double) * (size_t)n * (size_t)n);
        for (int64_t i = 0; i < n; i++) {
            own[2 * i * (n + 1)] += shifts[pair].re.lane[lane];
            own[2 * i * (n + 1) + 1] = shifts[pair].im.lane[lane];
        }
        m->lapack->zgetrf(&n, &n, own, &n, pivots_of_lane(m, lane, pair), &info);
    }
}

/* At the stepper's state and input. Small matrices are made in all lanes, whichever are wanted. */
static void factor_matrices(const newton_matrices *m, const stepper *s, uint64_t wanted,
                            const complex_row shifts[RT_RADAU_PAIRS])
{
    const int64_t n = m->n, inputs = s->field.tape->inputs;
    const row *u = s->field.rows + n;
    if (!m->lapack) {
        copy_rows(m->along.rows, s->x, n);
        copy_rows(m->along.rows + n, u, inputs);
        factor_all_lanes(m, shifts);
        return;
    }
    EACH_LANE(lane, wanted) {
        for (int64_t i = 0; i < n + inputs; i++)
            fill(m->along.rows + i, (i < n ? s->x + i : u + i - n)->lane[lane]);
        factor_one_lane(m, lane, shifts);
    }
}

/* Multiply x by the inverse of one matrix, at least in the lanes wanted. */
static void solve(const newton_matrices *m, int pair, complex_row *x, uint64_t wanted)
{
    if (!m->lapack) {
        solve_lanes(matrix_in_lanes(m, pair), m->pivots + pair * m->n, m->n, x);
        return;
    }
    int n = (int)m->n, one = 1, info;
    char untransposed = 'N';
    row *parts = &x->re;
    EACH_LANE(lane, wanted) {
        for (int64_t i = 0; i < 2 * n; i++)
            m->column[i] = parts[i].lane[lane];
        m->lapack->zgetrs(&untransposed, &n, &one, matrix_of_lane(m, lane, pair), &n,
                          pivots_of_lane(m, lane, pair), m->column, &n, &info);
        for (int64_t i = 0; i < 2 * n; i++)
            parts[i].lane[lane] = m->column[i];
    }
}

INLINE int64_t rows_of_matrices(const rt_ode_job *job, int64_t members)
{
    const int64_t n = job->dim, entries = 2 * RT_RADAU_PAIRS * n * n;
    const int64_t factors =
        job->lapack && members < LANES ? entries * members / LANES + 1 : entries;
    return job->at_point->rows + factors + (RT_RADAU_PAIRS + 1) * n;
}

static newton_matrices make_matrices(const rt_ode_job *job, row **workspace)
{
    newton_matrices m = {load_machine(job->at_point, workspace), .lapack = job->lapack, job->dim};
    m.along = (machine){job->along, m.at_point.rows};
    m.pivots = take_rows(workspace, RT_RADAU_PAIRS * m.n);
    m.column = (double *)take_rows(workspace, m.n);
    m.factors = *workspace; /* They take what is left. */
    return m;
}
