/* What every method of stepping works with. */
#pragma once

#include "../ops/tape.h"
#include "step_size.h"
#include "tableaus.h"

typedef struct {
    machine field;
    int64_t states; /* rows of x */
    row *x, *trial;
    row *slopes; /* the field's first output */
    double rtol, atol;
    double floor_scales[ERROR_FLOORS]; /* see runge_kutta.h */
    int across;
} stepper;

INLINE void evaluate_at(const stepper *s, const row *x)
{
    copy_rows(s->field.rows, x, s->states);
    run(s->field);
}

/* The error that a state of this size may have, and one over that. */
INLINE vec error_allowed(const stepper *s, vec size)
{
    return mul_add(size, splat(s->rtol), splat(s->atol));
}
INLINE vec weight_of(const stepper *s, vec size)
{
    return rough_reciprocal(error_allowed(s, size));
}

INLINE void blend_rows(row *to, const row *from, int64_t count, int64_t stride, uint64_t lanes)
{
    mask take[TILE];
    EACH_VECTOR(t) take[t] = tile_mask(lanes, t);
    for (int64_t i = 0; i < count * stride; i += stride)
        EACH_VECTOR(t) to[i].v[t] = choose(take[t], from[i].v[t], to[i].v[t]);
}
