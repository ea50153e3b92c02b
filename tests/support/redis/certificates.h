/* Certificates for tests of TLS, made on the spot. Each function is false if it fails. */
#ifndef HOTROW_TESTS_CERTIFICATES_H
#define HOTROW_TESTS_CERTIFICATES_H

#include <stdbool.h>

struct certificate {
    const char *name;   /* It goes to NAME.crt, and its key to NAME.key. */
    const char *issuer; /* the name of another in the folder; NULL for an authority */
    const char *hosts;  /* such as "IP:127.0.0.1,DNS:localhost"; or NULL */
    bool expired;
    bool passphrase;
};

bool certificate_write(const char *folder, struct certificate certificate);

#endif
