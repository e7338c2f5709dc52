/* Sample a chain. A thread keeps one member from the first step to the last, then takes another. */
#pragma once

#include "chain.cuh"
#include "moments.cuh"

/* As in rt_sample_job, for a piece of the members and of the steps. */
struct sampling {
    uint64_t seed;
    int64_t first, count, first_step, steps;
    const double *start, *start_std;
    int64_t start_stride;
    const double *input, *input_width; /* from the row of `first_step` on */
    int64_t input_rows, input_stride;
    const double *constants;
    int64_t constant_stride;
    real *paths; /* (steps + 1) x path_columns x kept */
    int64_t kept, path_columns;
    double *ends;    /* count x states, or null */
    record *records; /* warps x (steps + 1) x COLUMNS, or null */
    unsigned long long *undefined_stds;
};

enum {
    COLUMNS = VALUES + 1, /* the last is the squared norm of the state */
    HELD_STEPS = COLUMNS < WARP ? WARP / COLUMNS : 1,
    HELD_SERIES = COLUMNS < WARP ? HELD_STEPS * COLUMNS : WARP,
};

INLINE void start_member(const sampling &job, member &m, int64_t index)
{
    draws<STREAM_START> spread = {job.seed, (uint64_t)(job.first + index)};
    EACH(i, STATES) m.values[i] = job.start[index * job.start_stride + i];
    EACH(i, CONSTANTS) m.u[CHANNELS + i] = job.constants[index * job.constant_stride + i];
    if (job.start_std)
        EACH(i, STATES) m.values[i] = mul_add(job.start_std[i], spread.next(i), m.values[i]);
}

INLINE bool has_undefined_std(const member &m)
{
    mask found = false;
    EACH(i, NOISES ? 0 : STATES) {
        const vec mean = m.results[i], std = m.results[STATES + i];
        found = found | ((std != std) & (mean * 0 == 0));
    }
    return found.holds;
}

/* `holding` counts the steps that are laid aside, and `records` are this step's. */
INLINE void add_to_moments(const member &m, bool is_alive, bool is_last, series *held, int &holding,
                           record *records)
{
    double norm = 0;
    EACH(i, COLUMNS) {
        const double value = i < VALUES ? (double)vec(m.values[i]).value : norm;
        norm = i < STATES ? fma(value, value, norm) : norm;
        held[COLUMNS <= WARP ? holding * COLUMNS + i : i % WARP][LANE] = is_alive ? value : NAN;
        if (COLUMNS > WARP && (i % WARP == WARP - 1 || i == VALUES))
            tally(held, i % WARP + 1, is_alive, records + i / WARP * WARP);
    }
    if (COLUMNS <= WARP && (++holding == HELD_STEPS || is_last)) {
        tally(held, holding * COLUMNS, is_alive, records - (holding - 1) * COLUMNS);
        holding = 0;
    }
}

KERNEL sample(ARGUMENT launch call, ARGUMENT sampling job, ARGUMENT transition next,
              ARGUMENT readout observe)
{
    TAKE_TILE(member, call);
    TAKE_MEMBER(member, m, call);
    __shared__ series held[HELD_SERIES];
    const int steps = (int)job.steps;
    record *records = job.records + blockIdx.x * (job.steps + 1) * COLUMNS;

    for (int64_t first = blockIdx.x * WARP; first < job.count; first += gridDim.x * WARP) {
        const int64_t index = least(first + LANE, job.count - 1);
        const bool is_member = index == first + LANE, is_kept = first + LANE < job.kept;
        draws<STREAM_NOISE> noise = {job.seed, (uint64_t)(job.first + index)};
        draws<STREAM_INPUT> box = {noise.seed, noise.member};
        start_member(job, m, index);
        noise.seek(job.first_step * DEVIATES);
        if (CHANNELS > 0 && job.input_width)
            box.seek(job.first_step * CHANNELS);

        bool is_alive = is_member;
        for (int step = 0, holding = 0;; step++) {
            const uint64_t now = job.first_step + step;
            const double *u =
                job.input + index * job.input_stride + least(step, job.input_rows - 1) * CHANNELS;
            EACH(i, CHANNELS) m.u[i] = u[i];
            if (job.input_width)
                EACH(i, CHANNELS)
                    m.u[i] = mul_add(job.input_width[i], box.next(now * CHANNELS + i), m.u[i]);
            m.observe(observe, tile);
            vec probe = 0;
            EACH(i, VALUES) probe = mul_add(m.values[i], 0, probe);
            if (is_alive && probe.value != 0) {
                is_alive = false;
                if (step && has_undefined_std(m))
                    atomicAdd(job.undefined_stds, 1);
            }
            if (job.records)
                add_to_moments(m, is_alive, step == steps, held, holding, records + step * COLUMNS);
            if (is_kept)
                EACH(i, VALUES) if (i < job.path_columns)
                    job.paths[(step * job.path_columns + i) * job.kept + index] =
                        is_alive ? vec(m.values[i]).value : NAN;
            if (step == steps)
                break;
            if (step % STEPS_BETWEEN_POLLS == 0 && is_cancelled(call.cancel))
                return;

            m.advance(next, tile, [&](int i) { return noise.next(now * DEVIATES + i); });
        }
        if (job.ends && is_member)
            EACH(i, STATES) job.ends[index * STATES + i] = is_alive ? vec(m.values[i]).value : NAN;
    }
}
