/* What releases left in their state directories. tests/samples/README.md says what each sample
 * holds. The files were written once, and must never be made again. */
#include <string.h>
#include <unistd.h>

#include "tests/support/daemon/subject.h"

static void start(void)
{
    subject_start("sample/state", "--config", files_path("sample/hotrow.conf"));
}

START_TEST(the_sample_of_format_1_opens)
{
    files_copy(suite_program_path("samples/format-1"), "sample");
    start();
    ck_assert_str_eq(files_read(files_path("sample/state/format"), &(size_t){0}),
                     "hotrow state 2\n");
    if (_i) { /* It is whole after its upgrade too. */
        subject_crash();
        start();
    }
    ck_assert_ptr_null(strstr(daemon_log(&subject), "set aside"));
    subject_expect_rows("items", "[0,1,2,3]", "[1,2,30,40,0,0,7.5,8.5]", 5);
    wire_expect(&subject_wire, "topk", "{'table':'items','k':2,'queries':[1,0],'filter':{'all':4}}",
                "{'ids':{'data':[1,-1]}}");
    subject_expect_rows("users/v1", "[-2,9223372036854775807,5,6]", "[0,255,10,20,10,20,3,258]", 4);
    wire_expect(&subject_wire, "topk",
                "{'table':'users/v1','k':2,'queries':[1,0],'filter':{'all':1}}",
                "{'ids':{'data':[-2,-1]}}");
    subject_expect_rows("words", "[0,1]", "[1.5,2,-8,0.25]", 2);
    wire_expect(&subject_wire, "labels", "{'table':'words','names':['dog','cat']}",
                "{'ids':{'data':[1,0]}}");
    subject_expect_rows("packed", "[7,-9,4]", "[0,15,3,-1,29,5,2,17,10]", 2);
    subject_expect_rows("logged", "[0,1]", "[0,0,0,1.5,-2,3]", 2);
    wire_expect(
        &subject_wire, "tables", "{}",
        "{'tables':{'users/v1':{'rows':3,'keys':'sparse','row_type':'int8','policy':'lfu',"
        "'cache_rows':16},'logged':{'row_type':'bfloat16','generation':1798220628035055}}}");
    wire_expect(&subject_wire, "stats", "{}", "{'tables':{'users/v1':{'hits':3,'misses':0}}}");
    wire_expect(&subject_wire, "create", "{'table':'gone','dim':1,'rows':1}", "{'version':3}");
    wire_call(&subject_wire, "load", "{'table':'copy','path':'sample/snapshot.safetensors'}");
    subject_expect_rows("copy", "[0,1,2,3]", "[1,2,30,40,0,0,7,8]", 3);
}
END_TEST

START_TEST(the_sample_of_format_2_opens)
{
    const char *left_over = files_path("sample/state/checkpoints/d6ec2648f3842fdd.safetensors");
    files_copy(suite_program_path("samples/format-2"), "sample");
    ck_assert_int_eq(access(left_over, F_OK), 0);
    start();
    subject_expect_rows("items", "[0,1,2]", "[1,2,30,40,5,6]", 2);
    subject_expect_rows("refused", "[0,1]", "[7,9]", 2);
    subject_expect_rows("renamed", "[-5,9]", "[1,2,5,6]", 4);
    subject_expect_rows("uploaded", "[0,1]", "[1.5,2.5]", 6);
    subject_expect_rows("stored", "[0,1,2]", "[1,2,3,4,5,6]", 3);
    subject_expect_rows("gapped", "[-7,8,9,11]", "[1,0,3,4]", 4);
    char zeros[2 * 1023 + 1] = "";
    for (size_t at = 0; at + 1 < sizeof zeros; at++)
        zeros[at] = at % 2 ? '0' : ',';
    wire_expect(&subject_wire, "topk",
                wire_format("{'table':'large','k':3,'queries':[1%s]}", zeros),
                "{'ids':{'data':[259,257,256]},'scores':{'data':[259,257,256]}}");
    wire_expect(&subject_wire, "topk",
                wire_format("{'table':'large','k':3,'queries':[1%s],'filter':{'all':4}}", zeros),
                "{'ids':{'data':[255,254,253]}}");
    wire_refused(&subject_wire, "drop", "{'table':'gone'}", "not_found", "gone");
    while (access(left_over, F_OK) == 0)
        usleep(1000);
    ck_assert_int_ne(access(files_path("sample/state/set-aside"), F_OK), 0);
}
END_TEST

static void start_with_columns(void)
{
    files_copy(suite_program_path("samples/format-2-columns"), "sample");
    start();
}

static void expect_first_goods(const char *table)
{
    wire_expect(&subject_wire, "get", wire_format("{'table':'%s','ids':['hat','café']}", table),
                "{'attributes':{'stock':[-7,null],'price':[1.5,2.5],'brand':['acme',null],"
                "'sizes':[[38,40],[]],'lands':[['de','fr'],null]}}");
}

START_TEST(stored_keys_attributes_and_positions_open)
{
    start_with_columns();
    subject_expect_rows("shop", "['hat','café','old','cap']", "[1,2,3,4,0,0,7,8]", 4);
    expect_first_goods("shop");
    wire_expect(&subject_wire, "get", "{'table':'shop','ids':['cap']}",
                "{'attributes':{'stock':[9],'price':[0.25],'brand':['new'],'sizes':[[1]],"
                "'lands':[['es']]}}");
    wire_expect(&subject_wire, "tables", "{}",
                "{'tables':{'shop':{'options':{'search_copy':'int8'},"
                "'positions':{'feed':4,'sweeper':1}}}}");
}
END_TEST

START_TEST(a_snapshot_with_them_loads)
{
    start_with_columns();
    wire_call(&subject_wire, "load", "{'table':'copy','path':'sample/snapshot.safetensors'}");
    subject_expect_rows("copy", "['hat','café','old']", "[1,2,3,4,5,6]", 1);
    expect_first_goods("copy");
    wire_expect(&subject_wire, "tables", "{}", "{'tables':{'copy':{'positions':{'feed':3}}}}");
}
END_TEST

START_TEST(stored_write_times_keep_their_order)
{
    start_with_columns();
    subject_expect_rows("recent", "[10,20,30,40]", "[10,21,0,40]", 6);
    wire_call(&subject_wire, "update", "{'table':'recent','ids':[50],'values':[[50]]}");
    wire_expect(&subject_wire, "get", "{'table':'recent','ids':[10,20,40,50]}",
                "{'found':[false,true,true,true]}");
}
END_TEST

START_TEST(a_row_that_went_under_a_lower_limit_stays_away)
{
    start_with_columns();
    subject_expect_rows("bounded", "[7,8,9]", "[0,8,9]", 3);
}
END_TEST

START_TEST(stored_keys_on_disk_open)
{
    start_with_columns();
    subject_expect_rows("names", "['a','b','c','d']", "[1,0,3,4]", 4);
}
END_TEST

START_TEST(a_stored_merge_of_two_tables_opens)
{
    start_with_columns();
    subject_expect_rows("m/small", "[0,1]", "[448,-1.5,0.5,448]", 3);
    subject_expect_rows("m/users", "[1,2,3]", "[0,2,3]", 3);
    wire_expect(&subject_wire, "tables", "{}",
                "{'tables':{'m/small':{'row_type':'float8','positions':{'trainer':12}},"
                "'m/users':{'positions':{'trainer':12}}}}");
}
END_TEST

SUITE(state_samples)
{
    subject_add_fixtures(tests);
    tcase_add_loop_test(tests, the_sample_of_format_1_opens, 0, 2);
    tcase_add_test(tests, the_sample_of_format_2_opens);
    tcase_add_test(tests, stored_keys_attributes_and_positions_open);
    tcase_add_test(tests, a_snapshot_with_them_loads);
    tcase_add_test(tests, stored_write_times_keep_their_order);
    tcase_add_test(tests, a_row_that_went_under_a_lower_limit_stays_away);
    tcase_add_test(tests, stored_keys_on_disk_open);
    tcase_add_test(tests, a_stored_merge_of_two_tables_opens);
}
