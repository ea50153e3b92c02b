#include "daemon/store/inherit.h"

#include <string.h>

static struct optional either(struct optional first, struct optional second)
{
    return first.given ? first : second;
}

static enum placement placement_of(const struct table_options *options)
{
    return options->cache_rows.given ? PLACEMENT_CACHED : options->placement.value;
}

struct table_options inherit_options(const struct table *old, struct table_options asked)
{
    if (!old || asked.complete)
        return asked;
    const struct table_options *kept = &old->options;
    const enum placement wanted = placement_of(&asked);
    return (struct table_options){
        .row_type = either(asked.row_type, (struct optional){true, old->host.format.type}),
        .placement = wanted == PLACEMENT_AUTO ? either(asked.placement, kept->placement)
                                              : (struct optional){true, wanted},
        .policy = either(asked.policy, kept->policy),
        .cache_rows = wanted == PLACEMENT_RESIDENT ? asked.cache_rows
                                                   : either(asked.cache_rows, kept->cache_rows),
        .fallback_id = either(asked.fallback_id, kept->fallback_id),
        .search_copy = either(asked.search_copy, kept->search_copy),
        .ttl_s = either(asked.ttl_s, kept->ttl_s),
        .max_rows = either(asked.max_rows, kept->max_rows),
        .remote = asked.remote,
        .host_rows = either(asked.host_rows, kept->host_rows),
    };
}

enum placement inherit_placement(const struct table *old, const struct table_options *asked,
                                 const struct row_home *home)
{
    if (!old || home != old->home || placement_of(asked) != PLACEMENT_AUTO)
        return placement_of(asked);
    if (asked->complete && placement_of(&old->options) != PLACEMENT_AUTO)
        return PLACEMENT_AUTO;
    return table_for_lookups(old)->cached ? PLACEMENT_CACHED : PLACEMENT_RESIDENT;
}

static bool is_equal(struct optional a, struct optional b)
{
    return a.given == b.given && (!a.given || a.value == b.value);
}

bool inherit_changes_nothing(const struct table *old, const struct table_options *asked)
{
    const struct table_options *kept = &old->options;
    const struct table_options next = inherit_options(old, *asked);
    return placement_of(&next) == placement_of(kept) && next.policy.value == kept->policy.value &&
           is_equal(next.cache_rows, kept->cache_rows) &&
           is_equal(next.fallback_id, kept->fallback_id) && is_equal(next.ttl_s, kept->ttl_s) &&
           is_equal(next.max_rows, kept->max_rows) && is_equal(next.host_rows, kept->host_rows) &&
           next.search_copy.value == kept->search_copy.value;
}

enum status_code inherit_check(struct table *old, const struct host_tier *host,
                               struct status *status)
{
    if (host->format.dim != old->host.format.dim)
        return status_fail(status, STATUS_BAD_FILE,
                           "the file has dim %u, but a replacement must have dim %u",
                           host->format.dim, old->host.format.dim);
    if (host->keyed != old->host.keyed)
        return status_fail(status, STATUS_BAD_FILE,
                           "its keys are %sstrings, but those of its replacement are%s",
                           host->keyed ? "not " : "", host->keyed ? "" : " not");
    if (host->sparse != old->host.sparse)
        return status_fail(status, STATUS_BAD_FILE, "its keys are %s, but the file has %s",
                           old->host.sparse ? "sparse" : "dense", host->sparse ? "ids" : "no ids");
    table_read_lock(old, TABLE_SLOW);
    const bool tagged = !old->dropped && !old->backing && old->host.tagged;
    table_read_unlock(old, TABLE_SLOW);
    if (tagged && !host->tagged)
        return status_fail(status, STATUS_BAD_FILE,
                           "it has tags, but the file has none (see tags_tensor)");
    return STATUS_OK;
}

enum status_code inherit_check_attributes(const struct table *old, const struct schema *schema,
                                          struct status *status)
{
    for (uint32_t i = 0; i < old->host.schema->count; i++) {
        const struct attribute *kept = &old->host.schema->items[i];
        const int number = schema_find(schema, kept->name, strlen(kept->name));
        if (number < 0 || schema->items[number].type != kept->type)
            return status_fail(status, STATUS_BAD_FILE,
                               "it has the %s attribute \"%s\", but the file has not; to change "
                               "its attributes, name all that it is to have",
                               attribute_type_names[kept->type], kept->name);
    }
    return STATUS_OK;
}
