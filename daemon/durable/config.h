/* What the operator says about the state directory. The strings are borrowed. */
#ifndef HOTROW_DURABLE_CONFIG_H
#define HOTROW_DURABLE_CONFIG_H

#include <stddef.h>
#include <stdint.h>

struct state_config {
    const char *directory; /* NULL if writes are not kept */
    /* The bytes of a table's log that call for a checkpoint; 0 goes by the table's size. */
    uint64_t checkpoint_after;
    const char *const *set_aside; /* tables to move out of the state before it is read */
    size_t set_aside_count;
};

#endif
