/* The input is one byte that chooses a small file of a state directory, and then that file. An
 * engine starts on the directory. Hot ids are only advice, so none may stop it or cost a table. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "common/formats/reading/checksum.h"
#include "daemon/durable/files/directory.h"
#include "daemon/engine/engine.h"
#include "tests/fuzz/reader.h"

enum {
    TABLES = 2,
    ROWS = 64,
};

enum choice {
    CHOICE_FORMAT,
    CHOICE_HOT,
    CHOICE_SEALED_HOT, /* with a checksum added, so that the ids get as far as the cache */
    CHOICES,
};

static const char format[] = "hotrow state 2\n";
static const char old_format[] = "hotrow state 1\n";
static const char *format_path;
static const char *hot_paths[TABLES];
static struct engine_config config;

static void make_tables(void)
{
    static const char *const names[TABLES] = {"dense", "sparse"};
    static int64_t ids[ROWS];
    static const float values[ROWS];
    for (int i = 0; i < ROWS; i++)
        ids[i] = i;
    const struct files_tensor tensors[] = {{"rows", "F32", 2, {ROWS, 1}, values, false},
                                           {"ids", "I64", 1, {ROWS}, ids, false}};
    const char *path = files_write_safetensors("t.safetensors", tensors, 2);
    struct engine *engine;
    struct status status;
    ASSERT_OK(engine_open(&config, &engine, &status), &status);
    ASSERT_OK(engine_recover(engine, &status), &status);
    for (int i = 0; i < TABLES; i++) {
        struct request request = {.kind = REQUEST_LOAD,
                                  .args.load = {.table = names[i],
                                                .file.path = path,
                                                .file.tensor = "rows",
                                                .file.ids_tensor = i ? "ids" : "none",
                                                .options.cache_rows = {true, ROWS / 4}}};
        ASSERT_OK(engine_run(engine, &request), &request.status);
        char name[64] = "state/" DIRECTORY_CHECKPOINTS "/";
        const struct file_name hot = directory_name(request.result.write.generation, SUFFIX_HOT);
        memcpy(name + strlen(name), hot.text, sizeof hot.text);
        hot_paths[i] = files_path(name);
        arena_clear(&request.arena);
    }
    engine_close(engine);
}

static void seed(enum choice choice, const void *data, size_t size)
{
    uint8_t input[64] = {choice};
    memcpy(input + 1, data, size);
    fuzz_seed(input, size + 1);
}

void fuzz_start(void)
{
    static const char *root;
    struct status status;
    root = files_folder();
    config = (struct engine_config){.gpu_memory = 16 << 20,
                                    .limits = limits_default(),
                                    .data_roots = &root,
                                    .data_root_count = 1,
                                    .state.directory = files_path("state")};
    ASSERT_OK(backend_open(BACKEND_CPU, workers_open(1), &config.backend, &status), &status);
    make_tables();
    format_path = files_path("state/format");
    const int64_t ids[] = {5, 5, -1, ROWS, INT64_MIN, 0};
    seed(CHOICE_FORMAT, "hotrow state 3\n", strlen(format));
    seed(CHOICE_HOT, ids, sizeof ids);
    seed(CHOICE_SEALED_HOT, ids, sizeof ids);
}

static void put(const char *path, const void *data, size_t size, bool sealed)
{
    const int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    reader_fill(file, data, size);
    const uint64_t checksum = checksum_bytes(data, size, 0);
    ck_assert(!sealed || pwrite(file, &checksum, sizeof checksum, (off_t)size) == sizeof checksum);
    close(file);
}

static void check_recovery(struct engine *engine)
{
    struct arena arena = {0};
    struct engine_stats stats;
    struct status status;
    ASSERT_OK(engine_recover(engine, &status), &status);
    ASSERT_OK(engine_stats(engine, NULL, &arena, &stats, &status), &status);
    ck_assert_uint_eq(stats.table_count, TABLES);
    for (int i = 0; i < TABLES; i++)
        ck_assert_uint_eq(stats.tables[i].rows, ROWS);
    arena_clear(&arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    const enum choice choice = *data++ % CHOICES;
    size--;
    if (choice == CHOICE_FORMAT) {
        put(format_path, data, size, false);
    } else {
        put(format_path, format, strlen(format), false);
        for (int i = 0; i < TABLES; i++)
            put(hot_paths[i], data, size, choice == CHOICE_SEALED_HOT);
    }
    struct engine *engine;
    struct status status;
    if (engine_open(&config, &engine, &status) != STATUS_OK) {
        ck_assert_msg(choice == CHOICE_FORMAT, "%s", status.message);
        fuzz_check_failure(&status);
        return 0;
    }
    ck_assert(choice != CHOICE_FORMAT ||
              (size >= strlen(format) && (memcmp(data, format, strlen(format)) == 0 ||
                                          memcmp(data, old_format, strlen(format)) == 0)));
    check_recovery(engine);
    engine_close(engine);
    return 0;
}
