/* Carry zonotopes through a model's own functions, for one step or many. See docs/regions.md. */
#pragma once

#include "../function_list.h"
#include "../ops/kernels.h"
#include "affine.h"

/* The kernels' relative error is far below this. */
#define KERNEL_ERROR 0x1p-44
#define PIECES 4
#define MOST_PICARD_ROUNDS 6

#define AS_NUMBER(name, arity) NUMBER_OF_##name,
enum { RT_EACH_FUNCTION(AS_NUMBER) };

#define CASE_1(name) \
    case NUMBER_OF_##name: \
        EACH_ROW(k, PIECES + 1) y[k] = kernel_##name(z[k]); \
        break;
#define CASE_2(name)
#define CASE_3(name)
#define AS_CASE(name, arity) CASE_##arity(name)

static void sample_function(int function, const vec *z, vec *y)
{
    switch (function) {
        RT_EACH_FUNCTION(AS_CASE)
    }
}

/* The chord, and the residual at its knots. Between those, `curvature` bounds the second
 * derivative; where that is infinite, the function is convex or concave. */
INLINE void curve(values v, vec *out, const vec *z, const double *numbers)
{
    const double curvature = numbers[1], least = numbers[2], most = numbers[3];
    const vec centre = z[RT_CENTRE];
    const vec spread = round_up(spread_of(z, v.symbols) + 4 * EPSILON * magnitude(centre), 0);
    vec knots[PIECES + 1], y[PIECES + 1] = {0}, gaps[PIECES + 1];
    EACH_ROW(k, PIECES + 1) knots[k] = centre + spread * (2.0 * k / PIECES - 1);
    sample_function((int)numbers[0], knots, y);
    const vec slope = (y[PIECES] - y[0]) / (2 * spread);
    vec low = splat(INFINITY), high = -low, size = ZERO, pad = ZERO;
    EACH_ROW(k, PIECES + 1) {
        gaps[k] = y[k] - slope * (knots[k] - centre);
        low = smaller(low, gaps[k]), high = larger(high, gaps[k]), size += magnitude(y[k]);
    }
    if (isfinite(curvature)) {
        const vec piece = spread * (2.0 / PIECES) + 2 * EPSILON * magnitude(centre);
        pad = curvature / 8 * piece * piece;
    } else {
        EACH_ROW(k, PIECES - 1)
            pad = larger(pad, magnitude(gaps[k] - 2 * gaps[k + 1] + gaps[k + 2]));
        /* Rounding spaces the knots unevenly. */
        pad *= 2 * choose(spread > 64 * EPSILON * magnitude(centre), splat(0.6), splat(4));
    }
    if ((int)numbers[0] == NUMBER_OF_reciprocal)
        pad = choose(magnitude(centre) > spread, pad, splat(NAN));
    const vec gap = (high - low) / 2 + pad + KERNEL_ERROR * (size + magnitude(slope) * spread);
    /* Over a wide range, the function's own limits may be the narrower. */
    const mask is_flat = (gap > (most - least) / 2) & (size == size);
    EACH(k, v.symbols) out[RT_TERMS + k] = choose(is_flat, ZERO, slope * z[RT_TERMS + k]);
    out[RT_CENTRE] = choose(is_flat, splat((least + most) / 2), (low + high) / 2);
    const vec radius = magnitude(slope) * z[RT_RADIUS] + gap;
    out[RT_RADIUS] = round_up(choose(is_flat, splat((most - least) / 2), radius), 0);
}

/* The square of a symbol lies between 0 and 1, and so does that of a whole form's deviation. */
INLINE void product(values v, vec *out, const vec *a, const vec *b, vec size)
{
    const vec rest = spread_of(a, v.symbols) * spread_of(b, v.symbols);
    vec shift = ZERO, saved = ZERO;
    EACH(k, v.symbols) {
        const vec half = a[RT_TERMS + k] * b[RT_TERMS + k] / 2;
        shift += half, saved += magnitude(half);
        out[RT_TERMS + k] = a[RT_CENTRE] * b[RT_TERMS + k] + b[RT_CENTRE] * a[RT_TERMS + k];
    }
    if (a == b)
        shift = saved = rest / 2;
    out[RT_CENTRE] = a[RT_CENTRE] * b[RT_CENTRE] + shift;
    const vec radius = magnitude(a[RT_CENTRE]) * b[RT_RADIUS]
                       + magnitude(b[RT_CENTRE]) * a[RT_RADIUS] + (rest - saved);
    out[RT_RADIUS] = round_up(radius + (double)(v.symbols + 8) * EPSILON * size, 0);
}

/* 1 above zero, 0 below it, and anything between at zero. */
INLINE void jump(values v, vec *out, const vec *z)
{
    const vec spread = spread_of(z, v.symbols);
    const mask is_decided = magnitude(z[RT_CENTRE]) > spread;
    EACH(k, v.symbols) out[RT_TERMS + k] = ZERO;
    out[RT_CENTRE] = choose(is_decided, truth(z[RT_CENTRE] > 0), splat(0.5));
    out[RT_RADIUS] = choose(is_decided, ZERO, splat(0.5)) + 0 * (spread + z[RT_CENTRE]);
}

/* A radius beyond rounding becomes the lane's next spare symbol, so that it can cancel later. */
INLINE void name_radius(values v, vec *form, vec *left, int64_t spare)
{
    const vec rounding = 0x1p-30 * (1 + size_of(form, v.symbols));
    const mask is_named = (form[RT_RADIUS] > rounding) & (*left > 0);
    EACH(k, spare) {
        vec *term = form + RT_TERMS + v.symbols - 1 - k;
        *term = choose(is_named & (*left == (double)(k + 1)), form[RT_RADIUS], *term);
    }
    form[RT_RADIUS] = choose(is_named, ZERO, form[RT_RADIUS]), *left -= truth(is_named);
}

/* The arguments are in place. */
static void run_model(const rt_program *p, values v, int64_t spare)
{
    vec left = splat((double)spare);
    EACH(i, p->sides) v.sizes[i] = size_of(form_at(v, i), v.symbols);
    for (int64_t step = 0, place = p->sides; step < p->steps; step++, place++) {
        vec *out = form_at(v, place);
        const int64_t *sources = p->sources + p->starts[step];
        const double *numbers = p->numbers + p->starts[step];
        if (p->kinds[step] == RT_SUM)
            sum(v, out, p->starts[step + 1] - p->starts[step], sources, numbers);
        else if (p->kinds[step] == RT_KINK)
            kink(v, out, form_at(v, sources[0]), numbers[0]);
        else if (p->kinds[step] == RT_CURVE)
            curve(v, out, form_at(v, sources[0]), numbers);
        else if (p->kinds[step] == RT_PRODUCT)
            product(v, out, form_at(v, sources[0]), form_at(v, sources[1]),
                    v.sizes[sources[0]] * v.sizes[sources[1]]);
        else
            jump(v, out, form_at(v, sources[0]));
        if (spare && p->kinds[step] != RT_SUM)
            name_radius(v, out, &left, spare);
        v.sizes[place] = size_of(out, v.symbols);
    }
}

/* One step of an ODE. The last symbol is the time within it. A tube is guessed from the field's
 * last enclosure, and holds every path if Picard's integral maps it strictly into itself. The
 * field's mean over the tube is then the step's slope. `x` is NaN where no tube was found. */
static void picard_step(const rt_program *p, values v, vec *x, vec *next, vec *tube, double h)
{
    const int64_t n = p->results, time = RT_TERMS + v.symbols - 1;
    mask is_found = ZERO != ZERO;
    memcpy(tube, x, (size_t)(n * v.stride) * sizeof(vec));
    EACH(i, n * v.stride) next[i] = splat(NAN);
    for (int round = 0, is_open = 1; is_open && round < MOST_PICARD_ROUNDS; round++) {
        memcpy(v.forms, tube, (size_t)(n * v.stride) * sizeof(vec));
        run_model(p, v, 0);
        mask holds = ZERO == ZERO;
        EACH(i, n) {
            const vec *f = form_at(v, p->result_places[i]), *from = x + i * v.stride;
            vec *to = tube + i * v.stride, lost = h * (f[RT_RADIUS] + magnitude(f[time]) / 8);
            const vec centre = from[RT_CENTRE] + h * (f[RT_CENTRE] / 2 - f[time] / 8);
            const vec along = h / 2 * f[RT_CENTRE];
            vec moved = magnitude(centre - to[RT_CENTRE]) + magnitude(along - to[time]);
            to[RT_CENTRE] = centre, to[time] = along;
            for (int64_t k = RT_TERMS; k < time; k++) {
                const vec term = from[k] + h / 2 * f[k];
                lost += h / 2 * magnitude(f[k]), moved += magnitude(term - to[k]), to[k] = term;
            }
            lost += 8 * EPSILON * (v.sizes[i] + h * v.sizes[p->result_places[i]]) + from[RT_RADIUS];
            holds &= round_up(lost + moved, v.symbols) < to[RT_RADIUS];
            to[RT_RADIUS] = 1.25 * lost + (0.25 + 0.25 * round) * moved + 2 * TINY;
        }
        holds &= ~is_found, is_found |= holds, is_open = 0;
        EACH(i, n) {
            const vec *f = form_at(v, p->result_places[i]), *from = x + i * v.stride;
            vec *to = next + i * v.stride;
            const vec size = size_of(from, v.symbols) + h * v.sizes[p->result_places[i]];
            const vec radius = from[RT_RADIUS] + h * f[RT_RADIUS] + 4 * EPSILON * size;
            to[RT_RADIUS] = choose(holds, round_up(radius, 0), to[RT_RADIUS]);
            for (int64_t k = RT_CENTRE; k < time; k++)
                to[k] = choose(holds, from[k] + h * f[k], to[k]);
            to[time] = ZERO;
        }
        EACH(lane, WIDTH) is_open |= !is_found[lane] && !isnan(x[RT_RADIUS][lane]);
    }
}

/* The radii and the first few groups of symbols are boxed together, into the last of those. Each
 * boxing loses some, so a group's turn comes only once in many turns of the one before. */
INLINE void renew_symbols(values v, vec *x, int64_t n, const rt_journey *journey, int64_t step)
{
    const int64_t turns = journey->h > 0 ? 8 : 4;
    int64_t boxed = n;
    for (int64_t rest = step + 1; rest % turns == 0 && boxed < n * journey->groups; rest /= turns)
        boxed += n;
    EACH(i, n) {
        vec *form = x + i * v.stride, *groups = form + RT_TERMS + n, radius = form[RT_RADIUS];
        EACH(k, boxed) radius += magnitude(groups[k]), groups[k] = ZERO;
        groups[boxed - n + i] = round_up(radius, boxed), form[RT_RADIUS] = 0 * radius;
    }
}

static int carry(const rt_program *p, const rt_journey *journey, int64_t symbols, int64_t count,
                 const double *arguments, double *results)
{
    const int64_t n = p->results, length = RT_TERMS + symbols, places = p->sides + p->steps;
    const int64_t stride = RT_CENTRE + (symbols / PANEL + 1) * PANEL;
    vec *memory = zeroed_vectors(places * (stride + 1) + 3 * n * stride);
    if (!memory)
        return 0;
    values v = {memory, memory + places * stride, symbols, stride};
    vec *x = v.sizes + places, *next = x + n * stride, *tube = next + n * stride;
    const size_t bytes = (size_t)(n * stride) * sizeof(vec);

    for (int64_t first = 0, left = count; left > 0; first += WIDTH, left -= WIDTH) {
        EACH(i, p->sides) EACH(k, length) {
            const double *from = arguments + (first * p->sides + i) * length + k;
            form_at(v, i)[k] = load_lanes(from, p->sides * length, left);
        }
        for (int64_t step = journey->first; step < journey->last; step++) {
            if (journey->h > 0) {
                memcpy(x, v.forms, bytes);
                picard_step(p, v, x, next, tube, journey->h);
            } else {
                run_model(p, v, journey->spare);
                EACH(i, n) EACH(k, length)
                    next[i * stride + k] = form_at(v, p->result_places[i])[k];
            }
            if (journey->groups) {
                renew_symbols(v, next, n, journey, step);
                memcpy(v.forms, next, bytes);
            }
        }
        EACH(i, n) EACH(k, length)
            store_lanes(results + (first * n + i) * length + k, n * length, left,
                        next[i * stride + k]);
    }
    free(memory);
    return 1;
}
