#include "common/base/memory/shared_file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/portable.h"

#define HUGE_PAGE (UINT64_C(2) << 20)

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* since Linux 6.1 */
#endif

void *shared_file_map(int file, uint64_t bytes, bool writable)
{
    uint8_t *room = mmap(NULL, bytes + HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return NULL;
    const uint64_t skipped = round_up((uintptr_t)room, HUGE_PAGE) - (uintptr_t)room;
    uint8_t *data = mmap(room + skipped, bytes, writable ? PROT_READ | PROT_WRITE : PROT_READ,
                         MAP_SHARED | MAP_FIXED, file, 0);
    if (data == MAP_FAILED) {
        munmap(room, bytes + HUGE_PAGE);
        return NULL;
    }
    if (skipped > 0)
        munmap(room, skipped);
    munmap(data + bytes, HUGE_PAGE - skipped);
    madvise(data, bytes, MADV_DONTFORK);
    return data;
}

void *shared_file_make(uint64_t bytes, int *file)
{
    *file = memfd_create("hotrow-attached", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (*file < 0)
        return NULL;
    void *data = ftruncate(*file, (off_t)bytes) == 0 ? shared_file_map(*file, bytes, true) : NULL;
    if (data)
        return data;
    const int error = errno;
    close(*file);
    errno = error;
    return NULL;
}

bool shared_file_seal(int file, uint64_t bytes, bool read_only)
{
    const int seals =
        F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL | (read_only ? F_SEAL_FUTURE_WRITE : 0);
    return ftruncate(file, (off_t)bytes) == 0 && fcntl(file, F_ADD_SEALS, seals) == 0;
}

static bool allocate(int file, uint64_t begin, uint64_t end)
{
    do
        errno = posix_fallocate(file, (off_t)begin, (off_t)(end - begin));
    while (errno == EINTR);
    return errno == 0;
}

/* Most systems give shared memory no huge pages by themselves. But they do when asked to collapse a
 * range of which one page is there. */
bool shared_file_fill(int file, uint8_t *data, uint64_t begin, uint64_t end)
{
    const uint64_t first = begin - begin % HUGE_PAGE;
    const uint64_t last = end - end % HUGE_PAGE;
    for (uint64_t at = round_up(begin, HUGE_PAGE); at < last; at += HUGE_PAGE) {
        if (!allocate(file, at, at + 1))
            return false;
        data[at] = 0;
    }
    if (first < last)
        madvise(data + first, last - first, MADV_COLLAPSE);
    return allocate(file, begin, end);
}

/* Any error but EINVAL says only that no huge page was free just now. */
bool shared_files_get_huge_pages(void)
{
    int file;
    uint8_t *data = shared_file_make(HUGE_PAGE, &file);
    if (!data)
        return false;
    const bool gets =
        allocate(file, 0, 1) && (madvise(data, HUGE_PAGE, MADV_COLLAPSE) == 0 || errno != EINVAL);
    munmap(data, HUGE_PAGE);
    close(file);
    return gets;
}
