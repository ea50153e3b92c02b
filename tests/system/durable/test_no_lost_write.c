/* A daemon under default flags gets a seeded mixture of every kind of write, of swaps, renames,
 * reloads and kills. A plain model says what its tables must hold. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#include "tests/support/daemon/wire.h"
#include "tests/support/files.h"
#include "tests/support/random.h"

enum {
    IDS = 8,           /* that are written and checked */
    FILE_ROWS = 40000, /* so that a load takes a while */
    CONFIGURED = 0,
    DENSE_TABLES = 3,
    TABLES = 4, /* The last is sparse. */
};

static const char *const names[TABLES] = {"configured", "a", "b", "sparse"};
#define ALL_IDS "[0,1,2,3,4,5,6,7]"

struct row {
    int present;
    int value;
    int tag; /* 0 or 1 */
};

struct world {
    struct row rows[TABLES][IDS];
    int positions[TABLES]; /* 0 for none */
};

static struct daemon hotrowd;
static struct daemon reloader;
static struct wire writer;
static struct wire admin;
static uint64_t seed;
static struct world now;  /* what has been acknowledged */
static struct world next; /* the same, once the request that is under way has taken effect */
static int last_position;
static int carried; /* writes that the old table took during a swap */

static unsigned draw(unsigned below)
{
    return (unsigned)random_below(&seed, below);
}

/* Row i holds base + i, and has the tag i mod 2. */
static void write_file(const char *name, int base, unsigned table)
{
    static float values[FILE_ROWS];
    static int64_t ids[FILE_ROWS];
    static int64_t tags[FILE_ROWS];
    for (int i = 0; i < FILE_ROWS; i++) {
        values[i] = (float)(base + i);
        ids[i] = i;
        tags[i] = i % 2;
    }
    for (int i = 0; i < IDS; i++)
        next.rows[table][i] = (struct row){1, base + i, i % 2};
    next.positions[table] = 0;
    const struct files_tensor tensors[] = {{"rows", "F32", 2, {FILE_ROWS, 1}, .data = values},
                                           {"tags", "I64", 1, {FILE_ROWS}, .data = tags},
                                           {"ids", "I64", 1, {FILE_ROWS}, .data = ids}};
    ck_assert_int_eq(rename(files_write_safetensors("draft", tensors, table < DENSE_TABLES ? 2 : 3),
                            daemon_path(&hotrowd, name)),
                     0);
}

static void configure(const char *option)
{
    FILE *file = fopen(daemon_path(&hotrowd, "h.conf"), "we");
    ck_assert_ptr_nonnull(file);
    fprintf(file, "[table configured]\npath = configured\ntensor = rows\ntags_tensor = tags\n%s\n",
            option);
    ck_assert_int_eq(fclose(file), 0);
}

static void start(void)
{
    daemon_start(&hotrowd, DAEMON_FLAGS("--config", "h.conf"));
    writer = wire_open(&hotrowd);
    admin = wire_open(&hotrowd);
}

/* A search shows which rows exist with a tag, and its scores are their values. */
static struct world read_world(void)
{
    struct world world = {0};
    for (int search = 0; search < 2 * TABLES; search++) {
        const int tag = search % 2;
        const json_t *found =
            wire_call(&writer, "topk",
                      wire_format("{'table':'%s','k':%d,'queries':[1],'candidates':{'ids':" ALL_IDS
                                  "},'filter':{'%s':1}}",
                                  names[search / 2], IDS, tag ? "all" : "none"));
        for (int i = 0; i < wire_integer(found, "counts.data.0"); i++)
            world.rows[search / 2][wire_integer(found, wire_format("ids.data.%d", i))] =
                (struct row){1, (int)wire_number(found, wire_format("scores.data.%d", i)), tag};
    }
    const json_t *tables = wire_call(&writer, "tables", "{}");
    for (int table = 0; table < TABLES; table++)
        world.positions[table] = (int)json_integer_value(
            wire_find(tables, wire_format("tables.%s.positions.stream", names[table])));
    return world;
}

static void check(void)
{
    const struct world world = read_world();
    for (int i = 0; i < TABLES * IDS; i++) {
        const struct row *is = &world.rows[i / IDS][i % IDS];
        const struct row *must = &now.rows[i / IDS][i % IDS];
        ck_assert_msg(memcmp(is, must, sizeof *is) == 0, "%s[%d] is %d %d %d, not %d %d %d:\n%s",
                      names[i / IDS], i % IDS, is->present, is->value, is->tag, must->present,
                      must->value, must->tag, daemon_log(&hotrowd));
    }
    ck_assert_mem_eq(world.positions, now.positions, sizeof now.positions);
}

/* The request that was under way must be there whole, or not at all. */
static void kill_and_start(void)
{
    usleep(draw(3000));
    kill(hotrowd.pid, SIGKILL);
    ck_assert_int_eq(daemon_wait(&hotrowd), 128 + SIGKILL);
    wire_close(&writer);
    wire_close(&admin);
    start();
    const struct world world = read_world();
    if (memcmp(&world, &next, sizeof world) == 0)
        now = next;
    next = now;
}

enum write_kind {
    SET,
    ADD,
    TAG,
    DELETE,
    MERGE, /* sets the first id, and deletes the second */
    WRITE_KINDS
};

struct write {
    enum write_kind kind;
    unsigned table;
    unsigned ids[2];
    int number;
    int position; /* or 0 */
};

static void enter(struct world *world, struct write write)
{
    if (write.position > 0)
        world->positions[write.table] = write.position;
    for (int i = 0; i < 2; i++) {
        struct row *row = &world->rows[write.table][write.ids[i]];
        if (write.kind == DELETE || (write.kind == MERGE && i == 1))
            *row = (struct row){0};
        else if (write.kind == TAG)
            row->tag = row->present ? write.number % 2 : 0;
        else
            *row = (struct row){1, write.number + (write.kind == ADD ? row->value : 0), row->tag};
    }
}

static const char *write_delta(struct write write)
{
    const struct files_tensor tensors[] = {
        {"rows", "F32", 2, {1, 1}, .data = &(float){(float)write.number}},
        {"ids", "I64", 1, {1}, .data = &(int64_t){write.ids[0]}},
        {"deleted", "I64", 1, {1}, .data = &(int64_t){write.ids[1]}}};
    ck_assert_int_eq(
        rename(files_write_safetensors("draft", tensors, 3), daemon_path(&hotrowd, "delta")), 0);
    return "'path':'delta','merge':true";
}

static const char *arguments_of(struct write write)
{
    if (write.kind == MERGE)
        return write_delta(write);
    const int number = write.number;
    const char *rest = write.kind == DELETE ? ""
                       : write.kind == TAG  ? wire_format(",'tags':[%d,%d]", number % 2, number % 2)
                                            : wire_format(",'values':[[%d],[%d]],'op':'%s'", number,
                                                          number, write.kind == ADD ? "add" : "set");
    return wire_format("'ids':[%u,%u]%s", write.ids[0], write.ids[1], rest);
}

static struct write draw_write(unsigned table)
{
    struct write write = {draw(WRITE_KINDS),
                          table,
                          {draw(IDS), draw(IDS)},
                          (int)draw(100),
                          draw(2) ? ++last_position : 0};
    if (write.kind == MERGE && write.ids[0] == write.ids[1])
        write.ids[1] = (write.ids[1] + 1) % IDS;
    return write;
}

static uint32_t send_drawn(struct write write)
{
    const char *method = write.kind == MERGE ? "load" : write.kind == DELETE ? "delete" : "update";
    const char *place =
        write.position > 0 ? wire_format(",'source':'stream','position':%d", write.position) : "";
    return wire_send(
        &writer, method,
        wire_format("{'table':'%s',%s%s}", names[write.table], arguments_of(write), place));
}

static uint32_t send_write(unsigned table, struct write *write)
{
    *write = draw_write(table);
    enter(&next, *write);
    return send_drawn(*write);
}

/* Returns the version that the first one made. */
static long long write_some(unsigned table)
{
    long long first = 0;
    for (unsigned count = 1 + draw(6); count > 0; count--) {
        struct write write;
        const long long version =
            wire_integer(wire_result(&writer, send_write(table, &write)), "version");
        first = first ? first : version;
        enter(&now, write);
    }
    return first;
}

static void conclude(struct wire *wire, uint32_t msgid)
{
    if (draw(3) == 0) {
        kill_and_start();
        return;
    }
    wire_result(wire, msgid);
    now = next;
}

static long long generation_of(unsigned table)
{
    return wire_integer(wire_call(&writer, "tables", "{}"),
                        wire_format("tables.%s.generation", names[table]));
}

/* Until the daemon has begun to replace a table, or has finished. */
static void await_load(unsigned table, long long old_generation)
{
    while (!wire_find(wire_call(&writer, "stats", "{}"), wire_format("loads.%s", names[table])) &&
           generation_of(table) == old_generation)
        ;
}

static uint32_t send_load(unsigned table, const char *option)
{
    write_file("upload", (int)draw(1000), table);
    return wire_send(&admin, "load",
                     wire_format("{'table':'%s','path':'upload','tensor':'rows',"
                                 "'tags_tensor':'tags','%s':true%s}",
                                 names[table], option,
                                 table < DENSE_TABLES ? "" : ",'ids_tensor':'ids'"));
}

static void write_once(unsigned table)
{
    conclude(&writer, send_write(table, &(struct write){0}));
}

/* Whether or not it was stored before the kill. */
static void write_twice(unsigned table)
{
    struct write write = draw_write(table);
    write.position = ++last_position;
    enter(&next, write);
    conclude(&writer, send_drawn(write));
    const bool is_stored = now.positions[table] == write.position;
    wire_match(wire_result(&writer, send_drawn(write)),
               is_stored ? "{'applied':false}" : "{'applied':true}");
    if (!is_stored)
        enter(&now, write);
    next = now;
}

static void swap(unsigned table)
{
    const long long generation = generation_of(table);
    const uint32_t msgid = send_load(table, "replace");
    await_load(table, generation);
    const long long first = write_some(table);
    if (draw(3) == 0) {
        kill_and_start();
        return;
    }
    carried += first < wire_integer(wire_result(&admin, msgid), "version");
    now = next;
}

static void upload(unsigned table)
{
    wire_result(&admin, send_load(table, "temporary"));
    conclude(&admin, wire_send(&admin, "rename",
                               wire_format("{'tables':{'%s':'%s'},'replace':true}", names[table],
                                           names[table])));
}

static void rotate(unsigned table)
{
    (void)table;
    for (int i = 0; i < DENSE_TABLES; i++) {
        memcpy(next.rows[(i + 1) % DENSE_TABLES], now.rows[i], sizeof now.rows[i]);
        next.positions[(i + 1) % DENSE_TABLES] = now.positions[i];
    }
    conclude(&admin,
             wire_send(&admin, "rename", "{'tables':{'configured':'a','a':'b','b':'configured'}}"));
}

static void begin_reload(void)
{
    daemon_spawn(&reloader, DAEMON_FLAGS("--reload", wire_format("%d", hotrowd.pid)));
}

static void end_reload(void)
{
    ck_assert_msg(daemon_wait(&reloader) == 0, "%s", daemon_log(&hotrowd));
    now = next;
}

static void reload_another_file(unsigned table)
{
    static int base = 1000;
    (void)table;
    const long long generation = generation_of(CONFIGURED);
    write_file("configured", ++base, CONFIGURED);
    begin_reload();
    await_load(CONFIGURED, generation);
    write_some(CONFIGURED);
    end_reload();
}

static void reload_the_same_rows(unsigned table)
{
    const char *const options[] = {"", "row_type = float32", "cache_rows = 64", "policy = lru"};
    configure(options[draw(4)]);
    ck_assert_int_eq(utimes(daemon_path(&hotrowd, "configured"), NULL), 0);
    begin_reload();
    for (int i = 0; i < 4; i++)
        write_some(i == 0 ? table : CONFIGURED);
    end_reload();
}

START_TEST(no_acknowledged_write_is_lost)
{
    void (*const steps[])(unsigned table) = {
        write_once,          write_twice,         swap, swap, upload, rotate,
        reload_another_file, reload_the_same_rows};
    /* A daemon on a GPU takes a second to start. */
    const bool brief = suite_is_small() || strcmp(suite_backend_name(), "cuda") == 0;
    seed = 100;
    carried = 0;
    daemon_prepare(&hotrowd);
    hotrowd.default_flags = true;
    configure("");
    write_file("configured", 0, CONFIGURED);
    start();
    for (unsigned table = 1; table < TABLES; table++)
        wire_result(&admin, send_load(table, "replace"));
    now = next;
    for (int round = 0; round < (brief ? 40 : 200) || (carried == 0 && round < 1000); round++) {
        write_some(draw(TABLES));
        steps[draw(sizeof steps / sizeof *steps)](draw(TABLES));
        check();
    }
    kill_and_start();
    check();
    ck_assert_int_gt(carried, 0);
    wire_close(&writer);
    wire_close(&admin);
    daemon_stop(&hotrowd);
    daemon_stop(&reloader);
}
END_TEST

SUITE(no_lost_write)
{
    tcase_add_checked_fixture(tests, files_setup, files_teardown);
    tcase_add_test(tests, no_acknowledged_write_is_lost);
}
