/* Elementwise functions, row by row. A row may be written over the one it is computed from. */
#pragma once

#include "kernels.h"
#include "operands.h"
#include "table.h"

#define OPERANDS_1 operand(o, 0, first + r)->v[t]
#define OPERANDS_2 OPERANDS_1, operand(o, 1, first + r)->v[t]
#define OPERANDS_3 OPERANDS_2, operand(o, 2, first + r)->v[t]

/* Each function gets a loop of its own, into which its kernel is inlined. */
#define DEFINE_LOOP(name, arity)                                                          \
    INLINE void rows_of_##name(const operands *o, int64_t first, int count, row *written) \
    {                                                                                     \
        vec y[GROUP][TILE];                                                               \
        EACH_ROW(r, count) EACH_VECTOR(t) y[r][t] = kernel_##name(OPERANDS_##arity);      \
        EACH_ROW(r, count) EACH_VECTOR(t) written[o->to[first + r]].v[t] = y[r][t];       \
    }                                                                                     \
    static INTERLEAVED void map_##name(const operands *o)                                 \
    {                                                                                     \
        IN_GROUPS(rows_of_##name, o, o->written);                                         \
    }
RT_EACH_FUNCTION(DEFINE_LOOP)

#define LIST_LOOP(name, arity) map_##name,
static void (*const FUNCTION_LOOPS[])(const operands *) = {RT_EACH_FUNCTION(LIST_LOOP)};

static __attribute__((noinline)) void activate_by_table(const operands *o)
{
    for (int64_t i = 0; i < o->writes; i++)
        for (int lane = 0; lane < LANES; lane++)
            o->written[o->to[i]].lane[lane] = (real)look_up(
                (const double *)o->values, o->parameter, operand(o, 0, i)->lane[lane]);
}
