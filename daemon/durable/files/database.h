/* The LMDB file of a state directory: ordered keys, each with a checksummed value.
 * One thread at a time, and one process: the directory's lock sees to that.
 *
 * A commit is on disk when it returns. One that fails has changed nothing, and the next may
 * succeed, unless it failed in its very last write. Then nobody knows which state the disk holds,
 * so the database is `broken`, and refuses every change until it is opened again.
 * A commit that adds pages leaves some spare, so that keys can be removed when the disk is full. */
#ifndef HOTROW_DURABLE_FILES_DATABASE_H
#define HOTROW_DURABLE_FILES_DATABASE_H

#include <stdbool.h>
#include <stddef.h>

#include "common/base/status.h"
#include "protocol/limits.h"

#define CHANGE_PARTS 9

struct database {
    struct MDB_env *environment;
    uint64_t file_bytes;
    uint64_t map_bytes;
    uint64_t allocated_bytes; /* The file has no holes up to here. */
    bool in_memory;
    bool misplaced; /* Damage has left keys out of order: only a copy of all is safe. */
    bool full;      /* The last commit that failed had no room. */
    bool broken;
    struct status cause;
};

struct key {
    size_t size;
    uint8_t bytes[1 + LIMIT_NAME_BYTES];
};

/* Both ends are included. */
struct key_range {
    struct key first;
    struct key last;
};

struct bytes {
    const void *data;
    uint64_t size;
};

/* Gives a key the value that its parts make together, or without a first part removes it. */
struct change {
    struct key key;
    struct bytes parts[CHANGE_PARTS];
};

/* What room a commit may take. */
enum commit_room {
    COMMIT_GROWING, /* any, as long as the spare pages stay */
    COMMIT_REUSING, /* only what the file has already */
    COMMIT_FREEING, /* even the spare pages, since it leads to more room */
};

/* Makes the file if it is not there, and otherwise checks its pages first. Close the database even
 * if this fails. */
enum status_code database_open(struct database *database, const char *path, struct status *status);
void database_close(struct database *database);
/* Fails as a change would, if it is broken. */
enum status_code database_check_working(const struct database *database, struct status *status);

enum status_code database_commit(struct database *database, const struct change *changes,
                                 size_t count, struct status *status);
enum status_code database_commit_with(struct database *database, enum commit_room room,
                                      const struct change *changes, size_t count,
                                      struct status *status);
/* Removes the first keys of a range, as many as suit one commit, and says whether more are left. */
enum status_code database_remove_some(struct database *database, const struct key_range *range,
                                      bool *more, struct status *status);
/* Copies a range as it is, damaged or not; without a range, every record. */
enum status_code database_copy(struct database *from, const struct key_range *range,
                               struct database *to, struct status *status);

/* Calls `visit` for each key of a range, in order, until that fails. A value is unaligned, and
 * lasts for the call. A damaged one is `bad_file`. */
typedef enum status_code database_visit(void *context, const struct key *key, struct bytes value,
                                        struct status *status);
enum status_code database_read(struct database *database, const struct key_range *range,
                               database_visit *visit, void *context, struct status *status);
bool database_is_empty(struct database *database);
/* What the keys take of `allocated_bytes`, with the spare pages. */
uint64_t database_used_bytes(struct database *database);

#endif
