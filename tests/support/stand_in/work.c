#include "tests/support/stand_in/work.h"

/* An array that is NULL is not in use. Where its length is not at hand, its start is checked. */
#define NEED_BYTES(array, bytes) need(device, array, bytes, __func__, #array)
#define NEED(array, count) NEED_BYTES(array, (size_t)(count) * sizeof *(array))
#define NEED_INTEGERS(list) NEED_BYTES((list).data, (size_t)(list).count *(list).size)
#define NEED_ROWS(array, count, stride) NEED_BYTES(array, (size_t)(count) * (stride))

static void need(const struct stand_in *device, const void *array, size_t bytes, const char *check,
                 const char *name)
{
    if (array && !stand_in_reaches(device, array, bytes))
        stand_in_fault("%s: %s (%zu bytes at %p) is neither pinned nor on the device", check, name,
                       bytes, array);
}

static void check_index(const struct stand_in *device, struct index_view index)
{
    NEED(index.entries, index_size(index.buckets));
}

static void check_overlay(const struct stand_in *device, const struct overlay_view *overlay,
                          uint32_t stride)
{
    NEED(overlay, 1);
    if (!overlay)
        return;
    check_index(device, overlay->index);
    NEED_ROWS(overlay->rows, overlay->row_count, stride);
}

static void check_table(const struct stand_in *device, const struct table_view *table)
{
    NEED_ROWS(table->rows, table->row_count, table->format.stride);
    NEED_ROWS(table->host_rows, table->host_row_count, table->format.stride);
    NEED(table->fallback, table->format.stride);
    NEED(table->deleted, divide_up(table->row_count, 32));
    NEED(table->slots, table->id_count);
    NEED(table->touched, table->row_count);
    check_index(device, table->index);
    check_overlay(device, table->overlay, table->format.stride);
}

static void check_tables(const struct stand_in *device, const struct table_view *tables,
                         uint32_t count)
{
    NEED(tables, count);
    for (uint32_t i = 0; i < count; i++)
        check_table(device, &tables[i]);
}

static void check_lines(const struct stand_in *device, const struct lines_view *lines)
{
    NEED_ROWS(lines->rows, lines->count, lines->stride);
    NEED(lines->owners, lines->count);
    NEED(lines->locks, divide_up(lines->count, 2));
    NEED(lines->scores, lines->count);
    NEED(lines->touched, lines->count);
}

static void check_keys(const struct stand_in *device, struct keys keys)
{
    NEED(keys.ids, keys.capacity);
    NEED(keys.tables, keys.capacity);
    NEED(keys.count, 1);
}

static void check_row_copy(const struct stand_in *device, const struct row_copy *copy)
{
    if (copy->count == 0)
        return;
    NEED_ROWS(copy->to, copy->to_count, copy->stride);
    NEED_ROWS(copy->from, copy->from_count, copy->stride);
    NEED(copy->to_rows, copy->count);
    NEED(copy->from_rows, copy->count);
}

static void check_sums(const struct stand_in *device, const struct length_sums *job)
{
    NEED_INTEGERS(job->lengths);
    NEED(job->offsets, job->lengths.count + job->parts);
    NEED(job->totals, job->parts);
}

static void check_features(const struct stand_in *device, const struct gather_feature *features,
                           uint32_t count)
{
    for (const struct gather_feature *feature = features; feature < features + count; feature++) {
        const bool has_output =
            feature->pooling == POOLING_NONE ? feature->ids.count > 0 : feature->offsets.count > 1;
        check_table(device, &feature->table);
        if (!feature->locations)
            NEED_INTEGERS(feature->ids);
        NEED_INTEGERS(feature->offsets);
        NEED(feature->weights, feature->ids.count);
        NEED(feature->locations, feature->ids.count);
        NEED_BYTES(feature->out, has_output);
    }
}

static void check_linearise(const struct stand_in *device, const struct linearise_job *job)
{
    check_keys(device, job->keys);
    NEED(job->locations, job->keys.capacity);
    for (int i = 0; i < LINEARISE_RUNS; i++) {
        NEED(job->runs[i].to, job->runs[i].count);
        NEED(job->runs[i].from, job->runs[i].count);
    }
    for (uint32_t i = 0; i < job->source_count; i++) {
        const struct key_source *source = &job->sources[i];
        NEED_INTEGERS(source->ids);
        NEED_INTEGERS(source->offsets);
        NEED(source->kept_offsets, source->offsets.count);
        check_overlay(device, source->overlay, 0);
    }
}

static void check_unique(const struct stand_in *device, const struct unique_job *job)
{
    check_keys(device, job->keys);
    check_keys(device, job->unique);
    NEED(job->inverse, job->keys.capacity);
    NEED(job->scratch, unique_scratch_words(job->keys.capacity));
}

static void check_probe(const struct stand_in *device, const struct probe_job *job)
{
    check_tables(device, job->tables, job->table_count);
    check_keys(device, job->keys);
    NEED(job->locations, job->keys.capacity);
    NEED(job->locks, 1);
    NEED(job->misses, job->keys.capacity);
    NEED(job->host_misses, job->keys.capacity);
    NEED(job->miss_count, 1);
}

static void check_admit(const struct stand_in *device, const struct admit_job *job)
{
    check_tables(device, job->tables, job->table_count);
    check_lines(device, &job->lines);
    NEED(job->misses, job->count);
    NEED(job->host_rows, job->count);
    NEED(job->reserved, job->count);
    NEED(job->locations, job->location_count);
}

static void check_expand(const struct stand_in *device, const struct expand_job *job)
{
    NEED(job->inverse, job->count);
    NEED(job->unique_locations, job->count > 0);
    NEED(job->locations, job->count);
}

static void check_unlock(const struct stand_in *device, const struct unlock_job *job)
{
    check_lines(device, &job->lines);
    check_keys(device, job->keys);
    NEED(job->locations, job->keys.capacity);
}

static void check_patch(const struct stand_in *device, const struct patch_job *job)
{
    struct table_view table = job->table;
    table.host_rows = NULL; /* It reads none, and clears up after a table that was never pinned. */
    check_table(device, &table);
    check_lines(device, &job->lines);
    NEED(job->ids, job->count);
    NEED_ROWS(job->rows, job->count, job->table.format.stride);
}

static void check_select(const struct stand_in *device, const struct select_job *job)
{
    const uint64_t scores =
        job->offsets ? job->offsets[job->segments] : job->segments * job->length;
    NEED_ROWS(job->scores, scores, dtype_size(job->dtype));
    NEED(job->indices, (uint64_t)job->segments * job->k);
    NEED(job->values, (uint64_t)job->segments * job->k);
    NEED(job->counts, job->segments);
    NEED_BYTES(job->scratch, device->cpu->ops->select_scratch(device->cpu, job));
}

static void check_column(const struct stand_in *device, const struct search_job *job,
                         uint32_t attribute)
{
    const struct value_column *column = &job->columns[attribute];
    NEED_ROWS(column->values, job->row_count, column->type == ATTRIBUTE_INT ? 8 : 4);
    NEED(column->present, job->row_count);
}

static void check_options(const struct stand_in *device, const struct search_job *job,
                          const struct search_options *options)
{
    if (options->boost.weight != 0)
        check_column(device, job, options->boost.attribute);
    if (options->group.limit > 0)
        check_column(device, job, options->group.attribute);
    for (uint32_t i = 0; options->where && i < options->where->test_count; i++) {
        const struct where_test *test = &options->where->tests[i];
        check_column(device, job, test->attribute);
        NEED(job->columns[test->attribute].sets, test->kind == WHERE_MEMBER);
        NEED(job->columns[test->attribute].members, test->kind == WHERE_MEMBER);
    }
}

static void check_narrow_copy(const struct stand_in *device, const struct narrow_copy *copy)
{
    NEED(copy->tiles, narrow_bytes(copy->format, copy->row_count));
    NEED(copy->axis, round_up(copy->format.dim, 8));
}

static void check_narrow_rows(const struct stand_in *device, const struct narrow_job *job)
{
    check_narrow_copy(device, &job->copy);
    NEED_ROWS(job->rows, job->rows_are_listed ? job->count : job->copy.row_count,
              job->format.stride);
}

static void check_search(const struct stand_in *device, const struct search_job *job)
{
    NEED_ROWS(job->rows, job->row_count, job->format.stride);
    NEED(job->skip, divide_up(job->row_count, 32));
    NEED(job->tags, job->row_count);
    if (job->narrow)
        check_narrow_copy(device, job->narrow);
    NEED(job->ids, job->row_count);
    NEED_BYTES(job->scratch, device->cpu->ops->search_scratch(device->cpu, job));
    for (uint32_t i = 0; i < job->query_count; i++) {
        const struct search_query *query = &job->queries[i];
        if (job->options)
            check_options(device, job, &job->options[i]);
        NEED(query->vector, job->format.dim * (job->options ? job->options[i].vector_count : 1));
        NEED(query->exclude.numbers, query->exclude.count);
        NEED(query->candidates.numbers, job->by_candidates ? query->candidates.count : 0);
        NEED(query->numbers, query->k);
        NEED(query->scores, query->k);
        NEED(query->count, 1);
    }
}

void work_run(const struct stand_in *device, struct stream *stream, const struct work *work)
{
    const struct backend_ops *cpu = device->cpu->ops;
    const uint32_t features = (uint32_t)(work->array_bytes / sizeof(struct gather_feature));
    struct linearise_job linearise;
    struct select_job select;
    switch (work->kind) {
    case WORK_COPY:
        NEED_BYTES(work->copy.to, work->copy.pageable ? 0 : work->copy.bytes);
        NEED_BYTES(work->copy.from, work->copy.pageable ? 0 : work->copy.bytes);
        cpu->copy(stream, work->copy.to, work->array ? work->array : work->copy.from,
                  work->copy.bytes);
        break;
    case WORK_CLEAR:
        if (!stand_in_reaches_whole(device, work->copy.to, work->copy.bytes))
            stand_in_fault("%zu bytes to clear are not in one allocation", work->copy.bytes);
        cpu->clear(stream, work->copy.to, work->copy.bytes);
        break;
    case WORK_COPY_ROWS:
        check_row_copy(device, &work->rows);
        cpu->copy_rows(stream, &work->rows);
        break;
    case WORK_SUM_LENGTHS:
        check_sums(device, &work->sums);
        cpu->sum_lengths(stream, &work->sums);
        break;
    case WORK_GATHER:
        check_features(device, work->array, features);
        cpu->gather(stream, work->array, features);
        break;
    case WORK_REPLICATE:
        NEED_ROWS(work->replicate.out, work->replicate.rows, work->replicate.row_bytes);
        cpu->replicate(stream, &work->replicate);
        break;
    case WORK_LINEARISE:
        linearise = work->linearise;
        linearise.sources = work->array;
        check_linearise(device, &linearise);
        cpu->cache->linearise(stream, &linearise);
        break;
    case WORK_UNIQUE:
        check_unique(device, &work->unique);
        cpu->cache->unique(stream, &work->unique, 1);
        break;
    case WORK_PROBE:
        check_probe(device, &work->probe);
        cpu->cache->probe(stream, &work->probe, 1);
        break;
    case WORK_RESERVE:
        check_admit(device, &work->admit);
        cpu->cache->reserve(stream, &work->admit, 1);
        break;
    case WORK_FILL:
        check_admit(device, &work->fill.admit);
        NEED_ROWS(work->fill.range.staged, work->fill.range.count, work->fill.admit.lines.stride);
        cpu->cache->fill(stream, &work->fill, 1);
        break;
    case WORK_PUBLISH:
        check_admit(device, &work->admit);
        cpu->cache->publish(stream, &work->admit, 1);
        break;
    case WORK_EXPAND:
        check_expand(device, &work->expand);
        cpu->cache->expand(stream, &work->expand, 1);
        break;
    case WORK_UNLOCK:
        check_unlock(device, &work->unlock);
        cpu->cache->unlock(stream, &work->unlock, 1);
        break;
    case WORK_PATCH:
        check_patch(device, &work->patch);
        cpu->cache->patch(stream, &work->patch);
        break;
    case WORK_EVICT:
        check_lines(device, &work->sweep.lines);
        cpu->cache->evict(stream, &work->sweep.lines, work->sweep.first, work->array);
        break;
    case WORK_REINDEX:
        check_lines(device, &work->sweep.lines);
        check_index(device, work->sweep.from);
        check_index(device, work->sweep.to);
        cpu->cache->reindex(stream, &work->sweep.lines, work->sweep.from, work->sweep.to);
        break;
    case WORK_SELECT:
        select = work->select;
        select.offsets = work->array;
        check_select(device, &select);
        cpu->select(stream, &select);
        break;
    case WORK_SEARCH:
        check_search(device, &work->search);
        cpu->search(stream, &work->search);
        break;
    case WORK_NARROW_ROWS:
        check_narrow_rows(device, &work->narrow);
        cpu->narrow_rows(stream, &work->narrow);
        break;
    }
}
