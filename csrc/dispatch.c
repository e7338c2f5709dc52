/* Choose among the builds of target.c. This file is compiled for the baseline only. */
#include <string.h>

#include "rtsim.h"

#define BUILDS(isa)                                                                             \
    extern const rt_target rt_##isa##_float32, rt_##isa##_float64, rt_##isa##_ode,              \
        rt_##isa##_narrow, rt_##isa##_ode32, rt_##isa##_narrow32;                               \
    static const rt_target *const isa[RT_KINDS] = {&rt_##isa##_float32, &rt_##isa##_float64,    \
                                                   &rt_##isa##_ode,     &rt_##isa##_narrow,     \
                                                   &rt_##isa##_ode32,   &rt_##isa##_narrow32}

BUILDS(baseline);
#ifdef __x86_64__
BUILDS(avx2);
BUILDS(avx512);
#endif

const rt_target *rt_find_target(const char *isa, rt_kind kind)
{
    if (strcmp(isa, "baseline") == 0)
        return baseline[kind];
#ifdef __x86_64__
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return NULL;
    if (strcmp(isa, "avx2") == 0)
        return avx2[kind];
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512dq")
        || !__builtin_cpu_supports("avx512vl"))
        return NULL;
    if (strcmp(isa, "avx512") == 0)
        return avx512[kind];
#endif
    return NULL;
}
