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

/* Four 32-bit words for each member of the tile that begins with `member`. */
static void random_words(uint64_t seed, stream which, uint64_t draw, uint64_t member,
                         row words[4])
{
    enum { PARTS = WIDTH / WIDE_WIDTH, BATCH = VECTOR_BYTES == 64 ? TILE / PARTS : 1 };
    wide_bits offsets;
    UNROLL for (int i = 0; i < WIDE_WIDTH; i++) offsets[i] = (uint64_t)(i * PARTS);

    for (int first = 0; first < TILE; first += BATCH) {
        wide_bits c[BATCH * PARTS][4];
        UNROLL for (int i = 0; i < BATCH * PARTS; i++) {
            c[i][0] = offsets + (member + (uint64_t)((first + i / PARTS) * WIDTH + i % PARTS));
            c[i][1] = c[i][0] >> 32;
            c[i][2] = (wide_bits){0} + draw;
            c[i][3] = (wide_bits){0} + (draw >> 32 | (uint64_t)which << 24);
        }
        philox_rounds(seed, c, BATCH * PARTS);
        UNROLL for (int t = 0; t < BATCH; t++) {
            UNROLL for (int k = 0; k < 4; k++) {
                wide_bits word = c[t * PARTS][k] & UINT32_MAX;
                words[k].v[first + t] =
                    (vec)(RT_DOUBLE ? word : word | c[t * PARTS + PARTS - 1][k] << 32);
            }
        }
    }
}

/* (word + 1/2) / 2^32, which is never 0. */
INLINE vec uniform(bits word)
{
#if RT_DOUBLE
    return (vec)(word | (bits)splat(0x1p20)) - (0x1p20 - 0x1p-33);
#else
    return mul_add(__builtin_convertvector(word, vec), splat(0x1p-32f), splat(0x1p-33f));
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
    vec place = __builtin_convertvector((mask)(turn & 0x3fffffff) - 0x20000000, vec) * 0x1p-32f;
#endif
    vec angle = place * (real)6.283185307179586477, square = angle * angle;
    vec sine = angle * SERIES(square, SINE_SERIES), cosine = SERIES(square, COSINE_SERIES);
    mask swap = (turn & 0x40000000) != 0;
    radius = (vec)((bits)radius ^ (turn << word_to_sign & SIGN_BIT));
    *first = radius * choose(swap, sine, cosine);
    *second = radius * choose(swap, cosine, sine);
}

static INTERLEAVED void random_normals(uint64_t seed, stream which, uint64_t draw, uint64_t member,
                                       row normals[4])
{
    random_words(seed, which, draw, member, normals);
    for (int k = 0; k < 4; k += 2)
        EACH_VECTOR(t) box_muller(&normals[k].v[t], &normals[k + 1].v[t]);
}

static void philox_once(uint64_t key, const uint32_t counter[4], uint32_t words[4])
{
    wide_bits c[1][4];
    for (int k = 0; k < 4; k++)
        c[0][k] = (wide_bits){0} + counter[k];
    philox_rounds(key, c, 1);
    for (int k = 0; k < 4; k++)
        words[k] = (uint32_t)c[0][k][0];
}

static void normal_pair_once(const uint32_t words[2], double deviates[2])
{
    vec first = (vec)((bits){0} + words[0]), second = (vec)((bits){0} + words[1]);
    box_muller(&first, &second);
    deviates[0] = first[0];
    deviates[1] = second[0];
}
