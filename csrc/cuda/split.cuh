/* One level of the splitting of drivers/split.h, for many runs at once and with the same draws.
 * A thread runs one chain, whose read-outs are the margins. */
#pragma once

#include "../drivers/coldness.h"
#include "chain.cuh"

struct run {
    level now;
    int64_t first_member, place; /* its place among the runs of the level before */
};

/* A run's paths lie in tiles, each of which is (deviates + 1) x WARP. The last is the coldness. */
struct splitting {
    uint64_t seed, first_draw;
    int64_t steps, deviates, chains, moves;
    double coldest;
    const double *start, *start_std, *input, *input_width;
    int64_t input_rows;
    const double *gains;
    const run *runs;
    const int64_t *seeds;      /* runs x chains: a path of the level before */
    const double *seed_scores; /* the same shape */
    const vec *earlier;
    vec *paths;
    double *scores, *coldnesses;   /* runs x moves x chains */
    int64_t *accepted, *undefined; /* runs x chains */
};

enum { EVENTS = readout::RESULTS };

/* The Crank-Nicolson move of a path, which is written as it is drawn. */
struct proposal {
    draws<STREAM_MOVE> fresh;
    uint64_t index;
    const vec *from;
    vec *to, keep, stride;

    __forceinline__ vec next()
    {
        const vec before = from ? *from : splat(0);
        const vec moved = *to = mul_add(keep, before, stride * fresh.next(index++));
        from = from ? from + WARP : from, to += WARP;
        return moved;
    }
};

KERNEL split(ARGUMENT launch call, ARGUMENT splitting job, ARGUMENT transition next,
             ARGUMENT readout margins)
{
    TAKE_TILE(member, call);
    TAKE_MEMBER(member, m, call);
    const int64_t thread = (int64_t)blockIdx.x * WARP + LANE, number = thread / job.chains;
    const int64_t chain = thread % job.chains, paths = job.chains * job.moves;
    const level now = job.runs[number].now;
    const bool is_first = isnan(now.floor);
    const int64_t last = job.deviates * WARP;
    auto offset = [&](int64_t path) { return path / WARP * (last + WARP) + path % WARP; };

    const int64_t first_earlier = job.runs[number].place * paths;
    const vec *from = is_first ? nullptr : job.earlier + offset(first_earlier + job.seeds[thread]);
    vec from_score = is_first ? 0 : job.seed_scores[thread];
    int64_t accepted = 0, undefined = 0;
    for (int64_t move = 0; move < job.moves; move++) {
        const uint64_t draw = job.first_draw + move * (job.deviates / 4 + 2);
        const int64_t path = number * paths + move * job.chains + chain;
        vec *to = job.paths + offset(path), coldness = 1, score = -INFINITY;
        draws<STREAM_MOVE> walk = {job.seed, (uint64_t)(job.runs[number].first_member + chain)};
        proposal noise = {walk, 4 * (draw + 1), from, to, sqrt(1 - now.stride * now.stride),
                          now.stride};
        if (job.coldest) {
            walk.fill(draw);
            coldness = proposed_coldness(&now, job.coldest, from ? from[last] : 0, walk.waiting[0]);
        }
        to[last] = coldness;

        const vec heat = 1 / smaller(coldness, 1);
        auto draw_inputs = [&](int64_t step) {
            EACH(i, CHANNELS) m.u[i] = job.input[least(step, job.input_rows - 1) * CHANNELS + i];
            if (job.input_width)
                EACH(i, CHANNELS)
                    m.u[i] = m.u[i] + job.input_width[i] * normal_cdf(heat * noise.next());
        };
        row *x = m.values, *margin = x + STATES;
        EACH(i, STATES) x[i] = job.start[i];
        if (job.start_std)
            EACH(i, STATES) x[i] = x[i] + job.start_std[i] * heat * noise.next();
        draw_inputs(0);
        for (int64_t step = 0; step < job.steps; step++) {
            if (step % STEPS_BETWEEN_POLLS == 0 && is_cancelled(call.cancel))
                return;
            m.advance(next, tile, [&](int) { return heat * noise.next(); });
            if (step + 1 < job.steps || readout::INPUTS > 0)
                draw_inputs(step + 1);
            m.observe(margins, tile);
            EACH(i, EVENTS) score = larger(margin[i] * job.gains[step * EVENTS + i], score);
        }
        undefined += ((margin[0] != margin[0]) & (score <= 0)).holds;
        score = choose((job.coldest != 0) & (score > 0), coldness, score);

        if (score <= now.floor) {
            score = from_score;
            for (int64_t at = 0; at <= last; at += WARP)
                to[at] = from[at];
        } else {
            accepted++;
        }
        if (job.coldest && !is_first) {
            vec squares = 0;
            for (int64_t at = 0; at < last; at += WARP)
                squares = mul_add(to[at], to[at], squares);
            const vec factor = exchanged(&now, job.coldest, (double)job.deviates, squares,
                                         walk.waiting[1], walk.waiting[2], to + last);
            score = choose(score > 0, to[last], score);
            for (int64_t at = 0; at < last; at += WARP)
                to[at] *= factor;
        }
        job.scores[path] = score.value, job.coldnesses[path] = to[last].value;
        from = to, from_score = score;
    }
    job.accepted[thread] = accepted, job.undefined[thread] = undefined;
}
