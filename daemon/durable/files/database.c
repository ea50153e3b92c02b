#include "daemon/durable/files/database.h"

#include <errno.h>
#include <lmdb.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "common/base/disk.h"
#include "common/base/memory/host_memory.h"
#include "common/formats/reading/checksum.h"
#include "daemon/durable/files/verify.h"

#define LEAST_FILE_BYTES (UINT64_C(64) << 10)
#define USUAL_GROWTH_BYTES (UINT64_C(32) << 20)
/* What one commit removes. Larger ones would hold writes up, and leave LMDB long lists of free
 * pages to rewrite with each commit. */
#define MOST_REMOVED_BYTES (UINT64_C(32) << 20)
#define LEAST_KEY_COST (MOST_REMOVED_BYTES / 256)
/* What one commit copies, which LMDB holds in memory. */
#define MOST_COPIED_BYTES (UINT64_C(4) << 20)
#define MOST_COPIED_KEYS 1024
/* Enough for a few small commits, and for the list of the pages that a removal frees. */
#define LEAST_SPARE_PAGES 48
#define PAGES_A_SPARE_PAGE 128

/* A transaction, at a key of a range. */
struct walk {
    MDB_txn *transaction;
    MDB_dbi keys;
    MDB_cursor *cursor;
    MDB_val key;
    MDB_val value;
};

static MDB_val value_of(const struct key *key)
{
    return (MDB_val){key->size, (void *)key->bytes};
}

static struct key key_of(MDB_val value)
{
    struct key key = {.size = min_u64(value.mv_size, sizeof key.bytes)};
    memcpy(key.bytes, value.mv_data, key.size);
    return key;
}

static uint64_t checksum_of(MDB_val key, const void *data, uint64_t size)
{
    return checksum_bytes(data, size, checksum_bytes(key.mv_data, key.mv_size, 0));
}

static bool is_sound(MDB_val key, MDB_val value)
{
    uint64_t checksum;
    if (value.mv_size < sizeof checksum)
        return false;
    memcpy(&checksum, value.mv_data, sizeof checksum);
    return checksum == checksum_of(key, (const uint8_t *)value.mv_data + sizeof checksum,
                                   value.mv_size - sizeof checksum);
}

/* A damaged key may take its record out of every range that is read. A write is then missed by its
 * table, which names itself. Nobody would miss a record of text, so those are checked at once. */
static bool is_sound_if_text(struct bytes key, struct bytes value)
{
    const bool text = value.size >= sizeof(uint64_t) + 2 &&
                      memcmp((const uint8_t *)value.data + sizeof(uint64_t), "{\"", 2) == 0;
    return !text || is_sound((MDB_val){key.size, (void *)key.data},
                             (MDB_val){value.size, (void *)value.data});
}

static int descriptor_of(const struct database *database)
{
    int descriptor = -1;
    mdb_env_get_fd(database->environment, &descriptor);
    return descriptor;
}

static enum status_code fail(int error, const char *action, struct status *status)
{
    if (error > 0)
        return disk_fail(error, action, status);
    return status_fail(status, STATUS_UNAVAILABLE, "cannot %s: %s", action, mdb_strerror(error));
}

static int begin(const struct database *database, unsigned flags, struct walk *walk)
{
    *walk = (struct walk){0};
    int error = mdb_txn_begin(database->environment, NULL, flags, &walk->transaction);
    if (!error)
        error = mdb_dbi_open(walk->transaction, NULL, 0, &walk->keys);
    return error ? error : mdb_cursor_open(walk->transaction, walk->keys, &walk->cursor);
}

static int end(struct walk *walk, bool commit)
{
    if (walk->cursor)
        mdb_cursor_close(walk->cursor);
    if (commit)
        return mdb_txn_commit(walk->transaction);
    if (walk->transaction)
        mdb_txn_abort(walk->transaction);
    return 0;
}

/* MDB_SET_RANGE goes to the range's first key. MDB_NOTFOUND is returned outside the range. Without
 * one, no keys are compared. */
static int step(struct walk *walk, const struct key_range *range, MDB_cursor_op move)
{
    if (!range)
        return mdb_cursor_get(walk->cursor, &walk->key, &walk->value,
                              move == MDB_SET_RANGE ? MDB_FIRST : move);
    const MDB_val first = value_of(&range->first);
    const MDB_val last = value_of(&range->last);
    walk->key = first;
    const int error = mdb_cursor_get(walk->cursor, &walk->key, &walk->value, move);
    if (!error && (mdb_cmp(walk->transaction, walk->keys, &walk->key, &first) < 0 ||
                   mdb_cmp(walk->transaction, walk->keys, &walk->key, &last) > 0))
        return MDB_NOTFOUND;
    return error;
}

/* LMDB writes nothing beyond its map. */
static int remap(struct database *database, uint64_t bytes)
{
    const int error = mdb_env_set_mapsize(database->environment, bytes);
    database->map_bytes = bytes;
    database->broken = error != 0;
    return error;
}

/* The file is kept at least as long as the map, with holes, so that one cut short can be told. */
static int grow(struct database *database)
{
    const uint64_t old = database->file_bytes;
    const uint64_t more = max_u64(min_u64(old, USUAL_GROWTH_BYTES), old / 8);
    const uint64_t bytes = round_up(old + more, LEAST_FILE_BYTES);
    if (ftruncate(descriptor_of(database), (off_t)bytes) != 0)
        return errno;
    database->file_bytes = bytes;
    return 0;
}

static void note_last_page(struct database *database)
{
    MDB_envinfo map;
    MDB_stat pages;
    mdb_env_info(database->environment, &map);
    mdb_env_stat(database->environment, &pages);
    database->allocated_bytes =
        max_u64(database->allocated_bytes, (map.me_last_pgno + 1) * pages.ms_psize);
}

static enum status_code fail_change(struct database *database, int error, struct status *status)
{
    struct walk walk;
    struct statvfs disk;
    if (!database->broken) {
        database->broken = begin(database, 0, &walk) == MDB_PANIC;
        end(&walk, false);
    }
    /* LMDB reports a short write as EIO. */
    if (error == EIO && fstatvfs(descriptor_of(database), &disk) == 0 &&
        disk.f_bavail * disk.f_frsize < CHECKSUM_BLOCK_BYTES)
        error = ENOSPC;
    database->full = error == ENOSPC || error == EDQUOT;
    fail(error, "write the log", status);
    if (database->broken) {
        database->cause = *status;
        status->code = STATUS_UNAVAILABLE;
    }
    return status->code;
}

static uint64_t with_spare_pages(const MDB_stat *keys)
{
    const uint64_t pages = keys->ms_branch_pages + keys->ms_leaf_pages + keys->ms_overflow_pages;
    return (pages + pages / PAGES_A_SPARE_PAGE + LEAST_SPARE_PAGES) * keys->ms_psize;
}

static uint64_t needed_bytes(const struct walk *walk)
{
    MDB_stat keys = {0};
    mdb_stat(walk->transaction, walk->keys, &keys);
    return with_spare_pages(&keys);
}

static int allocate(struct database *database, uint64_t bytes)
{
    const uint64_t from = database->allocated_bytes;
    if (bytes <= from)
        return 0;
    if (bytes > database->map_bytes)
        return MDB_MAP_FULL;
    const int error =
        disk_allocate(descriptor_of(database), database->in_memory, from, bytes - from);
    if (!error)
        database->allocated_bytes = bytes;
    return error;
}

typedef int transaction_work(struct walk *walk, void *context);

static int attempt(struct database *database, enum commit_room room, transaction_work *work,
                   void *context)
{
    struct walk walk;
    int error = begin(database, 0, &walk);
    const uint64_t before = error ? 0 : needed_bytes(&walk);
    if (!error)
        error = work(&walk, context);
    if (!error && room != COMMIT_FREEING && needed_bytes(&walk) > before)
        error = allocate(database, needed_bytes(&walk));
    const int ended = end(&walk, !error);
    return error ? error : ended;
}

/* `work` may be run several times. */
static enum status_code transact(struct database *database, enum commit_room room,
                                 transaction_work *work, void *context, struct status *status)
{
    TRY(database_check_working(database, status));
    for (;;) {
        const uint64_t map =
            room == COMMIT_REUSING ? database->allocated_bytes : database->file_bytes;
        int error = map == database->map_bytes ? 0 : remap(database, map);
        if (!error)
            error = attempt(database, room, work, context);
        if (!error) {
            note_last_page(database);
            return STATUS_OK;
        }
        if (error == MDB_MAP_FULL)
            error = room == COMMIT_REUSING ? ENOSPC : grow(database);
        if (error)
            return fail_change(database, error, status);
    }
}

enum status_code database_check_working(const struct database *database, struct status *status)
{
    if (!database->broken)
        return STATUS_OK;
    return status_fail(status, STATUS_UNAVAILABLE, "%.600s; restart the daemon to write again",
                       database->cause.message);
}

enum status_code database_open(struct database *database, const char *path, struct status *status)
{
    struct stat file;
    *database = (struct database){0};
    if (access(path, F_OK) == 0)
        TRY(verify_log(path, is_sound_if_text, &database->misplaced, status));
    int error = mdb_env_create(&database->environment);
    if (!error)
        error = mdb_env_set_mapsize(database->environment, LEAST_FILE_BYTES);
    if (!error)
        error = mdb_env_open(database->environment, path, MDB_NOSUBDIR | MDB_NOLOCK, 0600);
    if (error)
        return fail(error, "open the log", status);
    if (fstat(descriptor_of(database), &file) != 0)
        return disk_fail(errno, "open the log", status);
    database->file_bytes = (uint64_t)file.st_size;
    database->in_memory = disk_is_in_memory(descriptor_of(database));
    note_last_page(database);
    error = remap(database, database->file_bytes);
    /* What a killed daemon wrote last may not have reached the disk, and is about to be served. */
    if (!error)
        error = mdb_env_sync(database->environment, 1);
    return error ? fail(error, "open the log", status) : STATUS_OK;
}

void database_close(struct database *database)
{
    if (database->environment)
        mdb_env_close(database->environment);
    database->environment = NULL;
}

static int make_change(struct walk *walk, const struct change *change)
{
    MDB_val key = value_of(&change->key);
    if (!change->parts[0].data) {
        const int error = mdb_del(walk->transaction, walk->keys, &key, NULL);
        return error == MDB_NOTFOUND ? 0 : error;
    }
    uint64_t checksum;
    MDB_val value = {.mv_size = sizeof checksum};
    for (int part = 0; part < CHANGE_PARTS; part++)
        value.mv_size += change->parts[part].size;
    const int error = mdb_put(walk->transaction, walk->keys, &key, &value, MDB_RESERVE);
    if (error)
        return error;
    uint8_t *const content = (uint8_t *)value.mv_data + sizeof checksum;
    uint8_t *to = content;
    for (int part = 0; part < CHANGE_PARTS; part++)
        if (change->parts[part].size > 0)
            to = mempcpy(to, change->parts[part].data, change->parts[part].size);
    checksum = checksum_of(key, content, value.mv_size - sizeof checksum);
    memcpy(value.mv_data, &checksum, sizeof checksum);
    return 0;
}

struct changes {
    const struct change *list;
    size_t count;
};

static int make_changes(struct walk *walk, void *context)
{
    const struct changes *changes = context;
    int error = 0;
    for (size_t i = 0; i < changes->count && !error; i++)
        error = make_change(walk, &changes->list[i]);
    return error;
}

enum status_code database_commit_with(struct database *database, enum commit_room room,
                                      const struct change *changes, size_t count,
                                      struct status *status)
{
    return transact(database, room, make_changes, &(struct changes){changes, count}, status);
}

enum status_code database_commit(struct database *database, const struct change *changes,
                                 size_t count, struct status *status)
{
    return database_commit_with(database, COMMIT_GROWING, changes, count, status);
}

/* One commit's share of a range. */
struct removal {
    const struct key_range *range;
    bool more;
    uint64_t most_cost;
    uint64_t cost;
};

static int remove_keys(struct walk *walk, void *context)
{
    struct removal *removal = context;
    int error = step(walk, removal->range, MDB_SET_RANGE);
    for (removal->cost = 0; !error && removal->cost < removal->most_cost;) {
        removal->cost += LEAST_KEY_COST + walk->value.mv_size;
        error = mdb_cursor_del(walk->cursor, 0);
        if (!error)
            error = step(walk, removal->range, MDB_SET_RANGE);
    }
    removal->more = !error;
    return error == MDB_NOTFOUND ? 0 : error;
}

/* LMDB uses a commit's freed pages only after the next, which on a full disk must be a small one.
 */
static enum status_code pass_turn(struct database *database, struct status *status)
{
    const struct change nothing[] = {{{1, {0}}, {{"", 0}}}, {.key = {1, {0}}}};
    return database_commit_with(database, COMMIT_FREEING, nothing, 2, status);
}

enum status_code database_remove_some(struct database *database, const struct key_range *range,
                                      bool *more, struct status *status)
{
    struct removal removal = {.range = range, .most_cost = MOST_REMOVED_BYTES};
    /* The list of freed pages lies in one piece, for which a full disk may have no room. */
    while (transact(database, COMMIT_FREEING, remove_keys, &removal, status) != STATUS_OK) {
        if (database->broken || removal.most_cost == 1)
            return status->code;
        removal.most_cost = max_u64(min_u64(removal.cost, removal.most_cost) / 4, 1);
    }
    *more = removal.more;
    return removal.cost > 0 && !removal.more ? pass_turn(database, status) : STATUS_OK;
}

/* Records of another database, which is being read. */
struct copies {
    MDB_val keys[MOST_COPIED_KEYS];
    MDB_val values[MOST_COPIED_KEYS];
    size_t count;
    uint64_t bytes;
};

/* A damaged key may equal another, whose sound record then stays. */
static int put_copies(struct walk *walk, void *context)
{
    const struct copies *copies = context;
    int error = 0;
    for (size_t i = 0; i < copies->count && !error; i++) {
        MDB_val key = copies->keys[i];
        MDB_val value = copies->values[i];
        error = mdb_put(walk->transaction, walk->keys, &key, &value, MDB_NOOVERWRITE);
        value = copies->values[i];
        if (error == MDB_KEYEXIST)
            error =
                is_sound(key, value) ? mdb_put(walk->transaction, walk->keys, &key, &value, 0) : 0;
    }
    return error;
}

enum status_code database_copy(struct database *from, const struct key_range *range,
                               struct database *to, struct status *status)
{
    struct walk source;
    struct copies copies;
    enum status_code code = STATUS_OK;
    int error = begin(from, MDB_RDONLY, &source);
    if (!error)
        error = step(&source, range, MDB_SET_RANGE);
    while (!error && code == STATUS_OK) {
        copies.count = copies.bytes = 0;
        while (!error && copies.count < MOST_COPIED_KEYS && copies.bytes < MOST_COPIED_BYTES) {
            copies.keys[copies.count] = source.key;
            copies.values[copies.count++] = source.value;
            copies.bytes += source.value.mv_size;
            error = step(&source, range, MDB_NEXT);
        }
        /* A write of format 1 may have any size. It is held twice: by LMDB, and as dirty cache. */
        if (copies.bytes > 2 * MOST_COPIED_BYTES)
            code = host_memory_check(2 * copies.bytes, status);
        if (code == STATUS_OK)
            code = transact(to, COMMIT_GROWING, put_copies, &copies, status);
    }
    end(&source, false);
    return error && error != MDB_NOTFOUND ? fail(error, "read the log", status) : code;
}

static enum status_code visit_value(const struct walk *walk, database_visit *visit, void *context,
                                    struct status *status)
{
    if (!is_sound(walk->key, walk->value))
        return status_fail(status, STATUS_BAD_FILE,
                           "the log is damaged: a record fails its checksum");
    const struct key key = key_of(walk->key);
    const struct bytes value = {(const uint8_t *)walk->value.mv_data + sizeof(uint64_t),
                                walk->value.mv_size - sizeof(uint64_t)};
    return visit(context, &key, value, status);
}

enum status_code database_read(struct database *database, const struct key_range *range,
                               database_visit *visit, void *context, struct status *status)
{
    struct walk walk;
    enum status_code code = STATUS_OK;
    int error = begin(database, MDB_RDONLY, &walk);
    for (MDB_cursor_op move = MDB_SET_RANGE; !error && code == STATUS_OK; move = MDB_NEXT) {
        error = step(&walk, range, move);
        if (!error)
            code = visit_value(&walk, visit, context, status);
    }
    end(&walk, false);
    return error && error != MDB_NOTFOUND ? fail(error, "read the log", status) : code;
}

bool database_is_empty(struct database *database)
{
    MDB_stat keys;
    return mdb_env_stat(database->environment, &keys) == 0 && keys.ms_entries == 0;
}

uint64_t database_used_bytes(struct database *database)
{
    MDB_stat keys = {0};
    if (!database->broken)
        mdb_env_stat(database->environment, &keys);
    return min_u64(with_spare_pages(&keys), database->allocated_bytes);
}
