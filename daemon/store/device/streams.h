/* A stream on every device, for a thread that builds or writes tables. They are that thread's. */
#ifndef HOTROW_STORE_DEVICE_STREAMS_H
#define HOTROW_STORE_DEVICE_STREAMS_H

#include "daemon/store/device/device.h"

/* Zero is none, and may be closed. */
struct streams {
    const struct device *devices;
    uint32_t count;
    struct stream *on[DEVICE_LIMIT]; /* by the device's number */
};

/* Close them even if this fails. */
enum status_code streams_open(struct streams *streams, const struct device *devices, uint32_t count,
                              bool urgent, struct status *status);
void streams_close(struct streams *streams);
/* Waits for all of them, also after a failure, of which it reports the first. */
enum status_code streams_wait(const struct streams *streams, struct status *status);
/* Copies pinned memory to each device that has a place in `to`, and waits. It goes in pieces,
 * between which lookups have PCIe to themselves. */
enum status_code streams_upload(const struct streams *streams, void *const *to, const void *from,
                                uint64_t bytes, struct status *status);

static inline struct stream *stream_for(const struct streams *streams,
                                        const struct residency *residency)
{
    return streams->on[residency->device->number];
}

#endif
