/* libarchive does the work, but for gzip: there it ignores the checksum, and would pass a damaged
 * file. zlib checks it. */
#include "common/formats/archive/unpacker.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "common/base/memory/host_memory.h"
#include "common/base/portable.h"

#define BLOCK_BYTES (1 << 17)
#define GZIP_WINDOW_BITS (MAX_WBITS + 16)

static const char *const kind_names[] = {"", "gzip", "bzip2", "xz", "zstd", "zip"};

struct decoder {
    enum archive_kind kind;
    const struct file *file;
    uint64_t offset;         /* of the next byte to read from it */
    struct archive *archive; /* NULL for gzip */
    z_stream gzip;
    bool between_members; /* of a gzip file, which may be several joined */
    uint8_t in[BLOCK_BYTES];
    uint8_t out[BLOCK_BYTES];
};

enum archive_kind archive_kind_of(const char *head)
{
    if (memcmp(head, "\x1f\x8b\x08", 3) == 0)
        return ARCHIVE_KIND_GZIP;
    if (memcmp(head, "PK\3\4", 4) == 0)
        return ARCHIVE_KIND_ZIP;
    if (memcmp(head, "BZh", 3) == 0 && memcmp(head + 4, "1AY&SY", 6) == 0)
        return ARCHIVE_KIND_BZIP2;
    if (memcmp(head, "\3757zXZ", 6) == 0)
        return ARCHIVE_KIND_XZ;
    /* pzstd starts with a frame that is to be skipped. */
    const bool zstd = memcmp(head, "\x28\xb5\x2f\xfd", 4) == 0 || memcmp(head, "P*M\x18", 4) == 0;
    return zstd ? ARCHIVE_KIND_ZSTD : ARCHIVE_KIND_NONE;
}

static enum status_code refuse_damage(const struct decoder *decoder, const char *cause,
                                      struct status *status)
{
    return status_fail(status, STATUS_BAD_FILE, "as %s, it is damaged or cut short (%s)",
                       kind_names[decoder->kind], cause ? cause : "no cause is known");
}

static enum status_code refuse_archive(const struct decoder *decoder, struct status *status)
{
    struct archive *archive = decoder->archive;
    return archive_errno(archive) == ENOMEM
               ? file_fail(ENOMEM, status)
               : refuse_damage(decoder, archive_error_string(archive), status);
}

/* None at the file's end. */
static enum status_code read_block(struct decoder *decoder, size_t *bytes, struct status *status)
{
    *bytes = min_u64(BLOCK_BYTES, decoder->file->bytes - decoder->offset);
    decoder->offset += *bytes;
    return file_read(decoder->file, decoder->offset - *bytes, *bytes, decoder->in, status);
}

static la_ssize_t on_read(struct archive *archive, void *context, const void **block)
{
    struct decoder *decoder = context;
    struct status status;
    size_t bytes;
    *block = decoder->in;
    if (read_block(decoder, &bytes, &status) == STATUS_OK)
        return (la_ssize_t)bytes;
    archive_set_error(archive, EIO, "%s", status.message);
    return ARCHIVE_FATAL;
}

static la_int64_t on_seek(struct archive *archive, void *context, la_int64_t distance, int whence)
{
    (void)archive;
    struct decoder *decoder = context;
    const uint64_t end = decoder->file->bytes;
    const uint64_t from = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? decoder->offset : end;
    if (from + (uint64_t)distance > end)
        return ARCHIVE_FATAL;
    decoder->offset = from + (uint64_t)distance;
    return (la_int64_t)decoder->offset;
}

/* A libarchive that was built without a library would run a program instead, and warns of it. */
static bool support_streams(struct archive *archive)
{
    return archive_read_support_filter_bzip2(archive) == ARCHIVE_OK &&
           archive_read_support_filter_xz(archive) == ARCHIVE_OK &&
           archive_read_support_filter_zstd(archive) == ARCHIVE_OK &&
           archive_read_support_format_raw(archive) == ARCHIVE_OK;
}

static enum status_code open_archive(struct decoder *decoder, bool zip, struct status *status)
{
    struct archive *archive = decoder->archive = archive_read_new();
    if (!archive)
        return file_fail(ENOMEM, status);
    if (zip ? archive_read_support_format_zip_seekable(archive) != ARCHIVE_OK
            : !support_streams(archive))
        return status_fail(status, STATUS_BAD_FILE, "this host's libarchive cannot unpack it");
    archive_read_set_seek_callback(archive, on_seek);
    if (archive_read_open(archive, decoder, NULL, on_read, NULL) != ARCHIVE_OK)
        return refuse_archive(decoder, status);
    /* What no filter knows would be passed on as it is. */
    return zip || archive_filter_count(archive) > 1 ? STATUS_OK
                                                    : refuse_damage(decoder, NULL, status);
}

enum status_code unpacker_open(const struct file *file, enum archive_kind kind,
                               struct unpacker *unpacker, struct status *status)
{
    struct decoder *decoder = calloc(1, sizeof *decoder);
    *unpacker = (struct unpacker){.copy.descriptor = -1, .decoder = decoder};
    if (!decoder)
        return file_fail(ENOMEM, status);
    decoder->kind = kind;
    decoder->file = file;
    if (kind == ARCHIVE_KIND_GZIP)
        return inflateInit2(&decoder->gzip, GZIP_WINDOW_BITS) == Z_OK ? STATUS_OK
                                                                      : file_fail(ENOMEM, status);
    TRY(open_archive(decoder, kind == ARCHIVE_KIND_ZIP, status));
    return unpacker_next(unpacker, status);
}

void unpacker_close(struct unpacker *unpacker)
{
    if (!unpacker->decoder)
        return;
    archive_read_free(unpacker->decoder->archive);
    inflateEnd(&unpacker->decoder->gzip);
    free(unpacker->decoder);
    file_close(&unpacker->copy);
    *unpacker = (struct unpacker){0};
}

/* The Finder adds a folder of its own to what it packs. */
enum status_code unpacker_next(struct unpacker *unpacker, struct status *status)
{
    file_close(&unpacker->copy);
    *unpacker = (struct unpacker){.copy.descriptor = -1, .decoder = unpacker->decoder};
    while (!unpacker->member) {
        struct archive_entry *entry;
        const int result = archive_read_next_header(unpacker->decoder->archive, &entry);
        if (result == ARCHIVE_EOF)
            return STATUS_OK;
        if (result < ARCHIVE_WARN)
            return refuse_archive(unpacker->decoder, status);
        const char *name = archive_entry_pathname(entry);
        name = name ? name : "(not ASCII)";
        if (archive_entry_filetype(entry) == AE_IFREG && strncmp(name, "__MACOSX/", 9) != 0)
            unpacker->member = name;
    }
    return STATUS_OK;
}

/* Gives no bytes only at the end. Tape and some servers pad a file with zeros. */
static enum status_code inflate_block(struct decoder *decoder, size_t *bytes, struct status *status)
{
    z_stream *gzip = &decoder->gzip;
    gzip->next_out = decoder->out;
    for (gzip->avail_out = BLOCK_BYTES; gzip->avail_out > 0;) {
        if (gzip->avail_in == 0) {
            TRY(read_block(decoder, bytes, status));
            gzip->next_in = decoder->in;
            gzip->avail_in = (uInt)*bytes;
        }
        if (decoder->between_members && gzip->avail_in == 0)
            break;
        if (decoder->between_members && *gzip->next_in == 0) {
            gzip->next_in++;
            gzip->avail_in--;
            continue;
        }
        const int result = inflate(gzip, Z_NO_FLUSH);
        if (result == Z_MEM_ERROR)
            return file_fail(ENOMEM, status);
        if (result != Z_OK && result != Z_STREAM_END)
            return refuse_damage(decoder, gzip->msg ? gzip->msg : "it ends too early", status);
        decoder->between_members = result == Z_STREAM_END && inflateReset(gzip) == Z_OK;
    }
    *bytes = BLOCK_BYTES - gzip->avail_out;
    return STATUS_OK;
}

static enum status_code decode_block(struct decoder *decoder, size_t *bytes, struct status *status)
{
    if (!decoder->archive)
        return inflate_block(decoder, bytes, status);
    const la_ssize_t got = archive_read_data(decoder->archive, decoder->out, BLOCK_BYTES);
    *bytes = (size_t)got;
    return got < 0 ? refuse_archive(decoder, status) : STATUS_OK;
}

enum status_code unpacker_fill(struct unpacker *unpacker, uint64_t bytes, struct status *status)
{
    while (!unpacker->ended && unpacker->copy.bytes < bytes) {
        size_t got = 0;
        TRY(decode_block(unpacker->decoder, &got, status));
        TRY(file_append(&unpacker->copy, unpacker->decoder->out, got, status));
        unpacker->ended = got == 0;
    }
    return unpacker->ended ? file_check_unchanged(unpacker->decoder->file, status) : STATUS_OK;
}

enum status_code unpacker_finish(struct unpacker *unpacker, struct extent extent, struct file *file,
                                 struct status *status)
{
    if (extent.least > unpacker->copy.bytes && !unpacker->ended &&
        host_memory_check(extent.least - unpacker->copy.bytes, status) != STATUS_OK)
        return status_prefix(status, "what its header promises ");
    TRY(unpacker_fill(unpacker, extent.most + (extent.most < UINT64_MAX), status));
    if (unpacker->copy.bytes > extent.most)
        return status_fail(status, STATUS_BAD_FILE,
                           "it is too long: it unpacks to more than the %" PRIu64
                           " bytes that its header allows",
                           extent.most);
    file_replace(file, &unpacker->copy, STATUS_OK);
    unpacker->copy.descriptor = -1;
    return STATUS_OK;
}
