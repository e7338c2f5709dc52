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

/* Run the statement with `name` as a constant that equals `value`, from 1 to `most`. An unrolled
 * loop would do for GCC, but clang unrolls it too late to keep a kernel's sums in registers. */
#define IF_CONSTANT(k, name, value, most, ...) \
    if ((k) <= (most) && (value) == (k)) {     \
        const int name = (k);                  \
        __VA_ARGS__;                           \
    }
#define IF_ONE_OF_FOUR(k, ...)                                  \
    IF_CONSTANT(k, __VA_ARGS__) IF_CONSTANT(k + 1, __VA_ARGS__) \
    IF_CONSTANT(k + 2, __VA_ARGS__) IF_CONSTANT(k + 3, __VA_ARGS__)
#define WITH_CONSTANT(name, value, most, ...)                  \
    do {                                                       \
        _Static_assert((most) <= 12, "more cases are needed"); \
        IF_ONE_OF_FOUR(1, name, value, most, __VA_ARGS__)      \
        IF_ONE_OF_FOUR(5, name, value, most, __VA_ARGS__)      \
        IF_ONE_OF_FOUR(9, name, value, most, __VA_ARGS__)      \
    } while (0)

/* Call kernel(o, first result, how many, ...) on all results, GROUP at a time. */
#define IN_GROUPS(kernel, o, ...)                              \
    do {                                                       \
        int64_t first_ = 0;                                    \
        for (; first_ + GROUP <= (o)->writes; first_ += GROUP) \
            kernel(o, first_, GROUP, __VA_ARGS__);             \
        for (; GROUP > 1 && first_ < (o)->writes; first_++)    \
            kernel(o, first_, 1, __VA_ARGS__);                 \
    } while (0)
