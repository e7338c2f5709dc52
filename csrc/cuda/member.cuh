/* One member of an integrator: its numbers, and where it stands in its input and its output.
 * As in drivers/lanes.h, time is counted from the start of the input's current segment. */
#pragma once

#include "../steppers/fastest_mode.h"
#include "../steppers/tableaus.h"
#include "../steppers/windows.h"

/* As in rt_ode_job, rt_events and rt_report, for a piece of the members. */
struct integration {
    int64_t count;
    double rate, rtol, atol;
    int64_t max_steps;
    int64_t gives_up; /* a stiff member that would reach `max_steps` is handed over */
    int64_t outputs, segments;
    const double *times;
    int64_t time_stride;
    const double *start;
    int64_t start_stride;
    const double *switches;
    int64_t switch_stride;
    const double *input;
    int64_t input_stride;
    const double *constants;
    int64_t constant_stride;
    const double *levels;
    int64_t level_stride;
    double *states, *stop_state;
    int8_t *status;
    int64_t *steps;
    double *reached, *drift, *decay_rate, *stiff_step;
};

#define PAIR (METHOD == RT_DOPRI5 ? DOPRI5 : VERN8)
enum {
    STATES = field::STATES,
    EVENTS = events::RESULTS,
    KINKS = EVENTS - STOPS,
    THRESHOLDS = CHANNELS + CONSTANTS, /* the place in u of those of the kinks */
    SAMPLE_ROWS = SAMPLES + 2,
};

struct member {
    row x[STATES], trial[STATES], point[STATES];
    row u[ROOM(THRESHOLDS + KINKS)];
    row slopes[MOST_STAGES][STATES], terms[3 + MOST_DENSE_TERMS][INTERPOLATES ? STATES : 1];
    row guards_before[ROOM(field::GUARDS)], guards[ROOM(field::GUARDS)];
    row scores[ROOM(EVENTS)], samples[ROOM(EVENTS * SAMPLE_ROWS)];
    row score_guards_before[ROOM(events::GUARDS)], score_guards[ROOM(events::GUARDS)];
};

struct clock_of_member {
    const integration &job;
    member &m;
    int64_t number, segment, output, attempts;
    double origin, elapsed, length, due;
    int status; /* once it is no longer active */
    bool is_active, has_moved;

    __forceinline__ double time(int64_t index) const
    {
        return job.times[number * job.time_stride + index];
    }
    __forceinline__ double end() const { return time(job.outputs - 1); }
    __forceinline__ double switch_at(int64_t index) const
    {
        return job.switches[number * job.switch_stride + index];
    }
    __forceinline__ void set_due()
    {
        due = output < job.outputs ? time(output) - origin : INFINITY;
    }

    __forceinline__ void write_output(const row *x)
    {
        EACH(i, STATES) job.states[(number * job.outputs + output) * STATES + i] = vec(x[i]).value;
        output++;
        set_due();
    }

    __forceinline__ void enter_segment(int64_t index, double from)
    {
        const double *u = job.input + number * job.input_stride + index * CHANNELS;
        EACH(i, CHANNELS) m.u[i] = u[i];
        /* A switch that changes nothing would only cut a step short. */
        for (segment = index; segment + 1 < job.segments; segment++, u += CHANNELS) {
            bool changes = false;
            EACH(i, CHANNELS) changes |= u[i] != u[CHANNELS + i];
            if (changes)
                break;
        }
        const double until = segment + 1 < job.segments ? switch_at(segment + 1) : INFINITY;
        origin = from, elapsed = 0, length = fmin(until, end()) - from, has_moved = true;
        set_due();
    }

    __forceinline__ void retire(rt_status why) { status = why, is_active = false; }

    __forceinline__ void arrive()
    {
        while (due <= elapsed)
            write_output(m.x);
        if (output == job.outputs)
            retire(RT_OK);
        else if (elapsed == length)
            enter_segment(segment + 1, switch_at(segment + 1));
    }

    __forceinline__ void begin()
    {
        EACH(i, STATES) m.x[i] = job.start[number * job.start_stride + i];
        EACH(i, CONSTANTS) m.u[CHANNELS + i] = job.constants[number * job.constant_stride + i];
        int64_t low = 0;
        for (int64_t high = job.segments; high - low > 1;)
            (switch_at((low + high) / 2) <= time(0) ? low : high) = (low + high) / 2;
        enter_segment(low, time(0));
        if (is_active)
            arrive();
    }

    /* Outputs not reached are NaN. */
    __forceinline__ void report() const
    {
        for (int64_t i = output * STATES; i < job.outputs * STATES; i++)
            job.states[number * job.outputs * STATES + i] = NAN;
        job.status[number] = (int8_t)status, job.steps[number] = attempts;
        job.reached[number] = status == RT_OK ? end() : origin + elapsed;
    }
};

/* The greatest movement of a routine's guards as a multiple of what is allowed, or 0 if below 1. */
template <class Routine> INLINE vec movement_of(const row *before, const row *now)
{
    auto moved = [&](int i) { return magnitude(now[i] - before[i]); };
    auto allowed = [&](int i) {
        return allowed_movement(before[i], i >= Routine::GUARDS - Routine::ANGLES);
    };
    bool exceeds = false;
    EACH(i, Routine::GUARDS) exceeds |= (moved(i) > allowed(i)).holds;
    vec ratio = 0;
    if (exceeds)
        EACH(i, Routine::GUARDS) ratio = larger(moved(i) / allowed(i), ratio);
    return smaller(ratio, DBL_MAX);
}
