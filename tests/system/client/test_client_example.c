/* The example of docs/reference/c-client.md, as the build takes it from there. */
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/cli/command.h"
#include "tests/support/daemon/daemon.h"
#include "tests/support/suite.h"

static const char program[] = "hotrow-example";

/* Not through suite_program_path(), which may be called only inside a test. */
static const char *skip_reason(void)
{
    char path[PATH_MAX + sizeof program] = "";
    char *slash = readlink("/proc/self/exe", path, PATH_MAX - 1) > 0 ? strrchr(path, '/') : NULL;
    if (slash)
        memcpy(slash + 1, program, sizeof program);
    return access(path, X_OK) == 0 ? NULL : "hotrow-example is not beside hotrow-tests";
}

START_TEST(it_prints_what_its_comments_say)
{
    struct command command = {.program = program, .socket = daemon_shared.socket};
    command_run(&command, "", 0);
    ck_assert_str_eq(command.out, "sum 4 6\nbest 8\n");
}
END_TEST

SUITE_WITH(client_example, .skip_reason = skip_reason)
{
    tcase_add_unchecked_fixture(tests, daemon_shared_start, daemon_shared_stop);
    tcase_add_test(tests, it_prints_what_its_comments_say);
}
