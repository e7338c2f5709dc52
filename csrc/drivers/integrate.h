/* Adaptive integration. Each lane has its own member, time, step size and status. */
#pragma once

#include "lanes.h"
#include "lift.h"
#include "runge_kutta.h"

#define SAFETY 0.9
#define MOST_SHRINKING 0.2
#define MOST_GROWTH 10.0
#define SMALLEST_STEP 1e-300

typedef struct {
    lanes l;
    row step;    /* in model time */
    row span;    /* the same step on the lanes' clock */
    row reached; /* where it ends */
    row error, drift, movement;
    uint64_t rejected; /* in the previous round */
    runge_kutta rk;
    lifter lifting;
} integrator;

/* A share of the time in which the fastest state changes by its own size, or by 1. */
static void guess_first_steps(integrator *s, int error_order)
{
    const rt_ode_job *job = s->l.job;
    double share = 0.5 * pow(fmin(job->rtol + job->atol, 1e-3), 1.0 / error_order) / job->rate;
    EACH_VECTOR(t) {
        vec speed = splat(DBL_MIN);
        for (int64_t i = 0; i < s->l.states; i++) {
            vec size = larger(splat(1), magnitude(s->l.x[i].v[t]));
            speed = larger(magnitude(s->rk.slopes[i].v[t]) / size, speed);
        }
        vec guess = clamp(share / speed, SMALLEST_STEP, DBL_MAX);
        s->l.step.v[t] = choose(tile_mask(s->l.fresh, t), guess, s->l.step.v[t]);
    }
    s->rejected &= ~s->l.fresh;
    s->l.fresh = 0;
}

/* Divide what is left of each segment into equal steps, so that none is a sliver. */
INLINE void plan_steps(integrator *s)
{
    const lanes *l = &s->l;
    EACH_VECTOR(t) {
        vec left = l->length.v[t] - l->elapsed.v[t];
        vec pieces = (left / l->step.v[t] + 0.49 + ROUNDER) - ROUNDER;
        vec stride = choose(pieces < 1e15, left / pieces, l->step.v[t]);
        s->reached.v[t] = choose(pieces > 1, l->elapsed.v[t] + stride, l->length.v[t]);
        s->span.v[t] = s->reached.v[t] - l->elapsed.v[t];
        s->step.v[t] = s->span.v[t] * l->job->rate;
    }
}

/* Choose the next step sizes; returns the lanes whose step is accepted. */
INLINE uint64_t judge_steps(integrator *s, int error_order)
{
    lanes *l = &s->l;
    uint64_t accepted = 0;
    EACH_VECTOR(t) {
        vec error = larger(splat(1e-30), smaller(s->error.v[t], splat(1e30)));
        vec factor = SAFETY * exponential(logarithm(error) * (-1.0 / error_order));
        mask good = error <= 1;
        if (l->job->relift) {
            factor = smaller(SAFETY / s->movement.v[t], factor);
            good &= s->movement.v[t] <= 1;
        }
        vec most = choose(tile_mask(s->rejected, t), splat(1), splat(MOST_GROWTH));
        vec next = s->span.v[t] * larger(splat(MOST_SHRINKING), smaller(most, factor));
        /* A step cut short by a switch is no reason to shrink the next. */
        l->step.v[t] = choose(factor >= 1, larger(next, l->step.v[t]), next);
        l->attempts.v[t] += 1;
        l->drift.v[t] = choose(good, larger(s->drift.v[t], l->drift.v[t]), l->drift.v[t]);
        accepted |= tile_bits(good, t);
    }
    s->rejected = ~accepted;
    return accepted & l->active;
}

INLINE uint64_t lanes_passing_output(const integrator *s)
{
    uint64_t set = 0;
    EACH_VECTOR(t) set |= tile_bits(s->l.due.v[t] < s->reached.v[t], t);
    return set;
}

INLINE void write_dense_outputs(integrator *s, const tableau *pair, uint64_t accepted)
{
    uint64_t waiting = accepted & lanes_passing_output(s);
    if (waiting)
        prepare_dense_output(&s->rk, pair, &s->step);
    for (; waiting; waiting &= lanes_passing_output(s)) {
        row share, *between = s->rk.field.rows;
        EACH_VECTOR(t) share.v[t] = (s->l.due.v[t] - s->l.elapsed.v[t]) / s->span.v[t];
        interpolate(&s->rk, pair, &share, between);
        EACH_LANE(lane, waiting) write_output(&s->l, lane, between);
    }
}

/* Advance the clocks, then deal with the lanes that arrived somewhere or cannot go on. */
INLINE void settle_lanes(integrator *s, uint64_t accepted)
{
    lanes *l = &s->l;
    uint64_t arrived = 0, stalled = 0, exhausted = 0;
    EACH_VECTOR(t) {
        l->elapsed.v[t] = choose(tile_mask(accepted, t), s->reached.v[t], l->elapsed.v[t]);
        arrived |= tile_bits(l->elapsed.v[t] >= smaller(l->due.v[t], l->length.v[t]), t);
    }
    EACH_LANE(lane, arrived & accepted) arrive(l, lane);
    EACH_VECTOR(t) {
        vec smallest = larger(splat(SMALLEST_STEP), l->elapsed.v[t] * (4 * DBL_EPSILON));
        stalled |= tile_bits(l->step.v[t] < smallest, t);
        exhausted |= tile_bits(l->attempts.v[t] >= (double)l->job->max_steps, t);
    }
    EACH_LANE(lane, stalled & l->active)
        retire(l, lane, isfinite(s->error.lane[lane]) ? RT_STEP_UNDERFLOW : RT_NON_FINITE);
    EACH_LANE(lane, exhausted & l->active) retire(l, lane, RT_MAX_STEPS);
}

INLINE void take_round(integrator *s, const tableau *pair)
{
    lanes *l = &s->l;
    const rt_ode_job *job = l->job;
    if (job->relift)
        lift_again(&s->lifting, l->x);
    if (l->moved || job->relift)
        take_first_slope(&s->rk);
    if (l->fresh)
        guess_first_steps(s, pair->error_order);

    plan_steps(s);
    try_step(&s->rk, pair, &s->step, job->rtol, job->atol, &s->error);
    if (job->lift)
        inspect_lift(&s->lifting, s->rk.trial, &s->drift, &s->movement);
    uint64_t accepted = judge_steps(s, pair->error_order);
    write_dense_outputs(s, pair, accepted);
    l->moved = !accept_step(&s->rk, pair, accepted);
    settle_lanes(s, accepted);
}

static __attribute__((noinline)) void dopri5_round(integrator *s) { take_round(s, &DOPRI5); }
static __attribute__((noinline)) void dop853_round(integrator *s) { take_round(s, &DOP853); }

static rt_outcome integrate(const rt_ode_job *job, int64_t first, int64_t count,
                            const rt_watch *watch)
{
    int64_t n = job->field->states;
    int64_t cost = 12 * (job->field->cost + 8 * n) + (job->lift ? job->lift->cost : 0) + 100;
    call c;
    row *workspace = begin_call(&c, watch, job->field->rows + n * (1 + RUNGE_KUTTA_ROWS)
                                               + rows_of(job->lift) + guards_of(job->lift));
    if (!workspace)
        return RT_NO_MEMORY;
    machine field = load_machine(job->field, &workspace);
    integrator s = {.l = {.job = job, .u = field.rows + n, .states = n, .next_member = first,
                          .end_member = first + count}};
    s.l.x = take_rows(&workspace, n);
    s.rk = make_runge_kutta(field, s.l.x, &workspace);
    s.lifting = make_lifter(job->lift, &workspace);

    int cancelled = 0;
    while (!cancelled && refill(&s.l)) {
        if (job->method == RT_DOPRI5)
            dopri5_round(&s);
        else
            dop853_round(&s);
        if (poll_is_due(&c, cost))
            cancelled = poll_caller(&c, 1 - members_left(&s.l) / (double)count);
    }
    return end_call(&c, cancelled);
}
