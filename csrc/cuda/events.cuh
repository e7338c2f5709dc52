/* One member's stops, kinks and jumps, as in drivers/events.h, by the routine `events`. */
#pragma once

#include "runge_kutta.cuh"

struct watcher {
    const stepper &s;
    const events &source;
    const double *levels;
    vec failures, unlocked;

    __forceinline__ void lock_branches() const
    {
        row *thresholds = s.m.u + THRESHOLDS;
        EACH(i, KINKS) thresholds[i] = 0;
        source.run(s.tile, s.m.x, s.m.u, s.m.scores, nullptr);
        EACH(i, KINKS) thresholds[i] = lock_of(s.m.scores[STOPS + i], unlocked);
    }

    /* Each function becomes positive where its event has happened. */
    __forceinline__ void sample_window(vec start, vec width) const
    {
        member &m = s.m;
        UNROLL_BY(1) for (int k = 0; k < SAMPLES; k++) {
            s.interpolate(mul_add(width, SAMPLE_POINTS[k], start), m.point);
            source.run(s.tile, m.point, m.u, m.scores, STOPS ? m.score_guards : nullptr);
            if (STOPS && k == 0)
                EACH(i, events::GUARDS) m.score_guards_before[i] = m.score_guards[i];
            EACH(i, STOPS) m.samples[i * SAMPLE_ROWS + k] = m.scores[i] - levels[i];
            EACH(i, KINKS) m.samples[(STOPS + i) * SAMPLE_ROWS + k] =
                m.scores[STOPS + i] * clamp(m.u[THRESHOLDS + i], -1, 1);
        }
    }

    /* `kept` gets the share of the step before any event. Returns whether that is a stop. */
    __forceinline__ bool search_step(bool is_open, vec &kept, const launch &call) const
    {
        member &m = s.m;
        const window_sizes sizes = window_sizes_of(METHOD, fmax(s.job.rtol, s.job.atol), HAS_JUMPS);
        vec start = 0, width = sizes.widest;
        bool stops = false;
        for (int window = 0; window < MOST_WINDOWS && in_any_lane(is_open); window++) {
            if ((window + 1) % STEPS_BETWEEN_POLLS == 0 && is_cancelled(call.cancel))
                break;
            sample_window(start, width);
            if (!is_open)
                continue;
            const vec doubt = doubt_in(sizes, width, window);
            const crossing stop = first_crossing(m.samples, STOPS, SAMPLE_ROWS, doubt, 0);
            const crossing kink =
                first_crossing(m.samples + STOPS * SAMPLE_ROWS, KINKS, SAMPLE_ROWS, doubt, 0);
            const crossing any = {smaller(kink.earliest, stop.earliest),
                                  smaller(kink.latest, stop.latest)};
            const vec movement =
                STOPS ? movement_of<events>(m.score_guards_before, m.score_guards) : 0;
            const finding f = judge_window(sizes, start, width, any, stop, movement);
            start = f.start, width = f.width, kept = choose(f.is_found, f.end, kept);
            stops = f.is_stop.holds, is_open = !f.is_last.holds;
        }
        kept = choose(is_open, start, kept);
        return stops;
    }

    /* A lock has failed if the field was not finite, or a step was cut before the state moved. */
    __forceinline__ void review_locks(vec error, bool is_cut)
    {
        mask has_moved = !is_cut;
        EACH(i, STATES) {
            const vec x = s.m.x[i], change = magnitude(s.m.trial[i] - x);
            has_moved = has_moved | (change > 10 * s.error_allowed(magnitude(x)));
        }
        count_lock_failures(&failures, &unlocked, ~is_finite(error) | ~has_moved);
    }
};
