/* The input is a configuration file. It is only read: nothing that it names is opened. */
#include <stdio.h>
#include <string.h>

#include "daemon/config/config.h"
#include "daemon/config/options.h"
#include "tests/fuzz/fuzz.h"

static const char *path;

/* A file for each setting and each kind of value, so that a new setting is tried at once. */
static void seed_settings(const char *heading, const struct setting *settings)
{
    static const char *const values[] = {"12", "1.5GiB", ".", "-1", "root, @0, *", "127.0.0.1:1"};
    for (const struct setting *setting = settings; setting->name; setting++) {
        for (size_t i = 0; i < sizeof values / sizeof *values; i++) {
            char text[256];
            const int bytes =
                snprintf(text, sizeof text, "%s\n%s = %s\n", heading, setting->name,
                         setting->choices && i == 0 ? setting->choices[0] : values[i]);
            for (char *dash = text; (dash = strchr(dash, '-')) && dash < strrchr(text, '=');)
                *dash = '_';
            fuzz_seed(text, (size_t)bytes);
        }
    }
}

void fuzz_start(void)
{
    static const char whole[] =
        "\xef\xbb\xbf# A comment\r\n[daemon]\r\n  backend: cpu ; why\r\n\r\n"
        "[table a/b]\npath = a.npy\n[table c]\npath=/c\ncache_rows=9";
    path = files_path("hotrow.conf");
    fuzz_seed(whole, strlen(whole));
    seed_settings("[daemon]", daemon_settings);
    seed_settings("[table t]\npath = t.npy", table_settings);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct options options = settings_defaults();
    struct status status;
    if (config_parse(path, (const char *)data, size, &options, &status) == STATUS_OK) {
        const struct configured_table *tables = options.tables.items;
        for (size_t i = 0; i < options.tables.count; i++)
            ck_assert_ptr_eq(settings_find_table(&options.tables, tables[i].load.table),
                             &tables[i]);
    } else {
        fuzz_check_failure(&status);
        ck_assert_msg(strstr(status.message, path), "no file is named: %s", status.message);
    }
    options_free(&options);
    return 0;
}
