/* The row kernels for AVX-512. */
#include "common/rows/row_kernels.h"

#ifdef __x86_64__
#include "common/rows/lanes_avx512.h"
#include "common/rows/row_kernels_body.h"

const struct row_kernels row_kernels_avx512 = {convert_row, pool_rows, encode_row};
#endif
