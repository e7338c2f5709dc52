/* Sparse polynomials, one set for each letter; the parameter counts the letters.
 * A term is a coefficient times one row or two: higher degrees arrive as shared subproducts.
 * Equations come GROUP at a time, their terms interleaved and padded to the same number.
 * Rows read: those of the terms, then the letters. After them come each letter's offsets into
 * the rows read and the values, then for each letter and group its counts of one-row and two-row
 * terms. A group's values are its constants, then its coefficients. */
#pragma once

#include "elementwise.h"

/* `lanes` is NULL if all lanes take the result. */
INLINE void polynomial_of_letter(const operands *o, int64_t letter, const mask *lanes)
{
    const int64_t writes = o->writes, groups = (writes + GROUP - 1) / GROUP;
    const int32_t *offsets = o->from + o->reads, *to = o->to;
    const int32_t *counts = offsets + 2 * (o->parameter + letter * groups);
    const int32_t *from = o->from + offsets[2 * letter];
    const real *value = o->values + offsets[2 * letter + 1];
    row *rows = o->rows, *written = o->written;

    for (int64_t first = 0; first < writes; first += GROUP, counts += 2) {
        vec sum[GROUP][TILE];
        EACH_ROW(r, GROUP) EACH_VECTOR(t) sum[r][t] = splat(value[r]);
        value += GROUP;
        for (int32_t left = counts[0]; left; left--, value += GROUP, from += GROUP)
            EACH_ROW(r, GROUP) EACH_VECTOR(t)
                sum[r][t] = mul_add(splat(value[r]), rows[from[r]].v[t], sum[r][t]);
        for (int32_t left = counts[1]; left; left--, value += GROUP, from += 2 * GROUP)
            EACH_ROW(r, GROUP) EACH_VECTOR(t)
                sum[r][t] = mul_add(value[r] * rows[from[2 * r]].v[t], rows[from[2 * r + 1]].v[t],
                                    sum[r][t]);
        EACH_ROW(r, GROUP) {
            if (r == 0 || first + r < writes) {
                row *y = written + to[first + r];
                EACH_VECTOR(t) y->v[t] = lanes ? choose(lanes[t], sum[r][t], y->v[t]) : sum[r][t];
            }
        }
    }
}

static __attribute__((noinline)) void polynomial(const operands *o)
{
    letters_in_use found;
    found.count = 1;
    found.letter[0] = 0;
    if (o->parameter > 1)
        find_letters(o, &found);
    polynomial_of_letter(o, found.letter[0], NULL);
    for (int k = 1; k < found.count; k++)
        polynomial_of_letter(o, found.letter[k], found.lanes[k]);
}
