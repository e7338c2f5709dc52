/* Events within a step: a stop's score passes its level, or a function reaches a kink or a jump.
 *
 * A step keeps each such function to the branch on which it began, so it sees a smooth field and
 * has a true error estimate. It is then cut just past the first event on its interpolant. */
#pragma once

#include "../steppers/windows.h"
#include "control.h"

INLINE row *samples_of(const events *e, int64_t i)
{
    return e->source.rows + e->source.tape->indices[0] + i * RT_STAGE_ROWS;
}

/* Take the first samples, at x, and lock the branches that they show. */
static void begin_events(integrator *s)
{
    events *e = &s->watching;
    const lanes *l = &s->l;
    const int64_t channels = e->source.tape->inputs - e->kinks;
    row *thresholds = e->source.rows + l->states + channels;
    EACH_LANE(lane, l->fresh) {
        for (int64_t i = 0; i < e->stops; i++)
            e->levels[i].lane[lane] = e->job->levels[l->member[lane] * e->job->level_stride + i];
        e->failures.lane[lane] = e->unlocked.lane[lane] = 0;
    }
    if (l->job->across)
        fill(&e->unlocked, e->unlocked.lane[0]);
    copy_rows(e->source.rows, l->x, l->states);
    copy_rows(e->source.rows + l->states, l->u, channels);
    memset(thresholds, 0, (size_t)e->kinks * sizeof(row));
    run(e->source);
    remember_guards(&e->guarding, ALL_LANES);
    for (int64_t i = 0; i < e->kinks; i++)
        EACH_VECTOR(t)
            thresholds[i].v[t] = lock_of(samples_of(e, e->stops + i)->v[t], e->unlocked.v[t]);
    copy_rows(l->u + channels, thresholds, s->stepping.field.tape->inputs - channels);
}

/* Sample a window of the step, so that each function is positive where its event has happened. */
INLINE void sample_window(integrator *s, const row *start, const row *width, int first)
{
    events *e = &s->watching;
    for (int k = first; k < SAMPLES; k++) {
        row share;
        EACH_VECTOR(t) share.v[t] = mul_add(width->v[t], splat(SAMPLE_POINTS[k]), start->v[t]);
        state_within(s, &share, e->source.rows);
        run_at(e->source, 0, k);
        if (k == 0)
            remember_guards(&e->guarding, ALL_LANES);
    }
    for (int64_t i = 0; i < e->stops; i++)
        EACH_ROW(k, SAMPLES) EACH_VECTOR(t) samples_of(e, i)[k].v[t] -= e->levels[i].v[t];
    const row *thresholds = e->source.rows + s->l.states + e->source.tape->inputs - e->kinks;
    for (int64_t i = 0; i < e->kinks; i++) {
        EACH_VECTOR(t) {
            const vec sign = clamp(thresholds[i].v[t], -1, 1);
            EACH_ROW(k, SAMPLES) samples_of(e, e->stops + i)[k].v[t] *= sign;
        }
    }
}

/* Where the member lies across the lanes, the first crossing in any lane counts for all. */
INLINE void share_crossing(row *earliest, row *latest)
{
    EACH_VECTOR(t) earliest->v[t] = -earliest->v[t], latest->v[t] = -latest->v[t];
    spread_largest(earliest);
    spread_largest(latest);
    EACH_VECTOR(t) earliest->v[t] = -earliest->v[t], latest->v[t] = -latest->v[t];
}

/* `end` gets the share of the step that comes before any event. Returns the lanes in which that is
 * a stop. */
static uint64_t search_step(integrator *s, uint64_t open, row *end)
{
    events *e = &s->watching;
    const rt_ode_job *job = s->l.job;
    const window_sizes sizes = window_sizes_of(job->method, tolerance_of(job), e->job->has_jumps);
    row start = {0}, width, earliest, latest, movement = {0};
    uint64_t stopped = 0;
    fill(&width, sizes.widest);
    fill(end, 1);
    for (int window = 0; open && window < MOST_WINDOWS; window++) {
        sample_window(s, &start, &width, window == 0);
        if (e->stops)
            measure_guards(&e->guarding, &movement);
        crossing stop[TILE];
        EACH_VECTOR(t) {
            const vec doubt = doubt_in(sizes, width.v[t], window);
            const crossing kink =
                first_crossing(samples_of(e, e->stops), e->kinks, RT_STAGE_ROWS, doubt, t);
            stop[t] = first_crossing(samples_of(e, 0), e->stops, RT_STAGE_ROWS, doubt, t);
            earliest.v[t] = smaller(kink.earliest, stop[t].earliest);
            latest.v[t] = smaller(kink.latest, stop[t].latest);
        }
        if (job->across)
            share_crossing(&earliest, &latest);
        EACH_VECTOR(t) {
            const crossing any = {earliest.v[t], latest.v[t]};
            const finding f =
                judge_window(sizes, start.v[t], width.v[t], any, stop[t], movement.v[t]);
            start.v[t] = f.start, width.v[t] = f.width;
            end->v[t] = choose(f.is_found & tile_mask(open, t), f.end, end->v[t]);
            stopped |= tile_bits(f.is_stop, t) & open;
            open &= ~tile_bits(f.is_last, t);
        }
    }
    blend_rows(end, &start, 1, 1, open);
    return stopped;
}

/* A lock has failed if the field was not finite, or if a step was cut before the state moved. */
INLINE void review_locks(integrator *s, uint64_t cut)
{
    events *e = &s->watching;
    const stepper *stepping = &s->stepping;
    row moved = {0};
    for (int64_t i = 0; cut && i < s->l.states; i++) {
        EACH_VECTOR(t) {
            vec x = stepping->x[i].v[t], change = magnitude(stepping->trial[i].v[t] - x);
            moved.v[t] = larger(change - 10 * error_allowed(stepping, magnitude(x)), moved.v[t]);
        }
    }
    if (stepping->across)
        spread_largest(&moved);
    EACH_VECTOR(t) {
        const mask failed = ~is_finite(s->error.v[t]) | (tile_mask(cut, t) & (moved.v[t] == 0));
        count_lock_failures(&e->failures.v[t], &e->unlocked.v[t], failed);
    }
}

/* Make each accepted step end at its first event, and return the lanes that stop there. */
static __attribute__((noinline)) uint64_t meet_events(integrator *s, uint64_t accepted)
{
    lanes *l = &s->l;
    const uint64_t stopped = search_step(s, accepted, &s->kept);
    uint64_t cut = 0;
    EACH_VECTOR(t) {
        const mask is_cut = s->kept.v[t] < 1;
        const vec reached = mul_add(s->kept.v[t], s->span.v[t], l->elapsed.v[t]);
        s->reached.v[t] = choose(is_cut, smaller(reached, s->reached.v[t]), s->reached.v[t]);
        cut |= tile_bits(is_cut, t);
    }
    if (cut) {
        state_within(s, &s->kept, s->watching.source.rows);
        blend_rows(s->stepping.trial, s->watching.source.rows, l->states, 1, cut);
    }
    EACH_LANE(lane, stopped) {
        double *to = s->watching.job->stop_state + l->member[lane] * l->job->dim;
        for (int64_t i = 0; i < l->job->dim; i++)
            to[i] = s->stepping.trial[i].lane[lane];
    }
    if (s->watching.kinks)
        review_locks(s, cut);
    return stopped;
}
