/* Watch an embedding's state, which should equal the lift of its own projection. */
#pragma once

#include <math.h>

#include "../ops/tape.h"

/* How far `x` is from its lift, relative to its size or to 1. */
static void measure_drift(machine lift, const row *x, row *drift)
{
    copy_rows(lift.rows, x, lift.tape->states);
    run(lift);
    vec largest[TILE] = {{0}};
    for (int64_t i = 0; i < lift.tape->states; i++) {
        EACH_VECTOR(t) {
            vec gap = magnitude(x[i].v[t] - output_row(lift, i)->v[t]);
            gap /= larger(splat(1), magnitude(x[i].v[t]));
            largest[t] = larger(largest[t], smaller(gap, splat(INFINITY)));
        }
    }
    EACH_VECTOR(t) drift->v[t] = largest[t];
}
