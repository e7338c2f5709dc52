/* The floating-point type of a build, which RT_DOUBLE chooses. */
#pragma once

#include <float.h>
#include <stdint.h>

#if RT_DOUBLE
typedef double real;
typedef int64_t signed_real;
typedef uint64_t unsigned_real;
#define MANTISSA_BITS 52
#define EXPONENT_BIAS 1023
#define LEAST_NORMAL DBL_MIN
#else
typedef float real;
typedef int32_t signed_real;
typedef uint32_t unsigned_real;
#define MANTISSA_BITS 23
#define EXPONENT_BIAS 127
#define LEAST_NORMAL FLT_MIN
#endif

#define SIGN_BIT ((unsigned_real)1 << (8 * sizeof(real) - 1))
/* Adding this rounds to an integer, which then sits in the low bits. */
#define ROUNDER ((real)(3 * ((int64_t)1 << (MANTISSA_BITS - 1))))

/* A struct from the braces that follow, in headers that are also read as CUDA's C++. */
#ifdef __cplusplus
#define STRUCT(type) type
#else
#define STRUCT(type) (type)
#endif
