/* Models: tables of the fixture's engine, each with a plain uncached copy that says what every
 * lookup must give. They last until the test ends. Tensors in device memory need the fixture of
 * device.h too. */
#ifndef HOTROW_TESTS_MODEL_H
#define HOTROW_TESTS_MODEL_H

#include "tests/support/engine/engine.h"

/* A model knows `size` ids, by their numbers. A dense table's ids are their numbers. A sparse
 * table's begin with -2, 0, 2^63-1 and -2^63, and then use all 64 bits. */
struct model {
    const char *name;
    uint64_t size;
    uint32_t dim;
    bool sparse;
    struct table_options options;

    struct row_format format;
    uint64_t version;
    uint64_t seed;
    uint8_t *rows;
    bool *present;
};

/* Creates the table, from the fields up to `options`. It replaces any model of the same name. */
struct model *model_create(struct model shape);
/* The same for a table that has just been created. */
struct model *model_adopt(struct model shape);
/* Creates it, and gives every id a random row. */
struct model *model_filled(struct model shape);
void model_free_all(void);

int64_t model_id(const struct model *model, uint64_t number);
/* The ids of `count` numbers from `first` on, as a feature's tensor. */
struct tensor model_ids(const struct model *model, uint64_t first, uint64_t count);

/* Each writes to both copies; an update takes random values. The first may fail. */
enum status_code model_try_update(struct model *model, struct tensor ids, enum update_op op,
                                  struct status *status);
void model_update(struct model *model, struct tensor ids, enum update_op op);
void model_delete(struct model *model, struct tensor ids);

/* Fails the test unless this is the result of these arguments, bit for bit. Bad offsets count as
 * clamped. */
void model_check(const struct lookup_args *args, const struct lookup_result *result);
/* Runs a lookup, which must succeed, and checks it. */
struct lookup_result model_lookup(struct lookup_args args);
/* The same for one row an id. */
struct lookup_result model_lookup_ids(const struct model *model, struct tensor ids);

/* A lookup of one row an id, and a request of any kind with such arguments. Both last as long as
 * fixture_alloc()'s memory. */
struct lookup_args model_args(const struct model *model, struct tensor ids);
struct request *model_request(enum request_kind kind, struct lookup_args args);
/* Awaits a submitted lookup, which must succeed, and checks it. */
void model_await(struct request *request);

/* Prefetches the features of `args`. Later, looks up its ticket with the rest, and checks that. */
struct prefetch_result model_prefetch(struct lookup_args args);
struct lookup_result model_redeem(struct optional ticket, struct lookup_args args);

/* Resident, or behind a cache of its own with so many lines. */
static inline struct table_options model_placed(uint64_t lines)
{
    return lines > 0 ? (struct table_options){.cache_rows = given(lines)}
                     : (struct table_options){.placement = given(PLACEMENT_RESIDENT)};
}

#define MODEL_SHARED ((struct table_options){.placement = given(PLACEMENT_CACHED)})

#define INTEGERS(...)                                                                              \
    vector_of(DTYPE_INT64, (const int64_t[]){__VA_ARGS__},                                         \
              sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t))

#endif
