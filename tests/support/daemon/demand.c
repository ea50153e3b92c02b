#include "tests/support/daemon/demand.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/suite.h"

static const msgpack_object *receive_result(struct wire *wire, msgpack_object *reply)
{
    ck_assert_msg(wire_receive_raw(wire, reply), "the daemon closed the connection, or was killed");
    const msgpack_object *parts = reply->via.array.ptr;
    ck_assert_uint_eq(parts[1].via.u64, wire->msgid);
    if (parts[2].type == MSGPACK_OBJECT_NIL)
        return &parts[3];
    if (!unpack_equals(parts[2].via.array.ptr, "out_of_memory"))
        ck_abort_msg("%s", wire_json_show(wire_json_from(reply)));
    return NULL;
}

bool demand_served(struct wire *wire)
{
    msgpack_object reply;
    return receive_result(wire, &reply) != NULL;
}

bool demand(struct wire *wire, const char *method, const char *format, ...)
{
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    wire_send(wire, method, text);
    return demand_served(wire);
}

/* Starts a map of the table, the ids and `more` entries. Free the result after sending. */
static int64_t *pack_rows(struct pack *pack, struct demand_rows rows, unsigned more)
{
    int64_t *ids = calloc(rows.count, sizeof *ids);
    ck_assert_ptr_nonnull(ids);
    for (uint64_t i = 0; i < rows.count; i++)
        ids[i] = (int64_t)(rows.first + i);
    pack_map(pack, 2 + more);
    pack_text_entry(pack, "table", rows.table);
    pack_text(pack, "ids");
    pack_tensor(pack, &(struct tensor){DTYPE_INT64, MEMORY_HOST, 1, {rows.count}, .data = ids});
    return ids;
}

bool demand_update(struct wire *wire, struct demand_rows rows, uint8_t value)
{
    struct pack pack = {0};
    float *values = malloc(rows.count * DEMAND_DIM * sizeof *values);
    ck_assert_ptr_nonnull(values);
    for (uint64_t i = 0; i < rows.count * DEMAND_DIM; i++)
        values[i] = value;
    pack_request(&pack, ++wire->msgid, "update");
    int64_t *ids = pack_rows(&pack, rows, 1);
    pack_text(&pack, "values");
    pack_tensor(
        &pack,
        &(struct tensor){DTYPE_FLOAT32, MEMORY_HOST, 2, {rows.count, DEMAND_DIM}, .data = values});
    wire_send_pack(wire, &pack);
    free(values);
    free(ids);
    return demand_served(wire);
}

bool demand_plain_update(struct wire *wire, struct demand_rows rows, uint8_t value)
{
    struct pack pack = {0};
    pack_request(&pack, ++wire->msgid, "update");
    int64_t *ids = pack_rows(&pack, rows, 1);
    pack_text(&pack, "values");
    pack_array(&pack, rows.count);
    for (uint64_t row = 0; row < rows.count; row++) {
        pack_array(&pack, DEMAND_DIM);
        for (unsigned column = 0; column < DEMAND_DIM; column++)
            pack_unsigned(&pack, value);
    }
    wire_send_pack(wire, &pack);
    free(ids);
    return demand_served(wire);
}

bool demand_delete(struct wire *wire, struct demand_rows rows)
{
    struct pack pack = {0};
    pack_request(&pack, ++wire->msgid, "delete");
    int64_t *ids = pack_rows(&pack, rows, 0);
    wire_send_pack(wire, &pack);
    free(ids);
    return demand_served(wire);
}

static void send_feature(struct wire *wire, const char *method, struct demand_rows rows)
{
    struct pack pack = {0};
    pack_request(&pack, ++wire->msgid, method);
    pack_map(&pack, 1);
    pack_text(&pack, "features");
    pack_array(&pack, 1);
    int64_t *ids = pack_rows(&pack, rows, 0);
    wire_send_pack(wire, &pack);
    free(ids);
}

bool demand_prefetch(struct wire *wire, struct demand_rows rows)
{
    send_feature(wire, "prefetch", rows);
    return demand_served(wire);
}

bool demand_rows(struct wire *wire, struct demand_rows rows, uint8_t value)
{
    msgpack_object reply;
    struct tensor output;
    struct status status;
    send_feature(wire, "lookup", rows);
    const msgpack_object *result = receive_result(wire, &reply);
    if (!result)
        return false;
    ASSERT_OK(
        unpack_tensor(unpack_find(result, "outputs")->via.array.ptr, 0, NULL, &output, &status),
        &status);
    ck_assert_uint_eq(output.shape[0], rows.count);
    for (uint64_t row = 0; row < rows.count; row++) {
        const double found = tensor_real(&output, (row + 1) * DEMAND_DIM - 1);
        if (found != value)
            ck_abort_msg("table %s has %g at id %llu, not %u", rows.table, found,
                         (unsigned long long)(rows.first + row), value);
    }
    return true;
}
