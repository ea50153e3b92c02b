/* hello, stats, and the methods that make and change tables, through the socket. */
#include <unistd.h>

#include "tests/support/daemon/served.h"

static const float values[] = {1, 2, 3, 4, 5, 6};

static void expect_rows(const char *ids, const char *data)
{
    wire_expect(&served, "lookup", wire_format("{'features':[{'table':'u','ids':%s}]}", ids),
                wire_format("{'outputs':[{'data':%s}]}", data));
}

static void expect_only_the_first_table(void)
{
    const json_t *result = wire_call(&served, "tables", "{}");
    ck_assert_uint_eq(json_object_size(json_object_get(result, "tables")), 1);
}

START_TEST(hello_names_the_backend_and_the_limits)
{
    const json_t *result = wire_call(&served, "hello", "{}");
    wire_match(result, wire_format("{'protocol':1,'version':'%s','backend':'%s','limits':{"
                                   "'message_bytes':268435456,'nesting':32,'ids':16777216,"
                                   "'reply_bytes':1073741824,'dim':16384,'k':1048576,"
                                   "'tables':4096,'connections':1024}}",
                                   HOTROW_VERSION, suite_backend_name()));
    ck_assert_uint_gt(json_string_length(json_object_get(result, "device")), 0);
}
END_TEST

START_TEST(tables_lists_what_create_was_told)
{
    const json_t *made = wire_call(&served, "create",
                                   "{'table':'a/b-c_d.e','dim':3,'rows':1000,'keys':'dense',"
                                   "'row_type':'int8','cache_rows':64,'policy':'lfu'}");
    const long long version = wire_integer(made, "version");
    const long long generation = wire_integer(made, "generation");
    wire_call(&served, "create", "{'table':'u','dim':5,'keys':'sparse','placement':'resident'}");
    wire_expect(&served, "tables", "{}",
                wire_format("{'tables':{'a/b-c_d.e':{'rows':1000,'dim':3,'keys':'dense',"
                            "'row_type':'int8','placement':'cached','policy':'lfu',"
                            "'cache_rows':64,'version':%lld,'generation':%lld},"
                            "'u':{'rows':0,'dim':5,'keys':'sparse','row_type':'float32',"
                            "'placement':'resident'}}}",
                            version, generation));
}
END_TEST

START_TEST(wrong_tables_are_not_made)
{
    static const char *const cases[][3] = {
        {"{'table':'t','dim':2,'rows':1}", "exists", "\"t\""},
        {"{'table':'','dim':2,'rows':1}", "bad_request", "name"},
        {"{'table':'a b','dim':2,'rows':1}", "bad_request", "name"},
        {"{'table':'u','dim':0,'rows':1}", "bad_request", "dim"},
        {"{'table':'u','dim':16385,'rows':1}", "too_large", "dim"},
        {"{'table':'u','dim':2}", "bad_request", "rows"},
        {"{'table':'u','dim':2,'rows':1,'keys':'sparse'}", "bad_request", "rows"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        wire_refused(&served, "create", cases[i][0], cases[i][1], cases[i][2]);
    expect_only_the_first_table();
}
END_TEST

START_TEST(updates_set_and_add_and_deletes_remove)
{
    static const char *const row_types[] = {"float32", "float16", "bfloat16",
                                            "int8",    "int4",    "float8"};
    wire_call(&served, "create",
              wire_format("{'table':'u','dim':2,'keys':'sparse','row_type':'%s'}", row_types[_i]));
#define EXTREMES "[-2,0,9223372036854775807,-9223372036854775808]"
    /* A row of equal, small whole values is exact in every type. */
    const long long first = wire_integer(
        wire_call(&served, "update",
                  "{'table':'u','ids':" EXTREMES ",'values':[[1,1],[2,2],[3,3],[4,4]],'op':'set'}"),
        "version");
    wire_call(&served, "update",
              "{'table':'u','ids':[0,5,0],'values':[[1,1],[7,7],[2,2]],'op':'add'}");
    expect_rows(EXTREMES, "[1,1,5,5,3,3,4,4]");
    ck_assert_int_gt(
        wire_integer(wire_call(&served, "delete", "{'table':'u','ids':[-2]}"), "version"), first);
    expect_rows("[-2,5]", "[0,0,7,7]");
    wire_expect(&served, "tables", "{}",
                wire_format("{'tables':{'u':{'rows':4,'row_type':'%s'}}}", row_types[_i]));
}
END_TEST

START_TEST(a_wrong_write_changes_nothing)
{
    static const char *const cases[][4] = {
        {"update", "'ids':[1,8],'values':[[0,0],[0,0]]", "out_of_bounds", "ids[1]"},
        {"update", "'ids':[1,2],'values':[[0,0]]", "bad_request", "values"},
        {"update", "'ids':[1],'values':[[0,0,0]]", "bad_request", "values"},
        {"update", "'ids':[1],'values':[[1e300,0]]", "bad_request", "values"},
        {"update", "'ids':[1],'tags':[1,2]", "bad_request", "tags"},
        {"update", "'ids':[1],'tags':[1],'if_generation':987654321", "conflict", "generation"},
        {"delete", "'ids':[1,8]", "out_of_bounds", "ids[1]"},
        {"delete", "'ids':[1],'if_generation':987654321", "conflict", "generation"},
        {"drop", "'if_generation':987654321", "conflict", "generation"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        wire_refused(&served, cases[i][0], wire_format("{'table':'t',%s}", cases[i][1]),
                     cases[i][2], cases[i][3]);
    wire_refused(&served, "delete", "{'table':'absent','ids':[1]}", "not_found", "absent");
    wire_refused(&served, "drop", "{'table':'absent'}", "not_found", "absent");
}
END_TEST

START_TEST(versions_rise_and_generations_change_across_a_drop)
{
    static const char create[] = "{'table':'u','dim':1,'rows':1}";
    const json_t *made = wire_call(&served, "create", create);
    const long long version = wire_integer(made, "version");
    const long long generation = wire_integer(made, "generation");
    wire_call(&served, "drop", wire_format("{'table':'u','if_generation':%lld}", generation));
    expect_only_the_first_table();
    made = wire_call(&served, "create", create);
    ck_assert_int_gt(wire_integer(made, "version"), version);
    ck_assert_int_ne(wire_integer(made, "generation"), generation);
}
END_TEST

START_TEST(load_reads_named_tensors_with_ids_and_tags)
{
    const struct files_tensor tensors[] = {
        {"other", "F32", 2, {1, 6}, values, false},
        {"rows", "F32", 2, {3, 2}, values, false},
        {"keys", "I64", 1, {3}, (const int64_t[]){-5, 100, 7}, false},
        {"masks", "I64", 1, {3}, (const int64_t[]){1, 2, 1}, false},
    };
    files_write_safetensors("many.safetensors", tensors, 4);
    wire_expect(&served, "load",
                "{'table':'u','path':'many.safetensors','format':'safetensors','tensor':'rows',"
                "'ids_tensor':'keys','tags_tensor':'masks','row_type':'float16',"
                "'placement':'cached','cache_rows':64,'policy':'lru','fallback_id':-5}",
                "{'rows':3,'dim':2}");
    expect_rows("[100,8]", "[3,4,1,2]");
    wire_expect(&served, "topk", "{'table':'u','k':1,'queries':[1,1],'filter':{'all':2}}",
                "{'ids':{'data':[100]}}");
    wire_expect(&served, "tables", "{}",
                "{'tables':{'u':{'keys':'sparse','row_type':'float16','policy':'lru'}}}");
}
END_TEST

START_TEST(damaged_and_forbidden_files_load_nothing)
{
    const char *const names[] = {"cut.npy", "cut.safetensors"};
    for (int i = 0; i < 2; i++) {
        size_t bytes;
        const char *path = files_write_table(names[i], 3, 2, values);
        const char *load = wire_format("{'table':'u','path':'%s'}", path);
        wire_expect(&served, "load", load, "{'rows':3,'dim':2}");
        wire_refused(&served, "load", load, "exists", "\"u\"");
        wire_call(&served, "drop", "{'table':'u'}");
        for (files_read(path, &bytes); bytes >= 5; bytes -= 5) {
            ck_assert_int_eq(truncate(path, (off_t)bytes - 5), 0);
            wire_refused(&served, "load", load, "bad_file", names[i]);
        }
    }
    wire_refused(&served, "load", "{'table':'u','path':'absent.npy'}", "not_found", "absent.npy");
    wire_refused(
        &served, "load",
        wire_format("{'table':'u','path':'%s'}", daemon_path(&daemon_shared, "hotrowd.log")),
        "denied", "hotrowd.log");
    wire_refused(&served, "load", "{'table':'u','path':'x','trusted':true}", "bad_request",
                 "trusted");
    expect_only_the_first_table();
}
END_TEST

START_TEST(stats_cover_every_answered_request)
{
    const json_t *stats = wire_call(&served, "stats", "{}");
    const long long count = wire_integer(stats, "methods.lookup.count");
    const long long errors = wire_integer(stats, "methods.lookup.errors");
    wire_call(&served, "lookup", "{'features':[{'table':'t','ids':[1,2,9]}],'bounds':'ignore'}");
    wire_refused(&served, "lookup", "{'colour':1}", "bad_request", "colour");
    stats = wire_call(&served, "stats", "{}");
    wire_match(stats, wire_format("{'buffers':0,'tickets':0,'loads':{},"
                                  "'memory':{'gpu_budget_bytes':1073741824},"
                                  "'methods':{'lookup':{'count':%lld,'errors':%lld}},"
                                  "'tables':{'t':{'ids':3,'invalid':1,'missing':0}}}",
                                  count + 2, errors + 1));
    ck_assert_int_ge(wire_integer(stats, "memory.host_bytes"), 64);
    const json_t *lookup = json_object_get(json_object_get(stats, "methods"), "lookup");
    const double median = json_real_value(json_object_get(lookup, "p50_us"));
    ck_assert(median > 0 && median <= json_real_value(json_object_get(lookup, "p99_us")));
}
END_TEST

START_TEST(pipelined_requests_see_exactly_the_writes_before_them)
{
    enum {
        ROUNDS = 100
    };
    const uint32_t first = wire_send(&served, "create", "{'table':'u','dim':1,'rows':1}");
    for (int round = 1; round <= ROUNDS; round++) {
        wire_send(&served, "update", "{'table':'u','ids':[0],'values':[[1]],'op':'add'}");
        wire_send(&served, "topk", "{'table':'u','k':1,'queries':[1]}");
        wire_send(&served, "lookup", "{'features':[{'table':'u','ids':[0]}]}");
    }
    wire_send(&served, "drop", "{'table':'u'}");
    wire_send(&served, "lookup", "{'features':[{'table':'u','ids':[0]}]}");
    wire_result(&served, first);
    for (int round = 1; round <= ROUNDS; round++) {
        const uint32_t update = first + 3 * round - 2;
        wire_result(&served, update);
        for (int i = 0; i < 2; i++) {
            const json_t *reply = wire_receive(&served);
            const bool is_topk = json_integer_value(json_array_get(reply, 1)) == update + 1;
            wire_match(reply, wire_format(is_topk ? "[1,%u,null,{'scores':{'data':[%d]}}]"
                                                  : "[1,%u,null,{'outputs':[{'data':[%d]}]}]",
                                          update + (is_topk ? 1 : 2), round));
        }
    }
    wire_result(&served, served.msgid - 1);
    wire_error(&served, served.msgid, "not_found", "\"u\"");
}
END_TEST

SUITE(wire_tables)
{
    served_add_fixtures(tests);
    tcase_add_test(tests, hello_names_the_backend_and_the_limits);
    tcase_add_test(tests, tables_lists_what_create_was_told);
    tcase_add_test(tests, wrong_tables_are_not_made);
    tcase_add_loop_test(tests, updates_set_and_add_and_deletes_remove, 0, ROW_TYPE_COUNT);
    tcase_add_test(tests, a_wrong_write_changes_nothing);
    tcase_add_test(tests, versions_rise_and_generations_change_across_a_drop);
    tcase_add_test(tests, load_reads_named_tensors_with_ids_and_tags);
    tcase_add_test(tests, damaged_and_forbidden_files_load_nothing);
    tcase_add_test(tests, stats_cover_every_answered_request);
    tcase_add_test(tests, pipelined_requests_see_exactly_the_writes_before_them);
}
