/* Run a tape once on each of many points. */
#pragma once

#include "call.h"

static rt_outcome evaluate(const rt_tape *tape, int64_t count, const double *arguments,
                           double *results, const rt_watch *watch)
{
    call c;
    row *workspace = begin_call(&c, watch, tape->rows);
    if (!workspace)
        return RT_NO_MEMORY;
    machine m = load_machine(tape, &workspace);

    int cancelled = 0;
    for (int64_t first = 0; first < count && !cancelled; first += LANES) {
        int64_t lanes = least(LANES, count - first);
        for (int64_t lane = 0; lane < lanes; lane++)
            for (int64_t i = 0; i < tape->states + tape->inputs; i++)
                m.rows[i].lane[lane] = (real)*arguments++;
        run(m);
        for (int64_t lane = 0; lane < lanes; lane++)
            for (int64_t i = 0; i < tape->outputs; i++)
                *results++ = output_row(m, i)->lane[lane];
        if (poll_is_due(&c, tape->cost))
            cancelled = poll_caller(&c, (double)first / (double)count);
    }
    return end_call(&c, cancelled);
}
