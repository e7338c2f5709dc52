/* The moves of a tempered path's coldness, which the CPU and the GPU share; see split.h. */
#pragma once

#include <math.h>

#include "../simd/functions.h"

/* In spreads of the seeds' coldness. With shorter steps that spread collapses, level by level. */
#define COLDNESS_STRIDE 10

typedef struct {
    double floor; /* NaN at the first level */
    double stride;
    double coldness, coldness_spread; /* over the seeds */
} level;

/* A step of a random walk that is reflected once at either end, and so stays symmetric. */
INLINE vec walk_coldness(const level *now, double coldest, vec from, vec step)
{
    vec low = splat(fmax(now->floor, 0.0)), high = splat(coldest), to = from + step;
    to = choose(to < low, 2 * low - to, choose(to > high, 2 * high - to, to));
    return choose((to > low) & (to <= high), to, from);
}

INLINE vec proposed_coldness(const level *now, double coldest, vec from, vec normal)
{
    const double step = COLDNESS_STRIDE * now->stride * now->coldness_spread;
    return isnan(now->floor) ? coldest * normal_cdf(normal)
                             : walk_coldness(now, coldest, from, step * normal);
}

/* A Metropolis move of the coldness that keeps the heated noise, and so needs no new run.
 * It cools a path whose event lies in a narrow window, where scaling the noise would leave it.
 * The path has `count` deviates, whose `squares` are summed. Returns the factor for them. */
INLINE vec exchanged(const level *now, double coldest, double count, vec squares, vec normal,
                     vec other_normal, vec *coldness)
{
    const double step = 2 * fmin(now->coldness_spread, now->coldness / sqrt(2 * count));
    vec from = *coldness, to = walk_coldness(now, coldest, from, step * normal);
    vec ratio = smaller(to, splat(1)) / smaller(from, splat(1));
    vec log_odds = count * logarithm(ratio) - (ratio * ratio - 1) * squares / 2;
    mask accepted = logarithm(normal_cdf(other_normal)) < log_odds;
    *coldness = choose(accepted, to, from);
    return choose(accepted, ratio, splat(1));
}
