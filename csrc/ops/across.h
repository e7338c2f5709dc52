/* Operations for a single member, whose components lie across the lanes of its rows.
 * They read single numbers, at row * LANES + lane; elementwise operations work as they are. */
#pragma once

#include "operands.h"

INLINE vec load(const real *from)
{
    vec x;
    memcpy(&x, from, sizeof x);
    return x;
}

INLINE void add_column(vec sum[TILE], const real **weight, real factor)
{
    EACH_VECTOR(t) sum[t] = mul_add(load(*weight + t * WIDTH), splat(factor), sum[t]);
    *weight += LANES;
}

/* y = W x + b. For each row written, the values hold its biases and then W column by column. */
static __attribute__((noinline)) void affine_across(const operands *o)
{
    const real *x = (const real *)o->rows, *weight = o->values;
    const int32_t *from = o->from;
    for (int64_t i = 0, columns = o->reads; i < o->writes; i++) {
        /* Several partial sums, since one would wait for each multiply-add in turn. */
        vec sum[GROUP][TILE] = {{{0}}};
        EACH_VECTOR(t) sum[0][t] = load(weight + t * WIDTH);
        weight += LANES;
        int64_t column = 0;
        for (; column + GROUP <= columns; column += GROUP)
            EACH_ROW(r, GROUP) add_column(sum[r], &weight, x[from[column + r]]);
        for (; column < columns; column++)
            add_column(sum[0], &weight, x[from[column]]);
        UNROLL for (int half = GROUP / 2; half > 0; half /= 2)
            EACH_ROW(r, half) EACH_VECTOR(t) sum[r][t] += sum[r + half][t];
        EACH_VECTOR(t) o->written[o->to[i]].v[t] = sum[0][t];
    }
}

/* Fill whole rows with the numbers read. */
static __attribute__((noinline)) void gather_across(const operands *o)
{
    const real *x = (const real *)o->rows;
    for (int64_t i = 0; i < o->writes; i++) {
        EACH_VECTOR(t) {
            vec y = {0};
            UNROLL for (int k = 0; k < WIDTH; k++) y[k] = x[o->from[i * LANES + t * WIDTH + k]];
            o->written[o->to[i]].v[t] = y;
        }
    }
}
