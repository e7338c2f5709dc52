/* y = W x + b, with ReLU applied in registers if the parameter is set.
 * W comes in panels of PANEL_ROWS rows, the last one shorter. A panel holds its biases and then
 * its weights column by column, so the kernel reads it once, in order. */
#pragma once

#include "operands.h"

INLINE void affine_panel(const operands *o, const int32_t *to, const real *panel, int height)
{
    row *rows = o->rows;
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
            EACH_VECTOR(t) rows[to[r]].v[t] = larger(splat(0), sum[r][t]);
    } else {
        UNROLL for (int r = 0; r < height; r++) EACH_VECTOR(t) rows[to[r]].v[t] = sum[r][t];
    }
}

INLINE void affine(const operands *o)
{
    int64_t done = 0;
    for (; done + PANEL_ROWS <= o->writes; done += PANEL_ROWS)
        affine_panel(o, o->to + done, o->values + done * (o->reads + 1), PANEL_ROWS);
    UNROLL for (int height = 1; height < PANEL_ROWS; height++)
        if (o->writes - done == height)
            affine_panel(o, o->to + done, o->values + done * (o->reads + 1), height);
}
