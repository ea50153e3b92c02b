/* The configuration file, and the flags that override it. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/config/config.h"
#include "daemon/config/options.h"
#include "tests/support/daemon/wire.h"
#include "tests/support/files.h"

static struct options options;
static struct status status;

static void clean_up(void)
{
    options_free(&options);
    files_teardown();
}

static enum status_code parse(const char *text)
{
    options_free(&options);
    options = settings_defaults();
    return config_parse("etc/h.conf", text, strlen(text), &options, &status);
}

static const struct load_args *table(size_t index)
{
    ck_assert_uint_lt(index, options.tables.count);
    return &((const struct configured_table *)options.tables.items)[index].load;
}

START_TEST(keys_fill_the_daemon_and_each_table)
{
    ASSERT_OK(parse("\xef\xbb\xbf# as Notepad saves it\r\n"
                    "backend = cpu\r\n"
                    "  gpu_memory=8GiB ; indented\r\n"
                    "[ table a/b ]  # the first\r\n"
                    "\tpath = \"my rows #1.npy\" ; \"quoted\"\r\n"
                    "header_lines = 0\r\n"
                    "id_column = item no#1\t# a comment needs a space before it\r\n"
                    "\trow_type = int8\r\n"
                    "fallback_id = -2\r\n"
                    "\r\n"
                    "[daemon]\r\n"
                    "io-threads = 3 # either spelling\r\n"
                    "[table c]\r\n"
                    "path = /c\r\n"
                    "format = safetensors\ntensor = t\nids_tensor = i\ntags_tensor = g\n"
                    "placement = cached\npolicy = lru\ncache_rows = 64"),
              &status);
    ck_assert(options.backend == BACKEND_CPU && options.io_threads == 3);
    ck_assert_uint_eq(options.gpu_memory, UINT64_C(8) << 30);
    ck_assert_uint_eq(options.tables.count, 2);
    ck_assert_str_eq(table(0)->table, "a/b");
    ck_assert_str_eq(table(0)->file.path, "etc/my rows #1.npy");
    ck_assert_str_eq(table(0)->file.text.id_column, "item no#1");
    ck_assert(table(0)->file.text.header_lines.given &&
              table(0)->file.text.header_lines.value == 0);
    ck_assert(table(0)->options.row_type.value == ROW_INT8 && !table(0)->options.policy.given);
    ck_assert_int_eq((int64_t)table(0)->options.fallback_id.value, -2);
    const struct load_args *second = table(1);
    ck_assert_str_eq(wire_format("%s %s %s %s %s", second->file.path, second->file.format,
                                 second->file.tensor, second->file.ids_tensor,
                                 second->file.tags_tensor),
                     "/c safetensors t i g");
    ck_assert(second->options.placement.value == PLACEMENT_CACHED &&
              second->options.policy.value == POLICY_LRU && second->options.cache_rows.value == 64);
}
END_TEST

START_TEST(long_names_and_lines_stay_whole)
{
    static char text[200000];
    snprintf(text, sizeof text, "#%060000d\n[table %0255d]\npath=/%03000d\n[table %0255d]\npath=x",
             0, 1, 7, 2);
    ASSERT_OK(parse(text), &status);
    ck_assert_str_eq(table(0)->table, wire_format("%0255d", 1));
    ck_assert_str_eq(table(1)->table, wire_format("%0255d", 2));
    ck_assert(strlen(table(0)->file.path) == 3001 && table(0)->file.path[3000] == '7');

    snprintf(text, sizeof text, "\nsocket=%070000d\n", 0);
    ck_assert_int_ne(parse(text), STATUS_OK);
    ck_assert_str_eq(status.message, "etc/h.conf:2: the line has 70007 bytes; the limit is 65536");
}
END_TEST

START_TEST(errors_give_the_file_the_line_and_the_key)
{
    static const char *const cases[][2] = {
        {"\r\ngpu_memory = 8X\r\n",
         "2: gpu_memory must be a size such as 8G or 512MiB, not \"8X\""},
        {"# roles\rallow_read = *\r", "1: the line has a carriage return inside"},
        {"colour = red", "1: colour is an unknown key"},
        {"config = other.conf", "1: config is an unknown key"},
        {"threads = 1025", "1: threads must be a number from 1 to 1024, not \"1025\""},
        {"threads =", "1: threads needs a value"},
        {"threads = # none", "1: threads needs a value"},
        {"threads = 1\nthreads = 2", "2: threads is set on line 1 already"},
        {"threads = 1\n  2", "2: a line must be KEY = VALUE"},
        {"path = x", "1: path belongs under [table NAME]"},
        {"data_root = /dev/null", "1: data_root must be a directory"},
        {"[table a]\npath = x\nthreads = 1", "3: threads belongs under [daemon]"},
        {"[table a]\npolicy = mru", "2: policy must be auto, lru or lfu, not \"mru\""},
        {"[table a]\nfallback_id = 18446744073709551616", "2: fallback_id must be a 64-bit"},
        {"[table a]\n\n[table b]\npath = x", "1: [table a] has no path"},
        {"\n[table a]\ntensor = x", "2: [table a] has no path"},
        {"[table a]\npath = x\n[table a]", "3: [table a] is on line 1 already"},
        {"[table a b]", "1: [table a b]: table has byte 0x20"},
        {"[table]", "1: a section must be [daemon] or [table NAME], not [table]"},
        {"[items]", "1: a section must be"},
        {"[]", "1: a section must be"},
        {"[table a", "1: a heading must end with ]"},
        {"[table a] path = x", "1: a heading must end with ]"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        ck_assert_msg(parse(cases[i][0]) != STATUS_OK, "accepted: %s", cases[i][0]);
        const char *expected = wire_format("etc/h.conf:%s", cases[i][1]);
        ck_assert_msg(strstr(status.message, expected) == status.message, "%s", status.message);
    }
    ck_assert_int_ne(config_parse("h.conf", "\xff\xfe#\0", 4, &options, &status), STATUS_OK);
    ck_assert_str_eq(status.message, "h.conf:1: the line has a zero byte; save the file as UTF-8");
}
END_TEST

static const char *write_config(const char *text)
{
    return files_write("h.conf", text, strlen(text));
}

START_TEST(flags_override_the_file_wherever_they_stand)
{
    const char *root = files_make_folder("flag");
    const char *config = write_config("threads = 2\nroute = cpu\ndata_root = .\ndata_root = /\n"
                                      "[table a]\npath = old\ntensor = t\n");
    const char *flags[] = {"hotrowd", "--threads",   "5",  "--table", "a=new", "--config",
                           config,    "--data-root", root, "--table", "b=more"};
    ASSERT_OK(options_parse(sizeof flags / sizeof *flags, (char **)flags, &options, &status),
              &status);
    ck_assert(options.threads == 5 && options.route == ROUTE_CPU);
    ck_assert_uint_eq(options.data_roots.count, 1);
    ck_assert_ptr_nonnull(strstr(*(const char **)options.data_roots.items, "/flag"));
    ck_assert_str_eq(table(0)->file.path, "new");
    ck_assert_str_eq(table(0)->file.tensor, "t");
    ck_assert_str_eq(table(1)->file.path, "more");
}
END_TEST

START_TEST(check_reads_the_headers_and_starts_nothing)
{
    files_write_table("rows.npy", 2, 1, (const float[]){5, 6});
    const char *const *flags = DAEMON_FLAGS("--check", "--config", files_path("h.conf"));
    daemon_expect_exit(flags, 2, "h.conf: No such file");
    write_config("[table a]\npath = rows.npy");
    daemon_expect_exit(flags, 0, "the configuration is valid, with 1 table\n");
    write_config("[table a]\npath = rows.npy\nrows = 1");
    daemon_expect_exit(flags, 2, "h.conf:3: rows is an unknown key\n");
    write_config("[table a]\npath = rows.npy\n[table b]\npath = absent.npy");
    daemon_expect_exit(flags, 1, "h.conf:3: [table b]: ");
    write_config("[table a]\npath = rows.npy\nplacement = resident\ncache_rows = 1");
    daemon_expect_exit(flags, 1, "cache_rows");
    write_config("[table a]\npath = rows.npy\nttl_s = 5");
    daemon_expect_exit(flags, 1, "ttl_s goes only with sparse or string keys");
    write_config("state_dir = none\n[table a]\npath = rows.npy\nhost_rows = 1");
    daemon_expect_exit(flags, 1, "needs a state directory");
    write_config("max_tables = 1\n[table a]\npath = rows.npy\n[table b]\npath = rows.npy");
    daemon_expect_exit(flags, 1, "2 tables are configured, but --max-tables is 1");
}
END_TEST

#define STORE "remote = redis://127.0.0.1:1\n"

START_TEST(the_stores_settings_are_located_too)
{
    const char *const *flags = DAEMON_FLAGS("--check", "--config", files_path("h.conf"));
    write_config("\nremote = 127.0.0.1:1");
    daemon_expect_exit(flags, 2, "h.conf:2: remote: the store's address must start with redis://");
    write_config(STORE "remote_user = u");
    daemon_expect_exit(flags, 2, "h.conf:2: remote_user: ");
    write_config(STORE "remote_password_file = absent\nremote_user = u");
    daemon_expect_exit(flags, 2, "h.conf:2: remote_password_file: ");
    daemon_expect_exit(DAEMON_FLAGS("--check", "--config", files_path("h.conf"), "--remote", "x"),
                       2, "error: --remote: ");
}
END_TEST

START_TEST(the_password_may_not_lie_where_clients_can_name_it)
{
    const char *const *flags = DAEMON_FLAGS("--check", "--config", files_path("h.conf"));
    files_make_folder("data");
    files_write("data/password", "secret", 6);
    files_write("data-password", "secret", 6);
    ck_assert_int_eq(symlink("data/password", files_path("link")), 0);
    write_config(STORE "remote_password_file = data-password\ndata_root = data");
    daemon_expect_exit(flags, 0, "valid");
    write_config(STORE "remote_password_file = link\ndata_root = data");
    daemon_expect_exit(flags, 2, "h.conf:2: remote_password_file: clients could read it");

    const char *here[] = {"hotrowd", "--remote=redis://127.0.0.1:1", "--remote-password-file=link"};
    ck_assert_int_eq(chdir(files_folder()), 0);
    ck_assert_int_ne(options_parse(3, (char **)here, &options, &status), STATUS_OK);
    ck_assert_ptr_nonnull(strstr(status.message, "lies under the data root"));
}
END_TEST

START_TEST(the_daemon_serves_the_files_tables)
{
    files_write_table("rows.npy", 2, 1, (const float[]){5, 6});
    const char *config = write_config("max_buffer_bytes = 1M\nlog_level = error\n[table a]\n"
                                      "path = rows.npy\nrow_type = float16\nfallback_id = 1");
    struct daemon hotrowd = {0};
    daemon_start(&hotrowd, DAEMON_FLAGS("--config", config));
    struct wire wire = wire_open(&hotrowd);
    wire_expect(&wire, "hello", "{}", "{'limits':{'buffer_bytes':1048576}}");
    wire_expect(&wire, "tables", "{}", "{'tables':{'a':{'row_type':'float16'}}}");
    wire_expect(&wire, "lookup", "{'features':[{'table':'a','ids':[0,9]}],'bounds':'warn'}",
                "{'outputs':[{'data':[5,6]}]}");
    ck_assert_str_eq(daemon_log(&hotrowd), "");
    wire_close(&wire);
    daemon_stop(&hotrowd);
}
END_TEST

SUITE(config)
{
    tcase_add_checked_fixture(tests, files_setup, clean_up);
    tcase_add_test(tests, keys_fill_the_daemon_and_each_table);
    tcase_add_test(tests, long_names_and_lines_stay_whole);
    tcase_add_test(tests, errors_give_the_file_the_line_and_the_key);
    tcase_add_test(tests, flags_override_the_file_wherever_they_stand);
    tcase_add_test(tests, check_reads_the_headers_and_starts_nothing);
    tcase_add_test(tests, the_daemon_serves_the_files_tables);
    if (HOTROW_HAS_HIREDIS) {
        tcase_add_test(tests, the_stores_settings_are_located_too);
        tcase_add_test(tests, the_password_may_not_lie_where_clients_can_name_it);
    }
}
