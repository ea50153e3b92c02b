/* Writing files so that they survive a power cut. A failure of the disk is `unavailable`, with the
 * cause. Any thread. */
#ifndef HOTROW_BASE_DISK_H
#define HOTROW_BASE_DISK_H

#include <stdbool.h>
#include <stdint.h>

#include "common/base/status.h"

#define DISK_DRAFT_SUFFIX ".new"
#define DISK_BLOCKS_IN_FLIGHT 4

/* Fills `status` with "cannot <action>: " and an errno value's text. */
enum status_code disk_fail(int error, const char *action, struct status *status);

enum status_code disk_write(int descriptor, uint64_t offset, const void *data, uint64_t bytes,
                            struct status *status);
/* Of a file's content, or of the names in a folder. */
enum status_code disk_sync(int descriptor, struct status *status);

/* Around a small commit, each of whose syncs waits for whatever the disk has been given. Meanwhile
 * long files pause. For a second after it, those that it met are written in small steps, and files
 * are removed in such. */
void disk_begin_small_commit(void);
void disk_end_small_commit(void);

/* A long file on its way to the disk. The log's syncs queue behind whatever waits to be written,
 * and a cgroup counts it as memory, so little is allowed to. Start with only the descriptor. */
struct disk_stream {
    int descriptor;
    bool uncached; /* It will hardly be read, so what has been synced leaves the page cache. */
    uint64_t unsynced_bytes;
    uint64_t count;
    uint64_t earlier_commits; /* the small ones before it began, which it need not give way to */
    bool in_memory;           /* as its file system is */
    struct disk_range {
        uint64_t offset;
        uint64_t bytes;
    } in_flight[DISK_BLOCKS_IN_FLIGHT];
};

/* The file still needs its last disk_sync(). */
enum status_code disk_stream_write(struct disk_stream *stream, uint64_t offset, const void *data,
                                   uint64_t bytes, struct status *status);

/* Gives a range of a file its blocks, where that can be done. Returns an errno value, or 0. */
int disk_allocate(int descriptor, bool in_memory, uint64_t offset, uint64_t bytes);

/* True on a file system whose files take the daemon's memory. */
bool disk_is_in_memory(int descriptor);
/* What the file system of this file or folder has left; INT64_MAX if it does not tell. */
uint64_t disk_free_bytes(int descriptor);
/* Fails unless a file of this size fits. Filling the disk in a vain attempt would make other writes
 * fail too, and on a file system in memory would get the daemon killed. */
enum status_code disk_check_room(int descriptor, uint64_t bytes, const char *action,
                                 struct status *status);
/* Whether two paths, each as in openat(), lead to one file. */
bool disk_is_same(int folder, const char *path, int other, const char *other_path);
/* What a file takes of the disk; 0 if it is not there. */
uint64_t disk_file_bytes(int folder, const char *name);

/* Opens a folder, as in openat(). It is made, for the daemon's user alone, if it is not there. */
enum status_code disk_make_folder(int parent, const char *name, int *folder, struct status *status);
/* Renames within a folder, replacing what is there, and syncs that. */
enum status_code disk_rename(int folder, const char *from, const char *to, struct status *status);
/* Gives `name` this content, at once or not at all, by way of a draft beside it. Only a file
 * whose loss or damage does no harm need not be `synced`. */
enum status_code disk_replace(int folder, const char *name, const void *data, uint64_t bytes,
                              bool synced, struct status *status);

/* unlinkat(), for a file that may be long. False if that fails. */
bool disk_remove(int folder, const char *name);
/* Until one that is under way ends, its file has no name and its room is not yet free. */
void disk_await_removal(void);

/* Calls `visit` with each name in a folder but "." and "..", until that fails. */
typedef enum status_code disk_visit(void *context, const char *name, struct status *status);
enum status_code disk_list(int folder, disk_visit *visit, void *context, struct status *status);

void disk_close(int descriptor); /* takes -1 too */

#endif
