/* labels. */
#include <inttypes.h>

#include "daemon/server/rpc/call.h"

enum {
    WORD_HEADER_BYTES = 5,
};

#define LABELS(field) .offset = offsetof(struct labels_args, field)

/* The words stay in the message. */
static enum status_code read_names(const struct reading *reading, struct status *status)
{
    if (reading->value->type != MSGPACK_OBJECT_ARRAY)
        return unpack_mismatch(reading->value, "an array of strings", status);
    const msgpack_object_array names = reading->value->via.array;
    struct slice *words = arena_alloc(reading->arena, (size_t)names.size + 1, sizeof *words);
    if (!words)
        return status_fail(status, STATUS_OUT_OF_MEMORY, " finds no memory");
    for (uint32_t i = 0; i < names.size; i++) {
        if (!unpack_is_text(&names.ptr[i])) {
            unpack_mismatch(&names.ptr[i], "a string", status);
            return status_prefix(status, "[%" PRIu32 "]", i);
        }
        const msgpack_object_str text = unpack_text(&names.ptr[i]);
        words[i] = (struct slice){text.ptr, text.ptr + text.size};
    }
    *(struct word_list *)reading->field = (struct word_list){words, names.size};
    return STATUS_OK;
}

const struct argument labels_arguments[] = {
    TABLE_REFERENCE_ARGUMENTS(struct labels_args),
    {"ids", argument_tensor, LABELS(ids)},
    {"names", read_names, LABELS(names)},
    {0},
};

/* A word lies in the engine's result, and again in the reply. */
double bound_labels(struct call *call)
{
    const struct labels_args *args = &call->request.args.labels;
    const uint64_t word =
        engine_longest_label(call->server->config.engine, call->caller->session, args->table.name);
    return (double)tensor_count(&args->ids) *
               (double)(sizeof(struct slice) + 2 * (word + WORD_HEADER_BYTES)) +
           (double)args->names.count * (double)(sizeof(struct slice) + sizeof(int64_t));
}

void pack_labels(const struct call *call, struct pack *pack)
{
    const struct labels_result *result = &call->request.result.labels;
    pack_map(pack, 2);
    pack_unsigned_entry(pack, "generation", result->generation);
    if (result->ids.rank) {
        pack_text(pack, "ids");
        pack_tensor(pack, &result->ids);
        return;
    }
    pack_text(pack, "names");
    pack_array(pack, result->names.count);
    for (uint64_t i = 0; i < result->names.count; i++) {
        const struct slice word = result->names.words[i];
        if (word.start)
            pack_word(pack, word.start, slice_length(word));
        else
            pack_nil(pack);
    }
}
