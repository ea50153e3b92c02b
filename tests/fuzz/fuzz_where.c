/* The input is the value of `where`. What the decoder accepts is compiled for a small table, and
 * must then pass the same rows in the vectorised pass as one by one. */
#include "daemon/engine/context.h"
#include "daemon/engine/where/where.h"
#include "daemon/server/rpc/method.h"
#include "kernels/cpu/where/where.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/mutate.h"
#include "tests/support/daemon/wire_json.h"

enum {
    ROWS = 40,
};

static struct engine *engine;
static struct table *table;
static msgpack_zone zone;

static void run(enum request_kind kind, const struct argument *arguments, const char *text)
{
    struct pack pack = {0};
    struct arena arena = {0};
    struct request request = {.kind = kind};
    msgpack_object map;
    wire_json_pack(&pack, text);
    ck_assert(unpack_message(pack.own, pack.own_bytes, &zone, &map));
    ASSERT_OK(arguments_decode(arguments, &map, &request.args, &arena,
                               &(struct ranges){.arena = &arena}, &request.status),
              &request.status);
    ASSERT_OK(engine_run(engine, &request), &request.status);
    arena_clear(&request.arena);
    arena_clear(&arena);
    pack_free(&pack);
}

void fuzz_start(void)
{
    static const char *const seeds[] = {
        "{'x':{'$gte':20,'$lt':35.5},'n':{'$in':[3,17,1,2,5]},'ss':'de'}",
        "[{'$or':[{'s':{'$ne':'a'}},{'$not':{'ns':{'$nin':[1,-9]}}}]},null,{}]",
        "{'$and':[{'n':{'$gt':-1e300,'$lte':9223372036854775807}},{'x':{'$not':{'$eq':0}}}]}",
        "{'ss':{'$exists':false},'x':{'$in':[1,2,3,4,5,6,7,8,9]},'s':{'$in':['a','','b','c','d']}}",
    };
    for (size_t i = 0; i < sizeof seeds / sizeof *seeds; i++) {
        struct pack pack = {0};
        wire_json_pack(&pack, seeds[i]);
        fuzz_seed(pack.own, pack.own_bytes);
        pack_free(&pack);
    }
    struct status status;
    struct engine_config config = {.limits = limits_default()};
    ck_assert(msgpack_zone_init(&zone, MSGPACK_ZONE_CHUNK_SIZE));
    ASSERT_OK(backend_open(BACKEND_CPU, workers_open(1), &config.backend, &status), &status);
    ASSERT_OK(engine_open(&config, &engine, &status), &status);
    run(REQUEST_CREATE, create_arguments,
        "{'table':'t','dim':1,'rows':40,'attributes':{'n':'int','x':'float','s':'string',"
        "'ns':'int_set','ss':'string_set'}}");
    run(REQUEST_UPDATE, update_arguments,
        "{'table':'t','ids':[0,1,7,20,31,39],'attributes':{"
        "'n':[0,3,-1,9223372036854775807,-9223372036854775808,17],"
        "'x':[-0.0,1e-45,-1e-45,3e38,20,35.5],'s':['','a','b','c','d','a'],"
        "'ns':[[],[1],[1,2],[-9,0],[0],[1]],'ss':[['de'],[],['de','fr'],[''],['a'],['de']]}}");
    ASSERT_OK(store_find(engine_context(engine)->store, OWNER_PUBLIC, "t", (struct optional){0},
                         &table, &status),
              &status);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed)
{
    return seed % 2 ? LLVMFuzzerMutate(data, size, most) : mutate_value(data, size, most, seed);
}

static void check_program(const struct where_program *program)
{
    struct value_column columns[LIMIT_ATTRIBUTES];
    uint32_t passed[2];
    for (uint32_t i = 0; i < table->host.schema->count; i++)
        columns[i] = where_column(host_tier_attribute(&table->host, i), 0);
    ck_assert_uint_lt(program->start, WHERE_FIRST_TEST + program->test_count);
    for (uint32_t i = 0; i < program->test_count; i++)
        ck_assert_uint_lt(max_u64(program->tests[i].next.if_true, program->tests[i].next.if_false),
                          WHERE_FIRST_TEST + i);
    where_mark(program, columns, NULL, 0, ROWS, passed);
    for (uint64_t row = 0; row < ROWS; row++)
        if (bitmap_get(passed, row) != where_passes(program, columns, row))
            ck_abort_msg("the two ways differ on row %d", (int)row);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    msgpack_object value;
    struct arena arena = {0};
    struct where_args args;
    struct where where;
    struct status status;
    msgpack_zone_clear(&zone);
    if (!mutate_unpack(data, size, limits_default().nesting, &zone, &value))
        return 0;
    const struct reading reading = {.value = &value, .field = &args, .arena = &arena};
    if (argument_where(&reading, &status) != STATUS_OK ||
        where_compile(&args, table, table->host.dictionaries, &arena, &where, &status) != STATUS_OK)
        fuzz_check_failure(&status);
    else
        for (uint64_t i = 0; i < args.count; i++)
            check_program(&where.programs[i]);
    arena_clear(&arena);
    return 0;
}
