/* The stand-in's host pieces. Each is a file in memory, whose descriptor another process can map.
 */
#include "kernels/host_pieces.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/stand_in/internal.h"

struct piece_file {
    uint8_t *start;
    size_t bytes;
    int file;
    struct piece_file *next;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct piece_file *files;

/* With the mutex. */
static struct piece_file **link_to(const uint8_t *start)
{
    struct piece_file **link = &files;
    while (*link && (*link)->start != start)
        link = &(*link)->next;
    if (!*link)
        stand_in_fault("no host piece starts at %p", (const void *)start);
    return link;
}

static uint8_t *reserve(struct backend *backend, size_t bytes)
{
    (void)backend;
    void *base = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return base == MAP_FAILED ? NULL : base;
}

static void release(struct backend *backend, uint8_t *base, size_t bytes)
{
    (void)backend;
    pthread_mutex_lock(&mutex);
    for (const struct piece_file *piece = files; piece; piece = piece->next)
        if ((uintptr_t)piece->start - (uintptr_t)base < bytes)
            stand_in_fault("the addresses at %p still have a host piece", (void *)base);
    pthread_mutex_unlock(&mutex);
    munmap(base, bytes);
}

static enum status_code add(struct backend *backend, uint8_t *start, size_t bytes,
                            struct status *status)
{
    if (bytes % REGION_UNIT != 0)
        stand_in_fault("a host piece cannot have %zu bytes", bytes);
    struct piece_file *piece = malloc(sizeof *piece);
    const int file = memfd_create("stand-in", MFD_CLOEXEC);
    if (!piece || file < 0 || ftruncate(file, (off_t)bytes) != 0 ||
        mmap(start, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED | MAP_POPULATE, file,
             0) == MAP_FAILED) {
        free(piece);
        if (file >= 0)
            close(file);
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot make a piece of %zu bytes", bytes);
    }
    pthread_mutex_lock(&mutex);
    *piece = (struct piece_file){start, bytes, file, files};
    files = piece;
    pthread_mutex_unlock(&mutex);
    return stand_in_of(backend)->ops.pin(backend, start, bytes, status);
}

static void remove_piece(struct backend *backend, uint8_t *start, size_t bytes)
{
    pthread_mutex_lock(&mutex);
    struct piece_file **link = link_to(start);
    struct piece_file *piece = *link;
    *link = piece->next;
    pthread_mutex_unlock(&mutex);
    if (piece->bytes != bytes)
        stand_in_fault("a host piece has %zu bytes, and not %zu", piece->bytes, bytes);
    stand_in_of(backend)->ops.unpin(backend, start);
    if (mmap(start, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED)
        stand_in_fault("cannot unmap a host piece");
    close(piece->file);
    free(piece);
}

static enum status_code share(struct backend *backend, uint8_t *start, int *descriptor,
                              struct status *status)
{
    (void)backend;
    pthread_mutex_lock(&mutex);
    *descriptor = fcntl((*link_to(start))->file, F_DUPFD_CLOEXEC, 0);
    pthread_mutex_unlock(&mutex);
    if (*descriptor < 0)
        return status_fail(status, STATUS_UNAVAILABLE, "cannot export host memory");
    return STATUS_OK;
}

const struct host_piece_ops stand_in_host_pieces = {
    .reserve = reserve, .release = release, .add = add, .remove = remove_piece, .share = share};
