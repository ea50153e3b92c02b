#include "tests/fuzz/fuzz.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/log.h"

static const char *seed_folder;
static unsigned seed_count;

/* Check's assertions end in these two, which in its own library need a test runner. */
void _mark_point(const char *file, int line)
{
    (void)file;
    (void)line;
}

void _ck_assert_failed(const char *file, int line, const char *expr, const char *msg, ...)
{
    fprintf(stderr, "%s:%d: %s\n", file, line, expr);
    if (msg) {
        va_list arguments;
        va_start(arguments, msg);
        vfprintf(stderr, msg, arguments);
        va_end(arguments);
        fputc('\n', stderr);
    }
    abort();
}

void fuzz_seed(const void *data, size_t bytes)
{
    seed_count++;
    if (!seed_folder)
        return;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/seed-%u", seed_folder, seed_count);
    FILE *file = fopen(path, "we");
    ck_assert_msg(file && fwrite(data, 1, bytes, file) == bytes && fclose(file) == 0,
                  "cannot write %s", path);
}

void fuzz_seed_file(const char *path)
{
    size_t bytes;
    const void *data = files_read(path, &bytes);
    fuzz_seed(data, bytes);
}

unsigned fuzz_seed_count(void)
{
    return seed_count;
}

void fuzz_check_failure(const struct status *status)
{
    ck_assert_msg(status->code != STATUS_OK && status->code != STATUS_INTERNAL &&
                      status->message[0] != '\0',
                  "%s: %s", status_name(status->code), status->message);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    static const char flag[] = "--seeds=";
    for (int i = 1; i < *argc; i++)
        if (strncmp((*argv)[i], flag, strlen(flag)) == 0)
            seed_folder = (*argv)[i] + strlen(flag);
    log_set_level(LOG_LEVEL_ERROR);
    files_setup();
    ck_assert_int_eq(atexit(files_teardown), 0);
    fuzz_start();
    return 0;
}
