#include "daemon/store/attach/attachment.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/base/descriptors.h"
#include "common/base/memory/host_memory.h"
#include "common/base/memory/shared_file.h"
#include "daemon/store/attach/gpu_share.h"
#include "daemon/store/attach/gpu_view.h"
#include "daemon/store/attach/share.h"

#define SLEEP_US 50

static bool keep_names(struct attachment *self, const char *const *names)
{
    for (size_t i = 0; i < self->binding_count; i++) {
        const size_t bytes = strlen(names[i]) + 1;
        char *name = arena_alloc(&self->arena, bytes, 1);
        if (!name)
            return false;
        struct binding *binding = &self->bindings[i];
        *binding = (struct binding){.attachment = self, .name = memcpy(name, names[i], bytes)};
        if (!self->device) {
            binding->slot = &self->readers->slots[i];
            binding->counts = binding->slot->counts;
        }
        binding_mark_untold(binding);
    }
    return true;
}

static bool open_channel(struct attachment *self, const int *files, int *client_end)
{
    const struct attached_opening opening = {.name_count = self->binding_count};
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return false;
    self->channel = ends[0];
    *client_end = ends[1];
    if (descriptors_send(self->channel, &opening, sizeof opening, files, OPENING_FILES))
        return true;
    close(ends[1]);
    return false;
}

static bool make_gpu_view(struct attachment *self)
{
    self->gpu = arena_alloc(&self->arena, 1, sizeof *self->gpu);
    if (self->gpu)
        *self->gpu = (struct gpu_view){.attachment = self,
                                       .views = &self->device->views,
                                       .signals = (struct gpu_signals *)self->readers};
    return self->gpu != NULL;
}

static bool open_parts(struct attachment *self, const char *const *names, int life_file,
                       int *client_end)
{
    int files[OPENING_FILES] = {[OPENING_LIFE] = life_file};
    self->readers = shared_file_make(self->readers_bytes, &files[OPENING_READERS]);
    if (!self->readers)
        return false;
    const bool opened = shared_file_seal(files[OPENING_READERS], self->readers_bytes, false) &&
                        shared_file_fill(files[OPENING_READERS], (uint8_t *)self->readers, 0,
                                         self->readers_bytes) &&
                        keep_names(self, names) && (!self->device || make_gpu_view(self)) &&
                        open_channel(self, files, client_end);
    close(files[OPENING_READERS]);
    return opened;
}

enum status_code attachment_new(const char *const *names, size_t count, struct device *device,
                                int life_file, struct attachment **made, int *client_end,
                                struct status *status)
{
    const uint64_t bytes =
        round_up(device ? gpu_signals_bytes(count)
                        : sizeof(struct attached_readers) + count * sizeof(struct attached_slot),
                 (uint64_t)sysconf(_SC_PAGESIZE));
    TRY(host_memory_check(bytes + count * (sizeof(struct binding) + LIMIT_NAME_BYTES), status));
    struct attachment *self = calloc(1, sizeof *self + count * sizeof *self->bindings);
    if (!self)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate a view");
    self->device = device;
    self->channel = -1;
    self->readers_bytes = bytes;
    self->binding_count = count;
    if (!open_parts(self, names, life_file, client_end)) {
        status_set(status, STATUS_OUT_OF_MEMORY, "cannot make a view: %s", strerror(errno));
        attachment_free(self);
        return STATUS_OUT_OF_MEMORY;
    }
    *made = self;
    return STATUS_OK;
}

void attachment_free(struct attachment *attachment)
{
    if (attachment->channel >= 0)
        close(attachment->channel);
    if (attachment->readers)
        munmap(attachment->readers, attachment->readers_bytes);
    arena_clear(&attachment->arena);
    free(attachment);
}

void attachment_cut_off(struct attachment *attachment)
{
    attachment->readers->cut_off = true;
    if (attachment->gpu && !attachment->cut_off)
        gpu_view_abandon(attachment->gpu);
    attachment->cut_off = true;
    shutdown(attachment->channel, SHUT_RDWR);
}

void attachment_give_up(struct attachment *attachment, const char *what_it_did)
{
    log_write(LOG_LEVEL_WARNING, "cutting off a view of \"%s\"%s: it %s (see --stall-timeout-ms)",
              attachment->bindings[0].name, attachment->binding_count > 1 ? " and others" : "",
              what_it_did);
    attachment_cut_off(attachment);
}

bool attachment_has_hung_up(const struct attachment *attachment)
{
    struct pollfd watched = {.fd = attachment->channel};
    return poll(&watched, 1, 0) == 1;
}

static bool send_change(struct attachment *self, size_t position)
{
    const struct binding *binding = &self->bindings[position];
    struct attached_change change;
    int files[ATTACHED_FILES];
    size_t file_count = 0;
    memset(&change, 0, sizeof change); /* Its padding leaves the process too. */
    change.position = (uint32_t)position;
    if (!binding->table)
        table_not_found(binding->name, &change.refusal);
    else if (binding->in_share && !self->gpu)
        file_count = share_describe(binding->table, &change.table, files);
    else if (binding->in_share && !gpu_view_send_parts(self->gpu, binding, &change))
        return false;
    else if (!binding->in_share && share_check(binding->table, &change.refusal) == STATUS_OK)
        status_set(&change.refusal, STATUS_OUT_OF_MEMORY, "there was no room to share table \"%s\"",
                   binding->name);
    change.last = self->untold_count == 1;
    if (self->gpu)
        change.on_gpu.column = self->gpu->column;
    return descriptors_send(self->channel, &change, sizeof change, files, file_count);
}

static bool send_untold(struct attachment *self)
{
    if (self->gpu && self->untold_count > 0 && !self->is_updating &&
        !gpu_view_begin_update(self->gpu))
        return false;
    self->is_updating = true;
    for (; self->untold_count > 0; self->next_untold++) {
        struct binding *binding = &self->bindings[self->next_untold];
        if (!binding->untold)
            continue;
        self->awaits_answer = true;
        if (!send_change(self, self->next_untold))
            return false;
        binding->untold = false;
        self->untold_count--;
    }
    self->is_updating = false;
    return true;
}

/* An answer is 0. Before it, any other byte says that the client has mapped some more. */
static bool receive_answer(struct attachment *self)
{
    char byte;
    errno = ECONNRESET;
    while (self->awaits_answer && recv(self->channel, &byte, 1, MSG_DONTWAIT) == 1) {
        self->has_advanced |= byte != 0;
        self->awaits_answer = byte != 0 || self->is_updating;
    }
    return !self->awaits_answer;
}

bool attachment_tell(struct attachment *attachment)
{
    if (attachment->cut_off)
        return true;
    const bool is_sent = send_untold(attachment);
    /* The system allows only so many descriptors on their way. */
    const bool is_sound = is_sent || errno == EAGAIN || errno == ETOOMANYREFS;
    if (is_sound && !attachment->awaits_answer)
        return is_sent;
    if (is_sound && receive_answer(attachment))
        return true;
    if (!is_sound || errno != EAGAIN)
        attachment_cut_off(attachment);
    return attachment->cut_off;
}

void binding_mark_untold(struct binding *binding)
{
    struct attachment *attachment = binding->attachment;
    attachment->untold_count += !binding->untold;
    attachment->next_untold = 0;
    binding->untold = true;
}

void binding_set(struct binding *binding, struct table *table)
{
    if (binding->in_share)
        LIST_REMOVE(binding, link);
    table_release(binding->table);
    binding->table = table;
    binding->in_share = table && share_is_open(table, binding->attachment->device);
    binding->is_shown = false;
    if (binding->in_share) {
        struct bindings *bindings = binding->attachment->gpu ? &binding_gpu_share(binding)->bindings
                                                             : &table->share->bindings;
        LIST_INSERT_HEAD(bindings, binding, link);
    }
    binding_mark_untold(binding);
}

void binding_count(struct binding *binding)
{
    struct table *table = binding->table;
    int64_t added[ATTACHED_COUNTS];
    if (!binding->counts)
        return;
    /* Gathers on several streams may show their totals out of order. */
    for (int i = 0; i < ATTACHED_COUNTS; i++) {
        const uint64_t more = binding->counts[i] - binding->counted[i];
        added[i] = more <= INT64_MAX ? (int64_t)more : 0;
        binding->counted[i] += (uint64_t)added[i];
    }
    if (!table)
        return;
    /* Gathers on the host say nothing of a cache's hit rate. */
    const enum counter found = table->cached && binding->slot ? COUNTER_CPU_ROUTED : COUNTER_HITS;
    table_count(table, COUNTER_IDS, added[ATTACHED_IDS]);
    table_count(table, found, added[ATTACHED_FOUND]);
    table_count(table, COUNTER_MISSES, added[ATTACHED_MISSES]);
    table_count(table, COUNTER_INVALID, added[ATTACHED_INVALID]);
    table_count(table, COUNTER_MISSING, added[ATTACHED_MISSING]);
    if (added[ATTACHED_WARNINGS] > 0 && log_allow(&table->stats.bounds_limit))
        log_write(LOG_LEVEL_WARNING,
                  "table \"%s\": an attached lookup had ids or offsets that are out of bounds",
                  table->name);
}

bool client_wait_turn(struct client_wait *wait)
{
    wait->sleeps = wait->sleeps || !spin_turn(&wait->spin, SPIN_NS);
    if (!wait->sleeps)
        return true;
    if (clock_ns() >= wait->deadline_ns)
        return false;
    usleep(SLEEP_US);
    return true;
}
