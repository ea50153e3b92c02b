/* The input is a file given to `hotrow` as @PATH. It is read as each kind of list. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "clients/cli/input/numbers.h"
#include "tests/fuzz/reader.h"

static char source[PATH_MAX];
static int file;

void fuzz_start(void)
{
    static const char *const seeds[] = {
        "3,14,-1\n",
        "\xef\xbb\xbfid\r\n18446744073709551615\r\n\r\n7 \r\n",
        "# A title\nx;y\n0,5;1,25\n-2;1e3\n",
        "0\t1\t2\n0.5\t1\tnan\n",
        "[[0.5, 1], [2, -inf]]",
        "\"0.5 1\"\n'2 3'\n",
    };
    static const char utf16[] = {'\xff', '\xfe', '1', 0, ',', 0, '2', 0, '\n', 0};
    for (size_t i = 0; i < sizeof seeds / sizeof *seeds; i++)
        fuzz_seed(seeds[i], strlen(seeds[i]));
    fuzz_seed(utf16, sizeof utf16);
    snprintf(source, sizeof source, "@%s", files_write("input", "", 0));
    file = open(source + 1, O_WRONLY | O_CLOEXEC);
}

static void try_text(enum numbers_kind kind, size_t size)
{
    struct numbers numbers;
    struct status status;
    if (numbers_read(source, kind, &numbers, &status) != STATUS_OK) {
        fuzz_check_failure(&status);
        return;
    }
    ck_assert_uint_le(numbers.count, size);
    if (kind == NUMBERS_VECTORS)
        ck_assert_uint_eq(numbers.rows ? numbers.count % numbers.rows : numbers.count, 0);
    free(numbers.data);
}

static void try_binary(size_t width, size_t size)
{
    struct numbers numbers;
    struct status status;
    if (numbers_read_binary(source, width, width == 4, &numbers, &status) != STATUS_OK) {
        fuzz_check_failure(&status);
        return;
    }
    ck_assert_uint_eq(numbers.count * width, size);
    free(numbers.data);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    reader_fill(file, data, size);
    try_text(NUMBERS_INTEGERS, size);
    try_text(NUMBERS_REALS, size);
    try_text(NUMBERS_VECTORS, size);
    try_text(NUMBERS_QUERIES, size);
    try_binary(4, size);
    try_binary(8, size);
    return 0;
}
