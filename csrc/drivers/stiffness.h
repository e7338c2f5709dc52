/* Now and then, ask whether a member would do better with the other kind of method. */
#pragma once

#include "../steppers/fastest_mode.h"
#include "control.h"

/* Radau needs about this many steps to pay off, and gets this many to show what it can do. */
#define FEWEST_RADAU_STEPS 50
#define RADAU_TRIAL 200

INLINE vec nudge_of(const stepper *s, int64_t i, int t) { return nudge(s->x[i].v[t], s->atol); }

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

static void find_fastest_mode(const stepper *s, row *velocity, row *v, fastest_mode mode[TILE])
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
        vec growths[1 + POWER_STEPS];
        EACH_ROW(k, 1 + POWER_STEPS) growths[k] = sizes[k].v[t];
        mode[t] = mode_from(growths, apart.v[t], weighted.v[t]);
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
    fastest_mode modes[TILE];
    find_fastest_mode(&s->stepping, s->spare, s->spare + l->states, modes);
    l->moved = 1;
    EACH_LANE(lane, due) {
        const fastest_mode *mode = modes + lane / WIDTH;
        const double rate = mode->rate[lane % WIDTH] * job->rate;
        const double attempts = l->attempts.lane[lane];
        int switches;
        double wait = RADAU_TRIAL;
        if (job->method == RT_RADAU) {
            /* An explicit step is stable up to about 3 / rate. */
            switches = s->longest.lane[lane] * rate < 3 * job->radau_cost;
            s->longest.lane[lane] = 0;
        } else {
            const double step = l->step.lane[lane] * job->rate;
            switches = is_stiff(mode, lane % WIDTH, step, attempts, &wait);
            rt_report *report = job->reports + l->member[lane];
            report->decay_rate = switches ? rate : 0;
            report->stiff_step = l->step.lane[lane];
        }
        s->next_check.lane[lane] = attempts + wait;
        if (switches && job->may_switch)
            hand_over(l, lane);
    }
}
