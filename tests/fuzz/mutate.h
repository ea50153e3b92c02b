/* Changes to MessagePack that keep it well formed, so that they reach past the decoder. New parts
 * come from the scripts, and names from the method table, so a new argument is tried at once. */
#ifndef HOTROW_TESTS_FUZZ_MUTATE_H
#define HOTROW_TESTS_FUZZ_MUTATE_H

#include "protocol/unpack.h"

/* False unless the bytes are one value, nested at most `nesting` deep. */
bool mutate_unpack(const uint8_t *data, size_t size, uint64_t nesting, msgpack_zone *zone,
                   msgpack_object *value);
/* The caller destroys the buffer. */
msgpack_sbuffer mutate_pack(msgpack_object value);

/* As LLVMFuzzerCustomMutator(). */
size_t mutate_value(uint8_t *data, size_t size, size_t most, unsigned seed);

#endif
