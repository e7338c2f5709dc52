/* One member of a Markov chain, whose routines are `transition` and `readout`.
 * The transition gives a mean and a std. With NOISES, it reads so many and gives the next state. */
#pragma once

#include "noise.cuh"

enum {
    STATES = transition::STATES,
    CHANNELS = transition::INPUTS - CONSTANTS - NOISES,
    VALUES = STATES + readout::RESULTS,
    DEVIATES = NOISES ? NOISES : STATES, /* in one step */
};

struct member {
    row values[VALUES];              /* the states, then the outputs */
    row u[ROOM(transition::INPUTS)]; /* the channels, the constants, and the noise */
    row results[transition::RESULTS];

    /* `deviate(i)` is called for each i in turn. */
    template <class Deviate>
    __forceinline__ void advance(const transition &next, vec *tile, Deviate deviate)
    {
        EACH(i, NOISES) u[CHANNELS + CONSTANTS + i] = deviate(i);
        next.run(tile, values, u, results, nullptr);
        EACH(i, STATES)
            values[i] = NOISES ? vec(results[i])
                               : mul_add(results[STATES + i], deviate(i), results[i]);
    }

    __forceinline__ void observe(const readout &read, vec *tile)
    {
        read.run(tile, values, u, values + STATES, nullptr);
    }
};
REPORT_SCRATCH(member)
