#include "daemon/server/traffic.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "common/base/histogram.h"

/* A read that ends after its table's drop leaves a record behind, so their number needs a bound. */
#define MOST_TABLES 16384

const uint64_t traffic_bounds_ns[TRAFFIC_BOUNDS] = {
    10000,     25000,     50000,     100000,     250000,     500000,
    1000000,   2500000,   5000000,   10000000,   25000000,   50000000,
    100000000, 250000000, 500000000, 1000000000, 2500000000, 10000000000};

unsigned traffic_bucket(uint64_t nanoseconds)
{
    unsigned bucket = 0;
    while (bucket < TRAFFIC_BOUNDS && nanoseconds > traffic_bounds_ns[bucket])
        bucket++;
    return bucket;
}

struct table_traffic {
    struct table_traffic *next;
    uint64_t serial;
    uint64_t requests;
    struct traffic_summary summary; /* as of its own count of requests */
    struct durations durations[TRAFFIC_KINDS];
    float latest_ns[TRAFFIC_LATEST];
    char name[];
};

/* The link that holds the table's record, or the end of its chain. */
static struct table_traffic **find(struct traffic *traffic, const char *name)
{
    uint32_t hash = 0;
    for (const char *letter = name; *letter; letter++)
        hash = hash * 31 + (unsigned char)*letter;
    struct table_traffic **link = &traffic->chains[hash % TRAFFIC_CHAINS];
    while (*link && strcmp((*link)->name, name) != 0)
        link = &(*link)->next;
    return link;
}

static void remove_at(struct traffic *traffic, struct table_traffic **link)
{
    struct table_traffic *table = *link;
    if (!table)
        return;
    *link = table->next;
    traffic->tables--;
    free(table);
}

static void count(struct traffic *traffic, const char *name, enum traffic_kind kind,
                  uint64_t nanoseconds)
{
    if (traffic->tables > MOST_TABLES)
        traffic_clear(traffic);
    struct table_traffic **link = find(traffic, name);
    if (!*link) {
        const size_t name_bytes = strlen(name) + 1;
        *link = calloc(1, sizeof **link + name_bytes);
        if (!*link)
            return;
        memcpy((*link)->name, name, name_bytes);
        traffic->tables++;
    }
    struct table_traffic *table = *link;
    if (table->serial == traffic->serial)
        return;
    table->latest_ns[table->requests++ % TRAFFIC_LATEST] = (float)nanoseconds;
    table->durations[kind].counts[traffic_bucket(nanoseconds)]++;
    table->durations[kind].total_ns += nanoseconds;
    table->serial = traffic->serial;
}

static void count_merge(struct traffic *traffic, const struct request *request,
                        uint64_t nanoseconds)
{
    const struct write_result *result = &request->result.write;
    if (!request->args.load.all)
        count(traffic, request->args.load.table, TRAFFIC_WRITE, nanoseconds);
    for (size_t i = 0; i < result->table_count; i++)
        count(traffic, result->tables[i].name, TRAFFIC_WRITE, nanoseconds);
}

void traffic_count(struct traffic *traffic, const struct request *request, uint64_t nanoseconds)
{
    const enum request_kind kind = request->kind;
    traffic->serial++;
    if (kind == REQUEST_LOOKUP || kind == REQUEST_PREFETCH)
        for (uint32_t i = 0; i < request->args.lookup.feature_count; i++)
            count(traffic, request->args.lookup.features[i].table.name, TRAFFIC_LOOKUP,
                  nanoseconds);
    else if (kind == REQUEST_UPDATE || kind == REQUEST_DELETE)
        count(traffic, request->args.write.table.name, TRAFFIC_WRITE, nanoseconds);
    else if (kind == REQUEST_LOAD && request->args.load.merge)
        count_merge(traffic, request, nanoseconds);
    else if (kind == REQUEST_TOPK)
        count(traffic, request->args.topk.table.name, TRAFFIC_SEARCH, nanoseconds);
    else if (kind == REQUEST_DROP)
        remove_at(traffic, find(traffic, request->args.write.table.name));
    else if (kind == REQUEST_LOAD && !request->args.load.options.temporary)
        remove_at(traffic, find(traffic, request->args.load.table));
    else if (kind == REQUEST_CREATE && request->args.create.table &&
             !request->args.create.options.temporary)
        remove_at(traffic, find(traffic, request->args.create.table));
    for (size_t i = 0; kind == REQUEST_RENAME && i < request->args.rename.tables.count; i++) {
        remove_at(traffic, find(traffic, request->args.rename.tables.items[i].from));
        remove_at(traffic, find(traffic, request->args.rename.tables.items[i].to));
    }
}

struct traffic_summary traffic_summarise(struct traffic *traffic, const char *table)
{
    struct table_traffic *record = *find(traffic, table);
    if (!record)
        return (struct traffic_summary){0};
    if (record->summary.requests != record->requests) {
        struct histogram histogram = {0};
        for (uint64_t i = 0; i < MIN(record->requests, TRAFFIC_LATEST); i++)
            histogram_add(&histogram, (uint64_t)record->latest_ns[i]);
        record->summary =
            (struct traffic_summary){record->requests, histogram_quantile_us(&histogram, 0.5),
                                     histogram_quantile_us(&histogram, 0.99)};
    }
    return record->summary;
}

struct durations traffic_durations(struct traffic *traffic, const char *table,
                                   enum traffic_kind kind)
{
    const struct table_traffic *record = *find(traffic, table);
    return record ? record->durations[kind] : (struct durations){0};
}

void traffic_clear(struct traffic *traffic)
{
    for (size_t chain = 0; chain < TRAFFIC_CHAINS; chain++)
        while (traffic->chains[chain])
            remove_at(traffic, &traffic->chains[chain]);
}
