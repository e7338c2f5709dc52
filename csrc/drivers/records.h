/* Move numbers between a tile's rows and arrays that hold one member after another.
 * A member's steps mostly follow each other in memory. A vector of each member is then read or
 * written at once, and transposed, which serves several steps. */
#pragma once

#include "call.h"

typedef struct {
    row window[WIDTH]; /* the numbers from `place` on */
    real *data;        /* of the tile's first member */
    int64_t member_stride, step_stride;
    int64_t count, lanes;
    int64_t length; /* of a member's numbers, if they are consecutive, and else 0 */
    int64_t place;
    int across;
} records;

INLINE void open_records(records *s, const rt_recursion_job *job, rt_records given, int64_t count,
                         int64_t first, int64_t lanes)
{
    s->data = (real *)given.data + first * given.member_stride;
    s->member_stride = given.member_stride, s->step_stride = given.step_stride;
    s->count = count, s->lanes = lanes, s->place = -1, s->across = job->across;
    s->length = given.step_stride == count || job->steps == 1 ? count * job->steps : 0;
}

/* Spare lanes repeat the last member. */
INLINE real *of_lane(const records *s, int64_t lane)
{
    return s->data + least(lane, s->lanes - 1) * s->member_stride;
}

static __attribute__((noinline)) void read_window(records *s, int64_t place)
{
    /* The processor does not follow so many streams by itself. */
    const int64_t coming = place < s->place ? place - WIDTH : place + 2 * WIDTH - 1;
    for (int64_t lane = 0; coming >= 0 && coming < s->length && lane < s->lanes; lane++)
        __builtin_prefetch(s->data + lane * s->member_stride + coming);
    s->place = place;
    for (int t = 0; t < TILE; t++) {
        vec square[WIDTH];
        EACH_ROW(r, WIDTH) square[r] = load(of_lane(s, t * WIDTH + r) + place);
        transpose(square);
        EACH_ROW(r, WIDTH) s->window[r].v[t] = square[r];
    }
}

static __attribute__((noinline)) void write_window(records *s, int64_t place)
{
    for (int t = 0; t < TILE; t++) {
        vec square[WIDTH];
        EACH_ROW(r, WIDTH) square[r] = s->window[r].v[t];
        transpose(square);
        EACH_ROW(r, WIDTH) if (t * WIDTH + r < s->lanes)
            memcpy(of_lane(s, t * WIDTH + r) + place, square + r, sizeof(vec));
    }
}

/* Across the lanes, spare ones get whatever follows. */
INLINE void read_record(records *s, int64_t step, row *to)
{
    const int64_t first = step * s->step_stride, count = s->count;
    if (s->across) {
        const int64_t rows = (count + LANES - 1) / LANES;
        if (first + rows * LANES > s->length)
            memcpy(to, s->data + first, (size_t)count * sizeof(real));
        else
            for (int64_t i = 0; i < rows; i++)
                EACH_VECTOR(t) to[i].v[t] = load(s->data + first + i * LANES + t * WIDTH);
        return;
    }
    /* Downwards, since reverse mode reads most. */
    for (int64_t i = count - 1; i >= 0; i--) {
        const int64_t place = (first + i) & -WIDTH;
        if (s->member_stride && place + WIDTH <= s->length) {
            if (place != s->place)
                read_window(s, place);
            copy_rows(to + i, s->window + (first + i - place), 1);
            continue;
        }
        const real *from = s->data + first + i;
        fill(to + i, *from);
        for (int64_t lane = 1, stride = s->member_stride; stride && lane < s->lanes; lane++)
            to[i].lane[lane] = from[lane * stride];
    }
}

/* Every step must be written, in the order that `upwards` says. */
INLINE void write_record(records *s, int64_t step, const row *from, int upwards)
{
    const int64_t first = step * s->step_stride, count = s->count;
    for (int64_t k = 0; k < count; k++) {
        const int64_t i = upwards ? k : count - 1 - k, place = (first + i) & -WIDTH;
        if (s->across) {
            s->data[first + i] = ((const real *)from)[i];
        } else if (place + WIDTH <= s->length) {
            copy_rows(s->window + (first + i - place), from + i, 1);
            if (first + i - place == (upwards ? WIDTH - 1 : 0))
                write_window(s, place);
        } else {
            real *to = s->data + first + i;
            for (int64_t lane = 0, lanes = s->lanes; lane < lanes; lane++, to += s->member_stride)
                *to = from[i].lane[lane];
        }
    }
}
