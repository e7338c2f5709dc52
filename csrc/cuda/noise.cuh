/* One member's part of a random stream, taken in order. */
#pragma once

#include "../simd/random.h"

template <stream WHICH> struct draws {
    uint64_t seed, member;
    vec waiting[4];

    __forceinline__ void fill(uint64_t draw)
    {
        wide_bits c[1][4] = {{member, member >> 32, draw, draw >> 32 | (uint64_t)WHICH << 24}};
        philox_rounds(seed, c, 1);
        EACH(k, 4) waiting[k] = (vec)(bits)(uint32_t)c[0][k];
        if (WHICH != STREAM_INPUT)
            EACH(k, 2) box_muller(waiting + 2 * k, waiting + 2 * k + 1);
    }

    /* A queue, since an index that varies would take the array out of the registers. */
    __forceinline__ vec pop()
    {
        const vec first = waiting[0];
        EACH(k, 3) waiting[k] = waiting[k + 1];
        return WHICH == STREAM_INPUT ? uniform((bits)first) : first;
    }

    /* Uniform for an input, and else normal. `index` must follow the one before. */
    __forceinline__ vec next(uint64_t index)
    {
        if (index % 4 == 0)
            fill(index / 4);
        return pop();
    }

    __forceinline__ void seek(uint64_t index)
    {
        if (index % 4)
            fill(index / 4);
        for (int k = 0; k < (int)(index % 4); k++)
            pop();
    }
};
