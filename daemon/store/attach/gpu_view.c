#include "daemon/store/attach/gpu_view.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/descriptors.h"
#include "common/base/memory/shared_file.h"
#include "daemon/store/attach/gpu_share.h"

#define STEP_BYTES (UINT64_C(1) << 30) /* that a client maps before it is heard from again */

_Static_assert(GPU_MESSAGE_PIECES <= DESCRIPTORS_MOST, "each piece has a descriptor");

static pthread_mutex_t *lists_of(const struct gpu_view *view)
{
    return &view->views->store->attachments.lists;
}

void gpu_view_open(struct gpu_view *view)
{
    struct gpu_views *views = view->views;
    pthread_rwlock_wrlock(&views->lock);
    pthread_mutex_lock(lists_of(view));
    view->signals->cache_epoch = views->cache_epoch;
    LIST_INSERT_HEAD(&views->all, view, link);
    views->count++;
    pthread_mutex_unlock(lists_of(view));
    pthread_rwlock_unlock(&views->lock);
    caches_await_users(&views->device->caches);
}

void gpu_view_close(struct gpu_view *view)
{
    struct gpu_views *views = view->views;
    pthread_rwlock_wrlock(&views->lock);
    pthread_mutex_lock(lists_of(view));
    LIST_REMOVE(view, link);
    views->some_left = true;
    views->count--;
    pthread_mutex_unlock(lists_of(view));
    pthread_rwlock_unlock(&views->lock);
    if (view->notes)
        munmap(view->notes, gpu_notes_bytes(view->attachment->binding_count));
}

/* ---- States. ---- */

static uint64_t *place_in(const struct binding *binding, uint32_t column)
{
    const struct attachment *attachment = binding->attachment;
    return gpu_signals_column(attachment->gpu->signals, attachment->binding_count, column) +
           (binding - attachment->bindings);
}

static struct gpu_state state_of(const struct binding *binding)
{
    const struct gpu_share *share = binding_gpu_share(binding);
    return share ? share->state : (struct gpu_state){0};
}

void gpu_view_show(const struct binding *binding)
{
    const struct gpu_view *view = binding->attachment->gpu;
    const struct gpu_state state = state_of(binding);
    if (!binding->is_shown)
        return;
    SHARED_STORE(*place_in(binding, view->column), gpu_word_of(view->joints, state, state));
    if (!binding->table)
        return;
    SHARED_STORE(*place_in(binding, GPU_COLUMN_VERSIONS), binding->table->version);
    SHARED_STORE(*place_in(binding, GPU_COLUMN_ROWS), binding->table->stats.rows);
}

void gpu_view_show_jointly(struct gpu_view *view)
{
    for (size_t i = 0; i < view->attachment->binding_count; i++) {
        const struct binding *binding = &view->attachment->bindings[i];
        uint64_t *word = place_in(binding, view->column);
        const struct gpu_state before = gpu_word_state(SHARED_LOAD(*word), view->joints);
        const struct gpu_state after = binding->is_shown ? state_of(binding) : before;
        SHARED_STORE(*word, gpu_word_of(view->joints + 1, after, before));
    }
    view->joints++;
}

/* ---- Updates. ---- */

/* A file that cannot shrink can be read without a fault. */
static struct gpu_notes *map_notes(const struct descriptors *files, uint64_t bytes)
{
    struct stat about;
    const int seals = files->count == 1 ? fcntl(files->each[0], F_GET_SEALS) : -1;
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(files->each[0], &about) != 0 ||
        (uint64_t)about.st_size < bytes)
        return NULL;
    return shared_file_map(files->each[0], bytes, false);
}

/* The notes outlast a channel, so what they have counted and missed so far is not this view's. */
static void adopt_notes(struct gpu_view *view, struct gpu_notes *notes)
{
    pthread_mutex_lock(lists_of(view));
    for (size_t i = 0; i < view->attachment->binding_count; i++) {
        struct binding *binding = &view->attachment->bindings[i];
        binding->counts = (const _Atomic uint64_t *)gpu_notes_counts(notes, i);
        for (int count = 0; count < ATTACHED_COUNTS; count++)
            binding->counted[count] = binding->counts[count];
    }
    pthread_mutex_unlock(lists_of(view));
    view->signals->miss_tail = SHARED_LOAD(notes->miss_head);
    view->miss_tail = view->signals->miss_tail;
    view->notes = notes;
}

static bool receive_notes(struct gpu_view *view)
{
    struct descriptors files;
    char byte;
    bool lost;
    if (descriptors_receive(view->attachment->channel, &byte, 1, MSG_DONTWAIT, &files, &lost) < 0)
        return false;
    struct gpu_notes *notes = map_notes(&files, gpu_notes_bytes(view->attachment->binding_count));
    descriptors_close(&files);
    if (notes)
        adopt_notes(view, notes);
    errno = EPROTO;
    return notes != NULL;
}

bool gpu_view_begin_update(struct gpu_view *view)
{
    if (!view->notes && !receive_notes(view))
        return false;
    memset(view->sent, 0, sizeof view->sent);
    pthread_mutex_lock(lists_of(view));
    view->column = !view->column;
    for (size_t i = 0; i < view->attachment->binding_count; i++) {
        view->attachment->bindings[i].is_shown = true;
        gpu_view_show(&view->attachment->bindings[i]);
    }
    pthread_mutex_unlock(lists_of(view));
    return true;
}

/* Hits are noted in these parts. */
static bool is_writable(enum gpu_part part)
{
    return part == GPU_PART_SLOTS || part == GPU_PART_TOUCHED || part == GPU_PART_CACHE_INDEX;
}

static bool send_pieces(struct gpu_view *view, uint32_t position, const struct export *export)
{
    const struct exported_piece *pieces = export->pieces + view->next_piece;
    struct attached_change message;
    int descriptors[GPU_MESSAGE_PIECES];
    memset(&message, 0, sizeof message);
    message.position = position;
    message.has_pieces = true;
    message.pieces.part = view->next_part;
    message.pieces.memory = export->place.memory;
    message.pieces.memory_bytes = export->memory_bytes;
    message.pieces.kind = export->kind;
    message.pieces.writable = is_writable(view->next_part);
    const uint64_t most = min_u64(GPU_MESSAGE_PIECES, export->piece_count - view->next_piece);
    while (message.pieces.count < most &&
           pieces[message.pieces.count].offset - pieces->offset < STEP_BYTES)
        message.pieces.count++;
    message.pieces.offset = pieces->offset;
    for (uint32_t i = 0; i < message.pieces.count; i++) {
        message.pieces.bytes[i] = pieces[i].bytes;
        descriptors[i] = pieces[i].descriptor;
    }
    if (!descriptors_send(view->attachment->channel, &message, sizeof message, descriptors,
                          message.pieces.count))
        return false;
    view->next_piece += message.pieces.count;
    return true;
}

bool gpu_view_send_parts(struct gpu_view *view, const struct binding *binding,
                         struct attached_change *change)
{
    const struct gpu_share *share = binding_gpu_share(binding);
    if (share->refusal) {
        status_set(&change->refusal, STATUS_OUT_OF_MEMORY,
                   "the daemon had no memory or no descriptors to hand table \"%s\" on",
                   binding->name);
        return true;
    }
    for (view->next_part = 0; view->next_part < GPU_PARTS; view->next_part++) {
        const struct export *export = share->told.parts[view->next_part];
        if (!export)
            continue;
        change->on_gpu.parts[view->next_part] = export->place;
        if (view->sent[view->next_part] == export->place.memory)
            continue;
        while (view->next_piece < export->piece_count)
            if (!send_pieces(view, change->position, export))
                return false;
        view->sent[view->next_part] = export->place.memory;
        view->next_piece = 0;
    }
    memcpy(&change->on_gpu.facts, &share->told.facts, sizeof share->told.facts);
    change->on_gpu.facts.generation = binding->table->generation;
    return true;
}

/* ---- Pins and misses. ---- */

static uint64_t pin_count_of(const struct gpu_notes *notes)
{
    return notes ? min_u64(SHARED_LOAD(notes->pin_count), GPU_PINS) : 0;
}

void gpu_gathers_add(struct gpu_gathers *gathers, const struct gpu_view *view)
{
    const struct gpu_notes *notes = view->notes;
    const uint64_t count = pin_count_of(notes);
    for (uint64_t pin = 0; pin < count && !view->attachment->cut_off; pin++) {
        if (gathers->count == GPU_GATHERS_ROOM)
            gpu_gathers_await(gathers);
        const uint32_t seen = SHARED_LOAD(notes->pins[pin]);
        if (seen)
            gathers->each[gathers->count++] =
                (struct seen_pin){view->attachment, &notes->pins[pin], seen};
    }
}

static bool is_under_way(const struct seen_pin *gather)
{
    return SHARED_LOAD(*gather->pin) == gather->seen && !gather->attachment->cut_off;
}

void gpu_gathers_await(struct gpu_gathers *gathers)
{
    struct client_wait wait = attachments_wait(gathers->attachments);
    for (; gathers->count > 0; gathers->count--) {
        const struct seen_pin *gather = &gathers->each[gathers->count - 1];
        while (is_under_way(gather)) {
            if (wait.sleeps && attachment_has_hung_up(gather->attachment))
                attachment_cut_off(gather->attachment);
            else if (!client_wait_turn(&wait) && is_under_way(gather))
                attachment_give_up(gather->attachment, "has stalled in a lookup");
        }
    }
}

void gpu_view_abandon(struct gpu_view *view)
{
    const struct gpu_notes *notes = view->notes;
    for (uint64_t pin = 0, count = pin_count_of(notes); pin < count; pin++)
        if (SHARED_LOAD(notes->pins[pin])) {
            slabs_retire(&view->views->device->budget.slabs);
            break;
        }
    for (const uint64_t start_ns = clock_ns(); clock_ns() - start_ns < GPU_CUT_OFF_NOTICE_NS;)
        usleep(GPU_CUT_OFF_NOTICE_NS / 1000);
}

uint64_t gpu_view_new_misses(const struct gpu_view *view)
{
    const struct gpu_notes *notes = view->notes;
    const uint64_t count = notes ? SHARED_LOAD(notes->miss_head) - view->miss_tail : 0;
    return count <= INT64_MAX ? count : 0;
}

/* Gives each name that has misses, and a cached table, a list with room for them. In place of the
 * number of its misses it then has that of the list, or else UINT32_MAX. */
static void open_lists(const struct gpu_view *view, uint32_t *of_names, struct missed *missed)
{
    pthread_mutex_lock(lists_of(view));
    for (size_t i = 0; i < view->attachment->binding_count; i++) {
        struct table *table = view->attachment->bindings[i].table;
        const uint32_t count = of_names[i];
        of_names[i] = UINT32_MAX;
        if (count == 0 || !table || !table->cached || missed->list_count == missed->list_room)
            continue;
        of_names[i] = missed->list_count;
        missed->lists[missed->list_count++] =
            (struct missed_ids){table_retain(table), missed->ids + missed->id_count, 0};
        missed->id_count += count;
    }
    pthread_mutex_unlock(lists_of(view));
}

static void sort_misses(const struct gpu_view *view, const struct gpu_miss *misses, uint64_t count,
                        uint32_t *of_names, struct missed *missed)
{
    const size_t names = view->attachment->binding_count;
    for (uint64_t i = 0; i < count; i++)
        if (misses[i].name < names)
            of_names[misses[i].name]++;
    open_lists(view, of_names, missed);
    for (uint64_t i = 0; i < count; i++) {
        if (misses[i].name >= names || of_names[misses[i].name] == UINT32_MAX)
            continue;
        struct missed_ids *list = &missed->lists[of_names[misses[i].name]];
        list->ids[list->count++] = misses[i].id;
    }
}

/* The client may change the ring meanwhile, so it is read once. */
void gpu_view_take_misses(struct gpu_view *view, uint64_t most, struct missed *missed)
{
    const struct gpu_notes *notes = view->notes;
    const uint64_t offered = gpu_view_new_misses(view);
    const uint64_t kept = min_u64(offered, GPU_MISS_RING);
    const uint64_t count = min_u64(kept, most);
    struct gpu_miss *misses = calloc(count + 1, sizeof *misses);
    uint32_t *of_names = calloc(view->attachment->binding_count, sizeof *of_names);
    for (uint64_t i = 0; misses && i < count; i++)
        misses[i] = notes->misses[(view->miss_tail + i * kept / count) % GPU_MISS_RING];
    view->miss_tail += offered;
    SHARED_STORE(view->signals->miss_tail, view->miss_tail);
    if (misses && of_names)
        sort_misses(view, misses, count, of_names, missed);
    free(misses);
    free(of_names);
}
