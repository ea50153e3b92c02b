/* What a heavy request takes of the scratch leaves small ones clear of the driver's allocator. */
#include "daemon/store/device/scratch.h"
#include "tests/support/suite.h"

#define MIB (UINT64_C(1) << 20)

static const struct backend_ops *real;
static struct backend_ops ops;
static uint64_t allocations;
static uint64_t largest_call;

static enum status_code alloc(struct backend *self, enum memory_kind kind, size_t bytes,
                              void **memory, struct status *status)
{
    allocations++;
    largest_call = max_u64(largest_call, bytes);
    return real->alloc(self, kind, bytes, memory, status);
}

static enum status_code pin(struct backend *self, void *memory, size_t bytes, struct status *status)
{
    largest_call = max_u64(largest_call, bytes);
    return real->pin(self, memory, bytes, status);
}

START_TEST(large_blocks_leave_room_and_are_pinned_in_pieces)
{
    struct status status;
    struct scratch scratch;
    struct backend *backend = suite_backend();
    const struct backend before = *backend;
    real = backend->ops;
    ops = *real;
    ops.alloc = alloc;
    ops.pin = pin;
    backend->ops = &ops;
    backend->host_pieces = NULL;
    backend->shares_host_memory = false;
    ASSERT_OK(scratch_open(&scratch, &scratch, backend, 0, &status), &status);
    const uint64_t arena_bytes = largest_call;
    allocations = largest_call = 0;

    struct lease lease = {.scratch = &scratch};
    uint8_t *large = lease_take(&lease, MEMORY_PINNED, arena_bytes, &status);
    ck_assert_ptr_nonnull(large);
    large[0] = large[arena_bytes - 1] = 1;
    ck_assert_ptr_nonnull(lease_take(&lease, MEMORY_PINNED, 4096, &status));
    ck_assert_uint_eq(allocations, 0);
    ck_assert_uint_gt(largest_call, 0);
    ck_assert_uint_le(largest_call, 32 * MIB);
    lease_end(&lease);
    scratch_close(&scratch);
    *backend = before;
}
END_TEST

/* Neither block fits an arena, and each is several pieces long. */
START_TEST(overflow_can_be_cleared_and_copied)
{
    const uint64_t bytes = 130 * MIB;
    struct backend *tested = suite_backend();
    struct status status;
    struct scratch scratch;
    struct stream *stream;
    ASSERT_OK(scratch_open(&scratch, &scratch, tested, 0, &status), &status);
    ASSERT_OK(tested->ops->stream_open(tested, false, &stream, &status), &status);
    struct lease lease = {.scratch = &scratch};
    uint8_t *device = lease_take(&lease, MEMORY_DEVICE, bytes, &status);
    uint8_t *pinned = lease_take(&lease, MEMORY_PINNED, bytes, &status);
    ck_assert(device && pinned);
    pinned[0] = pinned[bytes - 1] = 1;
    tested->ops->clear(stream, device, bytes);
    tested->ops->copy(stream, pinned, device, bytes);
    ASSERT_OK(tested->ops->wait(stream, &status), &status);
    ck_assert(pinned[0] == 0 && pinned[bytes - 1] == 0);
    lease_end(&lease);
    tested->ops->stream_close(stream);
    scratch_close(&scratch);
}
END_TEST

SUITE(scratch)
{
    tcase_add_test(tests, overflow_can_be_cleared_and_copied);
    tcase_add_test(tests, large_blocks_leave_room_and_are_pinned_in_pieces);
}
