/* The last instruction of a Taylor tape, which gives the states their next coefficient.
 *
 * An equation is a sum of products and of linear terms. A product's first factor is a linear form
 * with a series of its own, which is extended here. All sums stay in registers, and an odd order
 * carries the known terms of the next, as in series.h; the parameter is the first row for that.
 *
 * Equations come GROUP at a time, and any that are left come singly. For a group, the counts are
 * those of its products and linear terms, and then the length of each product's form. Its rows read
 * are, for each product, the forms, the second factors and the forms' terms; then the linear terms.
 * Each is named by the place of its first number. The values are the terms' coefficients.
 *
 * This file is included once for each precision. NAMED(name) gives that precision's version of a
 * type or a function, NUMBER is its scalar, and PARTS counts the vectors in its rows. */
#define ROW NAMED(row)
#define VEC NAMED(vec)
#define MUL_ADD NAMED(mul_add)
#define EACH_SUM UNROLL for (int r = 0; r < count; r++) UNROLL for (int t = 0; t < PARTS; t++)
#define AT(rows, place) ((ROW *)((NUMBER *)(rows) + (place)))->v[t]

typedef struct {
    const int32_t *to, *from, *counts;
    const NUMBER *values;
    ROW *rows, *carried;
    const ROW *weights;
    int64_t order;
    ROW scale, largest;
} NAMED(update);

INLINE void NAMED(add_terms)(NAMED(update) * u, int32_t terms, int count, VEC sum[GROUP][PARTS])
{
    const ROW *rows = u->rows + u->order;
    for (; terms > 0; terms--, u->from += count, u->values += count)
        EACH_SUM sum[r][t] = MUL_ADD(u->values[r] - (VEC){0}, AT(rows, u->from[r]), sum[r][t]);
}

INLINE void NAMED(add_product)(NAMED(update) * u, int is_odd, int count, VEC now[GROUP][PARTS],
                               VEC next[GROUP][PARTS])
{
    ROW *first = u->rows, *last = first + u->order;
    const int32_t *factors = u->from;
    VEC form[GROUP][PARTS] = {{{0}}}, above[GROUP][PARTS];
    u->from += 2 * count;
    NAMED(add_terms)(u, *u->counts++, count, form);
    int32_t a[GROUP], b[GROUP];
    EACH_ROW(r, count) a[r] = factors[r], b[r] = factors[count + r];
    EACH_SUM {
        AT(last, a[r]) = form[r][t];
        above[r][t] = AT(last, b[r]);
        now[r][t] =
            MUL_ADD(form[r][t], AT(first, b[r]), MUL_ADD(AT(first, a[r]), above[r][t], now[r][t]));
    }
    if (!is_odd)
        return;
    for (const ROW *up = first + 1, *down = last - 1; up < last; up++, down--) {
        EACH_SUM {
            const VEC factor = NAMED(in_register)(AT(up, a[r]));
            next[r][t] = MUL_ADD(factor, above[r][t], next[r][t]);
            above[r][t] = NAMED(in_register)(AT(down, b[r]));
            now[r][t] = MUL_ADD(factor, above[r][t], now[r][t]);
        }
    }
    EACH_SUM next[r][t] = MUL_ADD(AT(last, a[r]), above[r][t], next[r][t]);
}

INLINE void NAMED(update_group)(NAMED(update) * u, int is_odd, int count)
{
    const int32_t products = u->counts[0], terms = u->counts[1];
    VEC now[GROUP][PARTS] = {{{0}}}, next[GROUP][PARTS] = {{{0}}};
    u->counts += 2;
    if (!is_odd && products)
        EACH_SUM now[r][t] = u->carried[r].v[t];
    for (int32_t left = products; left > 0; left--)
        NAMED(add_product)(u, is_odd, count, now, next);
    if (is_odd && products)
        EACH_SUM u->carried[r].v[t] = next[r][t];
    NAMED(add_terms)(u, terms, count, now);
    EACH_SUM u->rows[u->to[r] + u->order + 1].v[t] = now[r][t] *= u->scale.v[t];
    if (!is_odd)
        EACH_SUM u->largest.v[t] =
            NAMED(larger)(u->largest.v[t], NAMED(magnitude)(now[r][t]) * u->weights[r].v[t]);
    u->to += count, u->carried += count, u->weights += count;
}

/* Write `scale` times the equations' coefficient `order` as the states' next. An even order
 * returns the largest of these times its weight. */
INLINE ROW NAMED(update_states)(const rt_tape *tape, ROW *rows, const NUMBER *values, int64_t order,
                                int is_odd, ROW scale, const ROW *weights)
{
    const rt_instruction *last = tape->code + tape->length - 1;
    const int32_t *to = tape->indices + last->indices, *end = to + last->writes;
    NAMED(update) u = {to, end, end + last->reads, values, rows, rows + last->parameter, weights,
                       order, .scale = scale};
    while (u.to + GROUP <= end)
        NAMED(update_group)(&u, is_odd, GROUP);
    while (u.to < end)
        NAMED(update_group)(&u, is_odd, 1);
    return u.largest;
}

/* Horner's rule with a derivative, on the terms from `high` down to `low` of some states. */
INLINE void NAMED(add_powers)(const ROW *rows, const int32_t *series, int count, int high, int low,
                              const ROW *at, VEC value[GROUP][PARTS], VEC rate[GROUP][PARTS])
{
    for (int k = high; k >= low; k--) {
        EACH_SUM {
            rate[r][t] = MUL_ADD(rate[r][t], at->v[t], value[r][t]);
            value[r][t] = MUL_ADD(value[r][t], at->v[t], rows[series[r] + k].v[t]);
        }
    }
}

#undef ROW
#undef VEC
#undef MUL_ADD
#undef EACH_SUM
#undef AT
#undef NAMED
#undef NUMBER
#undef PARTS
