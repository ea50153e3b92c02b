/* How a file of tests joins hotrow-tests. The file test_<name>.c ends with
 *
 *     SUITE(name)
 *     {
 *         tcase_add_test(tests, first_test);
 *     }
 *
 * On the CPU backend each test runs in a process of its own. CUDA does not survive a fork and takes
 * long to start, so there all tests share one process, and each must clean up after itself. */
#ifndef HOTROW_TESTS_SUITE_H
#define HOTROW_TESTS_SUITE_H

#include <check.h>

#include "kernels/backend.h"

#ifndef SUITE_PER_BACKEND
#define SUITE_PER_BACKEND 0
#endif

struct suite {
    const char *name;
    const char *file;
    bool per_backend;
    const char *(*skip_reason)(void); /* says why the suite cannot run here, or returns NULL */
    const char *data;                 /* a file or folder under HOTROW_TEST_DATA that it needs */
    void (*add_tests)(TCase *tests);
    struct suite *next;
};

void suite_register(struct suite *suite);

/* The rest are fields of struct suite: SUITE_WITH(sift, .data = "sift5k"). */
#define SUITE_WITH(suite_name, ...)                                                                \
    static void add_tests(TCase *tests);                                                           \
    __attribute__((constructor)) static void register_suite(void)                                  \
    {                                                                                              \
        static struct suite suite = {.name = #suite_name,                                          \
                                     .file = __FILE__,                                             \
                                     .per_backend = SUITE_PER_BACKEND,                             \
                                     .add_tests = add_tests,                                       \
                                     __VA_ARGS__};                                                 \
        suite_register(&suite);                                                                    \
    }                                                                                              \
    static void add_tests(TCase *tests)

#define SUITE(suite_name) SUITE_WITH(suite_name, .data = NULL)

/* The backend under test: its name, and the one instance that this process shares. */
const char *suite_backend_name(void);
struct backend *suite_backend(void);
/* With --devices that is the last of several, and this is the first. */
struct backend *suite_devices(void);
/* N of --devices, without opening any. */
uint32_t suite_device_count(void);
/* Other instances, linked by `next`, for the caller to close: stand-ins, or the GPU so many times.
 */
struct backend *suite_open_devices(uint32_t count);

/* Set by --small, for runs under a tool that slows kernels a hundredfold: tests then keep every
 * code path that they can, and shrink or leave out their largest inputs. */
bool suite_is_small(void);

/* Both return a buffer that the next call overwrites. */
const char *suite_data_path(const char *relative);   /* under HOTROW_TEST_DATA */
const char *suite_program_path(const char *program); /* beside hotrow-tests */

/* Fails the test, with the status's message, unless `call` succeeds. */
#define ASSERT_OK(call, status) ck_assert_msg((call) == STATUS_OK, "%s", (status)->message)

#endif
