#include "daemon/store/device/streams.h"

#define UPLOAD_PIECE_BYTES (UINT64_C(1) << 20)

enum status_code streams_open(struct streams *streams, const struct device *devices, uint32_t count,
                              bool urgent, struct status *status)
{
    for (*streams = (struct streams){.devices = devices}; streams->count < count;
         streams->count++) {
        struct backend *backend = devices[streams->count].backend;
        TRY(backend->ops->stream_open(backend, urgent, &streams->on[streams->count], status));
    }
    return STATUS_OK;
}

void streams_close(struct streams *streams)
{
    for (uint32_t i = 0; i < streams->count; i++)
        streams->devices[i].backend->ops->stream_close(streams->on[i]);
    streams->count = 0;
}

enum status_code streams_wait(const struct streams *streams, struct status *status)
{
    enum status_code code = STATUS_OK;
    for (uint32_t i = 0; i < streams->count; i++) {
        struct status later;
        const enum status_code waited = streams->devices[i].backend->ops->wait(
            streams->on[i], code == STATUS_OK ? status : &later);
        code = code == STATUS_OK ? waited : code;
    }
    return code;
}

enum status_code streams_upload(const struct streams *streams, void *const *to, const void *from,
                                uint64_t bytes, struct status *status)
{
    for (uint64_t at = 0; at < bytes; at += UPLOAD_PIECE_BYTES) {
        bool is_wanted = false;
        for (uint32_t i = 0; i < streams->count; i++) {
            is_wanted |= to[i] != NULL;
            if (to[i])
                streams->devices[i].backend->ops->copy(streams->on[i], (uint8_t *)to[i] + at,
                                                       (const uint8_t *)from + at,
                                                       min_u64(UPLOAD_PIECE_BYTES, bytes - at));
        }
        if (!is_wanted)
            break;
        TRY(streams_wait(streams, status));
    }
    return STATUS_OK;
}
