/* Requests to the daemon, through libhotrow as any client sends them. */
#include <stdlib.h>
#include <sys/param.h>

#include "clients/cli/loadtest/generator/request.h"

#define OUTPUT_ALIGNMENT 256

struct session {
    struct hotrow_client *client;
    const struct hotrow_buffer *inputs;  /* NULL: inline */
    const struct hotrow_buffer *outputs; /* likewise; a part for each slot */
    uint64_t output_bytes;               /* of a part */
    char *own_inputs;                    /* unless they are drawn straight into a host buffer */
    char *read_back;                     /* a part of a GPU buffer */
};

#define call(link, code)                                                                           \
    load_call((link)->load, ((struct session *)(link)->session)->client, code, status)

static uint64_t output_bytes(const struct load *load)
{
    const struct load_plan *plan = &load->plan;
    const uint64_t results = (uint64_t)plan->queries * plan->k;
    const uint64_t search = roundup(results * sizeof(int64_t), OUTPUT_ALIGNMENT) +
                            roundup(results * sizeof(float), OUTPUT_ALIGNMENT) +
                            roundup(plan->queries * sizeof(int32_t), OUTPUT_ALIGNMENT);
    const uint64_t lookup =
        load->table_count * roundup(load->output_rows * load->row_bytes, OUTPUT_ALIGNMENT);
    return MAX(plan->mix[LOAD_TOPK] ? search : OUTPUT_ALIGNMENT,
               plan->mix[LOAD_LOOKUP] || plan->mix[LOAD_PREFETCH] ? lookup : 0);
}

static enum status_code allocate(struct link *link, enum load_memory memory, uint64_t bytes,
                                 const struct hotrow_buffer **buffer, struct status *status)
{
    const struct session *session = link->session;
    const struct hotrow_alloc_args args = {
        .bytes = bytes,
        .memory = memory == LOAD_GPU ? HOTROW_MEMORY_GPU : HOTROW_MEMORY_HOST,
        .has_device = memory == LOAD_GPU && link->load->plan.has_device,
        .device = link->load->plan.device};
    return memory == LOAD_INLINE ? STATUS_OK
                                 : call(link, hotrow_alloc(session->client, &args, buffer));
}

/* Copies a part of the inputs to the GPU, if that is where they go. */
static enum status_code upload(struct link *link, const void *from, uint64_t bytes,
                               struct status *status)
{
    const struct session *session = link->session;
    if (link->load->plan.inputs != LOAD_GPU)
        return STATUS_OK;
    return call(link,
                hotrow_buffer_write(session->client, session->inputs,
                                    (uint64_t)((const char *)from - link->inputs), from, bytes));
}

static enum status_code daemon_connect(struct link *link, struct status *status)
{
    const struct load_plan *plan = &link->load->plan;
    struct session *session = link->session = calloc(1, sizeof *session);
    if (!session)
        return load_no_memory(status, "a connection");
    TRY(load_connect(link->load, &session->client, status));
    link->descriptor = hotrow_descriptor(session->client);
    session->output_bytes = output_bytes(link->load);
    TRY(allocate(link, plan->inputs, request_input_bytes(link), &session->inputs, status));
    TRY(allocate(link, plan->outputs, link->depth * session->output_bytes, &session->outputs,
                 status));
    if (plan->inputs != LOAD_HOST)
        session->own_inputs = calloc(1, request_input_bytes(link));
    link->inputs = plan->inputs == LOAD_HOST ? session->inputs->data : session->own_inputs;
    const bool reads_back = plan->outputs == LOAD_GPU && plan->verify;
    if (reads_back) {
        TRY(call(link, hotrow_buffer_map(session->client, session->outputs)));
        session->read_back = malloc(session->output_bytes);
    }
    if (!link->inputs || (reads_back && !session->read_back) || !request_lay_out(link))
        return load_no_memory(status, "the requests");
    return upload(link, link->inputs, request_input_bytes(link), status);
}

static void daemon_disconnect(struct link *link)
{
    struct session *session = link->session;
    if (!session)
        return;
    hotrow_close(session->client);
    free(session->own_inputs);
    free(session->read_back);
    free(session);
}

static enum status_code daemon_stage(struct link *link, const struct slot *slot,
                                     struct status *status)
{
    const struct load_plan *plan = &link->load->plan;
    if (slot->kind == LOAD_TOPK)
        return upload(link, slot->queries, plan->queries * plan->dim * sizeof(float), status);
    if (slot->kind == LOAD_UPDATE && plan->verify)
        TRY(upload(link, slot->values, slot->id_count * plan->dim * sizeof(float), status));
    return upload(link, slot->ids, slot->id_count * sizeof(int64_t), status);
}

/* `tensor` lies in the link's inputs. */
static struct hotrow_tensor input(const struct link *link, struct hotrow_tensor tensor)
{
    const struct session *session = link->session;
    const uint64_t offset = (uint64_t)((const char *)tensor.data - link->inputs);
    return session->inputs ? hotrow_in_buffer(tensor, session->inputs, offset) : tensor;
}

static struct hotrow_out output(const struct session *session, const struct slot *slot)
{
    if (!session->outputs)
        return (struct hotrow_out){0};
    return (struct hotrow_out){.buffer = session->outputs->id,
                               .offset = slot->index * session->output_bytes};
}

static void fill_features(const struct link *link, const struct slot *slot,
                          struct hotrow_feature *features)
{
    const struct load *load = link->load;
    for (uint32_t i = 0; i < load->table_count; i++) {
        const struct load_table *table = &load->tables[i];
        features[i] = (struct hotrow_feature){
            .table = table->name,
            .ids = input(link, hotrow_vector(HOTROW_INT64, slot->ids + table->first_id,
                                             request_feature_ids(load, slot, i)))};
        if (!table->bag)
            continue;
        features[i].pool = HOTROW_POOL_SUM;
        features[i].offsets = input(link, hotrow_vector(HOTROW_INT64, request_offsets(link, i),
                                                        request_output_rows(load, slot) + 1));
    }
}

static enum hotrow_code send_read(const struct link *link, struct slot *slot)
{
    const struct session *session = link->session;
    const struct load_plan *plan = &link->load->plan;
    struct hotrow_feature features[DLRM_TABLES];
    struct hotrow_lookup_args args = {.dtype = link->load->dtype,
                                      .out = output(session, slot),
                                      .has_device = plan->has_device,
                                      .device = plan->device};
    if (slot->kind == LOAD_TICKET) {
        args.ticket = slot->ticket;
    } else {
        fill_features(link, slot, features);
        args.features = features;
        args.feature_count = link->load->table_count;
    }
    if (slot->kind != LOAD_PREFETCH)
        return hotrow_send_lookup(session->client, &args, &slot->call);
    const struct hotrow_prefetch_args prefetch = {.features = features,
                                                  .feature_count = args.feature_count,
                                                  .has_device = plan->has_device,
                                                  .device = plan->device};
    return hotrow_send_prefetch(session->client, &prefetch, &slot->call);
}

static enum hotrow_code send_update(const struct link *link, struct slot *slot)
{
    const struct session *session = link->session;
    const struct load_plan *plan = &link->load->plan;
    const struct hotrow_update_args args = {
        .table = link->load->tables[0].name,
        .if_generation = link->load->tables[0].generation,
        .ids = input(link, hotrow_vector(HOTROW_INT64, slot->ids, slot->id_count)),
        .values =
            input(link, hotrow_matrix(HOTROW_FLOAT32, slot->values, slot->id_count, plan->dim))};
    return hotrow_send_update(session->client, &args, &slot->call);
}

static enum hotrow_code send_search(const struct link *link, struct slot *slot)
{
    const struct session *session = link->session;
    const struct load_plan *plan = &link->load->plan;
    const struct hotrow_topk_args args = {
        .table = link->load->tables[0].name,
        .k = plan->k,
        .queries =
            input(link, hotrow_matrix(HOTROW_FLOAT32, slot->queries, plan->queries, plan->dim)),
        .out = output(session, slot),
        .has_device = plan->has_device,
        .device = plan->device};
    return hotrow_send_topk(session->client, &args, &slot->call);
}

static enum status_code daemon_send(struct link *link, struct slot *slot, struct status *status)
{
    if (slot->kind == LOAD_UPDATE)
        return call(link, send_update(link, slot));
    return call(link, slot->kind == LOAD_TOPK ? send_search(link, slot) : send_read(link, slot));
}

static enum status_code daemon_receive(struct link *link, struct slot **slot, struct status *status)
{
    const struct session *session = link->session;
    struct hotrow_reply *reply;
    uint64_t number;
    const enum hotrow_code code = hotrow_wait_any(session->client, &number, 0, &reply);
    *slot = NULL;
    if (code == HOTROW_TIMED_OUT)
        return STATUS_OK;
    if (code == HOTROW_DISCONNECTED || code == HOTROW_BAD_REPLY || number == 0 ||
        (code != HOTROW_OK && hotrow_descriptor(session->client) < 0))
        return call(link, code);
    for (*slot = TAILQ_FIRST(&link->open); (*slot)->call != number;)
        *slot = TAILQ_NEXT(*slot, entry);
    (*slot)->reply = reply;
    (*slot)->ticket = reply && reply->prefetch ? reply->prefetch->ticket : 0;
    if (!reply)
        status_set(status, STATUS_UNAVAILABLE, "%s: %s", hotrow_code_name(code),
                   hotrow_message(session->client));
    return STATUS_OK;
}

/* A result's data in host memory, or NULL if it is not as asked or not in the slot's part. */
static const void *locate(const struct session *session, const struct slot *slot,
                          const struct hotrow_tensor *tensor, enum hotrow_dtype dtype,
                          uint64_t rows, uint64_t columns)
{
    if (!verify_is_shaped(tensor, dtype, rows, columns))
        return NULL;
    if (!session->outputs)
        return tensor->data;
    const uint64_t element =
        dtype == HOTROW_INT64 ? 8 : 4 >> (dtype == HOTROW_FLOAT16 || dtype == HOTROW_BFLOAT16);
    const uint64_t offset = tensor->offset - output(session, slot).offset;
    if (tensor->buffer != session->outputs->id ||
        offset > session->output_bytes - rows * MAX(columns, 1) * element)
        return NULL;
    return session->read_back ? session->read_back + offset : tensor->data;
}

static bool check_lookup(const struct link *link, const struct slot *slot,
                         const struct hotrow_lookup_result *result, struct verifier *verifier)
{
    const struct load *load = link->load;
    if (result->output_count != load->table_count || result->feature_count != load->table_count)
        return false;
    const uint64_t count = request_output_rows(load, slot);
    verify_version(verifier, result->versions[0], slot->least_version);
    for (uint32_t i = 0; i < load->table_count; i++) {
        const struct load_table *table = &load->tables[i];
        const uint32_t bag = MAX(table->bag, 1);
        const char *rows =
            locate(link->session, slot, &result->outputs[i], load->dtype, count, load->plan.dim);
        if (!rows)
            return false;
        for (uint64_t row = 0; row < count; row++)
            verify_row(verifier, table, slot->ids + table->first_id + row * bag, bag,
                       result->versions[i], rows + row * load->row_bytes);
    }
    return true;
}

static bool check_search(const struct link *link, const struct slot *slot,
                         const struct hotrow_topk_result *result, struct verifier *verifier)
{
    const struct session *session = link->session;
    const struct load_plan *plan = &link->load->plan;
    const int64_t *ids = locate(session, slot, &result->ids, HOTROW_INT64, plan->queries, plan->k);
    const float *scores =
        locate(session, slot, &result->scores, HOTROW_FLOAT32, plan->queries, plan->k);
    const int32_t *counts = locate(session, slot, &result->counts, HOTROW_INT32, plan->queries, 0);
    if (!ids || !scores || !counts)
        return false;
    verify_version(verifier, result->version, slot->least_version);
    for (uint64_t i = 0; i < plan->queries; i++)
        verify_search(verifier, slot->queries + i * plan->dim, ids + i * plan->k,
                      scores + i * plan->k, counts[i], result->version);
    return true;
}

static enum status_code check(struct link *link, const struct slot *slot,
                              const struct hotrow_reply *reply, struct verifier *verifier,
                              struct status *status)
{
    const struct session *session = link->session;
    if (session->read_back)
        TRY(call(link,
                 hotrow_buffer_read(session->client, session->outputs, output(session, slot).offset,
                                    session->read_back, session->output_bytes)));
    if (!(reply->lookup ? check_lookup(link, slot, reply->lookup, verifier)
                        : check_search(link, slot, reply->topk, verifier)))
        verify_fault(verifier, &link->load->tables[0],
                     "a %s result has the wrong type, shape or place", load_kind_names[slot->kind]);
    return STATUS_OK;
}

static enum status_code daemon_finish(struct link *link, struct slot *slot,
                                      struct verifier *verifier, struct status *status)
{
    struct hotrow_reply *reply = slot->reply;
    request_end(link->load, slot, reply && reply->write ? reply->write->version : 0);
    const bool checks = verifier && reply && (reply->lookup || reply->topk);
    const enum status_code code = checks ? check(link, slot, reply, verifier, status) : STATUS_OK;
    hotrow_reply_free(reply);
    return code;
}

const struct target target_daemon = {
    .prepare = tables_prepare,
    .clean = tables_clean,
    .renew = tables_renew,
    .count = tables_count,
    .connect = daemon_connect,
    .disconnect = daemon_disconnect,
    .stage = daemon_stage,
    .send = daemon_send,
    .receive = daemon_receive,
    .finish = daemon_finish,
};
