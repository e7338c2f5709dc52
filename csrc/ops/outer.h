/* sums += b a', over all lanes: the gradient of a layer's weights.
 * The first `parameter` rows read are a, and the rest are b. The sums are float64, and begin at the
 * row written. Each entry of b has a line of them, padded to whole vectors. */
#pragma once

#include "across.h"

#define OUTER_VECTORS 2
#define OUTER_LINES (VECTOR_BYTES == 64 ? 8 : 5)

INLINE int64_t padded(int64_t count) { return (count + WIDTH - 1) / WIDTH * WIDTH; }

/* For each lane, a vector of the entries of a from `first` on. */
INLINE void turn_across(const operands *o, int64_t first, int place, vec turned[][OUTER_VECTORS])
{
    const int64_t last = o->parameter - 1;
    for (int t = 0; t < TILE; t++) {
        vec square[WIDTH];
        EACH_ROW(r, WIDTH) square[r] = o->rows[o->from[first + r < last ? first + r : last]].v[t];
        transpose(square);
        EACH_ROW(r, WIDTH) turned[t * WIDTH + r][place] = square[r];
    }
}

INLINE void add_lines(const operands *o, vec turned[][OUTER_VECTORS], int vectors,
                      const int32_t *from, int lines, double *sums)
{
    const int64_t length = padded(o->parameter);
    const real *b[OUTER_LINES];
    vec sum[OUTER_LINES][OUTER_VECTORS];
    EACH_ROW(r, lines) {
        b[r] = o->rows[from[r]].lane;
        EACH_ROW(v, vectors) sum[r][v] = splat(0);
    }
    for (int lane = 0; lane < LANES; lane++)
        EACH_ROW(r, lines) EACH_ROW(v, vectors)
            sum[r][v] = mul_add(turned[lane][v], splat(b[r][lane]), sum[r][v]);
    EACH_ROW(r, lines) EACH_ROW(v, vectors) EACH_ROW(part, WIDTH / WIDE_WIDTH) {
        const vec whole = sum[r][v];
        wide *to = (wide *)(sums + r * length + v * WIDTH) + part;
        *to += widen((const real *)&whole + part * WIDE_WIDTH);
    }
}

INLINE void add_columns(const operands *o, int64_t first, int vectors)
{
    vec turned[LANES][OUTER_VECTORS];
    for (int v = 0; v < vectors; v++)
        turn_across(o, first + v * WIDTH, v, turned);
    const int32_t *from = o->from + o->parameter;
    double *sums = (double *)(o->rows + o->to[0]) + first;
    /* Blocks of nearly equal height, since a very short one would leave the core waiting. */
    int32_t left = (int32_t)(o->reads - o->parameter);
    for (int32_t blocks = (left + OUTER_LINES - 1) / OUTER_LINES; blocks > 0; blocks--) {
        const int32_t wanted = left > (OUTER_LINES - 1) * blocks ? OUTER_LINES : left / blocks;
        UNROLL for (int lines = 1; lines <= OUTER_LINES; lines++)
            if (wanted == lines)
                add_lines(o, turned, vectors, from, lines, sums);
        from += wanted, left -= wanted, sums += wanted * padded(o->parameter);
    }
}

static __attribute__((noinline)) void outer(const operands *shared)
{
    const operands o = *shared;
    int64_t first = 0;
    for (; first + WIDTH < o.parameter; first += OUTER_VECTORS * WIDTH)
        add_columns(&o, first, OUTER_VECTORS);
    if (first < o.parameter)
        add_columns(&o, first, 1);
}

/* For a single member. Here a is whole rows, and b is single numbers. */
static __attribute__((noinline)) void outer_across(const operands *shared)
{
    enum { PARTS = LANES / WIDE_WIDTH };
    const operands o = *shared;
    const real *x = (const real *)o.rows;
    for (int64_t i = 0; i < o.parameter; i++) {
        wide a[PARTS], *sums = (wide *)(o.rows + o.to[0]) + i * PARTS;
        EACH_ROW(part, PARTS) a[part] = widen(x + o.from[i] + part * WIDE_WIDTH);
        for (int64_t j = o.parameter; j < o.reads; j++, sums += o.parameter * PARTS) {
            const wide b = (double)x[o.from[j]] - (wide){0};
            EACH_ROW(part, PARTS) sums[part] = wide_mul_add(a[part], b, sums[part]);
        }
    }
}
