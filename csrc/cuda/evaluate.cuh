/* Run the routine `function` on each row of (states, inputs), a thread for each. */
#pragma once

struct evaluation {
    int64_t count;
    const double *arguments;
    double *results;
};

enum { ARGUMENTS = function::STATES + function::INPUTS };

struct member {
    row arguments[ARGUMENTS], results[function::RESULTS];
};
REPORT_SCRATCH(member)

KERNEL evaluate(ARGUMENT launch call, ARGUMENT evaluation job, ARGUMENT function f)
{
    TAKE_TILE(member, call);
    TAKE_MEMBER(member, m, call);
    const int64_t number = (int64_t)blockIdx.x * WARP + LANE;
    if (is_cancelled(call.cancel))
        return;
    EACH(i, ARGUMENTS) m.arguments[i] = job.arguments[least(number, job.count - 1) * ARGUMENTS + i];
    f.run(tile, m.arguments, m.arguments + function::STATES, m.results, nullptr);
    if (number < job.count)
        EACH(i, function::RESULTS)
            job.results[number * function::RESULTS + i] = vec(m.results[i]).value;
}
