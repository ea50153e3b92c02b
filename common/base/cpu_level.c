#include "common/base/cpu_level.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/portable.h"

static _Atomic int chosen = -1;

static enum cpu_level supported(void)
{
#ifdef __x86_64__
    /* Every processor with AVX2 and FMA has F16C. */
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return CPU_PORTABLE;
    const bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return wide ? CPU_AVX512 : CPU_AVX2;
#else
    return CPU_PORTABLE;
#endif
}

static enum cpu_level allowed(void)
{
    const char *name = getenv("HOTROW_CPU_LEVEL");
    if (name && strcmp(name, "portable") == 0)
        return CPU_PORTABLE;
    return name && strcmp(name, "avx2") == 0 ? CPU_AVX2 : CPU_AVX512;
}

void cpu_level_set(enum cpu_level level)
{
    atomic_store(&chosen, (int)min_u64(level, supported()));
}

enum cpu_level cpu_level(void)
{
    if (atomic_load_explicit(&chosen, memory_order_relaxed) < 0)
        cpu_level_set(allowed());
    return (enum cpu_level)atomic_load_explicit(&chosen, memory_order_relaxed);
}
