/* Operations for a single member, whose components lie across the lanes of its rows.
 * They read single numbers, at row * LANES + lane; elementwise operations work as they are. */
#pragma once

#include "operands.h"

/* Rows that share each number that is read. */
#define ACROSS_ROWS (VECTOR_BYTES == 64 ? 4 / TILE : 1)

INLINE void add_column(vec sum[][TILE], int count, const real *weight, int64_t stride, real factor)
{
    EACH_ROW(i, count) EACH_VECTOR(t)
        sum[i][t] = mul_add(load(weight + i * stride + t * WIDTH), splat(factor), sum[i][t]);
}

INLINE void affine_rows_across(const operands *o, int64_t first, int count)
{
    const int64_t columns = o->reads, stride = (columns + 1) * LANES;
    const real *x = (const real *)o->rows, *weight = o->values + first * stride;
    const int32_t *from = o->from;
    /* Several partial sums, since one would wait for each multiply-add in turn. */
    vec sum[GROUP][ACROSS_ROWS][TILE];
    EACH_ROW(r, GROUP) EACH_ROW(i, count) EACH_VECTOR(t)
        sum[r][i][t] = r ? splat(0) : load(weight + i * stride + t * WIDTH);
    int64_t column = 0;
    for (; column + GROUP <= columns; column += GROUP)
        EACH_ROW(r, GROUP) add_column(sum[r], count, weight += LANES, stride, x[from[column + r]]);
    for (; column < columns; column++)
        add_column(sum[0], count, weight += LANES, stride, x[from[column]]);
    UNROLL for (int half = GROUP / 2; half > 0; half /= 2)
        EACH_ROW(r, half) EACH_ROW(i, count) EACH_VECTOR(t) sum[r][i][t] += sum[r + half][i][t];
    EACH_ROW(i, count) EACH_VECTOR(t) o->written[o->to[first + i]].v[t] = sum[0][i][t];
}

/* y = W x + b. For each row written, the values hold its biases and then W column by column. */
static __attribute__((noinline)) void affine_across(const operands *o)
{
    for (int64_t first = 0; first < o->writes; first += ACROSS_ROWS) {
        const int64_t wanted = o->writes - first < ACROSS_ROWS ? o->writes - first : ACROSS_ROWS;
        WITH_CONSTANT(count, wanted, ACROSS_ROWS, affine_rows_across(o, first, count));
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
