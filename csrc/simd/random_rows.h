/* The random stream for a tile of members. */
#pragma once

#include "random.h"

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
