/* Counter-based random numbers: Philox4x32-10 (Salmon et al., "Parallel random numbers: as easy
 * as 1, 2, 3") and the Box-Muller transform. docs/sampling.md defines the stream. */
#pragma once

#include "functions.h"

typedef enum { STREAM_NOISE, STREAM_START, STREAM_INPUT, STREAM_RESAMPLE, STREAM_MOVE } stream;

/* Each 64-bit element carries one 32-bit word; its upper half is ignored. */
INLINE void philox_rounds(uint64_t key, wide_bits c[][4], int count)
{
    uint32_t key0 = (uint32_t)key, key1 = (uint32_t)(key >> 32);
    UNROLL for (int round = 0; round < 10; round++) {
        UNROLL for (int i = 0; i < count; i++) {
            wide_bits first = multiply_low_halves(c[i][0], 0xD2511F53);
            wide_bits second = multiply_low_halves(c[i][2], 0xCD9E8D57);
            c[i][0] = (second >> 32) ^ c[i][1] ^ key0;
            c[i][1] = second;
            c[i][2] = (first >> 32) ^ c[i][3] ^ key1;
            c[i][3] = first;
        }
        key0 += 0x9E3779B9;
        key1 += 0xBB67AE85;
    }
}

/* (word + 1/2) / 2^32, which is never 0. */
INLINE vec uniform(bits word)
{
#if RT_DOUBLE
    return (vec)(word | (bits)splat(0x1p20)) - (0x1p20 - 0x1p-33);
#else
    return mul_add(from_unsigned(word), splat(0x1p-32f), splat(0x1p-33f));
#endif
}

/* Turn two words into two normal deviates, of size at most sqrt(66 log 2) = 6.76. */
INLINE void box_muller(vec *first, vec *second)
{
    const int word_to_sign = 8 * sizeof(real) - 32;
    bits turn = (bits)*second;
    vec radius = square_root(logarithm(uniform((bits)*first)) * -2);
    /* Thirty bits place the angle within a quarter turn; the top two choose the quarter. */
#if RT_DOUBLE
    vec place = uniform(turn & 0x3fffffff) - 0.125;
#else
    vec place = from_signed((turn & 0x3fffffff) - 0x20000000) * 0x1p-32f;
#endif
    vec angle = place * (real)6.283185307179586477, square = angle * angle;
    vec sine = angle * SERIES(square, SINE_SERIES), cosine = SERIES(square, COSINE_SERIES);
    mask swap = (turn & 0x40000000) != 0;
    radius = (vec)((bits)radius ^ (turn << word_to_sign & SIGN_BIT));
    *first = radius * choose(swap, sine, cosine);
    *second = radius * choose(swap, cosine, sine);
}
