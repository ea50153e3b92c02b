/* What further devices cost. They are one card, named several times, and so share one context. */
#include "common/base/clock.h"
#include "tests/bench/floors.h"
#include "tests/bench/sidecar.h"

enum {
    MOST_DEVICES = 4,
    UPDATE_ROWS = 256,
    UPDATES = 500,
};

struct costs {
    double host_mib;
    double lookup_us;
    double update_us;
};

static enum status_code time_updates(struct bench *bench, const struct sidecar *sidecar,
                                     const char *name, double *median_us)
{
    static double times_us[UPDATES];
    const size_t count = bench->small ? 10 : UPDATES;
    int64_t ids[UPDATE_ROWS];
    float *values;
    struct hotrow_client *client;
    TRY(sidecar_connect(bench, sidecar, &client));
    TRY(bench_alloc(bench, MEMORY_HOST, sizeof *values * UPDATE_ROWS * FLOOR_DIM, &values));
    const struct hotrow_update_args args = {
        .table = sidecar->table.name,
        .ids = hotrow_vector(HOTROW_INT64, ids, UPDATE_ROWS),
        .values = hotrow_matrix(HOTROW_FLOAT32, values, UPDATE_ROWS, FLOOR_DIM)};
    for (size_t i = 0; i < count; i++) {
        for (uint64_t row = 0; row < UPDATE_ROWS; row++) {
            ids[row] = (int64_t)(mix_u64(i * UPDATE_ROWS + row) % sidecar->table.rows);
            bench_table_row(&sidecar->table, (uint64_t)ids[row], values + row * FLOOR_DIM);
        }
        const uint64_t start_ns = clock_ns();
        TRY(sidecar_check(bench, client, hotrow_update(client, &args, NULL)));
        times_us[i] = (double)(clock_ns() - start_ns) / 1e3;
    }
    *median_us = bench_samples(bench, BENCH_OURS, name, times_us, count, 0.5);
    return STATUS_OK;
}

/* Each connection goes to the next device, so all four have served when the memory is read. A
 * stand-in's copy of the table takes the place of GPU memory, and is not counted. */
static enum status_code measure(struct bench *bench, bool several, struct costs *costs)
{
    struct sidecar sidecar = {.route = "gpu", .flags[1] = several ? "--devices=0,0,0,0" : NULL};
    struct hotrow_client *client;
    TRY(sidecar_open(bench, &sidecar));
    for (int i = 0; i < MOST_DEVICES; i++) {
        const struct hotrow_feature feature = {
            .table = sidecar.table.name, .ids = hotrow_vector(HOTROW_INT64, &(int64_t){i}, 1)};
        const struct hotrow_lookup_args args = {.features = &feature, .feature_count = 1};
        TRY(sidecar_connect(bench, &sidecar, &client));
        TRY(sidecar_check(bench, client, hotrow_lookup(client, &args, NULL)));
    }
    TRY(time_updates(bench, &sidecar, several ? "update, four devices" : "update, one device",
                     &costs->update_us));
    const uint64_t copies = several && !bench->gpu ? MOST_DEVICES : 0;
    costs->host_mib = ((double)bench_process_bytes(sidecar.daemon->pid) -
                       (double)(copies * sidecar.table.rows * FLOOR_ROW_BYTES)) /
                      (1 << 20);
    struct sidecar_lookups lookups = {
        .name = several ? "lookup, four devices" : "lookup, one device", .ids = 1024};
    TRY(sidecar_time_lookups(bench, &sidecar, &lookups));
    costs->lookup_us = lookups.p50_us;
    return STATUS_OK;
}

BENCH_CASE(four, .name = "devices/four",
           .summary = "a daemon with 10M resident rows on four devices, beside one with one",
           .gpu_sized = true, .host_gib = 12, .gpu_gib = 40)
{
    struct costs one;
    struct costs four;
    TRY(measure(bench, false, &one));
    TRY(measure(bench, true, &four));
    bench_figure(bench, "host memory, one device", one.host_mib, "MiB");
    bench_figure(bench, "host memory, four devices", four.host_mib, "MiB");
    bench_at_most(bench, "host memory over one device's", four.host_mib / one.host_mib, 1.1, "x");
    bench_at_most(bench, "a lookup's time over one device's", four.lookup_us / one.lookup_us, 1.03,
                  "x");
    bench_figure(bench, "an update's time over one device's", four.update_us / one.update_us, "x");
    return STATUS_OK;
}
