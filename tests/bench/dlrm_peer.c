#include "tests/bench/dlrm_peer.h"

#include <errno.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* The peer takes them in turn. Together they touch far more than any CPU cache holds. */
#define PEER_BATCHES 24

static enum status_code write_batches(struct bench *bench, struct batch *batch, int file)
{
    const size_t bytes = batch->id_count * sizeof *batch->ids;
    for (int i = 0; i < PEER_BATCHES; i++) {
        TRY(batch_refresh(bench, batch));
        if (write(file, batch->ids, bytes) != (ssize_t)bytes)
            return bench_fail(bench, "cannot write the peer's ids: %s", strerror(errno));
    }
    return STATUS_OK;
}

/* As JSON: each table's rows and ids a bag. NULL without memory. */
static char *describe_tables(const struct batch *batch)
{
    json_t *list = json_array();
    int failed = 0;
    for (uint32_t i = 0; i < batch->feature_count; i++)
        failed |= json_array_append_new(list, json_pack("[Ii]",
                                                        (json_int_t)batch->features[i].table->rows,
                                                        (int)batch->features[i].bag));
    char *text = failed ? NULL : json_dumps(list, JSON_COMPACT);
    json_decref(list);
    return text;
}

enum status_code dlrm_peer_time(struct bench *bench, struct batch *batch, double *median_us)
{
    char *tables = describe_tables(batch);
    const int file = memfd_create("hotrow-perf-ids", MFD_CLOEXEC);
    const enum status_code code =
        tables && file >= 0 ? write_batches(bench, batch, file)
                            : bench_fail(bench, "cannot set up the peer: %s", strerror(errno));
    if (code == STATUS_OK)
        *median_us =
            bench_python(bench, "PyTorch CPU embedding_bag, then copy", "lookup.host_bags",
                         "{\"gpu\": %s, \"threads\": %u, \"tables\": %s, \"dim\": %d, "
                         "\"samples\": %u, \"ids_path\": \"/proc/%d/fd/%d\"}",
                         bench->gpu ? "true" : "false", workers_count(bench->backend->workers),
                         tables, FLOOR_DIM, batch->samples, (int)getpid(), file);
    if (file >= 0)
        close(file);
    free(tables);
    return code;
}
