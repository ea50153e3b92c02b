#include "tests/bench/bare_read.h"

#include <inttypes.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

enum {
    SEND_BYTES = 4096,
    MOST_FRAMING = 32, /* of an array and of a string */
    TIMEOUT_MS = 30000,
};

#define NONE UINT32_MAX

struct bare_bucket {
    char key[64];
    uint32_t key_length, node;
    uint32_t first, count; /* of the batch's ids */
};

struct bare_node {
    struct resp output;
    char *input;
    size_t expected, received;
};

struct bare_id {
    uint32_t next;     /* in its bucket */
    const char *value; /* where its row will arrive */
};

struct bare_reader {
    const struct layout_head *head;
    struct bare_bucket *buckets;
    struct bare_id *ids;
    uint32_t *same_as; /* the first position that has this one's id */
    uint32_t *touched;
    unsigned node_count;
    struct bare_node nodes[CLUSTER_MAX_NODES];
    struct pollfd sockets[CLUSTER_MAX_NODES];
};

static void close_reader(struct bench *bench, void *resource)
{
    (void)bench;
    struct bare_reader *reader = resource;
    for (unsigned i = 0; i < reader->node_count; i++) {
        close(reader->sockets[i].fd);
        resp_reset(&reader->nodes[i].output, 0);
    }
}

static void name_buckets(struct bare_reader *reader)
{
    const struct layout_head *head = reader->head;
    for (uint64_t i = 0; i < head->buckets; i++) {
        struct bare_bucket *bucket = &reader->buckets[i];
        bucket->key_length =
            (uint32_t)snprintf(bucket->key, sizeof bucket->key, "hotrow:%.12s:%" PRIu64 ":%" PRIu64,
                               head->table, head->generation, i);
        const unsigned slot = redis_slot(bucket->key, bucket->key_length);
        while (slot >= (bucket->node + 1) * REDIS_SLOTS / reader->node_count)
            bucket->node++;
    }
}

enum status_code bare_open(struct bench *bench, const struct cluster *cluster,
                           const struct layout_head *head, uint32_t most_ids,
                           struct bare_reader **reader)
{
    TRY(bench_alloc(bench, MEMORY_HOST, sizeof **reader, reader));
    struct bare_reader *fresh = *reader;
    fresh->head = head;
    TRY(bench_defer(bench, close_reader, fresh));
    TRY(bench_alloc(bench, MEMORY_HOST, head->buckets * sizeof *fresh->buckets, &fresh->buckets));
    TRY(bench_alloc(bench, MEMORY_HOST, most_ids * sizeof *fresh->ids, &fresh->ids));
    TRY(bench_alloc(bench, MEMORY_HOST, most_ids * sizeof *fresh->same_as, &fresh->same_as));
    TRY(bench_alloc(bench, MEMORY_HOST, most_ids * sizeof *fresh->touched, &fresh->touched));
    const size_t reply_bytes = MOST_FRAMING + sizeof(struct layout_prefix) + head->format.stride;
    for (unsigned i = 0; i < cluster->count; i++) {
        TRY(bench_alloc(bench, MEMORY_HOST, most_ids * reply_bytes, &fresh->nodes[i].input));
        const int socket = cluster_connect(cluster, i);
        if (socket < 0)
            return bench_fail(bench, "cannot connect to the store");
        setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        fresh->sockets[fresh->node_count++] = (struct pollfd){.fd = socket, .events = POLLIN};
    }
    name_buckets(fresh);
    return STATUS_OK;
}

/* Returns how many buckets they touch. */
static uint32_t group(struct bare_reader *reader, const int64_t *ids, uint32_t count, bool once)
{
    uint32_t touched = 0;
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t number = (uint32_t)layout_bucket(reader->head, (uint64_t)ids[i]);
        struct bare_bucket *bucket = &reader->buckets[number];
        if (bucket->count == 0) {
            reader->touched[touched++] = number;
            bucket->first = NONE;
        }
        uint32_t same = once ? bucket->first : NONE;
        while (same != NONE && ids[same] != ids[i])
            same = reader->ids[same].next;
        reader->same_as[i] = same == NONE ? i : same;
        if (same == NONE) {
            reader->ids[i].next = bucket->first;
            bucket->first = i;
            bucket->count++;
        }
    }
    return touched;
}

static size_t header_bytes(size_t number)
{
    size_t bytes = 4;
    for (; number >= 10; number /= 10)
        bytes++;
    return bytes;
}

static void ask(struct bare_reader *reader, struct bare_bucket *bucket, const int64_t *ids)
{
    struct bare_node *node = &reader->nodes[bucket->node];
    const size_t value_bytes = sizeof(struct layout_prefix) + reader->head->format.stride;
    resp_begin(&node->output, 2 + (size_t)bucket->count);
    resp_word(&node->output, "HMGET", 5);
    resp_word(&node->output, bucket->key, bucket->key_length);
    node->expected += header_bytes(bucket->count);
    for (uint32_t i = bucket->first; i != NONE; i = reader->ids[i].next) {
        resp_word(&node->output, &ids[i], sizeof *ids);
        node->expected += header_bytes(value_bytes);
        reader->ids[i].value = node->input + node->expected + sizeof(struct layout_prefix);
        node->expected += value_bytes + 2;
    }
    bucket->count = 0;
}

/* It may block, but only briefly: Redis reads on, however many replies wait. */
static bool flush(struct bare_reader *reader, unsigned node)
{
    struct resp *output = &reader->nodes[node].output;
    const size_t length = output->length;
    output->length = 0;
    return length == 0 ||
           send(reader->sockets[node].fd, output->bytes, length, MSG_NOSIGNAL) == (ssize_t)length;
}

static bool receive(struct bare_reader *reader)
{
    for (;;) {
        bool owed = false;
        for (unsigned i = 0; i < reader->node_count; i++)
            owed |= reader->nodes[i].received < reader->nodes[i].expected;
        if (!owed)
            return true;
        if (poll(reader->sockets, reader->node_count, TIMEOUT_MS) <= 0)
            return false;
        for (unsigned i = 0; i < reader->node_count; i++) {
            struct bare_node *node = &reader->nodes[i];
            if (!reader->sockets[i].revents)
                continue;
            const ssize_t got = recv(reader->sockets[i].fd, node->input + node->received,
                                     node->expected - node->received, 0);
            if (got <= 0)
                return false;
            node->received += (size_t)got;
        }
    }
}

enum status_code bare_send(struct bench *bench, struct bare_reader *reader, const int64_t *ids,
                           uint32_t count, bool once)
{
    bool good = true;
    for (unsigned i = 0; i < reader->node_count; i++)
        reader->nodes[i].expected = reader->nodes[i].received = 0;
    const uint32_t touched = group(reader, ids, count, once);
    for (uint32_t i = 0; i < touched; i++) {
        struct bare_bucket *bucket = &reader->buckets[reader->touched[i]];
        ask(reader, bucket, ids);
        if (reader->nodes[bucket->node].output.length >= SEND_BYTES)
            good &= flush(reader, bucket->node);
    }
    for (unsigned i = 0; i < reader->node_count; i++)
        good &= flush(reader, i);
    return good ? STATUS_OK : bench_fail(bench, "the store took no commands");
}

enum status_code bare_receive(struct bench *bench, struct bare_reader *reader, uint32_t count,
                              uint8_t *rows)
{
    if (!receive(reader))
        return bench_fail(bench, "the store did not send the rows");
    const size_t stride = reader->head->format.stride;
    for (uint32_t i = 0; i < count; i++)
        memcpy(rows + i * stride, reader->ids[reader->same_as[i]].value, stride);
    return STATUS_OK;
}
