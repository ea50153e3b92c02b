/* Claims: storing the entries of the intake that a trainer has put there, or that a writer has left
 * half done. Redis hands them to one sidecar at a time. For the remote thread. */
#ifndef HOTROW_REMOTE_JOURNAL_CLAIM_H
#define HOTROW_REMOTE_JOURNAL_CLAIM_H

#include "daemon/remote/replica.h"

/* Goes on for as long as it finds entries. Does nothing if it is under way. */
void claim_start(struct replica *replica);

#endif
