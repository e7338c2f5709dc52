/* The test for stiffness, which the CPU and the GPU share.
 *
 * A member is stiff if the Jacobian's fastest mode limits its steps, and yet that mode has died
 * out. A few steps of the power method, begun at the velocity, give both its rate and its size. */
#pragma once

#include <math.h>

#include "../simd/vector.h"

#define POWER_STEPS 4
#define FIRST_CHECK 12
#define LONGEST_WAIT 2048

typedef struct {
    vec rate;   /* in model time */
    vec growth; /* its real part, roughly */
    vec size;   /* in units of the tolerance */
    vec share;  /* of the velocity */
} fastest_mode;

/* How far a state may be moved for a difference quotient. */
INLINE vec nudge(vec x, double atol) { return mul_add(magnitude(x), splat(1e-7), splat(atol)); }

/* From each vector's size in nudges before it was scaled to one nudge, how far `apart` the last
 * two are, and the last one's size in units of the tolerance. */
INLINE fastest_mode mode_from(const vec sizes[1 + POWER_STEPS], vec apart, vec weighted)
{
    /* Two steps, since an oscillation goes back and forth between states of unlike scale. */
    const vec rate = square_root(sizes[POWER_STEPS]) * square_root(sizes[POWER_STEPS - 1]);
    vec share = splat(1);
    UNROLL for (int k = 1; k <= POWER_STEPS; k++) share *= sizes[k] / rate;
    return STRUCT(fastest_mode){rate, 1 - apart, sizes[0] * share / rate * weighted, share};
}

/* For one lane, whose step is in model time. `wait` gets the attempts until its next check. */
INLINE int is_stiff(const fastest_mode *mode, uint64_t lane, double step, double attempts,
                    double *wait)
{
    const int is_limiting = step * mode->rate[lane] > 0.25 && mode->growth[lane] < 0.5;
    const int has_died = mode->size[lane] < 30 || mode->share[lane] < 0.01;
    *wait = fmin(is_limiting && !has_died ? attempts / 2 : 2 * attempts, LONGEST_WAIT);
    return is_limiting && has_died;
}
