/* New rows enter a small queue, a tenth of the cache. One that is read again there moves on to the
 * main queue; any other leaves a ghost, and goes straight to the main queue if it soon returns. The
 * main queue gives a row another round for each read, up to three. */
#include "tests/support/s3fifo.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

struct row {
    size_t request;  /* the last that asked for it, from 1 */
    size_t ghost_at; /* its latest place in the queue of ghosts, from 1; 0 if it is no ghost */
    uint8_t reads;
    bool cached;
};

/* A ring of row numbers. */
struct queue {
    size_t *rows;
    size_t capacity;
    size_t pushed;
    size_t popped;
};

struct simulator {
    struct row *rows;
    struct queue small;
    struct queue main;
    struct queue ghosts;
    size_t ghost_count;
    size_t cache_rows;
};

static size_t length(const struct queue *queue)
{
    return queue->pushed - queue->popped;
}

static void push(struct queue *queue, size_t row)
{
    queue->rows[queue->pushed++ % queue->capacity] = row;
}

static size_t pop(struct queue *queue)
{
    return queue->rows[queue->popped++ % queue->capacity];
}

static void add_ghost(struct simulator *simulator, size_t number)
{
    push(&simulator->ghosts, number);
    simulator->rows[number].ghost_at = simulator->ghosts.pushed;
    simulator->ghost_count++;
    while (simulator->ghost_count > simulator->cache_rows * 9 / 10) {
        struct row *row = &simulator->rows[pop(&simulator->ghosts)];
        if (row->ghost_at == simulator->ghosts.popped) {
            row->ghost_at = 0;
            simulator->ghost_count--;
        }
    }
}

/* Evicts one row, or moves one. */
static void advance(struct simulator *simulator)
{
    const bool small = length(&simulator->small) * 10 >= simulator->cache_rows;
    const size_t number = pop(small ? &simulator->small : &simulator->main);
    struct row *row = &simulator->rows[number];
    if (row->reads > 0) {
        row->reads = small ? 0 : row->reads - 1;
        push(&simulator->main, number);
        return;
    }
    row->cached = false;
    if (small)
        add_ghost(simulator, number);
}

/* True if the row had to be fetched. */
static bool read_row(struct simulator *simulator, size_t number)
{
    struct row *row = &simulator->rows[number];
    if (row->cached) {
        row->reads += row->reads < 3;
        return false;
    }
    const bool ghost = row->ghost_at != 0;
    simulator->ghost_count -= ghost;
    *row = (struct row){.request = row->request, .cached = true};
    while (length(&simulator->small) + length(&simulator->main) >= simulator->cache_rows)
        advance(simulator);
    push(ghost ? &simulator->main : &simulator->small, number);
    return true;
}

enum status_code s3fifo_fetched(const int64_t *ids, size_t count, size_t request_ids,
                                size_t cache_rows, uint64_t *fetched, struct status *status)
{
    struct trace trace = {malloc(count * sizeof *ids), count};
    struct simulator simulator = {
        .rows = calloc(count, sizeof(struct row)),
        .small = {calloc(cache_rows, sizeof(size_t)), .capacity = cache_rows},
        .main = {calloc(cache_rows, sizeof(size_t)), .capacity = cache_rows},
        .ghosts = {calloc(count, sizeof(size_t)), .capacity = count},
        .cache_rows = cache_rows};
    enum status_code code;
    size_t distinct;
    if (trace.ids && simulator.rows && simulator.small.rows && simulator.main.rows &&
        simulator.ghosts.rows) {
        memcpy(trace.ids, ids, count * sizeof *ids);
        code = trace_make_dense(&trace, &distinct, status);
    } else {
        code = status_fail(status, STATUS_OUT_OF_MEMORY, "no room to simulate %zu ids", count);
    }
    *fetched = 0;
    for (size_t i = 0; code == STATUS_OK && i < count; i++) {
        struct row *row = &simulator.rows[trace.ids[i]];
        const bool repeat = row->request == i / request_ids + 1;
        row->request = i / request_ids + 1;
        *fetched += !repeat && read_row(&simulator, (size_t)trace.ids[i]);
    }
    free(simulator.ghosts.rows);
    free(simulator.main.rows);
    free(simulator.small.rows);
    free(simulator.rows);
    trace_free(&trace);
    return code;
}
