/* Choose among the builds of target.c. This file is compiled for the baseline only. */
#include <string.h>

#include "rtsim.h"

extern const rt_target rt_baseline_float32, rt_baseline_float64;
extern const rt_target rt_avx2_float32, rt_avx2_float64;
extern const rt_target rt_avx512_float32, rt_avx512_float64;

const rt_target *rt_find_target(const char *isa, int is_double)
{
    if (strcmp(isa, "baseline") == 0)
        return is_double ? &rt_baseline_float64 : &rt_baseline_float32;
#ifdef __x86_64__
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return NULL;
    if (strcmp(isa, "avx2") == 0)
        return is_double ? &rt_avx2_float64 : &rt_avx2_float32;
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512dq"))
        return NULL;
    if (strcmp(isa, "avx512") == 0)
        return is_double ? &rt_avx512_float64 : &rt_avx512_float32;
#endif
    return NULL;
}
