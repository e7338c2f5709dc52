/* Moments in float64, summed in a fixed order.
 *
 * A series is one column at one step. A warp lays aside its members' values for about WARP series,
 * and then each lane sums one of them, which spares a reduction across the lanes at every step.
 * Each warp has a record of one column for each series, and `merge` joins those at the end. */
#pragma once

#include "../merge.c"

struct __align__(16) record {
    double at[4];
};

/* Members that are not alive are NaN. The sums are taken about the first that is. */
template <bool ALL_ALIVE> INLINE record record_of(const double values[WARP])
{
    double shift = values[0], sum = 0, squares = 0, greatest = 0;
    int count = 0;
    UNROLL_BY(ALL_ALIVE ? WARP : 1) for (int lane = 0; lane < WARP; lane++) {
        const double value = values[lane];
        if (!ALL_ALIVE && value != value)
            continue;
        shift = count++ ? shift : value;
        sum += value - shift;
        squares = fma(value - shift, value - shift, squares);
        greatest = fabs(value) > fabs(greatest) ? value : greatest;
    }
    const double offset = sum / count, spread = squares - sum * offset;
    return {{(double)count, shift + offset, spread < 0 ? 0 : spread, fabs(greatest)}};
}

/* An odd length keeps the lanes in different banks. */
typedef double series[WARP + 1];

INLINE void tally(const series *held, int count, bool is_alive, record *records)
{
    const bool all_alive = !in_any_lane(!is_alive);
    __syncwarp();
    for (int i = LANE; i < count; i += WARP) {
        record total = records[i];
        const record part = all_alive ? record_of<true>(held[i]) : record_of<false>(held[i]);
        rt_merge_record(total.at, part.at, 1);
        records[i] = total;
    }
    __syncwarp();
}

struct merging {
    record *records;
    int64_t length, warps; /* the records of one warp, and how many warps have any */
    int64_t stride, group; /* `group` warps, `stride` apart, are merged into the first of them */
};

KERNEL merge(ARGUMENT merging job)
{
    const int64_t thread = (int64_t)blockIdx.x * WARP + LANE;
    const int64_t first = thread / job.length * job.stride * job.group;
    if (first >= job.warps)
        return;
    record *records = job.records + thread % job.length, total = records[first * job.length];
    const int64_t end = least(first + job.stride * job.group, job.warps);
    for (int64_t warp = first + job.stride; warp < end; warp += job.stride) {
        const record part = records[warp * job.length];
        rt_merge_record(total.at, part.at, 1);
    }
    records[first * job.length] = total;
}
