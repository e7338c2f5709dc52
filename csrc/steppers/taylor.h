/* One Taylor step on a tile, in a time that runs from 0 to 1 over the step proposed.
 *
 * Each lane adds orders until a term is within its tolerance, or else shortens its step to suit
 * the last. Small terms prove nothing, however: they vanish by symmetry, or in a saturated unit.
 * So the error is judged by the defect at the end of the step, and guards keep an activation's
 * argument from leaping over its transition. */
#pragma once

#include "../steppers/stepper.h"

#define LEAST_ORDER 3
#define LEAST_SHARE 1e-3

typedef struct {
    machine later; /* shares the field's rows */
    int most_order;
    int order;  /* the highest in any lane */
    row orders; /* each lane's own; its later terms are zero */
    row share;  /* of the step proposed, that is taken */
    row *weights, *rates; /* a row for each state */
} taylor;

INLINE row *state_series(const taylor *e, int64_t i)
{
    return e->later.rows + e->later.tape->indices[e->later.tape->states + i];
}

/* Store the terms of one order in the open lanes, and the largest in units of the tolerance. */
INLINE void add_terms(const stepper *s, const taylor *e, int order, const row *step,
                      const mask open[TILE], row *largest)
{
    const int32_t *rates = (order == 1 ? s->field : e->later).tape->indices;
    const int32_t *series = e->later.tape->indices + s->states;
    row *rows = e->later.rows + order;
    const row *weights = e->weights;
    vec scale[TILE], size[TILE] = {{0}};
    EACH_VECTOR(t) scale[t] = step->v[t] * (1.0 / order);
    for (int64_t i = 0, states = s->states; i < states; i++) {
        EACH_VECTOR(t) {
            vec term = (vec)(open[t] & (mask)(rows[rates[i] - 1].v[t] * scale[t]));
            rows[series[i]].v[t] = term;
            size[t] = larger(size[t], magnitude(term) * weights[i].v[t]);
        }
    }
    EACH_VECTOR(t) largest->v[t] = size[t];
}

/* An argument may move almost to zero, or through it from close by. */
INLINE void obey_guards(taylor *e)
{
    const rt_tape *tape = e->later.tape;
    EACH_VECTOR(t) {
        vec allowed = e->share.v[t], wanted = splat(1);
        for (int64_t i = 2 * tape->states; i < tape->outputs; i++) {
            const row *argument = output_row(e->later, i);
            vec room = mul_add(magnitude(argument[0].v[t]), splat(0.9), splat(2));
            vec movement = magnitude(argument[1].v[t]);
            mask tighter = room * wanted < allowed * movement;
            allowed = choose(tighter, room, allowed);
            wanted = choose(tighter, movement, wanted);
        }
        e->share.v[t] = larger(splat(LEAST_SHARE), allowed / wanted);
    }
}

/* Find the series and the share of `step` that they serve. The field must have just run at x. */
static void expand(const stepper *s, taylor *e, const row *step, uint64_t active)
{
    for (int64_t i = 0; i < s->states; i++) {
        copy_rows(state_series(e, i), s->x + i, 1);
        EACH_VECTOR(t) e->weights[i].v[t] = weight_of(s, magnitude(s->x[i].v[t]));
    }
    mask open[TILE];
    row largest;
    EACH_VECTOR(t) open[t] = tile_mask(active, t);
    fill(&e->orders, 0);
    for (e->order = 1;; e->order++) {
        add_terms(s, e, e->order, step, open, &largest);
        active = 0;
        EACH_VECTOR(t) {
            e->orders.v[t] += choose(open[t], splat(1), splat(0));
            if (e->order >= LEAST_ORDER)
                open[t] &= largest.v[t] > 1;
            active |= tile_bits(open[t], t);
        }
        if (!active || e->order == e->most_order)
            break;
        run_at(e->later, e->order, 0);
    }
    fill(&e->share, 1);
    if (active)
        EACH_VECTOR(t)
            e->share.v[t] = choose(open[t], inverse_root(largest.v[t], e->order), splat(1));
    obey_guards(e);
}

INLINE void sum_rows(const taylor *e, int64_t first, int count, const row *at, row *values,
                     row *rates)
{
    const row *series[GROUP];
    vec value[GROUP][TILE], rate[GROUP][TILE] = {{{0}}};
    EACH_ROW(r, count) {
        series[r] = state_series(e, first + r);
        EACH_VECTOR(t) value[r][t] = series[r][e->order].v[t];
    }
    for (int k = e->order - 1; k >= 0; k--) {
        EACH_ROW(r, count) EACH_VECTOR(t) {
            rate[r][t] = mul_add(rate[r][t], at->v[t], value[r][t]);
            value[r][t] = mul_add(value[r][t], at->v[t], series[r][k].v[t]);
        }
    }
    EACH_ROW(r, count) EACH_VECTOR(t) {
        values[first + r].v[t] = value[r][t];
        if (rates)
            rates[first + r].v[t] = rate[r][t];
    }
}

/* The states at a time, and their derivatives unless `rates` is NULL. */
INLINE void sum_series(const taylor *e, const row *at, row *values, row *rates)
{
    const row time = *at;
    int64_t first = 0, states = e->later.tape->states;
    for (; first + GROUP <= states; first += GROUP)
        sum_rows(e, first, GROUP, &time, values, rates);
    for (; first < states; first++)
        sum_rows(e, first, 1, &time, values, rates);
}

/* Fill in the trial state and its error in units of the tolerance, which is NaN if anything is
 * not finite. A series of order p that misses the slope by d at time h is off by d h / (p + 1). */
static void try_taylor(const stepper *s, const taylor *e, const row *proposed, row *error)
{
    row *rates = e->rates;
    sum_series(e, &e->share, s->trial, rates);
    evaluate_at(s, s->trial);
    vec worst[TILE] = {{0}}, probe[TILE] = {{0}};
    for (int64_t i = 0; i < s->states; i++) {
        EACH_VECTOR(t) {
            vec defect = mul_add(proposed->v[t], output_row(s->field, i)->v[t], -rates[i].v[t]);
            worst[t] = larger(worst[t], magnitude(defect) * e->weights[i].v[t]);
            probe[t] = mul_add(defect + s->trial[i].v[t], splat(0), probe[t]);
        }
    }
    EACH_VECTOR(t) error->v[t] = worst[t] * e->share.v[t] / (e->orders.v[t] + 1) + probe[t];
}
