/* The input is a record of a state directory's log that has passed its checksum. It is tried as
 * each kind, and what is accepted must come back the same when it is written again. */
#include <stdlib.h>
#include <string.h>

#include "daemon/durable/files/logged_attributes.h"
#include "daemon/durable/files/write_record.h"
#include "tests/fuzz/fuzz.h"

#define STRIDE 16
#define ATTRIBUTE_ROWS 2

static const struct schema schema = {2, 2, {{"a", ATTRIBUTE_FLOAT}, {"b", ATTRIBUTE_STRING_SET}}};
static struct table table = {.host.format.stride = STRIDE, .host.schema = &schema};

static void seed(struct change change)
{
    fuzz_seed(change.parts[0].data, change.parts[0].size);
}

void fuzz_start(void)
{
    struct record_text text;
    const struct optional one = {true, 1};
    seed(record_put_counters(&(struct counters_record){1, 2, 3}, &text));
    seed(record_put_source(&(struct source_record){"t", 1, 2, 3, 4, 5, {true, 6}}, &text));
    seed(record_put_table(&(struct table_record){.dim = 4,
                                                 .options = {.row_type = one, .cache_rows = one},
                                                 .attributes = {"a:int"}},
                          &text));
    fuzz_seed((uint32_t[]){1, 3, 7, 0, 9, 0, 1, 2, 3, 4}, 40);
    fuzz_seed((uint32_t[]){1, 9, 7, 0}, 16);
    fuzz_seed((uint64_t[]){1 | (uint64_t)ATTRIBUTE_STRING_SET << 32, 1, 0, 2, 2, 0, 1, 2, 0x6261},
              72);
    seed(record_put_garbage(&(struct garbage_record){1, 2, 3}, &text));
}

static void try_table(struct bytes value)
{
    const struct key key = record_key(RECORD_TABLE, "t");
    struct table_record records[2] = {0};
    struct record_text texts[2] = {0};
    struct status status;
    if (record_get_table(&key, value, &records[0], &status) != STATUS_OK)
        return;
    const struct change change = record_put_table(&records[0], &texts[0]);
    ASSERT_OK(record_get_table(&key, change.parts[0], &records[1], &status), &status);
    record_put_table(&records[1], &texts[1]);
    ck_assert_str_eq(texts[0].text, texts[1].text);
}

static void try_source(struct bytes value)
{
    const struct key key = record_key(RECORD_SOURCE, "t");
    struct source_record records[2] = {0};
    struct record_text texts[2] = {0};
    struct status status;
    if (record_get_source(&key, value, &records[0], &status) != STATUS_OK)
        return;
    const struct change change = record_put_source(&records[0], &texts[0]);
    ASSERT_OK(record_get_source(&key, change.parts[0], &records[1], &status), &status);
    record_put_source(&records[1], &texts[1]);
    ck_assert_str_eq(texts[0].text, texts[1].text);
}

static void try_counters(struct bytes value)
{
    struct counters_record records[2];
    struct record_text text;
    struct status status;
    if (record_get_counters(value, &records[0], &status) != STATUS_OK)
        return;
    const struct change change = record_put_counters(&records[0], &text);
    ASSERT_OK(record_get_counters(change.parts[0], &records[1], &status), &status);
    ck_assert_mem_eq(&records[0], &records[1], sizeof *records);
}

static void try_garbage(struct bytes value)
{
    struct garbage_record records[2];
    struct record_text text;
    struct status status;
    if (record_get_garbage(value, &records[0], &status) != STATUS_OK)
        return;
    const struct change change = record_put_garbage(&records[0], &text);
    ASSERT_OK(record_get_garbage(change.parts[0], &records[1], &status), &status);
    ck_assert_mem_eq(&records[0], &records[1], sizeof *records);
}

/* What is accepted must come back the same when it is written again. */
static void try_attributes(struct bytes value)
{
    struct attribute_values items[2][SCHEMA_MOST];
    struct attribute_batch batches[2];
    struct status status;
    if (logged_attributes_unpack(value, ATTRIBUTE_ROWS, &schema, items[0], &batches[0], &status) !=
        STATUS_OK) {
        fuzz_check_failure(&status);
        return;
    }
    const struct bytes section =
        logged_attributes_pack(batches[0], ATTRIBUTE_ROWS, ATTRIBUTE_ROWS, 1);
    const struct bytes piece = {(const uint64_t *)section.data + 2,
                                section.size - 2 * sizeof(uint64_t)};
    ck_assert_uint_eq(piece.size, value.size);
    ASSERT_OK(
        logged_attributes_unpack(piece, ATTRIBUTE_ROWS, &schema, items[1], &batches[1], &status),
        &status);
    free((void *)section.data);
}

/* The batch points into the record, and is only copied as bytes. */
static void try_write(struct bytes value)
{
    struct write_record write;
    struct status status;
    if (record_get_write(value, &table, &write, &status) != STATUS_OK) {
        fuzz_check_failure(&status);
        return;
    }
    if (write.filed || write.attribute_bytes > 0)
        return;
    table.host.order.kept = write.has_times;
    struct pending_write pending = {
        &table,
        1,
        {.count = write.count, .deleted_count = write.deleted_count, .times = write.times}};
    if (write.position.source[0])
        pending.batch.position =
            (struct source_position){write.position.source, write.position.position};
    struct write_content content;
    uint64_t at = 0;
    for (int part = 0; part < WRITE_ATTRIBUTES; at += write.count * write.id_bytes[part++])
        pending.batch.columns[write_columns[part]] =
            write.id_bytes[part] ? write.content + at : NULL;
    pending.batch.deleted = (const void *)(write.content + at);
    ck_assert(record_make_content(&pending, false, &content));
    const struct change change = record_put_write(&pending, &content);
    at = 0;
    for (const struct bytes *part = change.parts; part < change.parts + CHANGE_PARTS; part++) {
        ck_assert(!part->size ||
                  memcmp(part->data, (const char *)value.data + at, part->size) == 0);
        at += part->size;
    }
    ck_assert_uint_eq(at, value.size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct bytes value = {data, size};
    try_table(value);
    try_source(value);
    try_counters(value);
    try_garbage(value);
    try_write(value);
    try_attributes(value);
    return 0;
}
