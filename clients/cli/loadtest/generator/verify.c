#include "clients/cli/loadtest/generator/verify.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/param.h>

#include "common/base/half.h"

/* Of the editions of a bag's rows, while updates race with it. */
#define MOST_COMBINATIONS 256

bool verify_open(struct verifier *verifier, const struct load *load, struct load_result *result)
{
    *verifier = (struct verifier){.load = load, .result = result};
    struct arena *arena = &verifier->arena;
    uint32_t bag = 1;
    for (uint32_t i = 0; i < load->table_count; i++)
        bag = MAX(bag, load->tables[i].bag);
    verifier->row = arena_alloc(arena, load->plan.dim, sizeof(float));
    verifier->sum = arena_alloc(arena, load->plan.dim, sizeof(float));
    verifier->narrowed = arena_alloc(arena, load->plan.dim, sizeof(float));
    verifier->spans = arena_alloc(arena, bag, sizeof *verifier->spans);
    verifier->found = arena_alloc(arena, load->plan.k, sizeof *verifier->found);
    return verifier->row && verifier->sum && verifier->narrowed && verifier->spans &&
           verifier->found;
}

void verify_close(struct verifier *verifier)
{
    arena_clear(&verifier->arena);
}

void verify_fault(struct verifier *verifier, const struct load_table *table, const char *format,
                  ...)
{
    struct load_result *result = verifier->result;
    if (result->wrong++ > 0)
        return;
    const int used =
        snprintf(result->first_wrong, sizeof result->first_wrong, "table \"%s\": ", table->name);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(result->first_wrong + used, sizeof result->first_wrong - (size_t)used, format,
              arguments);
    va_end(arguments);
}

bool verify_is_shaped(const struct hotrow_tensor *tensor, enum hotrow_dtype dtype, uint64_t rows,
                      uint64_t columns)
{
    return tensor->dtype == dtype && tensor->rank == (columns ? 2 : 1) &&
           tensor->shape[0] == rows && (columns == 0 || tensor->shape[1] == columns);
}

void verify_version(struct verifier *verifier, uint64_t version, uint64_t least)
{
    if (version < least)
        verify_fault(verifier, &verifier->load->tables[0],
                     "a reply is of version %" PRIu64 ", though version %" PRIu64
                     " was confirmed before the request",
                     version, least);
}

static float widen(enum hotrow_dtype dtype, const void *row, uint64_t column)
{
    if (dtype == HOTROW_FLOAT32)
        return ((const float *)row)[column];
    const uint16_t half = ((const uint16_t *)row)[column];
    return dtype == HOTROW_FLOAT16 ? float16_widen(half) : bfloat16_widen(half);
}

/* `combination` has a digit for each id: how many editions back its row is. */
static void add_rows(struct verifier *verifier, const struct truth *truth, const int64_t *ids,
                     uint32_t count, uint32_t combination)
{
    for (uint32_t i = 0; i < count; i++) {
        const struct truth_span span = verifier->spans[i];
        const uint8_t edition = (uint8_t)(span.newest - combination % span.count);
        combination /= span.count;
        truth_read(truth, ids[i], edition, i ? verifier->row : verifier->sum);
        for (uint64_t column = 0; i > 0 && column < truth->dim; column++)
            verifier->sum[column] += verifier->row[column];
    }
}

/* The first column that is wrong, or dim. Only int8 cannot hold the generated values exactly; its
 * error may also tip the rounding to 16 bits. */
static uint64_t compare(struct verifier *verifier, uint32_t count, const void *row)
{
    const struct load *load = verifier->load;
    const bool inexact = !load->plan.table && strcmp(load->plan.options.row_type, "int8") == 0;
    load_narrow(verifier->sum, load->plan.dim, load->dtype, verifier->narrowed);
    if (memcmp(verifier->narrowed, row, load->row_bytes) == 0)
        return load->plan.dim;
    for (uint64_t column = 0; column < load->plan.dim; column++) {
        const float right = widen(load->dtype, verifier->narrowed, column);
        const float given = widen(load->dtype, row, column);
        const float slack =
            1e-4F * (float)count + (load->dtype == HOTROW_FLOAT32 ? 0 : fabsf(right) / 128);
        if (given != right && !(isnan(given) && isnan(right)) &&
            !(inexact && fabsf(given - right) <= slack))
            return column;
    }
    return load->plan.dim;
}

/* 0 if they are too many, or a row is not known. */
static uint32_t count_combinations(struct verifier *verifier, const struct truth *truth,
                                   const int64_t *ids, uint32_t count, uint64_t version)
{
    uint32_t combinations = 1;
    for (uint32_t i = 0; i < count; i++) {
        verifier->spans[i] = truth_span(truth, ids[i], version);
        combinations *= verifier->spans[i].count;
        if (combinations > MOST_COMBINATIONS)
            return 0;
    }
    return combinations;
}

void verify_row(struct verifier *verifier, const struct load_table *table, const int64_t *ids,
                uint32_t count, uint64_t version, const void *row)
{
    const uint32_t combinations = count_combinations(verifier, &table->truth, ids, count, version);
    if (combinations == 0) {
        verifier->result->unchecked++;
        return;
    }
    verifier->result->checked++;
    uint64_t column = 0;
    for (uint32_t combination = 0; combination < combinations; combination++) {
        add_rows(verifier, &table->truth, ids, count, combination);
        column = compare(verifier, count, row);
        if (column == table->truth.dim)
            return;
    }
    verify_fault(verifier, table, "column %" PRIu64 " of %s %" PRId64 " is %.9g, not %.9g", column,
                 count > 1 ? "the bag that starts with id" : "id", ids[0],
                 widen(verifier->load->dtype, row, column), verifier->sum[column]);
}
