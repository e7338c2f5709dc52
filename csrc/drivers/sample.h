/* Sample x+ = mean(x, u) + std(x, u) * noise, or any x+ = f(x, u, noise).
 * A block of tiles advances one step at a time, so sums are reduced once per block and step. */
#pragma once

#include <math.h>

#include "../simd/random_rows.h"
#include "call.h"
#include "moments.h"

/* Members that advance together. One draw gives four deviates, so some wait for the next step. */
typedef struct {
    row deviates[4];
    union {
        struct {
            int64_t first;
            uint64_t live;
        };
        row padding;
    };
    row values[]; /* the states, the outputs, and then the constants */
} tile;

typedef struct {
    const rt_sample_job *job;
    rt_moments *moments;
    machine transition, readout;
    tally sums;
    int64_t states, outputs;
} sampler;

INLINE int64_t rows_in_tile(int64_t values)
{
    return (int64_t)(sizeof(tile) / sizeof(row)) + values;
}

static void start_tile(const sampler *s, tile *members, int64_t first, int64_t count)
{
    const rt_sample_job *job = s->job;
    members->first = first;
    members->live = ALL_LANES >> (LANES - count);
    for (int64_t i = 0; i < job->constants.count; i++)
        for (int64_t lane = 0; lane < count; lane++)
            members->values[s->states + s->outputs + i].lane[lane] =
                (real)job->constants.values[(first + lane) * job->constants.stride + i];
    for (int64_t i = 0; i < s->states; i++) {
        row *x = members->values + i;
        fill(x, (real)job->start[i]);
        for (int64_t lane = 0; job->start_stride && lane < count; lane++)
            x->lane[lane] = (real)job->start[(first + lane) * job->start_stride + i];
        if (!job->start_std)
            continue;
        if (i % 4 == 0)
            random_normals(job->seed, STREAM_START, (uint64_t)i / 4, (uint64_t)first,
                           members->deviates);
        EACH_VECTOR(t) x->v[t] = mul_add(splat((real)job->start_std[i]),
                                         members->deviates[i % 4].v[t], x->v[t]);
    }
}

static void load_inputs(const sampler *s, const tile *members, int64_t step, machine reader)
{
    const rt_sample_job *job = s->job;
    int64_t inputs = job->transition->inputs - job->noises - job->constants.count;
    copy_rows(reader.rows + s->states + inputs, members->values + s->states + s->outputs,
              job->constants.count);
    const double *values = job->input + least(step, job->input_rows - 1) * inputs;
    row words[4];
    for (int64_t i = 0; i < inputs; i++) {
        row *u = reader.rows + s->states + i;
        fill(u, (real)values[i]);
        if (job->input_stride)
            EACH_LANE(lane, members->live)
                u->lane[lane] =
                    (real)values[(members->first + (int64_t)lane) * job->input_stride + i];
        if (!job->input_width)
            continue;
        uint64_t index = (uint64_t)(step * inputs + i);
        if (i == 0 || index % 4 == 0)
            random_words(job->seed, STREAM_INPUT, index / 4, (uint64_t)members->first, words);
        EACH_VECTOR(t) u->v[t] = mul_add(splat((real)job->input_width[i]),
                                         uniform((bits)words[index % 4].v[t]), u->v[t]);
    }
}

/* Deviate i of a step that takes `count`; a step's deviates must be taken in order. */
INLINE const row *deviate(const rt_sample_job *job, tile *members, int64_t step, int64_t count,
                          int64_t i)
{
    uint64_t index = (uint64_t)(step * count + i);
    if (index % 4 == 0 || (i == 0 && step == job->first_step))
        random_normals(job->seed, STREAM_NOISE, index / 4, (uint64_t)members->first,
                       members->deviates);
    return members->deviates + index % 4;
}

INLINE void run_transition(const sampler *s, tile *members, int64_t step)
{
    const rt_sample_job *job = s->job;
    copy_rows(s->transition.rows, members->values, s->states);
    if (job->transition->inputs)
        load_inputs(s, members, step, s->transition);
    row *noise = s->transition.rows + s->states + job->transition->inputs - job->noises;
    for (int64_t i = 0; i < job->noises; i++)
        copy_rows(noise + i, deviate(job, members, step, job->noises, i), 1);
    run(s->transition);
}

INLINE void advance_tile(const sampler *s, tile *members, int64_t step)
{
    const rt_sample_job *job = s->job;
    run_transition(s, members, step);
    if (job->noises) {
        for (int64_t i = 0; i < s->states; i++)
            copy_rows(members->values + i, output_row(s->transition, i), 1);
        return;
    }
    for (int64_t i = 0; i < s->states; i++) {
        const row *drawn = deviate(job, members, step, s->states, i);
        const row *mean = output_row(s->transition, i);
        const row *std = output_row(s->transition, s->states + i);
        EACH_VECTOR(t) members->values[i].v[t] = mul_add(std->v[t], drawn->v[t], mean->v[t]);
    }
}

/* Among the lanes that the latest step lost. */
static void count_undefined_stds(const sampler *s, uint64_t lost)
{
    uint64_t undefined = 0;
    for (int64_t i = 0; i < s->states; i++)
        EACH_VECTOR(t) {
            vec mean = output_row(s->transition, i)->v[t];
            vec std = output_row(s->transition, s->states + i)->v[t];
            undefined |= tile_bits((std != std) & (mean * 0 == 0), t);
        }
    s->moments->undefined_stds += __builtin_popcountll(undefined & lost);
}

/* Compute the outputs, and drop the members with a state or an output that is not finite. */
static void observe_tile(const sampler *s, tile *members, int64_t step)
{
    if (s->outputs) {
        copy_rows(s->readout.rows, members->values, s->states);
        if (s->readout.tape->inputs)
            load_inputs(s, members, step, s->readout);
        run(s->readout);
        for (int64_t i = 0; i < s->outputs; i++)
            copy_rows(members->values + s->states + i, output_row(s->readout, i), 1);
    }
    vec probe[TILE] = {{0}};
    for (int64_t i = 0; i < s->states + s->outputs; i++)
        EACH_VECTOR(t) probe[t] = mul_add(members->values[i].v[t], splat(0), probe[t]);
    EACH_VECTOR(t) members->live &= ~tile_bits(probe[t] != 0, t);
}

static void store_paths(const rt_sample_job *job, const tile *members, int64_t count, int64_t step)
{
    real *paths = job->paths;
    paths += members->first * job->member_stride + step * job->step_stride;
    if (job->member_stride == 1 && count == LANES && members->live == ALL_LANES) {
        for (int64_t i = 0; i < job->path_columns; i++)
            memcpy(paths + i * job->column_stride, members->values + i, sizeof(row));
        return;
    }
    for (int64_t i = 0; i < job->path_columns; i++)
        for (int64_t lane = 0; lane < count; lane++)
            paths[lane * job->member_stride + i * job->column_stride] =
                members->live >> lane & 1 ? members->values[i].lane[lane] : (real)NAN;
}

/* Bring a tile to row `step` of the results. */
static void visit_tile(sampler *s, tile *members, int64_t first, int64_t count, int64_t step)
{
    const rt_sample_job *job = s->job;
    if (step == 0)
        start_tile(s, members, first, count);
    else if (members->live)
        advance_tile(s, members, job->first_step + step - 1);
    uint64_t before = members->live;
    if (members->live)
        observe_tile(s, members, job->first_step + step);
    if (members->live != before && step && !job->noises)
        count_undefined_stds(s, before & ~members->live);
    if (members->live && s->moments->records)
        tally_tile(&s->sums, members->values, members->live);
    if (first < job->kept)
        store_paths(job, members, least(count, job->kept - first), step);
}

static rt_outcome sample(const rt_sample_job *job, int64_t first, int64_t count,
                         rt_moments *moments, const rt_watch *watch)
{
    int64_t states = job->transition->states, outputs = job->readout ? job->readout->outputs : 0;
    int64_t tile_rows = rows_in_tile(states + outputs + job->constants.count);
    int64_t block_rows = tile_rows * ((least(job->block, count) + LANES - 1) / LANES);
    int64_t tally_rows = TALLY_ROWS_PER_COLUMN * (states + outputs + 1);
    int64_t cost = job->transition->cost + (job->readout ? job->readout->cost : 0) + 60 * states;

    call c;
    row *workspace = begin_call(
        &c, watch, job->transition->rows + rows_of(job->readout) + tally_rows + block_rows);
    if (!workspace)
        return RT_NO_MEMORY;
    sampler s = {.job = job, .moments = moments, .states = states, .outputs = outputs};
    s.transition = load_machine(job->transition, &workspace);
    s.readout = load_machine(job->readout, &workspace);
    s.sums = make_tally(take_rows(&workspace, tally_rows), states, outputs);

    for (int64_t done = 0; done < count; done += job->block) {
        int64_t block = least(job->block, count - done);
        for (int64_t step = 0; step <= job->steps; step++) {
            for (int64_t at = 0; at < block; at += LANES) {
                tile *members = (tile *)(workspace + at / LANES * tile_rows);
                visit_tile(&s, members, first + done + at, least(LANES, block - at), step);
                if (!poll_is_due(&c, cost))
                    continue;
                double share = (double)step / (double)(job->steps + 1);
                if (poll_caller(&c, ((double)done + share * (double)block) / (double)count))
                    return end_call(&c, 1);
            }
            flush_tally(&s.sums, moments->records, step);
        }
    }
    return end_call(&c, 0);
}
