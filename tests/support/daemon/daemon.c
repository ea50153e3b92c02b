#include "tests/support/daemon/daemon.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/suite.h"

enum {
    MAX_ARGUMENTS = 64,
    POLL_US = 2000,
    MAX_POLLS = 60000,
    EXIT_NOT_RUN = 127,
    SIGNAL_BASE = 128,
    LOG_TAIL_BYTES = 3500, /* Check carries messages of up to 4 KiB. */
};

static const char log_name[] = "hotrowd.log";

struct daemon daemon_shared;

const char *daemon_path(const struct daemon *daemon, const char *name)
{
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", daemon->root, name);
    return path;
}

const char *daemon_log(const struct daemon *daemon)
{
    static char text[LOG_TAIL_BYTES + 1];
    FILE *file = fopen(daemon_path(daemon, log_name), "re");
    if (!file)
        return "";
    if (fseek(file, -LOG_TAIL_BYTES, SEEK_END) != 0)
        rewind(file);
    text[fread(text, 1, LOG_TAIL_BYTES, file)] = '\0';
    fclose(file);
    return text;
}

void daemon_prepare(struct daemon *daemon)
{
    /* Not TMPDIR, which may be too long for a socket's path. */
    *daemon = (struct daemon){.root = "/tmp/hotrow-test-XXXXXX"};
    ck_assert_ptr_nonnull(mkdtemp(daemon->root));
    snprintf(daemon->socket, sizeof daemon->socket, "%s/hotrow.sock", daemon->root);
}

struct command_line {
    const char *words[MAX_ARGUMENTS];
    size_t count;
};

static void add_words(struct command_line *line, const char *const *words)
{
    for (; words && *words; words++) {
        ck_assert_uint_lt(line->count, MAX_ARGUMENTS - 1);
        line->words[line->count++] = *words;
    }
}

void daemon_spawn(struct daemon *daemon, const char *const *arguments)
{
    if (daemon->root[0] == '\0')
        daemon_prepare(daemon);
    const char *program = suite_program_path(daemon->program ? daemon->program : "hotrowd");
    char state_home[sizeof daemon->root + 32];
    snprintf(state_home, sizeof state_home, "XDG_STATE_HOME=%s/" DAEMON_STATE_HOME, daemon->root);
    struct command_line line = {0};
    add_words(&line, DAEMON_FLAGS("/usr/bin/env", "-u", "STATE_DIRECTORY", state_home));
    if (daemon->launcher)
        add_words(&line, DAEMON_FLAGS("/bin/sh", "-c", daemon->launcher, "sh"));
    add_words(&line,
              DAEMON_FLAGS(program, "--socket", daemon->socket, "--backend", suite_backend_name()));
    if (!daemon->default_flags)
        add_words(&line,
                  DAEMON_FLAGS("--gpu-memory", "1G", "--io-threads", "3", "--state-dir", "none"));
    char devices[] = "0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0";
    devices[2 * suite_device_count() - 1] = '\0';
    if (suite_device_count() > 1)
        add_words(&line, DAEMON_FLAGS("--devices", devices));
    add_words(&line, arguments);
    const int log =
        open(daemon_path(daemon, log_name), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    ck_assert_int_ge(log, 0);
    const pid_t parent = getpid();
    daemon->pid = fork();
    if (daemon->pid == 0) {
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent &&
            chdir(daemon->root) == 0 && dup2(log, STDOUT_FILENO) >= 0 &&
            dup2(log, STDERR_FILENO) >= 0)
            execv(line.words[0], (char *const *)line.words);
        _exit(EXIT_NOT_RUN);
    }
    close(log);
    ck_assert_int_gt(daemon->pid, 0);
}

int daemon_connect(const struct daemon *daemon)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    memcpy(address.sun_path, daemon->socket, sizeof daemon->socket);
    const int descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (descriptor < 0 || connect(descriptor, (struct sockaddr *)&address, sizeof address) == 0)
        return descriptor;
    close(descriptor);
    return -1;
}

static bool has_ended(struct daemon *daemon, int *exit_status)
{
    int status = 0;
    const pid_t ended = waitpid(daemon->pid, &status, WNOHANG);
    if (ended == 0)
        return false;
    ck_assert_int_eq(ended, daemon->pid);
    daemon->pid = 0;
    *exit_status = WIFEXITED(status) ? WEXITSTATUS(status) : SIGNAL_BASE + WTERMSIG(status);
    return true;
}

void daemon_start(struct daemon *daemon, const char *const *arguments)
{
    daemon_spawn(daemon, arguments);
    for (int polls = 0; polls < MAX_POLLS; polls++) {
        const int descriptor = daemon_connect(daemon);
        if (descriptor >= 0) {
            close(descriptor);
            return;
        }
        int exit_status = 0;
        if (has_ended(daemon, &exit_status))
            ck_abort_msg("hotrowd ended with %d:\n%s", exit_status, daemon_log(daemon));
        usleep(POLL_US);
    }
    ck_abort_msg("hotrowd did not start:\n%s", daemon_log(daemon));
}

int daemon_wait(struct daemon *daemon)
{
    ck_assert_int_gt(daemon->pid, 0);
    int exit_status = 0;
    for (int polls = 0; !has_ended(daemon, &exit_status); polls++) {
        if (polls == MAX_POLLS)
            ck_abort_msg("hotrowd did not end:\n%s", daemon_log(daemon));
        usleep(POLL_US);
    }
    return exit_status;
}

void daemon_pause(const struct daemon *daemon, bool paused)
{
    ck_assert_int_eq(kill(daemon->pid, paused ? SIGSTOP : SIGCONT), 0);
    if (paused)
        ck_assert_int_eq(waitpid(daemon->pid, NULL, WUNTRACED), daemon->pid);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status;
    (void)type;
    (void)walk;
    return remove(path);
}

void daemon_stop(struct daemon *daemon)
{
    if (daemon->pid > 0) {
        ck_assert_int_eq(kill(daemon->pid, SIGTERM), 0);
        const int exit_status = daemon_wait(daemon);
        ck_assert_msg(exit_status == 0, "hotrowd ended with %d:\n%s", exit_status,
                      daemon_log(daemon));
    }
    ck_assert_int_eq(nftw(daemon->root, remove_entry, 16, FTW_DEPTH | FTW_PHYS), 0);
    *daemon = (struct daemon){0};
}

void daemon_await_log(const struct daemon *daemon, const char *words)
{
    for (int polls = 0; !strstr(daemon_log(daemon), words); polls++) {
        if (daemon->pid == 0 || polls == MAX_POLLS / 4)
            ck_abort_msg("no \"%s\" in:\n%s", words, daemon_log(daemon));
        usleep(POLL_US);
    }
}

void daemon_expect_exit(const char *const *arguments, int exit_status, const char *words)
{
    struct daemon daemon = {0};
    daemon_spawn(&daemon, arguments);
    ck_assert_msg(daemon_wait(&daemon) == exit_status, "%s", daemon_log(&daemon));
    daemon_await_log(&daemon, words);
    ck_assert_int_ne(access(daemon.socket, F_OK), 0);
    daemon_stop(&daemon);
}

unsigned daemon_http_port(const struct daemon *daemon)
{
    static const char words[] = "metrics are at http://127.0.0.1:";
    daemon_await_log(daemon, "/metrics\n");
    const char *line = strstr(daemon_log(daemon), words);
    ck_assert_ptr_nonnull(line);
    return (unsigned)strtoul(line + strlen(words), NULL, 10);
}

int daemon_send_http(unsigned port, const char *text)
{
    const struct sockaddr_in address = {.sin_family = AF_INET,
                                        .sin_port = htons((uint16_t)port),
                                        .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    const int client = socket(AF_INET, SOCK_STREAM, 0);
    ck_assert_int_eq(connect(client, (const struct sockaddr *)&address, sizeof address), 0);
    ck_assert_int_eq(write(client, text, strlen(text)), strlen(text));
    return client;
}

const char *daemon_fetch(unsigned port, const char *line, const char *status)
{
    static char page[1 << 17];
    snprintf(page, sizeof page, "%s HTTP/1.0\r\n\r\n", line);
    FILE *reply = fdopen(daemon_send_http(port, page), "r");
    page[fread(page, 1, sizeof page - 1, reply)] = '\0';
    fclose(reply);
    ck_assert_msg(strncmp(page + strlen("HTTP/1.1 "), status, 3) == 0, "%.200s", page);
    return page;
}

void daemon_shared_start(void)
{
    daemon_start(&daemon_shared, NULL);
}

void daemon_shared_stop(void)
{
    daemon_stop(&daemon_shared);
}
