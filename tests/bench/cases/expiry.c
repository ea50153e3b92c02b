/* A stream of new keys without end, into a table with `max_rows` or `ttl_s` and a state directory:
 * whether memory and disk level off, and what lookups pay. */
#include <fcntl.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/disk.h"
#include "common/base/half.h"
#include "tests/bench/child.h"
#include "tests/bench/floors.h"
#include "tests/bench/prober.h"

enum {
    BATCH_ROWS = 1000,
    ROWS_A_SECOND = 100000,
    TURNOVERS = 10,
    LOOKUP_PAUSE_US = 200,
};

struct run {
    struct bench_engine engine;
    const char *folder;
    uint64_t rows; /* that the table is to hold */
    uint64_t ids[BATCH_ROWS];
    uint16_t values[BATCH_ROWS][FLOOR_DIM];

    struct prober prober;
    uint64_t missing; /* of the ids that it asked for */
    _Atomic uint64_t written;
};

struct peak {
    double table_bytes;
    double process_bytes;
    double log_bytes;
    double checkpoint_bytes;
    double folder_bytes;
};

static uint16_t mark_of(uint64_t id)
{
    return float16_narrow((float)(1 + id % 2000));
}

static void choose_from_newest_half(void *context, uint64_t turn, uint64_t ids[PROBER_IDS])
{
    const struct run *run = context;
    const uint64_t written = run->written;
    for (uint64_t i = 0; i < PROBER_IDS; i++)
        ids[i] = mix_u64(written - mix_u64(turn << 16 | i) % (run->rows / 2));
}

static bool is_marked_or_missing(void *context, unsigned place, const uint16_t *row)
{
    struct run *run = context;
    run->missing += row[0] == 0;
    return row[0] == 0 || row[0] == mark_of(run->prober.ids[place]);
}

static enum status_code write_batch(struct bench *bench, struct run *run, uint64_t first)
{
    for (uint64_t i = 0; i < BATCH_ROWS; i++)
        run->values[i][0] = mark_of(run->ids[i] = mix_u64(first + i + 1));
    return bench_engine_run(
        bench, &run->engine,
        &(struct request){
            .kind = REQUEST_UPDATE,
            .args.write = {
                .table.name = run->prober.table,
                .ids = {DTYPE_INT64, MEMORY_HOST, 1, {BATCH_ROWS}, .data = run->ids},
                .values = {
                    DTYPE_FLOAT16, MEMORY_HOST, 2, {BATCH_ROWS, FLOOR_DIM}, .data = run->values}}});
}

struct listing {
    int folder;
    struct peak *peak;
};

static enum status_code note_checkpoint(void *context, const char *name, struct status *status)
{
    (void)status;
    const struct listing *listing = context;
    listing->peak->checkpoint_bytes =
        fmax(listing->peak->checkpoint_bytes, (double)disk_file_bytes(listing->folder, name));
    return STATUS_OK;
}

static enum status_code note_disk(struct bench *bench, const struct run *run, struct peak *peak)
{
    struct status status;
    const int state = open(run->folder, O_DIRECTORY | O_CLOEXEC);
    struct listing listing = {openat(state, "checkpoints", O_DIRECTORY | O_CLOEXEC), peak};
    peak->log_bytes = fmax(peak->log_bytes, (double)disk_file_bytes(state, "log.mdb"));
    const enum status_code code = disk_list(listing.folder, note_checkpoint, &listing, &status);
    disk_close(listing.folder);
    disk_close(state);
    return code == STATUS_OK ? code : bench_fail(bench, "%s", status.message);
}

/* A checkpoint and the next lie side by side so briefly that samples can miss it for seconds. */
static double disk_bytes(struct peak peak)
{
    return peak.log_bytes + 2 * peak.checkpoint_bytes;
}

static enum status_code note_peak(struct bench *bench, const struct run *run, struct peak *peak)
{
    struct engine_stats stats;
    TRY(bench_engine_stats(bench, &run->engine, &stats));
    peak->table_bytes = fmax(peak->table_bytes, (double)stats.host_bytes);
    peak->process_bytes = fmax(peak->process_bytes, (double)bench_resident_bytes());
    peak->folder_bytes = fmax(peak->folder_bytes, (double)child_folder_bytes(run->folder));
    return note_disk(bench, run, peak);
}

/* So many times the table's rows, at a steady rate: new keys, or its own again. */
static enum status_code stream(struct bench *bench, struct run *run, unsigned turnovers, bool fresh,
                               struct peak *peak)
{
    const uint64_t start_ns = clock_ns();
    for (uint64_t done = 0; done < turnovers * run->rows; done += BATCH_ROWS) {
        const struct timespec due = clock_deadline(start_ns + done * (1000000000 / ROWS_A_SECOND));
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
        TRY(write_batch(bench, run, fresh ? run->written : done % run->rows));
        run->written += fresh ? BATCH_ROWS : 0;
        if (peak && done / BATCH_ROWS % 5 == 0)
            TRY(note_peak(bench, run, peak));
    }
    return STATUS_OK;
}

static enum status_code fill(struct bench *bench, struct run *run, const char *table,
                             struct table_options options)
{
    options.row_type = (struct optional){true, ROW_FLOAT16};
    run->prober.table = table;
    run->written = 0;
    TRY(bench_engine_run(
        bench, &run->engine,
        &(struct request){.kind = REQUEST_CREATE,
                          .args.create = {table, FLOOR_DIM, .sparse = true, .options = options}}));
    return stream(bench, run, 1, true, NULL);
}

/* In a table without limits, which then goes. */
static enum status_code time_floors(struct bench *bench, struct run *run, double *idle_us,
                                    double *written_us)
{
    TRY(fill(bench, run, "plain", (struct table_options){0}));
    TRY(prober_start(bench, &run->prober));
    usleep((useconds_t)(run->rows * (1000000 / ROWS_A_SECOND)));
    TRY(prober_stop(bench, &run->prober, BENCH_FLOOR, "lookups, no writes", idle_us));
    TRY(prober_start(bench, &run->prober));
    const enum status_code code = stream(bench, run, 2, false, &(struct peak){0});
    TRY(prober_stop(bench, &run->prober, BENCH_FLOOR, "lookups, overwrites", written_us));
    TRY(code);
    return bench_engine_run(
        bench, &run->engine,
        &(struct request){.kind = REQUEST_DROP, .args.write.table.name = "plain"});
}

static void judge_peaks(struct bench *bench, struct peak early, struct peak late)
{
    bench_figure(bench, "the table's memory", late.table_bytes / 1e6, "MB");
    bench_figure(bench, "the log", late.log_bytes / 1e6, "MB");
    bench_figure(bench, "the log and two checkpoints", disk_bytes(late) / 1e6, "MB");
    bench_at_most(bench, "the table's memory, late over early",
                  late.table_bytes / early.table_bytes, 1.1, "x");
    bench_at_most(bench, "the process's memory, late over early",
                  late.process_bytes / early.process_bytes, 1.1, "x");
    bench_at_most(bench, "disk, late over early", disk_bytes(late) / disk_bytes(early), 1.1, "x");
    bench_at_most(bench, "the largest sample of the folder, over the log and two checkpoints",
                  late.folder_bytes / disk_bytes(late), 1.02, "x");
}

static enum status_code judge_stream(struct bench *bench, struct run *run, double *p99_us)
{
    struct peak early = {0};
    struct peak late = {0};
    TRY(prober_start(bench, &run->prober));
    enum status_code code = stream(bench, run, TURNOVERS / 2 - 1, true, &early);
    if (code == STATUS_OK)
        code = stream(bench, run, TURNOVERS / 2, true, &late);
    TRY(prober_stop(bench, &run->prober, BENCH_OURS, "lookups, new keys", p99_us));
    TRY(code);
    judge_peaks(bench, early, late);
    bench_at_most(bench, "ids of the newest half that were missing", (double)run->missing, 0, "");
    return STATUS_OK;
}

static enum status_code judge(struct bench *bench, bool by_age)
{
    struct run *run;
    struct engine_config config = {0};
    double idle_us;
    double written_us;
    double ours_us;
    TRY(bench_alloc(bench, MEMORY_PINNED, sizeof *run, &run));
    memset(run, 0, sizeof *run);
    run->rows = bench->small ? 2 * BATCH_ROWS : ROWS_A_SECOND;
    run->prober = (struct prober){.engine = &run->engine,
                                  .pause_us = LOOKUP_PAUSE_US,
                                  .choose = choose_from_newest_half,
                                  .is_right = is_marked_or_missing,
                                  .context = run};
    TRY(prober_allocate(bench, &run->prober));
    TRY(child_folder(bench, &run->folder));
    config.state.directory = run->folder;
    TRY(bench_engine_open_with(bench, config, &run->engine));
    TRY(time_floors(bench, run, &idle_us, &written_us));
    TRY(fill(bench, run, "keys",
             (struct table_options){.ttl_s = {by_age, divide_up(run->rows, ROWS_A_SECOND)},
                                    .max_rows = {!by_age, run->rows}}));
    TRY(judge_stream(bench, run, &ours_us));
    bench_figure(bench, "p99", ours_us, "us");
    bench_at_most(bench, "p99 over that without writes", ours_us / idle_us, 2, "x");
    bench_at_most(bench, "p99 over that beside overwrites", ours_us / written_us, 2, "x");
    return STATUS_OK;
}

BENCH_CASE(max_rows, .name = "expiry/max-rows",
           .summary = "100,000 new keys a second, to 10 times a max_rows of 100,000")
{
    return judge(bench, false);
}

BENCH_CASE(ttl, .name = "expiry/ttl", .summary = "the same with a ttl_s of 1 instead")
{
    return judge(bench, true);
}

static enum status_code await_no_rows(struct bench *bench, const struct run *run, double *took_s)
{
    uint64_t start_ns = 0;
    for (uint64_t rows = run->rows; rows > 0; usleep(1000)) {
        struct engine_stats stats;
        TRY(bench_engine_stats(bench, &run->engine, &stats));
        rows = stats.tables[0].rows;
        start_ns = rows == run->rows || start_ns == 0 ? clock_ns() : start_ns;
    }
    *took_s = (double)(clock_ns() - start_ns) / 1e9;
    return STATUS_OK;
}

BENCH_CASE(at_once, .name = "expiry/at-once", .summary = "2,000,000 loaded rows expire together")
{
    struct run *run;
    struct request load;
    double took_s;
    const struct bench_table table = {.name = "keys",
                                      .rows = bench->small ? 20000 : 2000000,
                                      .dim = FLOOR_DIM,
                                      .row_type = ROW_FLOAT16,
                                      .sparse = true};
    TRY(bench_alloc(bench, MEMORY_HOST, sizeof *run, &run));
    run->rows = table.rows;
    TRY(bench_engine_open(bench, 0, &run->engine));
    TRY(bench_table_write(bench, &table, &load));
    load.args.load.options.ttl_s = (struct optional){true, bench->small ? 1 : 5};
    TRY(bench_engine_run(bench, &run->engine, &load));
    if (load.result.write.rows != table.rows) {
        bench_absent(bench, BENCH_OURS, "expiry", "the load took longer than the rows last");
        return STATUS_OK;
    }
    TRY(await_no_rows(bench, run, &took_s));
    bench_figure(bench, "rate", (double)table.rows / took_s, "rows/s");
    return STATUS_OK;
}
