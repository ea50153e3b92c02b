/* A state directory: its lock, its format's version, its database and its folder of checkpoints.
 * Opening and closing are for one thread; the rest may be called by any. */
#ifndef HOTROW_STATE_DIRECTORY_H
#define HOTROW_STATE_DIRECTORY_H

#include <limits.h>

#include "daemon/state/database.h"

#define DIRECTORY_CHECKPOINTS "checkpoints"
#define DIRECTORY_SET_ASIDE "set-aside"
#define SUFFIX_CHECKPOINT ".safetensors"
#define SUFFIX_HOT ".hot"

struct directory {
    char path[PATH_MAX / 2]; /* absolute */
    int folder;              /* locked for as long as it is open */
    int checkpoints;
    struct database database;
};

/* A file in the folder of checkpoints: a number in 16 hexadecimal digits, and a suffix. */
struct file_name {
    char text[32];
};

/* Makes a new state where there is none. Close the directory even if this fails. */
enum status_code directory_open(struct directory *directory, const char *path,
                                struct status *status);
void directory_close(struct directory *directory);

struct file_name directory_name(uint64_t number, const char *suffix);
bool directory_parse_name(const char *name, const char *suffix, uint64_t *number);

/* True if this name in this folder is that of a checkpoint, in any state directory. */
bool directory_is_checkpoint(int folder, const char *name);
/* True if this name in this folder is the state's own, and not for clients to read or write. */
bool directory_owns(const struct directory *directory, int folder, const char *name);

#endif
