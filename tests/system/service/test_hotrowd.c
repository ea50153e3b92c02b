/* hotrowd as a process: its flags, its socket, and how it starts, idles and stops. */
#include <fcntl.h>
#include <glob.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "common/base/address.h"
#include "daemon/config/options.h"
#include "tests/support/daemon/wire.h"
#include "tests/support/files.h"

static struct daemon hotrowd;

static void prepare(void)
{
    files_setup();
    daemon_prepare(&hotrowd);
}

static void clean_up(void)
{
    daemon_stop(&hotrowd);
    files_teardown();
}

static void expect_service(void)
{
    struct wire wire = wire_open(&hotrowd);
    wire_expect(&wire, "hello", "{}", "{'protocol':1}");
    wire_close(&wire);
}

START_TEST(help_version_and_wrong_flags_end_at_once)
{
    daemon_expect_exit(DAEMON_FLAGS("--help"), 0, "Examples:");
    daemon_expect_exit(DAEMON_FLAGS("--version"), 0, "hotrowd " HOTROW_VERSION "\n");
    daemon_expect_exit(DAEMON_FLAGS("--colour"), 2, "--colour is an unknown option");
    daemon_expect_exit(DAEMON_FLAGS("--gpu", "1G"), 2, "--gpu is an unknown option");
    daemon_expect_exit(DAEMON_FLAGS("--gpu-memory=1G", "--check"), 0, "valid");
    daemon_expect_exit(DAEMON_FLAGS("--socket"), 2, "--socket needs a value");
    daemon_expect_exit(DAEMON_FLAGS("--backend", "tpu"), 2, "auto, cuda or cpu, not \"tpu\"");
    daemon_expect_exit(DAEMON_FLAGS("--route", "bus"), 2,
                       "--route must be auto, gpu or cpu, not \"bus\"");
    daemon_expect_exit(DAEMON_FLAGS("--max-buffer-bytes", "0"), 2,
                       "--max-buffer-bytes must be a size");
    daemon_expect_exit(DAEMON_FLAGS("--gpu-memory", "lots"), 2, "--gpu-memory must be a size");
    daemon_expect_exit(DAEMON_FLAGS("--threads", "0"), 2, "--threads must be");
    daemon_expect_exit(DAEMON_FLAGS("--io-threads", "x"), 2, "--io-threads must be");
    daemon_expect_exit(DAEMON_FLAGS("--data-root", files_path("absent")), 2, "No such file");
    daemon_expect_exit(DAEMON_FLAGS("--table", "items.npy"), 2, "NAME=FILE");
    daemon_expect_exit(DAEMON_FLAGS("items.npy"), 2, "--table NAME=FILE");
}
END_TEST

START_TEST(defaults_come_from_the_environment_but_never_the_root_directory)
{
    char *arguments[] = {"hotrowd", NULL};
    struct options options;
    struct status status;
    ck_assert_int_eq(setenv(ADDRESS_VARIABLE, hotrowd.socket, 1), 0);
    ck_assert_int_eq(chdir(hotrowd.root), 0);
    ASSERT_OK(options_parse(1, arguments, &options, &status), &status);
    ck_assert_str_eq(options.socket, hotrowd.socket);
    ck_assert_uint_eq(options.data_roots.count, 1);
    ck_assert_ptr_nonnull(strstr(*(const char **)options.data_roots.items, hotrowd.root));
    options_free(&options);

    ck_assert(unsetenv(ADDRESS_VARIABLE) == 0 && chdir("/") == 0);
    ASSERT_OK(options_parse(1, arguments, &options, &status), &status);
    ck_assert_str_eq(options.socket, "/run/hotrow/hotrow.sock");
    ck_assert_uint_eq(options.data_roots.count, 0);
    options_free(&options);
}
END_TEST

START_TEST(without_a_gpu_cuda_is_an_error_and_auto_says_why)
{
    ck_assert_int_eq(setenv("CUDA_VISIBLE_DEVICES", "", 1), 0);
    daemon_expect_exit(DAEMON_FLAGS("--backend", "cuda"), 1, "cannot use the cuda backend: ");
    daemon_start(&hotrowd, DAEMON_FLAGS("--backend", "auto"));
    daemon_await_log(&hotrowd, "backend cpu on ");
}
END_TEST

START_TEST(an_unusable_socket_path_is_explained)
{
    daemon_expect_exit(DAEMON_FLAGS("--socket", files_path("absent/s")), 1,
                       "its directory does not exist");
    daemon_expect_exit(DAEMON_FLAGS("--socket", wire_format("%s/%0108d", files_folder(), 0)), 1,
                       "1 to 107 bytes");
    const char *file = files_write("precious", "x", 1);
    daemon_expect_exit(DAEMON_FLAGS("--socket", file), 1, "no socket");
    size_t bytes;
    ck_assert_str_eq(files_read(file, &bytes), "x");
}
END_TEST

START_TEST(a_live_socket_is_left_alone_and_a_stale_one_replaced)
{
    daemon_start(&hotrowd, NULL);
    struct stat file;
    ck_assert(stat(hotrowd.socket, &file) == 0 && (file.st_mode & 0777) == 0660);
    daemon_expect_exit(DAEMON_FLAGS("--socket", hotrowd.socket), 1, "another hotrowd is using it");
    ck_assert_int_eq(unlink(daemon_path(&hotrowd, "hotrow.sock.lock")), 0);
    daemon_expect_exit(DAEMON_FLAGS("--socket", hotrowd.socket), 1, "another program is using it");
    expect_service();

    kill(hotrowd.pid, SIGKILL);
    ck_assert_int_eq(daemon_wait(&hotrowd), 128 + SIGKILL);
    ck_assert_int_eq(access(hotrowd.socket, F_OK), 0);
    daemon_start(&hotrowd, NULL);
    expect_service();
}
END_TEST

START_TEST(the_socket_gets_the_mode_and_the_group_that_are_asked_for)
{
    const gid_t group = geteuid() == 0 ? 50001 : getegid();
    daemon_start(&hotrowd,
                 DAEMON_FLAGS("--socket-mode", "606", "--socket-group", wire_format("%u", group)));
    struct stat file;
    ck_assert(stat(hotrowd.socket, &file) == 0 && (file.st_mode & 0777) == 0606);
    ck_assert_uint_eq(file.st_gid, group);

    static const char *const modes[] = {"", "0060", "668", "1777", "rw", "-666"};
    for (size_t i = 0; i < sizeof modes / sizeof *modes; i++)
        daemon_expect_exit(DAEMON_FLAGS("--socket-mode", modes[i]), 2, "must be an octal mode");
    daemon_expect_exit(DAEMON_FLAGS("--socket-group", "no such"), 2, "there is no group");
}
END_TEST

START_TEST(the_operators_tables_are_there_for_the_first_client)
{
    const char *path = files_write_table("rows.npy", 2, 1, (const float[]){5, 6});
    daemon_start(&hotrowd, DAEMON_FLAGS("--table", wire_format("a=%s", path), "--threads", "1",
                                        "--table", wire_format("b=%s", path)));
    struct wire wire = wire_open(&hotrowd);
    wire_expect(&wire, "lookup", "{'features':[{'table':'a','ids':[1]},{'table':'b','ids':[0]}]}",
                "{'outputs':[{'data':[6]},{'data':[5]}]}");
    wire_refused(&wire, "load", wire_format("{'table':'c','path':'%s'}", path), "denied",
                 "rows.npy");
    wire_close(&wire);
    daemon_expect_exit(
        DAEMON_FLAGS("--table", wire_format("a=%s", files_write("bad.npy", "\x93NUMPY", 6))), 1,
        "--table a=");
}
END_TEST

START_TEST(a_data_root_that_is_a_link_may_be_spelt_either_way)
{
    const char *path = files_write_table("rows.npy", 1, 1, (const float[]){5});
    ck_assert_int_eq(symlink(files_folder(), daemon_path(&hotrowd, "link")), 0);
    daemon_start(&hotrowd,
                 DAEMON_FLAGS("--data-root", _i ? "link" : wire_format("%s/link/", hotrowd.root)));
    struct wire wire = wire_open(&hotrowd);
    wire_call(&wire, "load", wire_format("{'table':'a','path':'%s'}", path));
    wire_call(&wire, "load", wire_format("{'table':'b','path':'%s/link/rows.npy'}", hotrowd.root));
    wire_refused(&wire, "load", wire_format("{'table':'c','path':'%s/hotrowd.log'}", hotrowd.root),
                 "denied", "data root");
    wire_close(&wire);
}
END_TEST

/* A log that nobody reads holds the start up at its first line. */
START_TEST(a_signal_during_the_start_ends_it_well)
{
    int ends[2];
    ck_assert_int_eq(pipe(ends), 0);
    const int bytes = fcntl(ends[1], F_SETPIPE_SZ, 1);
    ck_assert_int_eq(dup2(ends[1], STDIN_FILENO), STDIN_FILENO);
    ck_assert_int_eq(dprintf(ends[1], "%*s", bytes, ""), bytes);
    hotrowd.launcher = "exec \"$@\" 2>&0";
    daemon_spawn(&hotrowd, NULL);
    while (access(daemon_path(&hotrowd, "hotrow.sock.lock"), F_OK) != 0)
        usleep(1000);
    kill(hotrowd.pid, SIGTERM);
    ck_assert_int_eq(daemon_wait(&hotrowd), 0);
}
END_TEST

START_TEST(closed_standard_streams_do_not_become_its_files)
{
    hotrowd.launcher = "exec \"$@\" <&- >&- 2>&-";
    daemon_start(&hotrowd, NULL);
    for (int number = STDIN_FILENO; number <= STDERR_FILENO; number++) {
        char target[32] = "";
        ck_assert_int_gt(
            readlink(wire_format("/proc/%d/fd/%d", hotrowd.pid, number), target, sizeof target - 1),
            0);
        ck_assert_str_eq(target, "/dev/null");
    }
    kill(hotrowd.pid, SIGTERM);
    ck_assert_int_eq(daemon_wait(&hotrowd), 0);
}
END_TEST

START_TEST(a_signal_answers_what_was_sent_and_removes_the_socket)
{
    enum {
        REQUESTS = 100,
        IDLE = 5, /* so that two I/O threads have clients */
    };
    daemon_start(&hotrowd, NULL);
    struct wire idle[IDLE];
    for (int i = 0; i < IDLE; i++)
        idle[i] = wire_open(&hotrowd);
    struct wire busy = wire_open(&hotrowd);
    wire_send(&busy, "create", "{'table':'u','dim':1,'rows':1}");
    for (int i = 1; i < REQUESTS; i++)
        wire_send(&busy, "update", "{'table':'u','ids':[0],'values':[[1]]}");
    kill(hotrowd.pid, _i == 0 ? SIGTERM : SIGINT);
    for (uint32_t msgid = 1; msgid <= REQUESTS; msgid++)
        wire_result(&busy, msgid);
    ck_assert_ptr_null(wire_receive(&busy));
    for (int i = 0; i < IDLE; i++) {
        ck_assert_ptr_null(wire_receive(&idle[i]));
        wire_close(&idle[i]);
    }
    ck_assert_int_eq(daemon_wait(&hotrowd), 0);
    ck_assert_ptr_null(strstr(daemon_log(&hotrowd), "outstanding"));
    ck_assert_int_ne(access(hotrowd.socket, F_OK), 0);
    ck_assert_int_ne(access(daemon_path(&hotrowd, "hotrow.sock.lock"), F_OK), 0);
    wire_close(&busy);
}
END_TEST

START_TEST(a_second_signal_gives_up_on_a_client_that_does_not_read)
{
    daemon_start(&hotrowd, NULL);
    struct wire wire = wire_open(&hotrowd);
    for (int i = 0; i < 30; i++)
        wire_send(&wire, "select", "{'scores':[1],'k':1000000}");
    ck_assert_int_eq(poll(&(struct pollfd){.fd = wire.socket, .events = POLLIN}, 1, 60000), 1);
    kill(hotrowd.pid, SIGTERM);
    kill(hotrowd.pid, SIGINT);
    ck_assert_int_eq(daemon_wait(&hotrowd), 0);
    daemon_await_log(&hotrowd, "replies outstanding");
    wire_close(&wire);
}
END_TEST

/* It depends on the depth of the cgroup, and on what the daemon has inherited. */
static size_t count_descriptors(pid_t pid)
{
    glob_t found;
    ck_assert_int_eq(glob(wire_format("/proc/%d/fd/*", pid), 0, NULL, &found), 0);
    const size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

START_TEST(without_descriptors_clients_are_told_busy_and_served_again_later)
{
    enum {
        ROOM = 8,
        CLIENTS = 40,
    };
    daemon_start(&hotrowd, NULL);
    struct wire first = wire_open(&hotrowd);
    wire_await_stats(&first, "{'connections':1}");
    struct rlimit usual;
    ck_assert_int_eq(prlimit(hotrowd.pid, RLIMIT_NOFILE, NULL, &usual), 0);
    const struct rlimit few = {count_descriptors(hotrowd.pid) + ROOM, usual.rlim_max};
    ck_assert_int_eq(prlimit(hotrowd.pid, RLIMIT_NOFILE, &few, NULL), 0);
    struct wire others[CLIENTS];
    for (int i = 0; i < CLIENTS; i++)
        others[i] = wire_open(&hotrowd);
    wire_error(&others[CLIENTS - 1], 0, "busy", "file descriptors");
    for (int i = 0; i < CLIENTS; i++)
        wire_close(&others[i]);
    wire_await_stats(&first, "{'connections':1}");
    expect_service();
    wire_close(&first);
}
END_TEST

static double cpu_seconds(pid_t pid)
{
    clockid_t clock;
    struct timespec used = {0};
    ck_assert(clock_getcpuclockid(pid, &clock) == 0 && clock_gettime(clock, &used) == 0);
    return (double)used.tv_sec + (double)used.tv_nsec / 1e9;
}

START_TEST(an_idle_daemon_sleeps)
{
    daemon_start(&hotrowd, NULL);
    struct wire wire = wire_open(&hotrowd);
    wire_call(&wire, "select", "{'scores':[1],'k':1}");
    usleep(100000);
    const double before = cpu_seconds(hotrowd.pid);
    usleep(500000);
    ck_assert_double_lt(cpu_seconds(hotrowd.pid) - before, 0.025);
    wire_call(&wire, "select", "{'scores':[1],'k':1}");
    wire_close(&wire);
}
END_TEST

SUITE(hotrowd)
{
    tcase_add_checked_fixture(tests, prepare, clean_up);
    tcase_add_test(tests, help_version_and_wrong_flags_end_at_once);
    tcase_add_test(tests, defaults_come_from_the_environment_but_never_the_root_directory);
    tcase_add_test(tests, without_a_gpu_cuda_is_an_error_and_auto_says_why);
    tcase_add_test(tests, an_unusable_socket_path_is_explained);
    tcase_add_test(tests, a_live_socket_is_left_alone_and_a_stale_one_replaced);
    tcase_add_test(tests, the_socket_gets_the_mode_and_the_group_that_are_asked_for);
    tcase_add_test(tests, the_operators_tables_are_there_for_the_first_client);
    tcase_add_loop_test(tests, a_data_root_that_is_a_link_may_be_spelt_either_way, 0, 2);
    tcase_add_test(tests, a_signal_during_the_start_ends_it_well);
    tcase_add_test(tests, closed_standard_streams_do_not_become_its_files);
    tcase_add_loop_test(tests, a_signal_answers_what_was_sent_and_removes_the_socket, 0, 2);
    tcase_add_test(tests, a_second_signal_gives_up_on_a_client_that_does_not_read);
    tcase_add_test(tests, without_descriptors_clients_are_told_busy_and_served_again_later);
    tcase_add_test(tests, an_idle_daemon_sleeps);
}
