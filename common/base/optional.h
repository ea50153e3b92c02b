/* An argument that may be absent. */
#ifndef HOTROW_BASE_OPTIONAL_H
#define HOTROW_BASE_OPTIONAL_H

#include <stdbool.h>
#include <stdint.h>

struct optional {
    bool given;
    uint64_t value;
};

#endif
