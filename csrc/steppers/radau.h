/* One step of the Radau IIA method on a tile, by simplified Newton iterations (Hairer and Wanner,
 * "Solving Ordinary Differential Equations II", IV.8).
 *
 * The stages are solved for as complex modes, each with a matrix of its own. Their polynomial is
 * the dense output, and the error is judged by its defect at the start and within the step. So a
 * stiff state is right between the steps too. */
#pragma once

#include "newton_matrices.h"
#include "radau_tableau.h"

#define RADAU_STAGES (2 * RT_RADAU_PAIRS)
#define MOST_ITERATIONS 10
/* In units of the tolerance. It is small, since the method's own error at a step's end is too. */
#define NEWTON_TOLERANCE 0.003
/* It about halves the step. */
#define ERROR_OF_DIVERGENCE 20
/* Large factors serve again while the iterations converge at this rate. */
#define QUICK_RATE 0.03

/* A state's rows, after the field's value at the start and at each stage. */
enum { MODES = 1 + RADAU_STAGES, SERIES = MODES + RADAU_STAGES, WEIGHT = SERIES + RADAU_STAGES };
_Static_assert(WEIGHT < RT_STAGE_ROWS, "a state's rows must fit");
_Static_assert(sizeof RADAU_NODES == RADAU_STAGES * sizeof(double), "the tableau must fit");

typedef struct {
    newton_matrices matrices;
    complex_row *changes; /* of each mode in turn */
    /* The latest polynomial spans `previous`, and predicts the stages from its share `from` on. */
    row previous, from;
    uint64_t predictable;
    row factored;      /* the step for which the factors were made */
    uint64_t reusable; /* lanes whose factors have served well */
} radau;

INLINE row *rows_of_state(const stepper *s, int64_t i) { return s->slopes + i * RT_STAGE_ROWS; }

INLINE vec weighted_sum(const double weights[RADAU_STAGES], const row *rows, int t)
{
    vec sum = rows[0].v[t] * weights[0];
    UNROLL for (int j = 1; j < RADAU_STAGES; j++)
        sum = mul_add(splat(weights[j]), rows[j].v[t], sum);
    return sum;
}

/* How far a state's polynomial has moved at a share of its step. */
INLINE vec series_at(const row *own, vec share, int t)
{
    vec sum = own[SERIES + RADAU_STAGES - 1].v[t];
    UNROLL for (int k = RADAU_STAGES - 2; k >= 0; k--)
        sum = mul_add(sum, share, own[SERIES + k].v[t]);
    return sum * share;
}

INLINE void interpolate_radau(const stepper *s, const row *share, row *to)
{
    for (int64_t i = 0; i < s->states; i++)
        EACH_VECTOR(t) to[i].v[t] = s->x[i].v[t] + series_at(rows_of_state(s, i), share->v[t], t);
}

INLINE void predict_modes(const stepper *s, const radau *r, const row *step)
{
    EACH_VECTOR(t) {
        const vec ratio = step->v[t] / r->previous.v[t], from = r->from.v[t];
        const mask is_known = tile_mask(r->predictable, t) & (ratio < 20);
        for (int64_t i = 0; i < s->states; i++) {
            row *own = rows_of_state(s, i);
            const vec start = series_at(own, from, t);
            UNROLL for (int j = 0; j < RADAU_STAGES; j++) {
                vec moved = series_at(own, mul_add(splat(RADAU_NODES[j]), ratio, from), t) - start;
                own[1 + j].v[t] = choose(is_known, moved, splat(0));
            }
            UNROLL for (int k = 0; k < RADAU_STAGES; k++)
                own[MODES + k].v[t] = weighted_sum(RADAU_TO_MODES[k], own + 1, t);
            vec end = s->x[i].v[t] + own[RADAU_STAGES].v[t];
            own[WEIGHT].v[t] = weight_of(s, larger(magnitude(s->x[i].v[t]), magnitude(end)));
        }
    }
}

/* Change the modes in the open lanes; `size` gets the largest change, in units of the tolerance. */
INLINE void iterate(const stepper *s, const radau *r, const complex_row *shifts, uint64_t open,
                    row *size)
{
    const int64_t n = s->states;
    UNROLL for (int j = 0; j < RADAU_STAGES; j++) {
        for (int64_t i = 0; i < n; i++)
            EACH_VECTOR(t) s->field.rows[i].v[t] =
                s->x[i].v[t] + weighted_sum(RADAU_TO_STAGES[j], rows_of_state(s, i) + MODES, t);
        run_at(s->field, 0, 1 + j);
    }
    row largest = {0}, probe = {0};
    UNROLL for (int pair = 0; pair < RT_RADAU_PAIRS; pair++) {
        complex_row *change = r->changes;
        for (int64_t i = 0; i < n; i++) {
            const row *own = rows_of_state(s, i);
            complex_row residual;
            EACH_VECTOR(t) {
                residual.re.v[t] = weighted_sum(RADAU_TO_MODES[2 * pair], own + 1, t);
                residual.im.v[t] = weighted_sum(RADAU_TO_MODES[2 * pair + 1], own + 1, t);
            }
            subtract_product(&residual, shifts + pair, (const complex_row *)(own + MODES) + pair);
            change[i] = residual;
        }
        solve(&r->matrices, pair, change, open);
        for (int64_t i = 0; i < n; i++) {
            row *own = rows_of_state(s, i), *mode = own + MODES + 2 * pair;
            EACH_VECTOR(t) {
                const mask is_open = tile_mask(open, t);
                vec weighted = size_of_entry(change + i, t) * own[WEIGHT].v[t];
                mode[0].v[t] += choose(is_open, change[i].re.v[t], splat(0));
                mode[1].v[t] += choose(is_open, change[i].im.v[t], splat(0));
                largest.v[t] = larger(largest.v[t], weighted);
                probe.v[t] = mul_add(weighted, splat(0), probe.v[t]);
            }
        }
    }
    EACH_VECTOR(t) size->v[t] = largest.v[t] + probe.v[t];
}

/* `failure` gets 0 in the lanes that converge, and else an error that rejects the step. */
INLINE void solve_stages(const stepper *s, radau *r, const complex_row *shifts, uint64_t open,
                         row *failure)
{
    /* A change this small may be rounding, whose rate means nothing. */
    const double noise = fmax(1e-6, 100 * DBL_EPSILON / fmax(s->rtol, s->atol));
    row size, before = {0};
    fill(failure, ERROR_OF_DIVERGENCE);
    r->reusable = 0;
    for (int iteration = 0; open && iteration < MOST_ITERATIONS; iteration++) {
        iterate(s, r, shifts, open, &size);
        EACH_VECTOR(t) {
            const mask is_open = tile_mask(open, t);
            const vec now = size.v[t], rate = now / before.v[t];
            mask is_done = (now <= noise) | (now * rate < NEWTON_TOLERANCE * (1 - rate));
            mask is_lost = ~is_finite(now);
            if (iteration)
                is_lost |= rate > (iteration == 1 ? 2 : 0.7);
            failure->v[t] = choose(is_open, choose(is_done, splat(0), failure->v[t] + now * 0),
                                   failure->v[t]);
            r->reusable |= tile_bits(is_open & is_done & ((now <= noise) | (rate < QUICK_RATE)), t);
            open &= ~tile_bits(is_done | is_lost, t);
        }
        before = size;
    }
}

/* The two defects go through the first matrix as one complex vector. That turns each into the
 * error that it causes, in stiff states and in others. */
INLINE void estimate_radau_error(const stepper *s, const radau *r, const row *step, uint64_t wanted,
                                 row *error)
{
    const int64_t n = s->states;
    const double within = (RADAU_NODES[RT_RADAU_PAIRS - 1] + RADAU_NODES[RT_RADAU_PAIRS]) / 2;
    row share, rate, worst = {0}, probe = {0};
    fill(&share, within);
    interpolate_radau(s, &share, s->field.rows);
    run_at(s->field, 0, 1);
    EACH_VECTOR(t) rate.v[t] = 1 / step->v[t];
    for (int64_t i = 0; i < n; i++) {
        const row *own = rows_of_state(s, i);
        EACH_VECTOR(t) {
            vec slope = {0};
            UNROLL for (int k = RADAU_STAGES; k > 0; k--)
                slope = mul_add(slope, splat(within), own[SERIES + k - 1].v[t] * (double)k);
            r->changes[i].re.v[t] = mul_add(-slope, rate.v[t], own[1].v[t]);
            r->changes[i].im.v[t] = mul_add(-own[SERIES].v[t], rate.v[t], own[0].v[t]) * 0.25;
        }
    }
    solve(&r->matrices, 0, r->changes, wanted);
    for (int64_t i = 0; i < n; i++) {
        EACH_VECTOR(t) {
            vec size = larger(magnitude(s->x[i].v[t]), magnitude(s->trial[i].v[t]));
            vec estimate = size_of_entry(r->changes + i, t);
            worst.v[t] = larger(worst.v[t], estimate * weight_of(s, size));
            probe.v[t] = mul_add(size + estimate, splat(0), probe.v[t]);
        }
    }
    EACH_VECTOR(t) error->v[t] = worst.v[t] + probe.v[t];
}

/* Fill in the trial state and its error in units of the tolerance, which is NaN if anything is not
 * finite. The field's value at x must be current; that at the trial state follows it. */
static void try_radau(const stepper *s, radau *r, const row *step, uint64_t active, row *error)
{
    complex_row shifts[RT_RADAU_PAIRS];
    uint64_t stale = 0, converged = 0;
    EACH_VECTOR(t) {
        UNROLL for (int pair = 0; pair < RT_RADAU_PAIRS; pair++) {
            shifts[pair].re.v[t] = RADAU_EIGENVALUES[pair][0] / step->v[t];
            shifts[pair].im.v[t] = RADAU_EIGENVALUES[pair][1] / step->v[t];
        }
        mask fits = tile_mask(r->reusable, t)
                    & (magnitude(step->v[t] - r->factored.v[t]) < 0.01 * step->v[t]);
        r->factored.v[t] = choose(fits, r->factored.v[t], step->v[t]);
        stale |= tile_bits(~fits, t);
    }
    factor_matrices(&r->matrices, s, stale & active, shifts);
    predict_modes(s, r, step);
    row failure;
    solve_stages(s, r, shifts, active, &failure);

    for (int64_t i = 0; i < s->states; i++) {
        row *own = rows_of_state(s, i);
        EACH_VECTOR(t) {
            UNROLL for (int k = 0; k < RADAU_STAGES; k++)
                own[SERIES + k].v[t] = weighted_sum(RADAU_TO_SERIES[k], own + MODES, t);
            s->trial[i].v[t] =
                s->x[i].v[t] + weighted_sum(RADAU_TO_STAGES[RADAU_STAGES - 1], own + MODES, t);
        }
    }
    EACH_VECTOR(t) converged |= tile_bits(failure.v[t] == 0, t);
    estimate_radau_error(s, r, step, converged & active, error);
    blend_rows(error, &failure, 1, 1, ~converged);
    r->predictable = converged;
    r->previous = *step;
    copy_rows(s->field.rows, s->trial, s->states);
    run_at(s->field, 0, 1);
}
