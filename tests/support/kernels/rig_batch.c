/* The second half of rig.h: batches, and the stages that they go through. */
#include <stdlib.h>
#include <string.h>

#include "tests/support/kernels/rig.h"
#include "tests/support/random.h"

struct keys rig_keys_take(uint32_t capacity, bool counted)
{
    struct keys keys = {.capacity = capacity};
    keys.ids = image_take(capacity * sizeof *keys.ids);
    keys.tables = image_take(capacity * sizeof *keys.tables);
    keys.count = counted ? image_take(sizeof *keys.count) : NULL;
    return keys;
}

struct rig_batch rig_batch_take(uint32_t capacity)
{
    struct rig_batch batch = {.keys = rig_keys_take(capacity, true)};
    batch.locations = image_take(capacity * sizeof *batch.locations);
    batch.misses = image_take(capacity * sizeof *batch.misses);
    batch.host_misses = image_take(capacity * sizeof *batch.host_misses);
    batch.miss_scratch = image_take(sizeof *batch.miss_scratch);
    batch.host_rows = image_take(capacity * sizeof *batch.host_rows);
    batch.reserved = image_take(capacity * sizeof *batch.reserved);
    rig_batch_clear(&batch);
    return batch;
}

void rig_batch_clear(struct rig_batch *batch)
{
    batch->count = *batch->keys.count = 0;
    memset(batch->locations, DEVICE_POISON, batch->keys.capacity * sizeof *batch->locations);
}

void rig_batch_add(const struct rig *rig, struct rig_batch *batch, uint32_t table, uint32_t key)
{
    REQUIRE(batch->count < batch->keys.capacity, "the batch is full");
    batch->keys.ids[batch->count] = rig_id(rig, table, key);
    batch->keys.tables[batch->count] = (uint16_t)table;
    *batch->keys.count = ++batch->count;
}

void rig_batch_draw(struct rig *rig, struct rig_batch *batch, uint32_t count)
{
    const uint32_t all = RIG_TABLES * rig->shape.keys;
    REQUIRE(count <= all, "there are only %u keys", all);
    bool *drawn = calloc(all, sizeof *drawn);
    if (!drawn)
        abort();
    for (rig_batch_clear(batch); batch->count < count;) {
        const uint32_t pick = (uint32_t)random_below(&rig->seed, all);
        if (!drawn[pick])
            rig_batch_add(rig, batch, pick % RIG_TABLES, pick / RIG_TABLES);
        drawn[pick] = true;
    }
    free(drawn);
}

void rig_probe(struct rig *rig, struct rig_batch *batch, bool lock)
{
    const struct probe_job job = {.tables = image_device(rig->device_tables),
                                  .table_count = RIG_TABLES,
                                  .keys = rig_device_keys(batch->keys),
                                  .locations = image_device(batch->locations),
                                  .locks = lock ? image_device(rig->lines.locks) : NULL,
                                  .misses = image_device(batch->misses),
                                  .host_misses = image_device(batch->host_misses),
                                  .miss_count = image_device(batch->miss_scratch)};
    *batch->miss_scratch = 0;
    image_upload();
    device_ops()->cache->probe(device_stream(), &job, 1);
    rig_collect(rig);
    batch->miss_count = RIG_TOTAL(rig, misses);
    REQUIRE(batch->miss_count <= batch->count, "%u of %u missed", batch->miss_count, batch->count);
    for (uint32_t i = 0; i < batch->miss_count; i++)
        batch->host_rows[i] = rig_key(rig, batch->misses[i].table, batch->misses[i].id);
}

/* Also uploads the image. */
static struct admit_job begin_admit(const struct rig *rig, const struct rig_batch *batch)
{
    image_upload();
    return (struct admit_job){.tables = image_device(rig->device_tables),
                              .table_count = RIG_TABLES,
                              .lines = rig_device_lines(rig),
                              .misses = image_device(batch->misses),
                              .host_rows = image_device(batch->host_rows),
                              .count = batch->miss_count,
                              .reserved = image_device(batch->reserved),
                              .locations = image_device(batch->locations),
                              .location_count = batch->keys.capacity};
}

void rig_reserve(struct rig *rig, struct rig_batch *batch)
{
    const struct admit_job job = begin_admit(rig, batch);
    device_ops()->cache->reserve(device_stream(), &job, 1);
    rig_collect(rig);
    rig->lines.hand += batch->miss_count;
}

void rig_fill(struct rig *rig, struct rig_batch *batch, struct fill_range range)
{
    const struct admit_job job = begin_admit(rig, batch);
    range.staged = image_device(range.staged);
    device_ops()->cache->fill(device_stream(), &(struct fill_job){job, range}, 1);
    rig_collect(rig);
}

void rig_publish(struct rig *rig, struct rig_batch *batch)
{
    const struct admit_job job = begin_admit(rig, batch);
    device_ops()->cache->publish(device_stream(), &job, 1);
    rig_collect(rig);
}

void rig_unlock(struct rig *rig, struct rig_batch *batch)
{
    const struct unlock_job job = {rig_device_lines(rig), rig_device_keys(batch->keys),
                                   image_device(batch->locations)};
    image_upload();
    device_ops()->cache->unlock(device_stream(), &job, 1);
    rig_collect(rig);
}

/* The three stages follow each other on the stream, as they do in the engine. */
void rig_admit(struct rig *rig, struct rig_batch *batch)
{
    struct kernel_counters probed[RIG_TABLES];
    rig_probe(rig, batch, true);
    memcpy(probed, rig->counter_sets, sizeof probed);
    const struct admit_job job = begin_admit(rig, batch);
    device_ops()->cache->reserve(device_stream(), &job, 1);
    device_ops()->cache->fill(device_stream(), &(struct fill_job){job, {.count = job.count}}, 1);
    device_ops()->cache->publish(device_stream(), &job, 1);
    rig_collect(rig);
    rig->lines.hand += batch->miss_count;
    for (int i = 0; i < RIG_TABLES; i++) {
        rig->counter_sets[i].found += probed[i].found;
        rig->counter_sets[i].misses += probed[i].misses;
        rig->counter_sets[i].locked += probed[i].locked;
    }
}

void rig_warm(struct rig *rig)
{
    struct rig_batch batch = rig_batch_take(rig->lines.count);
    for (int round = 0; round < 3; round++) {
        rig_batch_draw(rig, &batch, rig->lines.count / 2 + 1);
        rig_admit(rig, &batch);
        rig_unlock(rig, &batch);
    }
}

void rig_check_batch(const struct rig *rig, const struct rig_batch *batch)
{
    for (uint32_t i = 0; i < batch->count; i++) {
        const uint32_t table = batch->keys.tables[i];
        const uint32_t key = rig_key(rig, table, batch->keys.ids[i]);
        const uint64_t location = batch->locations[i] & ~LOCATION_FETCHED;
        const uint64_t line = location & LOCATION_NUMBER;
        REQUIRE(location == (LOCATION_HOST | key) ||
                    (location == (LOCATION_ROW | line) && line < rig->lines.count &&
                     rig_locks(rig, (uint32_t)line) > 0 &&
                     memcmp(rig->lines.rows + line * rig->lines.stride,
                            rig_host_row(rig, table, key), rig->lines.stride) == 0),
                "key %u of table %u is not at %#zx", key, table, location);
    }
}
