/* Activations, row by row. A row may be written over the one it is computed from. */
#pragma once

#include <math.h>

#include "../simd/functions.h"
#include "operands.h"

#define SELU_SCALE 1.0507009873554804934
#define SELU_ALPHA 1.6732632423543772848

INLINE vec activation(rt_activation which, vec x)
{
    switch (which) {
    case RT_IDENTITY: return x;
    case RT_ZERO: return choose(x == x, splat(0), x);
    case RT_ONE: return choose(x == x, splat(1), x);
    case RT_TANH: return hyperbolic_tangent(x);
    case RT_SIGMOID: return sigmoid(x);
    case RT_SOFTPLUS: return softplus(x);
    case RT_RELU: return larger(splat(0), x);
    case RT_LEAKY_RELU: return larger(x * (real)0.01, x);
    case RT_ELU: return choose(x > 0, x, exp_minus_one(x));
    case RT_SELU:
        return choose(x > 0, x * (real)SELU_SCALE,
                      exp_minus_one(x) * (real)(SELU_SCALE * SELU_ALPHA));
    /* The bounds keep minus infinity from meeting a factor of 0. */
    case RT_SILU: return larger(splat(2 * EXP_LOW), x) * sigmoid(x);
    case RT_GELU: return larger(splat(2 * EXP_LOW), x) * normal_cdf(x);
    case RT_EXP: return exponential(x);
    case RT_ABS: return magnitude(x);
    case RT_NORMAL_CDF: return normal_cdf(x);
    case RT_STEP: return choose(x > 0, splat(1), choose(x == x, splat(0), x));
    /* Zero counts as the least normal number. A negative or infinite argument gives NaN. */
    case RT_LOG:
        return choose(x < 0, splat(NAN), logarithm(larger(splat(LEAST_NORMAL), x)) + x * 0);
    }
    return x;
}

INLINE void activate_rows(const operands *o, int64_t first, int count, rt_activation which)
{
    vec y[GROUP][TILE];
    EACH_ROW(r, count) EACH_VECTOR(t) y[r][t] = activation(which, operand(o, 0, first + r)->v[t]);
    EACH_ROW(r, count) EACH_VECTOR(t) o->written[o->to[first + r]].v[t] = y[r][t];
}

/* Gives each activation a loop of its own. */
static INTERLEAVED __attribute__((noinline)) void activate(const operands *o)
{
    UNROLL for (int which = RT_IDENTITY; which <= RT_LOG; which++)
        if (o->parameter == which)
            IN_GROUPS(activate_rows, o, (rt_activation)which);
}

/* A user's activation, as the pieces of rtsim/_graph/pieces.py; the parameter counts them.
 * The values are float64: each piece's left end, then (centre, scale, coefficients) for each. */
static double look_up(const double *left_ends, int64_t pieces, double x)
{
    int64_t low = 0, high = pieces;
    while (high - low > 1) {
        int64_t middle = (low + high) / 2;
        if (x >= left_ends[middle])
            low = middle;
        else
            high = middle;
    }
    const double *piece = left_ends + pieces + low * (2 + RT_PIECE_TERMS), *terms = piece + 2;
    if (piece[1] == 0)
        return x == x ? terms[0] : x;
    double offset = (x - piece[0]) * piece[1], sum = 0;
    for (int k = RT_PIECE_TERMS - 1; k >= 0; k--)
        sum = sum * offset + terms[k];
    return sum;
}

static __attribute__((noinline)) void activate_by_table(const operands *o)
{
    for (int64_t i = 0; i < o->writes; i++)
        for (int lane = 0; lane < LANES; lane++)
            o->written[o->to[i]].lane[lane] = (real)look_up(
                (const double *)o->values, o->parameter, operand(o, 0, i)->lane[lane]);
}
