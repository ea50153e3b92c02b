/* labels: between a table's words and its ids. Words never change, so this takes no lock. */
#include "daemon/engine/browse/browse.h"
#include "daemon/engine/keys.h"

static enum status_code find_ids(struct staging *staging, const struct labels *labels)
{
    struct request *request = staging->request;
    const struct word_list names = request->args.labels.names;
    TRY(browse_check_count(staging, "names", names.count));
    int64_t *ids = staging_host_alloc(staging, names.count, sizeof *ids);
    if (!ids)
        return request->status.code;
    for (uint64_t i = 0; i < names.count; i++)
        ids[i] = labels_find(labels, names.words[i].start, slice_length(names.words[i]));
    request->result.labels.ids =
        (struct tensor){.dtype = DTYPE_INT64, .rank = 1, .shape = {names.count}, .data = ids};
    return STATUS_OK;
}

static enum status_code find_names(struct staging *staging, const struct labels *labels)
{
    struct request *request = staging->request;
    struct tensor ids;
    TRY(staging_check_integers(&request->args.labels.ids, "ids", &request->status));
    const uint64_t count = tensor_count(&request->args.labels.ids);
    TRY(browse_check_count(staging, "ids", count));
    TRY(staging_to_host(staging, &request->args.labels.ids, &ids));
    struct slice *words = keys_take_names(staging, count);
    if (!words)
        return request->status.code;
    for (uint64_t i = 0; i < count; i++)
        words[i] = labels_name(labels, (uint64_t)tensor_integer(&ids, i));
    request->result.labels.names = (struct word_list){words, count};
    return keys_keep_names(staging, words, count);
}

enum status_code browse_labels(struct staging *staging, struct table *table)
{
    struct request *request = staging->request;
    const struct labels_args *args = &request->args.labels;
    if ((args->ids.rank != 0) == (args->names.words != NULL))
        return status_fail(&request->status, STATUS_BAD_REQUEST,
                           "labels needs either ids or names");
    if (table->host.keyed)
        return status_fail(&request->status, STATUS_BAD_REQUEST,
                           "table \"%s\" " NAME_HAS_STRING_KEYS ", which requests take as they are",
                           table->name);
    if (table->labels.count == 0)
        return status_fail(&request->status, STATUS_BAD_REQUEST,
                           "table \"%s\" has no words; they come from a file with one in each row",
                           table->name);
    request->result.labels = (struct labels_result){.generation = table->generation};
    return args->names.words ? find_ids(staging, &table->labels)
                             : find_names(staging, &table->labels);
}
