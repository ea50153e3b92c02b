#include "daemon/store/host/write_order.h"

#include <stdlib.h>

#include "daemon/store/host/host_tier.h"

#define PREFETCH_DISTANCE 8

static struct order_links *all_links(const struct host_tier *host)
{
    return (struct order_links *)host->columns[COLUMN_ORDER].base;
}

static struct order_links *links_of(struct host_tier *host, uint32_t link)
{
    return link ? &all_links(host)[link - 1] : &host->order.ends;
}

uint64_t write_order_next(const struct host_tier *host, uint64_t row)
{
    const uint32_t link = row == ROW_NONE ? host->order.ends.newer : all_links(host)[row].newer;
    return link ? link - 1 : ROW_NONE;
}

void write_order_follow_move(struct host_tier *host, uint64_t row)
{
    const struct order_links links = all_links(host)[row];
    links_of(host, links.older)->newer = links_of(host, links.newer)->older = (uint32_t)row + 1;
}

void write_order_remove(struct host_tier *host, uint64_t row)
{
    const struct order_links links = all_links(host)[row];
    links_of(host, links.older)->newer = links.newer;
    links_of(host, links.newer)->older = links.older;
}

static void append(struct host_tier *host, uint64_t row, uint64_t time)
{
    all_links(host)[row] = (struct order_links){.older = host->order.ends.older};
    write_order_follow_move(host, row);
    host_tier_times(host)[row] = time;
    host->order.last = max_u64(host->order.last, time);
}

/* A row that has just been added has the time 0, and is not in the list. */
void write_order_renew(struct host_tier *host, const uint64_t *rows, uint64_t count, uint64_t first)
{
    const uint64_t *times = host_tier_times(host);
    for (uint64_t i = 0; i < count; i++) {
        const uint64_t later = rows[min_u64(i + PREFETCH_DISTANCE, count - 1)];
        __builtin_prefetch(&times[later], 1);
        __builtin_prefetch(&all_links(host)[later], 1);
        const bool is_listed = times[rows[i]] != 0;
        if (is_listed && first == 0)
            continue;
        if (is_listed)
            write_order_remove(host, rows[i]);
        append(host, rows[i], first ? first + i : host->order.last + 1);
    }
}

void write_order_fill(struct host_tier *host)
{
    for (uint64_t row = 0; row < host->row_count; row++)
        append(host, row, host->order.last + 1);
}

static int compare_times(const void *a, const void *b, void *context)
{
    const uint64_t *times = context;
    const uint32_t first = ((const struct order_links *)a)->older;
    const uint32_t second = ((const struct order_links *)b)->older;
    if (times[first] != times[second])
        return times[first] < times[second] ? -1 : 1;
    return (first > second) - (first < second);
}

/* The row numbers are sorted in the `older` halves, from which the `newer` ones are made, and the
 * reverse. Only a file from elsewhere has equal times, which are parted here. */
void write_order_sort(struct host_tier *host)
{
    struct order_links *links = all_links(host);
    uint64_t *times = host_tier_times(host);
    for (uint64_t row = 0; row < host->row_count; row++)
        links[row] = (struct order_links){.older = (uint32_t)row};
    qsort_r(links, host->row_count, sizeof *links, compare_times, times);
    uint32_t previous = 0;
    host->order.last = 0;
    for (uint64_t place = 0; place < host->row_count; place++) {
        const uint32_t row = links[place].older;
        host->order.last = times[row] = max_u64(times[row], host->order.last + 1);
        links_of(host, previous)->newer = row + 1;
        previous = row + 1;
    }
    links_of(host, host->order.ends.newer)->older = 0;
    for (uint64_t row = 0; row < host->row_count; row++)
        links_of(host, links[row].newer)->older = (uint32_t)row + 1;
}
