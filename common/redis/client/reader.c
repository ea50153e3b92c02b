#include "common/redis/client/reader.h"

#if HOTROW_HAS_HIREDIS

#include <hiredis/hiredis.h>
#include <stdlib.h>

#include "common/base/arena.h"
#include "common/redis/client/flat.h"

enum {
    MAX_REPLY_BYTES = 1 << 30,
    MAX_REPLY_ITEMS = 1 << 24,
    /* hiredis moves all that it holds after each KiB that it has parsed, so it gets little. */
    PIECE_BYTES = 2048,
};

#if HIREDIS_MAJOR >= 1
typedef size_t item_count;
#else
typedef int item_count;
#endif

struct redis_reader {
    redisReader *parser;
    struct arena arena;
    struct redis_reply root;
    size_t bytes, promised, delivered; /* of the reply under way */
    bool parsing; /* the parser has been given bytes that are no whole reply yet */
    struct flat_reply flat;
};

static struct redis_reply *place(const redisReadTask *task, enum redis_kind kind)
{
    struct redis_reader *reader = task->privdata;
    const struct redis_reply *parent = task->parent ? task->parent->obj : NULL;
    struct redis_reply *reply = parent ? &parent->items[task->idx] : &reader->root;
    reader->delivered++;
    *reply = (struct redis_reply){.kind = kind};
    return reply;
}

static void *make_string(const redisReadTask *task, char *bytes, size_t length)
{
    struct redis_reader *reader = task->privdata;
    char *copy = arena_alloc(&reader->arena, length + 1, 1);
    if (!copy)
        return NULL;
    memcpy(copy, bytes, length);
    copy[length] = 0;
    struct redis_reply *reply =
        place(task, task->type == REDIS_REPLY_ERROR ? REDIS_ERROR : REDIS_STRING);
    reply->bytes = copy;
    reply->length = length;
    return reply;
}

static void *make_array(const redisReadTask *task, item_count count)
{
    struct redis_reader *reader = task->privdata;
    if ((size_t)count > MAX_REPLY_ITEMS - reader->promised)
        return NULL;
    reader->promised += (size_t)count;
    struct redis_reply *reply = place(task, REDIS_ARRAY);
    reply->length = (size_t)count;
    reply->items = arena_alloc(&reader->arena, reply->length, sizeof *reply);
    return reply->items ? reply : NULL;
}

static void *make_integer(const redisReadTask *task, long long value)
{
    struct redis_reply *reply = place(task, REDIS_INTEGER);
    reply->integer = value;
    return reply;
}

static void *make_nil(const redisReadTask *task)
{
    return place(task, REDIS_NIL);
}

static redisReader *make_parser(struct redis_reader *reader)
{
    static redisReplyObjectFunctions makers = {.createString = make_string,
                                               .createArray = make_array,
                                               .createInteger = make_integer,
                                               .createNil = make_nil};
    redisReader *parser = redisReaderCreateWithFunctions(&makers);
    if (parser) {
        parser->privdata = reader;
        parser->maxbuf = 1 << 20;
    }
    return parser;
}

struct redis_reader *redis_reader_new(void)
{
    struct redis_reader *reader = calloc(1, sizeof *reader);
    if (reader && (reader->parser = make_parser(reader)))
        return reader;
    free(reader);
    return NULL;
}

void redis_reader_free(struct redis_reader *reader)
{
    if (!reader)
        return;
    redisReaderFree(reader->parser);
    arena_clear(&reader->arena);
    free(reader);
}

/* After a whole reply, the parser gives up what it holds beyond that if the shortcut can go on from
 * there. Returns how many of the `given` bytes before `bytes` those are. */
static size_t take_back(struct redis_reader *reader, const char *bytes, size_t given, size_t length)
{
    const size_t held = reader->parser->len - reader->parser->pos;
    const bool flat =
        held > 0 && held <= given && flat_read(bytes - held, length + held, &reader->flat) > 0;
    redisReader *fresh = flat ? make_parser(reader) : NULL;
    reader->parsing = held > 0 && !fresh;
    if (!fresh)
        return 0;
    redisReaderFree(reader->parser);
    reader->parser = fresh;
    return held;
}

const char *redis_reader_feed(struct redis_reader *reader, const char *bytes, size_t length,
                              bool (*take)(void *context, const struct redis_reply *reply),
                              void *context)
{
    for (const char *const start = bytes;;) {
        const size_t flat = reader->parsing ? 0 : flat_read(bytes, length, &reader->flat);
        if (flat > 0) {
            if (!take(context, &reader->flat.root))
                return NULL;
            bytes += flat;
            length -= flat;
            continue;
        }
        void *whole;
        if (redisReaderGetReply(reader->parser, &whole) != REDIS_OK)
            return reader->parser->err == REDIS_ERR_OOM ? "its reply is too large"
                                                        : reader->parser->errstr;
        if (whole) {
            /* Newer versions of hiredis pass over the kinds that have no maker. */
            if (reader->delivered != reader->promised + 1)
                return "its reply is not RESP2";
            const bool more = take(context, &reader->root);
            arena_rewind(&reader->arena);
            reader->bytes = reader->promised = reader->delivered = 0;
            if (!more)
                return NULL;
            const size_t back = take_back(reader, bytes, (size_t)(bytes - start), length);
            bytes -= back;
            length += back;
            continue;
        }
        if (length == 0)
            return NULL;
        const size_t piece = length < PIECE_BYTES ? length : PIECE_BYTES;
        reader->bytes += piece;
        reader->parsing = true;
        if (reader->bytes > MAX_REPLY_BYTES ||
            redisReaderFeed(reader->parser, bytes, piece) != REDIS_OK)
            return "its reply is too large";
        bytes += piece;
        length -= piece;
    }
}

#else

struct redis_reader *redis_reader_new(void)
{
    return NULL;
}

void redis_reader_free(struct redis_reader *reader)
{
    (void)reader;
}

const char *redis_reader_feed(struct redis_reader *reader, const char *bytes, size_t length,
                              bool (*take)(void *context, const struct redis_reply *reply),
                              void *context)
{
    (void)reader, (void)bytes, (void)length, (void)take, (void)context;
    return "this build has no hiredis";
}

#endif
