/* An integrator's state, and the choice of each lane's step size. */
#pragma once

#include "../steppers/guards.h"
#include "lanes.h"
#include "../steppers/tableaus.h"
#include "../steppers/taylor.h"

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
    stepper stepping;
    taylor expansion;
    machine lift, stops;
    guards guarding;
} integrator;

/* A share of the time in which the fastest state changes by its own size, or by 1.
 * The field must have just run at x. */
static void guess_first_steps(integrator *s, int error_order)
{
    const rt_ode_job *job = s->l.job;
    row speed;
    fill(&speed, DBL_MIN);
    for (int64_t i = 0; i < s->l.states; i++) {
        EACH_VECTOR(t) {
            vec size = larger(splat(1), magnitude(s->l.x[i].v[t]));
            vec rate = magnitude(output_row(s->stepping.field, i)->v[t]);
            speed.v[t] = larger(rate / size, speed.v[t]);
        }
    }
    if (job->across)
        spread_largest(&speed);
    vec tolerance = splat(fmin(job->rtol + job->atol, 1e-3));
    vec share = 2.5 / job->rate / inverse_root(tolerance, error_order);
    EACH_VECTOR(t) {
        vec guess = smaller(larger(share / speed.v[t], splat(SMALLEST_STEP)), splat(DBL_MAX));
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
    if (l->job->across)
        fill(&s->step, s->step.lane[0]);
}

/* Cut the planned steps to the share that the series serve, as the clock can hold it. */
INLINE void shorten_steps(integrator *s)
{
    row *share = &s->expansion.share;
    EACH_VECTOR(t) {
        mask cut = share->v[t] < 1;
        vec span = s->span.v[t], elapsed = s->l.elapsed.v[t];
        s->l.step.v[t] = choose(cut, share->v[t] * span, s->l.step.v[t]);
        s->reached.v[t] = choose(cut, elapsed + s->l.step.v[t], s->reached.v[t]);
        s->span.v[t] = s->reached.v[t] - elapsed;
        share->v[t] = choose(cut, s->span.v[t] / span, splat(1));
    }
}

/* Choose the next step sizes; returns the lanes whose step is accepted. */
INLINE uint64_t judge_steps(integrator *s, const tableau *pair)
{
    lanes *l = &s->l;
    uint64_t accepted = 0;
    EACH_VECTOR(t) {
        mask good = s->error.v[t] <= 1;
        /* A Taylor step shortens itself, so it may as well be offered too much. */
        vec retry = choose(s->error.v[t] < 10, splat(0.7), splat(MOST_SHRINKING));
        vec factor = pair ? SAFETY * inverse_root(s->error.v[t], pair->error_order)
                          : choose(good, splat(MOST_GROWTH), retry);
        factor = choose(s->movement.v[t] > 0, smaller(SAFETY / s->movement.v[t], factor), factor);
        good &= s->movement.v[t] == 0;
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
