/* Stands between this process, LMDB included, and the disk. While it watches, it can fail any
 * write, sync, rename, link or change of size, and it knows what a power cut would leave: of each
 * file and folder, only what has been synced. It fails allocations too. Any thread. */
#ifndef HOTROW_TESTS_DISK_SPY_H
#define HOTROW_TESTS_DISK_SPY_H

#include <stdbool.h>
#include <stdint.h>

struct fault {
    int after;    /* so many calls succeed first */
    int error;    /* an errno value; ENOMEM fails allocations, and no call to the disk */
    bool lasting; /* all later calls fail too */
    bool late;    /* the call that fails has done its work */
};

/* The folder is empty. Syncs are then noted, and not passed on. */
void disk_spy_start(const char *folder);
void disk_spy_stop(void);

void disk_spy_fail(struct fault planned);
/* Check allocates too, so the thread that plans a fault is spared allocation failures, until it
 * asks not to be. */
void disk_spy_spare_me(bool spare);
bool disk_spy_has_failed(void);
/* Ends the failures, and says whether there was one. */
bool disk_spy_heal(void);
int disk_spy_syncs(void);
/* Holds up each thread that writes, for as long as it is set, and says how many wait. */
void disk_spy_hold(const char *thread_name);
int disk_spy_held(void);

/* The reads and writes of libaio, whether or not it watches. While it does, each write among them
 * counts as a call. Those that are held up count as waiting. An error of 0 ends the failures. */
void disk_spy_hold_transfers(bool holds);
void disk_spy_fail_transfers(int error);
/* Transfers that touch these blocks of any file fail with EIO, as the kind says. */
enum bad_block {
    BAD_BLOCK_NONE,
    BAD_BLOCK_FOR_READS,
    BAD_BLOCK_UNTIL_WRITTEN, /* for reads */
    BAD_BLOCK_FOR_WRITES,
    BAD_BLOCK_FOR_BOTH,
};
void disk_spy_spoil_blocks(uint64_t first, uint64_t count, enum bad_block kind);
uint64_t disk_spy_transferred_bytes(void);

/* Writes what a power cut would leave of the watched folder to a new folder. */
void disk_spy_cut_power(const char *copy);

#endif
