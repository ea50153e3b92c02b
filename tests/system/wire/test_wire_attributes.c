/* Attributes on the wire: declaring, writing and reading them, and what is refused. */
#include <stdlib.h>
#include <string.h>

#include "protocol/schema.h"
#include "tests/support/daemon/served.h"
#include "tests/support/suite.h"

#define SCHEMA "{'n':'int','price':'float','brand':'string','sizes':'int_set','lands':'string_set'}"
#define FIRST_VALUES                                                                               \
    "{'n':[-9223372036854775808,0],'price':[2.5,null],'brand':['','b'],"                           \
    "'sizes':[[-1,3],[]],'lands':[['at','de'],null]}"

static void create_shop(void)
{
    wire_call(&served, "create", "{'table':'s','dim':1,'keys':'sparse','attributes':" SCHEMA "}");
    wire_call(&served, "update",
              "{'table':'s','ids':[1,2],'values':[[1],[2]],'attributes':" FIRST_VALUES "}");
}

static json_t *update(const char *ids, const char *attributes)
{
    return wire_call(&served, "update",
                     wire_format("{'table':'s','ids':%s,'attributes':%s}", ids, attributes));
}

static void expect(const char *ids, const char *attributes)
{
    wire_expect(&served, "get", wire_format("{'table':'s','ids':%s}", ids),
                wire_format("{'attributes':%s}", attributes));
}

START_TEST(a_write_changes_only_what_it_names)
{
    create_shop();
    wire_expect(&served, "tables", "{}", "{'tables':{'s':{'attributes':" SCHEMA "}}}");
    ck_assert_ptr_null(wire_find(wire_call(&served, "tables", "{}"), "tables.t.attributes"));
    wire_call(&served, "update", "{'table':'s','ids':[1,3],'values':[[7],[8]],'op':'add'}");
    expect("[1,2]", FIRST_VALUES);
    expect("[3,4]", "{'n':[null,null],'brand':[null,null],'sizes':[null,null]}");

    wire_match(update("[2,9,1,2]", "{'price':[1,2,null,4],'lands':[['x'],[],[],['z','b','z']]}"),
               "{'missing':1}");
    expect("[1,2,9]", "{'price':[null,4,null],'lands':[[],['b','z'],null],'brand':['','b',null]}");
    update("[1,2]", "{'brand':[null,null],'lands':[[],null],'sizes':[[5,-5,5],null]}");
    expect("[1,2]", "{'brand':[null,null],'lands':[[],null],'sizes':[[-5,5],null]}");
    wire_expect(&served, "lookup", "{'features':[{'table':'s','ids':[1,2]}]}",
                "{'outputs':[{'data':[8,2]}]}");
}
END_TEST

START_TEST(a_deleted_row_comes_back_without_attributes)
{
    wire_call(&served, "create",
              wire_format("{'table':'s','dim':1,%s,'attributes':" SCHEMA "}",
                          _i ? "'rows':4,'cache_rows':2" : "'keys':'sparse'"));
    wire_call(&served, "update",
              "{'table':'s','ids':[1,2],'values':[[1],[2]],'attributes':" FIRST_VALUES "}");
    wire_call(&served, "delete", "{'table':'s','ids':[1]}");
    wire_match(update("[1]", "{'n':[5]}"), "{'missing':1}");
    wire_call(&served, "update", "{'table':'s','ids':[1],'values':[[1]]}");
    expect("[1,2]", "{'n':[null,0],'price':[null,null],'brand':[null,'b'],'sizes':[null,[]],"
                    "'lands':[null,null]}");
}
END_TEST

START_TEST(a_wrong_value_is_refused_by_name_and_changes_nothing)
{
    static const char *const cases[][2] = {
        {"'colour':[1,2]", "attributes.colour is no attribute of table \"s\" (known: n:int,"},
        {"'$key':['a','b']", "attributes.$key is no attribute"},
        {"'n':[1]", "attributes.n has 1 values, but there are 2 ids"},
        {"'n':[1,2.5]",
         "attributes.n has numbers that are not 64-bit integers, but its type is int"},
        {"'n':['1','2']", "attributes.n has strings, but its type is int"},
        {"'n':[1,true]", "attributes.n[1] must be nil or a number"},
        {"'n':7", "attributes.n must be a tensor, or an array"},
        {"'n':null", "attributes.n must be a tensor, or an array"},
        {"'price':[1,1e300]", "attributes.price[1] is 1e+300, which its type, float, cannot hold"},
        {"'price':[[1],[2]]", "attributes.price has arrays of integers, but its type is float"},
        {"'sizes':[1,2]", "attributes.sizes has integers, but its type is int_set"},
        {"'sizes':[['a'],[]]", "attributes.sizes has arrays of strings, but its type is int_set"},
        {"'sizes':[[1],[2,0.5]]", "attributes.sizes[1][1] must be a 64-bit integer"},
        {"'lands':['de','at']", "attributes.lands has strings, but its type is string_set"},
        {"'lands':[['de',null],[]]", "attributes.lands[0][1] must be a string"},
        {"'lands':[['de'],'at']", "attributes.lands[1] must be nil or an array"},
    };
    create_shop();
    const long long version = wire_integer(wire_call(&served, "tables", "{}"), "tables.s.version");
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        wire_refused(&served, "update",
                     wire_format("{'table':'s','ids':[1,2],'values':[[5],[5]],"
                                 "'attributes':{'brand':['x','y'],%s}}",
                                 cases[i][0]),
                     "bad_request", cases[i][1]);
    wire_refused(&served, "update", "{'table':'s','ids':[1],'attributes':{}}", "bad_request",
                 "update needs values, tags or attributes");
    wire_refused(&served, "update", "{'table':'t','ids':[1],'attributes':{'n':[1]}}", "bad_request",
                 "(known: none)");
    expect("[1,2]", FIRST_VALUES);
    ck_assert_int_eq(wire_integer(wire_call(&served, "tables", "{}"), "tables.s.version"), version);
}
END_TEST

static char *repeated(const char *start, const char *item, size_t count, const char *end)
{
    char *text = malloc(strlen(start) + count * strlen(item) + strlen(end) + 1);
    char *at = stpcpy(text, start);
    while (count-- > 0)
        at = stpcpy(at, item);
    stpcpy(at, end);
    return text;
}

START_TEST(strings_and_sets_are_taken_up_to_their_limits)
{
    create_shop();
    for (size_t beyond = 0; beyond < 2; beyond++) {
        char *const requests[] = {repeated("{'table':'s','ids':[1],'attributes':{'brand':['", "x",
                                           LIMIT_STRING_BYTES + beyond, "']}}"),
                                  repeated("{'table':'s','ids':[1],'attributes':{'sizes':[[", "7,",
                                           LIMIT_SET_MEMBERS - 1 + beyond, "7]]}}")};
        for (size_t i = 0; i < 2; i++) {
            if (beyond)
                wire_refused(&served, "update", requests[i], "too_large", "the limit is 65535");
            else
                wire_call(&served, "update", requests[i]);
            free(requests[i]);
        }
    }
    const json_t *got = wire_call(&served, "get", "{'table':'s','ids':[1]}");
    wire_match(got, "{'attributes':{'sizes':[[7]]}}");
    ck_assert_uint_eq(json_string_length(wire_find(got, "attributes.brand.0")), LIMIT_STRING_BYTES);
}
END_TEST

static const char *create_with(const char *attributes)
{
    return wire_format("{'table':'s','dim':1,'rows':1,'attributes':%s}", attributes);
}

START_TEST(a_wrong_schema_is_refused)
{
    wire_refused(&served, "create", create_with("{'a':'text'}"), "bad_request",
                 "attribute \"a\" has type \"text\", but must have int, float, string, int_set or");
    wire_refused(&served, "create", create_with("{'$or':'int'}"), "bad_request",
                 "\"$or\" cannot name an attribute");
    wire_refused(&served, "create", create_with("{'a:int,b':'int'}"), "bad_request", "cannot name");
    wire_refused(&served, "create", create_with("{'a':1}"), "bad_request", "names to types");
    wire_refused(&served, "create", create_with("['a']"), "bad_request", "names to types");
    char schema[1024] = "{";
    char *end = schema + 1;
    for (int i = 0; i < LIMIT_ATTRIBUTES; i++)
        end += sprintf(end, "'a%d':'int',", i);
    sprintf(end, "'z':'int'}");
    wire_refused(&served, "create", create_with(schema), "too_large", "at most 64 attributes");
    sprintf(end - 1, "}");
    wire_call(&served, "create", create_with(schema));
    update("[0]", "{'a63':[63]}");
    expect("[0]", "{'a0':[null],'a63':[63]}");
}
END_TEST

SUITE(wire_attributes)
{
    served_add_fixtures(tests);
    tcase_add_test(tests, a_write_changes_only_what_it_names);
    tcase_add_loop_test(tests, a_deleted_row_comes_back_without_attributes, 0, 2);
    tcase_add_test(tests, a_wrong_value_is_refused_by_name_and_changes_nothing);
    tcase_add_test(tests, strings_and_sets_are_taken_up_to_their_limits);
    tcase_add_test(tests, a_wrong_schema_is_refused);
}
