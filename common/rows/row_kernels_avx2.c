/* The row kernels for AVX2 with FMA and F16C. */
#include "common/rows/row_kernels.h"

#ifdef __x86_64__
#include "common/rows/lanes_avx2.h"
#include "common/rows/row_kernels_body.h"

const struct row_kernels row_kernels_avx2 = {convert_row, pool_rows, encode_row};
#endif
