/* The input is the store's password file. */
#include <fcntl.h>
#include <string.h>

#include "common/redis/client/password.h"
#include "tests/fuzz/reader.h"

static const char *path;
static int file;

void fuzz_start(void)
{
    fuzz_seed("secret\r\n", 8);
    path = files_write("password", "", 0);
    file = open(path, O_WRONLY | O_CLOEXEC);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct redis_password password = {0};
    struct status status;
    reader_fill(file, data, size);
    if (redis_password_read(path, &password, &status) == STATUS_OK) {
        ck_assert(password.length > 0 && password.length <= size && password.length + 2 >= size);
        ck_assert(memcmp(password.bytes, data, password.length) == 0);
    } else {
        fuzz_check_failure(&status);
        ck_assert_uint_eq(password.length, 0);
    }
    return 0;
}
