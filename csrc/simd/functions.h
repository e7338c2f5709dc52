/* Elementary functions on vectors. NaN passes through all but `logarithm`. */
#pragma once

#include "vector.h"

#include "coefficients.h"

#define LOG_2 0.6931471805599453094
#if RT_DOUBLE
#define LOG_2_HIGH 0x1.62e42fee00000p-1 /* short enough that its multiples are exact */
#define LOG_2_LOW 0x1.a39ef35793c76p-33
#define TANH_IS_ONE 20
#define NORMAL_TAIL_IS_ZERO 38
#define LEADING_BITS 0xfffffffff8000000u
#else
#define LOG_2_HIGH 0x1.62e4p-1
#define LOG_2_LOW 0x1.7f7d1cf79abcap-20
#define TANH_IS_ONE 10
#define NORMAL_TAIL_IS_ZERO 14
#define LEADING_BITS 0xfffff000u
#endif
/* Arguments at which the power of two in exp becomes 0 and infinite. */
#define EXP_LOW (-EXPONENT_BIAS * LOG_2)
#define EXP_HIGH ((EXPONENT_BIAS + 1) * LOG_2)

INLINE vec horner(vec x, const real *coefficients, int count)
{
    vec sum = splat(coefficients[count - 1]);
    UNROLL for (int i = count - 2; i >= 0; i--) sum = mul_add(sum, x, splat(coefficients[i]));
    return sum;
}
#define SERIES(x, table) horner(x, table, sizeof(table) / sizeof(real))

INLINE vec clamp(vec x, real low, real high)
{
    return smaller(splat(high), larger(splat(low), x));
}

/* exp(rate x) = 2^n (even + odd) / (even - odd), with tanh((rate x - n log 2) / 2) = odd / even.
 * Keeping the fraction open lets each function below pay for one division only. */
typedef struct {
    bits exponent; /* n - halvings, biased */
    vec even, odd;
} exp_parts;

INLINE vec power_of_two(bits exponent) { return (vec)(exponent << MANTISSA_BITS); }

/* `rate` is a power of two or its negative, which the constants absorb exactly. */
INLINE exp_parts split_exp(vec x, real rate, int halvings, int exact_reduction)
{
    enum { TERMS = sizeof(TANH_EVEN) / sizeof(real) };
    const real rounder = ROUNDER + EXPONENT_BIAS - halvings;
    vec shifted = mul_add(x, splat(rate / LOG_2), splat(rounder));
    vec n = shifted - rounder;
    vec r = exact_reduction
                ? mul_add(n, splat(-LOG_2_LOW / rate), mul_add(n, splat(-LOG_2_HIGH / rate), x))
                : mul_add(n, splat(-LOG_2 / rate), x);
    real even[TERMS], odd[TERMS], scale = 1;
    UNROLL for (int k = 0; k < TERMS; k++, scale *= rate * rate / 4) {
        even[k] = TANH_EVEN[k] * scale;
        odd[k] = TANH_ODD[k] * scale * rate / 2;
    }
    vec square = r * r;
    return STRUCT(exp_parts){(bits)shifted, SERIES(square, even), r * SERIES(square, odd)};
}

INLINE vec exponential(vec x)
{
    exp_parts p = split_exp(clamp(x, EXP_LOW, EXP_HIGH + 0.25), 1, 0, 1);
    /* Halve a large power of two: 2^n overflows a little before exp does. */
    mask large = x > 1;
    vec power = power_of_two(p.exponent + (bits)large);
    vec fraction = quotient(p.odd + p.odd, p.even - p.odd);
    return power * (1 + fraction) * choose(large, splat(2), splat(1));
}

/* exp(x) - 1 for x <= 1. */
INLINE vec exp_minus_one(vec x)
{
    exp_parts p = split_exp(clamp(x, EXP_LOW, 1), 1, 0, 1);
    vec power = power_of_two(p.exponent);
    return mul_add(power, quotient(p.odd + p.odd, p.even - p.odd), power - 1);
}

/* m / (m + 1) with m = (exp(2 |x|) - 1) / 2, which cannot exceed 1. */
INLINE vec hyperbolic_tangent(vec x)
{
    /* tanh flattens faster than the error of a one-term reduction grows. */
    exp_parts p = split_exp(smaller(splat(TANH_IS_ONE), magnitude(x)), 2, 1, 0);
    vec less = power_of_two(p.exponent) - (real)0.5, sum = p.even + p.odd;
    vec size = quotient(mul_add(less, sum, p.odd), mul_add(less, sum, p.even));
    return (vec)((bits)size | ((bits)x & SIGN_BIT));
}

INLINE vec sigmoid(vec x)
{
    exp_parts p = split_exp(clamp(x, -EXP_HIGH, -EXP_LOW), -1, 0, 1);
    vec lower = p.even - p.odd;
    return lower / mul_add(power_of_two(p.exponent), p.even + p.odd, lower);
}

/* max(x, 0) + log(1 + e) with e = exp(-|x|), and log(1 + e) = 2 atanh(e / (2 + e)). */
INLINE vec softplus(vec x)
{
    exp_parts p = split_exp(smaller(splat(-EXP_LOW), magnitude(x)), -1, 0, 1);
    vec upper = power_of_two(p.exponent) * (p.even + p.odd);
    vec z = quotient(upper, mul_add(splat(2), p.even - p.odd, upper));
    return mul_add(z, SERIES(z * z, LOG1P_SERIES), larger(splat(0), x));
}

/* The standard normal distribution function. */
INLINE vec normal_cdf(vec x)
{
    vec a = smaller(splat(NORMAL_TAIL_IS_ZERO), magnitude(x));
    /* The square of `high` is exact; rounding a^2 would cost a^2 / 2 ulps. */
    vec high = (vec)((bits)a & LEADING_BITS);
    vec density = exponential(high * high * (real)-0.5)
                  * exponential((high - a) * (high + a) * (real)0.5);
    vec tail = density * (SERIES((a - 4) / (a + 4), NORMAL_TAIL_SERIES) / (a + 4));
    return choose(x > 0, 1 - tail, tail);
}

/* x = 2^exponent mantissa, with the mantissa in [sqrt(1/2), sqrt(2)). */
typedef struct {
    vec exponent, mantissa;
} log_parts;

INLINE log_parts split_log(vec x)
{
    bits offset = (bits)splat(1) - (bits)splat(0.70710678118654752);
    bits exponent = ((bits)x + offset) >> MANTISSA_BITS;
    vec whole = (vec)(exponent | (bits)splat(ROUNDER)) - (ROUNDER + EXPONENT_BIAS);
    return STRUCT(log_parts){whole, (vec)((bits)x + (bits)splat(1) - (exponent << MANTISSA_BITS))};
}

/* log(x) for normal, positive x. */
INLINE vec logarithm(vec x)
{
    log_parts p = split_log(x);
    vec z = quotient(p.mantissa - 1, p.mantissa + 1);
    return mul_add(p.exponent, splat(LOG_2), z * SERIES(z * z, LOG_SERIES));
}
