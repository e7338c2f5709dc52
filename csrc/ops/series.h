/* Taylor coefficients of order 1 and up.
 * A series fills consecutive rows, and the tape's rows slide by one at each order. So an index
 * always names the current coefficient, and linear operations work as they are.
 *
 * A Cauchy product needs two loads for each multiply-add. To halve that, an odd order also sums
 * the terms of the next that it already knows. The parameter is the first fixed row that carries
 * these sums. */
#pragma once

#include "operands.h"

typedef struct {
    vec now[GROUP][TILE], next[GROUP][TILE];
} cauchy_sums;

/* now = sum of a[j] b[order - j] from j = 0, and next = sum of a[j] b[order + 1 - j] from j = 1. */
INLINE void sum_two_orders(cauchy_sums *s, const row *const a[], const row *const b[], int count,
                           int64_t order, int64_t last)
{
    vec above[GROUP][TILE];
    EACH_ROW(r, count) EACH_VECTOR(t) {
        above[r][t] = b[r][order].v[t];
        s->now[r][t] = a[r][0].v[t] * above[r][t];
        s->next[r][t] = splat(0);
    }
    for (int64_t j = 1; j <= last; j++) {
        EACH_ROW(r, count) EACH_VECTOR(t) {
            vec factor = in_register(a[r][j].v[t]);
            s->next[r][t] = mul_add(factor, above[r][t], s->next[r][t]);
            above[r][t] = in_register(b[r][order - j].v[t]);
            s->now[r][t] = mul_add(factor, above[r][t], s->now[r][t]);
        }
    }
}

/* Write `scale` times the coefficient `order` of each a b. */
INLINE void convolve(const operands *o, int64_t first, int count, const row *const a[],
                     const row *const b[], int64_t order, const real *scale)
{
    row *carried = o->fixed + o->parameter + first;
    cauchy_sums s;
    if (order % 2 || order == 0) {
        sum_two_orders(&s, a, b, count, order, order);
        EACH_ROW(r, count) EACH_VECTOR(t) carried[r].v[t] = s.next[r][t];
    } else {
        EACH_ROW(r, count) EACH_VECTOR(t)
            s.now[r][t] = mul_add(a[r][order].v[t], b[r][0].v[t],
                                  mul_add(a[r][0].v[t], b[r][order].v[t], carried[r].v[t]));
    }
    EACH_ROW(r, count) EACH_VECTOR(t)
        o->written[o->to[first + r]].v[t] = scale ? s.now[r][t] * *scale : s.now[r][t];
}

INLINE void product_rows(const operands *o, int64_t first, int count, int64_t order)
{
    const row *a[GROUP], *b[GROUP];
    EACH_ROW(r, count) {
        a[r] = operand(o, 0, first + r) - order;
        b[r] = operand(o, 1, first + r) - order;
    }
    convolve(o, first, count, a, b, order, NULL);
}

static __attribute__((noinline)) void series_product(const operands *o)
{
    IN_GROUPS(product_rows, o, o->order);
}

INLINE void compose_rows(const operands *o, int64_t first, int count, int64_t order, real inverse)
{
    const row *rate[GROUP], *slope[GROUP];
    EACH_ROW(r, count) {
        row *kept = operand(o, 2, first + r);
        EACH_VECTOR(t) kept->v[t] = operand(o, 0, first + r)->v[t] * (real)order;
        rate[r] = kept - order + 1;
        slope[r] = operand(o, 1, first + r) - order;
    }
    convolve(o, first, count, rate, slope, order - 1, &inverse);
}

/* v = sigma(a), from v' = w a'. It reads a and the series of w, and keeps that of a' in a third. */
static __attribute__((noinline)) void series_compose(const operands *o)
{
    real inverse = 1 / (real)o->order;
    IN_GROUPS(compose_rows, o, o->order, inverse);
}

INLINE void quadratic_rows(const operands *o, int64_t first, int count, int64_t order, real linear,
                           real twice_square)
{
    row *carried = o->fixed + o->parameter + first;
    const row *v[GROUP];
    EACH_ROW(r, count) v[r] = operand(o, 0, first + r) - order;
    /* By symmetry, these sum half of the square. */
    cauchy_sums s;
    if (order % 2) {
        sum_two_orders(&s, v, v, count, order, order / 2);
        EACH_ROW(r, count) EACH_VECTOR(t) {
            vec middle = v[r][order / 2 + 1].v[t];
            carried[r].v[t] = mul_add(middle * 0.5, middle, s.next[r][t]);
        }
    } else {
        EACH_ROW(r, count) EACH_VECTOR(t)
            s.now[r][t] = mul_add(v[r][0].v[t], v[r][order].v[t], carried[r].v[t]);
    }
    EACH_ROW(r, count) EACH_VECTOR(t) o->written[o->to[first + r]].v[t] =
        mul_add(s.now[r][t], splat(twice_square), v[r][order].v[t] * linear);
}

/* c0 + c1 v + c2 v^2, for the coefficients in the values. */
static __attribute__((noinline)) void series_quadratic(const operands *o)
{
    real linear = o->values[1], twice_square = 2 * o->values[2];
    IN_GROUPS(quadratic_rows, o, o->order, linear, twice_square);
}
