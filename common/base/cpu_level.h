/* Run-time dispatch: which vector instructions the CPU's kernels use. Any thread. */
#ifndef HOTROW_BASE_CPU_LEVEL_H
#define HOTROW_BASE_CPU_LEVEL_H

enum cpu_level {
    CPU_PORTABLE,
    CPU_AVX2,   /* with FMA and F16C */
    CPU_AVX512, /* F, BW, DQ and VL */
};

/* The widest vectors that this processor has. The variable HOTROW_CPU_LEVEL (portable, avx2 or
 * avx512) lowers it. */
enum cpu_level cpu_level(void);
/* Lowers it, or raises it back as far as the processor allows: for tests of each twin. */
void cpu_level_set(enum cpu_level level);

#endif
