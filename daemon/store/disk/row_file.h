/* The file of a table on disk: its rows by number, each followed by a checksum, with no gaps.
 * docs/reference/storage.md gives the format.
 *
 * A new file is a draft until it is kept, and a draft goes when it is closed. It is filled once,
 * from the start, and from then on read and rewritten by direct I/O, through row_queue.h. A failure
 * of the disk is `unavailable`. One thread at a time may change the struct. */
#ifndef HOTROW_STORE_DISK_ROW_FILE_H
#define HOTROW_STORE_DISK_ROW_FILE_H

#include "common/base/disk.h"
#include "common/base/portable.h"

#define ROW_FILE_SUFFIX ".rows"
#define ROW_FILE_DRAFT_SUFFIX ROW_FILE_SUFFIX DISK_DRAFT_SUFFIX
#define ROW_FILE_BLOCK 4096 /* Every transfer covers whole ones. */

struct row_file {
    int folder; /* not its own */
    int descriptor;
    uint64_t number; /* which names it, and seeds its checksums */
    uint32_t stride;
    bool kept;
    _Atomic uint64_t bytes;     /* that the disk has granted it */
    struct disk_stream filling; /* while it is new */
};

static inline uint64_t row_file_record_bytes(uint32_t stride)
{
    return stride + sizeof(uint32_t);
}

static inline uint64_t row_file_offset(const struct row_file *file, uint64_t number)
{
    return number * row_file_record_bytes(file->stride);
}

/* The blocks in which a row's record lies. */
static inline uint64_t row_file_first_block(const struct row_file *file, uint64_t number)
{
    return row_file_offset(file, number) / ROW_FILE_BLOCK;
}

static inline uint64_t row_file_end_block(const struct row_file *file, uint64_t number)
{
    return divide_up(row_file_offset(file, number + 1), ROW_FILE_BLOCK);
}

/* Close the file even if these two fail. Both lock it, since a folder that was set aside, or copied
 * by links, may share it. The first checks that so many rows would fit the disk, and
 * the second that the file has them. */
enum status_code row_file_make(struct row_file *file, int folder, uint32_t stride, uint64_t rows,
                               struct status *status);
enum status_code row_file_open(struct row_file *file, int folder, uint64_t number, uint32_t stride,
                               uint64_t rows, struct status *status);
void row_file_close(struct row_file *file);

/* A record is a row and its checksum, which holds only for that id. Any thread. `row` may be the
 * record itself. */
void row_file_seal(const struct row_file *file, uint64_t id, const uint8_t *row, uint8_t *record);
bool row_file_is_sound(const struct row_file *file, uint64_t id, const uint8_t *record);

/* Fills a new file with these records, and then puts it on the disk. */
enum status_code row_file_append(struct row_file *file, const uint8_t *records, uint64_t count,
                                 struct status *status);
enum status_code row_file_end_filling(struct row_file *file, struct status *status);

bool row_file_has_room(const struct row_file *file, uint64_t rows);
/* Gets the room for so many rows now, so that writing them later needs none. */
enum status_code row_file_grow(struct row_file *file, uint64_t rows, struct status *status);

/* Gives a draft its lasting name, before a record of the log names it; or takes that back. */
enum status_code row_file_keep(struct row_file *file, struct status *status);
void row_file_unkeep(struct row_file *file);

#endif
