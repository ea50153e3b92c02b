/* What a case of hotrow-perf is written against. A file in cases/ holds any number of
 *
 *     BENCH_CASE(gather, .name = "lookup/gather", .summary = "1,048,576 ids of 256-byte rows")
 *     {
 *         TRY(bench_time(bench, BENCH_OURS, "hotrow", &our_call, &ours));
 *         TRY(check_the_output(bench));
 *         TRY(bench_time(bench, BENCH_FLOOR, "plain gather", &floor_call, &floor));
 *         bench_at_most(bench, "time over the plain gather's", ours / floor, 1.1, "x");
 *         return STATUS_OK;
 *     }
 *
 * Cases run in the order of their files and lines. A function that fails fills bench->status, and a
 * case that returns a failure fails the run. What a case gets from the harness is released when the
 * case ends. Main thread only. */
#ifndef HOTROW_BENCH_BENCH_H
#define HOTROW_BENCH_BENCH_H

#include "kernels/backend.h"

struct bench {
    struct backend *backend;
    const struct backend_ops *ops;
    struct stream *stream; /* for floors, copies and kernels called without the engine */
    bool gpu;
    bool small; /* shrink the case to well under a second on two cores; keep its checks */
    uint64_t context_bytes; /* what opening the backend added to the resident set */
    struct status status;
    struct harness *harness;
};

struct bench_case {
    const char *name; /* group/case */
    const char *summary;
    /* Runs once before neighbouring cases that have the same one, and what it gets from the harness
     * lasts until the last of them ends. May be NULL. */
    enum status_code (*setup)(struct bench *bench);
    const char *data; /* a file or folder under HOTROW_TEST_DATA without which it is skipped */
    const char *(*skip_reason)(void); /* says why it cannot run here, or returns NULL */
    bool gpu_only;                    /* skipped on the CPU backend */
    bool cpu_only;                    /* runs on the CPU backend, whichever the run uses */
    bool gpu_sized;                   /* the CPU backend runs it only with --small */
    bool python;                      /* has Python peers, so their process should start early */
    unsigned host_gib;                /* skipped on a machine with less memory, unless --small */
    unsigned gpu_gib;
    enum status_code (*run)(struct bench *bench);
    const char *file;
    int line;
    struct bench_case *next;
};

void bench_register(struct bench_case *registered);

#define BENCH_CASE(identifier, ...)                                                                \
    static enum status_code case_##identifier(struct bench *bench);                                \
    __attribute__((constructor)) static void register_##identifier(void)                           \
    {                                                                                              \
        static struct bench_case entry = {                                                         \
            .run = case_##identifier, .file = __FILE__, .line = __LINE__, __VA_ARGS__};            \
        bench_register(&entry);                                                                    \
    }                                                                                              \
    static enum status_code case_##identifier(struct bench *bench)

/* For a wrong result: `return bench_fail(bench, "row %d is ...", row)`. */
#define bench_fail(bench, ...) status_fail(&(bench)->status, STATUS_INTERNAL, __VA_ARGS__)

/* Timing. */

enum bench_role {
    BENCH_OURS,
    BENCH_FLOOR,
    BENCH_PEER,
};

typedef enum status_code bench_step(struct bench *bench, void *context);

struct bench_call {
    bench_step *prepare; /* before each call and not timed, as for fresh ids; or NULL */
    bench_step *run;
    void *context;
    /* The stream whose time is taken; NULL for bench->stream. The harness waits for its own stream
     * after `run`. For any other, such as the engine's, `run` has waited. */
    struct stream *stream;
    bool wall_clock; /* the work spans streams or threads: take the host's time, not a stream's */
};

/* Times a call, reports it, and gives its median in microseconds. */
enum status_code bench_time(struct bench *bench, enum bench_role role, const char *name,
                            const struct bench_call *call, double *median_us);

/* Reports times that the case took itself, such as latencies, and returns their `quantile`.
 * It sorts them. */
double bench_samples(struct bench *bench, enum bench_role role, const char *name, double *times_us,
                     size_t count, double quantile);

/* Times `function`, such as "lookup.embedding" in peers/lookup.py, and returns its median, or NAN
 * if it cannot run. `format` prints its keyword arguments as a JSON object. */
double bench_python(struct bench *bench, const char *name, const char *function, const char *format,
                    ...) __attribute__((format(printf, 4, 5)));

/* Reports that a floor or a peer cannot run, and why. Returns NAN. */
double bench_absent(struct bench *bench, enum bench_role role, const char *name, const char *why);

/* Figures and targets. A target whose value is NAN, as when a peer is absent, is not judged. */

void bench_figure(struct bench *bench, const char *name, double value, const char *unit);
void bench_at_most(struct bench *bench, const char *name, double value, double bound,
                   const char *unit);
void bench_at_least(struct bench *bench, const char *name, double value, double bound,
                    const char *unit);

/* Memory. `pointer` is the address of a pointer of any type. */

enum status_code bench_alloc(struct bench *bench, enum memory_kind kind, size_t bytes,
                             void *pointer);
/* Between memory of any kinds. It waits. */
enum status_code bench_copy(struct bench *bench, void *to, const void *from, size_t bytes);
enum status_code bench_upload(struct bench *bench, const void *from, size_t bytes, void *pointer);
enum status_code bench_download(struct bench *bench, const void *from, size_t bytes, void *pointer);
/* Has `release` called when the case ends, the latest first; or at once, if this fails. */
enum status_code bench_defer(struct bench *bench, void (*release)(struct bench *, void *),
                             void *resource);

/* This process's resident set; 0 if it cannot be read. */
uint64_t bench_resident_bytes(void);
uint64_t bench_process_bytes(int pid);

/* Under HOTROW_TEST_DATA, in a buffer that the next call overwrites. */
const char *bench_data_path(const char *relative);

#endif
