/* Run a tape over one tile. */
#pragma once

#include "affine.h"
#include "elementwise.h"
#include "map.h"
#include "polynomial.h"
#ifdef RT_ROW_BYTES
#include "across.h"
#include "outer.h"
#if RT_DOUBLE
#include "series.h"
#endif
#else
#include "two_layers.h"
#endif

/* A tape with rows of its own to work in. */
typedef struct {
    const rt_tape *tape;
    row *rows;
} machine;

INLINE int64_t rows_of(const rt_tape *tape) { return tape ? tape->rows : 0; }

/* Take rows from a zeroed workspace. */
INLINE row *take_rows(row **workspace, int64_t count)
{
    *workspace += count;
    return *workspace - count;
}

static machine load_machine(const rt_tape *tape, row **workspace)
{
    machine m = {tape, take_rows(workspace, rows_of(tape))};
    for (int64_t i = 0; tape && i < tape->constants; i++)
        fill(m.rows + tape->states + tape->inputs + i, ((const real *)tape->values)[i]);
    return m;
}

INLINE const row *output_row(machine m, int64_t i) { return m.rows + m.tape->indices[i]; }

/* With an order above 0, the tape computes that Taylor coefficient; see series.h.
 * Rows from the first output on are written `shift` rows further down. */
static __attribute__((noinline)) void run_at(machine m, int64_t order, int64_t shift)
{
    const rt_tape *tape = m.tape;
    for (const rt_instruction *now = tape->code; now < tape->code + tape->length; now++) {
        const int32_t *to = tape->indices + now->indices;
        row *rows = m.rows + order, *written = *to >= *tape->indices ? rows + shift : rows;
        const operands o = {rows, written, m.rows, order, to, to + now->writes,
                            (const real *)(tape->values + now->values),
                            now->writes, now->reads, now->parameter};
        switch ((rt_operation)now->operation) {
        case RT_AFFINE: affine(&o); break;
        case RT_MAP: FUNCTION_LOOPS[now->parameter](&o); break;
        case RT_TABLE: activate_by_table(&o); break;
        case RT_ADD: arithmetic(&o, RT_ADD); break;
        case RT_SUBTRACT: arithmetic(&o, RT_SUBTRACT); break;
        case RT_MULTIPLY: arithmetic(&o, RT_MULTIPLY); break;
        case RT_MULTIPLY_ADD: arithmetic(&o, RT_MULTIPLY_ADD); break;
        case RT_SLOPE: polynomial_slope(&o); break;
        case RT_SELECT: select_by_letter(&o); break;
        case RT_POLYNOMIAL: polynomial(&o); break;
#ifdef RT_ROW_BYTES
#if RT_DOUBLE
        case RT_SCALE: arithmetic(&o, RT_SCALE); break;
        case RT_SERIES_PRODUCT: series_product(&o); break;
        case RT_SERIES_QUADRATIC: series_quadratic(&o); break;
        case RT_SERIES_COMPOSE: series_compose(&o); break;
#endif
        case RT_OUTER: outer(&o); break;
        case RT_ACCUMULATE: accumulate(&o); break;
        case RT_ACROSS_OUTER: outer_across(&o); break;
        case RT_ACROSS_AFFINE: affine_across(&o); break;
        case RT_ACROSS_GATHER: gather_across(&o); break;
#else
        case RT_TWO_LAYERS: two_layers(&o); break;
#endif
        default: break;
        }
    }
}

INLINE void run(machine m) { run_at(m, 0, 0); }
