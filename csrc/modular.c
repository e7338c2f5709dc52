/* Sums of products modulo a prime below 2^61, by Montgomery's reduction. python-flint has neither
 * a sparse product nor an entrywise one, and the power series of a field need both. */
#include <string.h>

#include "rtsim.h"

__extension__ typedef unsigned __int128 wide;

/* So many products stay below 2^127, and reduce to less than five times the prime. */
#define BLOCK 32

typedef struct {
    uint64_t prime, negated_inverse;
} modulus;

static inline uint64_t below(uint64_t value, uint64_t limit)
{
    return value >= limit ? value - limit : value;
}

/* earlier + sum / 2^64 */
static inline uint64_t reduced(modulus m, wide sum, uint64_t earlier)
{
    uint64_t multiple = (uint64_t)sum * m.negated_inverse;
    uint64_t value = (uint64_t)((sum + (wide)multiple * m.prime) >> 64) + earlier;
    return below(below(below(value, 4 * m.prime), 2 * m.prime), m.prime);
}

static void add_block(modulus m, int count, const uint64_t *factors, const uint64_t *const *rows,
                      int64_t width, uint64_t *out)
{
    int64_t t = 0;
    for (; t + 4 <= width; t += 4) {
        wide a = 0, b = 0, c = 0, d = 0;
        for (int j = 0; j < count; j++) {
            const uint64_t *row = rows[j] + t;
            a += (wide)factors[j] * row[0];
            b += (wide)factors[j] * row[1];
            c += (wide)factors[j] * row[2];
            d += (wide)factors[j] * row[3];
        }
        out[t] = reduced(m, a, out[t]);
        out[t + 1] = reduced(m, b, out[t + 1]);
        out[t + 2] = reduced(m, c, out[t + 2]);
        out[t + 3] = reduced(m, d, out[t + 3]);
    }
    for (; t < width; t++) {
        wide sum = 0;
        for (int j = 0; j < count; j++)
            sum += (wide)factors[j] * rows[j][t];
        out[t] = reduced(m, sum, out[t]);
    }
}

void rt_modular_sums(const rt_modular_job *job, uint64_t *out)
{
    uint64_t prime = job->prime, inverse = prime;
    for (int doubling = 0; doubling < 5; doubling++)
        inverse *= 2 - prime * inverse;
    const modulus m = {prime, -inverse};
    const uint64_t radix = -prime % prime, radix_squared = (uint64_t)((wide)radix * radix % prime);

    memset(out, 0, (size_t)(job->rows * job->width) * sizeof *out);
    for (int64_t i = 0; i < job->rows; i++, out += job->width) {
        int64_t first = job->starts ? job->starts[i] : i * job->terms;
        int64_t end = job->starts ? job->starts[i + 1] : first + job->terms;
        uint64_t factors[BLOCK];
        const uint64_t *rows[BLOCK];
        int count = 0;
        for (int64_t e = first; e < end; e++) {
            int64_t place =
                job->starts ? job->places[e] : i * job->row_step + (e - first) * job->term_step;
            factors[count] = reduced(m, (wide)job->factors[e] * radix_squared, 0);
            rows[count] = job->matrix + place * job->width;
            count += factors[count] != 0;
            if (count == BLOCK || (count && e + 1 == end)) {
                add_block(m, count, factors, rows, job->width, out);
                count = 0;
            }
        }
    }
}
