/* labels: between a table's words and its ids. Words never change, so this takes no lock. */
#include <inttypes.h>
#include <string.h>

#include "daemon/engine/browse/browse.h"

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

/* The reply may outlive the table, so the words are copied. */
static enum status_code copy_words(struct staging *staging, struct slice *words, uint64_t count,
                                   uint64_t bytes)
{
    const uint64_t most = staging->lane->context->limits.reply_bytes;
    if (bytes + count > most)
        return status_fail(&staging->request->status, STATUS_TOO_LARGE,
                           "the names take %" PRIu64 " bytes, and the limit on a reply is %" PRIu64,
                           bytes + count, most);
    char *end = staging_host_alloc(staging, bytes + 1, 1);
    if (!end)
        return staging->request->status.code;
    for (uint64_t i = 0; i < count; i++) {
        char *start = end;
        if (!words[i].start)
            continue;
        end = mempcpy(start, words[i].start, slice_length(words[i]));
        words[i] = (struct slice){start, end};
    }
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
    struct slice *words = staging_host_alloc(staging, count, sizeof *words);
    if (!words)
        return request->status.code;
    uint64_t bytes = 0;
    for (uint64_t i = 0; i < count; i++) {
        words[i] = labels_name(labels, (uint64_t)tensor_integer(&ids, i));
        bytes += slice_length(words[i]);
    }
    request->result.labels.names = (struct word_list){words, count};
    return copy_words(staging, words, count, bytes);
}

enum status_code browse_labels(struct staging *staging, struct table *table)
{
    struct request *request = staging->request;
    const struct labels_args *args = &request->args.labels;
    if ((args->ids.rank != 0) == (args->names.words != NULL))
        return status_fail(&request->status, STATUS_BAD_REQUEST,
                           "labels needs either ids or names");
    if (table->labels.count == 0)
        return status_fail(&request->status, STATUS_BAD_REQUEST,
                           "table \"%s\" has no words; they come from a file with one in each row",
                           table->name);
    request->result.labels = (struct labels_result){.generation = table->generation};
    return args->names.words ? find_ids(staging, &table->labels)
                             : find_names(staging, &table->labels);
}
