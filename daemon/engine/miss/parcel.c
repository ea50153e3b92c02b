/* A detour's parcels: listing the ids, and having the rows filled in. */
#include "daemon/engine/miss/detour.h"
#include "kernels/cpu/lookup/probe.h"

#define BLOCK_IDS PROBE_MOST_KEYS

void parcels_discard(struct detour *detour)
{
    for (struct parcel *parcel = detour->parcels; parcel; parcel = parcel->next) {
        id_map_free(&parcel->places);
        table_release(parcel->stand_in);
        table_release(parcel->table);
    }
    detour->parcels = NULL;
    lease_end(&detour->staging.lease);
}

struct parcel *parcel_find(const struct detour *detour, const struct table *table)
{
    struct parcel *parcel = detour->parcels;
    while (parcel && parcel->table != table)
        parcel = parcel->next;
    return parcel;
}

struct parcel *parcel_open(struct detour *detour, struct table *table, uint64_t most_ids)
{
    struct staging *staging = &detour->staging;
    struct status *status = &staging->request->status;
    struct parcel *parcel = staging_host_alloc(staging, 1, sizeof *parcel);
    if (!parcel)
        return NULL;
    parcel->table = table_retain(table);
    struct parcel **place = &detour->parcels;
    while (*place && (uintptr_t)(*place)->table < (uintptr_t)table)
        place = &(*place)->next;
    parcel->next = *place;
    *place = parcel;
    return row_set_open(&parcel->set, most_ids, 0, &staging->lease, status) == STATUS_OK ? parcel
                                                                                         : NULL;
}

enum status_code parcel_add(struct detour *detour, struct parcel *parcel, const struct tensor *ids,
                            uint64_t *locations)
{
    const uint64_t id_count = table_id_count(parcel->table);
    struct tensor readable;
    uint64_t block[BLOCK_IDS];
    uint64_t unused[BLOCK_IDS];
    TRY(staging_to_host(&detour->staging, ids, &readable));
    for (uint64_t first = 0; first < ids->shape[0]; first += BLOCK_IDS) {
        const uint32_t count = (uint32_t)min_u64(BLOCK_IDS, ids->shape[0] - first);
        uint64_t *located = locations ? locations + first : unused;
        tensor_read_integers(&readable, first, count, (int64_t *)block);
        for (uint32_t i = 0; i < count; i++)
            located[i] = locate_bounds_of(id_count, (int64_t)block[i]);
        if (parcel->loans.list)
            loans_take(&parcel->loans, parcel->table, block, count, located);
        /* The map gets its size from the first block's share of ids that need it. */
        uint64_t needed = 0;
        for (uint32_t i = 0; i < count; i++)
            needed += located[i] == LOCATION_MISS;
        if (first == 0)
            needed = min_u64(needed * ids->shape[0] / count, 1 << 20);
        TRY(id_map_reserve(&parcel->places, needed, &detour->staging.request->status));
        for (uint32_t i = 0; i < count; i++)
            if (located[i] == LOCATION_MISS)
                located[i] =
                    LOCATION_HOST | row_set_add_once(&parcel->set, &parcel->places, block[i]);
    }
    return STATUS_OK;
}

static bool is_of(const struct feature *feature, const struct table *table)
{
    return feature->detoured && feature->table == table;
}

static enum status_code add_features(struct detour *detour, struct parcel *parcel,
                                     const struct feature_list *list, bool locates)
{
    for (struct feature *feature = list->features; feature < list->features + list->count;
         feature++) {
        if (!is_of(feature, parcel->table))
            continue;
        const uint64_t bytes = feature->given_ids.shape[0] * sizeof(uint64_t);
        uint64_t *locations = locates ? staging_take(&detour->staging, MEMORY_PINNED, bytes) : NULL;
        if (locates && !locations)
            return STATUS_OUT_OF_MEMORY;
        TRY(parcel_add(detour, parcel, &feature->given_ids, locations));
        feature->gather.locations = locations;
    }
    return STATUS_OK;
}

/* A lookup of more ids than the table holds would evict its own loans. One lock covers all its
 * features, so that an id is not a loan in one and a copy in another. */
static enum status_code list_table(struct detour *detour, const struct feature_list *list,
                                   struct table *table, bool locates)
{
    uint64_t most_ids = 1;
    for (uint32_t i = 0; i < list->count; i++)
        if (is_of(&list->features[i], table))
            most_ids += list->features[i].given_ids.shape[0];
    struct parcel *parcel = parcel_open(detour, table, most_ids);
    if (!parcel)
        return STATUS_OUT_OF_MEMORY;
    TRY(id_map_reserve(&parcel->places, 1, &detour->staging.request->status));
    if (table->fallback_id.given)
        row_set_add_once(&parcel->set, &parcel->places, table->fallback_id.value);
    if (!detour->borrows || most_ids > table->link->bound.rows)
        return add_features(detour, parcel, list, locates);
    parcel->loans.list =
        staging_take(&detour->staging, MEMORY_PINNED, most_ids * sizeof(struct loan));
    if (!parcel->loans.list)
        return STATUS_OUT_OF_MEMORY;
    table_read_lock(table, TABLE_SLOW);
    const enum status_code code = add_features(detour, parcel, list, locates);
    table_read_unlock(table, TABLE_SLOW);
    return code;
}

enum status_code parcels_list_features(struct detour *detour, const struct feature_list *list,
                                       bool locates)
{
    for (uint32_t i = 0; i < list->count; i++)
        if (list->features[i].detoured && !parcel_find(detour, list->features[i].table))
            TRY(list_table(detour, list, list->features[i].table, locates));
    return STATUS_OK;
}

static enum status_code make_room_for_rows(struct detour *detour, struct parcel *parcel)
{
    const struct row_set listed = parcel->set;
    TRY(row_set_open(&parcel->set, listed.count, parcel->table->host.format.stride,
                     &detour->staging.lease, &detour->staging.request->status));
    for (uint64_t i = 0; i < listed.count; i++)
        row_set_add(&parcel->set, listed.ids[i]);
    return STATUS_OK;
}

static void end_want(struct detour *detour)
{
    if (--detour->wants == 0)
        detour_continue(detour, detour->step);
}

static void on_fetched(struct want *want)
{
    end_want(want->context);
}

/* The local rows are copied while the others are on their way. */
static void fill(struct detour *detour, struct parcel *parcel, uint32_t *places)
{
    struct want *want = &parcel->want;
    const uint64_t count = parcel->set.count;
    struct lack local = {.places = places + count};
    for (uint64_t i = 0; i < count; i++)
        places[i] = (uint32_t)i;
    want->lack = (struct lack){places, count};
    link_probe(parcel->table->link, &parcel->set, &want->lack, &local);
    want->spare = local.places + local.count;
    if (want->lack.count > 0) {
        detour->wants++;
        want_post(detour->remote, want);
    }
    link_copy(parcel->table->link, &parcel->set, local);
}

/* The slow lock keeps a writer waiting where it holds up no lookup. */
static void fetch(struct detour *detour, struct parcel *parcel)
{
    struct table *table = parcel->table;
    struct want *want = &parcel->want;
    uint32_t *places =
        staging_take(&detour->staging, MEMORY_PINNED, 2 * parcel->set.count * sizeof *places);
    if (!places)
        return;
    table_read_lock(table, TABLE_SLOW);
    *want = (struct want){.table = table,
                          .set = &parcel->set,
                          .version = table->version,
                          .done = on_fetched,
                          .context = detour};
    if (table->successor)
        want->status.code = STATUS_CONFLICT;
    else if (table->dropped)
        status_set(&want->status, STATUS_NOT_FOUND, "it has been dropped");
    else
        fill(detour, parcel, places);
    table_read_unlock(table, TABLE_SLOW);
}

void parcels_fetch(struct detour *detour, bool with_rows, void (*step)(struct detour *detour))
{
    const struct status *status = &detour->staging.request->status;
    detour->step = step;
    detour->wants = 1;
    for (struct parcel *parcel = detour->parcels; parcel && status->code == STATUS_OK;
         parcel = parcel->next) {
        id_map_free(&parcel->places);
        if (!with_rows || make_room_for_rows(detour, parcel) == STATUS_OK)
            fetch(detour, parcel);
    }
    if (--detour->wants == 0)
        step(detour);
}

bool parcels_are_outdated(struct detour *detour)
{
    struct status *status = &detour->staging.request->status;
    bool outdated = false;
    for (struct parcel *parcel = detour->parcels; parcel && status->code == STATUS_OK;
         parcel = parcel->next) {
        if (parcel->want.status.code == STATUS_CONFLICT) {
            outdated = true;
        } else if (parcel->want.status.code != STATUS_OK) {
            *status = parcel->want.status;
            remote_blame(parcel->table->name, status);
        }
    }
    if (!outdated || status->code != STATUS_OK)
        return false;
    parcels_discard(detour);
    return true;
}
