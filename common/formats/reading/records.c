#include "common/formats/reading/records.h"

#include <errno.h>
#include <stdlib.h>

#include "common/formats/reading/array.h"

enum status_code records_read(struct window *window, struct row_range range, record_decoder *decode,
                              void *context, struct status *status)
{
    const struct row_format format = range.format;
    float *values = calloc(format.dim, sizeof *values);
    enum status_code code = values ? STATUS_OK : file_fail(ENOMEM, status);
    for (uint64_t i = 0; values && i < range.count && code == STATUS_OK; i++) {
        code = decode(context, window, range.first + i, values, status);
        void *row = (char *)range.rows + i * format.stride;
        const int32_t bad = code == STATUS_OK ? row_encode(format, values, row) : -1;
        if (bad >= 0)
            code = array_refuse_value(range.first + i, (uint64_t)bad, values[bad], format.type,
                                      status);
    }
    free(values);
    window_close(window);
    return code;
}
