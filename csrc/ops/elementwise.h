/* Arithmetic on rows. */
#pragma once

#include "../simd/functions.h"
#include "operands.h"

INLINE void arithmetic_rows(const operands *o, int64_t first, int count, rt_operation which)
{
    EACH_ROW(r, count) {
        const row *a = (which == RT_SCALE ? o->fixed : o->rows) + o->from[first + r];
        const row *b = operand(o, 1, first + r);
        const row *c = which == RT_MULTIPLY_ADD ? operand(o, 2, first + r) : b;
        row *y = o->written + o->to[first + r];
        EACH_VECTOR(t) y->v[t] = which == RT_ADD            ? a->v[t] + b->v[t]
                                 : which == RT_SUBTRACT     ? a->v[t] - b->v[t]
                                 : which == RT_MULTIPLY_ADD ? mul_add(a->v[t], b->v[t], c->v[t])
                                                            : a->v[t] * b->v[t];
    }
}

INLINE void arithmetic(const operands *shared, rt_operation which)
{
    const operands o = *shared;
    IN_GROUPS(arithmetic_rows, &o, which);
}

INLINE void slope_rows(const operands *o, int64_t first, int count, const real *coefficients,
                       int64_t terms)
{
    vec value[GROUP][TILE], slope[GROUP][TILE];
    EACH_ROW(r, count) EACH_VECTOR(t) {
        value[r][t] = in_register(operand(o, 0, first + r)->v[t]);
        slope[r][t] = splat(coefficients[terms - 1]);
    }
    for (int64_t k = terms - 2; k >= 0; k--)
        EACH_ROW(r, count) EACH_VECTOR(t)
            slope[r][t] = mul_add(slope[r][t], value[r][t], splat(coefficients[k]));
    EACH_ROW(r, count) EACH_VECTOR(t)
        o->written[o->to[first + r]].v[t] = slope[r][t] * operand(o, 1, first + r)->v[t];
}

/* P(value) * rate; the values are P's coefficients and the parameter counts them. */
static __attribute__((noinline)) void polynomial_slope(const operands *o)
{
    if (o->parameter == 3) { /* tanh and sigmoid: a local copy stays in registers */
        const real quadratic[] = {o->values[0], o->values[1], o->values[2]};
        IN_GROUPS(slope_rows, o, quadratic, 3);
    } else {
        IN_GROUPS(slope_rows, o, o->values, o->parameter);
    }
}

/* The letters in use in a tile, which the last row read holds, and the lanes of each. */
typedef struct {
    int count;
    int64_t letter[LANES];
    mask lanes[LANES][TILE];
} letters_in_use;

INLINE void find_letters(const operands *o, letters_in_use *found)
{
    const row *letters = o->fixed + o->from[o->reads - 1];
    found->count = 0;
    for (uint64_t rest = ALL_LANES; rest; found->count++) {
        real letter = letters->lane[__builtin_ctzll(rest)];
        found->letter[found->count] = (int64_t)letter;
        EACH_VECTOR(t) {
            found->lanes[found->count][t] = letters->v[t] == letter;
            rest &= ~tile_bits(found->lanes[found->count][t], t);
        }
    }
}

INLINE void select_rows(const operands *o, int64_t first, int count, const letters_in_use *found)
{
    vec y[GROUP][TILE];
    EACH_ROW(r, count) EACH_VECTOR(t) y[r][t] = operand(o, found->letter[0], first + r)->v[t];
    for (int k = 1; k < found->count; k++)
        EACH_ROW(r, count) EACH_VECTOR(t)
            y[r][t] = choose(found->lanes[k][t],
                             operand(o, found->letter[k], first + r)->v[t], y[r][t]);
    EACH_ROW(r, count) EACH_VECTOR(t) o->written[o->to[first + r]].v[t] = y[r][t];
}

/* Each lane takes the operand that its letter names. */
static __attribute__((noinline)) void select_by_letter(const operands *o)
{
    letters_in_use found;
    find_letters(o, &found);
    IN_GROUPS(select_rows, o, &found);
}
