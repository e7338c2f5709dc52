/* Watch an embedding's state, which should equal the lift of its own projection.
 * Guards are scaled pre-activations. A saturated unit shows no error until a step has leapt over
 * its transition, so their movement limits the step. */
#pragma once

#include <math.h>

#include "../ops/tape.h"

typedef struct {
    machine lift;
    int64_t states, guards;
    row *guards_before;
} lifter;

INLINE int64_t guards_of(const rt_tape *lift) { return lift ? lift->outputs - lift->states : 0; }

static lifter make_lifter(const rt_tape *lift, row **workspace)
{
    lifter l = {load_machine(lift, workspace), lift ? lift->states : 0, guards_of(lift), NULL};
    l.guards_before = take_rows(workspace, l.guards);
    return l;
}

static void lift_again(const lifter *l, row *x)
{
    copy_rows(l->lift.rows, x, l->states);
    run(l->lift);
    for (int64_t i = 0; i < l->states; i++)
        copy_rows(x + i, output_row(l->lift, i), 1);
    for (int64_t i = 0; i < l->guards; i++)
        copy_rows(l->guards_before + i, output_row(l->lift, l->states + i), 1);
}

/* How far `x` is from its lift, and the guards' movement as a share of what a step may make. */
static void inspect_lift(const lifter *l, const row *x, row *drift, row *movement)
{
    copy_rows(l->lift.rows, x, l->states);
    run(l->lift);
    /* The largest gap / size is kept as a fraction, to divide only once. */
    vec gap[TILE] = {{0}}, size[TILE];
    EACH_VECTOR(t) size[t] = splat(1);
    for (int64_t i = 0; i < l->states; i++) {
        EACH_VECTOR(t) {
            vec this_gap = smaller(magnitude(x[i].v[t] - output_row(l->lift, i)->v[t]), splat(INFINITY));
            vec this_size = larger(splat(1), magnitude(x[i].v[t]));
            mask worse = this_gap * size[t] > gap[t] * this_size;
            gap[t] = choose(worse, this_gap, gap[t]);
            size[t] = choose(worse, this_size, size[t]);
        }
    }
    EACH_VECTOR(t) drift->v[t] = gap[t] / size[t];

    fill(movement, 0);
    for (int64_t i = 0; i < l->guards; i++) {
        EACH_VECTOR(t) {
            vec before = l->guards_before[i].v[t];
            /* Far from the transition, a longer stride cannot reach it. */
            vec allowed = larger(splat(1), magnitude(before) * 0.125);
            vec moved = magnitude(output_row(l->lift, l->states + i)->v[t] - before);
            movement->v[t] = larger(moved / allowed, movement->v[t]);
        }
    }
}
