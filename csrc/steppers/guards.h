/* Guards are the arguments of activations. A saturated unit shows no error until a step has leapt
 * over its transition, and little even then, so their movement limits the step. */
#pragma once

#include "../ops/tape.h"

/* Unless a tape is a series, any outputs after its states are guards. */
typedef struct {
    machine source;
    int64_t count;
    row *before;
    double base, share; /* an argument a may move by base + share |a| */
} guards;

INLINE int64_t guards_of(const rt_tape *tape) { return tape ? tape->outputs - tape->states : 0; }

static guards make_guards(machine source, row **workspace, double base, double share)
{
    int64_t count = guards_of(source.tape);
    return (guards){source, count, take_rows(workspace, count), base, share};
}

INLINE const row *guard_row(const guards *g, int64_t i)
{
    return output_row(g->source, g->source.tape->states + i);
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
    return mul_add(magnitude(g->before[i].v[t]), splat(g->share), splat(g->base));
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
