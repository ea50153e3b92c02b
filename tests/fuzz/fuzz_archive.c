/* The input is a compressed file or a zip archive. A checksum would stop nearly all changes to what
 * is inside, so the input is also packed: by itself, and as an array of an .npz file. */
#include <string.h>
#include <zlib.h>

#include "tests/fuzz/reader.h"
#include "tests/support/archives.h"

#define MOST_BYTES 4096

static const char *const members[] = {"rows.npy", "ids.npy", NULL};

void fuzz_start(void)
{
    static const char text[] = "id,x,y\n7,0.5,1\n8,2,3.5\n";
    fuzz_seed(text, strlen(text));
    fuzz_seed_file(files_write_table("rows.npy", 2, 1, (float[]){1, 2}));
    fuzz_seed_file(files_write_npy_raw(
        "ids.npy", 1, "{'descr':'|S1','fortran_order':False,'shape':(2,)}", "ab", 2));
    fuzz_seed_file(archives_zip("seed", members));
    for (size_t i = 0; i < ARCHIVES_METHODS; i++)
        fuzz_seed_file(
            archives_pack("seed", archives_methods[i], files_write("plain", text, strlen(text))));
}

/* Without compression, so that it costs little. */
static size_t gzip(const uint8_t *data, size_t size, uint8_t *packed, size_t capacity)
{
    z_stream stream = {.next_in = (uint8_t *)data,
                       .avail_in = (uInt)size,
                       .next_out = packed,
                       .avail_out = (uInt)capacity};
    ck_assert(deflateInit2(&stream, Z_NO_COMPRESSION, Z_DEFLATED, MAX_WBITS + 16, 1,
                           Z_DEFAULT_STRATEGY) == Z_OK);
    ck_assert(deflate(&stream, Z_FINISH) == Z_STREAM_END && deflateEnd(&stream) == Z_OK);
    return stream.total_out;
}

static char *put(char *at, uint64_t value, size_t bytes)
{
    return mempcpy(at, &value, bytes);
}

/* What a member's header and its entry in the directory have in common. */
static char *put_description(char *at, const uint8_t *data, size_t size)
{
    at = put(put(put(at, 20, 2), 0, 8), crc32(0, data, (uInt)size), 4);
    return put(put(put(at, size, 4), size, 4), strlen("a.npy"), 4);
}

static size_t zip(const uint8_t *data, size_t size, char *packed)
{
    char *directory =
        mempcpy(stpcpy(put_description(stpcpy(packed, "PK\3\4"), data, size), "a.npy"), data, size);
    char *end = put_description(put(stpcpy(directory, "PK\1\2"), 20, 2), data, size);
    end = stpcpy(put(put(end, 0, 8), 0, 6), "a.npy");
    char *last = put(put(stpcpy(end, "PK\5\6"), 0, 4), 0x10001, 4);
    return (size_t)(put(put(put(last, (uint64_t)(end - directory), 4),
                            (uint64_t)(directory - packed), 4),
                        0, 2) -
                    packed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static uint8_t packed[2 * MOST_BYTES];
    if (size > MOST_BYTES)
        return 0;
    reader_try_any(data, size, (struct source_options){0});
    reader_try_any(data, size,
                   (struct source_options){.ids_tensor = "ids", .keys = SOURCE_KEYS_STRING});
    reader_try_any(packed, gzip(data, size, packed, sizeof packed), (struct source_options){0});
    reader_try_any(packed, zip(data, size, (char *)packed), (struct source_options){0});
    return 0;
}
