#include "clients/cli/loadtest/generator/cleaner.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "clients/cli/loadtest/generator/target.h"
#include "common/base/clock.h"

#define RETRY_US 100000

/* What ends the tester must spare the cleaner, and nobody must wait for its output. */
static void detach(void)
{
    setsid();
    prctl(PR_SET_NAME, "bench-cleaner");
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    const int nowhere = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        dup2(nowhere, stream);
}

static void read_to_end(int descriptor)
{
    char discarded[4096];
    for (ssize_t got = 1; got > 0 || (got < 0 && errno == EINTR);)
        got = read(descriptor, discarded, sizeof discarded);
}

/* The daemon hangs up once it has carried out all that the tester sent, a last `create` too. */
static void await_open_requests(const struct load *load)
{
    const int connection = hotrow_descriptor(load->client);
    const struct timeval timeout = {.tv_sec = load->plan.timeout_ms / 1000 + 1};
    setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    shutdown(connection, SHUT_WR);
    read_to_end(connection);
}

/* The tester may have ended because the daemon is restarting. */
static void clean(struct load *load)
{
    struct status status;
    for (uint32_t i = 0; i < load->table_count; i++)
        load->tables[i].made = load->tables[i].rows;
    const uint64_t deadline = clock_ns() + load->plan.timeout_ms * UINT64_C(1000000);
    while (tables_clean(load, &status) != STATUS_OK && clock_ns() < deadline)
        usleep(RETRY_US);
}

enum status_code cleaner_start(struct load *load, struct status *status)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot make a pipe: %s", strerror(errno));
    const pid_t child = fork();
    if (child == 0) {
        close(ends[1]);
        detach();
        read_to_end(ends[0]);
        await_open_requests(load);
        clean(load);
        _exit(0);
    }
    const int error = errno;
    close(ends[0]);
    if (child < 0) {
        close(ends[1]);
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot start a process: %s",
                           strerror(error));
    }
    load->cleaner = child;
    load->cleaner_pipe = ends[1];
    return STATUS_OK;
}

void cleaner_finish(struct load *load, bool tables_gone)
{
    if (!load->cleaner)
        return;
    if (tables_gone) {
        kill(load->cleaner, SIGKILL);
        waitpid(load->cleaner, NULL, 0);
    }
    close(load->cleaner_pipe);
}
