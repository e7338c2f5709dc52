/* Bound V and its expectation over a box, by Taylor's formula about the box's centre. */
#pragma once

#include "profiles.h"

/* A function is at most `above` over value + slope . e + e' bend e, and at most `below` under. */
typedef struct {
    vec value, below, above, *slope, *bend;
} expansion;

/* The forms of f, and then those of s if there is noise, are the `count` variables. */
typedef struct {
    const vec *forms;
    int64_t symbols, count;
    /* For each variable: bounds from its form; the gradient; half the Hessian, by its upper triangle */
    vec *sizes, *spreads, *radii, *gradient, *curvature, *bent;
} variables;

INLINE const vec *variable(variables v, int64_t i) { return v.forms + i * (RT_TERMS + v.symbols); }

INLINE void add_quadratic(const double *P, int64_t n, variables v, expansion *e)
{
    EACH(i, v.count) {
        vec half_slope = ZERO;
        EACH(l, v.count) {
            double entry = i < n && l < n ? P[i * n + l] : i == l ? P[(i - n) * (n + 1)] : 0;
            v.curvature[i * v.count + l] = splat(entry);
            half_slope += entry * variable(v, l)[RT_CENTRE];
        }
        v.gradient[i] = 2 * half_slope;
        e->value += half_slope * variable(v, i)[RT_CENTRE];
    }
}

/* Only the first `used` symbols move the variables. */
INLINE change change_along(const double *a, int64_t n, variables v, int64_t used, int is_noisy)
{
    change d = {0};
    EACH(k, used) {
        vec term = ZERO;
        EACH(i, n) term = mul_add(splat(a[i]), variable(v, i)[RT_TERMS + k], term);
        d.move += magnitude(term);
    }
    EACH(i, n) d.move = mul_add(splat(fabs(a[i])), v.radii[i], d.move);
    d.move += TINY, d.widest += TINY;
    if (is_noisy)
        EACH(i, n) {
            d.variance += (a[i] * v.spreads[n + i]) * (a[i] * v.spreads[n + i]);
            d.widest += (a[i] * v.sizes[n + i]) * (a[i] * v.sizes[n + i]);
        }
    return d;
}

INLINE void add_ridge(const rt_ridges *r, int64_t j, variables v, int64_t used, int is_noisy,
                      expansion *e)
{
    int64_t n = r->states;
    const double *a = r->directions + j * n, c = r->weights[j];
    const vec *s = is_noisy ? variable(v, n) + RT_CENTRE : NULL;
    profile y = profile_at(r, j, v.forms + RT_CENTRE, s, RT_TERMS + v.symbols);
    e->value += c * y.value;
    EACH(i, n) {
        vec bend = c * a[i] * y.bend, *row = v.curvature + i * v.count;
        v.gradient[i] += 2 * c * a[i] * y.slope;
        for (int64_t l = i; l < n; l++)
            row[l] = mul_add(splat(a[l]), bend, row[l]);
    }
    if (is_noisy) {
        /* The slopes of y's standard deviation by s. */
        vec *along = v.bent, inverse = 1 / y.std;
        EACH(i, n) along[i] = a[i] * (a[i] * variable(v, n + i)[RT_CENTRE] * inverse);
        EACH(i, n) {
            vec *mixed = v.curvature + i * v.count + n, *row = mixed + n * v.count;
            vec tilt = c * a[i] * y.tilt, second_tilt = c * along[i] * y.second_tilt;
            vec bend = c * a[i] * a[i] * y.bend;
            v.gradient[n + i] += 2 * bend * variable(v, n + i)[RT_CENTRE];
            row[i] += bend;
            EACH(l, n) mixed[l] = mul_add(along[l], tilt, mixed[l]);
            for (int64_t l = i; l < n; l++)
                row[l] = mul_add(along[l], second_tilt, row[l]);
        }
    }
    change d = change_along(a, n, v, used, is_noisy);
    remainder_bounds rest = r->profiles[j] == RT_RECTIFIED ? rectified_remainder(y, d, is_noisy)
                                                           : logarithmic_remainder(y, d, is_noisy);
    e->above += fabs(c) * (c > 0 ? rest.above : rest.below);
    e->below += fabs(c) * (c > 0 ? rest.below : rest.above);
}

/* From derivatives by the variables to those by the symbols; returns what the radii add. */
INLINE vec by_symbols(variables v, int64_t used, expansion *e)
{
    int64_t m = v.count, K = v.symbols;
    vec error = ZERO;
    EACH(k, K) e->slope[k] = ZERO;
    EACH(k, K * K) e->bend[k] = ZERO;
    EACH(i, m) {
        vec steepest = magnitude(v.gradient[i]);
        EACH(k, used) v.bent[k] = ZERO;
        EACH(l, m) {
            vec entry = v.curvature[l < i ? l * m + i : i * m + l];
            steepest += magnitude(entry) * variable(v, l)[RT_RADIUS];
            EACH(k, used) v.bent[k] = mul_add(entry, variable(v, l)[RT_TERMS + k], v.bent[k]);
        }
        EACH(k, used) {
            vec term = variable(v, i)[RT_TERMS + k];
            steepest += 2 * magnitude(v.bent[k]);
            e->slope[k] = mul_add(term, v.gradient[i], e->slope[k]);
            EACH(l, used) e->bend[k * K + l] = mul_add(term, v.bent[l], e->bend[k * K + l]);
        }
        error += steepest * variable(v, i)[RT_RADIUS];
    }
    return error;
}

/* E V(f + s e), or V(f) without noise. */
INLINE void expand(const rt_lyapunov *V, variables v, const vec *forms, int is_noisy, expansion *e)
{
    int64_t n = V->ridges.states, used = 0;
    v.forms = forms, v.count = is_noisy ? 2 * n : n;
    EACH(i, v.count) {
        v.spreads[i] = spread_of(variable(v, i), v.symbols);
        v.sizes[i] = size_of(variable(v, i), v.symbols);
        /* This also covers the rounding of a ridge's mean, and of how far that moves. */
        v.radii[i] = variable(v, i)[RT_RADIUS] + (double)(2 * n + v.symbols + 4) * EPSILON * v.sizes[i];
        for (int64_t k = used; k < v.symbols; k++)
            used = lane_bits(variable(v, i)[RT_TERMS + k] != 0) ? k + 1 : used;
    }
    e->value = e->below = e->above = ZERO;
    add_quadratic(V->P, n, v, e);
    EACH(j, V->ridges.count) add_ridge(&V->ridges, j, v, used, is_noisy, e);

    vec error = by_symbols(v, used, e) + TINY;
    if (is_noisy)
        EACH(i, n) v.sizes[i] += v.sizes[n + i];
    EACH(i, n) EACH(l, n) error += V->slack[i * n + l] * v.sizes[i] * v.sizes[l];
    e->below += error, e->above += error;
}

/* Symbol k's part in the most that slope . e + e' bend e can be, for weighted sums of two. */
INLINE vec effect(int64_t k, int64_t K, double p, const expansion *a, double q, const expansion *b)
{
    vec slope = magnitude(p * a->slope[k] + q * b->slope[k]), mixed = ZERO;
    vec bend = p * a->bend[k * K + k] + q * b->bend[k * K + k];
    EACH(l, K) if (l != k) mixed += magnitude(p * a->bend[k * K + l] + q * b->bend[k * K + l]);
    return mixed + choose(slope < -2 * bend, slope * (slope / (-4 * bend)), slope + bend);
}

static int bound(const rt_lyapunov *V, double rate, int is_noisy, int64_t K, int64_t boxes,
                 const double *forms, double *bounds)
{
    int64_t n = V->ridges.states, m = 2 * n, length = RT_TERMS + K, columns = RT_EFFECTS + K;
    vec *f = zeroed_vectors(3 * n * length + (5 + m) * m + (4 + 2 * K) * K);
    if (!f)
        return 0;
    vec *work = f + 3 * n * length, *lengths = work + (5 + m) * m + K;
    variables v = {NULL, K, 0, work, work + m, work + 2 * m, work + 3 * m, work + 4 * m,
                   work + (4 + m) * m};
    expansion after = {.slope = lengths + K, .bend = lengths + 2 * K};
    expansion before = {.slope = after.bend + K * K, .bend = after.bend + K * K + K};

    for (int64_t box = 0, left = boxes; left > 0; box += WIDTH, left -= WIDTH) {
        EACH(i, 3 * n * length) f[i] = load_lanes(forms + box * 3 * n * length + i, 3 * n * length, left);
        if (is_noisy)
            expand(V, v, f, 1, &after);
        else
            expand(V, v, f, 0, &after);
        expand(V, v, f + m * length, 0, &before);

        vec error = after.above + rate * before.below, total = splat(TINY);
        vec excess = after.value - rate * before.value;
        vec most = excess + error, least = before.value - before.below;
        EACH(k, K) {
            lengths[k] = ZERO;
            EACH(i, 3 * n) lengths[k] += f[i * length + RT_TERMS + k] * f[i * length + RT_TERMS + k];
            total += lengths[k];
        }
        double *out = bounds + box * columns;
        EACH(k, K) {
            vec part = effect(k, K, 1, &after, -rate, &before);
            most += part, least -= effect(k, K, 0, &before, -1, &before);
            /* The error is blamed on the symbols that move the forms most. */
            store_lanes(out + RT_EFFECTS + k, columns, left, part + 2 * error * (lengths[k] / total));
        }
        store_lanes(out + RT_VALUE, columns, left, before.value);
        store_lanes(out + RT_EXCESS, columns, left, excess);
        store_lanes(out + RT_LEAST_VALUE, columns, left, least);
        store_lanes(out + RT_MOST_EXCESS, columns, left, most);
    }
    free(f);
    return 1;
}
