#include "clients/cli/loadtest/generator/request.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define PART_ALIGNMENT 256

static uint64_t offsets_bytes(const struct load *load)
{
    return load->tables[0].bag ? roundup((load->output_rows + 1) * sizeof(int64_t), PART_ALIGNMENT)
                               : 0;
}

static uint64_t ids_bytes(const struct load *load)
{
    return roundup(load->lookup_ids * sizeof(int64_t), PART_ALIGNMENT);
}

static uint64_t vectors_bytes(const struct load_plan *plan, enum load_kind kind)
{
    const uint64_t count = kind == LOAD_UPDATE ? plan->ids : plan->queries;
    return plan->mix[kind] ? roundup(count * plan->dim * sizeof(float), PART_ALIGNMENT) : 0;
}

static uint64_t slot_start(const struct load *load, uint32_t slot)
{
    return load->table_count * offsets_bytes(load) +
           slot * (ids_bytes(load) + vectors_bytes(&load->plan, LOAD_UPDATE) +
                   vectors_bytes(&load->plan, LOAD_TOPK));
}

uint64_t request_input_bytes(const struct link *link)
{
    return slot_start(link->load, link->depth);
}

const int64_t *request_offsets(const struct link *link, uint32_t table)
{
    return (const int64_t *)(link->inputs + table * offsets_bytes(link->load));
}

static void lay_out_slot(struct link *link, uint32_t index)
{
    const struct load *load = link->load;
    const struct load_plan *plan = &load->plan;
    char *ids = link->inputs + slot_start(load, index);
    char *values = ids + ids_bytes(load);
    struct slot *slot = &link->slots[index];
    *slot = (struct slot){.index = index,
                          .ids = (int64_t *)ids,
                          .values = (float *)values,
                          .queries = (float *)(values + vectors_bytes(plan, LOAD_UPDATE))};
    /* Unless they are to be checked, a slot's updates all write these values. */
    for (uint64_t i = 0; plan->mix[LOAD_UPDATE] && i < plan->ids; i++)
        truth_read(&load->tables[0].truth, (int64_t)(index * plan->ids + i), 1,
                   slot->values + i * plan->dim);
    TAILQ_INSERT_TAIL(&link->free, slot, entry);
}

bool request_lay_out(struct link *link)
{
    const struct load *load = link->load;
    link->slots = calloc(link->depth, sizeof *link->slots);
    if (!link->slots)
        return false;
    for (uint32_t table = 0; table < load->table_count && load->tables[table].bag; table++) {
        int64_t *offsets = (int64_t *)request_offsets(link, table);
        for (uint64_t bag = 0; bag <= load->output_rows; bag++)
            offsets[bag] = (int64_t)(bag * load->tables[table].bag);
    }
    for (uint32_t index = 0; index < link->depth; index++)
        lay_out_slot(link, index);
    return true;
}

static enum load_kind draw_kind(struct link *link)
{
    const uint32_t *mix = link->load->plan.mix;
    uint64_t total = 0;
    for (enum load_kind kind = 0; kind < LOAD_TICKET; kind++)
        total += mix[kind];
    enum load_kind kind = 0;
    for (uint64_t point = random_below(&link->kind_random, total); point >= mix[kind]; kind++)
        point -= mix[kind];
    return kind;
}

/* All links take their turns from one position, so that the trace keeps its order. Returns how many
 * of the ids there are before its end. */
static uint64_t claim_trace(struct load *load, uint64_t count, uint64_t *position)
{
    *position = atomic_fetch_add(&load->trace_position, count);
    return MIN(count, load->trace_end - MIN(*position, load->trace_end));
}

static uint64_t follow_trace(struct load *load, int64_t *ids, uint64_t wanted)
{
    const uint64_t length = load->plan.trace_count;
    uint64_t position;
    const uint64_t count = claim_trace(load, wanted, &position);
    position %= length;
    for (uint64_t done = 0; done < count; position = 0) {
        const uint64_t piece = MIN(count - done, length - position);
        memcpy(ids + done, load->trace + position, piece * sizeof *ids);
        done += piece;
    }
    return count;
}

static void draw_ids(struct link *link, struct slot *slot, uint64_t count)
{
    int64_t *ids = slot->ids;
    const struct load_table *table = &link->load->tables[0];
    const enum load_draw draw = link->load->plan.draw;
    uint64_t random = link->id_random;
    slot->id_count = count;
    if (draw == LOAD_TRACE)
        slot->id_count = follow_trace(link->load, ids, count);
    else if (draw == LOAD_UNIFORM)
        for (uint64_t i = 0; i < count; i++)
            ids[i] = (int64_t)((unsigned __int128)random_next(&random) * table->rows >> 64);
    else
        for (uint64_t i = 0; i < count; i++)
            ids[i] = (int64_t)zipf_draw(&table->zipf, &random);
    link->id_random = random;
}

static void draw_samples(struct link *link, struct slot *slot)
{
    const struct load *load = link->load;
    int64_t *ids = slot->ids;
    slot->id_count = load->lookup_ids;
    for (uint32_t feature = 0; feature < DLRM_TABLES; feature++) {
        const struct load_table *table = &load->tables[feature];
        for (uint64_t sample = 0; sample < load->output_rows; sample++, ids += table->bag)
            dlrm_fill_bag(feature, table->rows, zipf_draw(&table->zipf, &link->id_random), ids);
    }
}

static void draw_update(struct link *link, struct slot *slot)
{
    const struct load_plan *plan = &link->load->plan;
    struct truth *truth = &link->load->tables[0].truth;
    draw_ids(link, slot, plan->ids);
    for (uint64_t i = 0; truth->rows && i < slot->id_count; i++)
        truth_read(truth, slot->ids[i], truth_begin_write(truth, slot->ids[i]),
                   slot->values + i * plan->dim);
}

/* In 128ths, which no row type rounds. */
static void draw_queries(struct link *link, float *queries)
{
    const uint64_t count = link->load->plan.queries * link->load->plan.dim;
    for (uint64_t i = 0; i < count; i++)
        queries[i] = (float)((int)(random_next(&link->query_random) >> 56) - 128) / 128;
}

bool request_draw(struct link *link, struct slot *slot)
{
    if (link->load->trace_position >= link->load->trace_end)
        return false;
    slot->kind = draw_kind(link);
    slot->id_count = 0;
    if (slot->kind == LOAD_TOPK)
        draw_queries(link, slot->queries);
    else if (slot->kind == LOAD_UPDATE)
        draw_update(link, slot);
    else if (link->load->plan.draw == LOAD_DLRM)
        draw_samples(link, slot);
    else
        draw_ids(link, slot, link->load->lookup_ids);
    return slot->kind == LOAD_TOPK || slot->id_count > 0;
}

bool request_skip(struct load *load)
{
    uint64_t position;
    return !load_replays_once(&load->plan) || claim_trace(load, load->lookup_ids, &position) > 0;
}

uint64_t request_id_count(const struct slot *slot)
{
    return slot->kind == LOAD_TICKET ? 0 : slot->id_count;
}

/* Only a trace ends, and it has one table. */
uint64_t request_feature_ids(const struct load *load, const struct slot *slot, uint32_t table)
{
    return MIN(load->tables[table].id_count, slot->id_count);
}

uint64_t request_output_rows(const struct load *load, const struct slot *slot)
{
    return request_feature_ids(load, slot, 0) / MAX(load->tables[0].bag, 1);
}

void request_end(struct load *load, const struct slot *slot, uint64_t version)
{
    struct truth *truth = &load->tables[0].truth;
    if (slot->kind == LOAD_UPDATE && truth->rows)
        truth_end_write(truth, slot->ids, slot->id_count, version);
}
