/* A chunk's attributes and ids, as they were in the viewed version: on the host, and where kernels
 * reach them. A GPU has them in the table's mirror (mirror.h). Those that it lacks, or that a write
 * has changed since the view began, are brought through scratch. For the topk lane. */
#ifndef HOTROW_ENGINE_SEARCH_TOPK_TOPK_COLUMNS_H
#define HOTROW_ENGINE_SEARCH_TOPK_TOPK_COLUMNS_H

#include "daemon/engine/lane.h"
#include "daemon/engine/where/where.h"
#include "daemon/store/read_view.h"

/* What kernels will read. */
struct column_order {
    attribute_set attributes;
    attribute_set members; /* of those, the sets whose members they look at */
    bool ids;              /* of a sparse table */
};

struct column_set {
    const int64_t *ids;
    struct value_column attributes[LIMIT_ATTRIBUTES]; /* those that were ordered */
};

struct chunk_columns {
    struct column_set host;   /* with a sparse table's ids, ordered or not */
    struct column_set device; /* for kernels */
};

/* Whether kernels can have a sparse table's ids without an upload of them all. */
bool columns_have_ids(const struct lane *lane, const struct read_view *view);
/* Makes room on the device, and returns how many rows a chunk may have. */
uint64_t columns_prepare(const struct lane *lane, const struct read_view *view,
                         struct column_order order);

/* Some rows of a view. */
struct row_span {
    const struct read_view *view;
    uint64_t first;
    uint64_t count;
};

/* Queues its copies on the lane's stream. Whatever it returns, close them once that has been waited
 * for. Meanwhile nothing may ask for any of the budget. */
enum status_code columns_open(const struct lane *lane, struct row_span rows,
                              struct column_order order, struct lease *lease,
                              struct chunk_columns *columns, struct status *status);
void columns_close(const struct lane *lane, const struct read_view *view, bool has_failed);

#endif
