#include "tests/support/parts.h"

#include <check.h>
#include <stdlib.h>

static unsigned long part = 1;
static unsigned long parts = 1;
static unsigned dealt;

bool parts_choose(const char *text)
{
    char *end;
    part = strtoul(text, &end, 10);
    parts = *end == '/' ? strtoul(end + 1, &end, 10) : 0;
    return *end == '\0' && part >= 1 && part <= parts;
}

unsigned parts_dealt(void)
{
    return dealt;
}

/* Check cannot leave out single tests, so the linker sends all its tcase_add_*test() here. */
typeof(_tcase_add_test) __real__tcase_add_test, __wrap__tcase_add_test;

void __wrap__tcase_add_test(TCase *tests, const TTest *test, int signal, int exit_value, int first,
                            int end)
{
    for (int turn = first; turn < end; turn++)
        if (dealt++ % parts == part - 1)
            __real__tcase_add_test(tests, test, signal, exit_value, turn, turn + 1);
}
