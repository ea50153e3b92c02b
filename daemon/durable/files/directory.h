/* A state directory: its lock, its format's version, its database, and its folders of
 * checkpoints and of large writes. What changes it is for one thread at a time; the rest for any.
 */
#ifndef HOTROW_DURABLE_FILES_DIRECTORY_H
#define HOTROW_DURABLE_FILES_DIRECTORY_H

#include <limits.h>

#include "daemon/durable/files/database.h"

#define DIRECTORY_CHECKPOINTS "checkpoints"
#define DIRECTORY_SET_ASIDE "set-aside"
#define DIRECTORY_WRITES "writes"
#define SUFFIX_CHECKPOINT ".safetensors"
#define SUFFIX_HOT ".hot"

struct directory {
    char path[PATH_MAX / 2]; /* absolute */
    int folder;              /* locked for as long as it is open */
    int checkpoints;
    _Atomic int writes;          /* -1 while it has format 1 */
    _Atomic int64_t write_bytes; /* in that folder */
    struct database database;
};

/* A number in 16 hexadecimal digits and a suffix; for a write, two numbers. */
struct file_name {
    char text[40];
};

/* Makes a new state where there is none. Close the directory even if this fails. */
enum status_code directory_open(struct directory *directory, const char *path,
                                struct status *status);
void directory_close(struct directory *directory);
/* Takes it to format 2, if it has format 1. That rewrites no record, and a crash leaves either. */
enum status_code directory_upgrade(struct directory *directory, struct status *status);
/* Replaces the log's file with a copy, which has no free pages. A failure leaves the old one. */
enum status_code directory_rewrite_log(struct directory *directory, struct status *status);
uint64_t directory_write_bytes(const struct directory *directory);

struct file_name directory_name(uint64_t number, const char *suffix);
bool directory_parse_name(const char *name, const char *suffix, uint64_t *number);
struct file_name directory_write_name(uint64_t generation, uint64_t version);
bool directory_parse_write_name(const char *name, uint64_t *generation, uint64_t *version);

/* True if this name in this folder is that of a checkpoint, in any state directory. */
bool directory_is_checkpoint(int folder, const char *name);
/* True if this name in this folder is the state's own, and not for clients to read or write. */
bool directory_owns(const struct directory *directory, int folder, const char *name);

#endif
