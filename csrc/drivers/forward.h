/* Run x[k + 1] = step(x[k], w[k]). */
#pragma once

#include "shares.h"

/* So that a first step cannot leap over all that happens in a long row. */
#define FIRST_SHARE 1e-3

static void take_fixed_steps(recursion *r, row *x)
{
    const rt_recursion_job *job = r->job;
    const int64_t results = rows_for(job, job->results);
    records input, following;
    open_for_tile(r, &input, job->input, job->channels);
    open_for_tile(r, &following, job->following, job->results);
    for (int64_t step = 0; step < job->steps && !r->cancelled; step++) {
        read_record(&input, step, r->step.rows + r->state_rows);
        copy_rows(r->step.rows, x, r->state_rows);
        run_step(r, r->step, step, 1);
        copy_outputs(x, r->step, 0, results);
        if (job->kept)
            copy_outputs(kept_at(r, step), r->step, results, kept_rows(job));
        write_record(&following, step, x, 1);
    }
}

INLINE real *record_of(const recursion *r, rt_records all, int64_t lane, int64_t step)
{
    return (real *)all.data + (r->first + lane) * all.member_stride + step * all.step_stride;
}

INLINE double length_of(const recursion *r, int64_t lane, int64_t step)
{
    return fabs(record_of(r, r->job->input, lane, step)[r->job->channels - 1]);
}

/* `wanted` is the step that an earlier row asks for, in the units of the lengths, or else 0. */
INLINE void begin_row(recursion *r, position *at, int64_t lane, int64_t step, double wanted)
{
    const real *input = record_of(r, r->job->input, lane, step);
    for (int64_t i = 0; i < r->job->channels; i++)
        *entry(r->job, r->step.rows + r->state_rows, i, lane) = input[i];
    const double span = wanted / length_of(r, lane, step);
    at->begin[lane] = 0, at->span[lane] = span > 0 ? span : FIRST_SHARE;
    *report_of(r, lane, step) = (rt_row_report){at->span[lane], 0, 0, RT_OK};
}

/* Each lane goes through the rows at its own pace, so none waits for another's short steps. */
static void take_adaptive_steps(recursion *r, position *at)
{
    const rt_recursion_job *job = r->job;
    int64_t steps[LANES] = {0};
    double wanted[LANES] = {0};
    uint64_t active = ALL_LANES >> (LANES - r->lanes), rejected = 0, stalled;
    EACH_LANE(lane, active) begin_row(r, at, (int64_t)lane, 0, 0);
    while (active && !r->cancelled) {
        rejected = active & ~attempt_steps(r, at, active, rejected, &stalled);
        EACH_LANE(which, active & (~rejected | stalled)) {
            const int64_t lane = (int64_t)which;
            rt_row_report *report = report_of(r, lane, steps[lane]);
            const double length = length_of(r, lane, steps[lane]);
            wanted[lane] = length > 0 ? at->span[lane] * length : wanted[lane];
            if (stalled >> lane & 1)
                report->status = RT_STEP_UNDERFLOW;
            else if (++report->steps >= job->max_steps && at->begin[lane] < 1)
                report->status = RT_MAX_STEPS;
            if (!report->status && at->begin[lane] < 1) {
                report->last_begin = at->begin[lane];
                continue;
            }
            for (int64_t i = 0; i < job->dim; i++)
                record_of(r, job->last_states, lane, steps[lane])[i] =
                    *entry(job, r->step.rows, i, lane);
            do {
                real *x = record_of(r, job->following, lane, steps[lane]++);
                for (int64_t i = 0; i < job->dim; i++)
                    x[i] = report->status ? NAN : *entry(job, at->x, i, lane);
            } while (report->status && steps[lane] < job->steps);
            if (steps[lane] < job->steps)
                begin_row(r, at, lane, steps[lane], wanted[lane]);
            else
                active &= ~((uint64_t)1 << lane);
        }
    }
}

static rt_outcome run_forward(const rt_recursion_job *job, int64_t first, int64_t count,
                              const rt_watch *watch)
{
    recursion r = {.job = job, .state_rows = rows_for(job, job->dim)};
    const int64_t carried = r.state_rows + rows_for(job, job->results);
    row *workspace = begin_call(&r.c, watch, job->step->rows + rows_in_position(carried));
    if (!workspace)
        return RT_NO_MEMORY;
    r.step = load_machine(job->step, &workspace);
    position *at = (position *)workspace;
    while (next_tile(&r, first, count)) {
        records starts;
        open_for_tile(&r, &starts, job->states, job->dim);
        starts.length = job->dim;
        read_record(&starts, 0, at->x);
        if (job->reports)
            take_adaptive_steps(&r, at);
        else
            take_fixed_steps(&r, at->x);
    }
    return end_call(&r.c, r.cancelled);
}
