/* Written by tools/list_functions.py: each function's name and number of operands. */
#pragma once

#define RT_EACH_FUNCTION(X) \
    X(identity, 1) \
    X(zero, 1) \
    X(one, 1) \
    X(tanh, 1) \
    X(sigmoid, 1) \
    X(softplus, 1) \
    X(relu, 1) \
    X(leaky_relu, 1) \
    X(elu, 1) \
    X(selu, 1) \
    X(silu, 1) \
    X(gelu, 1) \
    X(exp, 1) \
    X(abs, 1) \
    X(normal_cdf, 1) \
    X(step, 1) \
    X(floored_log, 1) \
    X(add, 2) \
    X(subtract, 2) \
    X(multiply, 2) \
    X(masked_multiply, 2) \
    X(divide, 2) \
    X(reciprocal, 1) \
    X(sqrt, 1) \
    X(power, 2) \
    X(log, 1) \
    X(log1p, 1) \
    X(expm1, 1) \
    X(erf, 1) \
    X(sin, 1) \
    X(cos, 1) \
    X(tan, 1) \
    X(atan, 1) \
    X(atan2, 2) \
    X(minimum, 2) \
    X(maximum, 2) \
    X(greater, 2) \
    X(greater_equal, 2) \
    X(equal, 2) \
    X(where, 3) \
    X(floor, 1)
