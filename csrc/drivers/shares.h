/* The adaptive steps of a recursion, which cross a row in shares of its length. */
#pragma once

#include <math.h>

#include "../steppers/step_limits.h"
#include "recursion.h"

/* How far each lane has come in a row. */
typedef struct {
    union {
        struct {
            double begin[LANES], span[LANES]; /* of its next step */
        };
        row padding[2 * sizeof(double) / sizeof(real)];
    };
    row x[];
} position;

INLINE int64_t rows_in_position(int64_t state_rows)
{
    return (int64_t)(sizeof(position) / sizeof(row)) + state_rows;
}

INLINE void set_share(const recursion *r, machine m, int64_t lane, double begin, double span)
{
    *entry(r->job, m.rows + r->state_rows, r->job->channels, lane) = (real)begin;
    *entry(r->job, m.rows + r->state_rows, r->job->channels + 1, lane) = (real)span;
}

INLINE rt_row_report *report_of(const recursion *r, int64_t lane, int64_t step)
{
    return r->job->reports + (r->first + lane) * r->job->steps + step;
}

/* Some lanes try a step, and take it if it meets the tolerance. Returns those that did, and notes
 * those that cannot go on. A step that follows a rejected one must not make the next longer. */
static uint64_t attempt_steps(recursion *r, position *at, uint64_t lanes, uint64_t rejected,
                              uint64_t *stalled)
{
    const rt_recursion_job *job = r->job;
    double end[LANES];
    EACH_LANE(lane, lanes) {
        /* What is left of the row is divided evenly, to leave no sliver. */
        const double begin = at->begin[lane], left = 1 - begin;
        end[lane] = at->span[lane] >= left ? 1 : begin + left / ceil(left / at->span[lane]);
        set_share(r, r->step, (int64_t)lane, begin, end[lane] - begin);
    }
    copy_rows(r->step.rows, at->x, r->state_rows);
    run(r->step);
    poll_after(r, r->step);

    uint64_t accepted = *stalled = 0;
    EACH_LANE(lane, lanes) {
        const double growth = output_entry(job, r->step, job->dim, (int64_t)lane);
        const double asked = SAFETY * growth, most = rejected >> lane & 1 ? 1 : MOST_GROWTH;
        const double factor = asked > most ? most : asked > MOST_SHRINKING ? asked : MOST_SHRINKING;
        const double tried = end[lane] - at->begin[lane];
        /* A step cut short by the row's end is no reason to shrink the next. */
        if (factor < 1 || tried * factor > at->span[lane])
            at->span[lane] = tried * factor;
        const int is_tiny = tried <= 16 * DBL_EPSILON * (at->begin[lane] + 1e-15);
        if (growth >= 1 && (end[lane] == 1 || !is_tiny)) {
            accepted |= (uint64_t)1 << lane;
            at->begin[lane] = end[lane];
            for (int64_t i = 0; i < job->dim; i++)
                *entry(job, at->x, i, (int64_t)lane) = output_entry(job, r->step, i, (int64_t)lane);
        } else if (is_tiny) {
            *stalled |= (uint64_t)1 << lane;
        }
    }
    return accepted;
}
