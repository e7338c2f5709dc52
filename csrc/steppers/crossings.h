/* Where the first of several smooth functions turns positive, from five samples of each.
 *
 * Each function is taken to lie within a margin of the quartic through its samples, and that
 * margin comes from the quartic's last Chebyshev coefficients. A quartic lies within the hull of
 * its Bernstein coefficients, so cutting the hull from the left never passes a root. */
#pragma once

#include "../simd/vector.h"

#define SAMPLES 5
#define ROOT_2 1.4142135623730951
#define NO_CROSSING 2.0
#define MOST_CLIPS 12

static const double SAMPLE_POINTS[SAMPLES] = {0, 0.5 - ROOT_2 / 4, 0.5, 0.5 + ROOT_2 / 4, 1};

/* Between 0 and 1, no function is positive before `earliest`, and one is by `latest`. */
typedef struct {
    vec earliest, latest;
} crossing;

/* The Bernstein coefficients of the quartic plus its margin, which is zero at the start. */
typedef struct {
    vec b[SAMPLES], margin;
} envelope;

/* `doubt` is 1, or 0 for no margin. */
INLINE envelope envelope_of(const vec g[SAMPLES], vec doubt)
{
    const vec ends = g[0] + g[4], inner = g[1] + g[3], rise = g[4] - g[0];
    const vec inner_rise = (g[3] - g[1]) * ROOT_2;
    const vec c1 = (rise + inner_rise) * 0.25, c3 = (rise - inner_rise) * 0.25;
    const vec c2 = mul_add(ends, splat(0.25), g[2] * -0.5);
    const vec c4 = mul_add(g[2] - inner, splat(0.25), ends * 0.125);
    /* c5 is unseen, and lies in c3; the coefficients of a resolved function fall steadily. */
    const vec spread = magnitude(c1) + magnitude(c2) + magnitude(c3) + LEAST_NORMAL;
    const vec margin = doubt * 2 * mul_add(magnitude(c3), magnitude(c3) / spread, magnitude(c4));
    const vec middle = mul_add(ends, splat(0.5), margin);
    const vec even = middle - mul_add(c4, splat(8), 2 * c2);
    const vec odd = mul_add(c3, splat(-3.5), c1 * 0.5);
    const vec centre = middle + mul_add(c4, splat(32. / 3), c2 * (-8. / 3));
    return STRUCT(envelope){{g[0], even - odd, centre, even + odd, g[4] + margin}, margin};
}

INLINE mask may_cross(const vec b[SAMPLES])
{
    return larger(larger(larger(b[0], b[1]), larger(b[2], b[3])), b[4]) > 0;
}

/* Where the hull turns positive, if it does. */
INLINE vec hull_crossing(const vec b[SAMPLES])
{
    vec steepest = larger(larger((b[1] - b[0]) * 4, (b[2] - b[0]) * 2),
                          larger((b[3] - b[0]) * (4. / 3), b[4] - b[0]));
    vec found = choose(b[0] > 0, splat(0), smaller(-b[0] / steepest, splat(1)));
    return choose(may_cross(b), found, splat(NO_CROSSING));
}

/* Move `at` to the first root after it, and keep the coefficients of what is left of the interval.
 * Returns the lanes that have settled; in the others, `at` is still short of any root. */
INLINE mask clip_to_root(vec b[SAMPLES], vec *at)
{
    mask open = *at <= 1;
    for (int clip = 0; clip < MOST_CLIPS && lane_bits(open); clip++) {
        vec cut = choose(open, hull_crossing(b), splat(0));
        *at = choose(cut > 1, splat(NO_CROSSING), mul_add(cut, 1 - *at, *at));
        open &= (cut > DBL_EPSILON) & (cut <= 1);
        UNROLL for (int last = SAMPLES - 1; last > 0; last--)
            UNROLL for (int i = 0; i < last; i++)
                b[i] = choose(open, mul_add(cut, b[i + 1] - b[i], b[i]), b[i]);
    }
    return ~open;
}

static __attribute__((noinline)) void add_crossing(crossing *found, envelope e, mask among)
{
    vec at = choose(among, splat(0), splat(NO_CROSSING));
    const vec margin = choose(e.b[0] > 0, splat(0), e.margin);
    clip_to_root(e.b, &at);
    found->earliest = smaller(at, found->earliest);
    UNROLL for (int i = 0; i < SAMPLES; i++) e.b[i] -= 2 * margin;
    mask has_settled = clip_to_root(e.b, &at);
    found->latest = choose(has_settled, smaller(at, found->latest), found->latest);
}

/* Among `count` functions, `stride` rows apart. Each has a row for each sample, which this uses
 * up, and two rows more to work in. */
INLINE crossing first_crossing(row *samples, int64_t count, int64_t stride, vec doubt, int t)
{
    crossing found = {splat(NO_CROSSING), splat(NO_CROSSING)};
    envelope likeliest = {0};
    vec soonest = splat(NO_CROSSING), place = {0};
    for (int64_t i = 0; i < count; i++) {
        row *own = samples + i * stride;
        vec g[SAMPLES];
        UNROLL for (int k = 0; k < SAMPLES; k++) g[k] = own[k].v[t];
        const envelope e = envelope_of(g, doubt);
        own[SAMPLES].v[t] = splat(NO_CROSSING);
        if (!lane_bits(may_cross(e.b)))
            continue;
        const mask is_sooner = (own[SAMPLES].v[t] = hull_crossing(e.b)) < soonest;
        UNROLL for (int k = 0; k < SAMPLES; k++)
            likeliest.b[k] = choose(is_sooner, e.b[k], likeliest.b[k]);
        likeliest.margin = choose(is_sooner, e.margin, likeliest.margin);
        soonest = smaller(own[SAMPLES].v[t], soonest);
        place = choose(is_sooner, splat((double)i), place);
    }
    if (!lane_bits(soonest <= 1))
        return found;
    /* The likeliest function's root spares most others their search. */
    add_crossing(&found, likeliest, soonest <= 1);
    for (int64_t i = 0; i < count; i++) {
        const row *own = samples + i * stride;
        const mask is_rival = (own[SAMPLES].v[t] < found.latest) & (place != (double)i);
        if (!lane_bits(is_rival))
            continue;
        vec g[SAMPLES];
        UNROLL for (int k = 0; k < SAMPLES; k++) g[k] = own[k].v[t];
        add_crossing(&found, envelope_of(g, doubt), is_rival);
    }
    return found;
}
