#include "tests/bench/sidecar.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/half.h"
#include "tests/bench/floors.h"

#define MPS_SHARE "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE="

enum {
    HEADER_BYTES = 128,
    PIECE_ROWS = 4096,
};

/* It quits when its input ends, and so however this program does. */
static const char mps_script[] = "nvidia-cuda-mps-control -d </dev/null || exit\n"
                                 "read -r _ && echo started >&0 && read -r _\n"
                                 "echo quit | nvidia-cuda-mps-control";

struct table_file {
    const struct bench_table *table;
    uint16_t *values;
};

static void write_rows(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    const struct table_file *file = context;
    (void)slot;
    for (uint64_t row = begin; row < end; row++) {
        float values[FLOOR_DIM];
        bench_table_row(file->table, row, values);
        for (unsigned column = 0; column < FLOOR_DIM; column++)
            file->values[row * FLOOR_DIM + column] = float16_narrow(values[column]);
    }
}

enum status_code sidecar_write_table(struct bench *bench, const struct bench_table *table,
                                     int *descriptor)
{
    const size_t bytes = HEADER_BYTES + table->rows * FLOOR_ROW_BYTES;
    char *data = MAP_FAILED;
    *descriptor = memfd_create("hotrow-perf", MFD_CLOEXEC);
    if (*descriptor >= 0 && ftruncate(*descriptor, (off_t)bytes) == 0)
        data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, *descriptor, 0);
    if (data == MAP_FAILED)
        return bench_fail(bench, "cannot write a memory file: %s", strerror(errno));
    const int length = snprintf(
        data, HEADER_BYTES,
        "\x93NUMPY%c%c%c%c{'descr': '<f2', 'fortran_order': False, 'shape': (%" PRIu64 ", %d), }",
        1, 0, HEADER_BYTES - 10, 0, table->rows, FLOOR_DIM);
    memset(data + length, ' ', (size_t)(HEADER_BYTES - length));
    data[HEADER_BYTES - 1] = '\n';
    workers_run(bench->backend->workers, table->rows, PIECE_ROWS, write_rows,
                &(struct table_file){table, (uint16_t *)(data + HEADER_BYTES)});
    munmap(data, bytes);
    return STATUS_OK;
}

/* Every daemon loads the same table, so its file lasts for the run. */
static enum status_code find_table_file(struct bench *bench, const struct bench_table *table,
                                        int *descriptor)
{
    static int written = -1;
    *descriptor = written;
    if (written < 0)
        TRY(sidecar_write_table(bench, table, descriptor));
    written = *descriptor;
    return STATUS_OK;
}

static enum status_code start_mps(struct bench *bench, struct sidecar *sidecar)
{
    struct child *control;
    char answer[16];
    TRY(child_start(bench, sidecar->folder, (const char *[]){"sh", "-c", mps_script, NULL}, 0,
                    &control));
    if (!child_ask(control, answer, sizeof answer))
        sidecar->absent = child_last_output(sidecar->folder);
    return STATUS_OK;
}

static enum status_code spawn_neighbour(struct bench *bench, const struct sidecar *sidecar,
                                        const char *share, struct child **neighbour)
{
    const char *python = getenv("HOTROW_PYTHON");
    const char *command[] = {
        "env", share, python ? python : "python3", "-B", child_beside_program("peers/neighbour.py"),
        NULL};
    return child_start(bench, sidecar->folder, command, SIGTERM, neighbour);
}

static enum status_code start_daemon(struct bench *bench, struct sidecar *sidecar)
{
    char table[64] = "";
    if (!sidecar->empty) {
        int descriptor;
        TRY(find_table_file(bench, &sidecar->table, &descriptor));
        snprintf(table, sizeof table, "--table=%s=/proc/%d/fd/%d", sidecar->table.name, getpid(),
                 descriptor);
    }
    snprintf(sidecar->socket, sizeof sidecar->socket, "%s/hotrow.sock", sidecar->folder);
    const char *command[] = {child_beside_program("hotrowd"),
                             "--socket",
                             sidecar->socket,
                             "--backend",
                             bench->backend->name,
                             "--state-dir=none",
                             "--route",
                             sidecar->route,
                             "--gpu-memory",
                             sidecar->gpu_memory ? sidecar->gpu_memory : "8G",
                             table[0] ? table : sidecar->flags[0],
                             sidecar->flags[1],
                             sidecar->flags[2],
                             NULL};
    return child_start(bench, sidecar->folder, command, SIGTERM, &sidecar->daemon);
}

static enum status_code check_sharing(struct bench *bench, const struct sidecar *sidecar)
{
    struct hotrow_client *client;
    struct hotrow_reply *reply = NULL;
    enum status_code code = STATUS_OK;
    if (hotrow_connect(&(struct hotrow_options){.socket = sidecar->socket}, &client) != HOTROW_OK ||
        hotrow_hello(client, &reply) != HOTROW_OK)
        code = bench_fail(bench, "%s", hotrow_message(client));
    else if ((strcmp(reply->hello->gpu_sharing, "mps") == 0) != sidecar->under_mps)
        code = bench_fail(bench, "hotrowd's gpu_sharing is %s", reply->hello->gpu_sharing);
    hotrow_reply_free(reply);
    hotrow_close(client);
    return code;
}

enum status_code sidecar_start(struct bench *bench, struct sidecar *sidecar)
{
    sidecar->table = (struct bench_table){.name = "items",
                                          .rows = bench->small ? 10000 : 10000000,
                                          .dim = FLOOR_DIM,
                                          .row_type = ROW_FLOAT16,
                                          .placement = PLACEMENT_RESIDENT};
    TRY(child_folder(bench, &sidecar->folder));
    if (sidecar->under_mps)
        TRY(start_mps(bench, sidecar));
    if (sidecar->absent)
        return STATUS_OK;
    /* PyTorch is imported while the table loads. It leaves the GPU alone until it is asked. */
    if (sidecar->with_neighbour && bench->gpu)
        TRY(spawn_neighbour(bench, sidecar, MPS_SHARE "100", &sidecar->neighbour));
    if (sidecar->with_neighbour && sidecar->under_mps)
        TRY(spawn_neighbour(bench, sidecar, MPS_SHARE "97", &sidecar->limited_neighbour));
    return start_daemon(bench, sidecar);
}

enum status_code sidecar_await(struct bench *bench, const struct sidecar *sidecar)
{
    if (!child_await_socket(sidecar->daemon, sidecar->socket))
        return bench_fail(bench, "hotrowd did not start: %s", child_last_output(sidecar->folder));
    return check_sharing(bench, sidecar);
}

enum status_code sidecar_open(struct bench *bench, struct sidecar *sidecar)
{
    TRY(sidecar_start(bench, sidecar));
    return sidecar->absent ? STATUS_OK : sidecar_await(bench, sidecar);
}

bool sidecar_start_neighbour(struct bench *bench, const struct child *neighbour)
{
    char answer[16];
    if (child_ask(neighbour, answer, sizeof answer))
        return true;
    bench_absent(bench, BENCH_PEER, "the busy neighbour", "it needs PyTorch with CUDA");
    return false;
}

enum status_code sidecar_stop_neighbour(struct bench *bench, const struct sidecar *sidecar,
                                        const struct child *neighbour)
{
    char answer[64];
    if (!child_ask(neighbour, answer, sizeof answer))
        return bench_fail(bench, "the neighbour died: %s", child_last_output(sidecar->folder));
    bench_figure(bench, "the neighbour's speed meanwhile", strtod(answer, NULL), "TFLOP/s");
    return STATUS_OK;
}
