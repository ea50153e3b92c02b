/* A view for a test, through the client of client.h. Every failure here fails the test. */
#ifndef HOTROW_TESTS_ATTACHED_H
#define HOTROW_TESTS_ATTACHED_H

#include <sys/types.h>

#include "tests/support/daemon/client.h"
#include "tests/support/daemon/daemon.h"

#define NAMES(...) ((const char *[]){__VA_ARGS__, NULL})

/* Views are on the host, but on GPU 0 between these two, which suit an unchecked fixture. */
extern int attached_device;
void attached_use_gpu(void);
void attached_use_host(void);
const char *attached_gpu_skip_reason(void);
/* As daemon_start(), for a daemon on which such views can be had. */
void attached_start_daemon(struct daemon *daemon, const char *const *flags);

struct hotrow_view *attached_open(const char *const *tables);
/* hotrow_gather() for tensors and outputs in host memory. On a GPU it copies them there and back,
 * and leaves `gathered` alone. It fails no test. */
enum hotrow_code attached_gather(struct hotrow_view *view, const struct hotrow_gather_args *args);
/* Sets or clears a pin of a view on a GPU, as a gather that is under way does. Each call that sets
 * it stands for another gather. */
void attached_hold_pin(struct hotrow_view *view, bool held);

/* Sets every value of these rows. */
void attached_set(const char *table, struct hotrow_tensor ids, uint64_t dim, float value);
/* Makes a dense table, with every value the same. */
void attached_create(const char *table, uint64_t rows, uint64_t dim, float value);

/* Gathers float32 rows, and fails no test. */
enum hotrow_code attached_rows(struct hotrow_view *view, const char *table,
                               struct hotrow_tensor ids, uint64_t dim, float *rows);
/* The value of a row whose dim is 1. */
float attached_value(struct hotrow_view *view, const char *table, int64_t id);
/* A gather of such a row must fail, with these words in its message. */
void attached_expect_failure(struct hotrow_view *view, const char *table, enum hotrow_code code,
                             const char *words);

/* How many files of attached tables and views a process has mapped. */
int attached_mappings(pid_t pid);
void attached_await_mappings(pid_t pid, int count);

/* Forks once the views' threads sleep. AddressSanitizer's allocator, unlike the C library's, stays
 * locked in a child if another thread was in it. */
pid_t attached_fork(void);

#endif
