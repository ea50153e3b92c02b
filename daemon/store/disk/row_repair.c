#include "daemon/store/disk/row_repair.h"

#include <errno.h>
#include <string.h>

enum {
    FAILED_READS = 16,
    WITNESSES = 4,
};

enum verdict {
    BLOCK_READABLE,
    BLOCK_BAD,
    DISK_FAILING,
};

struct repair {
    _Alignas(ROW_FILE_BLOCK) uint8_t block[ROW_FILE_BLOCK];
    const struct row_file *file;
};

static int read_block(struct repair *repair, uint64_t number)
{
    return row_block_transfer(repair->file, number, repair->block, false);
}

/* File systems and disks that have checksums report the last two. */
static bool is_media_error(int error)
{
    return error == EIO || error == ENODATA || error == EBADMSG || error == EILSEQ;
}

static bool has_only_zeros(const struct repair *repair)
{
    return repair->block[0] == 0 &&
           memcmp(repair->block, repair->block + 1, ROW_FILE_BLOCK - 1) == 0;
}

/* True if another block can be read. Zeros may come from a hole, without the disk, so it tries
 * blocks with checksums. A file that has no other such block has to go by a sync. */
static bool disk_works(struct repair *repair, uint64_t suspect)
{
    const uint64_t record_bytes = row_file_record_bytes(repair->file->stride);
    const uint64_t last_row = repair->file->bytes / record_bytes - 1;
    bool any_failed = false;
    for (uint64_t i = 0; i < WITNESSES; i++) {
        const uint64_t row = i * last_row / (WITNESSES - 1);
        const uint64_t number = ((row + 1) * record_bytes - 1) / ROW_FILE_BLOCK;
        if (number == suspect)
            continue;
        if (read_block(repair, number) != 0)
            any_failed = true;
        else if (!has_only_zeros(repair))
            return true;
    }
    return !any_failed && disk_sync(repair->file->descriptor, &(struct status){0}) == STATUS_OK;
}

static enum verdict examine(struct repair *repair, uint64_t number)
{
    for (int i = 0; i < FAILED_READS; i++) {
        const int error = read_block(repair, number);
        if (error == 0)
            return BLOCK_READABLE;
        if (!is_media_error(error) || !disk_works(repair, number))
            return DISK_FAILING;
    }
    return read_block(repair, number) == 0 ? BLOCK_READABLE : BLOCK_BAD;
}

static bool clear(struct repair *repair, uint64_t number)
{
    memset(repair->block, 0, sizeof repair->block);
    return row_block_transfer(repair->file, number, repair->block, true) == 0;
}

uint64_t row_repair(const struct row_file *file, const struct row_place *places, uint64_t count)
{
    struct repair repair = {.file = file};
    uint64_t cleared = 0;
    uint64_t block = 0;
    for (const struct row_place *place = places; place < places + count; place++) {
        block = max_u64(block, row_file_first_block(file, place->number));
        for (; block < row_file_end_block(file, place->number); block++) {
            const enum verdict verdict = examine(&repair, block);
            if (verdict == DISK_FAILING)
                return cleared;
            cleared += verdict == BLOCK_BAD && clear(&repair, block);
        }
    }
    return cleared;
}
