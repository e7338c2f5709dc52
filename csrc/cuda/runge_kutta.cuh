/* One member's step by the pair of steppers/runge_kutta.h, and its dense output. */
#pragma once

#include "member.cuh"

/* Unrolled stages keep the slopes in registers, but each has a copy of the field. */
#define EACH_STAGE(stage, first, end) \
    UNROLL_BY(UNROLLS_STAGES ? MOST_STAGES : 1) for (int stage = (first); stage < (end); stage++)
/* Otherwise the slopes are in memory anyway, and unrolled states would only slow the compiler. */
#define EACH_SUM(i, count) UNROLL_BY(UNROLLS_STAGES ? STATES : 2) for (int i = 0; i < (count); i++)
/* The slope at the end of the step is left for later, unless the error estimate needs it. */
#define STAGES_TRIED (PAIR.result + (PAIR.error[PAIR.result] != 0))

struct stepper {
    const integration &job;
    const field &f;
    vec *tile;
    member &m;

    __forceinline__ vec error_allowed(vec size) const { return mul_add(size, job.rtol, job.atol); }
    __forceinline__ vec weight_of(int i) const
    {
        return rough_reciprocal(error_allowed(larger(magnitude(m.x[i]), magnitude(m.trial[i]))));
    }

    __forceinline__ vec combined(int i, const double *weights, int stages) const
    {
        vec sum = m.slopes[0][i] * weights[0];
        UNROLL for (int j = 1; j < MOST_STAGES; j++)
            if (j < stages && weights[j] != 0)
                sum = mul_add(weights[j], m.slopes[j][i], sum);
        return sum;
    }

    __forceinline__ void take_stage(int stage, vec h, row *guards) const
    {
        EACH_SUM(i, STATES) m.point[i] = mul_add(h, combined(i, PAIR.a[stage], stage), m.x[i]);
        f.run(tile, m.point, m.u, m.slopes[stage], guards);
    }

    /* Fill in the trial state, and return its error in units of the tolerance, which is NaN if
     * anything is not finite. `ratio` lies between the estimates of successive orders. */
    __forceinline__ vec try_step(vec h, vec ratio) const
    {
        EACH_STAGE(stage, 1, STAGES_TRIED)
            take_stage(stage, h, stage == STAGES_TRIED - 1 ? m.guards : nullptr);
        vec worst = 0, probe = 0;
        EACH_SUM(i, STATES) {
            const vec estimate = combined(i, PAIR.error, STAGES_TRIED);
            vec size = magnitude(estimate), scale = ratio;
            UNROLL for (int k = 0; k < ERROR_FLOORS; k++, scale *= ratio) {
                const vec lower = combined(i, PAIR.floors[k], STAGES_TRIED);
                size = PAIR.floors[k][0] != 0 ? larger(magnitude(lower) * scale, size) : size;
            }
            m.trial[i] = mul_add(h, combined(i, PAIR.a[PAIR.result], PAIR.result), m.x[i]);
            worst = larger(worst, size * weight_of(i));
            probe = mul_add(m.trial[i] + estimate, 0, probe);
        }
        return h * worst + probe;
    }

    /* Returns the interpolant's error. */
    __forceinline__ vec prepare_dense_output(vec h) const
    {
        EACH_STAGE(stage, STAGES_TRIED, PAIR.stages) take_stage(stage, h, nullptr);
        vec worst = 0;
        EACH_SUM(i, INTERPOLATES ? STATES : 0) {
            const vec change = m.trial[i] - m.x[i], early = h * m.slopes[0][i] - change;
            m.terms[0][i] = change, m.terms[1][i] = early;
            m.terms[2][i] = change - h * m.slopes[PAIR.result][i] - early;
            UNROLL for (int k = 0; k < PAIR.dense_terms; k++)
                m.terms[3 + k][i] = h * combined(i, PAIR.dense[k], PAIR.stages);
            const vec last = magnitude(m.terms[2 + PAIR.dense_terms][i]);
            worst = larger(worst, smaller(last * weight_of(i) * PAIR.dense_error, DBL_MAX));
        }
        return PAIR.dense_error != 0 ? worst : 0;
    }

    __forceinline__ void interpolate(vec share, row *to) const
    {
        EACH_SUM(i, INTERPOLATES ? STATES : 0) {
            vec sum = m.terms[2 + PAIR.dense_terms][i];
            UNROLL for (int k = 1 + PAIR.dense_terms; k >= 0; k--)
                sum = mul_add(sum, k % 2 ? share : 1 - share, m.terms[k][i]);
            to[i] = mul_add(sum, share, m.x[i]);
        }
    }

    /* The power method of drivers/stiffness.h. It reads slope 0, and spoils the next two. */
    __forceinline__ fastest_mode find_fastest_mode() const
    {
        row *v = m.slopes[1], *moved = m.slopes[2];
        vec sizes[1 + POWER_STEPS], apart = 0, weighted = 0;
        EACH(i, STATES) v[i] = m.slopes[0][i];
        UNROLL_BY(1) for (int k = 0;; k++) {
            vec size = LEAST_NORMAL;
            EACH(i, STATES) size = larger(magnitude(v[i]) / nudge(m.x[i], job.atol), size);
            EACH(i, STATES) v[i] = v[i] / size;
            sizes[k] = size;
            if (k == POWER_STEPS)
                break;
            EACH(i, STATES) m.point[i] = m.x[i] + v[i];
            f.run(tile, m.point, m.u, moved, nullptr);
            EACH(i, STATES) v[i] = moved[i] - m.slopes[0][i];
        }
        EACH(i, STATES) {
            const vec x = m.x[i];
            apart = larger(magnitude(v[i] - (m.point[i] - x)) / nudge(x, job.atol), apart);
            weighted = larger(magnitude(v[i]) / error_allowed(magnitude(x)), weighted);
        }
        return mode_from(sizes, apart, weighted);
    }
};
