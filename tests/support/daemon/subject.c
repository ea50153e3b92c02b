#include "tests/support/daemon/subject.h"

#include <signal.h>

struct daemon subject;
struct wire subject_wire;

void subject_start(const char *directory, const char *flag, const char *value)
{
    daemon_start(&subject, DAEMON_FLAGS("--state-dir", files_path(directory), "--data-root",
                                        files_folder(), flag, value));
    subject_wire = wire_open(&subject);
}

void subject_crash(void)
{
    wire_close(&subject_wire);
    kill(subject.pid, SIGKILL);
    daemon_wait(&subject);
}

static void setup(void)
{
    files_setup_in_memory();
    subject = (struct daemon){0};
}

static void teardown(void)
{
    wire_close(&subject_wire);
    daemon_stop(&subject);
    files_teardown();
}

void subject_expect_rows(const char *table, const char *ids, const char *rows, int version)
{
    wire_expect(&subject_wire, "lookup",
                wire_format("{'features':[{'table':'%s','ids':%s}]}", table, ids),
                wire_format("{'outputs':[{'data':%s}],'versions':[%d]}", rows, version));
}

void subject_add_fixtures(TCase *tests)
{
    tcase_add_checked_fixture(tests, setup, teardown);
}
