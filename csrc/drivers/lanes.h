/* Which member each lane of an integrator holds, and where it stands in its input and output.
 * Time is counted from the start of the input's current segment: a step ends on a switch exactly,
 * and a late start costs no resolution. */
#pragma once

#include <math.h>

#include "call.h"

typedef struct {
    row elapsed, length; /* within the segment */
    row due;             /* the next output, on the same clock */
    row step;            /* the size to try next */
    row attempts, drift;
    double origin[LANES];
    int64_t member[LANES], segment[LANES], output[LANES];
    uint64_t active;
    uint64_t fresh;   /* lanes that have no step size yet */
    uint64_t entered; /* lanes that have begun a segment since the last step */
    int moved;        /* a state or an input has been replaced */

    const rt_ode_job *job;
    row *x, *u;
    int64_t states; /* rows of x */
    int64_t next_member, end_member, handed_over;
} lanes;

/* A member laid across the lanes fills them all, and keeps its clock in lane 0. */
INLINE uint64_t seats(const lanes *l) { return l->job->across ? 1 : ALL_LANES; }

INLINE double *component(const lanes *l, row *rows, int64_t i, uint64_t lane)
{
    return (double *)rows + (l->job->across ? i : i * LANES) + lane;
}

INLINE const double *switches_of(const lanes *l, uint64_t lane)
{
    return l->job->switches + l->member[lane] * l->job->switch_stride;
}

INLINE const double *times_of(const lanes *l, uint64_t lane)
{
    return l->job->times + l->member[lane] * l->job->time_stride;
}

INLINE double end_of(const lanes *l, uint64_t lane)
{
    return times_of(l, lane)[l->job->outputs - 1];
}

INLINE double *next_output(const lanes *l, uint64_t lane)
{
    return l->job->states + (l->member[lane] * l->job->outputs + l->output[lane]) * l->job->dim;
}

INLINE void set_due(lanes *l, uint64_t lane)
{
    int64_t output = l->output[lane];
    l->due.lane[lane] =
        output < l->job->outputs ? times_of(l, lane)[output] - l->origin[lane] : INFINITY;
}

INLINE void copy_state(const lanes *l, uint64_t lane, row *x, double *to)
{
    for (int64_t i = 0; i < l->job->dim; i++)
        to[i] = *component(l, x, i, lane);
}

INLINE void write_output(lanes *l, uint64_t lane, row *x)
{
    copy_state(l, lane, x, next_output(l, lane));
    l->output[lane]++;
    set_due(l, lane);
}

INLINE int same_input(const double *a, const double *b, int64_t inputs)
{
    for (int64_t i = 0; i < inputs; i++)
        if (a[i] != b[i])
            return 0;
    return 1;
}

INLINE void enter_segment(lanes *l, uint64_t lane, int64_t segment, double origin)
{
    const rt_ode_job *job = l->job;
    int64_t inputs = job->channels;
    const double *u = job->input + l->member[lane] * job->input_stride + segment * inputs;
    for (int64_t i = 0; i < inputs; i++)
        *component(l, l->u, i, lane) = u[i];

    /* A switch that changes nothing would only cut a step short. */
    for (; segment + 1 < job->segments && same_input(u, u + inputs, inputs); u += inputs)
        segment++;
    double end = end_of(l, lane);
    if (segment + 1 < job->segments && switches_of(l, lane)[segment + 1] < end)
        end = switches_of(l, lane)[segment + 1];
    l->segment[lane] = segment;
    l->origin[lane] = origin;
    l->elapsed.lane[lane] = 0;
    l->length.lane[lane] = end - origin;
    l->moved = 1;
    l->entered |= (uint64_t)1 << lane;
    set_due(l, lane);
}

static rt_report *free_lane(lanes *l, uint64_t lane, rt_status status)
{
    rt_report *report = l->job->reports + l->member[lane];
    report->status = status;
    report->steps = (int64_t)l->attempts.lane[lane];
    report->outputs = l->output[lane];
    report->reached = l->origin[lane];
    report->elapsed = l->elapsed.lane[lane];
    report->drift = l->drift.lane[lane];
    l->active &= ~((uint64_t)1 << lane);
    return report;
}

/* Outputs not reached are NaN. */
static void retire(lanes *l, uint64_t lane, rt_status status)
{
    double *missing = next_output(l, lane);
    for (int64_t i = 0; i < (l->job->outputs - l->output[lane]) * l->job->dim; i++)
        missing[i] = NAN;
    rt_report *report = free_lane(l, lane, status);
    report->reached = status == RT_OK ? end_of(l, lane) : report->reached + report->elapsed;
}

static void hand_over(lanes *l, uint64_t lane)
{
    copy_state(l, lane, l->x, next_output(l, lane));
    free_lane(l, lane, RT_HANDED_OVER);
    l->handed_over++;
}

/* For a lane that has reached an output or the end of its segment. */
INLINE void arrive(lanes *l, uint64_t lane)
{
    while (l->due.lane[lane] <= l->elapsed.lane[lane])
        write_output(l, lane, l->x);
    if (l->output[lane] == l->job->outputs) {
        retire(l, lane, RT_OK);
    } else if (l->elapsed.lane[lane] == l->length.lane[lane]) {
        int64_t segment = l->segment[lane] + 1;
        enter_segment(l, lane, segment, switches_of(l, lane)[segment]);
    }
}

static void admit(lanes *l, uint64_t lane, int64_t member)
{
    const rt_ode_job *job = l->job;
    rt_report *report = job->reports + member;
    if (job->resumes && report->status != RT_HANDED_OVER)
        return;
    l->member[lane] = member;
    if (!job->resumes)
        *report = (rt_report){.reached = times_of(l, lane)[0]};
    l->output[lane] = report->outputs;
    l->attempts.lane[lane] = (double)report->steps;
    l->drift.lane[lane] = report->drift;
    l->active |= (uint64_t)1 << lane;
    l->fresh |= (uint64_t)1 << lane;
    const double *x = job->resumes ? next_output(l, lane) : job->start + member * job->start_stride;
    for (int64_t i = 0; i < job->dim; i++)
        *component(l, l->x, i, lane) = x[i];
    for (int64_t i = 0; i < job->constants.count; i++)
        *component(l, l->u, job->channels + i, lane) =
            job->constants.values[member * job->constants.stride + i];

    int64_t low = 0, high = job->segments;
    while (high - low > 1) {
        int64_t middle = (low + high) / 2;
        if (switches_of(l, lane)[middle] <= report->reached)
            low = middle;
        else
            high = middle;
    }
    enter_segment(l, lane, low, report->reached);
    l->elapsed.lane[lane] = report->elapsed;
    arrive(l, lane);
}

/* Give waiting members to free lanes; returns whether any lane has work. */
static int refill(lanes *l)
{
    while (l->active != seats(l) && l->next_member < l->end_member)
        admit(l, (uint64_t)__builtin_ctzll(~l->active), l->next_member++);
    return l->active != 0;
}

/* Members not finished, counting one under way by the time that it has left. */
static double members_left(const lanes *l)
{
    double left = (double)(l->end_member - l->next_member);
    EACH_LANE(lane, l->active) {
        double start = times_of(l, lane)[0], end = end_of(l, lane);
        left += (end - l->origin[lane] - l->elapsed.lane[lane]) / (end - start);
    }
    return left;
}
