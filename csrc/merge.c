/* Merging of moments, built once so that the kernels and Python round alike. */
#include <string.h>

#include "rtsim.h"

void rt_merge_record(double *into, const double *from, int64_t columns)
{
    if (from[0] == 0)
        return;
    if (into[0] == 0) {
        memcpy(into, from, (size_t)(1 + 3 * columns) * sizeof(double));
        return;
    }
    double share = from[0] / (into[0] + from[0]);
    for (int64_t i = 1; i <= columns; i++) {
        double gap = from[i] - into[i];
        into[i] += gap * share;
        into[i + columns] += from[i + columns] + gap * gap * (into[0] * share);
        if (from[i + 2 * columns] > into[i + 2 * columns])
            into[i + 2 * columns] = from[i + 2 * columns];
    }
    into[0] += from[0];
}
