/* Sparse polynomials, one set for each letter; the parameter counts the letters.
 * A term is a coefficient times one row or two: higher degrees arrive as shared subproducts.
 * Rows read: two for each term, then the letters. After them, for each letter and equation, come
 * the indices of its first one-row term and its first two-row term, and last the count of terms.
 * Values: the constant of each letter and equation, then the coefficient of each term. */
#pragma once

#include "elementwise.h"

static __attribute__((noinline)) void polynomial(operands o)
{
    const real *coefficients = o.values + o.parameter * o.writes;
    for (int64_t letter = 0; letter < o.parameter; letter++) {
        mask found[TILE];
        uint64_t present = find_letter(o.rows + o.from[o.reads - 1], letter, found);
        if (!present)
            continue;
        const int32_t *bounds = o.from + o.reads + 2 * letter * o.writes;
        for (int64_t i = 0; i < o.writes; i++, bounds += 2) {
            vec sum[TILE];
            EACH_VECTOR(t) sum[t] = splat(o.values[letter * o.writes + i]);
            int64_t term = bounds[0];
            for (; term < bounds[1]; term++) {
                const row *a = o.rows + o.from[2 * term];
                EACH_VECTOR(t) sum[t] = mul_add(splat(coefficients[term]), a->v[t], sum[t]);
            }
            for (; term < bounds[2]; term++) {
                const row *a = o.rows + o.from[2 * term], *b = o.rows + o.from[2 * term + 1];
                EACH_VECTOR(t) sum[t] = mul_add(coefficients[term] * a->v[t], b->v[t], sum[t]);
            }
            row *y = o.rows + o.to[i];
            if (present == ALL_LANES)
                EACH_VECTOR(t) y->v[t] = sum[t];
            else
                EACH_VECTOR(t) y->v[t] = choose(found[t], sum[t], y->v[t]);
        }
    }
}
