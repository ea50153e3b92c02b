/* What libhotrow sends for each argument, and what it makes of each result, against a mock. */
#include <math.h>

#include "tests/support/cli/mock.h"
#include "tests/support/daemon/client.h"

#define IDS_7_8 MOCK_TENSOR("int64", "2", "7,8")
#define OFFSETS MOCK_TENSOR("int64", "2", "0,2")
#define FLOATS MOCK_TENSOR("float32", "2", "0.5,2")
#define ROW MOCK_TENSOR("float32", "1,2", "0.5,2")
#define BEST MOCK_TENSOR("int64", "1,2", "7,8")
#define COUNTS(counts) MOCK_TENSOR("int32", "1", counts)

#define SEND(method, ...)                                                                          \
    CLIENT_OK(hotrow_send_##method(test_client, CLIENT_ARGS(method, __VA_ARGS__), &call))
#define REFUSED(code, words, method, ...)                                                          \
    CLIENT_FAILS(hotrow_##method(test_client, CLIENT_ARGS(method, __VA_ARGS__), NULL), code, words)

static uint64_t call;

static enum hotrow_code answer(const char *result)
{
    mock_reply(&test_peer, call, result);
    return hotrow_wait(test_client, call, HOTROW_FOREVER, client_next_reply());
}

START_TEST(table_arguments_are_sent)
{
    SEND(create, .table = "t", .dim = 4, .rows = 9);
    mock_expect(&test_peer, "create", "{'table':'t','dim':4,'rows':9}");
    SEND(create, .table = "t", .dim = 4, .sparse = true,
         .options = {.row_type = "int8",
                     .placement = "cached",
                     .policy = "lru",
                     .cache_rows = 5,
                     .has_fallback_id = true});
    mock_expect(&test_peer, "create",
                "{'table':'t','dim':4,'keys':'sparse','row_type':'int8','placement':'cached','"
                "policy':'lru','cache_rows':5,'fallback_id':0}");
    SEND(load, .table = "t", .path = "/p", .format = "npy", .tensor = "a", .ids_tensor = "b",
         .tags_tensor = "c", .options = {.fallback_id = -2, .has_fallback_id = true});
    mock_expect(
        &test_peer, "load",
        "{'table':'t','path':'/"
        "p','format':'npy','tensor':'a','ids_tensor':'b','tags_tensor':'c','fallback_id':-2}");
    SEND(drop, .table = "t", .if_generation = 3);
    mock_expect(&test_peer, "drop", "{'table':'t','if_generation':3}");
    SEND(update, .table = "t", .if_generation = 3, .ids = CLIENT_IDS(7, 8),
         .tags = CLIENT_IDS(0, 2), .op = HOTROW_OP_ADD,
         .values = hotrow_matrix(HOTROW_FLOAT32, (float[]){0.5F, 2}, 1, 2));
    mock_expect(&test_peer, "update",
                "{'table':'t','if_generation':3,'op':'add','ids':" IDS_7_8 ",'tags':" OFFSETS
                ",'values':" ROW "}");
    SEND(delete, .table = "t", .if_generation = 3, .ids = CLIENT_IDS(7, 8));
    mock_expect(&test_peer, "delete", "{'table':'t','if_generation':3,'ids':" IDS_7_8 "}");
}
END_TEST

START_TEST(temporary_tables_and_renamings_are_sent)
{
    SEND(load, .table = "t", .options.temporary = true);
    mock_expect(&test_peer, "load", "{'table':'t','temporary':true}");
    /* A program that was compiled before that field need not have cleared the bytes before it. */
    SEND(create, .table = "t", .options.padding = {1, 1, 1, 1, 1, 1, 1});
    mock_expect(&test_peer, "create", "{'table':'t'}");

    const struct hotrow_renaming tables[] = {{"a", "b"}, {"c", "d"}, {.from = "e"}};
    REFUSED(HOTROW_BAD_REQUEST, "args.tables[2].to is NULL", rename, .tables = tables,
            .table_count = 3);
    REFUSED(HOTROW_BAD_REQUEST, "args.tables is NULL", rename, .table_count = 1);
    SEND(rename, .tables = tables, .table_count = 2, .replace = true);
    mock_expect(&test_peer, "rename", "{'tables':{'a':'b','c':'d'},'replace':true}");
}
END_TEST

START_TEST(lookup_arguments_are_sent)
{
    const struct hotrow_feature features[] = {
        {.table = "a", .ids = CLIENT_IDS(7, 8)},
        {.table = "b",
         .if_generation = 3,
         .ids = CLIENT_IDS(7, 8),
         .offsets = CLIENT_IDS(0, 2),
         .lengths = CLIENT_LIST(HOTROW_INT32, int32_t, 2),
         .weights = CLIENT_FLOATS(0.5F, 2),
         .pool = HOTROW_POOL_MAX,
         .tile = true},
    };
    SEND(lookup, .features = features, .feature_count = 2, .dtype = HOTROW_BFLOAT16,
         .bounds = HOTROW_BOUNDS_WARN, .batch = 2, .concat = true);
    mock_expect(&test_peer, "lookup",
                "{'dtype':'bfloat16','bounds':'warn','batch':2,'concat':true,'features':["
                "{'table':'a','ids':" IDS_7_8
                "},{'table':'b','if_generation':3,'pool':'max','tile':true,'ids':" IDS_7_8
                ",'offsets':" OFFSETS ",'weights':" FLOATS ",'lengths':" COUNTS("2") "}]}");
    SEND(prefetch, .features = features, .feature_count = 1, .bounds = HOTROW_BOUNDS_IGNORE,
         .warm_only = true);
    mock_expect(&test_peer, "prefetch",
                "{'bounds':'ignore','lock':false,'features':[{'table':'a','ids':" IDS_7_8 "}]}");
    const struct hotrow_jagged jagged = {.ids = CLIENT_IDS(7, 8),
                                         .lengths = CLIENT_IDS(0, 2),
                                         .weights = CLIENT_FLOATS(0.5F, 2),
                                         .parts = 2};
    const struct hotrow_feature part = {.table = "a", .has_part = true};
    static const char sent[] =
        "{'features':[{'table':'a','part':0}],'jagged':{'parts':2,'ids':" IDS_7_8
        ",'lengths':" OFFSETS ",'weights':" FLOATS "}}";
    SEND(lookup, .features = &part, .feature_count = 1, .jagged = &jagged);
    mock_expect(&test_peer, "lookup", sent);
    SEND(prefetch, .features = &part, .feature_count = 1, .jagged = &jagged);
    mock_expect(&test_peer, "prefetch", sent);
    SEND(lookup, .ticket = 5);
    mock_expect(&test_peer, "lookup", "{'ticket':5}");
    SEND(release, .ticket = 5);
    mock_expect(&test_peer, "release", "{'ticket':5}");
}
END_TEST

START_TEST(search_arguments_are_sent)
{
    SEND(topk, .table = "t", .k = 2, .queries = CLIENT_FLOATS(0.5F, 2),
         .candidates.ids = hotrow_vector(HOTROW_INT64, NULL, 0));
    mock_expect(&test_peer, "topk",
                "{'table':'t','k':2,'queries':" FLOATS
                ",'candidates':{'ids':" MOCK_TENSOR("int64", "0", "") "}}");
    SEND(topk, .table = "t", .if_generation = 3, .k = -1, .query_ids = CLIENT_IDS(7, 8),
         .query_table = "u", .metric = HOTROW_METRIC_L2,
         .exclude = {CLIENT_IDS(7, 8), CLIENT_IDS(0, 2)}, .filter = {1, 2, 4},
         .has_threshold = true);
    mock_expect(&test_peer, "topk",
                "{'table':'t','if_generation':3,'k':-1,'query_table':'u','metric':'l2','threshold':"
                "0.0,'filter':{'all':1,'any':2,'none':4},'query_ids':" IDS_7_8
                ",'exclude':{'ids':" IDS_7_8 ",'offsets':" OFFSETS "}}");
    SEND(select, .scores = CLIENT_FLOATS(0.5F, 2), .k = 1, .offsets = CLIENT_IDS(0, 2),
         .smallest = true, .unsorted = true);
    mock_expect(&test_peer, "select",
                "{'k':1,'largest':false,'sorted':false,'scores':" FLOATS ",'offsets':" OFFSETS "}");
}
END_TEST

START_TEST(unsendable_arguments_are_refused_by_name)
{
    const struct hotrow_feature features[] = {{.table = "a"},
                                              {.ids = hotrow_vector(HOTROW_INT64, NULL, 1)}};
    const enum hotrow_code bad = HOTROW_BAD_REQUEST;
    REFUSED(bad, "args.features[1].ids.data is NULL", lookup, .features = features,
            .feature_count = 2);
    REFUSED(bad, "args.features is NULL", lookup, .feature_count = 2);
    REFUSED(bad, "args.metric is 3", topk, .metric = (enum hotrow_metric)3);
    REFUSED(bad, "args.exclude.ids.rank", topk, .exclude.ids = {.shape = {1}, .data = &call});
    REFUSED(bad, "args.ids.dtype is 7", delete,
            .ids = hotrow_vector((enum hotrow_dtype)7, &call, 1));
    REFUSED(bad, "args.reserved must be zero", drop, .reserved[5] = 1);
    REFUSED(bad, "args.options.reserved", load, .options.reserved[0] = 1);
    REFUSED(bad, "args.ids.reserved", delete, .ids = {.rank = 1, .reserved[1] = 1});
    REFUSED(bad, "args.ids.offset needs a buffer", delete, .ids = {.rank = 1, .offset = 8});
    REFUSED(HOTROW_TOO_LARGE, "args.ids has 4 GiB", delete,
            .ids = hotrow_vector(HOTROW_INT64, &call, 1U << 29));
    REFUSED(HOTROW_TOO_LARGE, "args.values", update,
            .values = hotrow_matrix(HOTROW_FLOAT32, &call, UINT64_C(1) << 32, UINT64_C(1) << 32));
    CLIENT_FAILS(hotrow_lookup(test_client, NULL, NULL), bad, "args is NULL");
    CLIENT_FAILS(hotrow_wait_any(test_client, &call, 0, NULL), bad, "no call is open");
    CLIENT_OK(hotrow_send_hello(test_client, &call));
    mock_expect(&test_peer, "hello", "{}");
}
END_TEST

START_TEST(results_may_gain_and_lack_keys)
{
    CLIENT_OK(hotrow_send_hello(test_client, &call));
    CLIENT_OK(answer("{'new':[{}],'protocol':1,'backend':'cpu','limits':{'new':1.5,'k':9}}"));
    const struct hotrow_hello_result *hello = test_reply->hello;
    ck_assert(hello->protocol == 1 && hello->limits->k == 9 && hello->limits->ids == 0);
    ck_assert_str_eq(hello->backend, "cpu");
    ck_assert_str_eq(hello->device, "");
    ck_assert_ptr_null(test_reply->stats);

    SEND(lookup, .ticket = 1);
    CLIENT_OK(answer("{'new':1,'versions':[1,2],'invalid':[3,4],'missing':[5,6],'outputs':[" ROW
                     ",{'new':1,'dtype':'float16','shape':[3,1],'data':[1,-2,0.25]}]}"));
    hotrow_close(test_client);
    test_client = NULL;
    const struct hotrow_lookup_result *lookup = test_reply->lookup;
    ck_assert(lookup->output_count == 2 && lookup->feature_count == 2);
    ck_assert(lookup->versions[1] == 2 && lookup->invalid[1] == 4 && lookup->missing[1] == 6);
    client_expect_values(&lookup->outputs[0], "0.5 2");
    client_expect_values(&lookup->outputs[1], "1 -2 0.25");
    ck_assert(isnan(hotrow_tensor_value(&lookup->outputs[1], 3)));
}
END_TEST

START_TEST(a_bad_result_fails_only_its_call)
{
    static const char *const searches[][2] = {
        {"7", "result must be a map"},
        {"{}", "result.ids is missing"},
        {"{'ids':" MOCK_TENSOR("int64", "1,2", "7") "}", "result.ids"},
        {"{'ids':" ROW "}", "result.ids has the wrong dtype"},
        {"{'ids':" BEST ",'scores':" MOCK_TENSOR("float32", "1,1", "1") "}", "result.scores"},
        {"{'ids':" BEST ",'scores':" ROW ",'counts':" COUNTS("3") "}", "counts[0] is 3"},
        {"{'ids':" BEST ",'scores':" ROW ",'counts':" COUNTS("2") ",'version':-1}", "version"},
    };
    for (size_t i = 0; i < sizeof searches / sizeof *searches; i++) {
        SEND(topk, .table = "t");
        CLIENT_FAILS(answer(searches[i][0]), HOTROW_BAD_REPLY, searches[i][1]);
        ck_assert_ptr_null(test_reply);
    }
    SEND(lookup, .ticket = 1);
    CLIENT_FAILS(answer("{'outputs':[" ROW "],'versions':[1],'invalid':[],'missing':[0]}"),
                 HOTROW_BAD_REPLY, "result.invalid must have one entry");
    CLIENT_OK(hotrow_send_tables(test_client, &call));
    CLIENT_FAILS(answer("{'tables':{'t':{'dim':'wide'}}}"), HOTROW_BAD_REPLY,
                 "result.tables[\"t\"].dim must be an unsigned integer");
    SEND(release, .ticket = 1);
    CLIENT_OK(answer("{}"));
}
END_TEST

START_TEST(error_codes_known_and_new)
{
    for (enum status_code code = STATUS_BAD_REQUEST; code < STATUS_CODE_COUNT; code++) {
        SEND(release, .ticket = 1);
        mock_refuse(&test_peer, call, wire_format("['%s','why',{'third':1}]", status_name(code)));
        ck_assert_str_eq(hotrow_code_name(hotrow_wait(test_client, call, HOTROW_FOREVER, NULL)),
                         status_name(code));
        ck_assert_str_eq(hotrow_message(test_client), "why");
    }
    static const struct {
        const char *error;
        enum hotrow_code code;
        const char *words;
    } others[] = {
        {"['quota','why']", HOTROW_OTHER_ERROR, "quota: why"},
        {"['ok','why']", HOTROW_OTHER_ERROR, "ok: why"},
        {"'why'", HOTROW_BAD_REPLY, "not [code, message]"},
    };
    for (size_t i = 0; i < sizeof others / sizeof *others; i++) {
        SEND(release, .ticket = 1);
        mock_refuse(&test_peer, call, others[i].error);
        CLIENT_FAILS(hotrow_wait(test_client, call, HOTROW_FOREVER, NULL), others[i].code,
                     others[i].words);
    }
}
END_TEST

START_TEST(keys_are_sent_and_names_must_fit_their_ids)
{
    SEND(get, .table = "t", .ids = hotrow_strings((const char *[]){"a", NULL, ""}, 3));
    mock_expect(&test_peer, "get", "{'table':'t','ids':['a',null,'']}");
    CLIENT_FAILS(answer("{'found':[true],'tags':" MOCK_TENSOR("uint64", "2", "0,0") "}"),
                 HOTROW_BAD_REPLY, "found must be as long");
    REFUSED(HOTROW_BAD_REQUEST, "ids.data is NULL", get, .ids = hotrow_strings(NULL, 1));

    SEND(scan, .table = "t", .cursor = "c", .limit = 2);
    mock_expect(&test_peer, "scan", "{'table':'t','cursor':'c','limit':2}");
    CLIENT_OK(answer("{'ids':" IDS_7_8 ",'names':['a','b'],'cursor':null}"));
    ck_assert_str_eq(test_reply->scan->names[1], "b");
    ck_assert_ptr_null(test_reply->scan->cursor);

    static const char *const names[] = {"[['a',null]]", "[['a']]", "['a','b']", "[['a',7]]", "7"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        SEND(topk, .table = "t");
        const enum hotrow_code code = answer(wire_format(
            "{'ids':" BEST ",'scores':" ROW ",'counts':" COUNTS("1") ",'names':%s}", names[i]));
        CLIENT_FAILS(code, i ? HOTROW_BAD_REPLY : HOTROW_OK, i ? "result.names" : "");
        ck_assert(i || (test_reply->topk->names[0][0] == 'a' && !test_reply->topk->names[1]));
    }
}
END_TEST

SUITE(client_messages)
{
    tcase_add_checked_fixture(tests, mock_client_setup, mock_client_teardown);
    tcase_add_test(tests, table_arguments_are_sent);
    tcase_add_test(tests, temporary_tables_and_renamings_are_sent);
    tcase_add_test(tests, lookup_arguments_are_sent);
    tcase_add_test(tests, search_arguments_are_sent);
    tcase_add_test(tests, unsendable_arguments_are_refused_by_name);
    tcase_add_test(tests, results_may_gain_and_lack_keys);
    tcase_add_test(tests, a_bad_result_fails_only_its_call);
    tcase_add_test(tests, keys_are_sent_and_names_must_fit_their_ids);
    tcase_add_test(tests, error_codes_known_and_new);
}
