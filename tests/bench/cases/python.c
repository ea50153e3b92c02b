/* What the Python package adds to the C client's time, and what it gives a PyTorch model. */
#include <stdio.h>

#include "clients/cli/loadtest/generator/dlrm.h"
#include "tests/bench/sidecar.h"

BENCH_CASE(python_lookup, .name = "python/lookup",
           .summary = "256 ids from Python into a NumPy array, against the C client",
           .python = true, .host_gib = 12, .gpu_gib = 16)
{
    static struct sidecar sidecar;
    struct sidecar_lookups from_c = {.name = "the C client", .ids = 256};
    sidecar = (struct sidecar){.route = "auto"};
    TRY(sidecar_open(bench, &sidecar));
    TRY(sidecar_time_lookups(bench, &sidecar, &from_c));
    const double from_python = bench_python(bench, "the Python client", "client.lookup",
                                            "{\"socket\": \"%s\", \"table\": \"%s\", \"ids\": %u}",
                                            sidecar.socket, sidecar.table.name, from_c.ids);
    bench_at_most(bench, "time over the C client's", from_python - from_c.p50_us, 40, "us");
    return STATUS_OK;
}

/* As JSON, each table's rows and ids a bag. Those that are cut short get a size each. */
static void describe_dlrm(char *text, size_t size, uint32_t most_rows)
{
    size_t used = 0;
    for (uint32_t i = 0; i < DLRM_TABLES; i++) {
        const uint32_t rows = dlrm_table_rows[i] > most_rows ? most_rows + i : dlrm_table_rows[i];
        used += (size_t)snprintf(text + used, size - used, "%s[%u, %u]", i ? ", " : "", rows,
                                 dlrm_bag_ids[i]);
    }
}

static void time_collection(struct bench *bench, const char *socket, const char *tables,
                            uint32_t samples)
{
    char name[64];
    double ours[2];
    for (int attach = 0; attach < 2; attach++) {
        snprintf(name, sizeof name, "batch %u, %s", samples, attach ? "attached" : "by request");
        ours[attach] =
            bench_python(bench, name, "attached.collection",
                         "{\"socket\": \"%s\", \"tables\": [%s], \"samples\": %u, \"attach\": %s}",
                         socket, tables, samples, attach ? "true" : "false");
    }
    snprintf(name, sizeof name, "batch %u, FBGEMM in process", samples);
    const double theirs = bench_python(bench, name, "attached.fbgemm",
                                       "{\"tables\": [%s], \"samples\": %u}", tables, samples);
    snprintf(name, sizeof name, "batch %u, attached over FBGEMM", samples);
    bench_at_most(bench, name, ours[true] / theirs, 1, "x");
}

BENCH_CASE(python_attached, .name = "python/attached",
           .summary = "eager lookups on the CPU: 256 ids, and the DLRM-v2 shape against FBGEMM",
           .cpu_only = true, .python = true, .host_gib = 4)
{
    static struct sidecar sidecar;
    static const uint32_t batches[] = {1, 64, 512, 4096};
    const uint32_t most_rows = bench->small ? 1000 : 250000;
    sidecar = (struct sidecar){.route = "auto", .empty = true};
    TRY(sidecar_open(bench, &sidecar));

    double rows_us[2];
    for (int attach = 0; attach < 2; attach++)
        rows_us[attach] = bench_python(
            bench, attach ? "256 ids, attached" : "256 ids, NumPy's take", "attached.random_rows",
            "{\"socket\": \"%s\", \"rows\": %u, \"ids\": 256, \"attach\": %s}", sidecar.socket,
            4 * most_rows, attach ? "true" : "false");
    bench_at_most(bench, "256 ids, attached over NumPy", rows_us[true] / rows_us[false], 1.2, "x");

    char tables[DLRM_TABLES * 32];
    describe_dlrm(tables, sizeof tables, most_rows);
    for (size_t i = 0; i < (bench->small ? 1 : sizeof batches / sizeof *batches); i++)
        time_collection(bench, sidecar.socket, tables, batches[i]);
    return STATUS_OK;
}
