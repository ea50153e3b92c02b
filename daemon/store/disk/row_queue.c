#include "daemon/store/disk/row_queue.h"

#include <errno.h>
#include <inttypes.h>
#include <libaio.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/portable.h"
#include "protocol/limits.h"

enum {
    BUFFER_BLOCKS = 512,
    RUN_BLOCKS = 64,
    /* The disk starts on these while the next are prepared. */
    SUBMITTED_TOGETHER = 16,
};

_Static_assert(LIMIT_DIM * sizeof(float) / ROW_FILE_BLOCK + 2 <= RUN_BLOCKS, "a row fits a run");

struct run {
    struct iocb request;
    struct row_transfer *transfer;
    struct row_place *places;
    uint64_t count;
    uint64_t first_block; /* in the file */
    uint32_t blocks;
    uint32_t buffer_block;
    uint32_t buffer_blocks;
    const struct row_place *retried_end; /* of all its places, once it goes in parts; or NULL */
    struct run *next_free;
};

struct row_queue {
    io_context_t context;
    uint8_t *buffer;
    bool used[BUFFER_BLOCKS];
    uint32_t next_block;                /* where the search for free ones goes on */
    TAILQ_HEAD(, row_transfer) waiting; /* those that have runs yet to start */
    struct run runs[ROW_QUEUE_DEPTH];
    struct run *free_runs;
    unsigned running;
    struct iocb *unsent[ROW_QUEUE_DEPTH];
    unsigned unsent_count;
    struct row_queue *next_idle;
};

static pthread_mutex_t idle_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct row_queue *idle_queues;

static enum status_code make_queue(struct row_queue **made, struct status *status)
{
    struct row_queue *queue = calloc(1, sizeof *queue);
    uint8_t *buffer = aligned_alloc(ROW_FILE_BLOCK, (size_t)BUFFER_BLOCKS * ROW_FILE_BLOCK);
    const int error = queue && buffer ? -io_setup(ROW_QUEUE_DEPTH, &queue->context) : ENOMEM;
    if (error != 0) {
        free(queue);
        free(buffer);
        return disk_fail(error,
                         error == EAGAIN ? "start asynchronous I/O (see fs.aio-max-nr)"
                                         : "start asynchronous I/O",
                         status);
    }
    queue->buffer = buffer;
    TAILQ_INIT(&queue->waiting);
    for (struct run *run = queue->runs; run < queue->runs + ROW_QUEUE_DEPTH; run++) {
        run->next_free = queue->free_runs;
        queue->free_runs = run;
    }
    *made = queue;
    return STATUS_OK;
}

enum status_code row_queue_take(struct row_queue **queue, struct status *status)
{
    pthread_mutex_lock(&idle_mutex);
    *queue = idle_queues;
    if (*queue)
        idle_queues = (*queue)->next_idle;
    pthread_mutex_unlock(&idle_mutex);
    return *queue ? STATUS_OK : make_queue(queue, status);
}

void row_queue_give_back(struct row_queue *queue)
{
    pthread_mutex_lock(&idle_mutex);
    queue->next_idle = idle_queues;
    idle_queues = queue;
    pthread_mutex_unlock(&idle_mutex);
}

static uint8_t *data_of(const struct row_queue *queue, const struct run *run)
{
    return queue->buffer + (size_t)run->buffer_block * ROW_FILE_BLOCK;
}

/* Where a row's record lies in its run. */
static uint64_t place_in(const struct run *run, uint64_t number)
{
    return row_file_offset(run->transfer->file, number) - run->first_block * ROW_FILE_BLOCK;
}

static struct run plan_run(struct row_transfer *transfer)
{
    const struct row_file *file = transfer->file;
    struct run run = {.transfer = transfer, .places = transfer->places + transfer->started};
    run.first_block = row_file_first_block(file, run.places->number);
    for (; transfer->started + run.count < transfer->count; run.count++) {
        const uint64_t number = run.places[run.count].number;
        const uint64_t blocks = row_file_end_block(file, number) - run.first_block;
        if (row_file_first_block(file, number) > run.first_block + run.blocks ||
            blocks > RUN_BLOCKS)
            break;
        run.blocks = (uint32_t)blocks;
    }
    return run;
}

/* Two runs that share a block must not rewrite it at once. */
static bool must_wait(const struct run *run)
{
    const struct row_transfer *transfer = run->transfer;
    return transfer->writes && transfer->running > 0 &&
           row_file_end_block(transfer->file, run->places[-1].number) > run->first_block;
}

static bool take_blocks(struct row_queue *queue, struct run *run)
{
    uint32_t free_blocks = 0;
    for (uint32_t step = 0; step < BUFFER_BLOCKS + run->blocks; step++) {
        const uint32_t block = (queue->next_block + step) % BUFFER_BLOCKS;
        free_blocks = queue->used[block] ? 0 : block == 0 ? 1 : free_blocks + 1;
        if (free_blocks < run->blocks)
            continue;
        run->buffer_block = block + 1 - run->blocks;
        run->buffer_blocks = run->blocks;
        queue->next_block = block + 1;
        memset(queue->used + run->buffer_block, true, run->blocks);
        return true;
    }
    return false;
}

static void send_later(struct row_queue *queue, struct run *run, bool writes)
{
    (writes ? io_prep_pwrite : io_prep_pread)(
        &run->request, run->transfer->file->descriptor, data_of(queue, run),
        (size_t)run->blocks * ROW_FILE_BLOCK, (long long)run->first_block * ROW_FILE_BLOCK);
    queue->unsent[queue->unsent_count++] = &run->request;
}

/* Of the transfer whose turn it is. False if that has to wait. */
static bool start_run(struct row_queue *queue)
{
    struct row_transfer *transfer = TAILQ_FIRST(&queue->waiting);
    struct run *run = queue->free_runs;
    if (!transfer || !run)
        return false;
    struct run planned = plan_run(transfer);
    if (must_wait(&planned) || !take_blocks(queue, &planned))
        return false;
    queue->free_runs = run->next_free;
    *run = planned;
    queue->running++;
    transfer->running++;
    transfer->started += run->count;
    TAILQ_REMOVE(&queue->waiting, transfer, link);
    if (transfer->started < transfer->count)
        TAILQ_INSERT_TAIL(&queue->waiting, transfer, link);
    send_later(queue, run, false);
    return true;
}

static void end_run(struct row_queue *queue, struct run *run)
{
    struct row_transfer *transfer = run->transfer;
    memset(queue->used + run->buffer_block, false, run->buffer_blocks);
    run->next_free = queue->free_runs;
    queue->free_runs = run;
    queue->running--;
    if (--transfer->running == 0 && transfer->started == transfer->count && transfer->done)
        transfer->done(transfer);
}

static void fail_run(struct run *run, int error)
{
    struct row_transfer *transfer = run->transfer;
    for (uint64_t i = 0; i < run->count; i++)
        run->places[i].row = NULL;
    if (transfer->status.code != STATUS_OK)
        return;
    transfer->failed = run->places;
    disk_fail(error,
              transfer->writes ? "write its rows to the disk" : "read its rows from the disk",
              &transfer->status);
}

/* Makes a run of those of its rows, from this one on, that lie in the same blocks. */
static void retry_part(struct row_queue *queue, struct run *run, struct row_place *first)
{
    const struct row_file *file = run->transfer->file;
    const uint64_t end_block = row_file_end_block(file, first->number);
    run->places = first;
    run->first_block = row_file_first_block(file, first->number);
    run->blocks = (uint32_t)(end_block - run->first_block);
    run->count = 1;
    while (first + run->count < run->retried_end &&
           row_file_first_block(file, first[run->count].number) == run->first_block &&
           row_file_end_block(file, first[run->count].number) == end_block)
        run->count++;
    send_later(queue, run, false);
}

static bool may_go_in_parts(const struct run *run)
{
    return !run->retried_end && run->count > 1 && run->blocks > 1;
}

static void copy_out(const struct row_queue *queue, struct run *run)
{
    const struct row_file *file = run->transfer->file;
    struct status *status = &run->transfer->status;
    for (struct row_place *place = run->places; place < run->places + run->count; place++) {
        const uint8_t *record = data_of(queue, run) + place_in(run, place->number);
        if (row_file_is_sound(file, place->id, record)) {
            memcpy(place->row, record, file->stride);
            continue;
        }
        place->row = NULL;
        if (status->code != STATUS_OK)
            continue;
        run->transfer->failed = place;
        status_set(status, STATUS_UNAVAILABLE,
                   "file \"%016" PRIx64 ROW_FILE_SUFFIX
                   "\" is damaged: a checksum fails, at byte %" PRIu64,
                   file->number, row_file_offset(file, place->number));
    }
}

static void copy_in(const struct row_queue *queue, const struct run *run)
{
    for (const struct row_place *place = run->places; place < run->places + run->count; place++)
        row_file_seal(run->transfer->file, place->id, place->row,
                      data_of(queue, run) + place_in(run, place->number));
}

static bool ends_at(const struct run *run, long result)
{
    struct stat about;
    return fstat(run->transfer->file->descriptor, &about) == 0 &&
           (uint64_t)about.st_size <= run->first_block * ROW_FILE_BLOCK + (uint64_t)result;
}

/* `result` is a count of bytes, or minus an errno value. Beyond the file's end there are zeros. */
static void complete(struct row_queue *queue, struct run *run, long result)
{
    const long bytes = (long)run->blocks * ROW_FILE_BLOCK;
    const bool has_read = run->request.aio_lio_opcode == IO_CMD_PREAD;
    if (result < 0 || (result < bytes && !(has_read && ends_at(run, result)))) {
        if (may_go_in_parts(run)) {
            run->retried_end = run->places + run->count;
            retry_part(queue, run, run->places);
            return;
        }
        fail_run(run, result < 0 ? (int)-result : EIO);
    } else if (has_read) {
        memset(data_of(queue, run) + result, 0, (size_t)(bytes - result));
        if (run->transfer->writes) {
            copy_in(queue, run);
            send_later(queue, run, true);
            return;
        }
        copy_out(queue, run);
    }
    if (run->retried_end && run->places + run->count < run->retried_end)
        retry_part(queue, run, run->places + run->count);
    else
        end_run(queue, run);
}

/* Only the first of a list is ever refused, and it may then join the list again. */
static void send(struct row_queue *queue)
{
    while (queue->unsent_count > 0) {
        struct run *first = (struct run *)queue->unsent[0];
        const int taken = io_submit(queue->context, queue->unsent_count, queue->unsent);
        const unsigned gone = taken > 0 ? (unsigned)taken : taken != -EINTR;
        queue->unsent_count -= gone;
        memmove(queue->unsent, queue->unsent + gone, queue->unsent_count * sizeof(struct iocb *));
        if (taken <= 0 && taken != -EINTR)
            complete(queue, first, taken < 0 ? taken : -EIO);
    }
}

static void start_runs(struct row_queue *queue)
{
    while (start_run(queue))
        if (queue->unsent_count >= SUBMITTED_TOGETHER)
            send(queue);
    send(queue);
}

void row_queue_add(struct row_queue *queue, struct row_transfer *transfer)
{
    transfer->status.code = STATUS_OK;
    transfer->failed = NULL;
    transfer->started = transfer->running = 0;
    if (transfer->count > 0)
        TAILQ_INSERT_TAIL(&queue->waiting, transfer, link);
    else if (transfer->done)
        transfer->done(transfer);
}

bool row_queue_is_idle(const struct row_queue *queue)
{
    return queue->running == 0 && TAILQ_EMPTY(&queue->waiting);
}

/* Waiting fails only for a signal. */
void row_queue_turn(struct row_queue *queue, bool waits)
{
    struct io_event events[ROW_QUEUE_DEPTH];
    start_runs(queue);
    if (queue->running == 0)
        return;
    const int count = io_getevents(queue->context, waits, ROW_QUEUE_DEPTH, events, NULL);
    for (int i = 0; i < count; i++)
        complete(queue, (struct run *)events[i].obj, (long)events[i].res);
}

enum status_code row_transfer_run(struct row_transfer *transfer, struct status *status)
{
    struct row_queue *queue;
    if (transfer->count == 0)
        return STATUS_OK;
    TRY(row_queue_take(&queue, status));
    row_queue_add(queue, transfer);
    while (!row_queue_is_idle(queue))
        row_queue_turn(queue, true);
    row_queue_give_back(queue);
    if (transfer->status.code != STATUS_OK)
        *status = transfer->status;
    return transfer->status.code;
}

static long run_request(struct row_queue *queue, struct iocb *request)
{
    struct io_event event;
    int count;
    while ((count = io_submit(queue->context, 1, &request)) == -EINTR)
        ;
    if (count != 1)
        return count;
    while (io_getevents(queue->context, 1, 1, &event, NULL) != 1)
        ;
    return (long)event.res;
}

int row_block_transfer(const struct row_file *file, uint64_t block, uint8_t *data, bool writes)
{
    struct row_queue *queue;
    struct iocb request;
    if (row_queue_take(&queue, &(struct status){0}) != STATUS_OK)
        return EAGAIN;
    (writes ? io_prep_pwrite : io_prep_pread)(&request, file->descriptor, data, ROW_FILE_BLOCK,
                                              (long long)block * ROW_FILE_BLOCK);
    const long result = run_request(queue, &request);
    row_queue_give_back(queue);
    return result == ROW_FILE_BLOCK ? 0 : result < 0 ? (int)-result : ERANGE;
}
