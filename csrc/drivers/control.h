/* An integrator's state, and the choice of each lane's step size. */
#pragma once

#include "../steppers/guards.h"
#include "../steppers/radau.h"
#include "../steppers/runge_kutta.h"
#include "../steppers/taylor.h"
#include "lanes.h"

/* See events.h. */
typedef struct {
    const rt_events *job;
    machine source;
    guards guarding;
    int64_t stops, kinks; /* in rows */
    row *levels;
    row failures, unlocked;
} events;

typedef struct {
    lanes l;
    row step;    /* in model time */
    row span;    /* the same step on the lanes' clock */
    row kept;    /* the share of it that comes before any event */
    row reached; /* where that ends */
    row error, drift, movement;
    row next_check, longest; /* see stiffness.h */
    row ceiling, ceiling_left; /* Radau's longest step, and the time for which that still holds */
    uint64_t rejected;       /* in the previous round */
    row *spare;              /* two rows for each state, within one round */
    stepper stepping;
    taylor expansion;
    radau implicit;
    machine lift;
    guards guarding;
    events watching;
} integrator;

INLINE const tableau *pair_of(rt_method method)
{
    return method == RT_DOPRI5 ? &DOPRI5 : method == RT_VERN8 ? &VERN8 : NULL;
}

/* The error estimate falls as this power of the step. */
INLINE int error_order(const integrator *s, rt_method method)
{
    return method == RT_TAYLOR  ? 2 * s->expansion.most_order
           : method == RT_RADAU ? RADAU_STAGES + 1
                                : pair_of(method)->error_order;
}

INLINE double tolerance_of(const rt_ode_job *job) { return fmax(job->rtol, job->atol); }

/* The state at a share of the step just tried. */
static __attribute__((noinline)) void state_within(const integrator *s, const row *share, row *to)
{
    row within = *share;
    switch ((rt_method)s->l.job->method) {
    case RT_DOPRI5: interpolate(&s->stepping, &DOPRI5, &within, to); break;
    case RT_VERN8: interpolate(&s->stepping, &VERN8, &within, to); break;
    case RT_RADAU: interpolate_radau(&s->stepping, &within, to); break;
    case RT_TAYLOR:
        EACH_VECTOR(t) within.v[t] *= s->expansion.share.v[t];
        sum_series(&s->expansion, &within, to, NULL);
    }
}

/* The field must have just run at x. */
static void guess_first_steps(integrator *s, int error_order)
{
    const rt_ode_job *job = s->l.job;
    row speed;
    fill(&speed, DBL_MIN);
    for (int64_t i = 0; i < s->l.states; i++) {
        EACH_VECTOR(t) {
            vec velocity = output_row(s->stepping.field, i)->v[t];
            speed.v[t] = larger(relative_speed(s->l.x[i].v[t], velocity), speed.v[t]);
        }
    }
    if (job->across)
        spread_largest(&speed);
    EACH_VECTOR(t) {
        vec guess = first_step(speed.v[t], job->rtol + job->atol, job->rate, error_order);
        s->l.step.v[t] = choose(tile_mask(s->l.fresh, t), guess, s->l.step.v[t]);
    }
    s->rejected &= ~s->l.fresh;
    s->l.fresh = 0;
}

/* A lane that is fresh has just got its first step size. */
INLINE void obey_ceilings(integrator *s, uint64_t fresh)
{
    lanes *l = &s->l;
    EACH_LANE(lane, fresh) {
        s->ceiling.lane[lane] = l->job->ceilings[2 * l->member[lane]];
        s->ceiling_left.lane[lane] = l->job->ceilings[2 * l->member[lane] + 1];
    }
    EACH_VECTOR(t) {
        const vec lowered = smaller(s->ceiling.v[t], l->step.v[t]);
        l->step.v[t] = choose(s->ceiling_left.v[t] > 0, lowered, l->step.v[t]);
    }
}

INLINE void plan_steps(integrator *s)
{
    const lanes *l = &s->l;
    EACH_VECTOR(t) {
        s->reached.v[t] = end_of_step(l->elapsed.v[t], l->length.v[t], l->step.v[t]);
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
INLINE uint64_t judge_steps(integrator *s, rt_method method)
{
    lanes *l = &s->l;
    uint64_t accepted = 0;
    EACH_VECTOR(t) {
        mask good = s->error.v[t] <= 1;
        /* A Taylor step shortens itself, so it may as well be offered too much. */
        vec retry = choose(s->error.v[t] < 10, splat(0.7), splat(MOST_SHRINKING));
        vec offer = choose(s->expansion.share.v[t] < 1, splat(3), splat(MOST_GROWTH));
        vec factor = method == RT_TAYLOR
                         ? choose(good, offer, retry)
                         : SAFETY * inverse_root(s->error.v[t], error_order(s, method));
        if (method == RT_RADAU && s->implicit.matrices.lapack) {
            /* Large factors cost more than a somewhat longer step would gain. */
            mask keeps = tile_mask(s->implicit.reusable, t) & (factor > SAFETY) & (factor < 2);
            factor = choose(keeps, splat(1), factor);
        }
        good &= s->movement.v[t] == 0;
        l->step.v[t] = next_step(l->step.v[t], s->span.v[t], factor, s->movement.v[t],
                                 tile_mask(s->rejected, t));
        l->attempts.v[t] += 1;
        l->drift.v[t] = choose(good, larger(s->drift.v[t], l->drift.v[t]), l->drift.v[t]);
        accepted |= tile_bits(good, t);
    }
    s->rejected = ~accepted;
    return accepted & l->active;
}
