/* hotrow-tests [--backend cpu|cuda] [--small] [--separate] [--devices N] [--part I/N] [SUITE |
 * FOLDER/]... Runs the suites named, those in the folders named (conformance/), or all that suit
 * the backend. With --separate the CPU's kernels run behind the stand-in for a GPU
 * (stand_in/stand_in.h). With --devices the engine has so many of those, or the GPU so many times,
 * and a test runs its requests on the last. Exits with 77, which CTest reports as skipped, if none
 * of them could run. */
#include "tests/support/suite.h"

#include <getopt.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "tests/support/parts.h"
#include "tests/support/stand_in/stand_in.h"

enum {
    EXIT_SKIPPED = 77,
    TIMEOUT_SECONDS = 300,
    CPU_THREADS = 4, /* The same on every machine, so that the threaded paths always run. */
};

struct totals {
    int passed;
    int failed;
    int skipped;
};

static struct suite *suites;
static enum backend_choice choice = BACKEND_CPU;
static struct backend *backend;
static bool small;
static bool separate;
static uint32_t device_count = 1;

void suite_register(struct suite *suite)
{
    suite->next = suites;
    suites = suite;
}

const char *suite_backend_name(void)
{
    return backend_choice_names[choice];
}

static enum status_code open_devices(uint32_t count, struct workers *workers,
                                     struct backend **first, struct status *status)
{
    if (choice == BACKEND_CPU)
        return stand_in_open_devices(count, workers, first, status);
    return backend_open_devices(choice, &(struct device_list){.count = count}, workers, first,
                                status);
}

static enum status_code open_backend(struct status *status)
{
    static struct workers *workers;
    if (backend)
        return STATUS_OK;
    if (!workers)
        workers = workers_open(choice == BACKEND_CPU ? CPU_THREADS : 0);
    if (separate || device_count > 1)
        return open_devices(device_count, workers, &backend, status);
    return backend_open(choice, workers, &backend, status);
}

struct backend *suite_open_devices(uint32_t count)
{
    struct status status;
    struct backend *first = NULL;
    ASSERT_OK(open_devices(count, suite_backend()->workers, &first, &status), &status);
    return first;
}

/* LeakSanitizer cannot see the stand-in's memory. */
static void check_for_leaks(void)
{
    const unsigned left = backend ? stand_in_pieces(backend) : 0;
    ck_assert_msg(left == 0, "%u pieces of pinned or device memory were never freed", left);
}

struct backend *suite_devices(void)
{
    struct status status;
    ASSERT_OK(open_backend(&status), &status);
    return backend;
}

struct backend *suite_backend(void)
{
    struct backend *last = suite_devices();
    while (last->next)
        last = last->next;
    return last;
}

uint32_t suite_device_count(void)
{
    return device_count;
}

bool suite_is_small(void)
{
    return small;
}

const char *suite_data_path(const char *relative)
{
    static char path[PATH_MAX];
    const char *root = getenv("HOTROW_TEST_DATA");
    snprintf(path, sizeof path, "%s/%s", root ? root : "$HOTROW_TEST_DATA", relative);
    return path;
}

const char *suite_program_path(const char *program)
{
    static char path[2 * PATH_MAX];
    char self[PATH_MAX] = {0};
    ck_assert_int_gt(readlink("/proc/self/exe", self, sizeof self - 1), 0);
    snprintf(path, sizeof path, "%s/%s", dirname(self), program);
    return path;
}

/* Says so, and counts it, if the suite cannot run. */
static bool can_run(const struct suite *suite, struct totals *totals)
{
    static struct status gpu;
    if (choice == BACKEND_CUDA && (gpu.code != STATUS_OK || open_backend(&gpu) != STATUS_OK)) {
        printf("%s: skipped: %s\n", suite->name, gpu.message);
    } else if (suite->data && access(suite_data_path(suite->data), R_OK) != 0) {
        const bool required = getenv("HOTROW_REQUIRE_DATA") != NULL;
        printf("%s: %s: %s is missing\n", suite->name, required ? "FAILED" : "skipped",
               suite_data_path(suite->data));
        if (required) {
            totals->failed++;
            return false;
        }
    } else if (suite->skip_reason && suite->skip_reason()) {
        printf("%s: skipped: %s\n", suite->name, suite->skip_reason());
    } else {
        return true;
    }
    totals->skipped++;
    return false;
}

static void run_suite(const struct suite *suite, struct totals *totals)
{
    const uint64_t start = clock_ns();
    Suite *check_suite = suite_create(suite->name);
    TCase *tests = tcase_create(suite->name);
    tcase_set_timeout(tests, TIMEOUT_SECONDS);
    if (separate) /* The first fixture is torn down last. */
        tcase_add_checked_fixture(tests, NULL, check_for_leaks);
    const unsigned before = parts_dealt();
    suite->add_tests(tests);
    const bool empty = parts_dealt() == before;
    suite_add_tcase(check_suite, tests);
    SRunner *runner = srunner_create(check_suite);
    if (choice == BACKEND_CUDA)
        srunner_set_fork_status(runner, CK_NOFORK);
    srunner_run_all(runner, CK_ENV);
    const int run = srunner_ntests_run(runner);
    const int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    printf("%s took %.1f s%s\n", suite->name, (double)(clock_ns() - start) / 1e9,
           empty ? ", and FAILED: it has no test" : "");
    totals->passed += run - failed;
    totals->failed += empty ? 1 : failed;
}

/* Runs what `name` stands for, or everything if it is NULL. False if it stands for nothing. */
static bool run_named(const char *name, struct totals *totals)
{
    bool known = false;
    for (const struct suite *suite = suites; suite; suite = suite->next) {
        if (choice == BACKEND_CUDA && !suite->per_backend)
            continue;
        if (name && strcmp(name, suite->name) != 0 &&
            !(strchr(name, '/') && strstr(suite->file, name)))
            continue;
        known = true;
        if (can_run(suite, totals))
            run_suite(suite, totals);
    }
    return known;
}

static bool parse_options(int argc, char **argv)
{
    static const struct option options[] = {
        {"backend", required_argument, NULL, 'b'}, {"small", no_argument, NULL, 's'},
        {"separate", no_argument, NULL, 'p'},      {"devices", required_argument, NULL, 'd'},
        {"part", required_argument, NULL, 'n'},    {0}};
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == 's')
            small = true;
        else if (option == 'p')
            separate = true;
        else if (option == 'd')
            device_count = (uint32_t)strtoul(optarg, NULL, 10);
        else if (option == 'b' && strcmp(optarg, "cuda") == 0)
            choice = BACKEND_CUDA;
        else if (option == 'n' ? !parts_choose(optarg)
                               : option != 'b' || strcmp(optarg, "cpu") != 0)
            return false;
    }
    separate = (separate || device_count > 1) && choice == BACKEND_CPU;
    return device_count >= 1 && device_count <= DEVICE_LIMIT;
}

int main(int argc, char **argv)
{
    if (!parse_options(argc, argv)) {
        fputs("usage: hotrow-tests [--backend cpu|cuda] [--small] [--separate] [--devices N] "
              "[--part I/N] [SUITE | "
              "FOLDER/]...\n",
              stderr);
        return EXIT_FAILURE;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    log_set_level(LOG_LEVEL_WARNING);
    if (separate && !stand_in_can_hide())
        puts("device memory is not hidden from the host: this machine has no protection keys");

    struct totals totals = {0};
    if (optind == argc)
        run_named(NULL, &totals);
    for (int i = optind; i < argc; i++) {
        if (!run_named(argv[i], &totals)) {
            printf("%s: FAILED: there is no such suite for this backend\n", argv[i]);
            totals.failed++;
        }
    }
    printf("%d passed, %d failed, %d skipped\n", totals.passed, totals.failed, totals.skipped);
    if (totals.failed > 0)
        return EXIT_FAILURE;
    return totals.passed > 0 ? EXIT_SUCCESS : EXIT_SKIPPED;
}
