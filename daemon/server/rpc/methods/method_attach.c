/* attach and attach_gpu. */
#include <inttypes.h>

#include "daemon/server/rpc/call.h"

#define ATTACH(field) .offset = offsetof(struct attach_args, field)

static enum status_code read_tables(const struct reading *reading, struct status *status)
{
    if (reading->value->type != MSGPACK_OBJECT_ARRAY)
        return unpack_mismatch(reading->value, "an array of strings", status);
    const msgpack_object_array items = reading->value->via.array;
    const char **names = arena_alloc(reading->arena, (size_t)items.size + 1, sizeof *names);
    if (!names)
        return status_fail(status, STATUS_OUT_OF_MEMORY, " finds no memory");
    for (uint32_t i = 0; i < items.size; i++) {
        struct reading item = *reading;
        item.value = &items.ptr[i];
        item.field = &names[i];
        if (argument_text(&item, status) != STATUS_OK)
            return status_prefix(status, "[%" PRIu32 "]", i);
    }
    *(struct name_list *)reading->field = (struct name_list){names, items.size};
    return STATUS_OK;
}

const struct argument attach_arguments[] = {
    {"tables", read_tables, ATTACH(tables), .required = true},
    {"layout", argument_unsigned, ATTACH(layout), .required = true},
    {"again", argument_flag, ATTACH(again)},
    {0},
};

const struct argument attach_gpu_arguments[] = {
    {"tables", read_tables, ATTACH(tables), .required = true},
    {"layout", argument_unsigned, ATTACH(layout), .required = true},
    {"again", argument_flag, ATTACH(again)},
    {"gpu", argument_text, ATTACH(gpu), .required = true},
    {0},
};
