/* MessagePack values written as JSON, with ' for ". The `data` of a tensor is a list of numbers, in
 * both directions, and an infinity arrives as 'inf' or '-inf'. Every failure fails the test. */
#ifndef HOTROW_TESTS_WIRE_JSON_H
#define HOTROW_TESTS_WIRE_JSON_H

#include <jansson.h>

#include "protocol/pack.h"
#include "protocol/unpack.h"

void wire_json_pack(struct pack *pack, const char *text);
/* The caller frees the value. */
json_t *wire_json_from(const msgpack_object *value);
/* Numbers must be equal, arrays as long, and maps have at least the keys expected. */
bool wire_json_matches(const json_t *actual, const char *expected);
/* Its start, in a buffer that the next call overwrites. */
const char *wire_json_show(const json_t *value);

#endif
