#include "daemon/remote/fetch/admission_queue.h"

#include "daemon/remote/remote.h"

enum {
    MOST_BYTES = 256 << 10,
    LEAST_TABLE_MULTIPLE = 64,
};

static uint64_t capacity_of(const struct replica *replica)
{
    return min_u64(MOST_BYTES / replica->head.format.stride,
                   replica->host_cache.rows / LEAST_TABLE_MULTIPLE);
}

static void admit(struct replica *replica, struct row_set *set)
{
    struct status status;
    if (set->count > 0 &&
        replica_admit(replica, replica->follower.remote->stream, set, &status) != STATUS_OK &&
        status.code != STATUS_BUSY && log_allow(&replica->follower.log_limit))
        log_write(LOG_LEVEL_WARNING, "cannot keep fetched rows: %s", status.message);
}

void admission_queue_clear(struct admission_queue *admissions)
{
    lease_end(&admissions->lease);
    id_map_free(&admissions->places);
    *admissions = (struct admission_queue){0};
}

void admission_queue_admit(struct replica *replica)
{
    admit(replica, &replica->admissions.set);
    admission_queue_clear(&replica->admissions);
}

static bool make_room(struct replica *replica, uint64_t count)
{
    struct admission_queue *admissions = &replica->admissions;
    const uint64_t capacity = capacity_of(replica);
    struct status ignored;
    if (count > capacity)
        return false;
    if (admissions->set.count + count > capacity)
        admission_queue_admit(replica);
    admissions->lease.scratch = &replica->store->device.scratch;
    return id_map_reserve(&admissions->places, count, &ignored) == STATUS_OK &&
           (admissions->set.rows ||
            row_set_open(&admissions->set, capacity, replica->head.format.stride,
                         &admissions->lease, &ignored) == STATUS_OK);
}

void admission_queue_enter(struct replica *replica, struct row_set *set, bool urgent)
{
    struct admission_queue *admissions = &replica->admissions;
    if (urgent || set->count == 0 || replica->freezes > 0 || !make_room(replica, set->count)) {
        admit(replica, set);
        return;
    }
    host_cache_remember(&replica->host_cache, set);
    for (uint64_t i = 0; i < set->count; i++)
        if (set->states[i] == ROW_PRESENT)
            row_set_put(&admissions->set,
                        row_set_add_once(&admissions->set, &admissions->places, set->ids[i]),
                        row_set_row(set, i), set->tags[i]);
}
