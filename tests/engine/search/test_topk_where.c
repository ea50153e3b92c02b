/* Conditions at the edges of their types and limits, and what is refused. */
#include <math.h>
#include <stdio.h>

#include "tests/support/engine/json_request.h"
#include "tests/support/engine/topk_model.h"

enum {
    KINDS =
        8, /* of rows, which repeat so that both vector code and that for single rows meet each */
    COPIES = 9,
    ROWS = KINDS * COPIES,
};

static void run_json(enum request_kind kind, const char *arguments)
{
    struct request *request = json_request(kind, arguments);
    ASSERT_OK(request->status.code, &request->status);
    FIXTURE_OK(request);
}

static void open_table(void)
{
    run_json(REQUEST_CREATE, "{'table':'t','dim':1,'rows':72,'attributes':{'n':'int','x':'float',"
                             "'s':'string','ns':'int_set','ss':'string_set'}}");
    for (int i = 0; i < ROWS; i += KINDS) {
        char text[1024];
        snprintf(text, sizeof text,
                 "{'table':'t','ids':[%d,%d,%d,%d,%d,%d,%d,%d],'attributes':{"
                 "'n':[null,0,2,3,9007199254740992,9007199254740993,9223372036854775807,"
                 "-9223372036854775808],"
                 "'x':[null,0.0,-0.0,19.99,1e-45,-1e-45,3.4028234e38,16777216.0],"
                 "'s':[null,'','a','A','ab','a\\u0000','1','\\u00e4'],"
                 "'ns':[null,[],[0],[1,2],[2,-9223372036854775808],[3],[3],[3]],"
                 "'ss':[null,[],[''],['de','fr'],['fr'],['d'],['d'],['d']]}}",
                 i, i + 1, i + 2, i + 3, i + 4, i + 5, i + 6, i + 7);
        run_json(REQUEST_UPDATE, text);
    }
}

static struct request *request_with(enum request_kind kind, const char *first, const char *more)
{
    char *text = fixture_alloc(strlen(first) + strlen(more) + 32, 1);
    sprintf(text, "{'table':'t',%s%s}", first, more);
    return json_request(kind, text);
}

static struct request *search_where(const char *condition)
{
    return request_with(REQUEST_TOPK, "'k':100,'queries':[1],'where':", condition);
}

/* `kinds` has a digit for each kind of row that must pass. */
static void expect_ids(const char *condition, const char *kinds, const struct tensor *ids,
                       uint64_t count)
{
    const size_t length = strlen(kinds);
    ck_assert_msg(count == length * COPIES, "%.200s passes %d rows", condition, (int)count);
    for (uint64_t i = 0; i < count; i++)
        if (tensor_integer(ids, i) != (int64_t)(i / length * KINDS) + kinds[i % length] - '0')
            ck_abort_msg("%.200s passes row %d", condition, (int)tensor_integer(ids, i));
}

static void expect_kinds(const char *condition, const char *kinds)
{
    struct request *search = search_where(condition);
    ASSERT_OK(search->status.code, &search->status);
    FIXTURE_OK(search);
    expect_ids(condition, kinds, &search->result.topk.ids,
               (uint64_t)topk_count_at(search->result.topk, 0));
    struct request *scan = request_with(REQUEST_SCAN, "'where':", condition);
    FIXTURE_OK(scan);
    expect_ids(condition, kinds, &scan->result.scan.ids, scan->result.scan.ids.shape[0]);
}

START_TEST(comparisons_are_exact)
{
    static const char *const cases[][2] = {
        {"{'n':9007199254740993}", "5"},
        {"{'n':9007199254740992.0}", "4"},
        {"{'n':{'$gt':9007199254740992.0}}", "56"},
        {"{'n':2.0}", "2"},
        {"{'n':2.5}", ""},
        {"{'n':{'$ne':2.5}}", "01234567"},
        {"{'n':{'$gte':2.5,'$lt':3.5}}", "3"},
        {"{'n':{'$gt':-0.5,'$lte':2.5}}", "12"},
        {"{'n':0}", "1"},
        {"{'n':{'$nin':[0,2]}}", "034567"},
        {"{'n':{'$gt':9223372036854775807}}", ""},
        {"{'n':{'$lt':-9223372036854775808}}", ""},
        {"{'n':{'$lt':9223372036854775808.0}}", "1234567"},
        {"{'n':{'$in':[9223372036854775808.0,-9223372036854775808.0]}}", "7"},
        {"{'n':{'$gte':-1e300,'$lte':1e300}}", "1234567"},
        {"{'n':{'$in':[1,2,3,4,5,4294967298]}}", "23"},
        {"{'n':{'$in':[-1,0,1,2,4]}}", "12"},
        {"{'x':19.99}", "3"},
        {"{'x':{'$gte':19.99,'$lte':19.99}}", "3"},
        {"{'x':{'$gt':19.99}}", "67"},
        {"{'x':0}", "12"},
        {"{'x':{'$in':[-0.0]}}", "12"},
        {"{'x':{'$lt':0}}", "5"},
        {"{'x':{'$gt':-1e-45,'$lt':1e-45}}", "12"},
        {"{'x':16777217}", "7"},
        {"{'x':{'$gte':1e300}}", ""},
        {"{'x':{'$lt':1e300,'$gt':-1e300}}", "1234567"},
        {"{'x':{'$not':{'$gt':0}}}", "0125"},
        {"{'s':''}", "1"},
        {"{'s':'a'}", "2"},
        {"{'s':{'$in':['\\u00e4','a\\u0000','never']}}", "57"},
        {"{'s':{'$ne':'never'}}", "01234567"},
        {"{'s':{'$in':[]}}", ""},
        {"{'s':{'$nin':[]}}", "01234567"},
        {"{'ns':0}", "2"},
        {"{'ns':{'$in':[-9223372036854775808,1.0,3.5]}}", "34"},
        {"{'ns':{'$exists':false}}", "0"},
        {"{'ss':{'$exists':true,'$ne':'fr'}}", "12567"},
        {"{'ss':'de'}", "3"},
        {"{}", "01234567"},
        {"{'$and':[]}", "01234567"},
        {"{'$or':[]}", ""},
        {"{'$not':{'$or':[{'n':0},{'s':'a'}]},'x':{'$exists':true}}", "34567"},
    };
    open_table();
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        expect_kinds(cases[i][0], cases[i][1]);
}
END_TEST

static void expect_refusal(struct request *request, enum status_code code, const char *words)
{
    if (request->status.code == STATUS_OK)
        fixture_run(request);
    ck_assert_msg(request->status.code == code && strstr(request->status.message, words),
                  "\"%s\" lacks \"%s\"", request->status.message, words);
}

START_TEST(faults_are_refused_by_name)
{
    static const char *const cases[][2] = {
        {"'where':{'colour':1}", "where: table \"t\" has no attribute \"colour\" (known: n:int,"},
        {"'where':[{},{'$or':[{},{'m':{'$in':[]}}]}]",
         "where[1]: table \"t\" has no attribute \"m\""},
        {"'where':{'n':'3'}", "\"n\" has the type int, so $eq needs a number, not \"3\""},
        {"'where':{'ss':{'$nin':['a',1]}}",
         "\"ss\" has the type string_set, so $nin needs a string"},
        {"'where':{'s':{'$gt':'a'}}", "\"s\" has the type string, but $gt needs an int or a float"},
        {"'where':{'ns':{'$lte':1}}", "\"ns\" has the type int_set, but $lte needs"},
        {"'where':{'n':{'$like':1}}", "where.n.$like is an unknown operator"},
        {"'where':{'$or':[{'$gt':1}]}", "where.$or[0].$gt is an unknown operator"},
        {"'where':{'n':true}", "where.n must be a number or a string, not true"},
        {"'where':{'n':null}", "where.n must be a number or a string, not nil"},
        {"'where':{'ns':[1]}", "where.ns must be a number or a string, not an array of 1"},
        {"'where':[{'n':{'$in':[1,[]]}},{}]", "where[0].n.$in[1] must be a number or a string"},
        {"'where':{'n':{'$in':1}}", "where.n.$in must be an array"},
        {"'where':{'n':{'$exists':1}}", "where.n.$exists must be true or false"},
        {"'where':{'n':{}}", "where.n needs an operator"},
        {"'where':{'$and':{}}", "where.$and must be an array of conditions"},
        {"'where':{'$not':[]}", "where.$not must be a map"},
        {"'where':'n > 1'", "where must be a condition"},
        {"'where':[]", "where is an array of 0, but needs 2"},
        {"'where':[{},{}],'query_offsets':[0,2]", "where is an array of 2, but needs 1"},
        {"'boost':{'attribute':'s','weight':1}", "boost: attribute \"s\" has the type string"},
        {"'boost':{'attribute':'m','weight':0}", "boost: table \"t\" has no attribute \"m\""},
        {"'boost':{'attribute':'n'}", "boost.weight is required"},
        {"'group':{'attribute':'ns','limit':1}", "group: attribute \"ns\" has the type int_set"},
        {"'group':{'attribute':'n','limit':0}", "group: limit is 0"},
        {"'query_offsets':[]", "query_offsets is empty"},
        {"'query_offsets':[0,1]",
         "query_offsets[1] is 1, but the last entry must be the number of vectors, 2"},
        {"'query_offsets':[0,3,2]", "query_offsets[2] is 2, but must not fall"},
        {"'query_offsets':[0,2],'exclude':{'ids':[1],'offsets':[0,1,1]}",
         "exclude.offsets has 3 entries, but needs 2"},
    };
    open_table();
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        expect_refusal(request_with(REQUEST_TOPK, "'k':3,'queries':[[1],[2]],", cases[i][0]),
                       STATUS_BAD_REQUEST, cases[i][1]);
    expect_refusal(request_with(REQUEST_SCAN, "'where':", "[{}]"), STATUS_BAD_REQUEST,
                   "one condition");
    struct request *search =
        request_with(REQUEST_TOPK, "'k':3,'queries':[[1],[2],[3]],",
                     "'query_offsets':[0,1,3],'boost':{'attribute':'n','weight':1}");
    ((double *)search->args.topk.queries.data)[2] = NAN;
    fixture_refused(search, STATUS_BAD_REQUEST, "queries[2][0] is NaN");
    search->args.topk.boost.weight = INFINITY;
    fixture_refused(search, STATUS_BAD_REQUEST, "boost: weight is inf");
}
END_TEST

/* `before` and `after`, so many times each, around `middle`; and all that inside `head` and `tail`.
 */
static const char *repeated(const char *head, const char *before, size_t count, const char *middle,
                            const char *after, const char *tail)
{
    char *text = fixture_alloc(count * (strlen(before) + strlen(after)) + 256, 1);
    char *end = stpcpy(text, head);
    for (size_t i = 0; i < count; i++)
        end = stpcpy(end, before);
    end = stpcpy(end, middle);
    for (size_t i = 0; i < count; i++)
        end = stpcpy(end, after);
    stpcpy(end, tail);
    return text;
}

/* Each is tried at its limit, and with _i past it. */
START_TEST(the_limits_are_served_and_no_more)
{
    const char *cases[][2] = {
        {repeated("", "{'$or':[", LIMIT_WHERE_DEPTH + _i, "{'n':{'$in':[2]}}", "]}", ""),
         "limit of 12 levels"},
        {repeated("{'$or':[", "{'n':-7},", LIMIT_WHERE_TESTS - 1 + _i, "{'n':2}", "", "]}"),
         "limit of 1024 comparisons"},
    };
    open_table();
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        if (_i == 0)
            expect_kinds(cases[i][0], "2");
        else
            expect_refusal(search_where(cases[i][0]), STATUS_TOO_LARGE, cases[i][1]);
    }
    const size_t vectors = LIMIT_QUERY_VECTORS + _i;
    char offsets[64];
    snprintf(offsets, sizeof offsets, "],'k':1,'query_offsets':[0,1,%zu]", 1 + vectors);
    struct request *search = request_with(
        REQUEST_TOPK, repeated("'queries':[", "[1],", vectors, "[5]", "", ""), offsets);
    run_json(REQUEST_UPDATE, "{'table':'t','ids':[9],'values':[[2]]}");
    if (_i == 1) {
        expect_refusal(search, STATUS_TOO_LARGE, "query 1 1025 vectors, but the limit is 1024");
        return;
    }
    FIXTURE_OK(search);
    ck_assert(tensor_real(&search->result.topk.scores, 0) == 2 &&
              tensor_real(&search->result.topk.scores, 1) == 10);
}
END_TEST

/* Row r has the 100 even numbers from 2 r on. */
static void open_long_sets(void)
{
    json_t *ids = json_array();
    json_t *sets = json_array();
    for (int row = 0; row < ROWS; row++) {
        json_t *set = json_array();
        for (int member = 2 * row; member < 2 * (row + 100); member += 2)
            json_array_append_new(set, json_integer(member));
        json_array_append_new(sets, set);
        json_array_append_new(ids, json_integer(row));
    }
    run_json(REQUEST_CREATE, "{'table':'t','dim':1,'rows':72,'attributes':{'ns':'int_set'}}");
    FIXTURE_OK(json_request_of(REQUEST_UPDATE, json_pack("{ss so s{so}}", "table", "t", "ids", ids,
                                                         "attributes", "ns", sets)));
}

START_TEST(a_member_is_found_anywhere_in_a_long_set)
{
    open_long_sets();
    for (int key = -1; key < 2 * (ROWS + 100); key++) {
        char condition[64];
        snprintf(condition, sizeof condition, "{'ns':{'$in':[-5,%d,999]}}", key);
        struct request *scan = request_with(REQUEST_SCAN, "'where':", condition);
        FIXTURE_OK(scan);
        uint64_t found = 0;
        for (int row = 0; row < ROWS; row++)
            if (key % 2 == 0 && key >= 2 * row && key < 2 * (row + 100))
                ck_assert_int_eq(tensor_integer(&scan->result.scan.ids, found++), row);
        ck_assert_uint_eq(scan->result.scan.ids.shape[0], found);
    }
}
END_TEST

/* Writes wait for a page, so it ends early where each row takes many lookups. */
START_TEST(long_lists_against_long_sets_count_for_their_work)
{
    open_long_sets();
    const char *test = repeated("{'ns':{'$in':[", "-1,", _i ? 99 : 0, "-2", "", "]}},");
    struct request *scan =
        request_with(REQUEST_SCAN, "'where':", repeated("{'$or':[", test, 999, "{}", "", "]}"));
    FIXTURE_OK(scan);
    ck_assert_uint_eq(scan->result.scan.ids.shape[0], _i ? 11 : ROWS);
    ck_assert_int_eq(scan->result.scan.cursor[0] != '\0', _i);
}
END_TEST

START_TEST(a_table_without_rows_or_values_matches_nothing)
{
    const char *const all =
        "'where':{'$or':[{'s':'a'},{'ss':'a'},{'n':{'$lt':1}}]},"
        "'boost':{'attribute':'n','weight':1},'group':{'attribute':'s','limit':1}";
    run_json(REQUEST_CREATE, "{'table':'t','dim':1,'keys':'sparse','attributes':{'n':'int','s':'"
                             "string','ss':'string_set'}}");
    for (int round = 0; round < 2; round++) {
        struct request *search = request_with(REQUEST_TOPK, "'k':3,'queries':[1],", all);
        FIXTURE_OK(search);
        ck_assert_int_eq(topk_count_at(search->result.topk, 0), 0);
        run_json(REQUEST_UPDATE, "{'table':'t','ids':[9],'values':[[2]]}");
    }
}
END_TEST

SUITE(topk_where)
{
    topk_add_fixtures(tests);
    json_request_add_fixture(tests);
    tcase_add_test(tests, comparisons_are_exact);
    tcase_add_test(tests, faults_are_refused_by_name);
    tcase_add_loop_test(tests, the_limits_are_served_and_no_more, 0, 2);
    tcase_add_test(tests, a_member_is_found_anywhere_in_a_long_set);
    tcase_add_loop_test(tests, long_lists_against_long_sets_count_for_their_work, 0, 2);
    tcase_add_test(tests, a_table_without_rows_or_values_matches_nothing);
}
