#include "tests/support/daemon/strain.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/socket.h>

enum {
    DIM = 1024,
    MOST_SELECT_BYTES = 64 << 20,
};

struct daemon strained;
struct wire polite;

static uint64_t marked_bytes;
static void *zeros;

void strain_start(const char *const *flags)
{
    struct rlimit limit;
    ck_assert_int_eq(getrlimit(RLIMIT_NOFILE, &limit), 0);
    limit.rlim_cur = limit.rlim_max;
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &limit), 0);
    char sevens[2 * DIM] = {0};
    for (int i = 0; i < 2 * DIM - 1; i++)
        sevens[i] = i % 2 ? ',' : '7';
    daemon_start(&strained, flags);
    polite = wire_open(&strained);
    wire_call(&polite, "create", "{'table':'wide','dim':1024,'rows':1}");
    wire_call(&polite, "update", wire_format("{'table':'wide','ids':[0],'values':[[%s]]}", sevens));
}

void strain_stop(void)
{
    wire_close(&polite);
    daemon_stop(&strained);
    free(zeros);
    zeros = NULL;
}

static uint64_t read_peak(void)
{
    FILE *file = fopen(wire_format("/proc/%d/status", strained.pid), "re");
    ck_assert_ptr_nonnull(file);
    uint64_t kibibytes = 0;
    for (char line[256]; fgets(line, sizeof line, file);)
        if (strncmp(line, "VmHWM:", 6) == 0)
            kibibytes = strtoull(line + 6, NULL, 10);
    fclose(file);
    ck_assert_uint_gt(kibibytes, 0);
    return kibibytes << 10;
}

void strain_mark_memory(void)
{
    FILE *file = fopen(wire_format("/proc/%d/clear_refs", strained.pid), "we");
    /* Where the kernel lacks this, the peak is the one since the start. */
    if (file) {
        fputs("5", file);
        fclose(file);
    }
    marked_bytes = read_peak();
}

uint64_t strain_memory_rise(void)
{
    const uint64_t peak = read_peak();
    return peak - MIN(marked_bytes, peak);
}

void strain_send_lookup(struct wire *wire, uint64_t rows)
{
    wire_send(wire, "lookup",
              wire_format("{'features':[{'table':'wide','ids':[0],'tile':true}],'batch':%" PRIu64
                          "}",
                          rows));
}

void strain_expect_rows(struct wire *wire, uint64_t rows)
{
    msgpack_object reply;
    struct tensor output;
    struct status status;
    ck_assert_msg(wire_receive_raw(wire, &reply), "closed:\n%s", daemon_log(&strained));
    const msgpack_object *outputs = unpack_find(&reply.via.array.ptr[3], "outputs");
    ck_assert_msg(outputs, "%s", wire_json_show(wire_json_from(&reply)));
    ASSERT_OK(unpack_tensor(outputs->via.array.ptr, 0, NULL, &output, &status), &status);
    ck_assert(output.shape[0] == rows && tensor_real(&output, rows * DIM - 1) == 7);
}

struct pack strain_pack_select(uint64_t bytes)
{
    zeros = zeros ? zeros : calloc(1, MOST_SELECT_BYTES);
    ck_assert(zeros && bytes <= MOST_SELECT_BYTES);
    struct pack pack = {0};
    pack_request(&pack, 0, "select");
    pack_map(&pack, 2);
    pack_unsigned_entry(&pack, "k", 1);
    pack_text(&pack, "scores");
    pack_tensor(&pack, &(struct tensor){DTYPE_FLOAT32, MEMORY_HOST, 1, {bytes / 4}, .data = zeros});
    return pack;
}

uint64_t strain_offer(const struct wire *wire, const struct pack *pack, uint64_t start,
                      uint64_t end)
{
    for (struct iovec piece; start < end && pack_pieces(pack, start, &piece, 1) == 1;) {
        const ssize_t sent = send(wire->socket, piece.iov_base, MIN(piece.iov_len, end - start),
                                  MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent <= 0)
            break;
        start += (uint64_t)sent;
    }
    return start;
}
