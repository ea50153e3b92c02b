/* TLS on a connection's socket, by OpenSSL, which no other part needs. A server's chain and its
 * name are always verified. Nothing blocks, but for reading the files. One thread at a time. */
#ifndef HOTROW_REDIS_CLIENT_TLS_H
#define HOTROW_REDIS_CLIENT_TLS_H

#include <stdbool.h>
#include <sys/types.h>

#include "common/base/status.h"

/* PEM files. Each may be NULL. */
struct tls_files {
    const char *ca;   /* the authorities to trust, in place of the system's */
    const char *cert; /* the client's certificate, and its chain */
    const char *key;  /* its private key, unless that is in `cert` */
};

struct tls_context;
struct tls;

/* Fails `bad_file`. It copies the paths. */
enum status_code tls_context_open(const struct tls_files *files, struct tls_context **context,
                                  struct status *status);
/* Reads the files again, for later connections. If they are bad, it keeps what it had. */
void tls_context_renew(struct tls_context *context);
/* Takes NULL, like tls_close(). */
void tls_context_close(struct tls_context *context);

/* For a socket that has connected to `host`. NULL without memory. */
struct tls *tls_open(struct tls_context *context, int socket, const char *host);
void tls_close(struct tls *tls);

enum tls_progress {
    TLS_WANTS_READ,
    TLS_WANTS_WRITE,
    TLS_FAILED,
    TLS_UNTRUSTED, /* the server's chain is not sound */
    TLS_DONE,      /* Send nothing before tls_certifies() has been true. */
};

enum tls_progress tls_handshake(struct tls *tls);
/* Whether the server's certificate is for this name or IP address. */
bool tls_certifies(const struct tls *tls, const char *host);

/* As send() and recv(). A send that stops short must go on with the same bytes. What does not fit
 * into `bytes` stays in the socket, so polling that is enough. */
ssize_t tls_send(struct tls *tls, const char *bytes, size_t length);
ssize_t tls_receive(struct tls *tls, char *bytes, size_t length);
/* Why a call has failed, if the cause lies in TLS and not in the socket; else NULL. Takes NULL. */
const char *tls_fault(const struct tls *tls);

#endif
