/* Stands in for simd/vector.h. A `vec` holds one thread's number, so that the functions, the random
 * stream and the integrator's rules are the CPU's own text. A block is a single warp. */
#pragma once

#ifdef __CUDACC_RTC__
typedef signed char int8_t;
typedef int int32_t;
typedef long int64_t;
typedef unsigned uint32_t;
typedef unsigned long uint64_t;
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fc00000)
#define FLT_MIN 0x1p-126f
#define DBL_MIN 0x1p-1022
#define DBL_MAX 0x1.fffffffffffffp1023
#define DBL_EPSILON 0x1p-52
#define __FMA__ 1
#define PRAGMA(text) _Pragma(#text)
#define UNROLL_BY(count) PRAGMA(unroll(count))
#define UNROLL PRAGMA(unroll)
#endif

#include "../simd/real.h"

#define INLINE static __forceinline__
#define KERNEL extern "C" __global__ __launch_bounds__(WARP) void
#define ARGUMENT const __grid_constant__
#define WARP 32
#define WIDTH 1
#define LANE ((int)threadIdx.x)

/* An array stays in registers only if every loop over it is unrolled. */
#define EACH(i, count) \
    UNROLL_BY((count) > 32 ? 4 : (count) > 0 ? (count) : 1) for (int i = 0; i < (count); i++)

typedef unsigned_real bits;
typedef uint64_t wide_bits;

template <class To, class From> INLINE To same_bits(From from)
{
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

/* As with GCC's vectors, a cast to or from `bits` keeps the bits. */
struct vec {
    real value;
    vec() = default;
    vec(int x) : value((real)x) {}
    vec(float x) : value(x) {}
    vec(double x) : value((real)x) {}
    explicit vec(bits word) : value(same_bits<real>(word)) {}
    explicit operator bits() const { return same_bits<bits>(value); }
    real &operator[](uint64_t) { return value; }
    real operator[](uint64_t) const { return value; }
};

struct mask {
    bool holds;
    mask(bool holds = false) : holds(holds) {}
    explicit operator bool() const { return holds; }
    explicit operator bits() const { return holds ? ~(bits)0 : 0; }
};

#define ARITHMETIC(sign)                                                       \
    INLINE vec operator sign(vec a, vec b) { return a.value sign b.value; } \
    INLINE void operator sign##=(vec &a, vec b) { a = a sign b; }
#define COMPARISON(sign) INLINE mask operator sign(vec a, vec b) { return a.value sign b.value; }
ARITHMETIC(+) ARITHMETIC(-) ARITHMETIC(*) ARITHMETIC(/)
COMPARISON(<) COMPARISON(<=) COMPARISON(>) COMPARISON(>=) COMPARISON(==) COMPARISON(!=)
INLINE vec operator-(vec x) { return -x.value; }
INLINE mask operator&(mask a, mask b) { return a.holds && b.holds; }
INLINE mask operator|(mask a, mask b) { return a.holds || b.holds; }
INLINE mask operator~(mask a) { return !a.holds; }
INLINE void operator&=(mask &a, mask b) { a = a & b; }

INLINE vec splat(real x) { return x; }
INLINE vec choose(mask where, vec yes, vec no) { return where.holds ? yes.value : no.value; }
INLINE vec magnitude(vec x) { return fabs(x.value); }
INLINE vec square_root(vec x) { return sqrt(x.value); }
INLINE vec mul_add(vec a, vec b, vec c) { return fma(a.value, b.value, c.value); }
INLINE mask has_sign_bit(vec x) { return (signed_real)(bits)x < 0; }
INLINE vec from_unsigned(bits n) { return (real)n; }
INLINE vec from_signed(bits n) { return (real)(signed_real)n; }
INLINE uint64_t lane_bits(mask m) { return m.holds; }
INLINE wide_bits multiply_low_halves(wide_bits a, uint32_t b) { return (wide_bits)(uint32_t)a * b; }

/* Beside a constant, these are one instruction. */
#if __CUDA_ARCH__ >= 800 && !RT_DOUBLE
#define EXTREME(name, instruction)                                               \
    INLINE vec name(vec a, vec b)                                                \
    {                                                                            \
        float found;                                                             \
        asm(instruction " %0, %1, %2;" : "=f"(found) : "f"(a.value), "f"(b.value)); \
        return choose(a == a, found, b);                                         \
    }
EXTREME(larger, "max.ftz.NaN.f32") EXTREME(smaller, "min.ftz.NaN.f32")
#else
INLINE vec larger(vec a, vec b) { return choose(a > b, a, b); }
INLINE vec smaller(vec a, vec b) { return choose(a < b, a, b); }
#endif

/* Good to six digits. */
INLINE vec rough_reciprocal(vec x)
{
#ifndef __CUDA_ARCH__
    x = (vec)((bits)(1 / x) & ~(bits)0 << (MANTISSA_BITS - 20));
#elif RT_DOUBLE
    asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(x.value) : "d"(x.value));
#else
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(x.value) : "f"(x.value));
#endif
    return x;
}

/* Newton's method, without the branch that a division takes for extreme numbers. */
INLINE vec quotient(vec a, vec b)
{
    vec inverse = rough_reciprocal(b);
    if (RT_DOUBLE)
        inverse = mul_add(mul_add(-b, inverse, 1), inverse, inverse);
    const vec guess = a * inverse;
    return mul_add(mul_add(-b, guess, a), inverse, guess);
}

/* Every thread of the warp must come to these together. */
INLINE bool in_any_lane(bool holds) { return __any_sync(~0u, holds); }
INLINE bool is_cancelled(const volatile int *flag) { return in_any_lane(*flag != 0); }

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
