/* Every file of npy-npyio, against the values that NumPy reads from it. */
#include <glob.h>
#include <string.h>

#include "tests/support/sources.h"

static void check_file(const char *path)
{
    static const float counting[] = {0, 1, 2, 3, 4, 5};
    const struct source_options options = SOURCE_AT(path, .trusted = true);
    const char *name = strrchr(path, '/');
    if (strstr(name, "_1x1_"))
        sources_assert_values(options, 1, 1, (const float[]){42});
    else if (strstr(name, "_2x3_corder"))
        sources_assert_values(options, 2, 3, counting);
    else if (strstr(name, "_2x3_forder"))
        sources_assert_values(options, 2, 3, (const float[]){0, 2, 4, 1, 3, 5});
    else if (strstr(name, "_6x1_"))
        sources_assert_values(options, 6, 1, counting);
    else if (strstr(name, "_scalar_"))
        sources_assert_refused(options, STATUS_BAD_FILE, "holds a scalar");
    else
        sources_assert_refused(options, STATUS_BAD_FILE, strstr(name, "2x3x4") ? "3-D" : "1-D");
}

START_TEST(reads_what_numpy_reads)
{
    glob_t found;
    ck_assert_int_eq(glob(suite_data_path("npy-npyio/*.npy"), 0, NULL, &found), 0);
    ck_assert_uint_eq(found.gl_pathc, 82);
    for (size_t i = 0; i < found.gl_pathc; i++)
        check_file(found.gl_pathv[i]);
    globfree(&found);
}
END_TEST

SUITE_WITH(npy_data, .data = "npy-npyio")
{
    tcase_add_checked_fixture(tests, files_setup, files_teardown);
    tcase_add_test(tests, reads_what_numpy_reads);
}
