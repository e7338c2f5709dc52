/* Adaptive integration of the routine `field`, by the rules of drivers/integrate.h. A thread has
 * one member, with its own time, step size and status. A wide routine needs every lane, so one that
 * is done goes through the motions until its whole warp is. */
#pragma once

#include "events.cuh"

/* Stiffness is looked for only in a member that seems to need so many more steps. */
#define MANY_STEPS 10000.0

REPORT_SCRATCH(member)

/* How far an embedding's trial state is from its lift, relative to its size or to 1. */
INLINE vec drift_of(const lift &relift, vec *tile, member &m)
{
    vec largest = 0;
    relift.run(tile, m.trial, nullptr, m.point, nullptr);
    EACH(i, lift::RESULTS) {
        const vec gap = magnitude(m.trial[i] - m.point[i]) / larger(1, magnitude(m.trial[i]));
        largest = larger(largest, smaller(gap, INFINITY));
    }
    return largest;
}

/* No other method can take a stiff member, so this only finds out why its steps are short. */
INLINE void check_stiffness(const stepper &s, clock_of_member &c, double step, bool is_due,
                            int64_t &next_check)
{
    const integration &job = s.job;
    const double needed = (c.end() - c.origin - c.elapsed) / step;
    const double left = (double)(job.max_steps - c.attempts);
    if (is_due && needed <= fmin(MANY_STEPS, left))
        next_check = 2 * c.attempts, is_due = false;
    if (!in_any_lane(is_due))
        return;
    const fastest_mode mode = s.find_fastest_mode();
    if (!is_due)
        return;
    double wait;
    const bool stiff = is_stiff(&mode, 0, step * job.rate, (double)c.attempts, &wait);
    job.decay_rate[c.number] = stiff ? mode.rate.value * job.rate : 0;
    job.stiff_step[c.number] = step;
    next_check = c.attempts + (int64_t)wait;
    if (stiff && job.gives_up && c.attempts >= LONGEST_WAIT && needed > left)
        c.retire(RT_HANDED_OVER);
}

KERNEL integrate(ARGUMENT launch call, ARGUMENT integration job, ARGUMENT field f,
                 ARGUMENT events source, ARGUMENT lift relift)
{
    TAKE_TILE(member, call);
    TAKE_MEMBER(member, m, call);
    const int64_t thread = (int64_t)blockIdx.x * WARP + LANE;
    clock_of_member c = {job, m, least(thread, job.count - 1)};
    const stepper s = {job, f, tile, m};
    watcher watching = {s, source, job.levels + c.number * job.level_stride, 0, 0};
    const vec ratio = 1 / inverse_root(fmin(fmax(job.rtol, job.atol), 1e-3), PAIR.error_order);
    vec step = 0, drift = 0;
    int64_t next_check = FIRST_CHECK;
    bool was_rejected = false;

    c.is_active = thread < job.count;
    c.begin();
    for (int64_t round = 0; in_any_lane(c.is_active); round++) {
        if (round % STEPS_BETWEEN_POLLS == 0 && is_cancelled(call.cancel))
            return;
        if (KINKS > 0)
            watching.lock_branches();
        if (EVENTS > 0 || METHOD == RT_VERN8 || in_any_lane(c.has_moved))
            f.run(tile, m.x, m.u, m.slopes[0], m.guards_before);
        c.has_moved = false;
        if (round == 0) {
            vec speed = DBL_MIN;
            EACH(i, STATES) speed = larger(relative_speed(m.x[i], m.slopes[0][i]), speed);
            step = first_step(speed, job.rtol + job.atol, job.rate, PAIR.error_order);
        }
        const bool is_due = c.is_active && round >= next_check && watching.unlocked.value <= 0;
        if (in_any_lane(is_due))
            check_stiffness(s, c, step.value, is_due, next_check);

        vec reached = end_of_step(c.elapsed, c.length, step);
        const vec span = reached - c.elapsed, h = span * job.rate;
        vec error = s.try_step(h, ratio);
        const vec movement = movement_of<field>(m.guards_before, m.guards);
        const vec trial_drift = drift_of(relift, tile, m);
        const bool waits = c.is_active && error.value <= 1 && (EVENTS > 0 || c.due < reached.value);
        if (INTERPOLATES && in_any_lane(waits))
            error = choose(waits, larger(error, s.prepare_dense_output(h)), error);

        const bool accepted = c.is_active && error.value <= 1 && movement.value == 0;
        const vec factor = SAFETY * inverse_root(error, PAIR.error_order);
        step = next_step(step, span, factor, movement, was_rejected);
        was_rejected = !accepted, c.attempts += c.is_active;

        bool stops = false;
        if (EVENTS > 0) {
            vec kept = 1;
            stops = watching.search_step(accepted, kept, call);
            if (kept < 1) {
                reached = smaller(mul_add(kept, span, c.elapsed), reached);
                s.interpolate(kept, m.trial);
            }
            if (KINKS > 0)
                watching.review_locks(error, kept.value < 1);
        }
        if (accepted) {
            while (INTERPOLATES && c.due < reached.value) {
                s.interpolate((c.due - c.elapsed) / span, m.point);
                c.write_output(m.point);
            }
            EACH(i, STATES) m.x[i] = m.trial[i];
            if (METHOD == RT_DOPRI5) {
                EACH(i, STATES) m.slopes[0][i] = m.slopes[PAIR.result][i];
                EACH(i, field::GUARDS) m.guards_before[i] = m.guards[i];
            }
            c.elapsed = reached.value, drift = larger(trial_drift, drift);
            if (stops)
                c.retire(RT_STOPPED);
            else if (c.elapsed >= fmin(c.due, c.length))
                c.arrive();
        }
        if (c.is_active && has_stalled(step, c.elapsed).holds)
            c.retire(is_finite(error) ? RT_STEP_UNDERFLOW : RT_NON_FINITE);
        if (c.is_active && (c.attempts >= job.max_steps || (GIVES_UP && watching.unlocked.value > 0)))
            c.retire(RT_MAX_STEPS);
    }
    if (thread >= job.count)
        return;
    c.report();
    if (lift::RESULTS > 0)
        job.drift[thread] = drift.value;
    if (STOPS)
        EACH(i, STATES)
            job.stop_state[thread * STATES + i] = c.status == RT_STOPPED ? vec(m.x[i]).value : NAN;
}
