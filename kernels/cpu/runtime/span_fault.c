#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels/span.h"

#if HOTROW_CHECKED
void span_fault(const char *kernel, const char *span, uint64_t index, uint64_t extent)
{
    fprintf(stderr, "bad access in %s: span %s, index %" PRIu64 ", extent %" PRIu64 "\n", kernel,
            span, index, extent);
    abort();
}
#endif
