/* Multilevel splitting in the space of a path's noise (Au and Beck, "Estimation of small failure
 * probabilities in high dimensions by subset simulation").
 * A path's score is that of its best step. Each level keeps the paths above a quantile of the
 * scores, and clones them by moves that leave the noise's distribution above it unchanged. */
#pragma once

#include "sample.h"

#define WANTED_ACCEPTANCE 0.35

typedef struct {
    const rt_sample_job *chain;
    const rt_split_job *job;
    machine transition, score;
    int64_t deviates; /* in one path: for any random start, then each step's inputs and noise */
    row *paths;       /* (chains / LANES) x moves x deviates */
    row *seeds;       /* (chains / LANES) x deviates */
    row *scores, *seed_scores;
    double *ranked;
    uint64_t draw;
    int64_t undefined;
} splitter;

/* The score of each lane's path. Steps after one that is not a number do not count. */
static void score_paths(splitter *s, const row *noise, row *best)
{
    const rt_sample_job *chain = s->chain;
    int64_t n = chain->transition->states, m = chain->transition->inputs;
    row *x = s->score.rows, *u = s->transition.rows + n;
    for (int64_t i = 0; i < n; i++) {
        fill(x + i, chain->start[i]);
        if (chain->start_std) {
            EACH_VECTOR(t) x[i].v[t] += chain->start_std[i] * noise->v[t];
            noise++;
        }
    }
    fill(best, -INFINITY);
    for (int64_t step = 0; step < chain->steps; step++) {
        copy_rows(s->transition.rows, x, n);
        for (int64_t i = 0; i < m; i++) {
            fill(u + i, chain->input[least(step, chain->input_rows - 1) * m + i]);
            if (chain->input_width) {
                EACH_VECTOR(t) u[i].v[t] += chain->input_width[i] * normal_cdf(noise->v[t]);
                noise++;
            }
        }
        run(s->transition);
        for (int64_t i = 0; i < n; i++, noise++)
            EACH_VECTOR(t) {
                vec std = output_row(s->transition, n + i)->v[t];
                x[i].v[t] = mul_add(std, noise->v[t], output_row(s->transition, i)->v[t]);
            }
        run(s->score);
        EACH_VECTOR(t) best->v[t] = larger(
            (output_row(s->score, 0)->v[t] - s->job->level) * s->job->gains[step], best->v[t]);
    }
    EACH_VECTOR(t) {
        vec last = output_row(s->score, 0)->v[t];
        s->undefined += __builtin_popcountll(lane_bits((last != last) & (best->v[t] <= 0)));
    }
}

/* One Crank-Nicolson move from `from`, kept where it scores above the floor; returns how many. */
static int move_paths(splitter *s, uint64_t member, const row *from, const row *from_score,
                      row *to, row *score, double stride, double floor)
{
    const vec keep = splat(sqrt(1 - stride * stride));
    row fresh[4];
    for (int64_t i = 0; i < s->deviates; i++) {
        if (i % 4 == 0)
            random_normals(s->chain->seed, STREAM_MOVE, s->draw + (uint64_t)i / 4, member, fresh);
        EACH_VECTOR(t) to[i].v[t] = mul_add(keep, from[i].v[t], stride * fresh[i % 4].v[t]);
    }
    score_paths(s, to, score);
    mask refused[TILE];
    int accepted = LANES;
    EACH_VECTOR(t) {
        refused[t] = score->v[t] <= floor;
        accepted -= __builtin_popcountll(lane_bits(refused[t]));
        score->v[t] = choose(refused[t], from_score->v[t], score->v[t]);
    }
    for (int64_t i = 0; i < s->deviates; i++)
        EACH_VECTOR(t) to[i].v[t] = choose(refused[t], from[i].v[t], to[i].v[t]);
    return accepted;
}

/* The value that would stand at `place` if the values were sorted; it reorders them. */
static double select_value(double *values, int64_t count, int64_t place)
{
    for (int64_t low = 0, high = count - 1; low < high;) {
        double pivot = values[place];
        int64_t i = low, j = high;
        while (i <= j) {
            while (values[i] < pivot)
                i++;
            while (pivot < values[j])
                j--;
            if (i <= j) {
                double swapped = values[i];
                values[i++] = values[j];
                values[j--] = swapped;
            }
        }
        low = j < place ? i : low;
        high = place < i ? j : high;
    }
    return values[place];
}

static int64_t count_above(const splitter *s, double floor)
{
    int64_t count = 0;
    for (int64_t k = 0; k < s->job->chains * s->job->moves; k++)
        count += ((double *)s->scores)[k] > floor;
    return count;
}

/* Share the chains evenly between the paths above the floor. */
static void choose_seeds(splitter *s, double floor, int64_t survivors)
{
    const double *scores = (double *)s->scores;
    for (int64_t k = 0, path = -1, passed = 0; k < s->job->chains; k++) {
        while (passed <= (2 * k + 1) * survivors / (2 * s->job->chains))
            passed += scores[++path] > floor;
        const row *from = s->paths + path / LANES * s->deviates;
        row *to = s->seeds + k / LANES * s->deviates;
        for (int64_t i = 0; i < s->deviates; i++)
            to[i].lane[k % LANES] = from[i].lane[path % LANES];
        ((double *)s->seed_scores)[k] = scores[path];
    }
}

/* Run every chain from its seed. The stride follows the share of moves that are accepted. */
static int run_chains(splitter *s, call *c, uint64_t first, double *stride, double floor)
{
    int64_t tiles = s->job->chains / LANES, moves = s->job->moves;
    int64_t cost = s->chain->steps * (s->chain->transition->cost + s->chain->readout->cost);
    double accepted = 0;
    for (int64_t move = 0; move < moves; move++, s->draw += (uint64_t)s->deviates / 4 + 1) {
        const row *from = move ? s->paths + (move - 1) * tiles * s->deviates : s->seeds;
        const row *from_scores = move ? s->scores + (move - 1) * tiles : s->seed_scores;
        for (int64_t index = 0; index < tiles; index++) {
            int64_t place = move * tiles + index;
            accepted += move_paths(s, first + (uint64_t)(index * LANES), from + index * s->deviates,
                                   from_scores + index, s->paths + place * s->deviates,
                                   s->scores + place, *stride, floor);
            if (poll_is_due(c, cost + 60 * s->deviates) && poll_caller(c, 0))
                return 1;
        }
    }
    accepted /= (double)(s->job->chains * moves);
    *stride = floor == floor ? fmin(*stride * exp(2 * (accepted - WANTED_ACCEPTANCE)), 1) : 0.7;
    return 0;
}

static rt_outcome split(const rt_sample_job *chain, const rt_split_job *job, int64_t first,
                        rt_split_result *result, const rt_watch *watch)
{
    int64_t n = chain->transition->states, m = chain->input_width ? chain->transition->inputs : 0;
    int64_t tiles = job->chains / LANES, paths = job->chains * job->moves;
    splitter s = {chain, job, .deviates = (chain->start_std ? n : 0) + chain->steps * (m + n)};
    call c;
    row *workspace = begin_call(&c, watch, chain->transition->rows + chain->readout->rows
                                               + tiles * (job->moves + 1) * (s.deviates + 2));
    if (!workspace)
        return RT_NO_MEMORY;
    s.transition = load_machine(chain->transition, &workspace);
    s.score = load_machine(chain->readout, &workspace);
    s.paths = take_rows(&workspace, tiles * job->moves * s.deviates);
    s.seeds = take_rows(&workspace, tiles * s.deviates);
    s.scores = take_rows(&workspace, tiles * job->moves);
    s.seed_scores = take_rows(&workspace, tiles);
    s.ranked = (double *)take_rows(&workspace, tiles * job->moves);

    /* A stride of 1 draws afresh, and a floor of NaN refuses nothing. */
    double stride = 1, floor = NAN;
    for (*result = (rt_split_result){.reached = 1, .levels = 1};; result->levels++) {
        if (run_chains(&s, &c, (uint64_t)first, &stride, floor))
            return end_call(&c, 1);
        memcpy(s.ranked, s.scores, (size_t)paths * sizeof(double));
        floor = select_value(s.ranked, paths, paths - job->chains - 1);
        /* Ties at the floor are all dropped, and the share that is left is counted. */
        int64_t survivors = count_above(&s, floor);
        if (floor > 0 || !survivors || result->reached < job->least_probability)
            break;
        result->reached *= (double)survivors / (double)paths;
        choose_seeds(&s, floor, survivors);
    }
    result->hits = count_above(&s, 0);
    result->undefined = s.undefined;
    return end_call(&c, 0);
}
