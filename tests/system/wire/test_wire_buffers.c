/* Shared buffers as a stock client sees them: the descriptor, and every way to misuse a range. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "protocol/scanner.h"
#include "tests/support/daemon/served.h"
#include "tests/support/suite.h"

#define BYTES 65536
#define IN(dtype, shape, offset)                                                                   \
    "{'dtype':'" dtype "','shape':[" shape "],'buffer':@,'offset':" offset "}"
#define OUT(offset) "'out':{'buffer':@,'offset':" offset "}"
#define LOOKUP(ids, rest) "{'features':[{'table':'t','ids':" ids "}]" rest "}"

/* The text with each @ replaced by the buffer's id, as from wire_format(). */
static const char *naming(const char *text, long long buffer)
{
    for (const char *at; (at = strchr(text, '@'));)
        text = wire_format("%.*s%lld%s", (int)(at - text), text, buffer, at + 1);
    return text;
}

/* Receives one byte, and returns the descriptor that came with it, or -1. */
static int receive_byte(void *byte, int flags)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr header = {.msg_iov = &(struct iovec){byte, 1},
                            .msg_iovlen = 1,
                            .msg_control = control,
                            .msg_controllen = sizeof control};
    ck_assert_int_eq(recvmsg(served.socket, &header, flags), 1);
    int descriptor = -1;
    if (CMSG_FIRSTHDR(&header))
        memcpy(&descriptor, CMSG_DATA(CMSG_FIRSTHDR(&header)), sizeof descriptor);
    return descriptor;
}

/* The descriptor is lost, as it is to any client that does not ask for it. */
static long long alloc_blind(struct wire *wire)
{
    return wire_integer(wire_call(wire, "alloc", "{'bytes':65536,'memory':'host'}"), "buffer");
}

START_TEST(a_host_buffer_is_a_sealed_file_of_zeros)
{
    const uint32_t msgid = wire_send(&served, "alloc", "{'bytes':65535}");
    const int descriptor = receive_byte(&(char){0}, MSG_PEEK);
    const json_t *result = wire_result(&served, msgid);
    const long long buffer = wire_integer(result, "buffer");
    wire_match(result, "{'bytes':65536,'memory':'host'}");
    ck_assert(ftruncate(descriptor, 0) != 0 && errno == EPERM);
    ck_assert(ftruncate(descriptor, 2L * BYTES) != 0 && errno == EPERM);
    ck_assert(fcntl(descriptor, F_ADD_SEALS, F_SEAL_FUTURE_WRITE) != 0 && errno == EPERM);
    float *data = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    ck_assert_ptr_ne(data, MAP_FAILED);
    static const char zeros[BYTES];
    ck_assert_mem_eq(data, zeros, BYTES);

    wire_expect(&served, "lookup", naming(LOOKUP("[3]", "," OUT("32")), buffer),
                naming("{'outputs':[" IN("float32", "1,2", "32") "]}", buffer));
    ck_assert(data[7] == 0 && data[8] == 3 && data[9] == 30 && data[10] == 0);
    wire_expect(&served, "stats", "{}", "{'buffers':1,'memory':{'host_buffer_bytes':65536}}");
    wire_call(&served, "free", wire_format("{'buffer':%lld}", buffer));
    wire_expect(&served, "stats", "{}", "{'buffers':0}");
    ck_assert(data[9] == 30);
    munmap(data, BYTES);
    close(descriptor);
    wire_await_stats(&served, "{'memory':{'host_buffer_bytes':0}}");
}
END_TEST

START_TEST(a_descriptor_comes_with_the_first_byte_of_its_reply)
{
    struct pack pack = {0};
    for (uint32_t msgid = 0; msgid < 6; msgid++) {
        pack_request(&pack, msgid, msgid % 2 ? "alloc" : "tables");
        wire_json_pack(&pack, msgid % 2 ? "{'bytes':1}" : "{}");
    }
    wire_send_pack(&served, &pack);
    for (uint32_t msgid = 0; msgid < 6; msgid++) {
        char reply[4096];
        struct scanner scanner = {0};
        size_t bytes = 0;
        do {
            const int descriptor = receive_byte(&reply[bytes++], 0);
            ck_assert_int_eq(descriptor >= 0, msgid % 2 == 1 && bytes == 1);
            if (descriptor >= 0)
                close(descriptor);
        } while (scanner_resume(&scanner, reply, bytes, sizeof reply, 16) == SCANNER_MORE);
    }
}
END_TEST

static const struct refusal {
    const char *method;
    const char *arguments; /* @ is a buffer of BYTES */
    const char *code;
    const char *words;
} refusals[] = {
    {"alloc", "{'bytes':0}", "bad_request", "bytes is 0"},
    {"alloc", "{'bytes':1,'memory':'disk'}", "bad_request", "memory must be host or gpu"},
    {"alloc", "{'bytes':9223372036854775807}", "too_large", "--max-buffer-bytes"},
    {"free", "{'buffer':0}", "not_found", "buffer is 0"},
    {"lookup", LOOKUP(IN("int64", "2", "65528"), ""), "out_of_bounds",
     "features[0].ids has 16 bytes from offset 65528"},
    {"lookup", LOOKUP(IN("int64", "0", "65544"), ""), "out_of_bounds", "ids.offset is 65544"},
    {"lookup", LOOKUP(IN("int64", "1", "4"), ""), "bad_request",
     "features[0].ids.offset is 4, but must be aligned to 8"},
    {"lookup", LOOKUP(IN("int64", "1", "-8"), ""), "bad_request", "ids.offset must be"},
    {"lookup", LOOKUP("{'dtype':'int64','shape':[1],'offset':0}", ""), "bad_request",
     "ids.buffer is required"},
    {"lookup", LOOKUP("{'dtype':'int64','shape':[1],'data':[1],'buffer':@}", ""), "bad_request",
     "ids has data, which excludes buffer"},
    {"select", "{'k':1,'scores':" IN("float32", "2147483648,2147483648", "0") "}", "out_of_bounds",
     "scores has 18446744073709551615 bytes"},
    {"lookup", LOOKUP("[1]", "," OUT("8")), "bad_request", "out.offset is 8"},
    {"lookup", LOOKUP("[1]", "," OUT("65552")), "out_of_bounds", "out.offset is 65552"},
    {"lookup", LOOKUP("[1,2,3]", "," OUT("65520")), "out_of_bounds", "out has 16 bytes"},
    {"lookup", LOOKUP("[1]", "," OUT("0,'bytes':4")), "out_of_bounds", "out has 4 bytes"},
    {"lookup", LOOKUP("[1]", "," OUT("16,'bytes':65536")), "out_of_bounds",
     "out has 65536 bytes from offset 16"},
    {"lookup", LOOKUP("[1]", ",'out':{'offset':0}"), "bad_request", "out.buffer is required"},
    {"lookup", LOOKUP(IN("int64", "4", "0"), "," OUT("0")), "bad_request",
     "overlaps features[0].ids"},
    {"lookup", LOOKUP(IN("int64", "4", "0"), "," OUT("16")), "bad_request",
     "overlaps features[0].ids"},
    {"lookup", LOOKUP(IN("int64", "4", "24"), "," OUT("0")), "bad_request",
     "overlaps features[0].ids, at offset 24"},
    {"lookup", LOOKUP(IN("int64", "1", "64"), "," OUT("0,'bytes':72")), "bad_request",
     "overlaps features[0].ids"},
    {"lookup",
     "{'features':[{'table':'t','ids':" IN("int64", "64", "0") "},{'table':'t','ids':" IN(
         "int64", "1", "8") "}]," OUT("256") "}",
     "bad_request", "overlaps features[0].ids"},
    {"lookup",
     "{'features':[{'table':'t','ids':[1,2,3]," OUT("0") "},{'table':'t','ids':[1]," OUT(
         "16") "}]}",
     "bad_request", "overlaps features[1].out"},
    {"lookup",
     "{'features':[{'table':'t','ids':[1]," OUT("0") "},{'table':'t','ids':[1]}]," OUT("0") "}",
     "bad_request", "overlaps"},
    {"lookup", "{'concat':true,'features':[{'table':'t','ids':[1]," OUT("0") "}]}", "bad_request",
     "features[0].out"},
    {"prefetch", "{'features':[{'table':'t','ids':[1]," OUT("0") "}]}", "bad_request",
     "features[0].out"},
    {"topk",
     "{'table':'t','k':1,'queries':[1,0],'exclude':{'ids':" IN("int64", "1",
                                                               "256") "}," OUT("0") "}",
     "bad_request", "overlaps exclude.ids"},
    {"select", "{'k':1,'scores':" IN("float32", "4", "512") "," OUT("0") "}", "bad_request",
     "overlaps scores"},
    {"update", "{'table':'t','ids':[1],'values':" IN("float32", "1,2", "65532") "}",
     "out_of_bounds", "values has 8 bytes"},
};

START_TEST(a_bad_range_is_refused_by_name)
{
    const long long buffer = alloc_blind(&served);
    for (size_t i = 0; i < sizeof refusals / sizeof *refusals; i++) {
        const struct refusal *refusal = &refusals[i];
        wire_refused(&served, refusal->method, naming(refusal->arguments, buffer), refusal->code,
                     refusal->words);
    }
}
END_TEST

START_TEST(ranges_may_touch)
{
    const char *const requests[] = {
        LOOKUP(IN("int64", "4", "0"), "," OUT("32")),
        LOOKUP(IN("int64", "4", "32"), "," OUT("0")),
        LOOKUP(IN("int64", "2", "65520"), "," OUT("65504,'bytes':16")),
        LOOKUP(IN("int64", "0", "65536"), "," OUT("65536")),
        "{'features':[{'table':'t','ids':[]," OUT("0") "},{'table':'t','ids':[1]," OUT("0") "}]}",
    };
    for (size_t i = 0; i < sizeof requests / sizeof *requests; i++)
        wire_call(&served, "lookup", naming(requests[i], alloc_blind(&served)));
}
END_TEST

START_TEST(a_buffer_belongs_to_its_connection)
{
    struct wire other = wire_open(&daemon_shared);
    const long long buffer = alloc_blind(&served);
    ck_assert_int_ne(alloc_blind(&other), buffer);
    wire_refused(&other, "lookup", naming(LOOKUP(IN("int64", "1", "0"), ""), buffer), "not_found",
                 "features[0].ids.buffer is ");
    wire_refused(&other, "lookup", naming(LOOKUP("[1]", "," OUT("0")), buffer), "not_found",
                 "out.buffer is ");
    wire_refused(&other, "free", wire_format("{'buffer':%lld}", buffer), "not_found", "buffer is ");
    wire_close(&other);
    wire_await_stats(&served, "{'buffers':1}");
}
END_TEST

START_TEST(free_waits_for_what_was_sent_before_it)
{
    const long long buffer = alloc_blind(&served);
    const char *lookup = naming(LOOKUP(IN("int32", "4096", "0"), "," OUT("16384")), buffer);
    const uint32_t before = wire_send(&served, "lookup", lookup);
    const uint32_t freeing = wire_send(&served, "free", wire_format("{'buffer':%lld}", buffer));
    const uint32_t after = wire_send(&served, "lookup", lookup);
    wire_result(&served, before);
    wire_result(&served, freeing);
    wire_error(&served, after, "not_found", "no such buffer");
}
END_TEST

START_TEST(a_client_may_leave_during_alloc)
{
    struct wire other = wire_open(&daemon_shared);
    wire_send_json(&other, "[2,'alloc',[{'bytes':1}]]");
    wire_expect(&other, "stats", "{}", "{'buffers':0}");
    for (int i = 0; i < 8; i++)
        wire_send(&other, "alloc", "{'bytes':4000000}");
    wire_close(&other);
    wire_await_stats(&served, "{'connections':1,'buffers':0,'memory':{'host_buffer_bytes':0}}");
}
END_TEST

SUITE(wire_buffers)
{
    served_add_fixtures(tests);
    tcase_add_test(tests, a_host_buffer_is_a_sealed_file_of_zeros);
    tcase_add_test(tests, a_descriptor_comes_with_the_first_byte_of_its_reply);
    tcase_add_test(tests, a_bad_range_is_refused_by_name);
    tcase_add_test(tests, ranges_may_touch);
    tcase_add_test(tests, a_buffer_belongs_to_its_connection);
    tcase_add_test(tests, free_waits_for_what_was_sent_before_it);
    tcase_add_test(tests, a_client_may_leave_during_alloc);
}
