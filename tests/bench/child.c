#include "tests/bench/child.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "clients/c/include/hotrow.h"

#define FOLDER_PATTERN "/tmp/hotrow-perf-XXXXXX" /* TMPDIR may be too long for a socket */
#define OUTPUT_NAME "output.log"

enum {
    POLL_US = 2000,
    EXIT_NOT_RUN = 127,
};

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status;
    (void)type;
    (void)walk;
    return remove(path);
}

static void remove_folder(struct bench *bench, void *folder)
{
    (void)bench;
    nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static uint64_t disk_bytes;

static int add_blocks(const char *path, const struct stat *info, int type, struct FTW *walk)
{
    (void)path, (void)walk;
    disk_bytes += type == FTW_F ? (uint64_t)info->st_blocks * 512 : 0;
    return 0;
}

uint64_t child_folder_bytes(const char *folder)
{
    disk_bytes = 0;
    nftw(folder, add_blocks, 8, FTW_PHYS);
    return disk_bytes;
}

enum status_code child_folder(struct bench *bench, const char **folder)
{
    char *path;
    TRY(bench_alloc(bench, MEMORY_HOST, sizeof FOLDER_PATTERN, &path));
    *folder = memcpy(path, FOLDER_PATTERN, sizeof FOLDER_PATTERN);
    if (!mkdtemp(path))
        return bench_fail(bench, "cannot make a folder: %s", strerror(errno));
    return bench_defer(bench, remove_folder, path);
}

static void stop(struct bench *bench, void *resource)
{
    (void)bench;
    struct child *child = resource;
    if (child->channel)
        fclose(child->channel);
    if (child->pid > 0 && kill(child->pid, child->signal) == 0)
        waitpid(child->pid, NULL, 0);
}

/* In a session of its own, so that an interrupt does not keep it from ending in good order. */
static void become(const char *const *command, const char *folder, int channel, int signal)
{
    const int output = chdir(folder) == 0
                           ? open(OUTPUT_NAME, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600)
                           : -1;
    if (output >= 0 && setsid() >= 0 && prctl(PR_SET_PDEATHSIG, signal) == 0 &&
        dup2(channel, STDIN_FILENO) >= 0 && dup2(output, STDOUT_FILENO) >= 0 &&
        dup2(output, STDERR_FILENO) >= 0)
        execvp(command[0], (char *const *)command);
    _exit(EXIT_NOT_RUN);
}

enum status_code child_start(struct bench *bench, const char *folder, const char *const *command,
                             int signal, struct child **child)
{
    char pipes[PATH_MAX];
    char logs[PATH_MAX];
    snprintf(pipes, sizeof pipes, "CUDA_MPS_PIPE_DIRECTORY=%s", folder);
    snprintf(logs, sizeof logs, "CUDA_MPS_LOG_DIRECTORY=%s", folder);
    const char *whole[32] = {"env", pipes, logs};
    for (size_t i = 0; command[i] && i + 4 < sizeof whole / sizeof *whole; i++)
        whole[i + 3] = command[i];

    int ends[2];
    TRY(bench_alloc(bench, MEMORY_HOST, sizeof **child, child));
    TRY(bench_defer(bench, stop, *child));
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return bench_fail(bench, "cannot start %s: %s", command[0], strerror(errno));
    const pid_t pid = fork();
    if (pid == 0)
        become(whole, folder, ends[1], signal);
    close(ends[1]);
    **child = (struct child){pid, fdopen(ends[0], "r"), signal};
    if (!(*child)->channel)
        close(ends[0]);
    return pid > 0 && (*child)->channel ? STATUS_OK
                                        : bench_fail(bench, "cannot start %s", command[0]);
}

bool child_ask(const struct child *child, char *answer, int capacity)
{
    return send(fileno(child->channel), "\n", 1, MSG_NOSIGNAL) == 1 &&
           fgets(answer, capacity, child->channel);
}

static bool has_ended(const struct child *child)
{
    siginfo_t ended = {0};
    return waitid(P_PID, (id_t)child->pid, &ended, WEXITED | WNOHANG | WNOWAIT) != 0 ||
           ended.si_pid != 0;
}

bool child_await_socket(const struct child *child, const char *path)
{
    for (; !has_ended(child); usleep(POLL_US)) {
        struct hotrow_client *client;
        const enum hotrow_code code =
            hotrow_connect(&(struct hotrow_options){.socket = path}, &client);
        hotrow_close(client);
        if (code == HOTROW_OK)
            return true;
    }
    return false;
}

const char *child_beside_program(const char *relative)
{
    static char path[2 * PATH_MAX];
    char self[PATH_MAX] = {0};
    const bool found = readlink("/proc/self/exe", self, sizeof self - 1) > 0;
    snprintf(path, sizeof path, "%s/%s", found ? dirname(self) : ".", relative);
    return path;
}

const char *child_last_output(const char *folder)
{
    static char line[256];
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/" OUTPUT_NAME, folder);
    snprintf(line, sizeof line, "it ended without a word");
    FILE *file = fopen(path, "re");
    while (file && fgets(line, sizeof line, file))
        line[strcspn(line, "\n")] = '\0';
    if (file)
        fclose(file);
    return line;
}
