#include "daemon/remote/fetch/lobby.h"

#include "daemon/remote/remote.h"

enum {
    MOST_BYTES = 256 << 10,
    LEAST_TABLE_MULTIPLE = 64,
};

static uint64_t capacity_of(const struct link *link)
{
    return min_u64(MOST_BYTES / link->head.format.stride, link->bound.rows / LEAST_TABLE_MULTIPLE);
}

static void admit(struct link *link, struct row_set *set)
{
    struct status status;
    if (set->count > 0 &&
        link_admit(link, link->follower.remote->stream, set, &status) != STATUS_OK &&
        status.code != STATUS_BUSY && log_allow(&link->follower.log_limit))
        log_write(LOG_LEVEL_WARNING, "cannot keep fetched rows: %s", status.message);
}

void lobby_clear(struct lobby *lobby)
{
    lease_end(&lobby->lease);
    id_map_free(&lobby->places);
    *lobby = (struct lobby){0};
}

void lobby_admit(struct link *link)
{
    admit(link, &link->lobby.set);
    lobby_clear(&link->lobby);
}

static bool make_room(struct link *link, uint64_t count)
{
    struct lobby *lobby = &link->lobby;
    const uint64_t capacity = capacity_of(link);
    struct status ignored;
    if (count > capacity)
        return false;
    if (lobby->set.count + count > capacity)
        lobby_admit(link);
    lobby->lease.scratch = &link->store->scratch;
    return id_map_reserve(&lobby->places, count, &ignored) == STATUS_OK &&
           (lobby->set.rows || row_set_open(&lobby->set, capacity, link->head.format.stride,
                                            &lobby->lease, &ignored) == STATUS_OK);
}

void lobby_enter(struct link *link, struct row_set *set, bool urgent)
{
    struct lobby *lobby = &link->lobby;
    if (urgent || set->count == 0 || link->freezes > 0 || !make_room(link, set->count)) {
        admit(link, set);
        return;
    }
    bound_remember(&link->bound, set);
    for (uint64_t i = 0; i < set->count; i++)
        if (set->states[i] == ROW_PRESENT)
            row_set_put(&lobby->set, row_set_add_once(&lobby->set, &lobby->places, set->ids[i]),
                        row_set_row(set, i), set->tags[i]);
}
