/* alloc and free. */
#include "daemon/server/rpc/call.h"

static const char *const memory_names[] = {"host", "gpu", NULL};

#define BUFFER(field) .offset = offsetof(struct buffer_args, field)

const struct argument alloc_arguments[] = {
    {"bytes", argument_unsigned, BUFFER(bytes), .required = true},
    {"memory", argument_second_choice, BUFFER(on_gpu), .choices = memory_names},
    {"device", .read = argument_device},
    {0},
};

const struct argument free_arguments[] = {
    {"buffer", argument_unsigned, BUFFER(id), .required = true},
    {0},
};

void start_alloc(struct call *call)
{
    struct buffer_args *args = &call->buffer;
    if (call->notification) {
        status_set(&call->request.status, STATUS_BAD_REQUEST, "its buffer needs a reply");
        call->request.done(&call->request);
        return;
    }
    buffers_alloc(&call->caller->buffers, args->on_gpu ? MEMORY_DEVICE : MEMORY_PINNED, args->bytes,
                  &call->request, &args->made);
}

void start_free(struct call *call)
{
    buffers_free(&call->caller->buffers, call->buffer.id, &call->request);
}

void pack_alloc(const struct call *call, struct pack *pack)
{
    const struct buffer *buffer = call->buffer.made;
    pack_map(pack, 3);
    pack_unsigned_entry(pack, "buffer", buffer->id);
    pack_unsigned_entry(pack, "bytes", buffer->memory.bytes);
    pack_text_entry(pack, "memory", memory_names[buffer->memory.kind == MEMORY_DEVICE]);
}
