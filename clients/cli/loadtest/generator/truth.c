#include "clients/cli/loadtest/generator/truth.h"

#include <string.h>
#include <sys/param.h>

#include "clients/cli/loadtest/generator/ids.h"
#include "common/base/random.h"

#define EDITIONS 256
#define CODES_A_WORD 16

static const float code_values[16] = {-1, -0.875F, -0.75F, -0.625F, -0.5F, -0.375F, -0.25F, -0.125F,
                                      0,  0.125F,  0.25F,  0.375F,  0.5F,  0.625F,  0.75F,  0.875F};

struct truth_span truth_span(const struct truth *truth, int64_t id, uint64_t version)
{
    if (truth->copied_ids)
        return (struct truth_span){.count = version == truth->version &&
                                            ids_find(truth->copied_ids, truth->copied_count, id)};
    if (!truth->rows)
        return (struct truth_span){.count = 1};
    /* Each edition took at least one version, which bounds how far back an older reply can see. */
    const struct truth_row row = truth->rows[id];
    const int32_t behind = row.since ? (int32_t)(row.since - (uint32_t)version) : 0;
    if (behind > 0)
        return (struct truth_span){row.edition, MIN((uint32_t)behind + 1, EDITIONS)};
    return (struct truth_span){(uint8_t)(row.edition + row.pending), 1U + row.pending};
}

static void generate(const struct truth *truth, int64_t id, uint8_t edition, float *row)
{
    const uint64_t dim = truth->dim;
    uint64_t random = mix_u64(truth->salt + (uint64_t)id * EDITIONS + edition);
    for (uint64_t first = 0; first < dim; first += CODES_A_WORD) {
        uint64_t codes = random_next(&random);
        for (uint64_t i = first; i < MIN(first + CODES_A_WORD, dim); i++, codes >>= 4)
            row[i] = code_values[codes & 15];
    }
    if (truth->quantised && dim > 1) {
        const uint64_t lowest = random_below(&random, dim);
        row[lowest] = code_values[0];
        row[(lowest + 1) % dim] = code_values[15];
    }
}

void truth_read(const struct truth *truth, int64_t id, uint8_t edition, float *row)
{
    if (!truth->copied_ids) {
        generate(truth, id, edition, row);
        return;
    }
    const size_t place = ids_find(truth->copied_ids, truth->copied_count, id) - truth->copied_ids;
    memcpy(row, truth->copied_rows + place * truth->dim, truth->dim * sizeof *row);
}

uint8_t truth_begin_write(struct truth *truth, int64_t id)
{
    struct truth_row before = truth->rows[id];
    struct truth_row after;
    do {
        after = before;
        after.pending |= before.writers == 0;
        after.writers++;
    } while (!atomic_compare_exchange_weak(&truth->rows[id], &before, after));
    return (uint8_t)(after.edition + after.pending);
}

static void end_write(_Atomic struct truth_row *row, uint64_t version)
{
    struct truth_row before = *row;
    struct truth_row after;
    do {
        after = before;
        after.writers--;
        if (version && before.pending) {
            after.edition++;
            after.pending = 0;
            after.since = (uint32_t)version;
        }
    } while (!atomic_compare_exchange_weak(row, &before, after));
}

void truth_end_write(struct truth *truth, const int64_t *ids, size_t count, uint64_t version)
{
    for (size_t i = 0; i < count; i++)
        end_write(&truth->rows[ids[i]], version);
    uint64_t seen = truth->version;
    while (seen < version && !atomic_compare_exchange_weak(&truth->version, &seen, version))
        continue;
}
