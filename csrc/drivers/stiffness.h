/* Now and then, ask whether a member would do better with the other kind of method.
 *
 * A member is stiff if the Jacobian's fastest mode limits its steps, and yet that mode has died
 * out. A few steps of the power method, begun at the velocity, give both its rate and its size. */
#pragma once

#include "control.h"

#define POWER_STEPS 4
#define FIRST_CHECK 12
#define LONGEST_WAIT 2048
/* Radau needs about this many steps to pay off, and gets this many to show what it can do. */
#define FEWEST_RADAU_STEPS 50
#define RADAU_TRIAL 200

typedef struct {
    row rate;   /* in model time */
    row growth; /* its real part, roughly */
    row size;   /* in units of the tolerance */
    row share;  /* of the velocity */
} fastest_mode;

/* How far a state may be moved for a difference quotient. */
INLINE vec nudge_of(const stepper *s, int64_t i, int t)
{
    return mul_add(magnitude(s->x[i].v[t]), splat(1e-7), splat(s->atol));
}

/* Scale v to the size of a nudge; `size` gets what it had. */
INLINE void normalise(const stepper *s, row *v, row *size)
{
    fill(size, LEAST_NORMAL);
    for (int64_t i = 0; i < s->states; i++)
        EACH_VECTOR(t) size->v[t] = larger(magnitude(v[i].v[t]) / nudge_of(s, i, t), size->v[t]);
    if (s->across)
        spread_largest(size);
    for (int64_t i = 0; i < s->states; i++)
        EACH_VECTOR(t) v[i].v[t] /= size->v[t];
}

static void find_fastest_mode(const stepper *s, row *velocity, row *v, fastest_mode *mode)
{
    const int64_t n = s->states;
    row sizes[1 + POWER_STEPS];
    evaluate_at(s, s->x);
    for (int64_t i = 0; i < n; i++)
        v[i] = velocity[i] = *output_row(s->field, i);
    normalise(s, v, sizes);
    for (int k = 1; k <= POWER_STEPS; k++) {
        for (int64_t i = 0; i < n; i++)
            EACH_VECTOR(t) s->field.rows[i].v[t] = s->x[i].v[t] + v[i].v[t];
        run(s->field);
        for (int64_t i = 0; i < n; i++)
            EACH_VECTOR(t) v[i].v[t] = output_row(s->field, i)->v[t] - velocity[i].v[t];
        normalise(s, v, sizes + k);
    }

    /* The last two vectors point the same way if the mode grows. */
    row apart = {0}, weighted = {0};
    for (int64_t i = 0; i < n; i++) {
        EACH_VECTOR(t) {
            const vec x = s->x[i].v[t], earlier = s->field.rows[i].v[t] - x;
            apart.v[t] = larger(magnitude(v[i].v[t] - earlier) / nudge_of(s, i, t), apart.v[t]);
            weighted.v[t] =
                larger(magnitude(v[i].v[t]) * weight_of(s, magnitude(x)), weighted.v[t]);
        }
    }
    if (s->across)
        spread_largest(&apart), spread_largest(&weighted);
    EACH_VECTOR(t) {
        /* Two steps, since an oscillation goes back and forth between states of unlike scale. */
        const vec rate =
            square_root(sizes[POWER_STEPS].v[t]) * square_root(sizes[POWER_STEPS - 1].v[t]);
        vec share = splat(1);
        UNROLL for (int k = 1; k <= POWER_STEPS; k++) share *= sizes[k].v[t] / rate;
        mode->rate.v[t] = rate;
        mode->growth.v[t] = 1 - apart.v[t];
        mode->share.v[t] = share;
        mode->size.v[t] = sizes[0].v[t] * share / rate * weighted.v[t];
    }
}

/* After a failed trial of Radau, the explicit method runs for as long as that took. */
static void schedule_first_checks(integrator *s)
{
    const rt_ode_job *job = s->l.job;
    const double wait = job->method == RT_RADAU ? RADAU_TRIAL
                        : job->resumes          ? RADAU_TRIAL * job->radau_cost
                                                : FIRST_CHECK;
    EACH_LANE(lane, s->l.fresh) {
        s->next_check.lane[lane] = s->l.attempts.lane[lane] + wait;
        s->longest.lane[lane] = 0;
    }
}

INLINE uint64_t lanes_to_check(const integrator *s)
{
    const lanes *l = &s->l;
    uint64_t due = 0;
    EACH_VECTOR(t) due |= tile_bits(l->attempts.v[t] >= s->next_check.v[t], t);
    if (!(due &= l->active))
        return 0;
    if (l->job->method == RT_RADAU)
        return l->job->may_switch ? due : 0;
    uint64_t far = 0;
    EACH_VECTOR(t) {
        /* Radau must resolve a transient after each switch, so only this segment counts. */
        vec enough = smaller(splat(FEWEST_RADAU_STEPS * l->job->radau_cost),
                             (double)l->job->max_steps - l->attempts.v[t]);
        mask is_far = l->length.v[t] - l->elapsed.v[t] > enough * l->step.v[t];
        far |= tile_bits(is_far & (s->watching.unlocked.v[t] <= 0), t);
    }
    return due & far;
}

static __attribute__((noinline)) void check_stiffness(integrator *s, uint64_t due)
{
    lanes *l = &s->l;
    const rt_ode_job *job = l->job;
    fastest_mode mode;
    find_fastest_mode(&s->stepping, s->spare, s->spare + l->states, &mode);
    l->moved = 1;
    EACH_LANE(lane, due) {
        const double rate = mode.rate.lane[lane] * job->rate, attempts = l->attempts.lane[lane];
        int switches;
        double wait = RADAU_TRIAL;
        if (job->method == RT_RADAU) {
            /* An explicit step is stable up to about 3 / rate. */
            switches = s->longest.lane[lane] * rate < 3 * job->radau_cost;
            s->longest.lane[lane] = 0;
        } else {
            const int is_limiting =
                l->step.lane[lane] * rate > 0.25 && mode.growth.lane[lane] < 0.5;
            switches = is_limiting && (mode.size.lane[lane] < 30 || mode.share.lane[lane] < 0.01);
            wait = fmin(is_limiting && !switches ? attempts / 2 : 2 * attempts, LONGEST_WAIT);
            rt_report *report = job->reports + l->member[lane];
            report->decay_rate = switches ? rate : 0;
            report->stiff_step = l->step.lane[lane];
        }
        s->next_check.lane[lane] = attempts + wait;
        if (switches && job->may_switch)
            hand_over(l, lane);
    }
}
