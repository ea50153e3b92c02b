/* Listed rows: for each query of a group, some rows of a table on disk that are to be scored. They
 * are read a window at a time, each once however many queries list it, and a window is then a chunk
 * of its own, in which each query has candidates. Exclusions, tags and conditions are applied here,
 * as rows are listed. For the topk lane, during steps in which the reader has caught up. */
#ifndef HOTROW_ENGINE_SEARCH_TOPK_TOPK_LISTED_H
#define HOTROW_ENGINE_SEARCH_TOPK_TOPK_LISTED_H

#include "daemon/engine/search/topk/topk_columns.h"
#include "daemon/engine/search/topk/topk_window.h"

#define LISTED_QUERY_BITS 10

struct listed_rows {
    const struct reader *reader;
    uint64_t *pairs;    /* a row's number, and in the low bits a query; in the end, falling */
    uint64_t count;     /* that have not been scored */
    uint64_t in_window; /* the last so many */

    /* While rows are listed. */
    struct viewed_columns columns;
    struct id_map excluded;
    struct row_list exclude; /* that the map has */
};

/* The first takes room for so many pairs, and the last must follow within the step, even after a
 * failure. `query` and `options` are as the request gave them, with their lists on the host. */
enum status_code listed_begin(struct listed_rows *listed, const struct reader *reader,
                              uint64_t most, struct lease *lease, struct status *status);
enum status_code listed_add(struct listed_rows *listed, uint32_t which,
                            const struct search_query *query, const struct search_options *options,
                            struct row_list rows, struct status *status);
void listed_end(struct listed_rows *listed);

/* Has an empty window want the next rows. */
void listed_fill_window(struct listed_rows *listed, struct row_window *window);
/* Once that has been read: points each query's `candidates` to its places in the window, and gives
 * the rows' ids, and the attributes of boosts and groups, where both kernels and the host reach
 * them. `options` may be NULL. */
enum status_code listed_take_window(struct listed_rows *listed, const struct row_window *window,
                                    struct search_query *queries,
                                    const struct search_options *options, uint32_t query_count,
                                    struct lease *lease, struct column_set *columns,
                                    struct status *status);

#endif
