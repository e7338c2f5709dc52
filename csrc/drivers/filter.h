/* The bootstrap filter of Gordon, Salmond and Smith, "Novel approach to nonlinear/non-Gaussian
 * Bayesian state estimation". It resamples once the effective number of particles has halved.
 *
 * The descendants of different particles are nearly independent. So the variance of the log
 * likelihood is what the measurements add to the sum of those families' squared shares of the
 * weight (Chan and Lai, "A general theory of particle filters in hidden Markov models and some
 * applications"). When few families are left, each particle founds a new one. */
#pragma once

#include "sample.h"

#define FEWEST_FAMILIES 24

typedef struct {
    sampler chain;
    const rt_filter_job *job;
    int64_t tiles, columns;
    row *particles, *children, *log_weights, *weights;
    int64_t *families, *inherited; /* the members of a family are neighbours */
} cloud;

INLINE tile *particles_at(const cloud *p, int64_t index)
{
    return (tile *)(p->particles + index * rows_in_tile(p->columns));
}

INLINE int64_t lanes_at(const cloud *p, int64_t index)
{
    return least(LANES, p->job->particles - index * LANES);
}

/* Bring a tile to a step, and weigh it by that step's measurements. Returns how many were lost. */
static int move_and_weigh(cloud *p, int64_t index, int64_t step, vec *greatest)
{
    const int64_t outputs = p->chain.outputs ? p->chain.outputs : p->chain.states;
    const double *measured = p->job->measured + step * outputs;
    tile *members = particles_at(p, index);
    if (step == 0)
        start_tile(&p->chain, members, index * LANES, lanes_at(p, index));
    else
        advance_tile(&p->chain, members, step - 1);
    const uint64_t before = members->live;
    observe_tile(&p->chain, members, step);
    EACH_VECTOR(t) {
        vec log_weight = p->log_weights[index].v[t];
        for (int64_t i = 0; i < outputs; i++) {
            if (measured[i] != measured[i])
                continue;
            vec error = members->values[p->columns - outputs + i].v[t] - measured[i];
            error *= p->job->precisions[i];
            log_weight = mul_add(error * -0.5, error, log_weight);
        }
        log_weight = choose(tile_mask(members->live, t), log_weight, splat(-INFINITY));
        *greatest = larger(p->log_weights[index].v[t] = log_weight, *greatest);
    }
    return __builtin_popcountll(before & ~members->live);
}

/* Scale the weights so that the greatest is 1. Returns their sum, and that of their squares. */
static double normalise(cloud *p, double greatest, double *squares)
{
    vec sum = {0}, sum_of_squares = {0};
    for (int64_t index = 0; index < p->tiles; index++) {
        EACH_VECTOR(t) {
            const vec weight = exponential(p->log_weights[index].v[t] -= greatest);
            sum += p->weights[index].v[t] = weight;
            sum_of_squares = mul_add(weight, weight, sum_of_squares);
        }
    }
    *squares = total(sum_of_squares);
    return total(sum);
}

/* The weighted sum of (a column - centre)^power. A lost particle's values are not read. */
INLINE double weighted_sum(const cloud *p, int64_t column, double centre, int power)
{
    vec sum[TILE] = {{0}};
    for (int64_t index = 0; index < p->tiles; index++) {
        EACH_VECTOR(t) {
            const vec weight = p->weights[index].v[t];
            vec gap = particles_at(p, index)->values[column].v[t] - centre;
            gap = choose(weight > 0, gap, splat(0));
            sum[t] = mul_add(weight * gap, power == 2 ? gap : splat(1), sum[t]);
        }
    }
    UNROLL for (int t = 1; t < TILE; t++) sum[0] += sum[t];
    return total(sum[0]);
}

/* The sum of the families' squared shares of the weight. */
static double concentration(const cloud *p, double whole)
{
    const double *weights = (double *)p->weights;
    double family = weights[0], squares = family * family;
    for (int64_t k = 1; k < p->job->particles; k++) {
        family *= p->families[k] == p->families[k - 1];
        squares += weights[k] * (2 * family + weights[k]);
        family += weights[k];
    }
    return squares / (whole * whole);
}

static void found_families(cloud *p)
{
    for (int64_t k = 0; k < p->job->particles; k++)
        p->families[k] = k;
}

static void resample_particles(cloud *p, double whole, int64_t step)
{
    const int64_t count = p->job->particles, n = p->chain.states;
    const double *weights = (double *)p->weights;
    row words[4];
    random_words(p->chain.job->seed, STREAM_RESAMPLE, (uint64_t)step, 0, words);
    /* Systematic resampling, without a branch that depends on the weights: each parent marks
     * the place of its first child, and a child has the last parent that is marked so far. */
    const double rate = (double)count / whole;
    double reached = uniform((bits)words[0].v[0])[0];
    int64_t *parents = p->inherited, parent = 0;
    memset(parents, 0, (size_t)count * sizeof *parents);
    for (int64_t k = 0; k < count; k++) {
        parents[weights[k] > 0 ? least((int64_t)reached, count) : count] = k;
        reached += weights[k] * rate;
    }
    for (int64_t k = 0; k < count; k++) {
        parent = parents[k] > parent ? parents[k] : parent;
        const row *from = particles_at(p, parent / LANES)->values;
        for (int64_t i = 0; i < n; i++)
            p->children[k / LANES * n + i].lane[k % LANES] = from[i].lane[parent % LANES];
        parents[k] = p->families[parent];
    }
    p->inherited = p->families, p->families = parents;
    for (int64_t index = 0; index < p->tiles; index++) {
        copy_rows(particles_at(p, index)->values, p->children + index * n, n);
        particles_at(p, index)->live = ALL_LANES >> (LANES - lanes_at(p, index));
        fill(p->log_weights + index, 0);
        fill(p->weights + index, 1);
    }
}

static rt_outcome filter(const rt_sample_job *chain, const rt_filter_job *job,
                         const rt_watch *watch)
{
    const int64_t n = chain->transition->states, tiles = (job->particles + LANES - 1) / LANES;
    const int64_t outputs = chain->readout ? chain->readout->outputs : 0, columns = n + outputs;
    cloud p = {{.job = chain, .states = n, .outputs = outputs}, job, tiles, .columns = columns};
    call c;
    row *workspace = begin_call(&c, watch, chain->transition->rows + rows_of(chain->readout)
                                               + tiles * (rows_in_tile(columns) + n + 4) + 2);
    if (!workspace)
        return RT_NO_MEMORY;
    p.chain.transition = load_machine(chain->transition, &workspace);
    p.chain.readout = load_machine(chain->readout, &workspace);
    p.particles = take_rows(&workspace, tiles * rows_in_tile(columns));
    p.children = take_rows(&workspace, tiles * n);
    p.log_weights = take_rows(&workspace, tiles);
    p.weights = take_rows(&workspace, tiles);
    p.families = (int64_t *)take_rows(&workspace, tiles + 1);
    p.inherited = (int64_t *)workspace;
    found_families(&p);

    const double count = (double)job->particles;
    double whole = count, concentrated = 1 / count;
    for (int64_t step = 0; step <= chain->steps; step++) {
        rt_filter_report *report = job->reports + step;
        vec largest = splat(-INFINITY);
        for (int64_t index = 0; index < tiles; index++) {
            report->lost += move_and_weigh(&p, index, step, &largest);
            if (poll_is_due(&c, chain->transition->cost + 100 * columns)
                && poll_caller(&c, (double)step / (double)(chain->steps + 1)))
                return end_call(&c, 1);
        }
        double greatest = -INFINITY, squares;
        for (int lane = 0; lane < WIDTH; lane++)
            greatest = largest[lane] > greatest ? largest[lane] : greatest;
        if (greatest == -INFINITY)
            break;
        const double earlier = whole, before = concentrated;
        whole = normalise(&p, greatest, &squares);
        concentrated = concentration(&p, whole);
        report->log_weight = greatest + log(whole / earlier);
        report->variance = concentrated - before;
        report->effective = whole * whole / squares;
        double *mean = job->moments + step * 2 * columns, *variance = mean + columns;
        for (int64_t i = 0; i < columns; i++) {
            mean[i] = weighted_sum(&p, i, 0, 1) / whole;
            variance[i] = weighted_sum(&p, i, mean[i], 2) / whole;
        }
        if (report->effective >= count / 2)
            continue;
        resample_particles(&p, whole, step);
        if (concentrated * FEWEST_FAMILIES > 1)
            found_families(&p);
        concentrated = concentration(&p, whole = count);
    }
    return end_call(&c, 0);
}
