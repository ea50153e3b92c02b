/* rename, temporary tables and the result of an update, on the wire. */
#include "tests/support/daemon/wire.h"
#include "tests/support/suite.h"

START_TEST(an_upload_appears_only_when_it_is_renamed)
{
    struct wire uploader = wire_open(&daemon_shared);
    struct wire reader = wire_open(&daemon_shared);
    const char *lookup = "{'features': [{'table': 'items', 'ids': [1]}]}";
    wire_call(&uploader, "create", "{'table': 'items', 'dim': 1, 'rows': 2, 'temporary': true}");
    wire_expect(&uploader, "update", "{'table': 'items', 'ids': [1], 'values': [[5]]}",
                "{'missing': 0}");
    wire_expect(&uploader, "tables", "{}", "{'tables': {'items': {'temporary': true}}}");
    wire_refused(&reader, "lookup", lookup, "not_found", "no table");
    ck_assert_ptr_null(wire_find(wire_call(&reader, "tables", "{}"), "tables.items"));
    ck_assert_ptr_null(wire_find(wire_call(&reader, "stats", "{}"), "tables.items"));

    wire_expect(&uploader, "rename", "{'tables': {'items': 'items'}}",
                "{'tables': {'items': {'rows': 2, 'dim': 1}}}");
    wire_close(&uploader);
    wire_expect(&reader, "lookup", lookup, "{'outputs': [{'data': [5]}]}");
    ck_assert_ptr_null(wire_find(wire_call(&reader, "tables", "{}"), "tables.items.temporary"));
    wire_call(&reader, "delete", "{'table': 'items', 'ids': [0]}");
    wire_expect(&reader, "update", "{'table': 'items', 'ids': [0, 1], 'tags': [1, 1]}",
                "{'missing': 1}");
    wire_call(&reader, "drop", "{'table': 'items'}");
    wire_close(&reader);
}
END_TEST

START_TEST(an_uploader_that_dies_leaves_nothing)
{
    struct wire uploader = wire_open(&daemon_shared);
    struct wire reader = wire_open(&daemon_shared);
    wire_call(&uploader, "create", "{'table': 'a', 'dim': 8, 'rows': 1000, 'temporary': true}");
    ck_assert_int_gt(wire_integer(wire_call(&reader, "stats", "{}"), "memory.host_bytes"), 0);
    wire_call(&uploader, "prefetch", "{'features': [{'table': 'a', 'ids': [1]}]}");
    wire_send(&uploader, "create", "{'table': 'b', 'dim': 8, 'rows': 1000, 'temporary': true}");
    wire_close(&uploader);
    wire_await_stats(&reader, "{'connections': 1, 'tickets': 0, 'memory': {'host_bytes': 0}}");
    wire_close(&reader);
}
END_TEST

START_TEST(a_bad_rename_is_refused_by_name)
{
    struct wire wire = wire_open(&daemon_shared);
    wire_refused(&wire, "rename", "{}", "bad_request", "tables is required");
    wire_refused(&wire, "rename", "{'tables': ['a', 'b']}", "bad_request", "a map from names");
    wire_refused(&wire, "rename", "{'tables': {'a': 7}}", "bad_request", "tables[\"a\"] must be");
    wire_refused(&wire, "rename", "{'tables': {'a': 'b'}}", "not_found", "no table \"a\"");
    wire_close(&wire);
}
END_TEST

SUITE(wire_rename)
{
    tcase_add_unchecked_fixture(tests, daemon_shared_start, daemon_shared_stop);
    tcase_add_test(tests, an_upload_appears_only_when_it_is_renamed);
    tcase_add_test(tests, an_uploader_that_dies_leaves_nothing);
    tcase_add_test(tests, a_bad_rename_is_refused_by_name);
}
