/* One step of an explicit Runge-Kutta pair on a tile, and its dense output.
 * Everything is inlined with a constant tableau, so that zero coefficients cost nothing. */
#pragma once

#include "../ops/tape.h"
#include "tableaus.h"

/* Rows for each state: the slopes, the trial state, and the terms of the interpolant. */
#define RUNGE_KUTTA_ROWS (MOST_STAGES + 1 + 3 + MOST_DENSE_TERMS)

typedef struct {
    machine field;
    int64_t states;
    row *x, *trial;
    row *slopes; /* stage-major */
    row *terms;
} runge_kutta;

static runge_kutta make_runge_kutta(machine field, row *x, row **workspace)
{
    int64_t n = field.tape->states;
    runge_kutta rk = {.field = field, .states = n, .x = x};
    rk.trial = take_rows(workspace, n);
    rk.slopes = take_rows(workspace, n * MOST_STAGES);
    rk.terms = take_rows(workspace, n * (3 + MOST_DENSE_TERMS));
    return rk;
}

/* Evaluate the field at the state in its first rows, as slope `stage`. */
static void take_slope(const runge_kutta *rk, int stage)
{
    run(rk->field);
    for (int64_t i = 0; i < rk->states; i++)
        copy_rows(rk->slopes + stage * rk->states + i, output_row(rk->field, i), 1);
}

static void take_first_slope(const runge_kutta *rk)
{
    copy_rows(rk->field.rows, rk->x, rk->states);
    take_slope(rk, 0);
}

INLINE void combine(const runge_kutta *rk, int64_t i, const double *weights, int stages,
                    vec sum[TILE])
{
    EACH_VECTOR(t) sum[t] = rk->slopes[i].v[t] * weights[0];
    UNROLL for (int j = 1; j < stages; j++)
        if (weights[j] != 0)
            EACH_VECTOR(t)
                sum[t] = mul_add(splat(weights[j]), rk->slopes[j * rk->states + i].v[t], sum[t]);
}

INLINE void stage_state(const runge_kutta *rk, const tableau *pair, int stage, const row *step,
                        row *to)
{
    for (int64_t i = 0; i < rk->states; i++) {
        vec sum[TILE];
        combine(rk, i, pair->a[stage], stage, sum);
        EACH_VECTOR(t) to[i].v[t] = mul_add(step->v[t], sum[t], rk->x[i].v[t]);
    }
}

INLINE int error_needs_last_slope(const tableau *pair) { return pair->error[pair->result] != 0; }

static void take_last_slope(const runge_kutta *rk, const tableau *pair)
{
    copy_rows(rk->field.rows, rk->trial, rk->states);
    take_slope(rk, pair->result);
}

/* Fill in the trial state and its largest error in units of the tolerance, which is NaN if
 * anything is not finite. Slope 0 must be current. */
INLINE void try_step(const runge_kutta *rk, const tableau *pair, const row *step, double rtol,
                     double atol, row *error)
{
    UNROLL for (int stage = 1; stage < pair->result; stage++) {
        stage_state(rk, pair, stage, step, rk->field.rows);
        take_slope(rk, stage);
    }
    stage_state(rk, pair, pair->result, step, rk->trial);
    if (error_needs_last_slope(pair))
        take_last_slope(rk, pair);

    const int has_coarse = pair->coarse_error[0] != 0;
    vec fine[TILE] = {{0}}, coarse[TILE] = {{0}}, probe[TILE] = {{0}};
    for (int64_t i = 0; i < rk->states; i++) {
        vec weight[TILE], sum[TILE];
        combine(rk, i, pair->error, pair->result + 1, sum);
        EACH_VECTOR(t) {
            vec size = larger(magnitude(rk->x[i].v[t]), magnitude(rk->trial[i].v[t]));
            weight[t] = step->v[t] / mul_add(size, splat(rtol), splat(atol));
            fine[t] = larger(fine[t], magnitude(sum[t]) * weight[t]);
            probe[t] = mul_add(larger(size, sum[t]) + rk->trial[i].v[t] * 0, splat(0), probe[t]);
        }
        if (has_coarse) {
            combine(rk, i, pair->coarse_error, pair->result, sum);
            EACH_VECTOR(t) coarse[t] = larger(coarse[t], magnitude(sum[t]) * weight[t]);
        }
    }
    EACH_VECTOR(t) {
        vec estimate = fine[t];
        if (has_coarse) {
            vec ratio = coarse[t] / (fine[t] + DBL_MIN) * 0.1;
            estimate /= square_root(mul_add(ratio, ratio, splat(1)));
        }
        error->v[t] = estimate + probe[t];
    }
}

INLINE void prepare_dense_output(const runge_kutta *rk, const tableau *pair, const row *step)
{
    int64_t n = rk->states;
    if (!error_needs_last_slope(pair))
        take_last_slope(rk, pair);
    UNROLL for (int stage = pair->result + 1; stage < pair->stages; stage++) {
        stage_state(rk, pair, stage, step, rk->field.rows);
        take_slope(rk, stage);
    }
    for (int64_t i = 0; i < n; i++) {
        row *terms = rk->terms + i * (3 + pair->dense_terms);
        EACH_VECTOR(t) {
            vec change = rk->trial[i].v[t] - rk->x[i].v[t];
            vec early = step->v[t] * rk->slopes[i].v[t] - change;
            vec late = change - step->v[t] * rk->slopes[pair->result * n + i].v[t];
            terms[0].v[t] = change;
            terms[1].v[t] = early;
            terms[2].v[t] = late - early;
        }
        UNROLL for (int k = 0; k < pair->dense_terms; k++) {
            vec sum[TILE];
            combine(rk, i, pair->dense[k], pair->stages, sum);
            EACH_VECTOR(t) terms[3 + k].v[t] = step->v[t] * sum[t];
        }
    }
}

/* x + s (r0 + (1 - s) (r1 + s (r2 + ...))) at the share s of the step. */
INLINE void interpolate(const runge_kutta *rk, const tableau *pair, const row *share, row *to)
{
    const int count = 3 + pair->dense_terms;
    for (int64_t i = 0; i < rk->states; i++) {
        const row *terms = rk->terms + i * count;
        EACH_VECTOR(t) {
            vec s = share->v[t], sum = terms[count - 1].v[t];
            UNROLL for (int k = count - 2; k >= 0; k--)
                sum = mul_add(sum, k % 2 ? s : 1 - s, terms[k].v[t]);
            to[i].v[t] = mul_add(sum, s, rk->x[i].v[t]);
        }
    }
}

/* Move the accepted lanes to the trial state; returns whether slope 0 is still current. */
INLINE int accept_step(const runge_kutta *rk, const tableau *pair, uint64_t accepted)
{
    mask take[TILE];
    EACH_VECTOR(t) take[t] = tile_mask(accepted, t);
    const row *last = rk->slopes + pair->result * rk->states;
    for (int64_t i = 0; i < rk->states; i++) {
        EACH_VECTOR(t) rk->x[i].v[t] = choose(take[t], rk->trial[i].v[t], rk->x[i].v[t]);
        if (error_needs_last_slope(pair))
            EACH_VECTOR(t) rk->slopes[i].v[t] = choose(take[t], last[i].v[t], rk->slopes[i].v[t]);
    }
    return error_needs_last_slope(pair);
}
