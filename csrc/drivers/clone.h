/* The growth of a moment, by cloning (Del Moral, "Feynman-Kac Formulae"). Members multiply in
 * proportion to their growth, so the rare paths that carry the moment are never lost.
 * They are resampled by the growth that they expect, before their noise is drawn (Pitt and
 * Shephard, "Filtering via simulation"), so no clone is spent on a state that leads nowhere.
 * A transition that reads its noise draws that first, and is a mean without a deviation. */
#pragma once

#include "sample.h"

/* Overflow stops here, in units of the largest radius, where eighth powers are still finite. */
#define LARGEST_STATE 1e36

typedef struct {
    sampler chain;
    const rt_clone_job *job;
    row *tiles;
    row *parents; /* for each tile: the means, the deviations, and the expected size */
    row *weights;
    real unit, floor;
} population;

INLINE tile *tile_at(const population *p, int64_t index)
{
    return (tile *)(p->tiles + index * rows_in_tile(p->chain.states));
}

INLINE row *parents_at(const population *p, int64_t index)
{
    return p->parents + index * (2 * p->chain.states + 1);
}

INLINE vec squared_norm(const population *p, const tile *members, int t)
{
    vec sum = {0};
    for (int64_t i = 0; i < p->chain.states; i++) {
        vec x = members->values[i].v[t] * p->unit;
        sum = mul_add(x, x, sum);
    }
    return sum;
}

/* A member's size is (floor + |x|^2)^power. */
INLINE vec size_of(const population *p, vec square)
{
    return p->job->power == 1 ? p->floor + square : (p->floor + square) * (p->floor + square);
}

/* Weigh a tile's members by their expected growth, and add its weights before and after. */
static void weigh_tile(population *p, int64_t index, int64_t step, vec *before, vec *after)
{
    const int64_t n = p->chain.states;
    const real largest = LARGEST_STATE / p->unit;
    tile *members = tile_at(p, index);
    const machine m = p->chain.transition;
    run_transition(&p->chain, members, p->chain.job->first_step + step);
    row *parent = parents_at(p, index);
    EACH_VECTOR(t) {
        vec square = {0}, variance = {0};
        for (int64_t i = 0; i < n; i++) {
            vec std = p->chain.job->noises ? splat(0) : output_row(m, n + i)->v[t];
            vec f = (parent[i].v[t] = clamp(output_row(m, i)->v[t], -largest, largest)) * p->unit;
            vec s = (parent[n + i].v[t] = clamp(std, -largest, largest)) * p->unit;
            square += f * f + s * s;
            variance += s * s * (4 * f * f + 2 * s * s);
        }
        vec size = size_of(p, squared_norm(p, members, t)), weight = p->weights[index].v[t];
        parent[2 * n].v[t] = size_of(p, square) + variance * (real)(p->job->power - 1);
        *before += weight;
        weight = choose((weight > 0) & (size > 0), weight * (parent[2 * n].v[t] / size), splat(0));
        *after += weight;
        vec chance = step < p->job->free_steps ? splat(1) : weight;
        p->weights[index].v[t] = choose(weight > 0, chance, splat(0));
    }
}

/* Give a tile's members their noise, weigh them by how that turned out, and scale them back. */
static void move_tile(population *p, int64_t index, const row *parent, int64_t step)
{
    const rt_sample_job *chain = p->chain.job;
    const int64_t n = p->chain.states;
    tile *members = tile_at(p, index);
    copy_rows(members->values, parent, n);
    for (int64_t i = 0; i < n && !chain->noises; i++) {
        const row *drawn = deviate(chain, members, chain->first_step + step, n, i);
        EACH_VECTOR(t)
            members->values[i].v[t] = mul_add(parent[n + i].v[t], drawn->v[t], parent[i].v[t]);
    }
    EACH_VECTOR(t) {
        vec square = squared_norm(p, members, t), radius = square_root(square);
        vec shrink = clamp(radius, p->job->least_radius * p->unit, 1) / radius;
        for (int64_t i = 0; i < n; i++)
            members->values[i].v[t] *= choose(radius > 0, shrink, splat(1));
        p->weights[index].v[t] = size_of(p, square) / parent[2 * n].v[t];
    }
}

/* Systematic resampling into `chosen`; false if no member is left. */
static int resample(population *p, row *chosen, uint64_t first, int64_t step)
{
    const rt_sample_job *chain = p->chain.job;
    const double *weights = (double *)p->weights;
    int64_t count = p->job->members, rows = 2 * p->chain.states + 1, last = 0, parent = 0;
    double whole = 0;
    for (int64_t k = 0; k < count; k++) {
        whole += weights[k];
        last = weights[k] > 0 ? k : last;
    }
    if (!(whole > 0))
        return 0;
    row words[4];
    random_words(chain->seed, STREAM_RESAMPLE, (uint64_t)(chain->first_step + step), first, words);
    double offset = uniform((bits)words[0].v[0])[0], spacing = whole / (double)count;
    double reached = weights[0];
    for (int64_t k = 0; k < count; k++) {
        while (parent < last && reached < ((double)k + offset) * spacing)
            reached += weights[++parent];
        const row *from = parents_at(p, parent / LANES);
        for (int64_t i = 0; i < rows; i++)
            chosen[k / LANES * rows + i].lane[k % LANES] = from[i].lane[parent % LANES];
    }
    return 1;
}

/* `members` is a multiple of the lanes. Once all have reached zero, every factor is 0. */
static rt_outcome clone(const rt_sample_job *chain, const rt_clone_job *job, int64_t first,
                        double *states, double *growth, const rt_watch *watch)
{
    int64_t n = chain->transition->states, tiles = job->members / LANES, rows = 2 * n + 1;
    population p = {{.job = chain, .states = n}, .job = job, .unit = 1 / job->most_radius};
    p.floor = job->floor * p.unit * p.unit;
    call c;
    row *workspace =
        begin_call(&c, watch, chain->transition->rows + tiles * (rows_in_tile(n) + 2 * rows + 1));
    if (!workspace)
        return RT_NO_MEMORY;
    p.chain.transition = load_machine(chain->transition, &workspace);
    p.tiles = take_rows(&workspace, tiles * rows_in_tile(n));
    p.parents = take_rows(&workspace, tiles * rows);
    p.weights = take_rows(&workspace, tiles);
    row *chosen = workspace;
    for (int64_t k = 0; k < job->members; k++) {
        tile_at(&p, k / LANES)->first = first + k / LANES * LANES;
        for (int64_t i = 0; i < n; i++)
            tile_at(&p, k / LANES)->values[i].lane[k % LANES] = states[k * (n + 1) + i];
        ((double *)p.weights)[k] = states[k * (n + 1) + n];
    }

    memset(growth, 0, (size_t)chain->steps * sizeof *growth);
    for (int64_t step = 0; step < chain->steps; step++) {
        vec before = {0}, after = {0};
        for (int64_t index = 0; index < tiles; index++) {
            weigh_tile(&p, index, step, &before, &after);
            if (poll_is_due(&c, chain->transition->cost + 200 * n)
                && poll_caller(&c, (double)step / (double)chain->steps))
                return end_call(&c, 1);
        }
        growth[step] = total(after) == 0 ? 0 : total(after) / total(before);
        if (!resample(&p, chosen, (uint64_t)first, step))
            break;
        for (int64_t index = 0; index < tiles; index++)
            move_tile(&p, index, chosen + index * rows, step);
    }
    for (int64_t k = 0; k < job->members; k++) {
        for (int64_t i = 0; i < n; i++)
            states[k * (n + 1) + i] = tile_at(&p, k / LANES)->values[i].lane[k % LANES];
        states[k * (n + 1) + n] = ((double *)p.weights)[k];
    }
    return end_call(&c, 0);
}
