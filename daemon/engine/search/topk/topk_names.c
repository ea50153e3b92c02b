#include "daemon/engine/search/topk/topk_names.h"

#include "daemon/engine/keys.h"

static struct slice key_of(const struct reader *reader, uint64_t id)
{
    const struct read_view *view = &reader->view;
    const uint64_t saved = id_map_get(&reader->saved_by_id, id);
    const struct attribute_column keys =
        read_view_attribute(view, saved ? &view->saved : NULL, keys_attribute(&view->table->host));
    if (saved)
        return key_at(&keys, saved - 1);
    const struct viewed_row row = reader_row_of(reader, id);
    return key_at(&keys, row.exists ? row.number : ROW_NONE);
}

enum status_code topk_name_results(struct topk *topk, struct reader *reader)
{
    struct staging *staging = &topk->staging;
    struct topk_result *result = &staging->request->result.topk;
    if (!topk->table->host.keyed || topk_failed(topk))
        return STATUS_OK;
    const uint64_t count = tensor_count(&result->ids);
    struct slice *names = keys_take_names(staging, count);
    if (!names)
        return staging->request->status.code;
    struct tensor ids = result->ids;
    ids.data = topk->targets.ids;
    TRY(staging_to_host(staging, &ids, &ids));
    TRY(reader_catch_up(reader, &staging->request->status));
    for (uint64_t i = 0; i < count; i++)
        names[i] = key_of(reader, (uint64_t)tensor_integer(&ids, i));
    result->names = (struct word_list){names, count};
    return keys_keep_names(staging, names, count);
}
