/* How a connection behaves while host memory is short, which is once the account's reserve is in
 * use (host_memory.h). Its loop's thread only.
 *
 * Large requests are then refused where they allocate. Small ones are served from the reserve, so
 * no connection may pile them up: each runs one call at a time, and keeps few replies unread, in
 * the daemon or in its socket. */
#ifndef HOTROW_SERVER_CONNECTION_SHORTAGE_H
#define HOTROW_SERVER_CONNECTION_SHORTAGE_H

#include "daemon/server/connection/connection.h"

/* Whether there is memory for a new connection. A few spare ones are admitted whatever has taken
 * the memory, so that an operator can come and drop a table. Dismiss each when it closes. */
bool shortage_admit(struct connection *connection);
void shortage_dismiss(struct connection *connection);

/* True if the connection's next call has to wait for its earlier ones, or their replies. */
bool shortage_holds_back(struct connection *connection);

/* The kernel's socket buffers count against the daemon's memory too. */
void shortage_size_socket(struct connection *connection);
void shortage_note_sent(struct connection *connection, uint64_t bytes);

#endif
