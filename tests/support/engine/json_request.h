/* Requests for the fixture's engine, written as wire_json.h writes them and decoded as the server
 * decodes them. They last until the test ends. It needs json_request_add_fixture(). */
#ifndef HOTROW_TESTS_JSON_REQUEST_H
#define HOTROW_TESTS_JSON_REQUEST_H

#include "tests/support/daemon/wire_json.h"
#include "tests/support/engine/engine.h"

void json_request_add_fixture(TCase *tests);

/* Of create, update, delete, scan or topk. If the decoder refuses it, its status says so. */
struct request *json_request(enum request_kind kind, const char *arguments);
/* The same, which the decoder must accept. It takes over the reference. */
struct request *json_request_of(enum request_kind kind, json_t *arguments);

#endif
