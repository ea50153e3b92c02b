#include "tests/support/engine/json_request.h"

#include <stdlib.h>

#include "daemon/server/rpc/method.h"

static struct arena decoded;

static void forget(void)
{
    arena_clear(&decoded);
}

void json_request_add_fixture(TCase *tests)
{
    tcase_add_checked_fixture(tests, forget, NULL);
}

struct request *json_request(enum request_kind kind, const char *arguments)
{
    static const struct argument *const tables[REQUEST_KIND_COUNT] = {
        [REQUEST_CREATE] = create_arguments, [REQUEST_UPDATE] = update_arguments,
        [REQUEST_DELETE] = delete_arguments, [REQUEST_SCAN] = scan_arguments,
        [REQUEST_TOPK] = topk_arguments,
    };
    struct pack pack = {0};
    wire_json_pack(&pack, arguments);
    const void *bytes = memcpy(fixture_alloc(pack.own_bytes, 1), pack.own, pack.own_bytes);
    msgpack_zone zone;
    msgpack_object map;
    ck_assert(msgpack_zone_init(&zone, MSGPACK_ZONE_CHUNK_SIZE) &&
              unpack_message(bytes, pack.own_bytes, &zone, &map));
    struct request *request = fixture_alloc(1, sizeof *request);
    request->kind = kind;
    arguments_decode(tables[kind], &map, &request->args, &decoded,
                     &(struct ranges){.arena = &decoded}, &request->status);
    msgpack_zone_destroy(&zone);
    pack_free(&pack);
    return request;
}

struct request *json_request_of(enum request_kind kind, json_t *arguments)
{
    char *text = json_dumps(arguments, JSON_COMPACT);
    struct request *request = json_request(kind, text);
    ASSERT_OK(request->status.code, &request->status);
    free(text);
    json_decref(arguments);
    return request;
}
