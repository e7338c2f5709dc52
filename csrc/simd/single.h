/* Rows of float32 beside those of float64, where a tile's two vectors fit into one. */
#pragma once

#include "vector.h"

#define HAS_SINGLE (VECTOR_BYTES >= 32 && TILE == 2)
#if HAS_SINGLE
typedef float single_vec __attribute__((vector_size(VECTOR_BYTES)));
typedef float half_single_vec __attribute__((vector_size(VECTOR_BYTES / 2)));
typedef struct {
    single_vec v[1];
} single_row;

INLINE single_vec single_mul_add(single_vec a, single_vec b, single_vec c)
{
    return X86(fmadd_ps)(a, b, c);
}
INLINE single_vec single_larger(single_vec a, single_vec b) { return X86(max_ps)(a, b); }
INLINE single_vec single_magnitude(single_vec x) { return X86(andnot_ps)(-(single_vec){0}, x); }
INLINE single_vec single_in_register(single_vec x) { return (single_vec)in_register((vec)x); }

/* What is too large becomes the largest number, so that it still vanishes beside a zero. */
INLINE void store_single(single_row *to, const row *from)
{
    EACH_VECTOR(t) {
#if VECTOR_BYTES == 64
        half_single_vec x =
            _mm512_cvt_roundpd_ps(from->v[t], _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC);
#else
        half_single_vec x =
            _mm256_cvtpd_ps(smaller(splat(FLT_MAX), larger(splat(-FLT_MAX), from->v[t])));
#endif
        memcpy((half_single_vec *)to + t, &x, sizeof x);
    }
}

INLINE single_row to_single(const row *from)
{
    const half_single_vec low = X86(cvtpd_ps)(from->v[0]), high = X86(cvtpd_ps)(from->v[1]);
#if VECTOR_BYTES == 64
    return (single_row){{_mm512_insertf32x8(_mm512_castps256_ps512(low), high, 1)}};
#else
    return (single_row){{_mm256_set_m128(high, low)}};
#endif
}

INLINE vec to_double(single_vec x, int t)
{
#if VECTOR_BYTES == 64
    return _mm512_cvtps_pd(t ? _mm512_extractf32x8_ps(x, 1) : _mm512_castps512_ps256(x));
#else
    return _mm256_cvtps_pd(t ? _mm256_extractf128_ps(x, 1) : _mm256_castps256_ps128(x));
#endif
}
#endif
