#include "daemon/server/connection/shortage.h"

#include <sys/socket.h>

#include "common/base/memory/host_memory.h"

enum {
    SPARE_CONNECTIONS = 16,
    MOST_UNSENT_BYTES = 64 << 10,
    /* Fewer rounds for a large reply, where the system allows that much. */
    SEND_BUFFER_BYTES = 1 << 20,
    SHORT_SEND_BUFFER_BYTES = 1, /* The kernel raises it to its least. */
    SEND_OVERHEAD_BYTES = 1024,
    NOTED_STEP_BYTES = 128 << 10,
};

bool shortage_admit(struct connection *connection)
{
    struct status ignored;
    const enum memory_priority before = host_memory_set_priority(PRIORITY_PREFERRED);
    const bool fits = host_memory_check(POOL_ALLOWANCE, &ignored) == STATUS_OK;
    host_memory_set_priority(before);
    if (fits)
        return true;
    connection->is_spare = true;
    return connection->server->spare_connections++ < SPARE_CONNECTIONS;
}

void shortage_dismiss(struct connection *connection)
{
    if (connection->is_spare)
        connection->server->spare_connections--;
}

bool shortage_holds_back(struct connection *connection)
{
    const bool unread = output_bytes(&connection->output) >= MOST_UNSENT_BYTES;
    const bool holds = (unread || connection->running > 0) && host_memory_is_short();
    connection->held_for_unread = holds && unread;
    return holds;
}

void shortage_size_socket(struct connection *connection)
{
    const int bytes = host_memory_is_short() ? SHORT_SEND_BUFFER_BYTES : SEND_BUFFER_BYTES;
    if (bytes != connection->send_buffer_bytes)
        setsockopt(connection->socket, SOL_SOCKET, SO_SNDBUF, &bytes, sizeof bytes);
    connection->send_buffer_bytes = bytes;
}

void shortage_note_sent(struct connection *connection, uint64_t bytes)
{
    struct loop *loop = connection->loop;
    if (bytes == 0)
        return;
    loop->unnoted_bytes += bytes + SEND_OVERHEAD_BYTES;
    if (loop->unnoted_bytes < NOTED_STEP_BYTES)
        return;
    host_memory_note(loop->unnoted_bytes);
    loop->unnoted_bytes = 0;
}
