#include "daemon/engine/write/carry.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/memory/host_memory.h"
#include "daemon/engine/keys.h"
#include "daemon/engine/write/delta.h"
#include "daemon/engine/write/write_group.h"

/* Several swaps of one name share a copy. */
struct write_copy {
    _Atomic unsigned references;
    enum request_kind kind;
    struct write_args args;
    uint64_t version; /* that it made in the old table */
    struct write_origin origin;
    uint64_t bytes;
    uint64_t data[];
};

struct carried {
    struct write_copy *copy;
    struct carried *next;
};

struct carry {
    struct carries *carries;
    const char *name;
    uint64_t begun_ns; /* the uptime */

    /* Guarded by the carries' mutex. */
    struct carried *first;
    struct carried **end;
    uint64_t bytes;
    bool takes_pinned; /* writes that name a generation, too */
    bool starved;      /* a write is lacking */
    bool applied;      /* the new table has some of the writes */
    bool spoilt;       /* it has, and they have since gone with their table */
    struct carry *next;
};

void carries_init(struct carries *carries)
{
    *carries = (struct carries){.mutex = PTHREAD_MUTEX_INITIALIZER};
}

static void release_copy(struct write_copy *copy)
{
    if (!copy || --copy->references > 0)
        return;
    delta_release(copy->args.delta);
    free(copy);
}

/* Frees a list up to `end`. */
static void free_carried(struct carried *carried, const struct carried *end)
{
    for (struct carried *next; carried != end; carried = next) {
        next = carried->next;
        release_copy(carried->copy);
        free(carried);
    }
}

static struct carried *take_list(struct carry *carry)
{
    struct carried *list = carry->first;
    carry->first = NULL;
    carry->end = &carry->first;
    carry->bytes = 0;
    return list;
}

enum status_code carry_begin(const struct lane_context *context, struct request *request)
{
    const struct load_args *args = &request->args.load;
    if (request->kind != REQUEST_LOAD || !args->replace || !args->table || args->options.remote ||
        args->options.temporary)
        return STATUS_OK;
    struct carries *carries = context->carries;
    struct carry *carry = arena_alloc(&request->arena, 1, sizeof *carry);
    if (!carry)
        return status_fail(&request->status, STATUS_OUT_OF_MEMORY, "cannot allocate the request");
    pthread_mutex_lock(&carries->mutex);
    *carry = (struct carry){.carries = carries,
                            .name = args->table,
                            .begun_ns = table_clock_uptime(),
                            .end = &carry->first,
                            .next = carries->first};
    carries->first = carry;
    pthread_mutex_unlock(&carries->mutex);
    request->carry = carry;
    return STATUS_OK;
}

void carry_end(struct request *request)
{
    struct carry *carry = request->carry;
    struct carries *carries = carry->carries;
    pthread_mutex_lock(&carries->mutex);
    if (carries->first == carry)
        carries->first = carry->next;
    for (struct carry *each = carries->first; each; each = each->next)
        if (each->next == carry)
            each->next = carry->next;
    pthread_mutex_unlock(&carries->mutex);
    free_carried(carry->first, NULL);
    request->carry = NULL;
}

void carry_every_write(struct carry *carry)
{
    pthread_mutex_lock(&carry->carries->mutex);
    carry->takes_pinned = true;
    pthread_mutex_unlock(&carry->carries->mutex);
}

void carry_skip_through(struct carry *carry, uint64_t version)
{
    pthread_mutex_lock(&carry->carries->mutex);
    struct carried *skipped = carry->first;
    for (; carry->first && carry->first->copy->version <= version;
         carry->first = carry->first->next)
        carry->bytes -= carry->first->copy->bytes;
    if (!carry->first)
        carry->end = &carry->first;
    free_carried(skipped, carry->first);
    pthread_mutex_unlock(&carry->carries->mutex);
}

/* The first carry, from `carry` on, that takes a write which names its table so. */
static struct carry *find(struct carry *carry, struct table_reference table)
{
    while (carry && (strcmp(carry->name, table.name) != 0 ||
                     (table.if_generation.given && !carry->takes_pinned)))
        carry = carry->next;
    return carry;
}

static uint64_t room_for(const struct tensor *tensor)
{
    return tensor_given(tensor) ? round_up(tensor_bytes(tensor), sizeof(uint64_t)) : 0;
}

static bool copy_tensor(struct staging *staging, struct tensor *tensor, uint8_t **room)
{
    if (!tensor_given(tensor))
        return true;
    if (staging_to_host(staging, tensor, tensor) != STATUS_OK)
        return false;
    if (tensor_bytes(tensor) > 0)
        memcpy(*room, tensor->data, tensor_bytes(tensor));
    tensor->data = *room;
    tensor->memory = MEMORY_HOST;
    *room += room_for(tensor);
    return true;
}

/* Of a part of its `values`, which beside numbers are all absent but one. */
static uint64_t part_bytes(const struct given_attribute *given, enum attribute_part part)
{
    const struct attribute_values *values = &given->values;
    if (!attribute_part(values, part))
        return 0;
    return attribute_part_range(values, part, 0, given->count).count *
           attribute_part_width(values->type, part);
}

static uint64_t room_for_attributes(struct given_attributes given)
{
    uint64_t bytes = given.count * sizeof *given.items;
    for (uint32_t i = 0; i < given.count; i++) {
        bytes += room_for(&given.items[i].numbers);
        for (int part = 0; part < VALUES_PARTS; part++)
            bytes += round_up(part_bytes(&given.items[i], part), sizeof(uint64_t));
    }
    return bytes;
}

static bool copy_attributes(struct staging *staging, struct given_attributes *given, uint8_t **room)
{
    struct given_attribute *items = (struct given_attribute *)*room;
    *room += given->count * sizeof *items;
    for (uint32_t i = 0; i < given->count; i++) {
        items[i] = given->items[i];
        if (!copy_tensor(staging, &items[i].numbers, room))
            return false;
        for (int part = 0; part < VALUES_PARTS; part++) {
            const void *from = attribute_part(&items[i].values, part);
            const uint64_t bytes = part_bytes(&items[i], part);
            attribute_set_part(&items[i].values, part, from ? memcpy(*room, from, bytes) : NULL);
            *room += round_up(bytes, sizeof(uint64_t));
        }
    }
    given->items = items;
    return true;
}

static uint64_t room_for_source(const char *source)
{
    return source ? round_up(strlen(source) + 1, sizeof(uint64_t)) : 0;
}

/* A delta is shared, not copied. */
static struct write_args without_delta(struct write_args args)
{
    if (args.delta)
        args.ids = (struct tensor){0};
    args.delta = NULL;
    return args;
}

static struct write_copy *share_delta(struct write_copy *copy, struct delta *delta)
{
    if (delta) {
        delta_give(delta_retain(delta), &copy->args);
        copy->bytes += delta_bytes(delta);
    }
    return copy;
}

/* NULL without memory. The write itself has succeeded, so its status stays as it is. */
static struct write_copy *copy_write(struct staging *staging, uint64_t version)
{
    struct request *request = staging->request;
    const struct write_args copied = without_delta(request->args.write);
    const struct write_args *args = &copied;
    const uint64_t bytes = sizeof(struct write_copy) + room_for(&args->ids) +
                           keys_copy_bytes(&args->ids) + room_for(&args->values) +
                           room_for(&args->tags) + room_for_attributes(args->attributes) +
                           room_for_source(args->source);
    const bool had_reserve = host_memory_use_reserve(false);
    struct write_copy *copy =
        host_memory_check(bytes, &(struct status){0}) == STATUS_OK ? malloc(bytes) : NULL;
    host_memory_use_reserve(had_reserve);
    if (!copy)
        return NULL;
    *copy = (struct write_copy){
        .references = 1, .kind = request->kind, .args = *args, .version = version, .bytes = bytes};
    copy->args.table = (struct table_reference){0};
    keys_copy(&copy->args.ids, copy->data);
    uint8_t *room = (uint8_t *)copy->data + keys_copy_bytes(&args->ids);
    if (args->source)
        copy->args.source = memcpy(room, args->source, strlen(args->source) + 1);
    room += room_for_source(args->source);
    if (copy_tensor(staging, &copy->args.ids, &room) &&
        copy_tensor(staging, &copy->args.values, &room) &&
        copy_tensor(staging, &copy->args.tags, &room) &&
        copy_attributes(staging, &copy->args.attributes, &room))
        return share_delta(copy, request->args.write.delta);
    request->status.code = STATUS_OK;
    free(copy);
    return NULL;
}

static void append(struct carry *carry, struct write_copy *copy)
{
    struct carried *carried = copy && !carry->starved ? malloc(sizeof *carried) : NULL;
    if (!carried) {
        carry->starved = true;
        free_carried(take_list(carry), NULL);
        return;
    }
    copy->references++;
    *carried = (struct carried){.copy = copy};
    *carry->end = carried;
    carry->end = &carried->next;
    carry->bytes += copy->bytes;
}

static bool is_wanted(struct carries *carries, struct table_reference name)
{
    pthread_mutex_lock(&carries->mutex);
    const bool wanted = find(carries->first, name) != NULL;
    pthread_mutex_unlock(&carries->mutex);
    return wanted;
}

void carry_write(struct staging *staging, const struct table *table, struct write_origin origin)
{
    struct carries *carries = staging->lane->context->carries;
    const struct table_reference name = staging->request->args.write.table;
    if (!carries->first || !name.name || table_is_temporary(table) || !is_wanted(carries, name))
        return;
    struct write_copy *copy = copy_write(staging, table->version);
    if (copy) {
        copy->args.uptime_ns = (struct optional){
            true, table->host.order.kept ? table->expiry.enforced_ns : table_clock_uptime()};
        copy->origin = origin;
    }
    pthread_mutex_lock(&carries->mutex);
    for (struct carry *carry = find(carries->first, name); carry; carry = find(carry->next, name))
        append(carry, copy);
    pthread_mutex_unlock(&carries->mutex);
    release_copy(copy);
} /* NOLINT(clang-analyzer-unix.Malloc): it cannot count the atomic references */

void carry_forget(struct carries *carries, const char *table)
{
    const struct table_reference name = {.name = table};
    pthread_mutex_lock(&carries->mutex);
    for (struct carry *carry = find(carries->first, name); carry; carry = find(carry->next, name)) {
        free_carried(take_list(carry), NULL);
        carry->starved = false;
        carry->spoilt = carry->applied;
    }
    pthread_mutex_unlock(&carries->mutex);
}

uint64_t carry_begun_ns(const struct carry *carry)
{
    return carry->begun_ns;
}

uint64_t carry_backlog(struct carry *carry)
{
    pthread_mutex_lock(&carry->carries->mutex);
    const uint64_t bytes = carry->bytes;
    pthread_mutex_unlock(&carry->carries->mutex);
    return bytes;
}

static void note_outcome(struct request *request)
{
    struct status *status = request->owner;
    if (status->code == STATUS_OK && request->status.code != STATUS_OK)
        *status = request->status;
    arena_clear(&request->arena);
}

static bool would_skip_batches(const struct write_group *group, const struct table *table,
                               const struct write_copy *copy)
{
    const struct optional own = write_group_position(group, table, copy->args.source);
    if (copy->args.if_position.given)
        return own.value != copy->args.if_position.value;
    return own.given && copy->origin.position.given && own.value < copy->origin.position.value;
}

/* How many writes from the start of a list were in one group: at most STATE_GROUP_WRITES. */
static size_t count_companions(const struct carried *list)
{
    size_t count = 0;
    for (const struct carried *each = list;
         each && each->copy->origin.group_base == list->copy->origin.group_base; each = each->next)
        count++;
    return count;
}

static void add_copy(struct write_group *group, const struct write_copy *copy, struct table *table,
                     struct request *request, struct status *status)
{
    if (status->code != STATUS_OK || would_skip_batches(group, table, copy))
        return;
    *request = (struct request){
        .kind = copy->kind, .args.write = copy->args, .done = note_outcome, .owner = status};
    write_group_add(group, request, table_retain(table));
}

/* Applies a commit's worth from the start of a list, and returns the rest. */
static struct carried *apply_some(struct lane *lane, struct carried *list, struct table *table,
                                  struct request *requests, struct status *status)
{
    struct write_group group;
    struct carried *rest = list;
    write_group_init(&group, lane);
    for (size_t taken = 0; rest && status->code == STATUS_OK && !write_group_is_full(&group);) {
        const size_t end = taken + count_companions(rest);
        if (end > STATE_GROUP_WRITES)
            break;
        for (; taken < end; rest = rest->next)
            add_copy(&group, rest->copy, table, &requests[taken++], status);
        write_group_apply_ahead(&group);
    }
    write_group_commit(&group);
    free_carried(list, rest);
    return rest;
}

static enum status_code apply_list(struct lane *lane, struct carried *list, struct table *table,
                                   struct status *status)
{
    struct request *requests = malloc(STATE_GROUP_WRITES * sizeof *requests);
    status->code = STATUS_OK;
    if (!requests)
        status_set(status, STATUS_OUT_OF_MEMORY, "cannot allocate the requests");
    while (requests && list && status->code == STATUS_OK)
        list = apply_some(lane, list, table, requests, status);
    free_carried(list, NULL);
    free(requests);
    if (status->code == STATUS_BAD_REQUEST || status->code == STATUS_OUT_OF_BOUNDS)
        status->code = STATUS_CONFLICT;
    return status->code == STATUS_OK
               ? STATUS_OK
               : status_prefix(status, "the new table cannot take a write that was acknowledged "
                                       "during the load, so the old one stays: ");
}

enum status_code carry_apply(struct lane *lane, struct carry *carry, struct table *table,
                             struct status *status)
{
    pthread_mutex_lock(&carry->carries->mutex);
    const bool starved = carry->starved;
    const bool spoilt = carry->spoilt;
    struct carried *list = starved || spoilt ? NULL : take_list(carry);
    carry->applied |= list != NULL;
    pthread_mutex_unlock(&carry->carries->mutex);
    if (spoilt)
        return status_fail(status, STATUS_CONFLICT,
                           "table \"%s\" was written, and then dropped or renamed, during the load",
                           table->name);
    if (starved)
        return status_fail(status, STATUS_OUT_OF_MEMORY,
                           "table \"%s\": there is no memory for the writes that were acknowledged "
                           "during the load, so the old table stays",
                           table->name);
    return list ? apply_list(lane, list, table, status) : STATUS_OK;
}
