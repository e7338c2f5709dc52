/* Run x[k + 1] = step(x[k], w[k]) over a tile, or over one member that lies across the lanes.
 * An adaptive step covers its row in parts, which it measures as shares of the row. */
#pragma once

#include <math.h>

#include "../steppers/step_limits.h"
#include "call.h"

/* So that a first step cannot leap over all that happens in a long row. */
#define FIRST_SHARE 1e-3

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

typedef struct {
    const rt_recursion_job *job;
    call c;
    machine step;
    int64_t first, lanes; /* the tile's members; spare lanes repeat the first */
    int64_t state_rows;
    double done;
    int cancelled;
} recursion;

INLINE int64_t rows_for(const rt_recursion_job *job, int64_t count)
{
    return job->across ? (count + LANES - 1) / LANES : count;
}

INLINE real *entry(const rt_recursion_job *job, row *rows, int64_t i, int64_t lane)
{
    return (real *)rows + (job->across ? i : i * LANES + lane);
}

INLINE real output_entry(const rt_recursion_job *job, machine m, int64_t i, int64_t lane)
{
    return job->across ? output_row(m, i / LANES)->lane[i % LANES] : output_row(m, i)->lane[lane];
}

INLINE real *numbers_at(const recursion *r, rt_records records, int64_t step)
{
    return (real *)records.data + r->first * records.member_stride + step * records.step_stride;
}

INLINE void load_record(const recursion *r, rt_records records, int64_t step, int64_t count,
                        row *to)
{
    const real *from = numbers_at(r, records, step);
    const int64_t lanes = r->lanes, stride = records.member_stride;
    if (r->job->across) {
        for (int64_t i = 0; i < count; i++)
            ((real *)to)[i] = from[i];
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        fill(to + i, from[i]);
        for (int64_t lane = 1; stride && lane < lanes; lane++)
            to[i].lane[lane] = from[lane * stride + i];
    }
}

INLINE void store_record(const recursion *r, rt_records records, int64_t step, int64_t count,
                         const row *from)
{
    real *to = numbers_at(r, records, step);
    const int64_t lanes = r->lanes, pitch = r->job->across ? 1 : LANES;
    for (int64_t i = 0; i < count; i++)
        for (int64_t lane = 0; lane < lanes; lane++)
            to[lane * records.member_stride + i] = ((const real *)from)[i * pitch + lane];
}

INLINE void copy_outputs(row *to, machine m, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        copy_rows(to + i, output_row(m, i), 1);
}

INLINE void run_and_poll(recursion *r, machine m)
{
    run(m);
    if (poll_is_due(&r->c, m.tape->cost) && !r->cancelled)
        r->cancelled = poll_caller(&r->c, r->done);
}

INLINE int64_t rows_in_position(int64_t state_rows)
{
    return (int64_t)(sizeof(position) / sizeof(row)) + state_rows;
}

INLINE void set_share(const recursion *r, machine m, int64_t lane, double begin, double span)
{
    *entry(r->job, m.rows + r->state_rows, r->job->channels, lane) = (real)begin;
    *entry(r->job, m.rows + r->state_rows, r->job->channels + 1, lane) = (real)span;
}

INLINE void abandon(const recursion *r, position *at, int64_t lane)
{
    at->begin[lane] = 1;
    for (int64_t i = 0; i < r->job->dim; i++)
        *entry(r->job, at->x, i, lane) = NAN;
}

INLINE uint64_t unfinished(const recursion *r, const position *at)
{
    uint64_t lanes = 0;
    for (int64_t lane = 0; lane < r->lanes; lane++)
        lanes |= (uint64_t)(at->begin[lane] < 1) << lane;
    return lanes;
}

/* Each unfinished lane takes one step that meets the tolerance. Returns the lanes that stalled. */
static uint64_t take_adaptive_step(recursion *r, position *at)
{
    const rt_recursion_job *job = r->job;
    uint64_t pending = unfinished(r, at), stalled = 0;
    copy_rows(r->step.rows, at->x, r->state_rows);
    for (double most = MOST_GROWTH; pending && !r->cancelled; most = 1) {
        double end[LANES];
        EACH_LANE(lane, pending) {
            /* What is left of the row is divided evenly, to leave no sliver. */
            const double begin = at->begin[lane], left = 1 - begin;
            end[lane] = at->span[lane] >= left ? 1 : begin + left / ceil(left / at->span[lane]);
            set_share(r, r->step, (int64_t)lane, begin, end[lane] - begin);
        }
        run_and_poll(r, r->step);
        EACH_LANE(lane, pending) {
            const double growth = output_entry(job, r->step, job->dim, (int64_t)lane);
            const double asked = SAFETY * growth, tried = end[lane] - at->begin[lane];
            const double factor = asked > most ? most : asked > MOST_SHRINKING ? asked
                                                                               : MOST_SHRINKING;
            /* A step cut short by the row's end is no reason to shrink the next. */
            if (factor < 1 || tried * factor > at->span[lane])
                at->span[lane] = tried * factor;
            const int has_stalled = tried <= 16 * DBL_EPSILON * (at->begin[lane] + 1e-15);
            if (growth >= 1 && (end[lane] == 1 || !has_stalled)) {
                at->begin[lane] = end[lane];
                for (int64_t i = 0; i < job->dim; i++)
                    *entry(job, at->x, i, (int64_t)lane) =
                        output_entry(job, r->step, i, (int64_t)lane);
            } else if (has_stalled) {
                abandon(r, at, (int64_t)lane);
                stalled |= (uint64_t)1 << lane;
            } else {
                continue;
            }
            pending &= ~((uint64_t)1 << lane);
        }
    }
    return stalled;
}

INLINE rt_row_report *report_of(const recursion *r, int64_t lane, int64_t step)
{
    return r->job->reports + (r->first + lane) * r->job->steps + step;
}

/* `wanted` carries each lane's step from row to row, in the units of the rows' lengths. */
static void cross_row(recursion *r, position *at, int64_t step, double wanted[LANES])
{
    const rt_recursion_job *job = r->job;
    double length[LANES];
    for (int64_t lane = 0; lane < r->lanes; lane++) {
        length[lane] = fabs(*entry(job, r->step.rows + r->state_rows, job->channels - 1, lane));
        const real first = *entry(job, at->x, 0, lane);
        at->begin[lane] = first != first;
        at->span[lane] = wanted[lane] > 0 ? wanted[lane] / length[lane] : FIRST_SHARE;
        *report_of(r, lane, step) = (rt_row_report){at->span[lane], 0, RT_OK};
    }
    for (uint64_t lanes; (lanes = unfinished(r, at)) && !r->cancelled;) {
        const uint64_t stalled = take_adaptive_step(r, at);
        EACH_LANE(lane, lanes) {
            rt_row_report *report = report_of(r, (int64_t)lane, step);
            wanted[lane] = length[lane] > 0 ? at->span[lane] * length[lane] : wanted[lane];
            if (stalled >> lane & 1) {
                report->status = RT_STEP_UNDERFLOW;
            } else if (++report->steps >= job->max_steps && at->begin[lane] < 1) {
                report->status = RT_MAX_STEPS;
                abandon(r, at, (int64_t)lane);
            }
        }
    }
}

static void run_tile_forward(recursion *r, position *at)
{
    const rt_recursion_job *job = r->job;
    double wanted[LANES] = {0};
    load_record(r, job->states, 0, job->dim, at->x);
    for (int64_t step = 0; step < job->steps && !r->cancelled; step++) {
        load_record(r, job->input, step, job->channels, r->step.rows + r->state_rows);
        if (job->reports) {
            cross_row(r, at, step, wanted);
        } else {
            copy_rows(r->step.rows, at->x, r->state_rows);
            run_and_poll(r, r->step);
            copy_outputs(at->x, r->step, rows_for(job, job->results));
        }
        store_record(r, job->following, step, job->results, at->x);
    }
}

/* Go on to the next tile of the members [first, first + count); false if there is none. */
INLINE int next_tile(recursion *r, int64_t first, int64_t count)
{
    r->first = r->lanes ? r->first + r->lanes : first;
    r->lanes = least(r->job->across ? 1 : LANES, first + count - r->first);
    r->done = (double)(r->first - first) / (double)count;
    return r->lanes > 0 && !r->cancelled;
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
    while (next_tile(&r, first, count))
        run_tile_forward(&r, (position *)workspace);
    return end_call(&r.c, r.cancelled);
}
