/* Gaussian expectations of a ridge's profile psi at y = mean + std e, and their remainders.
 * The profiles are relu(y)^2 and y^2 (log|y| - 3/2). */
#pragma once

#include "lanes.h"

typedef struct {
    vec mean, variance, std;
    vec value, slope, bend; /* E psi, E psi' / 2 and E psi'' / 2 */
    vec tilt, second_tilt;  /* E[psi'' e] / 2 and E[psi'' (e^2 - 1)] / 2, where there is noise */
} profile;

typedef struct {
    vec value, slope;
} tabulated;

/* A function whose slope obeys g' = c - z g, by Taylor's formula from the nearest knot. */
INLINE tabulated look_up(const double *table, double c, vec size)
{
    /* This also turns NaN into a place within the table. */
    size = smaller(size, splat(RT_LAST_KNOT));
    vec rounded = size * (double)RT_KNOTS + ROUNDER, value = ZERO, g = ZERO;
    UNROLL for (int i = 0; i < WIDTH; i++) {
        const double *pair = table + 2 * (((bits)rounded)[i] & UINT32_MAX);
        value[i] = pair[0], g[i] = pair[1];
    }
    vec knot = (rounded - ROUNDER) / (double)RT_KNOTS, step = size - knot, rise = c - knot * g;
    return (tabulated){value + step * (g + step / 2 * rise),
                       g + step * (rise - step / 2 * (g + knot * rise))};
}

INLINE void rectified(profile *y, const double *table, int is_noisy)
{
    if (is_noisy) {
        vec z = y->mean / y->std, size = smaller(magnitude(z), splat(RT_LAST_KNOT));
        tabulated normal = look_up(table, 0, size);
        y->bend = with_sign_of(normal.value, z) + 0.5;
        y->slope = y->mean * y->bend + y->std * normal.slope;
        y->tilt = normal.slope, y->second_tilt = -with_sign_of(size, z) * normal.slope;
    } else {
        y->bend = choose(y->mean > 0, splat(1), ZERO), y->slope = positive_part(y->mean);
    }
    y->value = y->mean * y->slope + y->variance * y->bend;
}

/* The table holds E log|z + e|. Past its end, the series in 1 / z^2 takes over. */
INLINE void logarithmic(profile *y, const double *table, int is_noisy)
{
    if (is_noisy) {
        vec z = y->mean / y->std, size = magnitude(z), inverse = 1 / size, w = inverse * inverse;
        mask is_far = size > (double)RT_LAST_KNOT;
        tabulated near = look_up(table, 1, size);
        vec far_log = -w * (0.5 + w * (0.75 + w * (2.5 + w * (13.125 + w * 94.5))));
        vec far_bend = -w * (1 + w * (3 + w * (15 + w * (105 + w * 945))));
        y->bend = choose(is_far, far_log, near.value)
                  + any_logarithm(choose(is_far, magnitude(y->mean), y->std));
        y->tilt = with_sign_of(choose(is_far, (1 - far_bend) * inverse, near.slope), z);
        y->second_tilt = choose(is_far, far_bend, 1 - size * near.slope);
    } else {
        y->bend = any_logarithm(magnitude(y->mean) + TINY);
    }
    y->slope = y->mean * (y->bend - 1) + y->std * y->tilt;
    y->value = y->mean * (y->slope - y->mean / 2) + y->variance * (y->bend - 0.5);
}

/* Ridge j at f + s e, whose entries are `stride` apart. `s` may be NULL. */
INLINE profile profile_at(const rt_ridges *r, int64_t j, const vec *f, const vec *s, int64_t stride)
{
    const double *a = r->directions + j * r->states;
    profile y = {0};
    EACH(i, r->states) y.mean = mul_add(splat(a[i]), f[i * stride], y.mean);
    if (s) {
        EACH(i, r->states) y.variance += (a[i] * s[i * stride]) * (a[i] * s[i * stride]);
        y.std = square_root(y.variance) + TINY;
    }
    if (r->profiles[j] == RT_RECTIFIED)
        rectified(&y, r->tables[RT_RECTIFIED], s != NULL);
    else
        logarithmic(&y, r->tables[RT_LOGARITHMIC], s != NULL);
    return y;
}

/* How far y's mean can move; the most variance that its change can have; and the most that y can. */
typedef struct {
    vec move, variance, widest;
} change;

/* What Taylor's formula of second order leaves out is between -below and above. */
typedef struct {
    vec below, above;
} remainder_bounds;

INLINE remainder_bounds rectified_remainder(profile y, change d, int is_noisy)
{
    vec clear = magnitude(y.mean) - d.move, crossing = positive_part(-clear);
    vec either = crossing * crossing, contrary = ZERO;
    if (is_noisy) {
        vec square = d.move * d.move + d.variance, reach = square_root(square);
        vec size = square_root(y.mean * y.mean + y.variance), distance = positive_part(clear);
        vec tail = d.widest / larger(distance * distance / 4.2, d.widest);
        vec by_size = square * tail * (reach / larger((size - reach) / 0.68, reach));
        crossing += square_root(d.variance) + y.std;
        either = smaller(crossing * crossing, by_size);
        /* Only the noise that takes y across the kink gives the remainder the sign of the mean. */
        vec variance = y.std * y.std;
        contrary = smaller(square * (variance / larger(y.mean * y.mean, variance)), either);
    }
    mask is_on = y.mean > 0;
    return (remainder_bounds){choose(is_on, either, contrary), choose(is_on, contrary, either)};
}

INLINE remainder_bounds logarithmic_remainder(profile y, change d, int is_noisy)
{
    vec square = d.move * d.move + d.variance, reach = square_root(square);
    vec size = square_root(y.mean * y.mean + y.variance) + TINY;
    vec by_third_order = (is_noisy ? 1.3 : 0.34) * reach / larger(size - reach, splat(TINY));
    vec by_logarithm = any_logarithm(1 + reach / size) + (is_noisy ? 4.5 : 1.01);
    vec either = square * smaller(by_third_order, by_logarithm);
    return (remainder_bounds){either, either};
}

static int expect(const rt_ridges *r, int64_t points, const double *f, const double *s, double *out)
{
    int64_t n = r->states;
    vec *mean = zeroed_vectors(2 * n);
    if (!mean)
        return 0;
    for (int64_t point = 0, left = points; left > 0; point += WIDTH, left -= WIDTH) {
        EACH(i, n) {
            mean[i] = load_lanes(f + point * n + i, n, left);
            mean[n + i] = s ? load_lanes(s + point * n + i, n, left) : ZERO;
        }
        EACH(j, r->count) {
            vec value = profile_at(r, j, mean, s ? mean + n : NULL, 1).value;
            store_lanes(out + point * r->count + j, r->count, left, value);
        }
    }
    free(mean);
    return 1;
}
