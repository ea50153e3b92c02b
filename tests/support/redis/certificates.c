#include "tests/support/redis/certificates.h"

#include <limits.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

enum {
    DAY_S = 86400
};

static BIO *open_file(const char *folder, const char *name, const char *suffix, const char *mode)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s.%s", folder, name, suffix);
    return BIO_new_file(path, mode);
}

static bool extend(X509 *made, int kind, const char *value)
{
    X509_EXTENSION *extension = X509V3_EXT_conf_nid(NULL, NULL, kind, value);
    const bool added = extension && X509_add_ext(made, extension, -1);
    X509_EXTENSION_free(extension);
    return added;
}

static bool describe(X509 *made, EVP_PKEY *key, const struct certificate *certificate)
{
    return X509_set_version(made, X509_VERSION_3) && X509_set_pubkey(made, key) &&
           X509_gmtime_adj(X509_getm_notBefore(made), -2L * DAY_S) &&
           X509_gmtime_adj(X509_getm_notAfter(made), certificate->expired ? -DAY_S : DAY_S) &&
           X509_NAME_add_entry_by_txt(X509_get_subject_name(made), "O", MBSTRING_ASC,
                                      (const unsigned char *)certificate->name, -1, -1, 0) &&
           extend(made, NID_basic_constraints, certificate->issuer ? "CA:FALSE" : "CA:TRUE") &&
           (!certificate->hosts || extend(made, NID_subject_alt_name, certificate->hosts));
}

static bool sign(X509 *made, const X509 *issuer, EVP_PKEY *key)
{
    return issuer && key && X509_set_issuer_name(made, X509_get_subject_name(issuer)) &&
           X509_sign(made, key, EVP_sha256());
}

static bool sign_by(X509 *made, const char *folder, const char *name)
{
    BIO *files[] = {open_file(folder, name, "crt", "r"), open_file(folder, name, "key", "r")};
    X509 *issuer = files[0] ? PEM_read_bio_X509(files[0], NULL, NULL, NULL) : NULL;
    EVP_PKEY *key = files[1] ? PEM_read_bio_PrivateKey(files[1], NULL, NULL, NULL) : NULL;
    const bool done = sign(made, issuer, key);
    X509_free(issuer);
    EVP_PKEY_free(key);
    BIO_free(files[0]);
    BIO_free(files[1]);
    return done;
}

bool certificate_write(const char *folder, struct certificate certificate)
{
    X509 *made = X509_new();
    EVP_PKEY *key = EVP_EC_gen("P-256");
    BIO *files[] = {open_file(folder, certificate.name, "crt", "w"),
                    open_file(folder, certificate.name, "key", "w")};
    const bool done =
        made && key && files[0] && files[1] && describe(made, key, &certificate) &&
        (certificate.issuer ? sign_by(made, folder, certificate.issuer) : sign(made, made, key)) &&
        PEM_write_bio_X509(files[0], made) &&
        PEM_write_bio_PrivateKey(files[1], key, certificate.passphrase ? EVP_aes_128_cbc() : NULL,
                                 NULL, 0, NULL, "passphrase");
    X509_free(made);
    EVP_PKEY_free(key);
    BIO_free(files[0]);
    BIO_free(files[1]);
    return done;
}
