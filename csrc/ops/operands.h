/* What every operation receives. */
#pragma once

#include "../rtsim.h"
#include "../simd/vector.h"

typedef struct {
    row *rows;
    row *written;  /* the same, unless the results are the slopes of a later Runge-Kutta stage */
    row *fixed;    /* the same, unless `rows` has slid to a Taylor coefficient; see series.h */
    int64_t order; /* of that coefficient */
    const int32_t *to, *from; /* the rows written and read */
    const real *values;
    int64_t writes, reads, parameter;
} operands;

/* Operand k of result i, where each result has its own. */
INLINE row *operand(const operands *o, int64_t k, int64_t i)
{
    return o->rows + o->from[k * o->writes + i];
}

/* Call kernel(o, first result, how many, ...) on all results, GROUP at a time. */
#define IN_GROUPS(kernel, o, ...)                              \
    do {                                                       \
        int64_t first_ = 0;                                    \
        for (; first_ + GROUP <= (o)->writes; first_ += GROUP) \
            kernel(o, first_, GROUP, __VA_ARGS__);             \
        for (; GROUP > 1 && first_ < (o)->writes; first_++)    \
            kernel(o, first_, 1, __VA_ARGS__);                 \
    } while (0)
