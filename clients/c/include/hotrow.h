/* libhotrow: the C client of hotrowd. Include this header, which includes its parts.
 *
 * Threads.    A client is one connection, for one thread at a time; it does not survive a fork.
 *             A reply is independent of its client, and may outlive it.
 * Loss.       A lost connection fails its open calls, or else the next call. The call after those
 *             connects again. Only a blocking write with a position is ever sent twice. Tickets,
 *             buffers and temporary tables end with their connection.
 * Arguments.  Start each struct as all zeros: zero is every field's default. Later releases put new
 *             fields in the `reserved` space, which must stay zero. Arguments, and the data that
 *             they point to, are read only until the function returns.
 * Results.    The library allocates them, and later releases add fields at their ends (a tensor
 *             keeps its size). A field that the daemon did not send is 0 or "".
 * Failure.    A function returns a code, and hotrow_message() says what went wrong. `*reply` is set
 *             to NULL unless the code is HOTROW_OK. Pass NULL for `reply` to discard the result. */
#ifndef HOTROW_H
#define HOTROW_H

#include "hotrow/arguments.h"
#include "hotrow/attach.h"
#include "hotrow/buffers.h"
#include "hotrow/calls.h"
#include "hotrow/client.h"
#include "hotrow/codes.h"
#include "hotrow/results.h"
#include "hotrow/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The library's release, such as "0.1.0". */
const char *hotrow_version(void);

#ifdef __cplusplus
}
#endif
#endif
