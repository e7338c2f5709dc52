/* A kernel for each row of the table in rtsim/_graph/functions.py, named after it. */
#pragma once

#include "../simd/trigonometry.h"

#define SELU_SCALE 1.0507009873554804934
#define SELU_ALPHA 1.6732632423543772848

INLINE vec unless_nan(vec x, vec value) { return choose(x == x, value, x); }
INLINE vec truth(mask holds) { return choose(holds, splat(1), splat(0)); }

INLINE vec kernel_identity(vec x) { return x; }
INLINE vec kernel_zero(vec x) { return unless_nan(x, splat(0)); }
INLINE vec kernel_one(vec x) { return unless_nan(x, splat(1)); }
INLINE vec kernel_tanh(vec x) { return hyperbolic_tangent(x); }
INLINE vec kernel_sigmoid(vec x) { return sigmoid(x); }
INLINE vec kernel_softplus(vec x) { return softplus(x); }
INLINE vec kernel_relu(vec x) { return larger(splat(0), x); }
INLINE vec kernel_leaky_relu(vec x) { return larger(x * (real)0.01, x); }
INLINE vec kernel_elu(vec x) { return choose(x > 0, x, exp_minus_one(x)); }
INLINE vec kernel_selu(vec x)
{
    return choose(x > 0, x * (real)SELU_SCALE, exp_minus_one(x) * (real)(SELU_SCALE * SELU_ALPHA));
}
/* The bounds keep minus infinity from meeting a factor of 0. */
INLINE vec kernel_silu(vec x) { return larger(splat(2 * EXP_LOW), x) * sigmoid(x); }
INLINE vec kernel_gelu(vec x) { return larger(splat(2 * EXP_LOW), x) * normal_cdf(x); }
INLINE vec kernel_exp(vec x) { return exponential(x); }
INLINE vec kernel_abs(vec x) { return magnitude(x); }
INLINE vec kernel_normal_cdf(vec x) { return normal_cdf(x); }
INLINE vec kernel_step(vec x) { return unless_nan(x, truth(x > 0)); }
INLINE vec kernel_floored_log(vec x)
{
    return choose(x < 0, splat(NAN), logarithm(larger(splat(LEAST_NORMAL), x)) + x * 0);
}

INLINE vec kernel_add(vec a, vec b) { return a + b; }
INLINE vec kernel_subtract(vec a, vec b) { return a - b; }
INLINE vec kernel_multiply(vec a, vec b) { return a * b; }
INLINE vec kernel_masked_multiply(vec a, vec b)
{
    return choose((a == 0) | (b == 0), splat(0), a * b);
}
INLINE vec kernel_divide(vec a, vec b) { return a / b; }
INLINE vec kernel_reciprocal(vec x) { return 1 / x; }
INLINE vec kernel_sqrt(vec x) { return square_root(x); }
INLINE vec kernel_power(vec a, vec b) { return raise_to(a, b); }
INLINE vec kernel_log(vec x) { return any_logarithm(x); }
INLINE vec kernel_log1p(vec x) { return log_one_plus(x); }
INLINE vec kernel_expm1(vec x) { return any_exp_minus_one(x); }
INLINE vec kernel_erf(vec x) { return error_function(x); }
INLINE vec kernel_sin(vec x) { return sine(x); }
INLINE vec kernel_cos(vec x) { return cosine(x); }
INLINE vec kernel_tan(vec x) { return tangent(x); }
INLINE vec kernel_atan(vec x) { return arctangent(x, splat(1)); }
INLINE vec kernel_atan2(vec y, vec x) { return arctangent(y, x); }

/* Of two equal numbers only zeros can differ, and -0 counts as the smaller. */
INLINE vec kernel_minimum(vec a, vec b)
{
    return unless_nan(a, choose(a == b, (vec)((bits)a | (bits)b), smaller(a, b)));
}
INLINE vec kernel_maximum(vec a, vec b)
{
    return unless_nan(a, choose(a == b, (vec)((bits)a & (bits)b), larger(a, b)));
}
INLINE vec kernel_greater(vec a, vec b) { return truth(a > b); }
INLINE vec kernel_greater_equal(vec a, vec b) { return truth(a >= b); }
INLINE vec kernel_equal(vec a, vec b) { return truth(a == b); }
INLINE vec kernel_where(vec condition, vec a, vec b) { return choose(condition != 0, a, b); }

INLINE vec kernel_floor(vec x)
{
    /* From here on every number is whole, so adding this rounds. */
    const real whole = (real)((int64_t)1 << MANTISSA_BITS);
    vec size = (magnitude(x) + whole) - whole;
    vec nearest = with_sign_of(size, x);
    return choose(magnitude(x) < whole, choose(nearest > x, nearest - 1, nearest), x);
}
