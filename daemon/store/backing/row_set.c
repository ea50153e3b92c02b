#include "daemon/store/backing/row_set.h"

#include "common/base/memory/host_memory.h"

enum status_code row_set_open(struct row_set *set, uint64_t capacity, uint32_t stride,
                              struct lease *lease, struct status *status)
{
    const uint64_t row_bytes = round_up(capacity * stride, 16);
    const uint64_t bytes = row_bytes + capacity * (3 * sizeof(uint64_t) + 1);
    TRY(host_memory_check_request(bytes, status));
    *set =
        (struct row_set){.stride = stride, .rows = lease_take(lease, MEMORY_PINNED, bytes, status)};
    if (!set->rows)
        return STATUS_OUT_OF_MEMORY;
    set->ids = (uint64_t *)(set->rows + row_bytes);
    set->tags = set->ids + capacity;
    set->stamps = set->tags + capacity;
    set->states = (uint8_t *)(set->stamps + capacity);
    return STATUS_OK;
}

void row_set_filter(struct row_set *set,
                    bool (*keeps)(void *context, const struct row_set *set, uint64_t place),
                    void *context)
{
    uint64_t kept = 0;
    for (uint64_t place = 0; place < set->count; place++) {
        if (!keeps(context, set, place))
            continue;
        if (kept < place) {
            set->ids[kept] = set->ids[place];
            row_set_put(set, kept, row_set_row(set, place), set->tags[place]);
            set->states[kept] = set->states[place];
        }
        kept++;
    }
    set->count = kept;
}

enum status_code row_set_list_absent(const struct row_set *set, struct lease *lease,
                                     struct row_set *absent, struct status *status)
{
    TRY(row_set_open(absent, set->count, 0, lease, status));
    for (uint64_t i = 0; i < set->count; i++)
        if (set->states[i] == ROW_ABSENT)
            row_set_add(absent, set->ids[i]);
    return STATUS_OK;
}
