/* What the routines that rtsim/_engine/cuda writes are made of.
 *
 * A routine has `run(tile, x, u, results, guards)`, in which `guards` may be null. A narrow one
 * works in registers, and its numbers are among the kernel's arguments. A wide one works in the
 * warp's `tile`, whose rows have a number for each lane, and all lanes must run it together. */
#pragma once

#include "../ops/kernels.h"
#include "../ops/table.h"

/* One of a member's own numbers. Where a member has too many for its registers and stack, they lie
 * in the scratch memory, between those of the other lanes. */
struct row {
    vec v[MEMBERS_IN_SCRATCH ? WARP : 1];
    operator vec() const { return v[0]; }
    row &operator=(vec x) { return v[0] = x, *this; }
    row &operator=(const row &other) { return *this = other.v[0]; }
};
#define ROOM(count) ((count) > 0 ? (count) : 1)

struct routine {
    const real *numbers;
    const int32_t *indices;
    const double *pieces;
};

struct absent : routine {
    enum { STATES, INPUTS = 0, RESULTS = 0, GUARDS = 0, ANGLES = 0 };
    void run(vec *, const row *, const row *, row *, row *) const {}
};

/* What each kernel is given first. */
struct launch {
    const volatile int *cancel;
    char *scratch;
};

/* Each warp's scratch memory holds its tile, if that is not shared, and then its members. */
#define TILE_BYTES (TILE_IN_SCRATCH ? TILE_ROWS * WARP * sizeof(vec) : 0)
#define SCRATCH_BYTES(member) (TILE_BYTES + (MEMBERS_IN_SCRATCH ? sizeof(member) : 0))
#define SCRATCH_OF(member, call) (call.scratch + blockIdx.x * SCRATCH_BYTES(member))

#if TILE_IN_SCRATCH
#define TAKE_TILE(member, call) vec *tile = (vec *)SCRATCH_OF(member, call)
#elif TILE_ROWS
#define TAKE_TILE(member, call) __shared__ __align__(16) vec tile[TILE_ROWS * WARP]
#else
#define TAKE_TILE(member, call) vec *tile = nullptr
#endif

#if MEMBERS_IN_SCRATCH
#define TAKE_MEMBER(member, name, call) \
    member &name = *(member *)(SCRATCH_OF(member, call) + TILE_BYTES + LANE * sizeof(vec))
#else
#define TAKE_MEMBER(member, name, call) member name
#endif

#define REPORT_SCRATCH(member) \
    KERNEL scratch_bytes(int64_t *found) { if (LANE == 0) *found = SCRATCH_BYTES(member); }

/* The lane's own number in a row of the tile. */
#define AT(index) tile[(index) * WARP + LANE]

#define PRODUCT_UNROLL 4
#define MAP_BATCH 8
#define PACK ((int)(16 / sizeof(real)))
struct __align__(16) pack {
    vec at[PACK];
};

/* W x + b, into the rows from `to` on. `row_of(k)` holds x's entry k.
 *
 * A lane works out CHUNKS x PACK rows for MEMBERS members, so that each number loaded serves many
 * products. A panel of the weights holds its biases and then its columns. With one panel, the
 * results may replace x. */
template <int HEIGHT, int COLUMNS, int MEMBERS, int CHUNKS, bool RECTIFIES, class Rows>
INLINE void product(vec *tile, int to, Rows row_of, const real *weights)
{
    enum { ACROSS = WARP / MEMBERS, DOWN = WARP / ACROSS, PARTS = MEMBERS / PACK };
    enum { PANEL = CHUNKS * DOWN * PACK };
    pack *rows = (pack *)tile + LANE % ACROSS;
    const pack *__restrict__ column = (const pack *)weights + LANE / ACROSS;
    __syncwarp();
    UNROLL_BY(1) for (int first = 0; first < HEIGHT; first += PANEL) {
        pack sums[CHUNKS * PACK][PARTS];
        UNROLL for (int r = 0; r < CHUNKS * PACK; r++)
            UNROLL for (int i = 0; i < MEMBERS; i++)
                sums[r][i / PACK].at[i % PACK] = column[r / PACK * DOWN].at[r % PACK];
        column += CHUNKS * DOWN;
        UNROLL_BY(PRODUCT_UNROLL) for (int k = 0; k < COLUMNS; k++, column += CHUNKS * DOWN) {
            pack x[PARTS], w[CHUNKS];
            EACH(part, PARTS) x[part] = rows[row_of(k) * (WARP / PACK) + part * ACROSS];
            EACH(chunk, CHUNKS) w[chunk] = column[chunk * DOWN];
            UNROLL for (int r = 0; r < CHUNKS * PACK; r++)
                UNROLL for (int i = 0; i < MEMBERS; i++) {
                    vec &sum = sums[r][i / PACK].at[i % PACK];
                    sum = mul_add(w[r / PACK].at[r % PACK], x[i / PACK].at[i % PACK], sum);
                }
        }
        __syncwarp();
        UNROLL for (int r = 0; r < CHUNKS * PACK; r++) {
            const int index = first + (r / PACK * DOWN + LANE / ACROSS) * PACK + r % PACK;
            EACH(part, PARTS) {
                if (RECTIFIES)
                    EACH(i, PACK) sums[r][part].at[i] = kernel_relu(sums[r][part].at[i]);
                if (HEIGHT % PANEL == 0 || index < HEIGHT)
                    rows[(to + index) * (WARP / PACK) + part * ACROSS] = sums[r][part];
            }
        }
    }
    __syncwarp();
}

/* Row `to + i` gets `value(i)`. A batch is read before any of it is written, so that the chains of
 * its rows can overlap. */
template <int COUNT, class Value> INLINE void map_rows(vec *tile, int to, Value value)
{
    enum { ROUNDS = (COUNT + MAP_BATCH - 1) / MAP_BATCH, BATCH = (COUNT + ROUNDS - 1) / ROUNDS };
    UNROLL_BY(1) for (int first = 0; first < COUNT; first += BATCH) {
        vec found[BATCH];
        EACH(i, BATCH) found[i] = value(COUNT % BATCH && first + i >= COUNT ? first : first + i);
        EACH(i, BATCH) if (COUNT % BATCH == 0 || first + i < COUNT) AT(to + first + i) = found[i];
    }
}

/* Equation `index` of a polynomial, whose terms each name two rows; the second may be -1. */
INLINE vec sum_of_terms(const vec *tile, int index, const int32_t *starts, const int32_t *factors,
                        const real *constants, const real *coefficients)
{
    vec sum = constants[index];
    for (int k = starts[index]; k < starts[index + 1]; k++) {
        const int first = factors[2 * k], second = factors[2 * k + 1];
        sum = mul_add(coefficients[k], second < 0 ? AT(first) : AT(first) * AT(second), sum);
    }
    return sum;
}
