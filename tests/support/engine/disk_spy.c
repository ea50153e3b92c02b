/* The program's own definitions of the C library's functions come first for every library that it
 * loads. Allocations are diverted by the linker, so only the project's own code is affected. */
#undef _FILE_OFFSET_BITS /* which would rename two of them */
#include "tests/support/engine/disk_spy.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libaio.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum {
    MOST_NAMES = 64,
};

/* A file or folder as it was last synced. */
struct node {
    ino_t inode;
    int handle; /* keeps the inode's number from being used again */
    bool folder;
    char *content;
    size_t bytes;
    struct {
        char name[48];
        struct node *node;
    } names[MOST_NAMES];
    size_t name_count;
    struct node *next;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct node *nodes;
static struct node *root;
static struct fault fault;
static atomic_bool fired;
static atomic_bool watching;
static atomic_bool starving;
static _Thread_local bool spared;
static atomic_int syncs;
static atomic_int held;
static const char *_Atomic holding;
static atomic_bool holding_transfers;
static atomic_int transfer_error;
static _Atomic uint64_t transferred_bytes;

void *__real_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *memory, size_t bytes);
void *__real_reallocarray(void *memory, size_t count, size_t size);
void *__real_aligned_alloc(size_t alignment, size_t bytes);
char *__real_strdup(const char *text);
char *__real_strndup(const char *text, size_t most);
void *__wrap_malloc(size_t bytes);
void *__wrap_calloc(size_t count, size_t size);
void *__wrap_realloc(void *memory, size_t bytes);
void *__wrap_reallocarray(void *memory, size_t count, size_t size);
void *__wrap_aligned_alloc(size_t alignment, size_t bytes);
char *__wrap_strdup(const char *text);
char *__wrap_strndup(const char *text, size_t most);

static void demand(bool condition)
{
    if (!condition) {
        perror("disk spy");
        abort();
    }
}

/* Takes over the handle. */
static struct node *node_of(int handle)
{
    struct stat info;
    demand(fstat(handle, &info) == 0);
    for (struct node *node = nodes; node; node = node->next) {
        if (node->inode == info.st_ino) {
            close(handle);
            return node;
        }
    }
    struct node *node = __real_malloc(sizeof *node);
    demand(node);
    *node = (struct node){info.st_ino, handle, S_ISDIR(info.st_mode), .next = nodes};
    return nodes = node;
}

static int reopen(int descriptor, int flags)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    return open(path, flags | O_CLOEXEC);
}

static void note_names(struct node *node)
{
    DIR *listing = fdopendir(reopen(node->handle, O_RDONLY));
    demand(listing);
    node->name_count = 0;
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        const bool dots = strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0;
        const int handle = dots ? -1 : openat(node->handle, entry->d_name, O_PATH | O_CLOEXEC);
        if (handle < 0)
            continue;
        demand(node->name_count < MOST_NAMES);
        snprintf(node->names[node->name_count].name, sizeof node->names->name, "%.47s",
                 entry->d_name);
        node->names[node->name_count++].node = node_of(handle);
    }
    closedir(listing);
}

static void note_content(struct node *node)
{
    struct stat info;
    const int file = reopen(node->handle, O_RDONLY);
    demand(fstat(file, &info) == 0);
    node->bytes = (size_t)info.st_size;
    node->content = __real_realloc(node->content, node->bytes + 1);
    demand(node->content && read(file, node->content, node->bytes) == info.st_size);
    close(file);
}

/* The next three need the mutex. */
static long note_sync(int descriptor)
{
    struct node *node = node_of(reopen(descriptor, O_PATH));
    (node->folder ? note_names : note_content)(node);
    syncs++;
    return 0;
}

static long note_write(int descriptor, const void *data, size_t bytes, off_t offset)
{
    if (fcntl(descriptor, F_GETFL) & O_DSYNC) {
        struct node *node = node_of(reopen(descriptor, O_PATH));
        demand((size_t)offset + bytes <= node->bytes);
        memcpy(node->content + offset, data, bytes);
    }
    return syscall(SYS_pwrite64, descriptor, data, bytes, offset);
}

static bool fails_now(bool allocation)
{
    if (fault.error == 0 || allocation != (fault.error == ENOMEM))
        return false;
    if (fired)
        return fault.lasting;
    fired = fault.after-- == 0;
    return fired;
}

/* `watched` does the call's work while the spy watches. */
#define INTERCEPT(watched, plain)                                                                  \
    do {                                                                                           \
        if (!watching)                                                                             \
            return (int)(plain);                                                                   \
        pthread_mutex_lock(&mutex);                                                                \
        const bool late = fault.late && !fired;                                                    \
        const int error = fails_now(false) ? fault.error : 0;                                      \
        const long result = !error || late ? (watched) : -1;                                       \
        const int cause = error ? error : errno;                                                   \
        pthread_mutex_unlock(&mutex);                                                              \
        errno = cause;                                                                             \
        return error ? -1 : (int)result;                                                           \
    } while (0)
#define INTERCEPT_CALL(...) INTERCEPT(syscall(__VA_ARGS__), syscall(__VA_ARGS__))

static void wait_while_held(void)
{
    char name[16] = "";
    const char *wanted = holding;
    if (!wanted || pthread_getname_np(pthread_self(), name, sizeof name) != 0 ||
        strcmp(name, wanted) != 0)
        return;
    for (held++; holding;)
        usleep(100);
    held--;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
ssize_t pwrite(int descriptor, const void *data, size_t bytes, off_t offset)
{
    wait_while_held();
    INTERCEPT(note_write(descriptor, data, bytes, offset),
              syscall(SYS_pwrite64, descriptor, data, bytes, offset));
}

ssize_t pwrite64(int descriptor, const void *data, size_t bytes, off64_t offset)
{
    return pwrite(descriptor, data, bytes, offset);
}

ssize_t writev(int descriptor, const struct iovec *parts, int count)
{
    INTERCEPT_CALL(SYS_writev, descriptor, parts, count);
}

int fsync(int descriptor)
{
    INTERCEPT(note_sync(descriptor), syscall(SYS_fsync, descriptor));
}

int fdatasync(int descriptor)
{
    INTERCEPT(note_sync(descriptor), syscall(SYS_fdatasync, descriptor));
}

int ftruncate(int descriptor, off_t bytes)
{
    INTERCEPT_CALL(SYS_ftruncate, descriptor, bytes);
}

int ftruncate64(int descriptor, off64_t bytes)
{
    return ftruncate(descriptor, bytes);
}

int fallocate(int descriptor, int mode, off_t offset, off_t bytes)
{
    INTERCEPT_CALL(SYS_fallocate, descriptor, mode, offset, bytes);
}

int mkdirat(int folder, const char *name, mode_t mode)
{
    INTERCEPT_CALL(SYS_mkdirat, folder, name, mode);
}

int renameat2(int from_folder, const char *from, int to_folder, const char *to, unsigned flags)
{
    INTERCEPT_CALL(SYS_renameat2, from_folder, from, to_folder, to, flags);
}

int renameat(int from_folder, const char *from, int to_folder, const char *to)
{
    return renameat2(from_folder, from, to_folder, to, 0);
}

int linkat(int from_folder, const char *from, int to_folder, const char *to, int flags)
{
    INTERCEPT_CALL(SYS_linkat, from_folder, from, to_folder, to, flags);
}

/* A write that fails late has been done by the time that it says so. */
static int intercept_transfer(const struct iocb *request)
{
    INTERCEPT(error ? syscall(SYS_pwrite64, request->aio_fildes, request->u.c.buf,
                              request->u.c.nbytes, request->u.c.offset)
                    : 0,
              0);
}

static _Atomic enum bad_block bad_kind;
static _Atomic uint64_t bad_start;
static _Atomic uint64_t bad_end;

void disk_spy_spoil_blocks(uint64_t first, uint64_t count, enum bad_block kind)
{
    bad_start = first * 4096;
    bad_end = (first + count) * 4096;
    bad_kind = kind;
}

static bool meets_bad_block(const struct iocb *request)
{
    const uint64_t start = (uint64_t)request->u.c.offset;
    if (bad_kind == BAD_BLOCK_NONE || start >= bad_end || start + request->u.c.nbytes <= bad_start)
        return false;
    if (request->aio_lio_opcode != IO_CMD_PWRITE)
        return bad_kind != BAD_BLOCK_FOR_WRITES;
    if (bad_kind == BAD_BLOCK_UNTIL_WRITTEN)
        bad_kind = BAD_BLOCK_NONE;
    return bad_kind == BAD_BLOCK_FOR_WRITES || bad_kind == BAD_BLOCK_FOR_BOTH;
}

int io_submit(io_context_t context, long count, struct iocb **requests)
{
    (void)count; /* It may take fewer. */
    const struct iocb *request = requests[0];
    if (holding_transfers) {
        for (held++; holding_transfers;)
            usleep(100);
        held--;
    }
    const int error = meets_bad_block(request) ? EIO : transfer_error;
    if (error != 0)
        return -error;
    if (request->aio_lio_opcode == IO_CMD_PWRITE && intercept_transfer(request) != 0)
        return -errno;
    transferred_bytes += request->u.c.nbytes;
    return syscall(SYS_io_submit, context, 1L, requests) == 1 ? 1 : -errno;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static bool is_starved(void)
{
    if (!starving || spared)
        return false;
    pthread_mutex_lock(&mutex);
    const bool starved = fails_now(true);
    pthread_mutex_unlock(&mutex);
    return starved;
}

void *__wrap_malloc(size_t bytes)
{
    return is_starved() ? NULL : __real_malloc(bytes);
}

void *__wrap_calloc(size_t count, size_t size)
{
    return is_starved() ? NULL : __real_calloc(count, size);
}

void *__wrap_realloc(void *memory, size_t bytes)
{
    return is_starved() ? NULL : __real_realloc(memory, bytes);
}

void *__wrap_reallocarray(void *memory, size_t count, size_t size)
{
    return is_starved() ? NULL : __real_reallocarray(memory, count, size);
}

void *__wrap_aligned_alloc(size_t alignment, size_t bytes)
{
    return is_starved() ? NULL : __real_aligned_alloc(alignment, bytes);
}

char *__wrap_strdup(const char *text)
{
    return is_starved() ? NULL : __real_strdup(text);
}

char *__wrap_strndup(const char *text, size_t most)
{
    return is_starved() ? NULL : __real_strndup(text, most);
}

void disk_spy_start(const char *folder)
{
    root = node_of(open(folder, O_PATH | O_CLOEXEC));
    watching = true;
}

void disk_spy_stop(void)
{
    disk_spy_heal();
    watching = false;
    while (nodes) {
        struct node *node = nodes;
        nodes = node->next;
        close(node->handle);
        free(node->content);
        free(node);
    }
}

void disk_spy_fail(struct fault planned)
{
    pthread_mutex_lock(&mutex);
    fault = planned;
    spared = true;
    fired = false;
    starving = planned.error == ENOMEM;
    pthread_mutex_unlock(&mutex);
}

void disk_spy_spare_me(bool spare)
{
    spared = spare;
}

bool disk_spy_has_failed(void)
{
    return fired;
}

bool disk_spy_heal(void)
{
    pthread_mutex_lock(&mutex);
    const bool failed = fired;
    fault = (struct fault){0};
    starving = false;
    fired = false;
    pthread_mutex_unlock(&mutex);
    return failed;
}

int disk_spy_syncs(void)
{
    return syncs;
}

void disk_spy_hold(const char *thread_name)
{
    holding = thread_name;
}

void disk_spy_hold_transfers(bool holds)
{
    holding_transfers = holds;
}

void disk_spy_fail_transfers(int error)
{
    transfer_error = error;
}

uint64_t disk_spy_transferred_bytes(void)
{
    return transferred_bytes;
}

int disk_spy_held(void)
{
    return held;
}

static void write_out(const struct node *node, const char *path)
{
    if (!node->folder) {
        const int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        demand(file >= 0 && write(file, node->content, node->bytes) == (ssize_t)node->bytes);
        close(file);
        return;
    }
    demand(mkdir(path, 0700) == 0);
    for (size_t i = 0; i < node->name_count; i++) {
        char inner[PATH_MAX];
        snprintf(inner, sizeof inner, "%s/%s", path, node->names[i].name);
        write_out(node->names[i].node, inner);
    }
}

void disk_spy_cut_power(const char *copy)
{
    pthread_mutex_lock(&mutex);
    write_out(root, copy);
    pthread_mutex_unlock(&mutex);
}
