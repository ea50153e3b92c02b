#include "tests/support/trace.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "clients/cli/loadtest/generator/ids.h"

/* Returns 0 or an error number. */
static int start_xz(const char *path, int output, pid_t *child)
{
    char *const arguments[] = {"xz", "-dcqq", "--", (char *)path, NULL};
    posix_spawn_file_actions_t actions;
    int error = posix_spawn_file_actions_init(&actions);
    if (error != 0)
        return error;
    error = posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    if (error == 0)
        error = posix_spawnp(child, arguments[0], &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

static enum status_code read_ids(FILE *input, unsigned id_bytes, struct trace *trace,
                                 struct status *status)
{
    size_t capacity = 0;
    uint64_t id = 0;
    unsigned filled = 0;
    for (int byte; (byte = getc_unlocked(input)) != EOF;) {
        id = id << 8 | (unsigned)byte;
        if (++filled < id_bytes)
            continue;
        if (trace->count == capacity) {
            capacity = capacity ? 2 * capacity : 4096;
            int64_t *grown = realloc(trace->ids, capacity * sizeof *grown);
            if (!grown)
                return status_fail(status, STATUS_OUT_OF_MEMORY, "no room for %zu ids", capacity);
            trace->ids = grown;
        }
        trace->ids[trace->count++] = (int64_t)id;
        id = filled = 0;
    }
    if (filled != 0 || trace->count == 0)
        return status_fail(status, STATUS_BAD_FILE, "not an xz file of %u-byte ids", id_bytes);
    return STATUS_OK;
}

static bool ended_well(pid_t child)
{
    int result = -1;
    while (waitpid(child, &result, 0) < 0 && errno == EINTR)
        continue;
    return result == 0;
}

enum status_code trace_read(const char *path, unsigned id_bytes, struct trace *trace,
                            struct status *status)
{
    *trace = (struct trace){0};
    int ends[2];
    if (access(path, R_OK) != 0 || pipe2(ends, O_CLOEXEC) != 0)
        return status_fail(status, STATUS_BAD_FILE, "%s: %s", path, strerror(errno));
    pid_t child = 0;
    const int error = start_xz(path, ends[1], &child);
    close(ends[1]);
    FILE *input = error == 0 ? fdopen(ends[0], "r") : NULL;
    enum status_code code;
    if (input) {
        code = read_ids(input, id_bytes, trace, status);
        fclose(input);
    } else {
        code = status_fail(status, STATUS_UNAVAILABLE, "cannot run xz: %s",
                           strerror(error ? error : errno));
        close(ends[0]);
    }
    if (error == 0 && !ended_well(child) && code == STATUS_OK)
        code = status_fail(status, STATUS_BAD_FILE, "xz could not read it to its end");
    if (code == STATUS_OK)
        return code;
    trace_free(trace);
    status_prefix(status, "%s: ", path);
    return code;
}

enum status_code trace_make_dense(struct trace *trace, size_t *distinct, struct status *status)
{
    *distinct = ids_make_dense(trace->ids, trace->count);
    if (*distinct == 0 && trace->count > 0)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "no room for %zu ids", trace->count);
    return STATUS_OK;
}

void trace_free(struct trace *trace)
{
    free(trace->ids);
    *trace = (struct trace){0};
}
