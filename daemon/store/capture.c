#include "daemon/store/capture.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/memory/host_memory.h"

#define PIECE_BYTES (UINT64_C(256) << 10)

/* Each row's bytes follow its mark. */
struct capture_mark {
    uint64_t row;
    uint64_t id;
    uint64_t tags;
};

struct capture_pile {
    uint8_t *entries;
    uint64_t bytes;
    uint64_t capacity;
};

static uint64_t piece_count(const struct capture *capture)
{
    return divide_up(capture->row_count, capture->piece_rows);
}

static void empty_piles(struct capture *capture)
{
    for (uint64_t piece = 0; capture->piles && piece < piece_count(capture); piece++) {
        free(capture->piles[piece].entries);
        capture->piles[piece] = (struct capture_pile){0};
    }
}

static void free_capture(struct capture *capture)
{
    empty_piles(capture);
    free(capture->piles);
    free(capture->saved);
    free(capture->deleted);
    free(capture->piece.ids);
}

static bool allocate(struct capture *capture, const struct host_tier *host)
{
    const uint64_t words = bitmap_words(capture->row_count);
    struct capture_piece *piece = &capture->piece;
    capture->saved = calloc(words + 1, sizeof *capture->saved);
    capture->piles = calloc(piece_count(capture) + 1, sizeof *capture->piles);
    piece->ids = malloc(capture->piece_rows * (host->format.stride + 2 * sizeof(uint64_t)));
    if (!capture->saved || !capture->piles || !piece->ids)
        return false;
    piece->tags = piece->ids + capture->piece_rows;
    piece->rows = (uint8_t *)(piece->tags + capture->piece_rows);
    if (capture->deleted_count == 0)
        return true;
    capture->deleted = calloc(words + 1, sizeof *capture->deleted);
    if (capture->deleted)
        memcpy(capture->deleted, host_tier_deleted(host), words * sizeof *capture->deleted);
    return capture->deleted != NULL;
}

static enum status_code start(struct capture *capture, struct table *table, struct status *status)
{
    const struct host_tier *host = &table->host;
    TRY(table_check_alive(table, status));
    *capture = (struct capture){
        .table = table,
        .version = table->version,
        .row_count = host->row_count,
        .deleted_count = host->deleted_count,
        .has_tags = host->tagged,
        .piece_rows = PIECE_BYTES / (host->format.stride + 2 * sizeof(uint64_t)),
    };
    if (!allocate(capture, host)) {
        free_capture(capture);
        return status_fail(status, STATUS_OUT_OF_MEMORY, "no memory to copy the table out");
    }
    pthread_mutex_lock(&table->capturing);
    capture->next = table->captures;
    table->captures = capture;
    pthread_mutex_unlock(&table->capturing);
    return STATUS_OK;
}

/* A table that has been replaced loses its rows even while writes are paused. */
enum status_code capture_begin(struct capture *capture, struct table *table, struct status *status)
{
    table_read_lock(table, TABLE_SLOW);
    const enum status_code code = start(capture, table, status);
    table_read_unlock(table, TABLE_SLOW);
    return code;
}

void capture_end(struct capture *capture)
{
    struct table *table = capture->table;
    pthread_mutex_lock(&table->capturing);
    struct capture **link = &table->captures;
    while (*link != capture)
        link = &(*link)->next;
    *link = capture->next;
    pthread_mutex_unlock(&table->capturing);
    free_capture(capture);
}

static enum status_code copy_piece(struct capture *capture, struct status *status)
{
    const struct host_tier *host = &capture->table->host;
    const struct capture_piece *piece = &capture->piece;
    table_read_lock(capture->table, TABLE_SLOW);
    const enum status_code code = table_check_alive(capture->table, status);
    /* The table may have shrunk. What it had beyond its present end has been saved. */
    if (code == STATUS_OK && piece->first < host->row_count) {
        const uint64_t count = min_u64(piece->count, host->row_count - piece->first);
        memcpy(piece->rows, host_tier_row(host, piece->first), count * host->format.stride);
        if (host->sparse)
            memcpy(piece->ids, host_tier_ids(host) + piece->first, count * sizeof(uint64_t));
        if (capture->has_tags)
            memcpy(piece->tags, host_tier_tags(host) + piece->first, count * sizeof(uint64_t));
    }
    table_read_unlock(capture->table, TABLE_SLOW);
    return code;
}

static void put_back(const struct capture_piece *piece, const struct capture_pile *pile,
                     uint32_t stride)
{
    struct capture_mark mark;
    for (uint64_t at = 0; at < pile->bytes; at += sizeof mark + stride) {
        memcpy(&mark, pile->entries + at, sizeof mark);
        const uint64_t place = mark.row - piece->first;
        piece->ids[place] = mark.id;
        piece->tags[place] = mark.tags;
        memcpy(piece->rows + place * stride, pile->entries + at + sizeof mark, stride);
    }
}

/* Writes go on saving a piece's rows until it has been copied, so none that changed is missed. */
enum status_code capture_advance(struct capture *capture, struct status *status)
{
    struct table *table = capture->table;
    struct capture_piece *piece = &capture->piece;
    piece->first += piece->count;
    piece->count = min_u64(capture->piece_rows, capture->row_count - piece->first);
    if (piece->count == 0)
        return STATUS_OK;
    TRY(copy_piece(capture, status));

    struct capture_pile *place = &capture->piles[piece->first / capture->piece_rows];
    pthread_mutex_lock(&table->capturing);
    const struct capture_pile pile = *place;
    const bool starved = capture->starved;
    *place = (struct capture_pile){0};
    capture->cursor = piece->first + piece->count;
    pthread_mutex_unlock(&table->capturing);
    put_back(piece, &pile, table->host.format.stride);
    free(pile.entries);
    if (starved)
        return status_fail(status, STATUS_OUT_OF_MEMORY,
                           "no memory for the rows that changed while the table was copied out");
    return STATUS_OK;
}

/* Small writes go on while memory is short, and a checkpoint must be able to end beside them. */
static bool make_room(struct capture_pile *pile, uint64_t bytes)
{
    struct status status;
    if (pile->bytes + bytes <= pile->capacity)
        return true;
    const uint64_t capacity = (pile->bytes + bytes) * 3 / 2;
    const enum memory_priority before = host_memory_set_priority(PRIORITY_PREFERRED);
    const bool fits = host_memory_check(capacity - pile->capacity, &status) == STATUS_OK;
    uint8_t *entries = fits ? realloc(pile->entries, capacity) : NULL;
    host_memory_set_priority(before);
    if (entries)
        *pile = (struct capture_pile){entries, pile->bytes, capacity};
    return entries != NULL;
}

static bool save(struct capture *capture, const struct host_tier *host, uint64_t row)
{
    struct capture_pile *pile = &capture->piles[row / capture->piece_rows];
    const struct capture_mark mark = {.row = row,
                                      .id = host->sparse ? host_tier_ids(host)[row] : row,
                                      .tags = capture->has_tags ? host_tier_tags(host)[row] : 0};
    if (!make_room(pile, sizeof mark + host->format.stride)) {
        empty_piles(capture); /* now, since the reader may be waiting for its disk */
        return false;
    }
    memcpy(pile->entries + pile->bytes, &mark, sizeof mark);
    memcpy(pile->entries + pile->bytes + sizeof mark, host_tier_row(host, row),
           host->format.stride);
    pile->bytes += sizeof mark + host->format.stride;
    bitmap_put(capture->saved, row, true);
    return true;
}

void captures_save(struct table *table, const uint64_t *rows, uint64_t count)
{
    pthread_mutex_lock(&table->capturing);
    for (struct capture *capture = table->captures; capture; capture = capture->next)
        for (uint64_t i = 0; i < count && !capture->starved; i++)
            if (rows[i] >= capture->cursor && rows[i] < capture->row_count &&
                !bitmap_get(capture->saved, rows[i]) && !capture_is_deleted(capture, rows[i]))
                capture->starved = !save(capture, &table->host, rows[i]);
    pthread_mutex_unlock(&table->capturing);
}
