/* The real daemon, with its state kept, in a cgroup of 512 MiB. Every request is served or refused;
 * the daemon is never killed, serves again afterwards, and restarts under the same cap.
 * HOTROW_TEST_CAP_MIB sets another cap, and HOTROW_TEST_MIXTURES runs more seeds. */
#include <glob.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/archives.h"
#include "tests/support/daemon/attached.h"
#include "tests/support/daemon/cgroup.h"
#include "tests/support/daemon/demand.h"
#include "tests/support/daemon/strain.h"
#include "tests/support/random.h"

#define MIB_ROWS DEMAND_ROWS_A_MIB

enum {
    MIXERS = 4,
    MIXER_STEPS = 24,
    MIXER_BLOCKS = 32, /* of 4 MiB, in each mixer's table */
    BLOCK_ROWS = 4 * MIB_ROWS,
    LARGE_HEADER_BYTES = 248,
};

static const struct demand_rows small_rows = {"small", 0, 8};

static char shared_folder[] = "/dev/shm/hotrow-test-XXXXXX";
static struct daemon capped;
static struct wire wire;
static unsigned ballast_count;

static uint64_t from_environment(const char *name, uint64_t otherwise)
{
    const char *text = getenv(name);
    return text ? strtoull(text, NULL, 10) : otherwise;
}

static uint64_t cap_bytes(void)
{
    return from_environment("HOTROW_TEST_CAP_MIB", 512) * MIB;
}

static void set_up_suite(void)
{
    cgroup_make(cap_bytes());
    ck_assert_ptr_nonnull(mkdtemp(shared_folder));
}

static void tear_down_suite(void)
{
    glob_t left;
    if (glob(wire_format("%s/*", shared_folder), 0, NULL, &left) == 0) {
        for (size_t i = 0; i < left.gl_pathc; i++)
            remove(left.gl_pathv[i]);
        globfree(&left);
    }
    remove(shared_folder);
    cgroup_remove();
}

static void launch(void)
{
    daemon_start(&capped, DAEMON_FLAGS("--state-dir", "state", "--data-root", capped.root,
                                       "--data-root", shared_folder));
    wire = wire_open(&capped);
}

static void start(void)
{
    cgroup_set_limit(cap_bytes());
    daemon_prepare(&capped);
    capped.launcher = cgroup_launcher();
    ballast_count = 0;
    launch();
    wire_call(&wire, "create", "{'table':'small','dim':256,'rows':16}");
    ck_assert(demand_update(&wire, small_rows, 7));
}

static void stop(void)
{
    wire_close(&wire);
    daemon_stop(&capped);
}

static uint64_t available_bytes(void)
{
    return (uint64_t)wire_integer(wire_call(&wire, "stats", "{}"), "memory.host_available_bytes");
}

static void create_dense(const char *table, uint64_t rows)
{
    ck_assert(demand(&wire, "create", "{'table':'%s','dim':256,'rows':%" PRIu64 "}", table, rows));
}

static bool add_ballast(uint64_t rows)
{
    const bool made = demand(&wire, "create", "{'table':'ballast%u','dim':256,'rows':%" PRIu64 "}",
                             ballast_count, rows);
    ballast_count += made;
    return made;
}

/* A strain then reaches the cap sooner. */
static void leave_only(uint64_t bytes)
{
    const uint64_t available = available_bytes();
    if (available > bytes + MIB)
        ck_assert(add_ballast((available - bytes) / MIB * MIB_ROWS));
}

static void fill_up(void)
{
    for (uint64_t rows = 256 * MIB_ROWS; rows >= 16; rows /= 4)
        while (add_ballast(rows))
            ;
}

/* An operator's way out: all on a new connection. */
static void expect_small_work(void)
{
    struct wire fresh = wire_open(&capped);
    ck_assert(demand_rows(&fresh, small_rows, 7));
    wire_call(&fresh, "topk", "{'table':'small','query_ids':[0],'k':2}");
    wire_call(&fresh, "stats", "{}");
    ck_assert(demand_update(&fresh, small_rows, 7));
    ck_assert(demand_delete(&fresh, (struct demand_rows){"small", 8, 8}));
    wire_close(&fresh);
}

static void kill_and_restart(void)
{
    const size_t tables = json_object_size(wire_find(wire_call(&wire, "stats", "{}"), "tables"));
    wire_close(&wire);
    ck_assert_int_eq(kill(capped.pid, SIGKILL), 0);
    daemon_wait(&capped);
    launch();
    ck_assert_uint_eq(json_object_size(wire_find(wire_call(&wire, "stats", "{}"), "tables")),
                      tables);
    expect_small_work();
}

static void drop_ballast(void)
{
    while (ballast_count > 0)
        ck_assert(demand(&wire, "drop", "{'table':'ballast%u'}", --ballast_count));
}

static void expect_recovery(void)
{
    expect_small_work();
    kill_and_restart();
    drop_ballast();
    create_dense("after", 16 * MIB_ROWS);
    ck_assert(demand_update(&wire, (struct demand_rows){"after", 0, 4 * MIB_ROWS}, 1));
}

/* Large ones, and then ones whose every block is small enough for the reserve. */
START_TEST(unused_tickets_are_refused)
{
    const struct demand_rows rows = {"narrow", 0, _i == 0 ? 262144 : 2048};
    wire_call(&wire, "create", "{'table':'narrow','dim':1,'rows':262144}");
    leave_only((_i == 0 ? 128 : 24) * MIB);
    struct wire holders[4];
    for (size_t i = 0; i < 4; i++)
        holders[i] = wire_open(&capped);
    const long long ticket = wire_integer(
        wire_call(&wire, "prefetch", "{'features':[{'table':'small','ids':[0]}]}"), "ticket");
    size_t held = 0;
    while (demand_prefetch(&holders[held % 4], rows))
        held++;
    ck_assert_uint_gt(held, 2);
    expect_small_work();
    ck_assert(demand(&wire, "release", "{'ticket':%lld}", ticket));

    for (size_t i = 0; i < 4; i++)
        wire_close(&holders[i]);
    wire_await_stats(&wire, "{'tickets':0}");
    ck_assert(demand_prefetch(&wire, rows));
    expect_recovery();
}
END_TEST

START_TEST(many_small_tables_are_refused)
{
    while (add_ballast(MIB_ROWS - 64))
        ;
    ck_assert_uint_lt(available_bytes(), 2 * MIB);
    while (add_ballast(16))
        ;
    ck_assert_int_gt(wire_integer(wire_call(&wire, "stats", "{}"), "memory.host_refusals"), 0);
    expect_recovery();
}
END_TEST

/* A message of 16 MiB, which takes 32 times that to unpack. */
START_TEST(an_update_of_plain_arrays_is_refused)
{
    const struct demand_rows rows = {"items", 0, 63 * MIB_ROWS};
    create_dense(rows.table, rows.count);
    leave_only(256 * MIB);
    ck_assert(!demand_plain_update(&wire, rows, 3));
    ck_assert(demand_plain_update(&wire, (struct demand_rows){"items", 0, MIB_ROWS}, 3));
    expect_recovery();
    ck_assert(demand_rows(&wire, (struct demand_rows){"items", 0, MIB_ROWS}, 3));
    ck_assert(demand_rows(&wire, (struct demand_rows){"items", MIB_ROWS, MIB_ROWS}, 0));
}
END_TEST

/* With room for no message, for the message alone, and with all that the cap leaves. Other tables
 * then take the memory that the write had, and its replay must do without. */
START_TEST(a_durable_update_of_97_mib_is_served_or_refused)
{
    const struct demand_rows rows = {"items", 0, 97 * MIB_ROWS};
    create_dense(rows.table, rows.count);
    if (_i < 2)
        leave_only(_i == 0 ? 40 * MIB : 130 * MIB);
    const bool has_room = available_bytes() > 3 * (97 * MIB);
    const bool served = demand_update(&wire, rows, 5);
    ck_assert(_i < 2 ? !served : served || !has_room);
    fill_up();
    expect_recovery();
    for (uint64_t first = 0; first < rows.count; first += 8 * MIB_ROWS)
        ck_assert(
            demand_rows(&wire, (struct demand_rows){"items", first, MIB_ROWS}, served ? 5 : 0));
}
END_TEST

/* The writes come from the end, so that the snapshot has to save what they change. */
START_TEST(updates_beside_a_snapshot_are_served_or_refused)
{
    const uint64_t blocks = available_bytes() / 3 / (BLOCK_ROWS << 10);
    create_dense("items", blocks * BLOCK_ROWS);
    leave_only(24 * MIB);
    struct wire snapshots[3];
    for (size_t i = 0; i < 3; i++) {
        snapshots[i] = wire_open(&capped);
        wire_send(&snapshots[i], "snapshot",
                  wire_format("{'table':'items','path':'copy%zu.safetensors'}", i));
    }
    bool *served = calloc(blocks, sizeof *served);
    ck_assert_ptr_nonnull(served);
    for (uint64_t block = blocks; block-- > 0;)
        served[block] =
            demand_update(&wire, (struct demand_rows){"items", block * BLOCK_ROWS, BLOCK_ROWS}, 2);
    for (size_t i = 0; i < 3; i++) {
        demand_served(&snapshots[i]);
        wire_close(&snapshots[i]);
    }
    expect_recovery();
    for (uint64_t block = 0; block < blocks; block++)
        ck_assert(demand_rows(&wire, (struct demand_rows){"items", block * BLOCK_ROWS, 64},
                              served[block] ? 2 : 0));
    free(served);
}
END_TEST

/* Such files are memory, which the cgroup of their writer pays for. */
START_TEST(snapshots_to_a_file_system_in_memory_are_refused)
{
    create_dense("items", 16 * MIB_ROWS);
    leave_only(56 * MIB);
    unsigned made = 0;
    while (demand(&wire, "snapshot", "{'table':'items','path':'%s/%u.safetensors'}", shared_folder,
                  made))
        made++;
    ck_assert_uint_ge(made, 2);
    expect_small_work();
    while (made-- > 0)
        ck_assert_int_eq(remove(wire_format("%s/%u.safetensors", shared_folder, made)), 0);
    expect_recovery();
}
END_TEST

START_TEST(a_sparse_table_that_has_filled_the_cap_comes_back)
{
    wire_call(&wire, "create", "{'table':'items','dim':256,'keys':'sparse'}");
    leave_only(160 * MIB);
    uint64_t rows = 0;
    for (uint64_t step = 8 * MIB_ROWS; step >= 128; step /= 8)
        while (demand_update(&wire, (struct demand_rows){"items", rows, step}, 4))
            rows += step;
    ck_assert_uint_gt(rows, 32 * MIB_ROWS);
    fill_up();
    kill_and_restart();
    ck_assert_int_eq(wire_integer(wire_call(&wire, "tables", "{}"), "tables.items.rows"), rows);
    ck_assert(demand_rows(&wire, (struct demand_rows){"items", rows - 16, 16}, 4));
    for (uint64_t first = 0; first < rows; first += 16 * MIB_ROWS)
        ck_assert(demand_delete(&wire, (struct demand_rows){"items", first, 16 * MIB_ROWS}));
    expect_recovery();
}
END_TEST

/* Each reply is small enough for the reserve, and lies in the daemon or in its socket. */
START_TEST(clients_that_do_not_read_leave_the_reserve_to_others)
{
    struct wire deaf[48];
    struct pack pack = {0};
    for (uint32_t i = 0; i < 64; i++) {
        pack_request(&pack, i, "lookup");
        wire_json_pack(&pack, "{'features':[{'table':'small','ids':[0],'tile':true}],'batch':100}");
    }
    for (size_t i = 0; i < sizeof deaf / sizeof *deaf; i++)
        deaf[i] = wire_open(&capped);
    fill_up();
    for (size_t i = 0; i < sizeof deaf / sizeof *deaf; i++) {
        ck_assert_uint_eq(strain_offer(&deaf[i], &pack, 0, pack.bytes), pack.bytes);
        ck_assert(demand_rows(&wire, small_rows, 7));
    }
    daemon_await_log(&capped, "the client does not read its replies");
    for (size_t i = 0; i < sizeof deaf / sizeof *deaf; i++)
        wire_close(&deaf[i]);
    pack_free(&pack);
    expect_recovery();
}
END_TEST

/* As when another process under the same limit has grown. */
START_TEST(an_operator_can_drop_a_table_when_the_reserve_has_gone_too)
{
    leave_only(MIB);
    cgroup_set_limit(cap_bytes() - cap_bytes() / 16 / 4 * 3);
    ck_assert_uint_eq(available_bytes(), 0);
    ck_assert(!add_ballast(16));
    struct wire fresh = wire_open(&capped);
    ck_assert(demand_rows(&fresh, small_rows, 7));
    ck_assert(demand_delete(&fresh, (struct demand_rows){"small", 8, 8}));
    ck_assert(demand(&fresh, "drop", "{'table':'ballast%u'}", --ballast_count));
    wire_close(&fresh);
    expect_recovery();
}
END_TEST

START_TEST(a_header_that_is_too_much_to_parse_is_refused)
{
    const uint64_t bytes = 3 * (4 * MIB) + 1;
    FILE *file = fopen(daemon_path(&capped, "nested.safetensors"), "we");
    ck_assert_ptr_nonnull(file);
    fwrite(&bytes, sizeof bytes, 1, file);
    fputs("{\"a\":[", file);
    for (uint64_t at = 6; at < bytes; at += 3)
        fputs("{},", file);
    ck_assert_int_eq(fclose(file), 0);
    leave_only(64 * MIB);
    ck_assert(!demand(&wire, "load", "{'table':'nested','path':'nested.safetensors'}"));
    ck_assert_uint_gt(available_bytes(), 48 * MIB);
    expect_recovery();
}
END_TEST

/* One client of the mixture, with what its sparse table must hold. */
struct mixer {
    pthread_t thread;
    uint64_t random;
    struct wire wire;
    char table[16];
    uint8_t values[MIXER_BLOCKS];
    bool swaps;
    unsigned spare_tables;
    unsigned served;
    unsigned refused;
};

static uint64_t draw(struct mixer *mixer, uint64_t bound)
{
    return mix_u64(++mixer->random) % bound;
}

static bool mix_write(struct mixer *mixer, unsigned kind)
{
    const uint64_t blocks = 1 + draw(mixer, kind == 0 ? 24 : 4);
    const uint64_t first = draw(mixer, MIXER_BLOCKS - blocks + 1);
    const struct demand_rows rows = {mixer->table, first * BLOCK_ROWS, blocks * BLOCK_ROWS};
    const uint8_t value = kind == 3 ? 0 : (uint8_t)(1 + draw(mixer, 100));
    const bool served = kind == 3   ? demand_delete(&mixer->wire, rows)
                        : kind == 2 ? demand_plain_update(&mixer->wire, rows, value)
                                    : demand_update(&mixer->wire, rows, value);
    if (served)
        memset(mixer->values + first, value, blocks);
    return served;
}

static bool mix_tables(struct mixer *mixer)
{
    for (int i = 0; i < 24; i++, mixer->spare_tables++)
        if (!demand(&mixer->wire, "create", "{'table':'%s.%u','dim':256,'rows':1000}", mixer->table,
                    mixer->spare_tables))
            return false;
    return true;
}

static bool mix_tickets(struct mixer *mixer)
{
    for (int i = 0; i < 16; i++)
        if (!demand_prefetch(&mixer->wire, (struct demand_rows){"narrow", 0, 262144}))
            return false;
    return true;
}

/* One replaces a table, and what the others write meanwhile is carried over. */
static bool mix_swap(struct mixer *mixer)
{
    if (mixer->swaps)
        return demand(&mixer->wire, "load",
                      "{'table':'swapped','path':'swapped.safetensors','replace':true}");
    return demand_update(&mixer->wire, (struct demand_rows){"swapped", 0, 8 * MIB_ROWS}, 1);
}

static bool mix_leave(struct mixer *mixer)
{
    while (mixer->spare_tables > 0)
        ck_assert(
            demand(&mixer->wire, "drop", "{'table':'%s.%u'}", mixer->table, --mixer->spare_tables));
    wire_close(&mixer->wire);
    mixer->wire = wire_open(&capped);
    return true;
}

static bool mix_step(struct mixer *mixer)
{
    const unsigned kind = (unsigned)draw(mixer, 13);
    const uint64_t block = draw(mixer, MIXER_BLOCKS);
    switch (kind) {
    case 4:
        return mix_tables(mixer);
    case 5:
        return mix_tickets(mixer);
    case 6:
        return demand(&mixer->wire, "snapshot",
                      "{'table':'%s','path':'%s.safetensors','replace':true}", mixer->table,
                      mixer->table);
    case 7:
        return demand(&mixer->wire, "alloc", "{'bytes':%" PRIu64 "}", (1 + block) * MIB);
    case 8:
        return demand(&mixer->wire, "lookup",
                      "{'features':[{'table':'small','ids':[0],'tile':true}],'batch':%" PRIu64 "}",
                      (1 + 2 * block) * MIB_ROWS);
    case 9:
        return demand_rows(&mixer->wire,
                           (struct demand_rows){mixer->table, block * BLOCK_ROWS, BLOCK_ROWS},
                           mixer->values[block]);
    case 10:
        return mix_leave(mixer);
    case 11:
    case 12:
        return mix_swap(mixer);
    default:
        return mix_write(mixer, kind);
    }
}

static void *mix(void *context)
{
    struct mixer *mixer = context;
    for (int step = 0; step < MIXER_STEPS; step++) {
        ++*(mix_step(mixer) ? &mixer->served : &mixer->refused);
        ck_assert(demand_rows(&mixer->wire, small_rows, 7));
    }
    return NULL;
}

START_TEST(a_mixture_is_served_or_refused)
{
    struct mixer mixers[MIXERS] = {{.swaps = true}};
    wire_call(&wire, "create", "{'table':'narrow','dim':1,'rows':262144}");
    create_dense("swapped", 16 * MIB_ROWS);
    wire_call(&wire, "snapshot", "{'table':'swapped','path':'swapped.safetensors'}");
    leave_only((_i % 2 ? 400 : 200) * MIB);
    for (unsigned i = 0; i < MIXERS; i++) {
        mixers[i].random = mix_u64((uint64_t)_i * MIXERS + i + 1);
        mixers[i].wire = wire_open(&capped);
        snprintf(mixers[i].table, sizeof mixers[i].table, "mixer%u", i);
        ck_assert(
            demand(&wire, "create", "{'table':'%s','dim':256,'keys':'sparse'}", mixers[i].table));
    }
    for (unsigned i = 0; i < MIXERS; i++)
        ck_assert_int_eq(pthread_create(&mixers[i].thread, NULL, mix, &mixers[i]), 0);
    unsigned served = 0;
    unsigned refused = 0;
    for (unsigned i = 0; i < MIXERS; i++) {
        pthread_join(mixers[i].thread, NULL);
        wire_close(&mixers[i].wire);
        served += mixers[i].served;
        refused += mixers[i].refused;
    }
    printf("mixture %d: %u steps served, %u refused\n", _i, served, refused);
    ck_assert(served > 0 && refused > 0);
    fill_up();
    expect_recovery();
    for (unsigned i = 0; i < MIXERS; i++)
        for (uint64_t block = 0; block < MIXER_BLOCKS; block++)
            ck_assert(demand_rows(&wire,
                                  (struct demand_rows){mixers[i].table, block * BLOCK_ROWS, 64},
                                  mixers[i].values[block]));
}
END_TEST

START_TEST(attaching_is_refused_while_there_is_no_room_to_move_the_table)
{
    const struct demand_rows rows = {"large", 0, 8};
    struct hotrow_view *view;
    float row[DEMAND_DIM];
    create_dense("large", 63 * MIB_ROWS); /* A larger one need not move. */
    ck_assert(demand_update(&wire, rows, 7));
    leave_only(32 * MIB);
    client_open(capped.socket);
    CLIENT_FAILS(hotrow_attach(test_client, NAMES("large"), HOTROW_DEVICE_HOST, &view),
                 HOTROW_NOT_ATTACHABLE, "table \"large\" cannot move into shared memory: needs");
    ck_assert(demand_rows(&wire, rows, 7));
    CLIENT_CALL(drop, .table = "ballast0");
    view = attached_open(NAMES("large"));
    ck_assert_int_eq(attached_rows(view, "large", CLIENT_IDS(3), DEMAND_DIM, row), HOTROW_OK);
    ck_assert(row[DEMAND_DIM - 1] == 7);
    hotrow_detach(view);
    client_close();
}
END_TEST

static void expect_refused_archive(const char *start, const char *filler, size_t bytes)
{
    const char *path = archives_pack_vast("vast", start, filler, bytes);
    ck_assert_int_eq(rename(path, daemon_path(&capped, "vast")), 0);
    wire_refused(&wire, "load", "{'table':'vast','path':'vast'}", "out_of_memory", "");
    expect_small_work();
}

START_TEST(an_archive_that_unpacks_past_the_cap_is_refused)
{
    static const uint32_t fvecs[] = {1, 0x3f000000};
    static const char header[] =
        "{'descr': '<f4', 'fortran_order': False, 'shape': (4194304, 1024)}";
    static const char row[] = "0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0\n";
    files_setup();
    leave_only(48 * MIB);
    expect_refused_archive(files_write_npy_raw("start", 1, header, "", 0), "", 1);
    expect_refused_archive(files_write("start", fvecs, sizeof fvecs), (const char *)fvecs,
                           sizeof fvecs);
    expect_refused_archive(files_write("start", row, strlen(row)), row, strlen(row));
    ck_assert_uint_gt(available_bytes(), 32 * MIB);
    files_teardown();
}
END_TEST

/* The rows are narrow, so the first that is refused has been read, and lacks room for its ids. */
START_TEST(ever_larger_deltas_are_applied_until_one_changes_nothing)
{
    static int64_t ids[1 << 20];
    const uint64_t most = sizeof ids / sizeof *ids;
    uint64_t applied = 0;
    uint64_t version = 1;
    for (uint64_t i = 0; i < most; i++)
        ids[i] = (int64_t)i;
    files_setup();
    wire_call(&wire, "create", "{'table':'merged','dim':4,'keys':'sparse'}");
    leave_only(48 * MIB);
    for (uint64_t count = most / 64;; applied = count, count *= 2, version++) {
        ck_assert_uint_le(count, most);
        const struct files_tensor tensors[] = {{"ids", "I64", 1, {count}, ids, false},
                                               {"rows", "F16", 2, {count, 4}, ids, false}};
        const char *path = files_write_safetensors("delta", tensors, 2);
        ck_assert_int_eq(rename(path, daemon_path(&capped, "delta")), 0);
        if (!demand(&wire, "load", "{'table':'merged','path':'delta','merge':true}"))
            break;
    }
    ck_assert_uint_gt(applied, 0);
    for (int restarts = 0; restarts < 2; restarts++) {
        if (restarts > 0)
            kill_and_restart();
        json_t *tables = wire_call(&wire, "tables", "{}");
        ck_assert_uint_eq(wire_integer(tables, "tables.merged.rows"), applied);
        ck_assert_uint_eq(wire_integer(tables, "tables.merged.version"), version);
    }
    files_teardown();
}
END_TEST

static void expect_table_on_disk(uint64_t rows)
{
    for (uint64_t i = 0; i < 24; i++) {
        const uint64_t first = i * (rows / 24);
        ck_assert(
            demand_rows(&wire, (struct demand_rows){"disk", first, MIB_ROWS}, (uint8_t)(i + 1)));
        ck_assert(demand_rows(&wire, (struct demand_rows){"disk", first + MIB_ROWS, MIB_ROWS}, 0));
    }
}

/* Its rows are a hole, so it is made at once. The daemon must still read them all, and write its
 * own file. A sparse table gets the same ids as a dense one, but backwards. */
static void write_large_file(uint64_t rows, bool sparse)
{
    const uint64_t id_bytes = sparse ? rows * sizeof(uint64_t) : 0;
    const uint64_t bytes = id_bytes + rows / MIB_ROWS * MIB;
    const char *ids = wire_format(",\"ids\":{\"dtype\":\"I64\",\"shape\":[%" PRIu64
                                  "],\"data_offsets\":[0,%" PRIu64 "]}",
                                  rows, id_bytes);
    const char *header = wire_format("{\"rows\":{\"dtype\":\"F32\",\"shape\":[%" PRIu64
                                     ",256],\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}%s}",
                                     rows, id_bytes, bytes, sparse ? ids : "");
    FILE *file = fopen(wire_format("%s/large", capped.root), "we");
    fwrite(&(uint64_t){LARGE_HEADER_BYTES}, sizeof(uint64_t), 1, file);
    fprintf(file, "%-*s", LARGE_HEADER_BYTES, header);
    for (uint64_t id = rows; sparse && id-- > 0;)
        fwrite(&id, sizeof id, 1, file);
    ck_assert(fflush(file) == 0 && !ferror(file));
    ck_assert_int_eq(ftruncate(fileno(file), (off_t)(8 + LARGE_HEADER_BYTES + bytes)), 0);
    fclose(file);
}

/* A sparse table's ids and index take two fifths of the cap, so it needs one in which the daemon's
 * own needs weigh less. It is also given new ids. */
START_TEST(a_table_on_disk_may_be_ten_times_the_cap)
{
    const uint64_t cap = from_environment("HOTROW_TEST_CAP_MIB", _i ? 128 : 64) * MIB;
    const uint64_t rows = 10 * cap / MIB * MIB_ROWS;
    const struct demand_rows added = {"disk", 2 * rows, MIB_ROWS};
    write_large_file(rows, _i);
    cgroup_set_limit(cap);
    for (int run = 0; run < 2; run++) {
        wire_close(&wire);
        kill(capped.pid, SIGKILL);
        ck_assert_int_eq(daemon_wait(&capped), 128 + SIGKILL);
        launch();
        if (run == 0)
            wire_call(&wire, "load",
                      wire_format("{'table':'disk','path':'large','host_rows':4096%s}",
                                  _i ? ",'ids_tensor':'ids'" : ""));
        for (uint64_t i = 0; run == 0 && i < 24; i++)
            ck_assert(demand_update(&wire, (struct demand_rows){"disk", i * (rows / 24), MIB_ROWS},
                                    (uint8_t)(i + 1)));
        ck_assert(!_i || run > 0 || demand_update(&wire, added, 1));
        ck_assert(!_i || demand_rows(&wire, added, 1));
        expect_table_on_disk(rows);
    }
    wire_expect(&wire, "topk", wire_format("{'table':'disk','k':1,'query_ids':[%d]}", 0),
                wire_format("{'ids':{'data':[%" PRIu64 "]}}", 23 * (rows / 24)));
}
END_TEST

static const char *skip_reason(void)
{
    if (!STRAIN_MEASURES)
        return "a sanitizer has its own malloc(), and keeps freed memory";
    return suite_is_small() ? "it has no small inputs" : cgroup_skip_reason();
}

SUITE_WITH(memory_cap, .skip_reason = skip_reason)
{
    tcase_add_unchecked_fixture(tests, set_up_suite, tear_down_suite);
    tcase_add_checked_fixture(tests, start, stop);
    tcase_add_loop_test(tests, unused_tickets_are_refused, 0, 2);
    tcase_add_test(tests, attaching_is_refused_while_there_is_no_room_to_move_the_table);
    tcase_add_test(tests, many_small_tables_are_refused);
    tcase_add_test(tests, an_update_of_plain_arrays_is_refused);
    tcase_add_loop_test(tests, a_durable_update_of_97_mib_is_served_or_refused, 0, 3);
    tcase_add_test(tests, updates_beside_a_snapshot_are_served_or_refused);
    tcase_add_test(tests, snapshots_to_a_file_system_in_memory_are_refused);
    tcase_add_test(tests, a_sparse_table_that_has_filled_the_cap_comes_back);
    tcase_add_test(tests, clients_that_do_not_read_leave_the_reserve_to_others);
    tcase_add_test(tests, an_operator_can_drop_a_table_when_the_reserve_has_gone_too);
    tcase_add_test(tests, a_header_that_is_too_much_to_parse_is_refused);
    tcase_add_test(tests, ever_larger_deltas_are_applied_until_one_changes_nothing);
    tcase_add_test(tests, an_archive_that_unpacks_past_the_cap_is_refused);
    tcase_add_loop_test(tests, a_table_on_disk_may_be_ten_times_the_cap, 0, 2);
    tcase_add_loop_test(tests, a_mixture_is_served_or_refused, 0,
                        (int)from_environment("HOTROW_TEST_MIXTURES", 1));
}
