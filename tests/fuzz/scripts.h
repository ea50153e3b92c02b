/* Requests that succeed, for seeds. A script is a list of calls, each [method, arguments], written
 * as tests/support/daemon/wire_json.h describes. The tables are those of fuzz_requests.c. */
#ifndef HOTROW_TESTS_FUZZ_SCRIPTS_H
#define HOTROW_TESTS_FUZZ_SCRIPTS_H

#include "protocol/unpack.h"

/* All of them, as an array. It lasts. */
const msgpack_object *scripts_all(void);

#endif
