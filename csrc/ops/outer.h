/* sums += b a', over all lanes: the gradient of a layer's weights.
 * The first `parameter` rows read are a, padded to whole vectors, and the rest are b. The sums are
 * float64, and begin at the row written. Each entry of b has a line of them. */
#pragma once

#include "operands.h"

#define OUTER_VECTORS 2
#define OUTER_LINES (VECTOR_BYTES == 64 ? 8 : 5)

/* Some columns of the sums. `a` has the vectors of their entries, for each lane in turn. */
typedef struct {
    const vec *a;
    int64_t a_stride;
    const row *b;
    const int32_t *from; /* the rows of b, or NULL if they are consecutive */
    int64_t lines, length;
    double *sums;
} outer_block;

INLINE void add_lines(const outer_block *p, int vectors, int64_t first, int lines)
{
    const real *b[OUTER_LINES];
    vec sum[OUTER_LINES][OUTER_VECTORS];
    EACH_ROW(r, lines) {
        b[r] = p->b[p->from ? p->from[first + r] : first + r].lane;
        EACH_ROW(v, vectors) sum[r][v] = splat(0);
    }
    const vec *a = p->a;
    for (int lane = 0; lane < LANES; lane++, a += p->a_stride)
        EACH_ROW(r, lines) EACH_ROW(v, vectors)
            sum[r][v] = mul_add(a[v], splat(b[r][lane]), sum[r][v]);
    EACH_ROW(r, lines) EACH_ROW(v, vectors)
        add_widened((wide *)(p->sums + (first + r) * p->length + v * WIDTH), sum[r][v]);
}

/* In parts of nearly equal height, since a very short one would leave the core waiting. */
static __attribute__((noinline)) void add_block(const outer_block *shared, int64_t vectors)
{
    const outer_block p = *shared;
    int64_t first = 0;
    for (int64_t parts = (p.lines + OUTER_LINES - 1) / OUTER_LINES; parts > 0; parts--) {
        const int64_t left = p.lines - first;
        const int64_t wanted = left > (OUTER_LINES - 1) * parts ? OUTER_LINES : left / parts;
        if (vectors >= OUTER_VECTORS)
            WITH_CONSTANT(lines, wanted, OUTER_LINES, add_lines(&p, OUTER_VECTORS, first, lines));
        else
            WITH_CONSTANT(lines, wanted, OUTER_LINES, add_lines(&p, 1, first, lines));
        first += wanted;
    }
}

/* For each lane of vector t, a vector of WIDTH entries of a. Inlined, it runs out of registers. */
static __attribute__((noinline)) void turn_across(const row *rows, const int32_t *from, int t,
                                                  vec *turned)
{
    vec square[WIDTH];
    EACH_ROW(r, WIDTH) square[r] = in_register(rows[from[r]].v[t]);
    transpose(square);
    EACH_ROW(r, WIDTH) turned[(t * WIDTH + r) * OUTER_VECTORS] = square[r];
}

static __attribute__((noinline)) void outer(const operands *shared)
{
    const operands o = *shared;
    const int64_t vectors = o.parameter / WIDTH;
    vec turned[LANES * OUTER_VECTORS];
    outer_block block = {turned, OUTER_VECTORS, o.rows, o.from + o.parameter, o.reads - o.parameter,
                         o.parameter, (double *)(o.rows + o.to[0])};
    for (int64_t v = 0; v < vectors; v += OUTER_VECTORS, block.sums += OUTER_VECTORS * WIDTH) {
        for (int64_t i = v; i < v + OUTER_VECTORS && i < vectors; i++)
            EACH_VECTOR(t) turn_across(o.rows, o.from + i * WIDTH, t, turned + i - v);
        add_block(&block, vectors - v);
    }
}

/* Each lane of each row read has a sum of its own. That suits a short bias: nothing is turned. */
INLINE void accumulate(const operands *o)
{
    double *sums = (double *)(o->rows + o->to[0]);
    for (int64_t i = 0; i < o->reads; i++)
        EACH_VECTOR(t) add_widened((wide *)(sums + i * LANES + t * WIDTH), operand(o, 0, i)->v[t]);
}

/* For a single member, a is whole rows and b is single numbers. Adding them at each step would
 * take a store for each multiply-add, so they wait until there are as many as a tile has lanes.
 * Before the sums come a row that counts them, their rows of a, and a row for each entry of b. */
static void add_waiting(row *waiting, int64_t rows, int64_t lines)
{
    row *a = waiting + 1, *b = a + LANES * rows;
    const int64_t count = (int64_t)waiting->lane[0], vectors = rows * TILE;
    if (!count)
        return;
    if (count < LANES) {
        memset(a + count * rows, 0, (size_t)((LANES - count) * rows) * sizeof(row));
        for (int64_t j = 0; j < lines; j++)
            memset(b[j].lane + count, 0, (size_t)(LANES - count) * sizeof(real));
    }
    outer_block block = {(vec *)a, vectors, b, NULL, lines, rows * LANES, (double *)(b + lines)};
    for (int64_t v = 0; v < vectors; v += OUTER_VECTORS) {
        add_block(&block, vectors - v);
        block.a += OUTER_VECTORS, block.sums += OUTER_VECTORS * WIDTH;
    }
    waiting->lane[0] = 0;
}

static __attribute__((noinline)) void outer_across(const operands *shared)
{
    const operands o = *shared;
    const int64_t rows = o.parameter, lines = o.reads - rows;
    row *waiting = o.rows + o.to[0], *b = waiting + 1 + LANES * rows;
    const int64_t count = (int64_t)waiting->lane[0];
    for (int64_t i = 0; i < rows; i++)
        copy_rows(waiting + 1 + count * rows + i, o.rows + (uint32_t)o.from[i] / LANES, 1);
    UNROLL_BY_FOUR for (int64_t j = 0; j < lines; j++)
        b[j].lane[count] = ((const real *)o.rows)[o.from[rows + j]];
    if ((waiting->lane[0] = (real)(count + 1)) == LANES)
        add_waiting(waiting, rows, lines);
}
