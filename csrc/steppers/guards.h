/* Guards are the arguments of activations. A saturated unit shows no error until a step has leapt
 * over its transition, and little even then, so their movement limits the step. */
#pragma once

#include "../ops/tape.h"
#include "step_size.h"

typedef struct {
    machine source;
    int64_t first, count; /* among its outputs */
    row *before;
} guards;

/* Any outputs from `first` on are guards. */
static guards make_guards(machine source, int64_t first, row **workspace)
{
    int64_t count = source.tape->outputs - first;
    return (guards){source, first, count, take_rows(workspace, count)};
}

INLINE const row *guard_row(const guards *g, int64_t i)
{
    return output_row(g->source, g->first + i);
}

/* Take the source's latest run as the start of the step, in some lanes. */
INLINE void remember_guards(const guards *g, uint64_t lanes)
{
    for (int64_t i = 0; i < g->count; i++)
        EACH_VECTOR(t) g->before[i].v[t] = lanes == ALL_LANES
            ? guard_row(g, i)->v[t]
            : choose(tile_mask(lanes, t), guard_row(g, i)->v[t], g->before[i].v[t]);
}

INLINE vec moved(const guards *g, int64_t i, int t)
{
    return magnitude(guard_row(g, i)->v[t] - g->before[i].v[t]);
}

INLINE vec allowed(const guards *g, int64_t i, int t)
{
    return allowed_movement(g->before[i].v[t], i >= g->count - g->source.tape->angles);
}

/* The largest movement up to the source's latest run, as a multiple of what is allowed. It is 0 in
 * a lane where none exceeds that, which spares the usual step its divisions. */
INLINE void measure_guards(const guards *g, row *movement)
{
    row excess = {0}, ratio = {0};
    uint64_t exceeded = 0;
    for (int64_t i = 0; i < g->count; i++)
        EACH_VECTOR(t) excess.v[t] = larger(moved(g, i, t) - allowed(g, i, t), excess.v[t]);
    EACH_VECTOR(t) exceeded |= tile_bits(excess.v[t] > 0, t);
    for (int64_t i = 0; exceeded && i < g->count; i++)
        EACH_VECTOR(t) ratio.v[t] = larger(moved(g, i, t) / allowed(g, i, t), ratio.v[t]);
    EACH_VECTOR(t)
        movement->v[t] = choose(excess.v[t] > 0, smaller(ratio.v[t], splat(DBL_MAX)), splat(0));
}
