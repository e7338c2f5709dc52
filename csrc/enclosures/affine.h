/* Run a program in affine arithmetic. Every radius includes a bound on its form's rounding. */
#pragma once

#include "lanes.h"

/* A sum takes this many of a form's numbers at once, so forms are padded to a multiple. */
#define PANEL 4

typedef struct {
    vec *forms, *sizes;
    int64_t symbols, stride;
} values;

INLINE vec *form_at(values v, int64_t place) { return v.forms + place * v.stride; }

/* A sum of k products errs by at most k EPSILON times the sum of their sizes. */
INLINE void sum(values v, vec *out, int64_t count, const int64_t *sources, const double *weights)
{
    for (int64_t k = RT_CENTRE; k < v.stride; k += PANEL) {
        vec total[PANEL] = {0};
        EACH(j, count) {
            const vec *in = form_at(v, sources[j]) + k;
            EACH_ROW(r, PANEL) total[r] = mul_add(splat(weights[j]), in[r], total[r]);
        }
        EACH_ROW(r, PANEL) out[k + r] = total[r];
    }
    vec radius = ZERO, size = ZERO;
    EACH(j, count) {
        vec weight = splat(fabs(weights[j]));
        radius = mul_add(weight, form_at(v, sources[j])[RT_RADIUS], radius);
        size = mul_add(weight, v.sizes[sources[j]], size);
    }
    out[RT_RADIUS] = round_up(radius + (double)(count + 1) * EPSILON * size, count);
}

/* max(left z, z) lies between its chord and the parallel through zero. */
INLINE void kink(values v, vec *out, const vec *z, double left)
{
    vec spread = spread_of(z, v.symbols);
    vec high = positive_part(z[RT_CENTRE] + spread), low = positive_part(spread - z[RT_CENTRE]);
    vec share = high / (high + low);
    vec slope = left + (1 - left) * share, half_gap = (1 - left) / 2 * share * low;
    EACH(k, 1 + v.symbols) out[RT_CENTRE + k] = slope * z[RT_CENTRE + k];
    out[RT_CENTRE] += half_gap;
    vec rounding = 32 * EPSILON * (high + low);
    out[RT_RADIUS] = round_up(magnitude(slope) * z[RT_RADIUS] + half_gap + rounding, 0);
}

/* The value times a gate that its coordinate places between low and high, unless z is surely past
 * the zone. Returns the lanes whose box holds the gate's true place. */
INLINE mask gate(values v, vec *out, const int64_t *sources, const double *numbers, vec reach)
{
    const vec *value = form_at(v, sources[0]), *place = form_at(v, sources[1]);
    const vec *z = form_at(v, sources[2]);
    double middle = (numbers[1] + numbers[0]) / 2, width = (numbers[1] - numbers[0]) / 2;
    vec zone = round_up(spread_of(z, v.symbols) + numbers[2] * reach, 0);
    mask is_decided = magnitude(z[RT_CENTRE]) > zone;
    vec side = with_sign_of(splat(1), z[RT_CENTRE]);
    vec half = v.symbols ? place[RT_TERMS + sources[1]] : ZERO;
    vec opening = middle + width * choose(is_decided, side, place[RT_CENTRE]);
    vec swing = choose(is_decided, ZERO, width * half);

    EACH(k, 1 + v.symbols) out[RT_CENTRE + k] = opening * value[RT_CENTRE + k];
    if (v.symbols)
        out[RT_TERMS + sources[1]] += swing * value[RT_CENTRE];
    vec rounding = 16 * EPSILON * fmax(fabs(numbers[0]), fabs(numbers[1])) * v.sizes[sources[0]];
    vec radius = magnitude(opening) * value[RT_RADIUS]
                 + magnitude(swing) * spread_of(value, v.symbols);
    out[RT_RADIUS] = round_up(radius + rounding, 0);
    return ~is_decided | (side * place[RT_CENTRE] + half >= 1);
}

/* The coordinates are in place. `in_order` counts up from zero. */
INLINE mask run(const rt_program *p, values v, const double *basis, const int64_t *in_order,
                double widening)
{
    int64_t place = p->sides;
    vec reach = ZERO;
    for (int64_t i = 0; i < p->states; i++, place++) {
        sum(v, form_at(v, place), p->states, in_order, basis + i * p->states);
        v.sizes[place] = size_of(form_at(v, place), v.symbols);
        reach = larger(reach, v.sizes[place]);
    }
    mask needed = ZERO == ZERO;
    for (int64_t step = 0; step < p->steps; step++, place++) {
        vec *out = form_at(v, place);
        const int64_t *sources = p->sources + p->starts[step];
        const double *numbers = p->numbers + p->starts[step];
        if (p->kinds[step] == RT_SUM)
            sum(v, out, p->starts[step + 1] - p->starts[step], sources, numbers);
        else if (p->kinds[step] == RT_KINK)
            kink(v, out, form_at(v, sources[0]), numbers[0]);
        else
            needed &= gate(v, out, sources, numbers, widening * reach);
        v.sizes[place] = size_of(out, v.symbols);
    }
    return needed;
}

static int enclose(const rt_program *p, const double *basis, double widening, int64_t boxes,
                   const double *centre, const double *half, double *forms, uint8_t *needed)
{
    int64_t symbols = half ? p->sides : 0, count = p->sides + p->states + p->steps;
    int64_t stride = RT_CENTRE + (symbols / PANEL + 1) * PANEL, length = RT_TERMS + symbols;
    vec *memory = zeroed_vectors(count * (stride + 1) + p->states);
    if (!memory)
        return 0;
    values v = {memory, memory + count * stride, symbols, stride};
    int64_t *in_order = (int64_t *)(v.sizes + count);
    EACH(i, p->states) in_order[i] = i;

    for (int64_t box = 0, left = boxes; left > 0; box += WIDTH, left -= WIDTH) {
        EACH(k, p->sides) {
            vec *form = form_at(v, k);
            form[RT_CENTRE] = load_lanes(centre + box * p->sides + k, p->sides, left);
            if (half)
                form[RT_TERMS + k] = load_lanes(half + box * p->sides + k, p->sides, left);
            v.sizes[k] = size_of(form, symbols);
        }
        mask holds = run(p, v, basis, in_order, widening);
        EACH(lane, left < WIDTH ? left : WIDTH) needed[box + lane] = holds[lane] != 0;
        EACH(i, p->results) EACH(k, length) {
            double *to = forms + (box * p->results + i) * length + k;
            store_lanes(to, p->results * length, left, form_at(v, p->result_places[i])[k]);
        }
    }
    free(memory);
    return 1;
}
