/* Circular functions and their inverses, with C's results at zero, infinity and NaN. */
#pragma once

#include "elementary.h"

#define PI 3.14159265358979323846
/* Up to here, each part of HALF_PI but the last has an exact product with the quarter turns. */
#define LARGEST_ANGLE (RT_DOUBLE ? 0x1p20 : 0x1p12)

/* x is a whole number of quarter turns, plus an angle with this sine and cosine. */
typedef struct {
    bits quarters;
    vec sine, cosine;
} angle_parts;

/* Cody and Waite's reduction. */
INLINE angle_parts split_angle(vec x)
{
    vec shifted = mul_add(x, splat((real)(2 / PI)), splat(ROUNDER)), angle = x;
    UNROLL for (int i = 0; i < 4; i++)
        angle = mul_add(ROUNDER - shifted, splat(HALF_PI[i]), angle);
    vec square = angle * angle, sine = angle * SERIES(square, SINE_SERIES);
    vec cosine = SERIES(square, COSINE_SERIES);
    return STRUCT(angle_parts){(bits)shifted, choose(x == 0, x, sine), cosine};
}

static __attribute__((noinline, cold)) vec by_library(double (*function)(double), vec x, vec found)
{
    for (int i = 0; i < WIDTH; i++)
        if (fabs(x[i]) > LARGEST_ANGLE)
            found[i] = (real)function(x[i]);
    return found;
}

INLINE vec with_large_angles(double (*function)(double), vec x, vec found)
{
    return lane_bits(magnitude(x) > (real)LARGEST_ANGLE) ? by_library(function, x, found) : found;
}

/* The sine of the angle that lies `ahead` quarter turns further on. */
INLINE vec turned_sine(angle_parts p, unsigned ahead)
{
    bits quarters = p.quarters + ahead;
    vec size = choose((quarters & 1) != 0, p.cosine, p.sine);
    return with_sign_of(size, (vec)(quarters << (8 * sizeof(real) - 2)));
}

INLINE vec sine(vec x) { return with_large_angles(sin, x, turned_sine(split_angle(x), 0)); }
INLINE vec cosine(vec x) { return with_large_angles(cos, x, turned_sine(split_angle(x), 1)); }

INLINE vec tangent(vec x)
{
    angle_parts p = split_angle(x);
    return with_large_angles(tan, x, turned_sine(p, 0) / turned_sine(p, 1));
}

/* The angle of the point (x, y). */
INLINE vec arctangent(vec y, vec x)
{
    vec rise = magnitude(y), run = magnitude(x);
    vec slope = smaller(rise, run) / larger(rise, run);
    slope = choose(rise == run, choose(run == 0, splat(0), splat(1)), slope);
    /* Past tan(pi / 8), the angle is measured from the diagonal. */
    mask steep = slope > (real)0.41421356237309505;
    vec z = choose(steep, (slope - 1) / (slope + 1), slope);
    vec angle = mul_add(z, SERIES(z * z, ATAN_SERIES), choose(steep, splat(PI / 4), splat(0)));
    angle = choose(rise > run, (real)(PI / 2) - angle, angle);
    angle = choose(has_sign_bit(x), (real)PI - angle, angle);
    return choose((x == x) & (y == y), with_sign_of(angle, y), splat(NAN));
}
