/* Bits are flipped in a state directory, one at a time. Each start must be right, or refused with
 * the cause and with nothing removed; a crash fails the test. What a power cut tears must start. */
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/log.h"
#include "daemon/durable/files/records.h"
#include "tests/support/daemon/strain.h"
#include "tests/support/engine/model.h"
#include "tests/support/engine/oracle.h"
#include "tests/support/random.h"

enum {
    ORACLES = 4,
    FILLERS = 16, /* so that the records need a branch page */
    WIDE_DIM = 4096,
    WIDE_ROWS = 65, /* so that a write of them all has a file */
    MOST_FILES = 16,
    SECTOR = 512,
    /* Of an LMDB meta page. */
    META_BYTES = 152,
    META_COMMIT = 144,
};

enum target {
    TARGET_META,
    TARGET_HEADER,
    TARGET_LOG,
    TARGET_FILE,
    TARGETS,
};

static struct oracle oracles[ORACLES];
static struct model *wide;
static uint64_t gone_version;
static struct kept_file {
    const char *path;
    uint8_t *content;
    size_t bytes;
} kept[MOST_FILES], *log_file;
static size_t kept_count;

/* The first table is configured with its file. */
static enum status_code load_configured(struct status *status)
{
    struct oracle_write write;
    oracle_plan(&oracles[0], REQUEST_LOAD, &(uint64_t){0}, &write);
    write.request.args.load.file.trusted = true;
    write.request.args.load.replace = false;
    write.request.args.load.file.path = files_path("dense");
    const enum status_code code = fixture_run(&write.request);
    if (code == STATUS_OK && !oracles[0].exists)
        ck_assert(oracle_enter(&oracles[0], &write, &write.request.result.write));
    *status = write.request.status;
    return code;
}

static enum status_code start(struct status *status)
{
    struct engine_config config = oracle_config("state");
    config.gpu_memory = 32 << 20;
    TRY(fixture_try_reopen(config, status));
    TRY(load_configured(status));
    return engine_recover(fixture_engine(), status);
}

static void keep_files(void)
{
    glob_t found;
    ck_assert_int_eq(glob(files_path("state/*/*"), GLOB_MARK, NULL, &found), 0);
    ck_assert_int_eq(glob(files_path("state/*"), GLOB_MARK | GLOB_APPEND, NULL, &found), 0);
    kept_count = 0;
    for (char **path = found.gl_pathv; *path; path++) {
        if ((*path)[strlen(*path) - 1] == '/')
            continue;
        ck_assert_uint_lt(kept_count, MOST_FILES);
        struct kept_file *file = &kept[kept_count++];
        file->path = files_path(*path + strlen(files_folder()) + 1);
        file->content = files_read(file->path, &file->bytes);
        log_file = strstr(file->path, "log.mdb") ? file : log_file;
    }
    globfree(&found);
}

static void put(const char *path, const void *data, size_t bytes)
{
    const int file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    ck_assert_int_eq(write(file, data, bytes), (ssize_t)bytes);
    close(file);
}

static enum status_code refuse_any(void *context, const struct key *key, struct bytes value,
                                   struct status *status)
{
    (void)context, (void)key, (void)value, (void)status;
    return STATUS_EXISTS;
}

static bool has_garbage(void)
{
    const struct key_range range = record_garbage_range(0, UINT64_MAX);
    struct database database;
    struct status status;
    ASSERT_OK(database_open(&database, files_path("state/log.mdb"), &status), &status);
    const bool found = database_read(&database, &range, refuse_any, NULL, &status) != STATUS_OK;
    database_close(&database);
    return found;
}

static void make_state(void)
{
    static const char *const names[ORACLES] = {"dense", "sparse", "logged", "last"};
    struct status status;
    uint64_t seed = 11;
    log_set_level(LOG_LEVEL_ERROR);
    for (int i = 0; i < ORACLES; i++)
        oracles[i] =
            (struct oracle){names[i], i == 1, .options = {.cache_rows = {i == 1, i == 1 ? 8 : 0}}};
    ASSERT_OK(start(&status), &status);
    for (int i = 0; i < FILLERS; i++)
        fixture_create((char[]){'f', (char)('a' + i), 0}, 1, 1, (struct table_options){0});
    wide = model_filled((struct model){"wide", WIDE_ROWS, .dim = WIDE_DIM});
    oracle_run(&oracles[1], REQUEST_LOAD, &seed);
    oracle_run(&oracles[2], REQUEST_CREATE, &seed);
    for (int i = 0; i < 18; i++)
        oracle_run(&oracles[i % 3], i % 5 ? REQUEST_UPDATE : REQUEST_DELETE, &seed);
    fixture_create("gone", 1, 1, (struct table_options){0});
    for (int i = 0; i < 12; i++)
        gone_version = fixture_set("gone", &(int64_t){0}, 1, &(float){1}, 1);
    fixture_drop("gone");
    oracle_check(&oracles[1]); /* which gives it hot ids */
    fixture_close();
    /* The checkpointer's commits must not be the last. */
    while (has_garbage()) {
        ASSERT_OK(start(&status), &status);
        usleep(1000);
        fixture_close();
    }
    ASSERT_OK(start(&status), &status);
}

/* A load's checkpoint is then named by the last commit alone. */
static void end_state(int ending)
{
    uint64_t seed = 5;
    for (int i = 0; i < ending / 2; i++)
        oracle_run(&oracles[2], REQUEST_UPDATE, &seed);
    oracle_run(&oracles[ending % 2 ? 0 : 3], ending % 2 ? REQUEST_UPDATE : REQUEST_LOAD, &seed);
    fixture_close();
    keep_files();
}

/* The next commit uses the free pages, so it would spread damage to those. */
static void check_right(void)
{
    struct database database;
    struct status status;
    for (int i = 0; i < ORACLES; i++)
        oracle_check(&oracles[i]);
    ck_assert_uint_eq(fixture_stats().table_count, FILLERS + ORACLES + oracles[3].exists);
    ck_assert_uint_eq(fixture_table("wide").version, wide->version);
    struct request *lookup =
        model_request(REQUEST_LOOKUP, model_args(wide, model_ids(wide, 0, WIDE_ROWS)));
    FIXTURE_OK(lookup);
    ck_assert(memcmp(lookup->result.lookup.outputs[0].data, wide->rows,
                     (size_t)WIDE_ROWS * wide->format.stride) == 0);
    fixture_create("gone", 1, 1, (struct table_options){0});
    ck_assert_uint_gt(fixture_table("gone").version, gone_version);
    fixture_close();
    ASSERT_OK(database_open(&database, log_file->path, &status), &status);
    ck_assert(!database.misplaced);
    database_close(&database);
    ck_assert_int_ne(access(files_path("state/set-aside"), F_OK), 0);
}

/* True if the start was right, and false if it was refused. */
static bool try_flip(struct kept_file *file, size_t at, unsigned bit)
{
    struct status status;
    file->content[at] ^= (uint8_t)(1 << bit);
    put(file->path, file->content, file->bytes);
    file->content[at] ^= (uint8_t)(1 << bit);
    const bool started = start(&status) == STATUS_OK;
    if (started)
        check_right();
    ck_assert_msg(started || status.code == STATUS_BAD_FILE || strstr(status.message, file->path),
                  "%s, bit %u of byte %zu: %s", file->path, bit, at, status.message);
    fixture_close();
    fixture_forget();
    for (struct kept_file *each = kept; each < kept + kept_count; each++) {
        ck_assert_int_eq(access(each->path, F_OK), 0);
        if (each == file || each == log_file || strstr(each->path, ".hot"))
            put(each->path, each->content, each->bytes);
    }
    return started;
}

static size_t page_bytes(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

/* A page that has a header starts with its own number. */
static size_t draw_page(uint64_t *seed)
{
    for (;;) {
        const uint64_t page = 2 + random_below(seed, log_file->bytes / page_bytes() - 2);
        if (memcmp(log_file->content + page * page_bytes(), &page, sizeof page) == 0)
            return page * page_bytes();
    }
}

static size_t draw_byte(enum target target, const struct kept_file *file, uint64_t *seed)
{
    if (target == TARGET_META)
        return random_below(seed, 2) * page_bytes() + random_below(seed, META_BYTES);
    if (target == TARGET_HEADER)
        return draw_page(seed) + random_below(seed, 24);
    if (target == TARGET_FILE)
        return random_below(seed, file->bytes);
    const size_t page = draw_page(seed);
    size_t at = 0;
    for (int tries = 0; tries < 100 && (tries == 0 || file->content[at | 1] == 0); tries++)
        at = page + random_below(seed, page_bytes());
    return at - random_below(seed, 8);
}

START_TEST(no_flip_is_silently_wrong)
{
    static const char *const names[TARGETS] = {"meta pages", "page headers", "pages' content",
                                               "any file"};
    const int flips = suite_is_small()  ? 24
                      : STRAIN_MEASURES ? 500
                                        : 100; /* Sanitizers are slow. */
    int counts[TARGETS][2] = {0};
    uint64_t seed = 100 + (uint64_t)_i;
    make_state();
    end_state(_i);
    ck_assert_uint_eq(kept_count, 6U + oracles[3].exists);
    for (int flip = 0; flip < flips; flip++) {
        const enum target target = flip % TARGETS;
        struct kept_file *file =
            target == TARGET_FILE ? &kept[(size_t)flip / TARGETS % kept_count] : log_file;
        const size_t at = draw_byte(target, file, &seed);
        counts[target][try_flip(file, at, (unsigned)random_below(&seed, 8))]++;
    }
    printf("state_flips: %d flips, none wrong", flips);
    for (int target = 0; target < TARGETS; target++) {
        printf("; %s: %d right, %d refused", names[target], counts[target][1], counts[target][0]);
        ck_assert(suite_is_small() || (counts[target][0] > 0 && counts[target][1] > 0));
    }
    puts("");
    fflush(stdout);
}
END_TEST

/* Some of these make the older meta page seem the newer. */
START_TEST(a_flipped_commit_number_is_mended)
{
    make_state();
    end_state(2 * _i);
    for (size_t page = 0; page < 2; page++)
        for (unsigned bit = 0; bit < 64; bit += bit < (suite_is_small() ? 2 : 7) ? 1 : 28)
            ck_assert(try_flip(log_file, page * page_bytes() + META_COMMIT + bit / 8, bit % 8));
}
END_TEST

/* Nobody would miss this record, and its table would be loaded anew. */
START_TEST(a_source_whose_key_is_flipped_is_refused)
{
    make_state();
    end_state(0);
    int refused = 0;
    const uint8_t *end = log_file->content + log_file->bytes;
    for (const uint8_t *at = log_file->content; (at = memmem(at, (size_t)(end - at), "sdense", 6));
         at++)
        for (unsigned bit = 0; bit < 3; bit++)
            refused += !try_flip(log_file, (size_t)(at - log_file->content), bit);
    ck_assert_int_ge(refused, 3);
}
END_TEST

/* The disk has any of the sectors that come before the commit's sync, or else all of those and any
 * start of the meta page. */
START_TEST(a_torn_commit_starts)
{
    struct status status;
    uint64_t seed = 8;
    make_state();
    end_state(_i);
    ASSERT_OK(start(&status), &status);
    keep_files();
    const struct kept_file old = *log_file;
    const struct oracle before = oracles[2];
    oracle_run(&oracles[2], REQUEST_UPDATE, &seed);
    const struct oracle after = oracles[2];
    fixture_close();
    keep_files();
    uint8_t *torn = files_read(log_file->path, &(size_t){0});
    for (size_t round = 0; round < 2 * META_BYTES / 8; round += suite_is_small() ? 5 : 1) {
        const size_t written = round % 2 ? round / 2 * 8 : 0;
        memcpy(torn, log_file->content, log_file->bytes);
        for (size_t at = 2 * page_bytes(); round % 2 == 0 && at < old.bytes; at += SECTOR)
            if (random_below(&seed, 2))
                memcpy(torn + at, old.content + at, SECTOR);
        for (size_t at = written; at < 2 * page_bytes(); at += page_bytes())
            memcpy(torn + at, old.content + at, META_BYTES - written);
        put(log_file->path, torn, log_file->bytes);
        ASSERT_OK(start(&status), &status);
        oracles[2] = written && fixture_table("logged").version == after.version ? after : before;
        check_right();
    }
}
END_TEST

/* As after a disk has lost writes, or the log alone was put back from a backup. */
START_TEST(a_checkpoint_that_the_log_has_forgotten_is_kept)
{
    struct status status;
    glob_t found;
    uint64_t seed = 1;
    make_state();
    end_state(1);
    ASSERT_OK(start(&status), &status);
    oracle_run(&oracles[3], REQUEST_LOAD, &seed);
    fixture_close();
    put(log_file->path, log_file->content, log_file->bytes);
    const char *unfinished = files_write("state/checkpoints/0000000000000001.safetensors", "", 0);
    ASSERT_OK(start(&status), &status);
    while (oracle_count_checkpoints("state") > 2)
        usleep(1000);
    ck_assert_int_ne(access(unfinished, F_OK), 0);
    ck_assert_int_eq(glob(files_path("state/set-aside/*"), 0, NULL, &found), 0);
    ck_assert_uint_eq(found.gl_pathc, 1);
    ck_assert_int_eq(rename(found.gl_pathv[0], files_path("saved")), 0);
    globfree(&found);
    struct request load = {.kind = REQUEST_LOAD, .args.load = {"last", .file.path = "saved"}};
    FIXTURE_OK(&load);
    oracles[3].version = load.result.write.version;
    oracles[3].generation = load.result.write.generation;
    oracle_check(&oracles[3]);
}
END_TEST

SUITE(state_flips)
{
    oracle_add_fixture(tests);
    tcase_add_loop_test(tests, no_flip_is_silently_wrong, 0, 4);
    tcase_add_loop_test(tests, a_flipped_commit_number_is_mended, 0, 4);
    tcase_add_test(tests, a_source_whose_key_is_flipped_is_refused);
    tcase_add_loop_test(tests, a_torn_commit_starts, 0, 2);
    tcase_add_test(tests, a_checkpoint_that_the_log_has_forgotten_is_kept);
}
