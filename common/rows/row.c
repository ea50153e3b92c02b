#include "common/rows/row.h"

#include <string.h>

#include "common/base/cpu_level.h"
#include "common/rows/row_kernels.h"

#define NAME(type, name, ...) name,
const char *const row_type_names[] = {ROW_TYPES(NAME) NULL};

const struct row_kernels *row_kernels(void)
{
#ifdef __x86_64__
    const enum cpu_level level = cpu_level();
    if (level != CPU_PORTABLE)
        return level == CPU_AVX512 ? &row_kernels_avx512 : &row_kernels_avx2;
#endif
    return &row_kernels_portable;
}

int32_t row_encode(struct row_format format, const float *values, void *row)
{
    if (format.type != ROW_FLOAT32)
        return row_kernels()->encode(format, values, row);
    memcpy(row, values, format.stride);
    return -1;
}

void row_decode(struct row_format format, const void *row, float *values)
{
    row_kernels()->convert(format, row, DTYPE_FLOAT32, values);
}
