/* Stop conditions: a member ends where one of its scores first exceeds that score's level. */
#pragma once

#include "control.h"
#include "../steppers/runge_kutta.h"

/* A step is looked into this many times, so that a brief excursion is seldom missed. */
#define LOOKS 16
#define BISECTIONS 56

/* The state at a share of the step just tried; it overwrites the field's arguments. */
INLINE row *state_within(integrator *s, const tableau *pair, row share)
{
    row *between = s->stepping.field.rows;
    if (pair) {
        interpolate(&s->stepping, pair, &share, between);
    } else {
        EACH_VECTOR(t) share.v[t] *= s->expansion.share.v[t];
        sum_series(&s->expansion, &share, between, NULL);
    }
    return between;
}

static __attribute__((noinline)) uint64_t lanes_past_a_level(integrator *s, const tableau *pair,
                                                             const row *share, uint64_t among)
{
    const rt_ode_job *job = s->l.job;
    uint64_t past = 0;
    copy_rows(s->stops.rows, state_within(s, pair, *share), s->l.states);
    run(s->stops);
    EACH_LANE(lane, among) {
        const double *levels = job->levels + s->l.member[lane] * job->level_stride;
        for (int64_t i = 0; i < job->stops->outputs; i++)
            past |= (uint64_t)(output_row(s->stops, i)->lane[lane] > levels[i]) << lane;
    }
    return past;
}

/* Returns the lanes whose accepted step meets a condition, and makes it reach only that far. */
static __attribute__((noinline)) uint64_t find_stops(integrator *s, const tableau *pair,
                                                     uint64_t accepted)
{
    row low = {0}, high = {0}, share;
    uint64_t stopped = 0;
    for (int look = 0; look <= LOOKS && accepted != stopped; look++) {
        fill(&share, (double)look / LOOKS);
        uint64_t past = lanes_past_a_level(s, pair, &share, accepted & ~stopped);
        blend_rows(&high, &share, 1, 1, past);
        stopped |= past;
        blend_rows(&low, &share, 1, 1, ~stopped);
    }
    for (int i = 0; stopped && i < BISECTIONS; i++) {
        EACH_VECTOR(t) share.v[t] = (low.v[t] + high.v[t]) / 2;
        uint64_t past = lanes_past_a_level(s, pair, &share, stopped);
        blend_rows(&high, &share, 1, 1, past);
        blend_rows(&low, &share, 1, 1, ~past);
    }
    lanes *l = &s->l;
    row *x = stopped ? state_within(s, pair, high) : NULL;
    EACH_LANE(lane, stopped) {
        s->reached.lane[lane] = l->elapsed.lane[lane] + high.lane[lane] * s->span.lane[lane];
        for (int64_t i = 0; i < l->job->dim; i++)
            l->job->stop_state[l->member[lane] * l->job->dim + i] = x[i].lane[lane];
    }
    return stopped;
}
