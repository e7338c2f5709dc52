/* Arithmetic on rows. Operand k of result i is row from[k * writes + i]. */
#pragma once

#include "../simd/functions.h"
#include "operands.h"

INLINE const row *operand(const operands *o, int64_t k, int64_t i)
{
    return o->rows + o->from[k * o->writes + i];
}

INLINE void arithmetic(const operands *o, rt_operation which)
{
    for (int64_t i = 0; i < o->writes; i++) {
        const row *a = operand(o, 0, i), *b = operand(o, 1, i);
        const row *c = which == RT_MULTIPLY_ADD ? operand(o, 2, i) : b;
        row *y = o->rows + o->to[i];
        EACH_VECTOR(t) y->v[t] = which == RT_ADD        ? a->v[t] + b->v[t]
                                 : which == RT_SUBTRACT ? a->v[t] - b->v[t]
                                 : which == RT_MULTIPLY ? a->v[t] * b->v[t]
                                                        : mul_add(a->v[t], b->v[t], c->v[t]);
    }
}

INLINE void chain_rows(const operands *o, const real *coefficients, int64_t terms)
{
    for (int64_t i = 0; i < o->writes; i++) {
        const row *value = operand(o, 0, i), *rate = operand(o, 1, i);
        vec slope[TILE];
        EACH_VECTOR(t) slope[t] = splat(coefficients[terms - 1]);
        for (int64_t k = terms - 2; k >= 0; k--)
            EACH_VECTOR(t) slope[t] = mul_add(slope[t], value->v[t], splat(coefficients[k]));
        EACH_VECTOR(t) o->rows[o->to[i]].v[t] = slope[t] * rate->v[t];
    }
}

/* P(value) * rate; the values are P's coefficients and the parameter counts them. */
INLINE void chain(const operands *o)
{
    if (o->parameter == 3) /* tanh and sigmoid: a local copy stays in registers */
        chain_rows(o, (real[]){o->values[0], o->values[1], o->values[2]}, 3);
    else
        chain_rows(o, o->values, o->parameter);
}

/* The lanes of `letters` that hold `letter`. */
INLINE uint64_t find_letter(const row *letters, int64_t letter, mask found[TILE])
{
    uint64_t set = 0;
    EACH_VECTOR(t) {
        found[t] = letters->v[t] == (real)letter;
        set |= tile_bits(found[t], t);
    }
    return set;
}

/* Each lane takes the operand that its letter names; the last row read holds the letters. */
INLINE void select_by_letter(const operands *o)
{
    for (int64_t letter = 0; letter < o->parameter; letter++) {
        mask found[TILE];
        if (!find_letter(o->rows + o->from[o->reads - 1], letter, found))
            continue;
        for (int64_t i = 0; i < o->writes; i++) {
            const row *option = operand(o, letter, i);
            row *y = o->rows + o->to[i];
            EACH_VECTOR(t) y->v[t] = choose(found[t], option->v[t], y->v[t]);
        }
    }
}
