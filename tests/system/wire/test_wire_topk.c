/* topk and select through the socket. */
#include "tests/support/daemon/served.h"

static void expect_best(const char *arguments, const char *result)
{
    wire_expect(&served, "topk", wire_format("{'table':'t',%s}", arguments), result);
}

static void expect_ids(const char *arguments, const char *ids)
{
    expect_best(arguments, wire_format("{'ids':{'data':%s}}", ids));
}

static void refuse_topk(const char *arguments, const char *code, const char *words)
{
    wire_refused(&served, "topk", wire_format("{'table':'t',%s}", arguments), code, words);
}

START_TEST(each_metric_ranks_the_rows)
{
    expect_best("'k':2,'queries':[1,0.5]",
                "{'ids':{'dtype':'int64','shape':[1,2],'data':[7,6]},"
                "'scores':{'dtype':'float32','shape':[1,2],'data':[42,36]},"
                "'counts':{'dtype':'int32','shape':[1],'data':[2]}}");
    expect_best("'k':3,'metric':'l2','queries':[[3,30],[0,0]]",
                "{'ids':{'shape':[2,3],'data':[3,2,4,0,1,2]},"
                "'scores':{'data':[0,101,101,0,101,404]}}");
    wire_call(&served, "create", "{'table':'u','dim':2,'rows':3,'row_type':'float16'}");
    const long long version = wire_integer(
        wire_call(&served, "update", "{'table':'u','ids':[0,2],'values':[[-4,0],[2,0]]}"),
        "version");
    wire_expect(
        &served, "topk",
        "{'table':'u','k':4,'metric':'cosine',"
        "'queries':{'dtype':'float16','shape':[2],'data':[8,0]}}",
        wire_format("{'ids':{'data':[2,1,0,-1]},'counts':{'data':[3]},'version':%lld}", version));
}
END_TEST

START_TEST(a_query_that_float32_cannot_hold_is_refused)
{
    refuse_topk("'k':1,'queries':[[1,0],[0,-1e39]]", "bad_request", "queries[1][1] is -1e+39");
    refuse_topk("'k':1,'queries':[1e-50,0]", "bad_request", "queries[0][0] is 1e-50");
    refuse_topk("'k':1,'queries':{'dtype':'float64','shape':[2],'data':[0,2e-45]}", "bad_request",
                "queries[0][1] is 2e-45");
    expect_ids("'k':1,'queries':[[3e38,0],[2e-38,0],[1,1e-50],[1.401298464324817e-45,0],[0,0]]",
               "[7,7,7,7,0]");
}
END_TEST

START_TEST(queries_may_be_rows_of_a_table)
{
    expect_ids("'k':1,'metric':'l2','query_ids':[5,2]", "[5,2]");
    wire_call(&served, "create", "{'table':'u','dim':2,'keys':'sparse'}");
    wire_call(&served, "update", "{'table':'u','ids':[-7],'values':[[-1,0]]}");
    expect_best("'k':2,'query_table':'u','query_ids':[-7,12]",
                "{'ids':{'data':[0,1,-1,-1]},'scores':{'data':[0,-1,'-inf','-inf']},"
                "'counts':{'data':[2,0]}}");
}
END_TEST

START_TEST(lists_filters_and_thresholds_apply_before_the_cut)
{
#define ONE "'k':3,'queries':[1,0],"
#define TWO "'k':2,'queries':[[1,0],[1,0]],"
    expect_ids(TWO "'exclude':{'ids':[7,5,99]}", "[6,4,6,4]");
    expect_ids(TWO "'exclude':{'ids':[7,6],'offsets':[0,1,2]}", "[6,5,7,5]");
    expect_ids(TWO "'candidates':{'ids':[1,3,3,2],'offsets':[0,3,4]}", "[3,1,2,-1]");
    expect_ids(ONE "'candidates':{'ids':[]}", "[-1,-1,-1]");
    expect_ids(ONE "'filter':{'all':3}", "[7,3,-1]");
    expect_ids(ONE "'filter':{'any':3,'none':4}", "[3,2,1]");
    expect_ids(ONE "'filter':{'none':-2}", "[1,0,-1]");
    expect_ids(ONE "'filter':{'any':0}", "[7,6,5]");
    expect_ids(ONE "'filter':{}", "[7,6,5]");
    expect_ids(ONE "'threshold':6", "[7,6,-1]");
    expect_ids(ONE "'threshold':6.5", "[7,-1,-1]");
    expect_ids("'k':2,'queries':[-1,0],'threshold':0", "[0,-1]");
}
END_TEST

START_TEST(a_cached_table_is_searched_with_its_writes)
{
    served_create("u", "'rows':8,'cache_rows':4");
    wire_call(&served, "delete", "{'table':'u','ids':[7]}");
    wire_call(&served, "update", "{'table':'u','ids':[1],'values':[[9,0]]}");
    wire_expect(&served, "topk", "{'table':'u','k':2,'queries':[1,0]}", "{'ids':{'data':[1,6]}}");
}
END_TEST

START_TEST(wrong_searches_are_refused_by_name)
{
    refuse_topk("'k':0,'queries':[1,0]", "bad_request", "k ");
    refuse_topk("'k':-3,'queries':[1,0]", "bad_request", "-3");
    refuse_topk("'k':1048577,'queries':[1,0]", "too_large", "k ");
    refuse_topk("'k':1,'queries':[1,0,0]", "bad_request", "queries");
    refuse_topk("'k':1", "bad_request", "queries");
    refuse_topk("'k':1,'queries':[1,0],'query_ids':[1]", "bad_request", "query_ids");
    refuse_topk("'k':1,'query_ids':[1],'query_table':'absent'", "not_found", "absent");
    refuse_topk("'k':1,'queries':[1,0],'if_generation':987654321", "conflict", "generation");
    refuse_topk("'k':1,'queries':[1,0],'exclude':{'ids':[1],'offsets':[0,1,1]}", "bad_request",
                "exclude.offsets");
}
END_TEST

START_TEST(select_takes_flat_batched_and_ragged_scores)
{
    wire_expect(&served, "select", "{'scores':[3,2,3,2,1,1],'k':3}",
                "{'indices':{'dtype':'int64','shape':[1,3],'data':[0,2,1]},"
                "'values':{'dtype':'float32','data':[3,3,2]},'counts':{'data':[3]}}");
    wire_expect(&served, "select", "{'scores':[[1,5],[4,2]],'k':1,'largest':false,'sorted':false}",
                "{'indices':{'shape':[2,1],'data':[0,1]},'values':{'data':[1,2]}}");
    wire_expect(&served, "select",
                "{'scores':[1,5,9],'offsets':[0,2,2,3],'k':2,'largest':true,'sorted':true}",
                "{'indices':{'data':[1,0,-1,-1,0,-1]},'counts':{'data':[2,0,1]},"
                "'values':{'data':[5,1,'-inf','-inf',9,'-inf']}}");
    wire_refused(&served, "select", "{'scores':[1],'k':0}", "bad_request", "k ");
    wire_refused(&served, "select", "{'scores':[1,2],'offsets':[0,1],'k':1}", "bad_request",
                 "offsets");
    wire_refused(&served, "select",
                 "{'scores':{'dtype':'float32','shape':[4000000000,0],'data':[]},'k':1000}",
                 "too_large", "");
}
END_TEST

START_TEST(search_copy_is_an_option_and_tables_shows_both)
{
    wire_refused(&served, "create", "{'table':'u','dim':2,'rows':3,'search_copy':'int2'}",
                 "bad_request", "search_copy");
    wire_call(&served, "create", "{'table':'u','dim':2,'rows':3,'search_copy':'int8'}");
    wire_expect(&served, "tables", "{}",
                "{'tables':{'u':{'search_copy':'none','search_copy_rows':0,"
                "'search_copy_bytes':0,'options':{'search_copy':'int8'}}}}");
}
END_TEST

SUITE(wire_topk)
{
    served_add_fixtures(tests);
    tcase_add_test(tests, each_metric_ranks_the_rows);
    tcase_add_test(tests, a_query_that_float32_cannot_hold_is_refused);
    tcase_add_test(tests, queries_may_be_rows_of_a_table);
    tcase_add_test(tests, lists_filters_and_thresholds_apply_before_the_cut);
    tcase_add_test(tests, a_cached_table_is_searched_with_its_writes);
    tcase_add_test(tests, wrong_searches_are_refused_by_name);
    tcase_add_test(tests, search_copy_is_an_option_and_tables_shows_both);
    tcase_add_test(tests, select_takes_flat_batched_and_ragged_scores);
}
