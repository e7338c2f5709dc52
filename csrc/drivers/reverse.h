/* Reverse mode through a recursion. The states that it gave are the checkpoints: unless its inner
 * values were kept, the adjoint tape works a step out again before it pulls a cotangent back. The
 * accepted steps within a row are taken again too, by halves if they are many (Griewank, "Achieving
 * logarithmic growth of temporal and spatial complexity in reverse automatic differentiation"). */
#pragma once

#include "shares.h"

#define MOST_KEPT_STEPS 128
#define MOST_HALVINGS 32

typedef struct {
    recursion forward;
    machine adjoint;
    row *cotangent; /* the adjoint's last argument */
    row *found;     /* the cotangent of the state, and then the row's own gradients */
    double end[LANES]; /* of the step that is pulled back next */
} reversal;

INLINE position *copied_position(const recursion *r, const position *from)
{
    const int64_t rows = rows_in_position(r->state_rows);
    return memcpy((row *)from + rows, from, (size_t)rows * sizeof(row));
}

/* Each lane takes its next accepted step, unless that has been pulled back already. */
static void retake_step(reversal *v, position *at)
{
    recursion *r = &v->forward;
    uint64_t pending = 0, rejected = 0, stalled;
    for (int64_t lane = 0; lane < r->lanes; lane++)
        pending |= (uint64_t)(at->begin[lane] < v->end[lane]) << lane;
    for (; pending && !r->cancelled; rejected = pending &= ~stalled)
        pending &= ~attempt_steps(r, at, pending, rejected, &stalled);
}

static void pull_back_adaptive_step(reversal *v, const position *at)
{
    recursion *r = &v->forward;
    const rt_recursion_job *job = r->job;
    for (int64_t lane = 0; lane < r->lanes; lane++) {
        set_share(r, v->adjoint, lane, at->begin[lane], v->end[lane] - at->begin[lane]);
        v->end[lane] = at->begin[lane];
    }
    copy_rows(v->adjoint.rows, at->x, r->state_rows);
    run(v->adjoint);
    poll_after(r, v->adjoint);
    copy_outputs(v->cotangent, v->adjoint, 0, r->state_rows);
    for (int64_t i = job->across ? job->dim / LANES : job->dim; i < v->adjoint.tape->outputs; i++)
        EACH_VECTOR(t) v->found[i].v[t] += output_row(v->adjoint, i)->v[t];
}

/* The positions after `at` are free to use. */
static void pull_back_adaptive_steps(reversal *v, position *at, int64_t count)
{
    recursion *r = &v->forward;
    for (; count > MOST_KEPT_STEPS && !r->cancelled; count /= 2) {
        position *middle = copied_position(r, at);
        for (int64_t i = 0; i < count / 2; i++)
            retake_step(v, middle);
        pull_back_adaptive_steps(v, middle, count - count / 2);
    }
    if (r->cancelled)
        return;
    for (int64_t i = 1; i < count; i++)
        retake_step(v, at = copied_position(r, at));
    for (int64_t i = 0; i < count; i++)
        pull_back_adaptive_step(v, (position *)((row *)at - i * rows_in_position(r->state_rows)));
}

/* The adjoint's rows hold the row's first state and its input, and `at` its last state. */
static void pull_back_row(reversal *v, position *at, int64_t step)
{
    recursion *r = &v->forward;
    position *first = (position *)((row *)at + rows_in_position(r->state_rows));
    int64_t count = 0;
    for (int64_t lane = 0; lane < r->lanes; lane++) {
        const rt_row_report *report = report_of(r, lane, step);
        first->begin[lane] = 0, first->span[lane] = report->first_span;
        at->begin[lane] = report->last_begin, v->end[lane] = 1;
        count = report->steps > count ? report->steps : count;
    }
    copy_rows(first->x, v->adjoint.rows, r->state_rows);
    copy_rows(r->step.rows + r->state_rows, v->adjoint.rows + r->state_rows, r->step.tape->inputs);
    memset(v->found, 0, (size_t)v->adjoint.tape->outputs * sizeof(row));
    pull_back_adaptive_step(v, at);
    pull_back_adaptive_steps(v, first, count - 1);
    for (int64_t i = 0; r->job->across && i < r->job->dim; i++)
        ((real *)v->found)[i] = ((real *)v->cotangent)[i];
    if (!r->job->across)
        copy_rows(v->found, v->cotangent, r->state_rows);
}

static void run_tile_backward(reversal *v, position *at)
{
    recursion *r = &v->forward;
    const rt_recursion_job *job = r->job;
    const int64_t results = rows_for(job, job->results), outputs = v->adjoint.tape->outputs;
    const uint64_t live = job->across ? ALL_LANES : ALL_LANES >> (LANES - r->lanes);
    records states, last_states, input, cotangents, written;
    open_for_tile(r, &states, job->states, job->dim);
    open_for_tile(r, &last_states, job->reports ? job->last_states : job->states, job->dim);
    open_for_tile(r, &input, job->input, job->channels);
    open_for_tile(r, &cotangents, job->cotangents, job->results);
    open_for_tile(r, &written, job->by_row, job->row_gradients);
    for (int64_t step = job->steps - 1; step >= 0 && !r->cancelled; step--) {
        read_record(&states, step, v->adjoint.rows);
        read_record(&input, step, v->adjoint.rows + r->state_rows);
        read_record(&cotangents, step, v->cotangent);
        for (int64_t i = 0; i < results; i++)
            EACH_VECTOR(t) {
                const vec later = step < job->steps - 1 ? v->found[i].v[t] : splat(0);
                v->cotangent[i].v[t] =
                    choose(tile_mask(live, t), v->cotangent[i].v[t] + later, splat(0));
            }
        if (job->reports) {
            read_record(&last_states, step, at->x);
            pull_back_row(v, at, step);
        } else {
            if (job->kept)
                copy_rows(v->cotangent - kept_rows(job), kept_at(r, step), kept_rows(job));
            run_step(r, v->adjoint, step, -1);
            copy_outputs(v->found, v->adjoint, 0, outputs);
        }
        write_record(&written, step, (row *)entry(job, v->found, job->dim, 0), 0);
    }
    open_for_tile(r, &written, job->by_start, job->dim);
    written.length = job->dim;
    write_record(&written, 0, v->found, 1);
}

static void finish_outer_products(machine m)
{
    for (const rt_instruction *now = m.tape->code; now < m.tape->code + m.tape->length; now++)
        if (now->operation == RT_ACROSS_OUTER)
            add_waiting(m.rows + m.tape->indices[now->indices], now->parameter,
                        now->reads - now->parameter);
}

static rt_outcome run_backward(const rt_recursion_job *job, int64_t first, int64_t count,
                               double *sums, const rt_watch *watch)
{
    reversal v = {.forward = {.job = job, .state_rows = rows_for(job, job->dim)}};
    recursion *r = &v.forward;
    const rt_tape *adjoint = job->adjoint, *step = job->reports ? job->step : NULL;
    const int64_t kept = step ? least(job->max_steps, MOST_KEPT_STEPS + MOST_HALVINGS) : 0;
    const int64_t positions = (kept + 2) * rows_in_position(r->state_rows);
    row *workspace =
        begin_call(&r->c, watch, rows_of(step) + adjoint->rows + adjoint->outputs + positions);
    if (!workspace)
        return RT_NO_MEMORY;
    r->step = load_machine(step, &workspace);
    v.adjoint = load_machine(adjoint, &workspace);
    v.cotangent =
        v.adjoint.rows + adjoint->states + adjoint->inputs - rows_for(job, job->results);
    v.found = take_rows(&workspace, adjoint->outputs);
    while (next_tile(r, first, count))
        run_tile_backward(&v, (position *)workspace);
    finish_outer_products(v.adjoint);
    const row *end = v.adjoint.rows + adjoint->rows;
    for (int64_t i = 0; i < job->sums; i++)
        sums[i] = ((const double *)end)[i - job->sums];
    return end_call(&r->c, r->cancelled);
}
