/* One Taylor step on a tile, in a time that runs from 0 to 1 over the step proposed.
 *
 * Each lane adds orders until a term is within its tolerance, or else shortens its step to suit
 * the last. Small terms prove nothing, however: they vanish by symmetry, or in a saturated unit.
 * So the error is judged by the defect at the end of the step, and guards keep an activation's
 * argument from leaping over its transition.
 *
 * High orders are so small that float32 holds all of them that matters, at half the memory. Where
 * its range or its precision falls short, the defect shows that. */
#pragma once

#include "../simd/single.h"
#include "stepper.h"

#define NAMED(name) name
#define NUMBER double
#define PARTS TILE
#include "../ops/update.h"
#if HAS_SINGLE
#define NAMED(name) single_##name
#define NUMBER float
#define PARTS 1
#include "../ops/update.h"
#endif

#define LEAST_SHARE 1e-3
/* Of the tolerance, for the last term; this leaves few steps to be rejected. */
#define LAST_TERM 0.2

typedef struct {
    machine later; /* shares the field's rows */
    int most_order, precise_order; /* both odd; later terms are in float32 */
    int order;                     /* the highest in any lane */
    row orders;                    /* each lane's own; its later terms are zero */
    row share;                     /* of the step proposed, that is taken */
    row *weights, *rates;          /* a row for each state */
    void *singles;                 /* the rows in float32, then the weights and the values */
} taylor;

INLINE const rt_instruction *update_of(const rt_tape *series)
{
    return series->code + series->length - 1;
}

INLINE const double *values_of_update(const rt_tape *series)
{
    return (const double *)(series->values + update_of(series)->values);
}

INLINE int64_t rows_of_singles(const rt_tape *series)
{
    return series ? (series->rows + series->states + series->value_bytes / 64) / 2 + 2 : 0;
}

static taylor make_taylor(const rt_ode_job *job, machine field, row *spare, row **workspace)
{
    const rt_tape *tape = job->series;
    taylor e = {.later = {tape, field.rows}, .weights = spare, .rates = spare + tape->states};
    e.most_order = e.precise_order = job->most_order | 1;
    e.singles = take_rows(workspace, rows_of_singles(tape));
#if HAS_SINGLE
    /* Only the update has a version in float32. */
    if (tape->length == 1) {
        e.precise_order = job->precise_order | 1;
        float *values = (float *)((single_row *)e.singles + tape->rows + tape->states);
        for (int64_t i = 0; i < (tape->value_bytes - update_of(tape)->values) / 8; i++)
            values[i] = (float)fmax(fmin(values_of_update(tape)[i], FLT_MAX), -FLT_MAX);
    }
#endif
    return e;
}

INLINE row *state_series(const taylor *e, int64_t i)
{
    return e->later.rows + e->later.tape->indices[i];
}

/* An argument may move almost to zero, or through it from close by. */
INLINE void obey_guards(taylor *e)
{
    const rt_tape *tape = e->later.tape;
    EACH_VECTOR(t) {
        vec allowed = e->share.v[t], wanted = splat(1);
        for (int64_t i = tape->states; i < tape->outputs; i++) {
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

/* The orders 0 and 1, and the weights. */
INLINE void begin_series(const stepper *s, const taylor *e, const row *step)
{
    for (int64_t i = 0; i < s->states; i++) {
        row *series = state_series(e, i);
        EACH_VECTOR(t) {
            const vec x = s->x[i].v[t];
            series[0].v[t] = x;
            series[1].v[t] = step->v[t] * output_row(s->field, i)->v[t];
            e->weights[i].v[t] = weight_of(s, magnitude(x));
        }
    }
}

/* Add the two terms after the odd `order`, and give the second's largest size in tolerances. */
INLINE row add_two_orders(const taylor *e, int order, const row scales[2])
{
    const rt_tape *tape = e->later.tape;
    row largest;
    UNROLL for (int k = 0; k < 2; k++) {
        if (tape->length > 1)
            run_at(e->later, order + k, 0);
        largest = update_states(tape, e->later.rows, values_of_update(tape), order + k, !k,
                                scales[k], e->weights);
    }
    return largest;
}

#if HAS_SINGLE
INLINE row add_two_single_orders(const taylor *e, int order, const row scales[2])
{
    const rt_tape *tape = e->later.tape;
    single_row *rows = e->singles, *weights = rows + tape->rows, largest;
    if (order == e->precise_order) {
        /* The series lie between the states' first and the carried sums. */
        const row *precise = e->later.rows;
        for (int64_t first = tape->indices[0], end = update_of(tape)->parameter; first < end;
             first += tape->slide)
            for (int64_t i = first; i < first + order; i += 2)
                EACH_ROW(k, 2) store_single(rows + i + k, precise + i + k);
        for (int64_t i = 0; i < tape->states; i++)
            store_single(weights + i, e->weights + i);
    }
    const float *values = (float *)(weights + tape->states);
    UNROLL for (int k = 0; k < 2; k++)
        largest = single_update_states(tape, rows, values, order + k, !k, to_single(scales + k),
                                       weights);
    return (row){{to_double(largest.v[0], 0), to_double(largest.v[0], 1)}};
}
#else
#define add_two_single_orders add_two_orders
#endif

/* Find the series and the share of `step` that they serve. The field must have just run at x. */
static void expand(const stepper *s, taylor *e, const row *step, uint64_t active)
{
    mask open[TILE];
    row largest = {0}, scales[2];
    begin_series(s, e, step);
    EACH_VECTOR(t) open[t] = tile_mask(active, t);
    fill(&e->orders, 1);
    int order = 1;
    for (; active && order < e->most_order; order += 2) {
        EACH_ROW(k, 2) EACH_VECTOR(t)
            scales[k].v[t] = choose(open[t], step->v[t] * (1.0 / (order + k + 1)), splat(0));
        largest = order < e->precise_order ? add_two_orders(e, order, scales)
                                           : add_two_single_orders(e, order, scales);
        active = 0;
        EACH_VECTOR(t) {
            e->orders.v[t] += 2 * truth(open[t]);
            open[t] &= (largest.v[t] *= 1 / LAST_TERM) > 1;
            active |= tile_bits(open[t], t);
        }
    }
    e->order = order;
    fill(&e->share, 1);
    if (active)
        EACH_VECTOR(t)
            e->share.v[t] = choose(open[t], inverse_root(largest.v[t], e->order), splat(1));
    obey_guards(e);
}

INLINE void sum_rows(const taylor *e, int64_t first, int count, const row *at, row *values,
                     row *rates)
{
    const int32_t *series = e->later.tape->indices + first;
    vec value[GROUP][TILE] = {{{0}}}, rate[GROUP][TILE] = {{{0}}};
    int high = e->order;
#if HAS_SINGLE
    if (high > e->precise_order) {
        const single_row time = to_single(at);
        single_vec tail[GROUP][1] = {{{0}}}, tail_rate[GROUP][1] = {{{0}}};
        single_add_powers(e->singles, series, count, high, e->precise_order + 1, &time, tail,
                          tail_rate);
        EACH_ROW(r, count) EACH_VECTOR(t) {
            value[r][t] = to_double(tail[r][0], t);
            rate[r][t] = to_double(tail_rate[r][0], t);
        }
        high = e->precise_order;
    }
#endif
    add_powers(e->later.rows, series, count, high, 0, at, value, rate);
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
