/* An engine on the backend under test, closed after each test.
 * A suite that uses it calls tcase_add_checked_fixture(tests, fixture_setup, fixture_teardown).
 * Only the test's own thread may call these; other threads use engine_run() themselves. */
#ifndef HOTROW_TESTS_ENGINE_H
#define HOTROW_TESTS_ENGINE_H

#include "daemon/engine/engine.h"
#include "tests/support/suite.h"

#define FIXTURE_BUDGET (UINT64_C(2) << 30)

void fixture_setup(void);
void fixture_teardown(void);

/* The engine is opened at first use, with fixture_config(). On the GPU that
 * takes a while, so there it is kept from test to test, and only its tables are dropped. */
struct engine *fixture_engine(void);
struct session *fixture_session(void);
/* FIXTURE_BUDGET, the default limits, and every lookup on the backend under test. */
struct engine_config fixture_config(void);
/* Replaces the engine, for this test. The backend is by default the suite's. */
void fixture_reopen(struct engine_config config);
enum status_code fixture_try_reopen(struct engine_config config, struct status *status);
void fixture_close(void);

/* Runs a request, in the fixture's session unless it has one. Its results last until the test ends
 * or fixture_forget() is called, and the request may be run again. */
enum status_code fixture_run(struct request *request);
void fixture_forget(void);
/* Memory, zeroed, that lasts as long. */
void *fixture_alloc(size_t count, size_t size);

/* The same in two steps. */
void fixture_submit(struct request *request);
enum status_code fixture_await(struct request *request);
/* 0 until a submitted request is done, and then higher than that of any done before it. */
uint64_t fixture_place(const struct request *request);

/* Each fails the test unless the request succeeds, or fails with this code and these words. */
#define FIXTURE_OK(request) ASSERT_OK(fixture_run(request), &(request)->status)
void fixture_refused(struct request *request, enum status_code code, const char *words);

/* `rows` of 0 makes a sparse table. */
void fixture_create(const char *table, uint64_t rows, uint32_t dim, struct table_options options);
/* Sets rows from float32 values, and returns the version. */
uint64_t fixture_set(const char *table, const int64_t *ids, uint64_t count, const float *values,
                     uint32_t dim);
void fixture_drop(const char *table);
struct engine_stats fixture_stats(void);
struct table_info fixture_table(const char *table);
uint64_t fixture_count(const char *table, enum counter counter);

static inline struct optional given(uint64_t value)
{
    return (struct optional){true, value};
}

static inline struct tensor vector_of(enum dtype dtype, const void *data, uint64_t count)
{
    return (struct tensor){.dtype = dtype, .rank = 1, .shape = {count}, .data = (void *)data};
}

static inline struct tensor matrix_of(enum dtype dtype, const void *data, uint64_t rows,
                                      uint64_t dim)
{
    return (struct tensor){.dtype = dtype, .rank = 2, .shape = {rows, dim}, .data = (void *)data};
}

#endif
