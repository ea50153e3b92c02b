/* Jansson does not survive every failure of malloc(), and reports the others as bad text. So it
 * gets its text a piece at a time, each only while there is memory for the worst that it could
 * hold. */
#include "common/formats/reading/json_text.h"

#include <string.h>

#include "common/base/memory/host_memory.h"
#include "common/base/portable.h"

enum {
    PIECE_BYTES = 16 << 10,
    MOST_BYTES_A_BYTE = 128, /* for a list of empty objects */
    /* A list or a string that has been growing all along is copied to one of twice its size. */
    MOST_COPY_BYTES_A_BYTE = 8,
};

struct feed {
    const char *text;
    size_t bytes;
    size_t given;
    size_t allowed;
    struct status *status;
    bool starved;
};

static bool allow_piece(struct feed *feed)
{
    const size_t piece = min_u64(PIECE_BYTES, feed->bytes - feed->given);
    const uint64_t worst = piece * MOST_BYTES_A_BYTE + feed->given * MOST_COPY_BYTES_A_BYTE;
    feed->starved = host_memory_check(worst, feed->status) != STATUS_OK;
    feed->allowed += piece;
    return !feed->starved;
}

static size_t give(void *buffer, size_t capacity, void *context)
{
    struct feed *feed = context;
    if (feed->starved || feed->given == feed->bytes ||
        (feed->given == feed->allowed && !allow_piece(feed)))
        return 0;
    const size_t bytes = min_u64(capacity, feed->allowed - feed->given);
    memcpy(buffer, feed->text + feed->given, bytes);
    feed->given += bytes;
    return bytes;
}

enum status_code json_text_parse(const char *text, size_t bytes, json_t **value,
                                 json_error_t *error, struct status *status)
{
    struct feed feed = {.text = text, .bytes = bytes, .status = status};
    *value = json_load_callback(give, &feed, JSON_REJECT_DUPLICATES, error);
    if (!feed.starved)
        return STATUS_OK;
    json_decref(*value);
    *value = NULL;
    return status_prefix(status, "its JSON ");
}
