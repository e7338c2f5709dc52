/* Means, variances and greatest sizes over the tiles of a block at one step, in float64.
 * Sums are taken about the first live member, so that a large mean costs no variance. */
#pragma once

#include "../rtsim.h"
#include "../simd/vector.h"

#define WIDE_PARTS (LANES / WIDE_WIDTH)

typedef struct {
    wide sum, squares, shift, greatest;
} column_sums;

typedef struct {
    column_sums *columns; /* the states, the outputs, and the squared norm of the state */
    double *record;
    int64_t states, outputs, count;
} tally;

/* Workspace that holds the sums, and a record too, for one column. */
#define TALLY_ROWS_PER_COLUMN 2
_Static_assert(TALLY_ROWS_PER_COLUMN * sizeof(row) >= sizeof(column_sums) + 4 * sizeof(double),
               "a column's sums and record must fit its rows");

static tally make_tally(row *workspace, int64_t states, int64_t outputs)
{
    column_sums *columns = (column_sums *)workspace;
    return (tally){columns, (double *)(columns + states + outputs + 1), states, outputs, 0};
}

/* `keep` has all bits set in live lanes, and is NULL if all are live. */
INLINE void add_column(column_sums *column, const wide x[WIDE_PARTS], const wide_bits *keep)
{
    wide sum[2] = {column->sum}, squares[2] = {column->squares}, greatest[2] = {column->greatest};
    UNROLL for (int part = 0; part < WIDE_PARTS; part++) {
        wide value = x[part], deviation = value - column->shift;
        if (keep) {
            deviation = (wide)((wide_bits)deviation & keep[part]);
            value = (wide)((wide_bits)value & keep[part]);
        }
        greatest[part % 2] = wide_larger_size(value, greatest[part % 2]);
        sum[part % 2] += deviation;
        squares[part % 2] = wide_mul_add(deviation, deviation, squares[part % 2]);
    }
    column->sum = sum[0] + sum[1];
    column->squares = squares[0] + squares[1];
    column->greatest = wide_larger(greatest[0], greatest[1]);
}

INLINE void add_rows(tally *t, const row *rows, const wide_bits *keep)
{
    wide norm[WIDE_PARTS] = {{0}}, x[WIDE_PARTS];
    for (int64_t i = 0; i < t->states + t->outputs; i++) {
        UNROLL for (int part = 0; part < WIDE_PARTS; part++)
            x[part] = widen(rows[i].lane + part * WIDE_WIDTH);
        add_column(t->columns + i, x, keep);
        if (i < t->states)
            UNROLL for (int part = 0; part < WIDE_PARTS; part++)
                norm[part] = wide_mul_add(x[part], x[part], norm[part]);
    }
    add_column(t->columns + t->states + t->outputs, norm, keep);
}

static void start_sums(tally *t, const row *rows, int lane)
{
    wide norm = {0};
    for (int64_t i = 0; i < t->states + t->outputs; i++) {
        wide shift = (double)rows[i].lane[lane] - (wide){0};
        t->columns[i] = (column_sums){.shift = shift};
        if (i < t->states)
            norm = wide_mul_add(shift, shift, norm);
    }
    t->columns[t->states + t->outputs] = (column_sums){.shift = norm};
}

/* Add the live lanes, at least one, of a tile's states and outputs. */
static void tally_tile(tally *t, const row *rows, uint64_t live)
{
    if (t->count == 0)
        start_sums(t, rows, __builtin_ctzll(live));
    if (live == ALL_LANES) {
        t->count += LANES;
        add_rows(t, rows, NULL);
        return;
    }
    wide_bits keep[WIDE_PARTS];
    for (int lane = 0; lane < LANES; lane++)
        keep[lane / WIDE_WIDTH][lane % WIDE_WIDTH] = 0 - (live >> lane & 1);
    t->count += __builtin_popcountll(live);
    add_rows(t, rows, keep);
}

INLINE double total(wide x)
{
    double sum = 0;
    UNROLL for (int i = 0; i < WIDE_WIDTH; i++) sum += x[i];
    return sum;
}

INLINE double greatest_of(wide x)
{
    double greatest = 0;
    UNROLL for (int i = 0; i < WIDE_WIDTH; i++) greatest = x[i] > greatest ? x[i] : greatest;
    return greatest;
}

/* Merge the sums into a step's record, and empty them. */
static void flush_tally(tally *t, double *records, int64_t step)
{
    int64_t columns = t->states + t->outputs + 1;
    if (t->count == 0)
        return;
    t->record[0] = (double)t->count;
    for (int64_t i = 0; i < columns; i++) {
        double sum = total(t->columns[i].sum), offset = sum / (double)t->count;
        double spread = total(t->columns[i].squares) - sum * offset;
        t->record[1 + i] = t->columns[i].shift[0] + offset;
        t->record[1 + columns + i] = spread < 0 ? 0 : spread;
        t->record[1 + 2 * columns + i] = greatest_of(t->columns[i].greatest);
    }
    rt_merge_record(records + step * (1 + 3 * columns), t->record, columns);
    t->count = 0;
}
