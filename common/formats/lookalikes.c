#include "common/formats/lookalikes.h"

#include <stdio.h>
#include <string.h>

#include "common/formats/format.h"

static const struct {
    size_t offset;
    const char *mark;
    const char *advice;
} starts[] = {
    {0, "version https://git-lfs", "a Git LFS pointer; fetch the real file with git lfs pull"},
    {0, "PAR1\x15", "a Parquet file; " CONVERT_ADVICE},
    {0, "ARROW1", "an Arrow file; " CONVERT_ADVICE},
    {0, "\xff\xff\xff\xff", "an Arrow stream, it seems; " CONVERT_ADVICE},
    {0, "\x80\x02\x8a\x0al\xfc", "a PyTorch file; " CONVERT_ADVICE},
    {0, "\x80\x04\x95", "a pickle; save the table as .npy or safetensors"},
    {0, "\x80\x05\x95", "a pickle; save the table as .npy or safetensors"},
    {0, "\x89HDF", "an HDF5 file; save the table as .npy or safetensors"},
    {0, "GGUF\3", "a GGUF model; save the table as .npy or safetensors"},
    {0, "SQLite format 3", "an SQLite database; save the table as CSV"},
    {0, "\xd0\xcf\x11\xe0", "an Office document; save the table as CSV"},
    {0, "\xba\x16\x4f\x2f", "a fastText model; load its .vec file"},
    {0, "<!DOCTYPE", "a web page; the download has failed"},
    {0, "<!doctype", "a web page; the download has failed"},
    {0, "\x1f\x8b", "compressed, but twice or in an unknown way; unpack it first"},
    {0, "PK\3\4", "a zip archive inside another; unpack it first"},
    {0, "\x04\x22\x4d\x18", "compressed with lz4; unpack it first"},
    {0, "7z\xbc\xaf", "a 7-Zip archive; unpack it first"},
    {0, "Rar!\x1a", "a RAR archive; unpack it first"},
    {257, "ustar", "a tar archive; unpack it first"},
};

static const struct {
    const char *ending;
    const char *advice;
} members[] = {
    {"/data.pkl", "a PyTorch file; " CONVERT_ADVICE},
    {"[Content_Types].xml", "an Office document; save the table as CSV"},
    {"content.xml", "an OpenDocument file; save the table as CSV"},
};

enum status_code lookalikes_refuse(const char *head, struct status *status)
{
    for (size_t i = 0; i < sizeof starts / sizeof *starts; i++) {
        const size_t offset = starts[i].offset;
        /* Text may have any word further on, but no NUL before it. */
        if (memcmp(head + offset, starts[i].mark, strlen(starts[i].mark)) == 0 &&
            (offset == 0 || head[offset - 1] == '\0'))
            return status_fail(status, STATUS_BAD_FILE, "it is %s", starts[i].advice);
    }
    return STATUS_OK;
}

static enum status_code survey_members(struct unpacker *unpacker, bool *arrays,
                                       struct status *status)
{
    char first[128] = "";
    size_t count = 0;
    for (*arrays = true; unpacker->member; count++) {
        for (size_t i = 0; i < sizeof members / sizeof *members; i++)
            if (name_ends_with(unpacker->member, members[i].ending))
                return status_fail(status, STATUS_BAD_FILE, "it is %s", members[i].advice);
        if (count == 0)
            snprintf(first, sizeof first, "%s", unpacker->member);
        *arrays &= name_ends_with(unpacker->member, ".npy");
        TRY(unpacker_next(unpacker, status));
    }
    if (*arrays || count == 1)
        return STATUS_OK;
    return status_fail(status, STATUS_BAD_FILE,
                       "it is a zip archive of %zu files, such as \"%s\"; unpack the one to load",
                       count, first);
}

enum status_code lookalikes_refuse_zip(const struct file *file, bool *arrays, struct status *status)
{
    struct unpacker unpacker;
    enum status_code code = unpacker_open(file, ARCHIVE_KIND_ZIP, &unpacker, status);
    if (code == STATUS_OK)
        code = survey_members(&unpacker, arrays, status);
    unpacker_close(&unpacker);
    return code;
}
