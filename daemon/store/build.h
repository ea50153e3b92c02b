/* New tables: empty, or read from a file. A table starts serving only once it is whole, and a
 * failure leaves nothing behind. Any thread, each with a stream of its own. */
#ifndef HOTROW_STORE_BUILD_H
#define HOTROW_STORE_BUILD_H

#include "common/formats/source.h"
#include "daemon/store/store.h"

struct build {
    const char *name;
    uint64_t owner;
    struct table_options options;
    const struct source_options *file; /* or NULL, and then the five below */
    const char *attributes;            /* the text of a schema */
    uint32_t dim;
    uint64_t rows; /* of a sparse table: how many it has room for at first */
    bool sparse;
    bool keyed;
    uint64_t bounded_ids; /* as in `struct table` */
    bool replace;
    struct optional if_generation; /* of the table that it replaces */
};

/* A table that is whole, but does not serve yet. It must not move. */
struct building {
    struct store *store;
    const struct build *build;
    struct reservation reservation;
    struct table *table;
    struct table *old; /* that it is to replace, or NULL */
    /* The caller may set these steps of the commit, during which no write runs. The first may still
     * change the table; the second is the last that can fail. */
    enum status_code (*catch_up)(void *context, struct status *status);
    enum status_code (*record)(void *context, struct status *status);
    void *context;
};

/* Fails as a build of this file would, if the options do not go with its keys. */
enum status_code build_check_file(const struct table_options *options, const struct source *source,
                                  struct status *status);

/* After a success, commit or abandon the building, and then end it. */
enum status_code build_begin(struct store *store, const struct streams *streams,
                             const struct build *build, struct building *building,
                             struct status *status);
/* Gives the table its name, and retires the old one once its readers have finished. After
 * a failure it frees the new one's. On success `info` describes the table as it started.
 * A table that has a generation keeps it, and its version. */
enum status_code build_commit(struct store *store, struct building *building,
                              struct table_info *info, struct status *status);
void build_abandon(struct store *store, struct building *building);
/* Frees what is left of the old table, which may take long. */
void build_end(struct building *building);

#endif
