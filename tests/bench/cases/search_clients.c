#include "tests/bench/cases/search_clients.h"

#include <sched.h>

#include "common/base/clock.h"

static void note_reply(struct request *request)
{
    struct search_client *client = request->owner;
    client->waiting = false;
}

static void send_query(struct search_client *client)
{
    struct request *request = &client->run.request;
    arena_clear(&request->arena);
    request->session = search_engine.session;
    request->owner = client;
    request->done = note_reply;
    client->waiting = true;
    engine_submit(search_engine.engine, request);
}

/* Gives replies a second. A client stops at its first failure. */
static double drive_clients(struct search_client *clients, uint32_t count, uint64_t duration_ns)
{
    const uint64_t start = clock_ns();
    uint64_t sent = 0;
    for (bool busy = true; busy; sched_yield()) {
        const bool sends = clock_ns() - start < duration_ns;
        busy = false;
        for (struct search_client *client = clients; client < clients + count; client++) {
            const bool waiting = client->waiting;
            const bool again = sends && !waiting && client->run.request.status.code == STATUS_OK;
            if (again)
                send_query(client);
            sent += again;
            busy |= waiting || again;
        }
    }
    return (double)sent * 1e9 / (double)(clock_ns() - start);
}

static void clear_arena(struct bench *bench, void *arena)
{
    (void)bench;
    arena_clear(arena);
}

enum status_code search_clients_drive(struct bench *bench, struct search_client *clients,
                                      uint32_t count, double *rate)
{
    for (uint32_t i = 0; i < count; i++)
        TRY(bench_defer(bench, clear_arena, &clients[i].run.request.arena));
    *rate = drive_clients(clients, count, bench->small ? 20000000 : 300000000);
    for (uint32_t i = 0; i < count; i++)
        if (clients[i].run.request.status.code != STATUS_OK)
            return bench_fail(bench, "a search failed: %s", clients[i].run.request.status.message);
    return STATUS_OK;
}
