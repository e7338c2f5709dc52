/* Adaptive integration. Each lane has its own member, time, step size and status. */
#pragma once

#include "drift.h"
#include "events.h"
#include "stiffness.h"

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
    uint64_t waiting =
        good & s->l.active & (s->l.job->events ? ALL_LANES : lanes_passing_output(s));
    if (waiting)
        prepare_dense_output(&s->stepping, pair, &s->step);
    if (waiting && pair->dense_error != 0)
        add_dense_error(&s->stepping, pair, waiting, &s->error);
}

INLINE void write_dense_outputs(integrator *s, uint64_t accepted)
{
    uint64_t waiting = accepted & lanes_passing_output(s);
    for (; waiting; waiting &= lanes_passing_output(s)) {
        row share, *between = s->stepping.field.rows;
        EACH_VECTOR(t) share.v[t] = (s->l.due.v[t] - s->l.elapsed.v[t]) / s->span.v[t];
        if (s->stepping.across)
            fill(&share, share.lane[0]);
        state_within(s, &share, between);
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
        stalled |= tile_bits(has_stalled(l->step.v[t], l->elapsed.v[t]), t);
        exhausted |= tile_bits(l->attempts.v[t] >= (double)l->job->max_steps, t);
        if (l->job->events && l->job->events->gives_up)
            exhausted |= tile_bits(s->watching.unlocked.v[t] > 0, t);
    }
    EACH_LANE(lane, stalled & l->active)
        retire(l, lane, isfinite(s->error.lane[lane]) ? RT_STEP_UNDERFLOW : RT_NON_FINITE);
    EACH_LANE(lane, exhausted & l->active) retire(l, lane, RT_MAX_STEPS);
}

/* Bring the field up to date at x, and give new members a step size. */
INLINE void begin_round(integrator *s, rt_method method)
{
    lanes *l = &s->l;
    if (l->job->events)
        begin_events(s);
    if (l->fresh)
        schedule_first_checks(s);
    const uint64_t due = lanes_to_check(s);
    if (due)
        check_stiffness(s, due);
    if (l->moved || l->job->events) {
        evaluate_at(&s->stepping, l->x);
        remember_guards(&s->guarding, ALL_LANES);
    }
    if (method == RT_RADAU) {
        s->implicit.predictable &= ~l->entered;
        s->implicit.reusable &= ~l->entered;
    }
    const uint64_t fresh = l->fresh;
    if (fresh)
        guess_first_steps(s, error_order(s, method));
    if (method == RT_RADAU && l->job->ceilings)
        obey_ceilings(s, fresh);
    l->entered = 0;
}

INLINE void try_steps(integrator *s, rt_method method)
{
    plan_steps(s);
    if (method == RT_TAYLOR) {
        expand(&s->stepping, &s->expansion, &s->step, s->l.active);
        shorten_steps(s);
        try_taylor(&s->stepping, &s->expansion, &s->step, &s->error);
    } else if (method == RT_RADAU) {
        try_radau(&s->stepping, &s->implicit, &s->step, s->l.active, &s->error);
    } else {
        try_runge_kutta(&s->stepping, pair_of(method), &s->step, &s->error);
    }
    if (s->lift.tape)
        measure_drift(s->lift, s->stepping.trial, &s->drift);
    measure_guards(&s->guarding, &s->movement);
    if (s->stepping.across)
        spread_largest(&s->movement);
    if (pair_of(method))
        prepare_outputs(s, pair_of(method));
}

/* Where a method has the field's value at the trial state, that serves the next step. */
INLINE void carry_over(integrator *s, rt_method method, uint64_t taken)
{
    const stepper *stepping = &s->stepping;
    if (method == RT_TAYLOR) {
        s->l.moved = taken != s->l.active;
    } else if (method == RT_VERN8) {
        s->l.moved = 1;
    } else {
        const int last = method == RT_RADAU ? 1 : pair_of(method)->result;
        blend_rows(stepping->slopes, stepping->slopes + last, stepping->states, RT_STAGE_ROWS,
                   taken);
        remember_guards(&s->guarding, taken);
        s->l.moved = 0;
    }
    if (method == RT_RADAU) {
        EACH_VECTOR(t) {
            const mask is_taken = tile_mask(taken, t);
            s->implicit.from.v[t] = choose(is_taken, s->kept.v[t], splat(0));
            const vec span = choose(is_taken, s->span.v[t], splat(0));
            s->longest.v[t] = larger(span, s->longest.v[t]);
            s->ceiling_left.v[t] -= span * s->kept.v[t];
        }
    }
}

/* Try a step in every lane. */
INLINE void take_round(integrator *s, rt_method method)
{
    lanes *l = &s->l;
    begin_round(s, method);
    try_steps(s, method);
    uint64_t accepted = judge_steps(s, method);
    uint64_t taken = s->stepping.across && accepted ? ALL_LANES : accepted;
    uint64_t stopped = l->job->events ? meet_events(s, taken) : 0;
    write_dense_outputs(s, accepted);
    blend_rows(l->x, s->stepping.trial, l->states, 1, taken);
    carry_over(s, method, taken);
    settle_lanes(s, accepted, stopped);
}

static __attribute__((noinline)) void dopri5_round(integrator *s) { take_round(s, RT_DOPRI5); }
static __attribute__((noinline)) void vern8_round(integrator *s) { take_round(s, RT_VERN8); }
static __attribute__((noinline)) void taylor_round(integrator *s) { take_round(s, RT_TAYLOR); }
static __attribute__((noinline)) void radau_round(integrator *s) { take_round(s, RT_RADAU); }

/* Row operations, roughly. */
static int64_t cost_of_round(const rt_ode_job *job)
{
    const int64_t n = job->field->states;
    int64_t cost = 12 * (job->field->cost + 8 * n) + (job->lift ? job->lift->cost : 0) + 100;
    if (job->series)
        cost += job->most_order * job->series->cost;
    if (job->events)
        cost += 4 * SAMPLES * (job->events->tape->cost + 8 * n);
    return job->method == RT_RADAU ? (int64_t)((double)cost * job->radau_cost) : cost;
}

static int64_t rows_needed(const rt_ode_job *job, int64_t members)
{
    const int64_t n = job->field->states;
    int64_t rows = job->field->rows + 4 * n + rows_of(job->lift) + job->field->outputs
                   + rows_of_singles(job->series);
    if (job->events)
        rows += job->events->tape->rows + job->events->tape->outputs;
    return rows + (job->method == RT_RADAU ? rows_of_matrices(job, members) : 0);
}

static void set_up(integrator *s, const rt_ode_job *job, row *workspace)
{
    const int64_t n = job->field->states;
    const machine field = load_machine(job->field, &workspace);
    row *x = take_rows(&workspace, 4 * n);
    s->l.job = job, s->l.x = x, s->l.u = field.rows + n, s->l.states = n;
    s->spare = x + 2 * n;
    s->stepping = (stepper){.field = field, .states = n, .x = x, .trial = x + n,
                            .slopes = field.rows + job->field->indices[0], .rtol = job->rtol,
                            .atol = job->atol, .across = job->across};
    if (pair_of((rt_method)job->method))
        scale_error_floors(&s->stepping, pair_of((rt_method)job->method), tolerance_of(job));
    if (job->series)
        s->expansion = make_taylor(job, field, s->spare, &workspace);
    s->lift = load_machine(job->lift, &workspace);
    s->guarding = make_guards(field, n, &workspace);
    fill(&s->kept, 1);
    if (job->events) {
        events *e = &s->watching;
        e->job = job->events;
        e->source = load_machine(e->job->tape, &workspace);
        e->stops = e->job->stops;
        e->kinks = job->across ? (e->job->kinks + LANES - 1) / LANES : e->job->kinks;
        e->levels = take_rows(&workspace, e->stops);
        e->guarding = make_guards(e->source, e->stops + e->kinks, &workspace);
    }
    if (job->method == RT_RADAU)
        s->implicit = (radau){make_matrices(job, &workspace), .changes = (complex_row *)s->spare};
}

static rt_outcome integrate(const rt_ode_job *job, int64_t first, int64_t count,
                            int64_t *handed_over, const rt_watch *watch)
{
    call c;
    row *workspace = begin_call(&c, watch, rows_needed(job, count));
    if (!workspace)
        return RT_NO_MEMORY;
    integrator s = {.l = {.next_member = first, .end_member = first + count}};
    set_up(&s, job, workspace);

    const int64_t cost = cost_of_round(job);
    int cancelled = 0;
    while (!cancelled && refill(&s.l)) {
        switch ((rt_method)job->method) {
        case RT_DOPRI5: dopri5_round(&s); break;
        case RT_VERN8: vern8_round(&s); break;
        case RT_TAYLOR: taylor_round(&s); break;
        case RT_RADAU: radau_round(&s); break;
        }
        if (poll_is_due(&c, cost))
            cancelled = poll_caller(&c, 1 - members_left(&s.l) / (double)count);
    }
    *handed_over = s.l.handed_over;
    return end_call(&c, cancelled);
}
