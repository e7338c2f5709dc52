/* Write the noise words of seed 0 for a test battery. Neighbouring members take turns, so a link
 * between their streams would show as one between neighbouring words. */
#include <stdio.h>

#define RT_DOUBLE 0
#include "../csrc/simd/random_rows.h"

enum { MEMBERS = 1024 };

int main(void)
{
    static uint32_t block[4][MEMBERS];
    for (uint64_t draw = 0;; draw++) {
        for (int member = 0; member < MEMBERS; member += LANES) {
            row words[4];
            random_words(0, STREAM_NOISE, draw, (uint64_t)member, words);
            for (int k = 0; k < 4; k++)
                memcpy(&block[k][member], &words[k], sizeof(row));
        }
        if (fwrite(block, sizeof block, 1, stdout) != 1)
            return 0;
    }
}
