/* What the daemon makes of odd and malformed messages. None of this reaches a backend. */
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "protocol/limits.h"
#include "tests/support/daemon/served.h"

#define BYTES(literal) (literal), sizeof(literal) - 1

START_TEST(wrong_arguments_are_named_by_their_path)
{
#define IDS(value) "{'features':[{'table':'t','ids':[1]},{'table':'t','ids':" value "}]}"
    static const char *const cases[][3] = {
        {"hello", "{'x':1}", "x is an unknown argument (known: none)"},
        {"lookup", IDS("[1],'foo':1"), "features[1].foo is an unknown argument (known: table,"},
        {"lookup", IDS("[1],'pool':'min'"), "pool must be none, sum, mean or max, not \"min\""},
        {"lookup", IDS("[1],'tile':1"), "features[1].tile must be true or false, not 1"},
        {"lookup", IDS("null"), "features[1].ids is required"},
        {"lookup", IDS("7"), "features[1].ids must be a tensor or an array of numbers, not 7"},
        {"lookup", IDS("[1,'x']"), "features[1].ids[1] must be a number, not \"x\""},
        {"lookup", IDS("[[1],2]"), "features[1].ids[1] must be an array"},
        {"lookup", IDS("[[1],[2,3]]"), "ids[1] has 2 values, but the first row has 1"},
        {"lookup", IDS("[[[1]]]"), "features[1].ids[0][0] must be a number"},
        {"lookup", IDS("{'dtype':'int8','shape':[0],'data':''}"), "ids.dtype must be float32,"},
        {"lookup", IDS("{'dtype':'int64','data':[1]}"), "features[1].ids.shape is required"},
        {"lookup", IDS("{'dtype':'int64','shape':[],'data':[1]}"), "ids.shape must be"},
        {"lookup", IDS("{'dtype':'int64','shape':[1,1,1],'data':[1]}"), "ids.shape must be"},
        {"lookup", IDS("{'dtype':'int64','shape':[-1],'data':[1]}"), "ids.shape[0] must be"},
        {"lookup", IDS("{'dtype':'int64','shape':[2],'data':[1]}"), "ids.data has 8 bytes"},
        {"lookup", IDS("{'dtype':'int64','shape':[2147483648,1073741824],'data':[]}"),
         "ids.data has 0 bytes"},
        {"lookup", IDS("{'dtype':'int64','shape':[1],'data':1}"), "ids.data must be a bin"},
        {"lookup", IDS("{'dtype':'int64','shape':[1],'data':[1],'strides':[8]}"), "\"strides\""},
        {"lookup", "{'features':{}}", "features must be an array of maps, not a map"},
        {"lookup", "{'features':[3]}", "features[0] must be a map, not 3"},
        {"release", "{}", "ticket is required"},
        {"release", "{'ticket':-1}", "ticket must be an integer that is not negative, not -1"},
        {"drop", "{'table':5}", "table must be a string, not 5"},
        {"drop", "{'table':'t\\u0000x'}", "table must be a string without a NUL"},
        {"delete", "{'table':'t','ids':[1],'values':[[1,2]]}", "values is an unknown argument"},
        {"topk", "{'table':'t','k':1.5}", "k must be an integer, not the float 1.5"},
        {"topk", "{'table':'t','k':1,'filter':{'some':1}}", "filter.some is an unknown"},
        {"topk", "{'table':'t','k':1,'exclude':[1]}", "exclude must be a map"},
        {"topk", "{'table':'t','k':1,'candidates':{}}", "candidates.ids is required"},
        {"topk", "{'table':'t','k':1,'threshold':'x'}", "threshold must be a number"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        wire_refused(&served, cases[i][0], cases[i][1], "bad_request", cases[i][2]);
    wire_send_bytes(&served, BYTES("\x94\x00\x09\xa4"
                                   "drop\x91\x82\xa5table\xa1t\xa5table\xa1t"));
    wire_error(&served, 9, "bad_request", "table is given twice");
    wire_send_bytes(&served, BYTES("\x94\x00\x09\xa5hello\x91\x81\x07\x01"));
    wire_error(&served, 9, "bad_request", "7 is an unknown argument");
}
END_TEST

START_TEST(a_request_with_a_msgid_never_closes_the_connection)
{
    wire_refused(&served, "fly", "{}", "unknown_method", "\"fly\"");
    static const char *const cases[][2] = {
        {"[0,5,7,[]]", "the method must be a string"},
        {"[0,5,'hello',{}]", "parameters"},
        {"[0,5,'hello',[{},{}]]", "parameters"},
        {"[0,5,'hello',[3]]", "parameters"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        wire_send_json(&served, cases[i][0]);
        wire_error(&served, 5, "bad_request", cases[i][1]);
    }
    wire_call(&served, "hello", "{}");
}
END_TEST

START_TEST(lenient_forms_are_accepted)
{
    static const char *const hellos[] = {"[0,4294967295,'hello',[]]", "[0,4294967295,'hello',[[]]]",
                                         "[0,4294967295,'hello',[null]]",
                                         "[0,4294967295,'hello',[{'unknown':null}]]"};
    for (size_t i = 0; i < sizeof hellos / sizeof *hellos; i++) {
        wire_send_json(&served, hellos[i]);
        wire_match(wire_result(&served, UINT32_MAX), "{'protocol':1}");
    }
    /* Every string as a bin, padding as a uint64, and one byte at a time. */
    static const char message[] = "\x94\x00\x03\xc4\x06lookup\x91\x81\xc4\x08"
                                  "features\x91\x83\xc4\x05table\xc4\x01t\xc4\x04pool\xc0\xc4\x03"
                                  "ids\x92\x02\xcf\xff\xff\xff\xff\xff\xff\xff\xff";
    for (size_t i = 0; i < sizeof message - 1; i++) {
        wire_send_bytes(&served, message + i, 1);
        usleep(300);
    }
    wire_match(wire_result(&served, 3), "{'outputs':[{'data':[2,20,0,0]}]}");
}
END_TEST

START_TEST(notifications_are_carried_out_in_silence)
{
    wire_send_json(&served, "[2,'fly',[]]");
    wire_send_json(&served, "[2,'hello',[]]");
    wire_send_json(&served, "[2,'drop',[{'table':'absent'}]]");
    wire_send_json(&served, "[2,'create',[{'table':'u','dim':1,'rows':1}]]");
    wire_expect(&served, "tables", "{}", "{'tables':{'u':{'dim':1}}}");
    ck_assert_ptr_nonnull(strstr(daemon_log(&daemon_shared), "a notification of drop failed"));
}
END_TEST

START_TEST(an_error_that_quotes_any_bytes_is_valid_text)
{
    wire_send_bytes(&served, BYTES("\x94\x00\x01\xa4load\x91\x82\xa5table\xa1u\xa4path"
                                   "\xac\xc3\xa9\xff\x1b\xed\xa0\x80\xc0\xafx\xe2\x82"));
    wire_error(&served, 1, "not_found", "\xc3\xa9???????x??");
}
END_TEST

#define EIGHT_DEEP "\x91\x91\x91\x91\x91\x91\x91\x91"

START_TEST(bytes_that_are_no_message_get_an_error_and_then_the_end)
{
    static const struct {
        const char *bytes;
        size_t size;
        uint32_t msgid;
        const char *code;
        const char *words;
    } cases[] = {
        {BYTES("GET / HTTP/1.1\r\n\r\n"), 0, "bad_request", "[0, msgid, method, [args]]"},
        {BYTES("\x90"), 0, "bad_request", "an array of 0"},
        {BYTES("\x94\x01\x07\xc0\x80"), 0, "bad_request", "a message must be"},
        {BYTES("\x94\x00\xa1x\xa5hello\x90"), 0, "bad_request", "a message must be"},
        {BYTES("\x93\x00\x07\xa5hello"), 7, "bad_request", "an array of 3"},
        {BYTES("\xc1"), 0, "bad_request", "byte 0"},
        {BYTES("\x94\x00\xcd\x01\x00\xc1"), 256, "bad_request", "byte 5"},
        {BYTES("\xdd\xff\xff\xff\xff"), 0, "too_large", "268435456"},
        {BYTES("\x94\x00\x07\xa1x\xc6\xff\xff\xff\xff"), 7, "too_large", "268435456"},
        {BYTES("\x94\x00\x07\xa1x" EIGHT_DEEP EIGHT_DEEP EIGHT_DEEP EIGHT_DEEP), 7, "too_large",
         "nested more than 32"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct wire wire = wire_open(&daemon_shared);
        const uint32_t before =
            wire_send(&wire, "lookup", "{'features':[{'table':'t','ids':[1]}]}");
        wire_send_bytes(&wire, cases[i].bytes, cases[i].size);
        wire_send_json(&wire, "[2,'drop',[{'table':'t'}]]");
        wire_result(&wire, before);
        wire_error(&wire, cases[i].msgid, cases[i].code, cases[i].words);
        ck_assert_ptr_null(wire_receive(&wire));
        wire_close(&wire);
    }
}
END_TEST

START_TEST(a_stream_that_ends_inside_a_message_is_told_so)
{
    wire_send_bytes(&served, BYTES("\x94\x00\x07\xa5hel"));
    shutdown(served.socket, SHUT_WR);
    wire_error(&served, 7, "bad_request", "ends 7 bytes into a message");
    ck_assert_ptr_null(wire_receive(&served));
}
END_TEST

START_TEST(a_refused_client_may_finish_sending_but_not_stay)
{
    static const char filler[2 << 20];
    struct wire wire = wire_open(&daemon_shared);
    wire_send_bytes(&wire, BYTES("\x94\x00\x07\xa1x\xc6\x7f\xff\xff\xff"));
    wire_send_bytes(&wire, filler, sizeof filler);
    wire_error(&wire, 7, "too_large", "the limit is");
    wire_await_stats(&served, "{'connections':1}");
    wire_close(&wire);
}
END_TEST

START_TEST(too_many_values_or_features_are_refused_and_the_connection_stays)
{
    const uint64_t count = limits_default().ids + (1 << 16);
    char *zeros = calloc(count, 1);
    struct pack pack = {0};
    pack_request(&pack, 8, "select");
    pack_map(&pack, 1);
    pack_text(&pack, "scores");
    pack_array(&pack, count);
    wire_send_pack(&served, &pack);
    wire_send_bytes(&served, zeros, count);
    wire_error(&served, 8, "too_large", "{dtype, shape, data}");

    pack_request(&pack, 9, "lookup");
    pack_map(&pack, 1);
    pack_text(&pack, "features");
    pack_array(&pack, LIMIT_FEATURES + 1);
    wire_send_pack(&served, &pack);
    wire_send_bytes(&served, zeros, LIMIT_FEATURES + 1);
    wire_error(&served, 9, "too_large", "features has 4097 entries");
    free(zeros);
}
END_TEST

SUITE(wire_messages)
{
    served_add_fixtures(tests);
    tcase_add_test(tests, wrong_arguments_are_named_by_their_path);
    tcase_add_test(tests, a_request_with_a_msgid_never_closes_the_connection);
    tcase_add_test(tests, lenient_forms_are_accepted);
    tcase_add_test(tests, notifications_are_carried_out_in_silence);
    tcase_add_test(tests, an_error_that_quotes_any_bytes_is_valid_text);
    tcase_add_test(tests, bytes_that_are_no_message_get_an_error_and_then_the_end);
    tcase_add_test(tests, a_stream_that_ends_inside_a_message_is_told_so);
    tcase_add_test(tests, a_refused_client_may_finish_sending_but_not_stay);
    tcase_add_test(tests, too_many_values_or_features_are_refused_and_the_connection_stays);
}
