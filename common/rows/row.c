#include "common/rows/row.h"

#include <math.h>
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

int32_t row_encode_codes(struct row_format format, const float *values, void *row)
{
    const uint32_t bits = row_element_bits(format.type);
    const float top = format.type == ROW_INT8 ? 255 : 15;
    const struct row_scale scale = {values[format.dim], values[format.dim + 1]};
    uint8_t *bytes = memset(row, 0, format.stride);
    for (uint32_t i = 0; i < format.dim; i++) {
        if (!(values[i] >= 0 && values[i] <= top) || values[i] != (float)(uint32_t)values[i])
            return (int32_t)i;
        bytes[i * bits / 8] |= (uint8_t)((uint32_t)values[i] << (i * bits % 8));
    }
    memcpy(bytes + format.stride - sizeof scale, &scale, sizeof scale);
    if (!isfinite(scale.bias))
        return (int32_t)format.dim + 1;
    return isfinite(fmaf(top, scale.scale, scale.bias)) ? -1 : (int32_t)format.dim;
}

void row_decode(struct row_format format, const void *row, float *values)
{
    row_kernels()->convert(format, row, DTYPE_FLOAT32, values);
}
