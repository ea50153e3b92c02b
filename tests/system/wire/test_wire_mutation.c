/* Valid requests with seeded random damage: each gets a sound reply, and the daemon serves on. */
#include <string.h>
#include <sys/socket.h>

#include "tests/support/daemon/served.h"
#include "tests/support/random.h"

enum {
    MOST_BYTES = 1024,
};

/* No small change turns these names into "t", which the fixture wants to find untouched. */
static const char *const requests[] = {
    "[0,1,'lookup',[{'features':[{'table':'dense','ids':[1,2,3],'offsets':[0,1,3],'pool':'sum',"
    "'weights':[1,2,0.5]},{'table':'sparse','ids':{'dtype':'int32','shape':[1],'data':[4]},"
    "'tile':true}],'batch':2,'concat':true,'dtype':'float16','bounds':'error'}]]",
    "[0,1,'lookup',[{'features':[{'table':'dense','ids':[1,2,3],'lengths':[2,1],'pool':'max'},"
    "{'table':'sparse','ids':[7,0],'offsets':[0,1,2],'pool':'mean'}],'bounds':'ignore'}]]",
    "[0,1,'prefetch',[{'features':[{'table':'sparse','ids':[1,5,-1],'lengths':[1,2],"
    "'pool':'mean'},{'table':'dense','ids':[6]}],'lock':true}]]",
    "[0,1,'update',[{'table':'sparse','ids':[3,9],'op':'add','tags':[1,2],"
    "'values':{'dtype':'float32','shape':[2,2],'data':[1,2,3,4]}}]]",
    "[0,1,'update',[{'table':'dense','ids':[3,4],'values':[[1,2],[3,4.5]]}]]",
    "[0,1,'delete',[{'table':'sparse','ids':[9,2]}]]",
    "[0,1,'topk',[{'table':'dense','k':3,'queries':[[1,2],[0,1]],'metric':'l2','threshold':900,"
    "'exclude':{'ids':[1,2],'offsets':[0,1,2]},'filter':{'any':7,'none':8}}]]",
    "[0,1,'topk',[{'table':'sparse','k':2,'query_ids':[1,2],'query_table':'dense',"
    "'metric':'cosine','candidates':{'ids':[1,2,3],'offsets':[0,2,3]}}]]",
    "[0,1,'select',[{'scores':[1,5,2.5,4],'k':2,'offsets':[0,1,4],'largest':false}]]",
    "[0,1,'create',[{'table':'fresh','dim':3,'rows':5,'cache_rows':2,'fallback_id':1}]]",
    "[0,1,'drop',[{'table':'fresh'}]]",
    "[0,1,'load',[{'table':'fresh','path':'rows.npy','format':'npy','row_type':'int4'}]]",
};

/* Swapping one small integer for another keeps a message well-formed, so it reaches the engine. */
static size_t mutate(uint8_t *bytes, size_t size, uint64_t *seed)
{
    static const uint8_t values[] = {0, 1, 2, 3, 8, 100, 0xff, 0xfe, 0xc0, 0xc3, 0x90, 0x80, 0xa0};
    size_t at = random_below(seed, size);
    switch (random_below(seed, 8)) {
    case 0:
        bytes[at] ^= (uint8_t)(1U << random_below(seed, 8));
        return size;
    case 1:
        bytes[at] = (uint8_t)random_next(seed);
        return size;
    case 2:
        memmove(bytes + at, bytes + at + 1, size - at - 1);
        return size - 1;
    default:
        while (at + 1 < size && bytes[at] > 9)
            at++;
    }
    if (random_below(seed, 4) != 0) {
        bytes[at] = values[random_below(seed, sizeof values)];
        return size;
    }
    /* An integer from 2^47 on, or a negative one: too large for any table or result. */
    const uint64_t huge = __builtin_bswap64(UINT64_MAX >> random_below(seed, 17) ^ (*seed & 1));
    memmove(bytes + at + 1 + sizeof huge, bytes + at + 1, size - at - 1);
    bytes[at] = random_below(seed, 2) ? 0xcf : 0xd3;
    memcpy(bytes + at + 1, &huge, sizeof huge);
    return size + sizeof huge;
}

/* Sends the bytes on a connection of their own, and counts the replies that are results. */
static unsigned exchange(const uint8_t *bytes, size_t size, int round)
{
    struct wire wire = wire_open(&daemon_shared);
    wire_send_bytes(&wire, bytes, size);
    shutdown(wire.socket, SHUT_WR);
    unsigned results = 0;
    for (const json_t *reply; (reply = wire_receive(&wire));) {
        const json_t *error = json_array_get(reply, 2);
        const char *code = json_string_value(json_array_get(error, 0));
        if (json_is_null(error) && json_is_object(json_array_get(reply, 3)))
            results++;
        else if (!code || strcmp(code, "internal") == 0 || strcmp(code, "unavailable") == 0 ||
                 json_string_length(json_array_get(error, 1)) == 0)
            ck_abort_msg("round %d: %s", round, wire_json_show(reply));
    }
    wire_close(&wire);
    return results;
}

START_TEST(damaged_requests_harm_nothing)
{
    served_create("dense", "'rows':8,'placement':'resident'");
    served_create("sparse", "'keys':'sparse','cache_rows':4,'row_type':'int8'");
    files_write_table("rows.npy", 2, 2, (const float[]){1, 2, 3, 4});
    const int count = sizeof requests / sizeof *requests;
    const int rounds = suite_is_small() ? 300 : 4000;
    uint64_t seed = 2;
    int results = 0;
    for (int round = 0; round < rounds; round++) {
        uint8_t bytes[MOST_BYTES];
        struct pack pack = {0};
        wire_json_pack(&pack, requests[round % count]);
        size_t size = pack.own_bytes;
        memcpy(bytes, pack.own, size);
        pack_free(&pack);
        for (uint64_t changes = 1 + random_below(&seed, 2); round >= count && changes > 0;
             changes--)
            size = mutate(bytes, size, &seed);
        results += (int)exchange(bytes, size, round);
        if (round == count - 1)
            ck_assert_msg(results == count, "only %d undamaged requests succeed", results);
    }
    ck_assert_int_gt(results, rounds / 20);
    ck_assert_int_lt(results, rounds / 2);
}
END_TEST

SUITE(wire_mutation)
{
    served_add_fixtures(tests);
    tcase_add_test(tests, damaged_requests_harm_nothing);
}
