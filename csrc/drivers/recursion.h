/* What running a recursion forward and in reverse share. It runs over a tile, or over one member
 * that lies across the lanes. */
#pragma once

#include "records.h"

typedef struct {
    const rt_recursion_job *job;
    call c;
    machine step;
    int64_t first, lanes; /* the tile's members; spare lanes repeat some */
    int64_t state_rows;
    double done;
    int cancelled;
} recursion;

INLINE int64_t rows_for(const rt_recursion_job *job, int64_t count)
{
    return job->across ? (count + LANES - 1) / LANES : count;
}

INLINE real *entry(const rt_recursion_job *job, row *rows, int64_t i, int64_t lane)
{
    return (real *)rows + (job->across ? i : i * LANES + lane);
}

INLINE real output_entry(const rt_recursion_job *job, machine m, int64_t i, int64_t lane)
{
    return job->across ? output_row(m, i / LANES)->lane[i % LANES] : output_row(m, i)->lane[lane];
}

INLINE void open_for_tile(const recursion *r, records *s, rt_records given, int64_t count)
{
    open_records(s, r->job, given, count, r->first, r->lanes);
}

INLINE void copy_outputs(row *to, machine m, int64_t first, int64_t count)
{
    const int32_t *from = m.tape->indices + first;
    for (int64_t i = 0; i < count; i++)
        copy_rows(to + i, m.rows + from[i], 1);
}

/* Kept rows lie beyond the core's caches. Fetched all at once they would stall it, so some of the
 * next step's are asked for before each instruction. */
static void run_fetching(machine m, const row *wanted, int64_t count)
{
    const char *line = (const char *)wanted, *end = (const char *)(wanted + count);
    const int64_t share = (end - line) / CACHE_LINE / (m.tape->length + !m.tape->length) + 1;
    rt_tape one = *m.tape;
    for (one.length = 1; one.code < m.tape->code + m.tape->length; one.code++) {
        for (int64_t i = 0; i < share && line < end; i++, line += CACHE_LINE)
            __builtin_prefetch(line, 0, 2);
        run((machine){&one, m.rows});
    }
}

INLINE void poll_after(recursion *r, machine m)
{
    if (poll_is_due(&r->c, m.tape->cost) && !r->cancelled)
        r->cancelled = poll_caller(&r->c, r->done);
}

INLINE int64_t kept_rows(const rt_recursion_job *job)
{
    return job->kept ? job->step->outputs - rows_for(job, job->results) : 0;
}

INLINE row *kept_at(const recursion *r, int64_t step)
{
    const int64_t tile = r->job->across ? r->first : r->first / LANES;
    return (row *)r->job->kept + (tile * r->job->steps + step) * kept_rows(r->job);
}

INLINE void run_step(recursion *r, machine m, int64_t step, int direction)
{
    const rt_recursion_job *job = r->job;
    const int64_t coming = step + direction * (job->across ? 4 : 1);
    const int64_t count = coming >= 0 && coming < job->steps ? kept_rows(job) : 0;
    if (count && !job->across) {
        run_fetching(m, kept_at(r, coming), count);
    } else {
        for (int64_t i = 0; i < count; i++)
            __builtin_prefetch(kept_at(r, coming) + i);
        run(m);
    }
    poll_after(r, m);
}

/* Go on to the next tile of the members [first, first + count); false if there is none. */
INLINE int next_tile(recursion *r, int64_t first, int64_t count)
{
    r->first = r->lanes ? r->first + r->lanes : first;
    r->lanes = least(r->job->across ? 1 : LANES, first + count - r->first);
    r->done = (double)(r->first - first) / (double)count;
    return r->lanes > 0 && !r->cancelled;
}
