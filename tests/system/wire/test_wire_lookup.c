/* lookup, prefetch and release through the socket. */
#include "tests/support/daemon/served.h"

static const char *const layouts[] = {
    "'rows':8,'placement':'resident'",
    "'rows':8,'placement':'cached','row_type':'float16'",
    "'rows':8,'cache_rows':64,'policy':'lru','row_type':'bfloat16'",
    "'keys':'sparse','placement':'resident'",
    "'keys':'sparse','cache_rows':64,'policy':'lfu'",
};

/* One feature of the table "u". */
static void expect_rows(const char *feature, const char *data)
{
    wire_expect(&served, "lookup", wire_format("{'features':[{'table':'u',%s}]}", feature),
                wire_format("{'outputs':[{'dtype':'float32','data':%s}]}", data));
}

static void refuse_feature(const char *feature, const char *code, const char *words)
{
    wire_refused(&served, "lookup",
                 wire_format("{'features':[{'table':'t','ids':[1]},{'table':'t',%s}]}", feature),
                 code, words);
}

static const char *prefetch(const char *table, const char *ids)
{
    const json_t *result = wire_call(
        &served, "prefetch", wire_format("{'features':[{'table':'%s','ids':%s}]}", table, ids));
    static char ticket[64];
    snprintf(ticket, sizeof ticket, "{'ticket':%lld}", wire_integer(result, "ticket"));
    return ticket;
}

START_TEST(every_pooling_on_every_layout)
{
    served_create("u", layouts[_i]);
    expect_rows("'ids':[3,-1,3,7]", "[3,30,0,0,3,30,7,70]");
    expect_rows("'ids':[]", "[]");
    expect_rows("'ids':[1,2,4],'offsets':[0,2,2,3],'pool':'sum'", "[3,30,0,0,4,40]");
    expect_rows("'ids':[1,-1,2,4],'lengths':[3,1],'pool':'mean'", "[1.5,15,4,40]");
    expect_rows("'ids':[1,6,2],'lengths':[3],'pool':'max'", "[6,60]");
    expect_rows("'ids':[1,2],'lengths':[2],'pool':'sum','weights':[0.5,2]", "[4.5,45]");
    expect_rows("'ids':[1,2],'lengths':[2],'pool':'sum','weights':[3,-1]", "[1,10]");
}
END_TEST

START_TEST(a_jagged_batch_is_cut_into_its_features)
{
    static const char batch[] =
        "{'features':[{'table':'u','pool':'sum'},{'table':'t','pool':'max'}],"
        "'jagged':{'ids':[7,1,2,4,6],'lengths':[1,2,0,2]}}";
    static const char outputs[] = "{'outputs':[{'data':[7,70,3,30]},{'data':[0,0,6,60]}]}";
    served_create("u", layouts[_i]);
    wire_expect(&served, "lookup", batch, outputs);
    const long long ticket = wire_integer(wire_call(&served, "prefetch", batch), "ticket");
    wire_expect(&served, "lookup", wire_format("{'ticket':%lld}", ticket), outputs);
    wire_expect(
        &served, "lookup",
        "{'features':[{'table':'u','pool':'sum','part':2},{'table':'t','pool':'sum','part':2},"
        "{'table':'u','pool':'sum','part':0}],'concat':true,'jagged':{'parts':3,"
        "'ids':[1,999,2,4],'weights':[3,9,1,0.5],"
        "'lengths':{'dtype':'int32','shape':[3],'data':[1,1,2]}}}",
        "{'outputs':[{'data':[4,40,4,40,3,30]}]}");
    wire_expect(&served, "lookup",
                "{'features':[{'table':'u','pool':'sum'}],'jagged':{'ids':[],'lengths':[]}}",
                "{'outputs':[{'shape':[0,2]}]}");
}
END_TEST

START_TEST(a_faulty_jagged_batch_is_refused)
{
    static const char *const cases[][4] = {
        {"'pool':'sum'", "'lengths':[1,2]", "out_of_bounds", "jagged.lengths[1] is 2"},
        {"'pool':'sum'", "'lengths':[-1,3]", "out_of_bounds", "jagged.lengths[0] is -1"},
        {"'pool':'sum'", "'lengths':[1,0]", "out_of_bounds", "add up to 1, but there are 2"},
        {"'pool':'sum'", "'lengths':[1,1,0]", "bad_request", "2 parts cannot share"},
        {"'pool':'sum'", "'lengths':[1.5,0.5]", "bad_request", "jagged.lengths is float64"},
        {"'pool':'sum'", "'lengths':[2],'parts':0", "bad_request", "jagged.parts is 0"},
        {"'pool':'sum'", "'lengths':[],'parts':4097", "too_large", "jagged.parts is 4097"},
        {"'pool':'sum'", "'lengths':[2],'parts':1", "bad_request", "features[1].part is 1"},
        {"'pool':'sum'", "'lengths':[1,1],'weights':[1]", "bad_request", "jagged.weights has 1"},
        {"'pool':'max'", "'lengths':[1,1],'weights':[1,1]", "bad_request", "only with pool sum"},
        {"'pool':'sum','ids':[1]", "'lengths':[1,1]", "bad_request", "features[1] has ids"},
        {"'tile':false", "'lengths':[1,1]", "bad_request", "features[1].pool must be"},
        {"'pool':'sum'", "'parts':2", "bad_request", "jagged.lengths is required"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        wire_refused(&served, "lookup",
                     wire_format("{'features':[{'table':'t','pool':'sum'},{'table':'t',%s}],"
                                 "'bounds':'ignore','jagged':{'ids':[1,2],%s}}",
                                 cases[i][0], cases[i][1]),
                     cases[i][2], cases[i][3]);
    wire_refused(&served, "lookup", "{'ticket':1,'jagged':{'ids':[],'lengths':[]}}", "bad_request",
                 "jagged and ticket");
    refuse_feature("'ids':[1],'part':0", "bad_request", "features[1].part needs jagged");
}
END_TEST

START_TEST(inputs_come_in_every_form)
{
    served_create("u", "'rows':8");
    const char *const integers[] = {"int32", "int64", "uint64"};
    for (int i = 0; i < 3; i++)
        expect_rows(wire_format("'ids':{'dtype':'%s','shape':[3],'data':[5,1,2]},'pool':'sum',"
                                "'offsets':{'dtype':'%s','shape':[3],'data':[0,1,3]}",
                                integers[i], integers[i]),
                    "[5,50,3,30]");
    const char *const reals[] = {"float16", "bfloat16", "float32", "float64"};
    for (int i = 0; i < 4; i++)
        expect_rows(wire_format("'ids':[4],'lengths':[1],'pool':'sum',"
                                "'weights':{'dtype':'%s','shape':[1],'data':[0.25]}",
                                reals[i]),
                    "[1,10]");
    expect_rows("'ids':{'dtype':'int64','shape':[0],'data':[]},'pool':'none'", "[]");
}
END_TEST

START_TEST(outputs_take_a_dtype_a_batch_and_one_tensor)
{
#define TWO "'features':[{'table':'t','ids':[1,2,3]},{'table':'t','ids':[6,7],'tile':true}]"
    wire_expect(&served, "lookup", "{" TWO ",'batch':3,'dtype':'float16'}",
                "{'outputs':[{'dtype':'float16','shape':[3,2],'data':[1,10,2,20,3,30]},"
                "{'shape':[3,2],'data':[6,60,7,70,6,60]}],'invalid':[0,0],'missing':[0,0]}");
    wire_expect(&served, "lookup", "{" TWO ",'batch':3,'dtype':'bfloat16','concat':true}",
                "{'outputs':[{'dtype':'bfloat16','shape':[3,4],"
                "'data':[1,10,6,60,2,20,7,70,3,30,6,60]}],'invalid':[0,0]}");
    wire_refused(&served, "lookup", "{" TWO ",'batch':4}", "bad_request", "features[0]");
    wire_refused(&served, "lookup", "{" TWO ",'batch':3,'dtype':'int32'}", "bad_request", "dtype");
    wire_refused(&served, "lookup",
                 "{'features':[{'table':'t','ids':[1],'tile':true}],'batch':1000000000000}",
                 "too_large", "");
}
END_TEST

START_TEST(bounds_and_fallback_decide_what_a_bad_id_gives)
{
    served_create("u", "'rows':8,'fallback_id':2");
    refuse_feature("'ids':[0,8]", "out_of_bounds", "features[1].ids[1] is 8");
    const char *const modes[] = {"warn", "ignore"};
    for (int i = 0; i < 2; i++)
        wire_expect(&served, "lookup",
                    wire_format("{'bounds':'%s','features':[{'table':'t','ids':[8,1,-2]},"
                                "{'table':'u','ids':[9]}]}",
                                modes[i]),
                    "{'outputs':[{'data':[0,0,1,10,0,0]},{'data':[2,20]}],'invalid':[2,1]}");
    wire_call(&served, "delete", "{'table':'u','ids':[5]}");
    wire_expect(&served, "lookup", "{'features':[{'table':'u','ids':[5,5]}]}",
                "{'outputs':[{'data':[2,20,2,20]}],'invalid':[0],'missing':[2]}");
}
END_TEST

START_TEST(wrong_features_are_refused_by_name)
{
    refuse_feature("'ids':[[1,2]]", "bad_request", "features[1].ids");
    refuse_feature("'ids':[1.5]", "bad_request", "features[1].ids");
    refuse_feature("'ids':[1],'lengths':[1]", "bad_request", "pool");
    refuse_feature("'ids':[1],'lengths':[1],'offsets':[0,1],'pool':'sum'", "bad_request",
                   "features[1]");
    refuse_feature("'ids':[1],'lengths':[1],'pool':'max','weights':[1]", "bad_request", "weights");
    refuse_feature("'ids':[1],'lengths':[1],'pool':'sum','weights':[1,2]", "bad_request",
                   "weights");
    refuse_feature("'ids':[1,2,3],'offsets':[0,2],'pool':'sum'", "out_of_bounds", "offsets");
    refuse_feature("'ids':[1,2,3],'lengths':[1,1],'pool':'sum'", "out_of_bounds", "lengths");
    refuse_feature("'ids':[1],'if_generation':987654321", "conflict", "generation");
    wire_refused(&served, "lookup", "{'features':[{'table':'absent','ids':[1]}]}", "not_found",
                 "absent");
    wire_refused(&served, "lookup", "{}", "bad_request", "features");
    wire_refused(&served, "lookup", "{'features':[{'table':'t','ids':[1]}],'ticket':1}",
                 "bad_request", "ticket");
}
END_TEST

START_TEST(a_ticket_gives_the_present_rows_once)
{
    served_create("u", layouts[_i]);
    const char *ticket = prefetch("u", "[1,2,2]");
    wire_call(&served, "update", "{'table':'u','ids':[2],'values':[[-1,-2]]}");
    wire_refused(&served, "lookup", "{'ticket':1,'bounds':'error'}", "bad_request",
                 "give bounds to the prefetch");
    wire_expect(&served, "stats", "{}", "{'tickets':1}");
    wire_expect(&served, "lookup", ticket, "{'outputs':[{'data':[1,10,-1,-2,-1,-2]}]}");
    wire_refused(&served, "lookup", ticket, "not_found", "ticket");

    ticket = prefetch("u", "[3]");
    wire_call(&served, "release", ticket);
    wire_refused(&served, "release", ticket, "not_found", "ticket");
    wire_expect(&served, "stats", "{}", "{'tickets':0,'tables':{'u':{'locked':0}}}");

    ticket = prefetch("u", "[3]");
    wire_call(&served, "drop", "{'table':'u'}");
    wire_refused(&served, "lookup", ticket, "not_found", "");
}
END_TEST

START_TEST(a_prefetch_counts_its_rows_and_may_lock_none)
{
    served_create("u", "'rows':8,'cache_rows':64");
    const json_t *result =
        wire_call(&served, "prefetch",
                  "{'features':[{'table':'u','ids':[1,2,2,-1,9]}],'bounds':'ignore','lock':false}");
    wire_match(result, "{'unique':2,'fetched':2}");
    ck_assert_ptr_null(json_object_get(result, "ticket"));
    wire_expect(&served, "stats", "{}", "{'tickets':0,'tables':{'u':{'locked':0,'fetched':2}}}");
    result = wire_call(&served, "prefetch",
                       "{'features':[{'table':'u','ids':[2,3],'tile':true}],'lock':true}");
    wire_match(result, "{'unique':2,'fetched':1}");
    wire_expect(&served, "lookup",
                wire_format("{'ticket':%lld,'dtype':'float16','batch':3,'concat':true}",
                            wire_integer(result, "ticket")),
                "{'outputs':[{'dtype':'float16','data':[2,20,3,30,2,20]}]}");
    wire_refused(&served, "prefetch", "{'features':[{'table':'u','ids':[8]}]}", "out_of_bounds",
                 "features[0].ids[0]");
}
END_TEST

START_TEST(a_ticket_is_its_own_connections)
{
    const char *ticket = prefetch("t", "[4]");
    struct wire other = wire_open(&daemon_shared);
    wire_refused(&other, "lookup", ticket, "not_found", "ticket");
    wire_refused(&other, "release", ticket, "not_found", "ticket");
    wire_close(&other);
    wire_expect(&served, "lookup", ticket, "{'outputs':[{'data':[4,40]}]}");
}
END_TEST

START_TEST(clients_that_die_holding_tickets_leave_no_lock)
{
    static const char features[] = "{'features':[{'table':'u','ids':[1,2,3]}]}";
    served_create("u", "'rows':8,'cache_rows':64");
    for (int unanswered = 0; unanswered <= 60; unanswered += 20) {
        struct wire doomed = wire_open(&daemon_shared);
        wire_call(&doomed, "prefetch", features);
        wire_expect(&served, "stats", "{}", "{'tickets':1,'tables':{'u':{'locked':3}}}");
        for (int i = 0; i < unanswered; i++)
            wire_send(&doomed, "prefetch", features);
        wire_send_bytes(&doomed, "\x94\x00\x01", unanswered > 0 ? 3 : 0);
        wire_close(&doomed);
        wire_await_stats(&served, "{'connections':1,'tickets':0,'tables':{'u':{'locked':0}}}");
    }
}
END_TEST

SUITE(wire_lookup)
{
    const int layout_count = sizeof layouts / sizeof *layouts;
    served_add_fixtures(tests);
    tcase_add_loop_test(tests, every_pooling_on_every_layout, 0, layout_count);
    tcase_add_loop_test(tests, a_jagged_batch_is_cut_into_its_features, 0, layout_count);
    tcase_add_test(tests, a_faulty_jagged_batch_is_refused);
    tcase_add_test(tests, inputs_come_in_every_form);
    tcase_add_test(tests, outputs_take_a_dtype_a_batch_and_one_tensor);
    tcase_add_test(tests, bounds_and_fallback_decide_what_a_bad_id_gives);
    tcase_add_test(tests, wrong_features_are_refused_by_name);
    tcase_add_loop_test(tests, a_ticket_gives_the_present_rows_once, 0, layout_count);
    tcase_add_test(tests, a_prefetch_counts_its_rows_and_may_lock_none);
    tcase_add_test(tests, a_ticket_is_its_own_connections);
    tcase_add_test(tests, clients_that_die_holding_tickets_leave_no_lock);
}
