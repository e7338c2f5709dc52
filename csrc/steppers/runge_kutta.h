/* One step of an explicit Runge-Kutta pair on a tile, and its dense output.
 * Everything is inlined with a constant tableau, so that zero coefficients cost nothing. */
#pragma once

#include "stepper.h"

/* The field's outputs come last among its rows, RT_STAGE_ROWS apart.
 * That leaves each state a row for each slope, and then for the terms of the interpolant. An odd
 * number spreads the states over the cache's sets. */
_Static_assert(RT_STAGE_ROWS >= MOST_STAGES + 3 + MOST_DENSE_TERMS, "a state's rows must fit");

INLINE int slot_of(const tableau *pair, int stage)
{
    return stage && stage <= pair->brief ? pair->result - stage : stage;
}

INLINE row *slope_of(const stepper *s, const tableau *pair, int64_t i, int stage)
{
    return s->slopes + i * RT_STAGE_ROWS + slot_of(pair, stage);
}

INLINE void combine(const stepper *s, const tableau *pair, int64_t i, const double *weights,
                    int stages, vec sum[TILE])
{
    EACH_VECTOR(t) sum[t] = slope_of(s, pair, i, 0)->v[t] * weights[0];
    UNROLL for (int j = 1; j < stages; j++)
        if (weights[j] != 0)
            EACH_VECTOR(t)
                sum[t] = mul_add(splat(weights[j]), slope_of(s, pair, i, j)->v[t], sum[t]);
}

/* Late stages sum many slopes. To load them once for two, a leading stage also sums them for the
 * next, into the row that the next one's slope will take. */
INLINE int leads(const tableau *pair, int stage)
{
    return stage >= 6 && stage < pair->result && (pair->result - stage) % 2 == 0;
}

INLINE void take_stage(const stepper *shared, const tableau *pair, int stage, const row *step)
{
    const stepper s = *shared;
    const row h = *step;
    for (int64_t i = 0; i < s.states; i++) {
        const row *base = s.x + i;
        vec sum[TILE], next[TILE];
        if (leads(pair, stage - 1)) {
            base = slope_of(&s, pair, i, stage);
            EACH_VECTOR(t)
                sum[t] = slope_of(&s, pair, i, stage - 1)->v[t] * pair->a[stage][stage - 1];
        } else {
            combine(&s, pair, i, pair->a[stage], stage, sum);
        }
        if (leads(pair, stage))
            combine(&s, pair, i, pair->a[stage + 1], stage, next);
        EACH_VECTOR(t) {
            vec start = base->v[t];
            s.field.rows[i].v[t] = mul_add(h.v[t], sum[t], start);
            if (leads(pair, stage))
                slope_of(&s, pair, i, stage + 1)->v[t] = mul_add(h.v[t], next[t], start);
        }
    }
    run_at(s.field, 0, slot_of(pair, stage));
}

INLINE int error_needs_last_slope(const tableau *pair) { return pair->error[pair->result] != 0; }

/* A pair's error estimate may vanish by chance while the error does not. So estimates of lower
 * orders put floors under it. At a step that meets the tolerance, each order is smaller than the
 * one before by about the tolerance's root, which makes the floors comparable. */
static void scale_error_floors(stepper *s, const tableau *pair, double tolerance)
{
    const double ratio = pow(fmin(tolerance, 1e-3), 1.0 / pair->error_order);
    for (int k = 0; k < ERROR_FLOORS; k++)
        s->floor_scales[k] = k ? ratio * s->floor_scales[k - 1] : ratio;
}

/* The largest error in units of the tolerance, which is NaN if anything is not finite. */
INLINE void estimate_error(const stepper *shared, const tableau *pair, const row *step, row *error)
{
    const stepper s = *shared;
    const row h = *step;
    const int last = pair->result - !error_needs_last_slope(pair);
    row worst = {0}, probe = {0};
    for (int64_t i = 0; i < s.states; i++) {
        vec change[TILE], estimate[TILE];
        combine(&s, pair, i, pair->a[pair->result], pair->result, change);
        combine(&s, pair, i, pair->error, last + 1, estimate);
        vec size[TILE];
        EACH_VECTOR(t) size[t] = magnitude(estimate[t]);
        UNROLL for (int k = 0; k < ERROR_FLOORS; k++) {
            if (pair->floors[k][0] == 0)
                continue;
            vec lower[TILE];
            combine(&s, pair, i, pair->floors[k], last + 1, lower);
            EACH_VECTOR(t) size[t] = larger(magnitude(lower[t]) * s.floor_scales[k], size[t]);
        }
        EACH_VECTOR(t) {
            vec trial = mul_add(h.v[t], change[t], s.x[i].v[t]);
            vec weight = weight_of(&s, larger(magnitude(s.x[i].v[t]), magnitude(trial)));
            s.trial[i].v[t] = trial;
            worst.v[t] = larger(worst.v[t], size[t] * weight);
            probe.v[t] = mul_add(trial + estimate[t], splat(0), probe.v[t]);
        }
    }
    EACH_VECTOR(t) error->v[t] = h.v[t] * worst.v[t] + probe.v[t];
    if (s.across)
        spread_largest(error);
}

/* Fill in the trial state and its error. Slope 0 must be current. */
INLINE void try_runge_kutta(const stepper *s, const tableau *pair, const row *step, row *error)
{
    UNROLL for (int stage = 1; stage < pair->result + error_needs_last_slope(pair); stage++)
        take_stage(s, pair, stage, step);
    estimate_error(s, pair, step, error);
}

INLINE void prepare_dense_output(const stepper *s, const tableau *pair, const row *step)
{
    const int first = pair->result + error_needs_last_slope(pair);
    UNROLL for (int stage = first; stage < pair->stages; stage++)
        take_stage(s, pair, stage, step);
    for (int64_t i = 0; i < s->states; i++) {
        row *terms = slope_of(s, pair, i, MOST_STAGES);
        EACH_VECTOR(t) {
            vec change = s->trial[i].v[t] - s->x[i].v[t];
            vec early = step->v[t] * slope_of(s, pair, i, 0)->v[t] - change;
            vec late = change - step->v[t] * slope_of(s, pair, i, pair->result)->v[t];
            terms[0].v[t] = change;
            terms[1].v[t] = early;
            terms[2].v[t] = late - early;
        }
        UNROLL for (int k = 0; k < pair->dense_terms; k++) {
            vec sum[TILE];
            combine(s, pair, i, pair->dense[k], pair->stages, sum);
            EACH_VECTOR(t) terms[3 + k].v[t] = step->v[t] * sum[t];
        }
    }
}

/* Raise `error` in some lanes to that of the interpolant, taken as a share of its last term. */
INLINE void add_dense_error(const stepper *s, const tableau *pair, uint64_t lanes, row *error)
{
    row worst = {0};
    for (int64_t i = 0; i < s->states; i++) {
        const row *last = slope_of(s, pair, i, MOST_STAGES) + 2 + pair->dense_terms;
        EACH_VECTOR(t) {
            vec size = larger(magnitude(s->x[i].v[t]), magnitude(s->trial[i].v[t]));
            vec own = magnitude(last->v[t]) * weight_of(s, size) * pair->dense_error;
            worst.v[t] = larger(worst.v[t], smaller(own, splat(DBL_MAX)));
        }
    }
    if (s->across)
        spread_largest(&worst);
    EACH_VECTOR(t)
        error->v[t] = choose(tile_mask(lanes, t), larger(error->v[t], worst.v[t]), error->v[t]);
}

/* x + s (r0 + (1 - s) (r1 + s (r2 + ...))) at the share s of the step. */
INLINE void interpolate(const stepper *s, const tableau *pair, const row *share, row *to)
{
    const int count = 3 + pair->dense_terms;
    for (int64_t i = 0; i < s->states; i++) {
        const row *terms = slope_of(s, pair, i, MOST_STAGES);
        EACH_VECTOR(t) {
            vec at = share->v[t], sum = terms[count - 1].v[t];
            UNROLL for (int k = count - 2; k >= 0; k--)
                sum = mul_add(sum, k % 2 ? at : 1 - at, terms[k].v[t]);
            to[i].v[t] = mul_add(sum, at, s->x[i].v[t]);
        }
    }
}
