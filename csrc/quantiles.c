/* Quantiles without a sort: count the values into bins, and search only the bins that matter. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "rtsim.h"

#define MOST_BINS 2048
#define SAMPLES 64

typedef struct {
    int64_t bins;              /* the one after these holds the NaNs */
    uint16_t *bin_of;          /* for each value */
    int32_t below[MOST_BINS + 2]; /* values in earlier bins */
    int32_t next[MOST_BINS + 1];  /* where a wanted bin's next value goes, or -1 */
    double *picked;            /* the wanted bins' values, at their ranks */
} histogram;

/* Hoare's selection: the value of this rank among values[low..high]. */
static double select_rank(double *values, int64_t low, int64_t high, int64_t rank)
{
    for (uint64_t random = 1; low < high;) {
        random = random * 6364136223846793005u + 1;
        const double pivot =
            values[low + (int64_t)((random >> 32) * (uint64_t)(high - low + 1) >> 32)];
        int64_t i = low, j = high;
        while (i <= j) {
            while (values[i] < pivot)
                i++;
            while (values[j] > pivot)
                j--;
            if (i <= j) {
                const double kept = values[i];
                values[i++] = values[j], values[j--] = kept;
            }
        }
        low = j < rank ? i : low;
        high = rank < i ? j : high;
    }
    return values[rank];
}

/* Bins of equal width span a few of the values, and the first and the last take all others. */
static void count_into_bins(histogram *h, const double *values, int64_t count)
{
    double least = INFINITY, most = -INFINITY;
    for (int64_t i = 0; i < count; i += count / SAMPLES + 1) {
        least = values[i] < least ? values[i] : least;
        most = values[i] > most ? values[i] : most;
    }
    const double last = (double)(h->bins - 1), scale = (last - 1) / (most - least);
    memset(h->below, 0, (size_t)(h->bins + 2) * sizeof *h->below);
    for (int64_t i = 0; i < count; i++) {
        double place = (values[i] - least) * scale;
        place = place > 0 ? place : 0;
        place = place < last ? place : last;
        const int bin = values[i] == values[i] ? (int)place : (int)h->bins;
        h->bin_of[i] = (uint16_t)bin;
        h->below[bin + 1]++;
    }
    for (int64_t bin = 0; bin < h->bins; bin++)
        h->below[bin + 1] += h->below[bin];
}

static int64_t bin_of_rank(const histogram *h, int64_t rank)
{
    int64_t low = 0, high = h->bins;
    while (high - low > 1) {
        const int64_t middle = (low + high) / 2;
        if (h->below[middle] <= rank)
            low = middle;
        else
            high = middle;
    }
    return low;
}

static double value_of_rank(const histogram *h, int64_t rank)
{
    const int64_t bin = bin_of_rank(h, rank);
    return select_rank(h->picked, h->below[bin], h->below[bin + 1] - 1, rank);
}

static void quantiles_of_row(histogram *h, const double *values, int64_t count,
                             const double *levels, int64_t wanted, double *found)
{
    count_into_bins(h, values, count);
    const int64_t last = h->below[h->bins] - 1;
    memset(h->next, -1, (size_t)(h->bins + 1) * sizeof *h->next);
    for (int64_t k = 0; k < 2 * wanted && last >= 0; k++) {
        const int64_t rank = (int64_t)((double)last * levels[k / 2]) + k % 2;
        const int64_t bin = bin_of_rank(h, rank < last ? rank : last);
        h->next[bin] = h->below[bin];
    }
    for (int64_t i = 0; i < count; i++)
        if (h->next[h->bin_of[i]] >= 0)
            h->picked[h->next[h->bin_of[i]]++] = values[i];
    for (int64_t k = 0; k < wanted; k++) {
        const double position = (double)last * levels[k], share = position - floor(position);
        const int64_t rank = (int64_t)position;
        const double low = last < 0 ? NAN : value_of_rank(h, rank);
        const double high = rank < last ? value_of_rank(h, rank + 1) : low;
        found[k] = fmin(fmax((1 - share) * low + share * high, low), high);
    }
}

rt_outcome rt_quantiles(const double *values, int64_t rows, int64_t count, const double *levels,
                        int64_t wanted, double *found)
{
    histogram h = {.bins = count / 4 + 3 < MOST_BINS ? count / 4 + 3 : MOST_BINS};
    if (!(h.picked = malloc((size_t)(count + 1) * (sizeof *h.picked + sizeof *h.bin_of))))
        return RT_NO_MEMORY;
    h.bin_of = (uint16_t *)(h.picked + count);
    for (int64_t i = 0; i < rows; i++)
        quantiles_of_row(&h, values + i * count, count, levels, wanted, found + i * wanted);
    free(h.picked);
    return RT_DONE;
}
