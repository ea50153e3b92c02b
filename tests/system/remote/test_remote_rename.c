/* Temporary tables that become remote when they are renamed. */
#include "tests/support/redis/fleet.h"

static void start(void)
{
    fleet_start(&(struct cluster_options){0}, 2, DAEMON_FLAGS("--remote-timeout-ms", "20000"));
}

/* Its rows 0 to 2 are [first], a deleted one, and [first + 2] with the tag 4. */
static void upload(unsigned sidecar, const char *options, int first)
{
    struct wire *wire = fleet_wire(sidecar);
    wire_call(wire, "create",
              wire_format("{'table':'up','temporary':true,'remote':true,'dim':1,%s}", options));
    wire_call(wire, "update",
              wire_format("{'table':'up','ids':[0,1,2],'values':[[%d],[9],[%d]],'tags':[0,0,4]}",
                          first, first + 2));
    wire_call(wire, "delete", "{'table':'up','ids':[1]}");
}

static long long generation_of(const json_t *result)
{
    return wire_integer(result, "tables.t.generation");
}

START_TEST(the_store_gets_the_table_whole_at_its_rename)
{
    static const char *const options[] = {"'rows':3,'row_type':'float16'", "'rows':3,'host_rows':2",
                                          "'keys':'sparse'", "'keys':'sparse','host_rows':2"};
    upload(0, options[_i], 10);
    ck_assert_int_eq(cluster_ask(&fleet.store, 0, "DBSIZE")->integer, 0);
    const long long generation =
        generation_of(wire_call(fleet_wire(0), "rename", "{'tables':{'up':'t'}}"));
    wire_refused(fleet_wire(0), "drop", "{'table':'up'}", "not_found", "up");
    fleet_join(1, "t", "");
    for (unsigned sidecar = 0; sidecar < 2; sidecar++) {
        wire_expect(
            fleet_wire(sidecar), "tables", "{}",
            wire_format("{'tables':{'t':{'remote':true,'generation':%lld,'row_type':'%s'%s}}}",
                        generation, _i ? "float32" : "float16",
                        _i % 2 && sidecar == 0 ? ",'host_rows':2" : ""));
        fleet_expect(sidecar, "t", "0,1,2", "10,0,12", 1);
    }
    wire_expect(fleet_wire(1), "topk", "{'table':'t','k':2,'queries':[1],'filter':{'all':4}}",
                "{'ids':{'data':[2,-1]}}");
}
END_TEST

START_TEST(a_table_of_the_store_is_replaced_only_if_that_is_asked)
{
    fleet_join(1, "t", "'dim':1,'rows':3");
    upload(0, "'rows':3", 10);
    wire_refused(fleet_wire(0), "rename", "{'tables':{'up':'t'}}", "exists", "the store has it");
    fleet_expect(0, "up", "0", "10", 0);
    fleet_join(0, "t", "'host_rows':2");
    wire_refused(fleet_wire(0), "rename", "{'tables':{'up':'t'}}", "exists", "exists already");
    const long long generation =
        generation_of(wire_call(fleet_wire(0), "rename", "{'tables':{'up':'t'},'replace':true}"));
    wire_expect(fleet_wire(0), "tables", "{}",
                wire_format("{'tables':{'t':{'generation':%lld,'host_rows':2}}}", generation));
    fleet_expect(0, "t", "0,1,2", "10,0,12", 1);
    fleet_await(1, "t", "0,1,2", "10,0,12", 1);
}
END_TEST

START_TEST(other_renames_of_remote_tables_are_refused)
{
    static const char *const refusals[][3] = {
        {"'up':'u','local':'v'", "bad_request", "\"up\" is to be remote"},
        {"'t':'u'", "bad_request", "\"t\" is remote"},
        {"'local':'t'", "bad_request", "\"t\" is remote"},
        {"'up':'local'", "bad_request", "it is local"},
        {"'up':'u{'", "bad_request", "0x7b"},
        {"'up':'t'", "conflict", "the new table has dim 1, but a replacement must have dim 2"},
    };
    fleet_join(0, "t", "'dim':2,'rows':3");
    wire_call(fleet_wire(0), "create", "{'table':'local','dim':1,'rows':3}");
    upload(0, "'rows':3", 10);
    for (size_t i = 0; i < sizeof refusals / sizeof *refusals; i++)
        wire_refused(fleet_wire(0), "rename",
                     wire_format("{'tables':{%s},'replace':true}", refusals[i][0]), refusals[i][1],
                     refusals[i][2]);
    fleet_expect(0, "up", "0", "10", 0);
    wire_refused(fleet_wire(1), "create", "{'table':'u','remote':true}", "not_found", "no table");
}
END_TEST

/* The first sidecar has joined the table, and the second finds it only in the store. */
START_TEST(other_keys_are_refused_with_no_word_of_a_file)
{
    fleet_join(0, "t", "'dim':1,'keys':'sparse'");
    upload(_i, "'rows':3", 10);
    wire_refused(fleet_wire(_i), "rename", "{'tables':{'up':'t'},'replace':true}", "conflict",
                 "sparse, but the new table has dense keys");
}
END_TEST

START_TEST(a_table_that_has_become_remote_takes_no_merge)
{
    upload(0, "'rows':3", 10);
    wire_call(fleet_wire(0), "rename", "{'tables':{'up':'t'}}");
    wire_refused(fleet_wire(0), "load", "{'table':'t','path':'delta','merge':true}", "bad_request",
                 "merge does not work for remote tables, such as \"t\"");
}
END_TEST

SUITE_WITH(remote_rename, .skip_reason = cluster_skip_reason)
{
    tcase_add_unchecked_fixture(tests, start, fleet_stop);
    tcase_add_checked_fixture(tests, fleet_clear, fleet_clear);
    tcase_add_loop_test(tests, the_store_gets_the_table_whole_at_its_rename, 0, 4);
    tcase_add_test(tests, a_table_of_the_store_is_replaced_only_if_that_is_asked);
    tcase_add_loop_test(tests, other_keys_are_refused_with_no_word_of_a_file, 0, 2);
    tcase_add_test(tests, other_renames_of_remote_tables_are_refused);
    tcase_add_test(tests, a_table_that_has_become_remote_takes_no_merge);
}
