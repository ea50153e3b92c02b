#include "daemon/store/host/throttle.h"

#include <unistd.h>

#include "common/base/clock.h"

enum {
    RECENT_NS = 1000000000,
    /* A pause is this many times as long as the stall before it, which keeps stalls out of the
     * lookups' 99th percentile. */
    PAUSE_FACTOR = 300,
    LONGEST_PAUSE_US = 500000,
};

void throttle_note_lookups(struct store *store)
{
    const uint64_t now_ns = clock_ns();
    if (now_ns > store->looked_up_ns + RECENT_NS / 16) /* Other threads read its cache line. */
        store->looked_up_ns = now_ns;
}

bool throttle_is_due(const struct store *store)
{
    const uint64_t looked_up_ns = store->looked_up_ns;
    return looked_up_ns != 0 && clock_ns() < looked_up_ns + RECENT_NS;
}

static void pause_after(const struct store *store, uint64_t start_ns)
{
    const uint64_t pause_us = (clock_ns() - start_ns) * PAUSE_FACTOR / 1000;
    if (!store->backend->shares_host_memory && !store->closing && throttle_is_due(store))
        usleep((useconds_t)min_u64(pause_us, LONGEST_PAUSE_US));
}

enum status_code throttle_pin(struct store *store, struct pages *pages, struct status *status)
{
    while (!pages->pinned) {
        const uint64_t start_ns = clock_ns();
        TRY(pages_pin_piece(pages, store->backend, status));
        if (!pages->pinned)
            pause_after(store, start_ns);
    }
    return STATUS_OK;
}

void throttle_unpin(struct store *store, struct pages *pages)
{
    for (uint64_t start_ns = clock_ns(); pages_unpin_piece(pages, store->backend);
         start_ns = clock_ns())
        if (pages->pinned_count > 0)
            pause_after(store, start_ns);
}
