/* Adaptive integration. Each lane has its own member, time, step size and status. */
#pragma once

#include "control.h"
#include "lift.h"
#include "stops.h"

INLINE uint64_t lanes_passing_output(const integrator *s)
{
    uint64_t set = 0;
    EACH_VECTOR(t) set |= tile_bits(s->l.due.v[t] < s->reached.v[t], t);
    return set;
}

/* Interpolate where a good step passes an output, which may yet show the step to be too long. */
INLINE void prepare_outputs(integrator *s, const tableau *pair)
{
    uint64_t good = 0;
    EACH_VECTOR(t) good |= tile_bits(s->error.v[t] <= 1, t);
    uint64_t waiting = good & s->l.active & (s->stops.tape ? ALL_LANES : lanes_passing_output(s));
    if (waiting)
        prepare_dense_output(&s->stepping, pair, &s->step);
    if (waiting && pair->dense_error != 0)
        add_dense_error(&s->stepping, pair, waiting, &s->error);
}

INLINE void write_dense_outputs(integrator *s, const tableau *pair, uint64_t accepted)
{
    uint64_t waiting = accepted & lanes_passing_output(s);
    for (; waiting; waiting &= lanes_passing_output(s)) {
        row share;
        EACH_VECTOR(t) share.v[t] = (s->l.due.v[t] - s->l.elapsed.v[t]) / s->span.v[t];
        if (s->stepping.across)
            fill(&share, share.lane[0]);
        row *between = state_within(s, pair, share);
        EACH_LANE(lane, waiting) write_output(&s->l, lane, between);
    }
}

/* Advance the clocks, then deal with the lanes that arrived somewhere or cannot go on. */
INLINE void settle_lanes(integrator *s, uint64_t accepted, uint64_t stopped)
{
    lanes *l = &s->l;
    uint64_t arrived = 0, stalled = 0, exhausted = 0;
    EACH_VECTOR(t) {
        l->elapsed.v[t] = choose(tile_mask(accepted, t), s->reached.v[t], l->elapsed.v[t]);
        arrived |= tile_bits(l->elapsed.v[t] >= smaller(l->due.v[t], l->length.v[t]), t);
    }
    EACH_LANE(lane, stopped) retire(l, lane, RT_STOPPED);
    EACH_LANE(lane, arrived & accepted & ~stopped) arrive(l, lane);
    EACH_VECTOR(t) {
        vec smallest = larger(splat(SMALLEST_STEP), l->elapsed.v[t] * (4 * DBL_EPSILON));
        stalled |= tile_bits(l->step.v[t] < smallest, t);
        exhausted |= tile_bits(l->attempts.v[t] >= (double)l->job->max_steps, t);
    }
    EACH_LANE(lane, stalled & l->active)
        retire(l, lane, isfinite(s->error.lane[lane]) ? RT_STEP_UNDERFLOW : RT_NON_FINITE);
    EACH_LANE(lane, exhausted & l->active) retire(l, lane, RT_MAX_STEPS);
}

/* Try a step in every lane, by a Runge-Kutta pair, or by Taylor series if that is NULL. */
INLINE void take_round(integrator *s, const tableau *pair)
{
    lanes *l = &s->l;
    const rt_ode_job *job = l->job;
    if (job->relift)
        lift_again(s->lift, l->x);
    if (l->moved || job->relift) {
        evaluate_at(&s->stepping, l->x);
        remember_guards(&s->guarding, ALL_LANES);
    }
    if (l->fresh)
        guess_first_steps(s, pair ? pair->error_order : 2 * job->most_order);

    plan_steps(s);
    if (pair) {
        try_runge_kutta(&s->stepping, pair, &s->step, &s->error);
    } else {
        expand(&s->stepping, &s->expansion, &s->step, l->active);
        shorten_steps(s);
        try_taylor(&s->stepping, &s->expansion, &s->step, &s->error);
    }
    if (job->lift)
        measure_drift(s->lift, s->stepping.trial, &s->drift);
    measure_guards(&s->guarding, &s->movement);
    if (job->across)
        spread_largest(&s->movement);
    if (pair)
        prepare_outputs(s, pair);

    uint64_t accepted = judge_steps(s, pair);
    uint64_t taken = job->across && accepted ? ALL_LANES : accepted;
    if (pair && error_needs_last_slope(pair))
        remember_guards(&s->guarding, taken);
    uint64_t stopped = job->stops ? find_stops(s, pair, accepted) : 0;
    write_dense_outputs(s, pair, accepted);
    blend_rows(l->x, s->stepping.trial, l->states, 1, taken);
    l->moved = pair ? !carry_last_slope(&s->stepping, pair, taken) : accepted != l->active;
    settle_lanes(s, accepted, stopped);
}

static __attribute__((noinline)) void dopri5_round(integrator *s) { take_round(s, &DOPRI5); }
static __attribute__((noinline)) void vern8_round(integrator *s) { take_round(s, &VERN8); }
static __attribute__((noinline)) void taylor_round(integrator *s) { take_round(s, NULL); }

static rt_outcome integrate(const rt_ode_job *job, int64_t first, int64_t count,
                            const rt_watch *watch)
{
    const int64_t n = job->field->states;
    int64_t cost = 12 * (job->field->cost + 8 * n) + (job->lift ? job->lift->cost : 0) + 100;
    if (job->series)
        cost += job->most_order * job->series->cost;
    if (job->stops)
        cost += 4 * LOOKS * (job->stops->cost + 8 * n);
    call c;
    row *workspace = begin_call(
        &c, watch, job->field->rows + 4 * n + rows_of(job->lift) + guards_of(job->lift)
                       + guards_of(job->field) + rows_of(job->stops));
    if (!workspace)
        return RT_NO_MEMORY;
    machine field = load_machine(job->field, &workspace);
    row *x = take_rows(&workspace, 4 * n);
    integrator s = {
        .l = {.job = job, .x = x, .u = field.rows + n, .states = n, .next_member = first,
              .end_member = first + count},
        .stepping = {.field = field, .states = n, .x = x, .trial = x + n,
                     .slopes = field.rows + job->field->indices[0], .rtol = job->rtol,
                     .atol = job->atol, .across = job->across},
        .expansion = {.later = {job->series, field.rows}, .most_order = job->most_order,
                      .weights = x + 2 * n, .rates = x + 3 * n},
        .lift = load_machine(job->lift, &workspace),
    };
    s.stops = load_machine(job->stops, &workspace);
    /* A relifted state has no error estimate at all while it is saturated, so it moves less. */
    s.guarding = job->relift ? make_guards(s.lift, &workspace, 1, 0.1)
                             : make_guards(field, &workspace, 2, 0.3);

    int cancelled = 0;
    while (!cancelled && refill(&s.l)) {
        switch ((rt_method)job->method) {
        case RT_DOPRI5: dopri5_round(&s); break;
        case RT_VERN8: vern8_round(&s); break;
        case RT_TAYLOR: taylor_round(&s); break;
        }
        if (poll_is_due(&c, cost))
            cancelled = poll_caller(&c, 1 - members_left(&s.l) / (double)count);
    }
    return end_call(&c, cancelled);
}
