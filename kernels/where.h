/* The program that a condition is compiled to, the same on both backends. Any thread. */
#ifndef HOTROW_KERNELS_WHERE_H
#define HOTROW_KERNELS_WHERE_H

#include "common/base/portable.h"

/* A place in a program is one of the two ends, or else WHERE_FIRST_TEST more than a test's
 * position. Each jump goes to a lower place, so a row takes no test twice. */
enum {
    WHERE_FAIL,
    WHERE_PASS,
    WHERE_FIRST_TEST,
};

struct where_jumps {
    uint32_t if_true;
    uint32_t if_false;
};

#endif
