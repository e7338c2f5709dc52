/* The rules of the search for events, which the CPU and the GPU share; see drivers/events.h.
 * A step is gone through in windows, which narrow where an event is near. */
#pragma once

#include "../ops/kernels.h"
#include "../rtsim.h"
#include "crossings.h"
#include "step_size.h"

/* After so many windows the margins are probably rounding, and after so many more the step ends. */
#define DOUBTED_WINDOWS 48
#define MOST_WINDOWS 1000
/* Locking fails where a path slides along a jump, or where a branch is undefined past its kink.
 * After some such failures a lane is left to error control, for a number of attempts. */
#define MOST_FAILURES 4
#define UNLOCKED_ATTEMPTS 16

/* All in shares of the step. */
typedef struct {
    double widest;
    double fine, coarse; /* how closely a stop and a kink are located */
} window_sizes;

INLINE window_sizes window_sizes_of(int method, double tolerance, int has_jumps)
{
    /* A step of high order is long, and five samples would not follow it. */
    const double widest = method == RT_TAYLOR ? 0.25 : method == RT_VERN8 ? 0.5 : 1;
    /* Passing a jump by a share d of the step costs an error like d, and passing a kink d^2. */
    const double fine = fmax(0.01 * tolerance, 4 * DBL_EPSILON);
    return STRUCT(window_sizes){widest, fine, has_jumps ? fine : sqrt(fine)};
}

INLINE vec doubt_in(window_sizes sizes, vec width, int window)
{
    return truth(width > sizes.fine) * (double)(window < DOUBTED_WINDOWS);
}

typedef struct {
    vec start, width; /* of the next window */
    vec end;          /* of the step, if an event is found */
    mask is_found, is_stop, is_last;
} finding;

/* From a window's first crossing of any kind, its first of a stop, and its guards' movement. */
INLINE finding judge_window(window_sizes sizes, vec start, vec width, crossing any, crossing stop,
                            vec movement)
{
    const vec first = any.earliest, last = any.latest;
    const mask leaps = (movement > 0) & (width > sizes.fine);
    const vec allowed = choose(stop.earliest <= last, splat(sizes.fine), splat(sizes.coarse));
    const mask is_found = ~leaps & (last <= 1) & ((last - first) * width <= allowed);
    const mask is_stop = stop.latest <= last, is_clear = ~leaps & (first > 1);

    const vec next = choose(leaps, start, mul_add(smaller(first, splat(1)), width, start));
    vec factor = smaller(1.01 * (smaller(last, splat(1)) - first), splat(0.5));
    factor = choose(leaps, larger(SAFETY / movement, splat(MOST_SHRINKING)), factor);
    factor = choose(is_clear, splat(4), factor);
    /* A little further, so that rounding leaves the state on the far side. */
    const vec past = mul_add(last, width, start) + choose(is_stop, splat(0), 1e-3 * allowed);
    return STRUCT(finding){next, smaller(clamp(width * factor, sizes.fine, sizes.widest), 1 - next),
                           smaller(past, splat(1)), is_found, is_found & is_stop,
                           is_found | (next >= 1 - 2 * DBL_EPSILON)};
}

/* The threshold that keeps a function to the branch that its boundary shows. */
INLINE vec lock_of(vec boundary, vec unlocked)
{
    return choose(unlocked > 0, splat(0), choose(boundary > 0, splat(-INFINITY), splat(INFINITY)));
}

/* `unlocked` counts the attempts for which a member is left to error control. */
INLINE void count_lock_failures(vec *failures, vec *unlocked, mask failed)
{
    const mask is_locked = *unlocked <= 0;
    const vec count = larger(*failures + choose(failed, splat(1), splat(-0.1)), splat(0));
    const mask unlocks = is_locked & (count >= MOST_FAILURES);
    *failures = choose(is_locked, count - truth(unlocks), *failures);
    *unlocked = choose(unlocks, splat(UNLOCKED_ATTEMPTS), *unlocked - 1);
}
