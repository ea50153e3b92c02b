/* The store: the catalogue of tables, and the devices that serve them. Any thread.
 * Finding and listing tables never wait for the GPU or the disk.
 *
 * A temporary table has an owner, and only that finds it. For its owner it hides a public table of
 * the same name. */
#ifndef HOTROW_STORE_STORE_H
#define HOTROW_STORE_STORE_H

#include "common/base/arena.h"
#include "daemon/store/attach/attachments.h"
#include "daemon/store/device/streams.h"
#include "protocol/name.h"

enum reservation_kind {
    RESERVATION_LOCAL,
    RESERVATION_JOIN,
    RESERVATION_PUBLISH, /* it may take hours, so it shares the name with a join */
    RESERVATION_RENAME,  /* for a table that exists, so it does not count towards the limit */
};

/* A name that is taken while its table is being built. */
struct reservation {
    const char *name;
    uint64_t owner;
    enum reservation_kind kind;
    bool replaces; /* a table may have the name meanwhile */
    _Atomic uint64_t rows_done;
    _Atomic uint64_t rows; /* 0 until known */
    struct reservation *next;
};

struct store {
    struct device devices[DEVICE_LIMIT];
    uint32_t device_count;
    /* The first device's, for host memory. Every device reaches what they pin. */
    struct backend *backend;
    struct scratch *scratch;
    struct attachments attachments;
    _Atomic bool closing;            /* tells a load to give up */
    _Atomic uint32_t widest_dim;     /* of any table that it has had */
    _Atomic uint64_t looked_up_ns;   /* see store_has_lookups() */
    _Atomic uint64_t missed_ns;      /* see backing_spin_limit(); 0 without a GPU */
    _Atomic uint64_t backing_users;  /* see backing_enter() */
    _Atomic bool has_had_bounded;    /* tables */
    struct disk_thread *disk_thread; /* NULL unless tables can lie on disk; see disk_backing.h */
    /* These two come before all other locks, in this order. A bulk write holds the first, and names
     * its table, which other writes then leave alone. Any other write holds the second for reading,
     * from finding its table to its end. */
    pthread_rwlock_t bulk_writing;
    pthread_rwlock_t switching;
    pthread_mutex_t turnstile; /* held while waiting for the first, so that it goes round */
    _Atomic(const struct table *) bulk_table;
    /* Rises before a rename shows. While it stays, tables that were found one by one go together.
     */
    _Atomic uint64_t renames;

    pthread_mutex_t mutex; /* guards the rest */
    struct table **tables; /* sorted by owner, and then by name */
    size_t table_count;
    size_t table_limit;
    struct reservation *reservations;
    uint64_t last_generation;
    uint64_t dropped_version; /* the highest of any dropped table */
};

/* A device for the backend and each one after it, with the `budget` of device_open(). Close the
 * store even if this fails. */
enum status_code store_open(struct store *store, struct backend *backend, uint64_t budget,
                            size_t table_limit, struct status *status);
/* Sets `closing`. */
void store_give_up(struct store *store);
void store_close(struct store *store);
/* Close them even if this fails. */
enum status_code store_open_streams(const struct store *store, bool urgent, struct streams *streams,
                                    struct status *status);

/* Waits until no write is under way, and lets none start. While it waits for a bulk write, the
 * others go on. */
void store_pause_writes(struct store *store);
void store_resume_writes(struct store *store);
/* With writes paused: resumes those of all other tables, and then of this one. */
void store_begin_bulk_write(struct store *store, const struct table *table);
void store_end_bulk_write(struct store *store);

/* Gives a reference, or fails `not_found` or, for another generation, `conflict`. */
enum status_code store_find(struct store *store, uint64_t owner, const char *name,
                            struct optional if_generation, struct table **table,
                            struct status *status);

/* The same for a reader that must finish on the table that it finds, even if that is replaced. End
 * it with table_let_go(). */
enum status_code store_keep(struct store *store, uint64_t owner, const char *name,
                            struct optional if_generation, struct table **table,
                            struct status *status);

struct table_summary {
    struct row_format format;
    uint64_t longest_label;
    bool keyed;
    bool temporary;
};

/* Of the table that the owner finds by this name; zeros if there is none. It takes no reference. */
struct table_summary store_peek(struct store *store, uint64_t owner, const char *name);
/* A reference to one of an owner's temporary tables, or NULL. */
struct table *store_any_temporary(struct store *store, uint64_t owner);
/* With the mutex. True if the owner finds the table by its name. */
bool store_shows(const struct store *store, uint64_t owner, const struct table *table);

/* Fails for a name that is malformed or in use, and for one table too many. */
enum status_code store_reserve(struct store *store, struct reservation *reservation,
                               struct status *status);
/* Gives a new table its generation, unless it has one. */
void store_give_generation(struct store *store, struct table *table);
/* The version at which a table may take a name, which `old` has now unless that is NULL: above its
 * own, and above any that the name has had. Needs writes paused, until the table has settled. */
uint64_t store_next_version(struct store *store, const struct table *table,
                            const struct table *old);
/* Gives a new table both. */
void store_stamp(struct store *store, struct table *table, const struct table *old);
/* Ends a reservation. With a table, that starts serving under the name, and the store takes a
 * reference. `old` is the table that has the name now, if any: retire it next. */
void store_settle(struct store *store, struct reservation *reservation, struct table *table,
                  struct table *old);

/* One table of a rename. */
struct move {
    struct table *table;
    const char *name;       /* from table_keep_name(), and public */
    uint64_t version;       /* from store_next_version() */
    struct table *replaced; /* that has the name now, and gets no other; or NULL. Retire it next. */
};

/* Makes all the moves at once. Needs writes paused, and a reservation on each name. */
void store_rename(struct store *store, const struct move *moves, size_t count);

/* Waits for store_keep() and the views of a table that has been replaced, and frees its share of
 * the GPU. Its host tier is left to the caller, for store_free_host(). */
void store_retire(struct table *table);
void store_free_host(struct store *store, struct table *table);
/* Of a table that nobody reads. */
void store_free_rows(struct store *store, struct table *table);

/* Waits for the table's readers, and frees its rows. For a thread that may write to it. */
void store_drop(struct store *store, struct table *table);

/* Whether there have been lookups in the last second, to which a load leaves most cores. */
bool store_has_lookups(const struct store *store);
void store_note_lookups(struct store *store);

#endif
