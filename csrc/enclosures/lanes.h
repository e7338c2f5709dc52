/* One box in each lane of a vector, and the allowance for rounding of rtsim/_algebras/balls.py. */
#pragma once

#include <stdlib.h>

#include "../simd/elementary.h"
#include "enclosures.h"

#define EPSILON 0x1p-52
#define TINY 0x1p-400
#define EACH(i, count) for (int64_t i = 0; i < (count); i++)

static const vec ZERO = {0};

/* Bounds a non-negative formula with up to 2^16 + terms roundings in a row. */
INLINE vec round_up(vec size, int64_t terms)
{
    return size * (1 + (double)(65536 + terms) * EPSILON) + TINY;
}

/* NaN stays NaN. */
INLINE vec positive_part(vec x) { return larger(ZERO, x); }

static vec *zeroed_vectors(int64_t count)
{
    size_t bytes = (size_t)(count + 1) * sizeof(vec);
    vec *made = aligned_alloc(sizeof(vec), bytes);
    return made ? memset(made, 0, bytes) : NULL;
}

/* Entries `stride` apart, of which `left` remain. Lanes past the end repeat the last. */
INLINE vec load_lanes(const double *from, int64_t stride, int64_t left)
{
    vec x = ZERO;
    UNROLL for (int i = 0; i < WIDTH; i++) x[i] = from[(i < left ? i : left - 1) * stride];
    return x;
}

INLINE void store_lanes(double *to, int64_t stride, int64_t left, vec x)
{
    UNROLL for (int i = 0; i < WIDTH; i++)
        if (i < left)
            to[i * stride] = x[i];
}

/* Bounds the distance of a form from its centre. */
INLINE vec spread_of(const vec *form, int64_t symbols)
{
    vec sum = form[RT_RADIUS];
    EACH(k, symbols) sum += magnitude(form[RT_TERMS + k]);
    return round_up(sum, symbols);
}

INLINE vec size_of(const vec *form, int64_t symbols)
{
    return round_up(magnitude(form[RT_CENTRE]) + spread_of(form, symbols), 0);
}
