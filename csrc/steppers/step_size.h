/* The rules for the size of a step, which the CPU and the GPU share. */
#pragma once

#include "../simd/functions.h"
#include "step_limits.h"

#define SMALLEST_STEP 1e-300

/* An argument a may move by GUARD_BASE + GUARD_SHARE |a|, but an angle only by the first. */
#define GUARD_BASE 2
#define GUARD_SHARE 0.3

INLINE vec allowed_movement(vec guard, int is_angle)
{
    return mul_add(magnitude(guard), splat(is_angle ? 0 : GUARD_SHARE), splat(GUARD_BASE));
}

/* x^(-1 / degree), with x kept within bounds that turn NaN into a large number. */
INLINE vec inverse_root(vec x, int degree)
{
    vec bounded = larger(splat(1e-300), smaller(x, splat(1e300)));
    return exponential(logarithm(bounded) * (-1.0 / degree));
}

/* How fast a state changes, relative to its size or to 1. */
INLINE vec relative_speed(vec x, vec velocity)
{
    return magnitude(velocity) * rough_reciprocal(larger(splat(1), magnitude(x)));
}

/* A share of the time that the greatest relative speed needs for a change of 1. */
INLINE vec first_step(vec speed, double tolerance, double rate, int error_order)
{
    vec share = 2.5 / rate / inverse_root(splat(fmin(tolerance, 1e-3)), error_order);
    return smaller(larger(share / speed, splat(SMALLEST_STEP)), splat(DBL_MAX));
}

/* Where the next step ends. What is left of a segment is divided evenly, to leave no sliver. */
INLINE vec end_of_step(vec elapsed, vec length, vec step)
{
    vec left = length - elapsed;
    vec pieces = (left / step + 0.49 + ROUNDER) - ROUNDER;
    vec stride = choose(pieces < 1e15, left / pieces, step);
    return choose(pieces > 1, elapsed + stride, length);
}

/* The size to try after a step of `span`, whose error asks for `factor`, where `wanted` was due. */
INLINE vec next_step(vec wanted, vec span, vec factor, vec movement, mask follows_rejection)
{
    factor = choose(movement > 0, smaller(SAFETY / movement, factor), factor);
    vec most = choose(follows_rejection, splat(1), splat(MOST_GROWTH));
    vec next = span * larger(splat(MOST_SHRINKING), smaller(most, factor));
    /* A step cut short by a switch is no reason to shrink the next. */
    return choose(factor >= 1, larger(next, wanted), next);
}

INLINE mask has_stalled(vec step, vec elapsed)
{
    return step < larger(splat(SMALLEST_STEP), elapsed * (4 * DBL_EPSILON));
}
