#include "common/redis/client/tls.h"

#include <arpa/inet.h>
#include <errno.h>
#include <limits.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <sys/stat.h>

struct tls_context {
    SSL_CTX *settings;
    BIO_METHOD *sender;
    struct tls_files files; /* its own copies */
};

struct tls {
    SSL *session;
    int socket;
    const char *fault;
};

/* The oldest error, which is the cause of the others. */
static const char *take_error(void)
{
    const unsigned long error = ERR_get_error();
    const char *reason = ERR_GET_LIB(error) == ERR_LIB_SYS ? strerror(ERR_GET_REASON(error))
                                                           : ERR_reason_error_string(error);
    ERR_clear_error();
    return reason ? reason : "unknown error";
}

/* OpenSSL would ask for it on the terminal. */
static int refuse_passphrase(char *passphrase, int size, int writing, void *asked)
{
    (void)size, (void)writing;
    *passphrase = '\0';
    if (asked)
        *(bool *)asked = true;
    return -1;
}

static enum status_code refuse(const char *kind, const char *why, struct status *status)
{
    return status_fail(status, STATUS_BAD_FILE, "the store's %s file: %s", kind, why);
}

/* OpenSSL would wait for ever to open a pipe. */
static enum status_code check_regular(const char *kind, const char *path, struct status *status)
{
    struct stat about;
    if (path && stat(path, &about) != 0)
        return refuse(kind, strerror(errno), status);
    return !path || S_ISREG(about.st_mode) ? STATUS_OK
                                           : refuse(kind, "it is not a regular file", status);
}

static enum status_code refuse_content(const char *kind, const char *wanted, struct status *status)
{
    return status_fail(status, STATUS_BAD_FILE, "the store's %s file must hold %s, as PEM: %s",
                       kind, wanted, take_error());
}

static enum status_code read_identity(SSL_CTX *settings, const struct tls_files *files,
                                      struct status *status)
{
    const char *key = files->key ? files->key : files->cert;
    const char *kind = files->key ? "key" : "certificate";
    if (SSL_CTX_use_certificate_chain_file(settings, files->cert) != 1)
        return refuse_content("certificate", "a certificate", status);
    bool encrypted = false;
    SSL_CTX_set_default_passwd_cb_userdata(settings, &encrypted);
    const bool fits = SSL_CTX_use_PrivateKey_file(settings, key, SSL_FILETYPE_PEM) == 1 &&
                      SSL_CTX_check_private_key(settings) == 1;
    SSL_CTX_set_default_passwd_cb_userdata(settings, NULL);
    if (encrypted)
        return refuse(kind, "the key has a passphrase; remove that with `openssl pkey`", status);
    return fits ? STATUS_OK : refuse_content(kind, "the certificate's private key", status);
}

static enum status_code read_files(SSL_CTX *settings, const struct tls_files *files,
                                   struct status *status)
{
    TRY(check_regular("CA", files->ca, status));
    TRY(check_regular("certificate", files->cert, status));
    TRY(check_regular("key", files->key, status));
    if (files->key && !files->cert)
        return status_fail(status, STATUS_BAD_REQUEST, "the store's key needs a certificate file");
    if ((files->ca ? SSL_CTX_load_verify_locations(settings, files->ca, NULL)
                   : SSL_CTX_set_default_verify_paths(settings)) != 1)
        return refuse_content("CA", "certificates", status);
    return files->cert ? read_identity(settings, files, status) : STATUS_OK;
}

static enum status_code no_memory(struct status *status)
{
    return status_fail(status, STATUS_OUT_OF_MEMORY, "no memory for TLS");
}

static enum status_code configure(struct tls_context *context, struct status *status)
{
    ERR_clear_error();
    SSL_CTX *settings = SSL_CTX_new(TLS_client_method());
    if (!settings)
        return no_memory(status);
    SSL_CTX_set_verify(settings, SSL_VERIFY_PEER, NULL);
    /* The CA file may hold an intermediate authority without its root. */
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(settings), X509_V_FLAG_PARTIAL_CHAIN);
    SSL_CTX_set_min_proto_version(settings, TLS1_2_VERSION);
    /* A reply gives its own length, so one that is cut short is noticed anyway. */
    SSL_CTX_set_options(settings, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_mode(settings, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_CTX_set_default_passwd_cb(settings, refuse_passphrase);
    const enum status_code code = read_files(settings, &context->files, status);
    SSL_CTX_free(code == STATUS_OK ? context->settings : settings);
    if (code == STATUS_OK)
        context->settings = settings;
    return code;
}

/* OpenSSL's own way of writing to a socket raises SIGPIPE. */
static int send_quietly(BIO *sender, const char *bytes, int length)
{
    const struct tls *tls = BIO_get_data(sender);
    const ssize_t sent = send(tls->socket, bytes, (size_t)length, MSG_NOSIGNAL);
    BIO_clear_retry_flags(sender);
    if (sent < 0 && BIO_sock_should_retry(-1))
        BIO_set_retry_write(sender);
    return (int)sent;
}

static long control_sender(BIO *sender, int command, long number, void *pointer)
{
    (void)sender, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static bool copy_path(const char **path)
{
    return !*path || (*path = strdup(*path));
}

enum status_code tls_context_open(const struct tls_files *files, struct tls_context **context,
                                  struct status *status)
{
    struct tls_context *fresh = malloc(sizeof *fresh);
    if (!fresh)
        return no_memory(status);
    *fresh = (struct tls_context){.sender = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "sender"),
                                  .files = *files};
    const int copies =
        copy_path(&fresh->files.ca) + copy_path(&fresh->files.cert) + copy_path(&fresh->files.key);
    const enum status_code code =
        fresh->sender && copies == 3 ? configure(fresh, status) : no_memory(status);
    if (code != STATUS_OK) {
        tls_context_close(fresh);
        return code;
    }
    BIO_meth_set_write(fresh->sender, send_quietly);
    BIO_meth_set_ctrl(fresh->sender, control_sender);
    *context = fresh;
    return STATUS_OK;
}

void tls_context_renew(struct tls_context *context)
{
    if (context->files.ca || context->files.cert)
        (void)configure(context, &(struct status){0});
}

void tls_context_close(struct tls_context *context)
{
    if (!context)
        return;
    SSL_CTX_free(context->settings);
    BIO_meth_free(context->sender);
    free((char *)context->files.ca);
    free((char *)context->files.cert);
    free((char *)context->files.key);
    free(context);
}

static bool is_ip_address(const char *host)
{
    return strchr(host, ':') || inet_pton(AF_INET, host, &(struct in_addr){0}) == 1;
}

struct tls *tls_open(struct tls_context *context, int socket, const char *host)
{
    struct tls *tls = malloc(sizeof *tls);
    if (!tls)
        return NULL;
    *tls = (struct tls){.session = SSL_new(context->settings), .socket = socket};
    BIO *sender = tls->session ? BIO_new(context->sender) : NULL;
    if (sender) {
        BIO_set_data(sender, tls);
        BIO_set_init(sender, 1);
        SSL_set0_wbio(tls->session, sender);
    }
    if (sender && SSL_set_rfd(tls->session, socket) == 1 &&
        (is_ip_address(host) || SSL_set_tlsext_host_name(tls->session, host) == 1))
        return tls;
    tls_close(tls);
    return NULL;
}

void tls_close(struct tls *tls)
{
    if (tls)
        SSL_free(tls->session);
    free(tls);
}

/* Gives what send() or recv() would have, for a call of OpenSSL's that returned `result`. */
static ssize_t outcome(struct tls *tls, int result)
{
    switch (SSL_get_error(tls->session, result)) {
    case SSL_ERROR_NONE:
        return result;
    case SSL_ERROR_ZERO_RETURN:
        return 0;
    case SSL_ERROR_WANT_READ:
    case SSL_ERROR_WANT_WRITE:
        errno = EAGAIN;
        return -1;
    case SSL_ERROR_SYSCALL:
        ERR_clear_error();
        errno = errno && errno != EAGAIN ? errno : ECONNRESET;
        return -1;
    default:
        tls->fault = tls->fault ? tls->fault : take_error();
        ERR_clear_error();
        errno = EPROTO;
        return -1;
    }
}

enum tls_progress tls_handshake(struct tls *tls)
{
    ERR_clear_error();
    const ssize_t result = outcome(tls, SSL_connect(tls->session));
    if (result > 0)
        return TLS_DONE;
    if (result < 0 && errno == EAGAIN)
        return SSL_want_write(tls->session) ? TLS_WANTS_WRITE : TLS_WANTS_READ;
    const long verdict = SSL_get_verify_result(tls->session);
    if (verdict == X509_V_OK)
        return TLS_FAILED;
    tls->fault = X509_verify_cert_error_string(verdict);
    return TLS_UNTRUSTED;
}

bool tls_certifies(const struct tls *tls, const char *host)
{
    X509 *certificate = SSL_get0_peer_certificate(tls->session);
    if (!certificate)
        return false;
    if (is_ip_address(host))
        return X509_check_ip_asc(certificate, host, 0) == 1;
    /* To OpenSSL a leading dot would mean any name below. A trailing one is no part of a name. */
    const size_t length = strlen(host) - (host[strlen(host) - 1] == '.');
    return *host != '.' && X509_check_host(certificate, host, length,
                                           X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS, NULL) == 1;
}

ssize_t tls_send(struct tls *tls, const char *bytes, size_t length)
{
    return outcome(tls, SSL_write(tls->session, bytes, length < INT_MAX ? (int)length : INT_MAX));
}

/* A failure after some bytes shows again at the next call. */
ssize_t tls_receive(struct tls *tls, char *bytes, size_t length)
{
    size_t total = 0;
    ssize_t got = -1;
    while (length - total >= SSL3_RT_MAX_PLAIN_LENGTH &&
           (got = outcome(tls, SSL_read(tls->session, bytes + total, SSL3_RT_MAX_PLAIN_LENGTH))) >
               0)
        total += (size_t)got;
    return total > 0 ? (ssize_t)total : got;
}

const char *tls_fault(const struct tls *tls)
{
    return tls ? tls->fault : NULL;
}
