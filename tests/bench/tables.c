#include "tests/bench/tables.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/half.h"
#include "tests/support/random.h"

enum {
    HEADER_BYTES = 4096,
    SEED_VALUES = 1 << 14, /* between the starts of two seeds' stretches */
    VALUE_LEVELS = 4096,
    WORD_VALUES = 4,
    FILL_GRAIN_WORDS = 1 << 18,
    UPLOAD_BYTES = 16 << 20,
};

/* A safetensors file: the header, the sequence as float16, then one table's ids and tags. */
static struct {
    int descriptor;
    uint64_t words; /* of the sequence, so far */
    uint16_t levels[VALUE_LEVELS];
} file = {.descriptor = -1};

struct fill {
    uint64_t (*word_at)(const struct bench_table *table, uint64_t index);
    const struct bench_table *table;
    uint64_t first;
    uint64_t *words;
};

static float level_value(uint64_t bits)
{
    return (float)(bits % VALUE_LEVELS) * (2.0F / VALUE_LEVELS) - 1.0F;
}

static void fill_levels(void)
{
    for (unsigned level = 0; level < VALUE_LEVELS; level++)
        file.levels[level] = float16_narrow(level_value(level));
}

static uint64_t random_word(uint64_t index)
{
    uint64_t state = index * UINT64_C(0x9e3779b97f4a7c15);
    return random_next(&state);
}

static uint64_t first_value(const struct bench_table *table)
{
    return ((uint64_t)table->seed + 1) * SEED_VALUES;
}

void bench_table_row(const struct bench_table *table, uint64_t row, float *values)
{
    const uint64_t first = first_value(table) + row * table->dim;
    for (uint64_t at = first; at < first + table->dim; at++)
        *values++ = level_value(random_word(at / WORD_VALUES) >> at % WORD_VALUES * 16);
}

static uint64_t sequence_word(const struct bench_table *table, uint64_t index)
{
    const uint64_t bits = random_word(index);
    (void)table;
    return (uint64_t)file.levels[bits % VALUE_LEVELS] |
           (uint64_t)file.levels[(bits >> 16) % VALUE_LEVELS] << 16 |
           (uint64_t)file.levels[(bits >> 32) % VALUE_LEVELS] << 32 |
           (uint64_t)file.levels[(bits >> 48) % VALUE_LEVELS] << 48;
}

static uint64_t id_or_tags_word(const struct bench_table *table, uint64_t index)
{
    if (table->sparse && index < table->rows)
        return (uint64_t)bench_table_id(table, index);
    return bench_table_tags(index % table->rows);
}

static void fill_words(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    const struct fill fill = *(const struct fill *)context;
    (void)slot;
    for (uint64_t i = begin; i < end; i++)
        fill.words[i] = fill.word_at(fill.table, fill.first + i);
}

static void fill_file(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    const struct fill *fill = context;
    const uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    char *start = (char *)(fill->words + begin) - (uintptr_t)(fill->words + begin) % page;
    const size_t bytes = (size_t)((char *)(fill->words + end) - start);
    /* Both calls only save time: one fault a piece, and no single thread left to unmap it all. */
    madvise(start, bytes, MADV_POPULATE_WRITE);
    fill_words(context, begin, end, slot);
    madvise(start, bytes, MADV_DONTNEED);
}

static enum status_code file_failed(struct bench *bench)
{
    return status_fail(&bench->status, STATUS_OUT_OF_MEMORY, "cannot write a memory file: %s",
                       strerror(errno));
}

/* Ends the file with `count` words after the sequence. Threads write through a mapping, since
 * writes to one file take turns. */
static enum status_code write_words(struct bench *bench, struct fill fill, uint64_t count)
{
    const size_t bytes = HEADER_BYTES + (file.words + count) * sizeof(uint64_t);
    if (ftruncate(file.descriptor, (off_t)bytes) != 0)
        return file_failed(bench);
    uint64_t *mapped = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.descriptor, 0);
    if (mapped == MAP_FAILED)
        return file_failed(bench);
    fill.words = mapped + HEADER_BYTES / sizeof(uint64_t) + file.words;
    workers_run(bench->backend->workers, count, FILL_GRAIN_WORDS, fill_file, &fill);
    munmap(mapped, bytes);
    return STATUS_OK;
}

static enum status_code grow_sequence(struct bench *bench, uint64_t values)
{
    if (file.descriptor < 0) {
        file.descriptor = memfd_create("hotrow-perf", MFD_CLOEXEC);
        if (file.descriptor < 0)
            return file_failed(bench);
    }
    fill_levels();
    const uint64_t words = max_u64(values / WORD_VALUES + 1, file.words);
    TRY(write_words(bench, (struct fill){.word_at = sequence_word, .first = file.words},
                    words - file.words));
    file.words = words;
    return STATUS_OK;
}

struct header {
    char text[HEADER_BYTES];
    size_t length;
    uint64_t data_bytes;
};

/* A `dim` of 0 makes it one-dimensional. Tensors of type F16 have 2 bytes a value; the rest, 8. */
static void add_tensor(struct header *header, const char *name, const char *dtype, uint64_t rows,
                       uint32_t dim)
{
    const uint64_t end = header->data_bytes + rows * max_u64(dim, 1) * (dtype[0] == 'F' ? 2 : 8);
    char second[16] = "";
    if (dim > 0)
        snprintf(second, sizeof second, ",%" PRIu32, dim);
    header->length += (size_t)snprintf(
        header->text + header->length, sizeof header->text - header->length,
        "%c\"%s\":{\"dtype\":\"%s\",\"shape\":[%" PRIu64 "%s],\"data_offsets\":[%" PRIu64
        ",%" PRIu64 "]}",
        header->data_bytes ? ',' : '{', name, dtype, rows, second, header->data_bytes, end);
    header->data_bytes = end;
}

/* The format allows no gaps, so the sequence on each side of the table is a tensor too. */
static enum status_code write_header(struct bench *bench, const struct bench_table *table)
{
    const uint64_t json_bytes = HEADER_BYTES - sizeof json_bytes;
    const uint64_t end = first_value(table) + table->rows * table->dim;
    struct header header = {.length = sizeof json_bytes};
    memcpy(header.text, &json_bytes, sizeof json_bytes);
    add_tensor(&header, "before", "F16", first_value(table), 0);
    add_tensor(&header, "rows", "F16", table->rows, table->dim);
    add_tensor(&header, "after", "F16", file.words * WORD_VALUES - end, 0);
    if (table->sparse)
        add_tensor(&header, "ids", "I64", table->rows, 0);
    if (table->tagged)
        add_tensor(&header, "tags", "U64", table->rows, 0);
    header.text[header.length++] = '}';
    memset(header.text + header.length, ' ', HEADER_BYTES - header.length);
    if (pwrite(file.descriptor, header.text, HEADER_BYTES, 0) != HEADER_BYTES)
        return file_failed(bench);
    return STATUS_OK;
}

enum status_code bench_table_write(struct bench *bench, const struct bench_table *table,
                                   struct request *load)
{
    TRY(grow_sequence(bench, first_value(table) + table->rows * table->dim));
    TRY(write_words(bench, (struct fill){.word_at = id_or_tags_word, .table = table},
                    table->rows * (table->sparse + table->tagged)));
    TRY(write_header(bench, table));
    static char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file.descriptor);
    *load = (struct request){.kind = REQUEST_LOAD};
    load->args.load = (struct load_args){
        .table = table->name,
        .file.path = path,
        .file.trusted = true,
        .file.tensor = "rows",
        .file.ids_tensor = table->sparse ? "ids" : NULL,
        .file.tags_tensor = table->tagged ? "tags" : NULL,
        .options.row_type = {true, table->row_type},
        .options.placement = {table->placement != PLACEMENT_AUTO, table->placement},
        .options.cache_rows = {table->cache_rows > 0, table->cache_rows},
    };
    return STATUS_OK;
}

enum status_code bench_table_load(struct bench *bench, const struct bench_engine *engine,
                                  const struct bench_table *table)
{
    struct request request;
    TRY(bench_table_write(bench, table, &request));
    return bench_engine_run(bench, engine, &request);
}

enum status_code bench_table_upload(struct bench *bench, const struct bench_table *table,
                                    void *pointer)
{
    const uint64_t bytes = table->rows * table->dim * sizeof(uint16_t);
    struct fill fill = {.word_at = sequence_word};
    uint8_t *rows;
    fill_levels();
    TRY(bench_alloc(bench, MEMORY_DEVICE, bytes, &rows));
    memcpy(pointer, &rows, sizeof rows);
    const uint64_t piece = min_u64(round_up(bytes, sizeof(uint64_t)), UPLOAD_BYTES);
    TRY(bench_alloc(bench, MEMORY_PINNED, piece, &fill.words));
    for (uint64_t done = 0; done < bytes; done += piece) {
        fill.first = first_value(table) / WORD_VALUES + done / sizeof(uint64_t);
        workers_run(bench->backend->workers, piece / sizeof(uint64_t), FILL_GRAIN_WORDS / 4,
                    fill_words, &fill);
        TRY(bench_copy(bench, rows + done, fill.words, min_u64(piece, bytes - done)));
    }
    return STATUS_OK;
}
