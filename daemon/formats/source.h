/* A table file, opened for reading. The format is recognised by content unless it is named.
 * Files are read, never mapped, so one that shrinks meanwhile is an error and not a signal.
 * A damaged file is `bad_file`, with the cause and where it lies. */
#ifndef HOTROW_FORMATS_SOURCE_H
#define HOTROW_FORMATS_SOURCE_H

#include "kernels/row.h"
#include "kernels/workers.h"
#include "protocol/status.h"

struct source_options {
    const char *path;   /* as the client gave it; a relative one starts at the first root */
    const char *format; /* NULL where absent, like the three below */
    const char *tensor;
    const char *ids_tensor;
    const char *tags_tensor;
    const char *const *roots; /* a path outside them, by any route, is `denied` */
    size_t root_count;
    uint64_t most_dim; /* 0 for LIMIT_DIM */
    bool trusted; /* the operator's own path: roots do not apply, and it is opened as it stands */
    const uint64_t *checksum; /* if given, the file must be a snapshot with this one */
};

struct source {
    uint64_t rows;
    uint32_t dim;           /* 1 to LIMIT_DIM */
    enum row_type row_type; /* the one that holds the file's values best */
    bool has_ids;
    bool has_tags;
    uint64_t deleted; /* how many rows a dense snapshot lists as deleted */
    struct source_state *state;
};

enum status_code source_open(const struct source_options *options, struct source *source,
                             struct status *status);
/* Also harmless after an open that failed. */
void source_close(struct source *source);

/* If the file has a checksum, reads all of it to check that. */
enum status_code source_verify(const struct source *source, struct workers *workers,
                               struct status *status);

/* Each reads rows [first, first + count). Several threads may call them at once. They need little
 * memory of their own, whatever the count. A value that `format` cannot hold is `bad_file`. */
enum status_code source_read_rows(const struct source *source, uint64_t first, uint64_t count,
                                  struct row_format format, void *rows, struct status *status);
enum status_code source_read_ids(const struct source *source, uint64_t first, uint64_t count,
                                 uint64_t *ids, struct status *status);
enum status_code source_read_tags(const struct source *source, uint64_t first, uint64_t count,
                                  uint64_t *tags, struct status *status);
/* Part of the list of deleted ids. */
enum status_code source_read_deleted(const struct source *source, uint64_t first, uint64_t count,
                                     uint64_t *ids, struct status *status);

#endif
