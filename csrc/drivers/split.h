/* Multilevel splitting in the space of a path's noise (Au and Beck, "Estimation of small failure
 * probabilities in high dimensions by subset simulation").
 * A path's score is that of its best step. Each level keeps the paths above a quantile of the
 * scores, and clones them by moves that leave the noise's distribution above it unchanged.
 *
 * That follows the score's slope, and misses a route that shows nothing until it fires. So a
 * tempered path also has a coldness, uniform from 0 to `coldest`, and below 1 its noise is divided
 * by that. Once it meets the event, its coldness is its score. Hot paths take every route, and the
 * levels cool them until the coldness is above 1, where the noise is the model's own. */
#pragma once

#include "coldness.h"
#include "sample.h"

#define WANTED_ACCEPTANCE 0.35

typedef struct {
    const rt_sample_job *chain;
    const rt_split_job *job;
    machine transition, score;
    int64_t deviates; /* in one path: any random start, then each step's inputs and noise */
    int64_t length;   /* the deviates, and then the coldness */
    row *paths;       /* (chains / LANES) x moves x length */
    row *seeds;       /* (chains / LANES) x length */
    row *scores, *seed_scores;
    double *ranked;
    level now;
    uint64_t draw;
    int64_t undefined;
} splitter;

/* Returns the deviates that follow those of the step's input. */
static const row *draw_inputs(splitter *s, int64_t step, const row *heat, const row *noise)
{
    const rt_sample_job *chain = s->chain;
    const int64_t n = chain->transition->states, m = chain->transition->inputs - chain->noises;
    row *u = s->transition.rows + n;
    for (int64_t i = 0; i < m; i++) {
        fill(u + i, chain->input[least(step, chain->input_rows - 1) * m + i]);
        if (chain->input_width) {
            EACH_VECTOR(t)
                u[i].v[t] += chain->input_width[i] * normal_cdf(heat->v[t] * noise->v[t]);
            noise++;
        }
    }
    copy_rows(s->score.rows + n, u, chain->readout->inputs);
    return noise;
}

/* The score of each lane's path. Steps after one that is not a number do not count. */
static void score_paths(splitter *s, const row *noise, row *best)
{
    const rt_sample_job *chain = s->chain;
    const int64_t n = chain->transition->states, events = chain->readout->outputs;
    row *x = s->score.rows;
    row *read = s->transition.rows + n + chain->transition->inputs - chain->noises;
    const row *coldness = noise + s->deviates;
    row heat;
    EACH_VECTOR(t) heat.v[t] = 1 / smaller(coldness->v[t], splat(1));
    for (int64_t i = 0; i < n; i++) {
        fill(x + i, chain->start[i]);
        if (chain->start_std) {
            EACH_VECTOR(t) x[i].v[t] += chain->start_std[i] * heat.v[t] * noise->v[t];
            noise++;
        }
    }
    noise = draw_inputs(s, 0, &heat, noise);
    fill(best, -INFINITY);
    for (int64_t step = 0; step < chain->steps; step++) {
        copy_rows(s->transition.rows, x, n);
        for (int64_t i = 0; i < chain->noises; i++, noise++)
            EACH_VECTOR(t) read[i].v[t] = heat.v[t] * noise->v[t];
        run(s->transition);
        for (int64_t i = 0; i < n; i++)
            copy_rows(x + i, output_row(s->transition, i), 1);
        for (int64_t i = 0; i < n && !chain->noises; i++, noise++)
            EACH_VECTOR(t) x[i].v[t] = mul_add(output_row(s->transition, n + i)->v[t],
                                               heat.v[t] * noise->v[t], x[i].v[t]);
        if (step + 1 < chain->steps || chain->readout->inputs)
            noise = draw_inputs(s, step + 1, &heat, noise);
        run(s->score);
        for (int64_t i = 0; i < events; i++)
            EACH_VECTOR(t) best->v[t] = larger(
                output_row(s->score, i)->v[t] * s->job->gains[step * events + i], best->v[t]);
    }
    EACH_VECTOR(t) {
        vec last = output_row(s->score, 0)->v[t];
        s->undefined += __builtin_popcountll(lane_bits((last != last) & (best->v[t] <= 0)));
        if (s->job->coldest)
            best->v[t] = choose(best->v[t] > 0, coldness->v[t], best->v[t]);
    }
}

static void exchange_heat(const splitter *s, row *path, row *score, const row normals[2])
{
    row *coldness = path + s->deviates, factor, squares = {0};
    for (int64_t i = 0; i < s->deviates; i++)
        EACH_VECTOR(t) squares.v[t] = mul_add(path[i].v[t], path[i].v[t], squares.v[t]);
    EACH_VECTOR(t) {
        factor.v[t] = exchanged(&s->now, s->job->coldest, (double)s->deviates, squares.v[t],
                                normals[0].v[t], normals[1].v[t], &coldness->v[t]);
        score->v[t] = choose(score->v[t] > 0, coldness->v[t], score->v[t]);
    }
    for (int64_t i = 0; i < s->deviates; i++)
        EACH_VECTOR(t) path[i].v[t] *= factor.v[t];
}

/* One Crank-Nicolson move from `from`, kept where it scores above the floor; returns how many. */
static int move_paths(splitter *s, uint64_t member, const row *from, const row *from_score,
                      row *to, row *score)
{
    const double stride = s->now.stride;
    const vec keep = splat(sqrt(1 - stride * stride));
    row fresh[4], *coldness = to + s->deviates;
    for (int64_t i = 0; i < s->deviates; i++) {
        if (i % 4 == 0)
            random_normals(s->chain->seed, STREAM_MOVE, s->draw + 1 + (uint64_t)i / 4, member,
                           fresh);
        EACH_VECTOR(t) to[i].v[t] = mul_add(keep, from[i].v[t], stride * fresh[i % 4].v[t]);
    }
    int is_first = isnan(s->now.floor);
    fill(coldness, 1);
    if (s->job->coldest) {
        random_normals(s->chain->seed, STREAM_MOVE, s->draw, member, fresh);
        EACH_VECTOR(t) coldness->v[t] =
            proposed_coldness(&s->now, s->job->coldest, from[s->deviates].v[t], fresh[0].v[t]);
    }
    score_paths(s, to, score);
    mask refused[TILE];
    int accepted = LANES;
    EACH_VECTOR(t) {
        refused[t] = score->v[t] <= s->now.floor;
        accepted -= __builtin_popcountll(lane_bits(refused[t]));
        score->v[t] = choose(refused[t], from_score->v[t], score->v[t]);
    }
    for (int64_t i = 0; i < s->length; i++)
        EACH_VECTOR(t) to[i].v[t] = choose(refused[t], from[i].v[t], to[i].v[t]);
    if (s->job->coldest && !is_first)
        exchange_heat(s, to, score, fresh + 1);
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
static void choose_seeds(splitter *s, int64_t survivors)
{
    double sum = 0, squares = 0, chains = (double)s->job->chains;
    const double *scores = (double *)s->scores;
    for (int64_t k = 0, path = -1, passed = 0; k < s->job->chains; k++) {
        while (passed <= (2 * k + 1) * survivors / (2 * s->job->chains))
            passed += scores[++path] > s->now.floor;
        const row *from = s->paths + path / LANES * s->length;
        row *to = s->seeds + k / LANES * s->length;
        for (int64_t i = 0; i < s->length; i++)
            to[i].lane[k % LANES] = from[i].lane[path % LANES];
        ((double *)s->seed_scores)[k] = scores[path];
        double coldness = to[s->deviates].lane[k % LANES];
        sum += coldness;
        squares += coldness * coldness;
    }
    s->now.coldness = sum / chains;
    s->now.coldness_spread = sqrt(fmax(squares / chains - s->now.coldness * s->now.coldness, 0));
}

/* Run every chain from its seed. The stride follows the share of moves that are accepted. */
static int run_chains(splitter *s, call *c, uint64_t first)
{
    int64_t tiles = s->job->chains / LANES, moves = s->job->moves;
    int64_t cost = s->chain->steps * (s->chain->transition->cost + s->chain->readout->cost);
    double accepted = 0;
    for (int64_t move = 0; move < moves; move++, s->draw += (uint64_t)s->deviates / 4 + 2) {
        const row *from = move ? s->paths + (move - 1) * tiles * s->length : s->seeds;
        const row *from_scores = move ? s->scores + (move - 1) * tiles : s->seed_scores;
        for (int64_t index = 0; index < tiles; index++) {
            int64_t place = move * tiles + index;
            accepted += move_paths(s, first + (uint64_t)(index * LANES), from + index * s->length,
                                   from_scores + index, s->paths + place * s->length,
                                   s->scores + place);
            if (poll_is_due(c, cost + 60 * s->deviates) && poll_caller(c, 0))
                return 1;
        }
    }
    accepted /= (double)(s->job->chains * moves);
    const double adapted = fmin(s->now.stride * exp(2 * (accepted - WANTED_ACCEPTANCE)), 1);
    s->now.stride = isnan(s->now.floor) ? 0.7 : adapted;
    return 0;
}

static rt_outcome split(const rt_sample_job *chain, const rt_split_job *job, int64_t first,
                        rt_split_result *result, const rt_watch *watch)
{
    int64_t n = chain->transition->states;
    int64_t m = chain->input_width ? chain->transition->inputs - chain->noises : 0;
    int64_t tiles = job->chains / LANES, paths = job->chains * job->moves;
    int64_t deviates = (chain->start_std ? n : 0) + (chain->readout->inputs ? m : 0)
                       + chain->steps * (m + (chain->noises ? chain->noises : n));
    /* A stride of 1 draws afresh, and a floor of NaN refuses nothing. */
    splitter s = {chain, job, .deviates = deviates, .length = deviates + 1,
                  .now = {.floor = NAN, .stride = 1}};
    call c;
    row *workspace = begin_call(&c, watch, chain->transition->rows + chain->readout->rows
                                               + tiles * (job->moves + 1) * (s.length + 2));
    if (!workspace)
        return RT_NO_MEMORY;
    s.transition = load_machine(chain->transition, &workspace);
    s.score = load_machine(chain->readout, &workspace);
    s.paths = take_rows(&workspace, tiles * job->moves * s.length);
    s.seeds = take_rows(&workspace, tiles * s.length);
    s.scores = take_rows(&workspace, tiles * job->moves);
    s.seed_scores = take_rows(&workspace, tiles);
    s.ranked = (double *)take_rows(&workspace, tiles * job->moves);

    double goal = job->coldest ? 1 : 0;
    for (*result = (rt_split_result){.reached = 1};;) {
        if (run_chains(&s, &c, (uint64_t)first))
            return end_call(&c, 1);
        memcpy(s.ranked, s.scores, (size_t)paths * sizeof(double));
        s.now.floor = select_value(s.ranked, paths, paths - job->chains - 1);
        /* Ties at the floor are all dropped, and the share that is left is counted. */
        int64_t survivors = count_above(&s, s.now.floor);
        if (s.now.floor > goal || !survivors || result->reached < job->least_probability)
            break;
        result->reached *= (double)survivors / (double)paths;
        choose_seeds(&s, survivors);
    }
    result->hits = count_above(&s, goal);
    result->undefined = s.undefined;
    return end_call(&c, 0);
}
