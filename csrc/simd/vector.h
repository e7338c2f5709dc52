/* Vectors of any width. This is the only file that knows an instruction set's operations.
 * Multiply-adds are written out and contraction is off, so that all lanes round alike. */
#pragma once

#include <string.h>

#include "real.h"

#define INLINE static inline __attribute__((always_inline))
/* Given a count, clang unrolls a loop before inlining shows its length, and sums stay in memory. */
#ifdef __clang__
#define UNROLL _Pragma("clang loop unroll(full)")
#pragma clang diagnostic ignored "-Wpass-failed" /* a few loops have no fixed length */
#else
#define UNROLL _Pragma("GCC unroll 32")
#endif
#define UNROLL_BY_FOUR _Pragma("GCC unroll 4")

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#define X86(name) _mm512_##name
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#define X86(name) _mm256_##name
#else
#define VECTOR_BYTES 16
#ifdef __SSE2__
#define X86(name) _mm_##name
#endif
#endif

/* Has GCC interleave a function's independent chains, which it leaves undone on x86.
 * The affine kernel must not have it: it would run out of registers. */
#if VECTOR_BYTES >= 32 && !defined(__clang__)
#define INTERLEAVED __attribute__((optimize("schedule-insns", "sched-pressure")))
#else
#define INTERLEAVED
#endif

/* A tile is TILE vectors wide. An integrator keeps a dozen rows or more for each state, so its
 * rows are limited in size, to stay in the first-level cache. */
#define WIDEST_TILE (VECTOR_BYTES == 32 ? 3 : 4)
#if defined(RT_ROW_BYTES) && RT_ROW_BYTES < WIDEST_TILE * VECTOR_BYTES
#define TILE (RT_ROW_BYTES / VECTOR_BYTES)
#else
#define TILE WIDEST_TILE
#endif
/* The affine kernel holds up to PANEL_ROWS x TILE sums in registers. */
#define PANEL_ROWS \
    (VECTOR_BYTES == 64 ? (TILE > 1 ? 24 / TILE : 12) : VECTOR_BYTES == 32 ? 12 / TILE : 2)
/* Rows that other kernels take together, to have enough independent work. */
#define GROUP (TILE == 1 || (TILE == 2 && VECTOR_BYTES == 64) ? 4 : TILE < 4 ? 2 : 1)

#ifdef X86
#include <immintrin.h>
#endif

#if RT_DOUBLE
#define X86_REAL(name) X86(name##_pd)
#else
#define X86_REAL(name) X86(name##_ps)
#endif

#define WIDTH ((int)(VECTOR_BYTES / sizeof(real)))
#define WIDE_WIDTH (VECTOR_BYTES / 8)
#define LANES (TILE * WIDTH)
#define ALL_LANES (UINT64_MAX >> (64 - LANES))

typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef signed_real mask __attribute__((vector_size(VECTOR_BYTES)));
typedef unsigned_real bits __attribute__((vector_size(VECTOR_BYTES)));
/* 64-bit elements, whatever `real` is. */
typedef double wide __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t wide_bits __attribute__((vector_size(VECTOR_BYTES)));

/* One number for each member of a tile. */
typedef union {
    vec v[TILE];
    real lane[LANES];
} row;

#define EACH_VECTOR(t) UNROLL for (int t = 0; t < TILE; t++)
#define EACH_ROW(r, count) UNROLL for (int r = 0; r < (count); r++)
/* Visit the lanes whose bit is set. */
#define EACH_LANE(lane, set)                                                                 \
    for (uint64_t rest_ = (set), lane; rest_ && (lane = (uint64_t)__builtin_ctzll(rest_), 1); \
         rest_ &= rest_ - 1)

INLINE vec splat(real x) { return x - (vec){0}; }
INLINE vec choose(mask where, vec yes, vec no)
{
    return (vec)((where & (mask)yes) | (~where & (mask)no));
}
INLINE vec magnitude(vec x) { return (vec)((bits)x & ~SIGN_BIT); }
INLINE mask has_sign_bit(vec x) { return (mask)x < 0; }
INLINE vec from_unsigned(bits n) { return __builtin_convertvector(n, vec); }
INLINE vec from_signed(bits n) { return __builtin_convertvector((mask)n, vec); }
/* For a result and a divisor that are far from overflow and underflow. A GPU has a shorter way. */
INLINE vec quotient(vec a, vec b) { return a / b; }

/* Keeps the compiler from loading x again for each of its uses. */
INLINE vec in_register(vec x)
{
#ifdef X86
    __asm__("" : "+v"(x));
#endif
    return x;
}

#ifdef __FMA__
INLINE vec mul_add(vec a, vec b, vec c) { return X86_REAL(fmadd)(a, b, c); }
INLINE wide wide_mul_add(wide a, wide b, wide c) { return X86(fmadd_pd)(a, b, c); }
#else
INLINE vec mul_add(vec a, vec b, vec c) { return a * b + c; }
INLINE wide wide_mul_add(wide a, wide b, wide c) { return a * b + c; }
#endif

/* `larger` and `smaller` return their second argument if either is NaN. */
#ifdef X86
INLINE vec larger(vec a, vec b) { return X86_REAL(max)(a, b); }
INLINE wide wide_larger(wide a, wide b) { return X86(max_pd)(a, b); }
INLINE vec smaller(vec a, vec b) { return X86_REAL(min)(a, b); }
INLINE vec square_root(vec x) { return X86_REAL(sqrt)(x); }

/* The full products of the low 32 bits of each element. */
INLINE wide_bits multiply_low_halves(wide_bits a, uint32_t b)
{
    typedef long long words __attribute__((vector_size(VECTOR_BYTES)));
    return (wide_bits)X86(mul_epu32)((words)a, (words)((wide_bits){0} + b));
}

INLINE uint64_t lane_bits(mask m)
{
#if VECTOR_BYTES < 64
    return (uint64_t)X86_REAL(movemask)((vec)m);
#elif RT_DOUBLE
    return _mm512_movepi64_mask((__m512i)m);
#else
    return _mm512_movepi32_mask((__m512i)m);
#endif
}
#else
INLINE vec larger(vec a, vec b) { return choose(a > b, a, b); }
INLINE wide wide_larger(wide a, wide b)
{
    wide_bits is_first = (wide_bits)(a > b);
    return (wide)(((wide_bits)a & is_first) | ((wide_bits)b & ~is_first));
}
INLINE vec smaller(vec a, vec b) { return choose(a < b, a, b); }
INLINE vec square_root(vec x)
{
    for (int i = 0; i < WIDTH; i++)
        x[i] = (real)__builtin_sqrt(x[i]);
    return x;
}
INLINE wide_bits multiply_low_halves(wide_bits a, uint32_t b) { return (a & UINT32_MAX) * b; }
INLINE uint64_t lane_bits(mask m)
{
    uint64_t set = 0;
    for (int i = 0; i < WIDTH; i++)
        set |= (uint64_t)(m[i] & 1) << i;
    return set;
}
#endif

/* The larger of |x| and `size`, neither of which is NaN. */
INLINE wide wide_larger_size(wide x, wide size)
{
#if VECTOR_BYTES == 64
    return _mm512_range_pd(x, size, 0xb);
#else
    return wide_larger((wide)((wide_bits)x & (UINT64_MAX >> 1)), size);
#endif
}

/* Good to four digits. */
INLINE vec rough_reciprocal(vec x)
{
#if VECTOR_BYTES == 64
    return X86_REAL(rcp14)(x);
#else
    return 1 / x;
#endif
}

/* The bits of vector t's lanes, in their place in the tile. */
INLINE uint64_t tile_bits(mask m, int t) { return lane_bits(m) << (t * WIDTH); }

/* The inverse of tile_bits. */
INLINE mask tile_mask(uint64_t set, int t)
{
    bits own;
    UNROLL for (int i = 0; i < WIDTH; i++) own[i] = (unsigned_real)1 << i;
    return (own & (unsigned_real)(set >> (t * WIDTH))) != 0;
}

/* Load WIDE_WIDTH numbers as float64. */
INLINE wide widen(const real *from)
{
#if !RT_DOUBLE && VECTOR_BYTES == 64
    return _mm512_cvtps_pd(_mm256_load_ps(from));
#elif !RT_DOUBLE && VECTOR_BYTES == 32
    return _mm256_cvtps_pd(_mm_load_ps(from));
#else
    real part __attribute__((vector_size(WIDE_WIDTH * sizeof(real))));
    memcpy(&part, from, sizeof part);
    return __builtin_convertvector(part, wide);
#endif
}

/* Add WIDTH numbers to as many of float64. */
INLINE void add_widened(wide *to, vec x)
{
#if !RT_DOUBLE && VECTOR_BYTES == 64
    to[0] += _mm512_cvtps_pd(_mm512_castps512_ps256(x));
    to[1] += _mm512_cvtps_pd(_mm512_extractf32x8_ps(x, 1));
#else
    EACH_ROW(part, WIDTH / WIDE_WIDTH) to[part] += widen((const real *)&x + part * WIDE_WIDTH);
#endif
}

/* Within each `span` of lanes, the even runs of `unit` lanes of a and then of b, or the odd ones.
 * That is one instruction with no table of indices, on x86 and on Arm. */
INLINE vec alternate_runs(vec a, vec b, int odd, int unit, int span)
{
    mask places;
    UNROLL for (int i = 0; i < WIDTH; i++) {
        const int from = (2 * (i % span / unit) + odd) * unit + i % unit;
        places[i] = from / span * WIDTH + i / span * span + from % span;
    }
#ifdef __clang__
    vec mixed;
    UNROLL for (int i = 0; i < WIDTH; i++) mixed[i] = (places[i] < WIDTH ? a : b)[places[i] % WIDTH];
    return mixed;
#else
    return __builtin_shuffle(a, b, places);
#endif
}

/* Transpose squares whose entries are runs of `unit` lanes, from rows that are as far apart. */
INLINE void transpose_runs(vec square[WIDTH], int unit, int span)
{
    UNROLL for (int size = unit; size < span; size *= 2) {
        vec next[WIDTH];
        EACH_ROW(r, WIDTH) {
            const int from = 2 * (r % span / unit) * unit;
            const int first = r / span * span + from % span + r % unit;
            next[r] = alternate_runs(square[first], square[first + unit], from / span, unit, span);
        }
        EACH_ROW(r, WIDTH) square[r] = next[r];
    }
}

/* Shuffles within 16 bytes are the cheapest, so they do all that they can. */
INLINE void transpose(vec square[WIDTH])
{
    transpose_runs(square, 1, 16 / sizeof(real));
    transpose_runs(square, 16 / sizeof(real), WIDTH);
}

INLINE vec load(const real *from)
{
    vec x;
    memcpy(&x, from, sizeof x);
    return x;
}

INLINE void fill(row *to, real value)
{
    EACH_VECTOR(t) to->v[t] = splat(value);
}

/* Give every lane the largest of all, or NaN if one is. */
INLINE void spread_largest(row *r)
{
    real largest = r->lane[0], probe = 0;
    UNROLL for (int lane = 0; lane < LANES; lane++) {
        largest = r->lane[lane] > largest ? r->lane[lane] : largest;
        probe += r->lane[lane] * 0;
    }
    fill(r, largest + probe);
}

INLINE void copy_rows(row *to, const row *from, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        EACH_VECTOR(t) to[i].v[t] = from[i].v[t];
}

/* The floating-point control register; kernels round to nearest and flush subnormals. */
#if defined(__x86_64__)
#define KERNEL_FLOAT_MODE 0x9fc0
INLINE uint64_t float_mode(void) { return __builtin_ia32_stmxcsr(); }
INLINE void set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr((unsigned)mode); }
#elif defined(__aarch64__)
#define KERNEL_FLOAT_MODE (1 << 24)
INLINE uint64_t float_mode(void)
{
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
INLINE void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#else
#define KERNEL_FLOAT_MODE 0
INLINE uint64_t float_mode(void) { return 0; }
INLINE void set_float_mode(uint64_t mode) { (void)mode; }
#endif
