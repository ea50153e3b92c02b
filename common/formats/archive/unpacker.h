/* Unpacks a compressed file, or the members of a zip archive, into a file in memory, and only as
 * far as it is asked to. Damage is `bad_file`, but a checksum tells only at the end. One thread at
 * a time. */
#ifndef HOTROW_FORMATS_ARCHIVE_UNPACKER_H
#define HOTROW_FORMATS_ARCHIVE_UNPACKER_H

#include "common/formats/reading/file.h"

enum archive_kind {
    ARCHIVE_KIND_NONE,
    ARCHIVE_KIND_GZIP,
    ARCHIVE_KIND_BZIP2,
    ARCHIVE_KIND_XZ,
    ARCHIVE_KIND_ZSTD,
    ARCHIVE_KIND_ZIP,
};

struct unpacker {
    struct file copy; /* what has been unpacked */
    bool ended;
    const char *member; /* of a zip archive: its name, or NULL after the last */
    struct decoder *decoder;
};

/* `head` is a file's first 16 bytes or more, with zeros past its end. */
enum archive_kind archive_kind_of(const char *head);

/* `file` must stay open. A zip archive stands at its first member. Close the unpacker even after a
 * failure; that is harmless for one of zeros too. */
enum status_code unpacker_open(const struct file *file, enum archive_kind kind,
                               struct unpacker *unpacker, struct status *status);
void unpacker_close(struct unpacker *unpacker);
/* Empties the copy, and moves to the next member that is a file. */
enum status_code unpacker_next(struct unpacker *unpacker, struct status *status);

/* Until the copy has `bytes` or more, or has it all. */
enum status_code unpacker_fill(struct unpacker *unpacker, uint64_t bytes, struct status *status);
/* Unpacks the rest, and puts the copy in the place of `file`. More than the extent is refused. */
enum status_code unpacker_finish(struct unpacker *unpacker, struct extent extent, struct file *file,
                                 struct status *status);

#endif
