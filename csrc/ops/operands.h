/* What every operation receives. */
#pragma once

#include "../rtsim.h"
#include "../simd/vector.h"

typedef struct {
    row *rows;
    const int32_t *to, *from; /* the rows written and read */
    const real *values;
    int64_t writes, reads, parameter;
} operands;
