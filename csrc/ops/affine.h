/* y = W x + b, with ReLU applied in registers if the parameter is set.
 * W comes in panels, whose heights follow the rows read and end with 0. A panel holds its biases
 * and then its weights column by column, so the kernel reads it once, in order. */
#pragma once

#include "operands.h"

INLINE void affine_panel(const operands *o, const int32_t *to, const real *panel, int height)
{
    row *rows = o->rows, *written = o->written;
    const int32_t *from = o->from;
    vec sum[PANEL_ROWS][TILE];
    UNROLL for (int r = 0; r < height; r++) EACH_VECTOR(t) sum[r][t] = splat(panel[r]);

    for (int64_t column = 0, columns = o->reads; column < columns; column++) {
        const row *x = rows + from[column];
        panel += height;
        UNROLL for (int r = 0; r < height; r++)
            EACH_VECTOR(t) sum[r][t] = mul_add(splat(panel[r]), x->v[t], sum[r][t]);
    }

    if (o->parameter) {
        UNROLL for (int r = 0; r < height; r++)
            EACH_VECTOR(t) written[to[r]].v[t] = larger(splat(0), sum[r][t]);
    } else {
        UNROLL for (int r = 0; r < height; r++) EACH_VECTOR(t) written[to[r]].v[t] = sum[r][t];
    }
}

static __attribute__((noinline)) void affine(const operands *o)
{
    const int32_t *to = o->to;
    const real *panel = o->values;
    for (const int32_t *next = o->from + o->reads; *next; next++) {
        const int wanted = *next;
        WITH_CONSTANT(height, wanted, PANEL_ROWS, affine_panel(o, to, panel, height));
        to += *next;
        panel += *next * (o->reads + 1);
    }
}
