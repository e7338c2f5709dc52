/* y = V relu(W x + b) + c for a narrow y, with the hidden layer kept in registers. It gives the
 * bits of the two affine maps in turn; the parameter counts the hidden units.
 *
 * The values are c, and then panels of as many units as the registers hold, and then of single
 * units. A panel is laid out as in affine.h, and followed by its columns of V. */
#pragma once

#include "operands.h"

#define MOST_NARROW_OUTPUTS (PANEL_ROWS - 2)

INLINE const real *add_hidden_panel(const operands *o, const real *panel, int height, int outputs,
                                    vec y[][TILE])
{
    vec hidden[PANEL_ROWS][TILE];
    EACH_ROW(r, height) EACH_VECTOR(t) hidden[r][t] = splat(panel[r]);
    panel += height;
    for (int64_t column = 0; column < o->reads; column++, panel += height) {
        const row *x = o->rows + o->from[column];
        EACH_VECTOR(t) EACH_ROW(r, height)
            hidden[r][t] = mul_add(splat(panel[r]), x->v[t], hidden[r][t]);
    }
    EACH_ROW(r, height) {
        EACH_VECTOR(t) hidden[r][t] = larger(splat(0), hidden[r][t]);
        EACH_ROW(i, outputs) EACH_VECTOR(t)
            y[i][t] = mul_add(splat(panel[r * outputs + i]), hidden[r][t], y[i][t]);
    }
    return panel + height * outputs;
}

INLINE void two_layers_onto(const operands *o, int outputs)
{
    const int height = PANEL_ROWS - outputs;
    const real *panel = o->values + outputs;
    vec y[PANEL_ROWS][TILE];
    EACH_ROW(i, outputs) EACH_VECTOR(t) y[i][t] = splat(o->values[i]);
    int64_t left = o->parameter;
    for (; left >= height; left -= height)
        panel = add_hidden_panel(o, panel, height, outputs, y);
    for (; left > 0; left--)
        panel = add_hidden_panel(o, panel, 1, outputs, y);
    EACH_ROW(i, outputs) EACH_VECTOR(t) o->written[o->to[i]].v[t] = y[i][t];
}

static __attribute__((noinline)) void two_layers(const operands *shared)
{
    const operands o = *shared;
    WITH_CONSTANT(outputs, o.writes, MOST_NARROW_OUTPUTS, two_layers_onto(&o, outputs));
}
