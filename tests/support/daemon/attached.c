#include "tests/support/daemon/attached.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "clients/c/attach/view.h"
#include "tests/support/gpu/gpu.h"

enum {
    MOST_FEATURES = 128,
};

int attached_device = HOTROW_DEVICE_HOST;

void attached_use_gpu(void)
{
    attached_device = 0;
}

void attached_use_host(void)
{
    attached_device = HOTROW_DEVICE_HOST;
}

const char *attached_gpu_skip_reason(void)
{
    const bool has_gpu = !HOTROW_HAS_CUDA || strcmp(suite_backend_name(), "cuda") == 0;
    return has_gpu ? NULL : "only a build without CUDA has the emulator of a GPU";
}

void attached_start_daemon(struct daemon *daemon, const char *const *flags)
{
    if (daemon->root[0] == '\0')
        daemon_prepare(daemon);
    if (!HOTROW_HAS_CUDA && attached_device != HOTROW_DEVICE_HOST)
        daemon->program = "hotrowd-emulated";
    daemon_start(daemon, flags);
}

/* The copies of one gather's memory on the GPU. */
struct copies {
    void *each[5 * MOST_FEATURES];
    size_t count;
};

static void *copy_to_gpu(struct copies *copies, const void *data, size_t bytes)
{
    void *copy = copies->each[copies->count++] = gpu_alloc(bytes);
    gpu_copy(NULL, copy, data, bytes);
    return copy;
}

static void move_to_gpu(struct copies *copies, struct hotrow_tensor *tensor)
{
    if (tensor->data)
        tensor->data = copy_to_gpu(copies, tensor->data,
                                   tensor->shape[0] * dtype_size((enum dtype)tensor->dtype));
}

static size_t bytes_of(const struct hotrow_gather_args *args, size_t output)
{
    return args->outputs[output].rows * args->outputs[output].columns *
           dtype_size((enum dtype)args->dtype);
}

static enum hotrow_code gather_on_gpu(struct hotrow_view *view,
                                      const struct hotrow_gather_args *given)
{
    struct hotrow_feature features[MOST_FEATURES];
    struct hotrow_output outputs[MOST_FEATURES];
    struct hotrow_jagged jagged = given->jagged ? *given->jagged : (struct hotrow_jagged){0};
    struct hotrow_gather_args args = *given;
    struct copies copies = {0};
    const size_t output_count = args.concat ? 1 : args.feature_count;
    args.features = memcpy(features, given->features, args.feature_count * sizeof *features);
    args.outputs = memcpy(outputs, given->outputs, output_count * sizeof *outputs);
    args.jagged = given->jagged ? &jagged : NULL;
    args.gathered = NULL;
    args.wait = true;
    move_to_gpu(&copies, &jagged.ids);
    move_to_gpu(&copies, &jagged.lengths);
    move_to_gpu(&copies, &jagged.weights);
    for (size_t i = 0; i < args.feature_count; i++) {
        move_to_gpu(&copies, &features[i].ids);
        move_to_gpu(&copies, &features[i].offsets);
        move_to_gpu(&copies, &features[i].lengths);
        move_to_gpu(&copies, &features[i].weights);
    }
    for (size_t i = 0; i < output_count; i++)
        outputs[i].data = copy_to_gpu(&copies, outputs[i].data, bytes_of(&args, i));
    const enum hotrow_code code = hotrow_gather(view, &args, NULL);
    for (size_t i = 0; i < output_count; i++)
        gpu_copy(NULL, given->outputs[i].data, outputs[i].data, bytes_of(&args, i));
    while (copies.count > 0)
        gpu_free(copies.each[--copies.count]);
    return code;
}

enum hotrow_code attached_gather(struct hotrow_view *view, const struct hotrow_gather_args *args)
{
    return view && view->is_on_gpu ? gather_on_gpu(view, args) : hotrow_gather(view, args, NULL);
}

/* The library deals out pins from 0 on. */
void attached_hold_pin(struct hotrow_view *view, bool held)
{
    static uint32_t gathers;
    SHARED_STORE(view->notes->pin_count, GPU_PINS);
    SHARED_STORE(view->notes->pins[GPU_PINS - 1], held ? ++gathers : 0);
}

struct hotrow_view *attached_open(const char *const *tables)
{
    struct hotrow_view *view;
    CLIENT_OK(hotrow_attach(test_client, tables, attached_device, &view));
    return view;
}

void attached_set(const char *table, struct hotrow_tensor ids, uint64_t dim, float value)
{
    float *values = malloc(ids.shape[0] * dim * sizeof *values);
    ck_assert_ptr_nonnull(values);
    for (uint64_t i = 0; i < ids.shape[0] * dim; i++)
        values[i] = value;
    CLIENT_CALL(update, .table = table, .ids = ids,
                .values = hotrow_matrix(HOTROW_FLOAT32, values, ids.shape[0], dim));
    free(values);
}

void attached_create(const char *table, uint64_t rows, uint64_t dim, float value)
{
    int64_t *ids = malloc(rows * sizeof *ids);
    ck_assert_ptr_nonnull(ids);
    for (uint64_t i = 0; i < rows; i++)
        ids[i] = (int64_t)i;
    CLIENT_CALL(create, .table = table, .rows = rows, .dim = dim);
    attached_set(table, hotrow_vector(HOTROW_INT64, ids, rows), dim, value);
    free(ids);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the gather writes through it. */
enum hotrow_code attached_rows(struct hotrow_view *view, const char *table,
                               struct hotrow_tensor ids, uint64_t dim, float *rows)
{
    const struct hotrow_feature feature = {.table = table, .ids = ids};
    const struct hotrow_output output = {rows, ids.shape[0], dim};
    return attached_gather(
        view, CLIENT_ARGS(gather, .features = &feature, .feature_count = 1, .outputs = &output));
}

float attached_value(struct hotrow_view *view, const char *table, int64_t id)
{
    float value = 0;
    ck_assert_msg(attached_rows(view, table, CLIENT_IDS(id), 1, &value) == HOTROW_OK, "%s",
                  hotrow_view_message());
    return value;
}

void attached_expect_failure(struct hotrow_view *view, const char *table, enum hotrow_code code,
                             const char *words)
{
    float value;
    ck_assert_str_eq(hotrow_code_name(attached_rows(view, table, CLIENT_IDS(0), 1, &value)),
                     hotrow_code_name(code));
    ck_assert_msg(strstr(hotrow_view_message(), words), "%s", hotrow_view_message());
}

static bool is_busy_view(const char *stat_path)
{
    char line[256] = "";
    FILE *file = fopen(stat_path, "re");
    if (!file)
        return false;
    const bool was_read = fgets(line, sizeof line, file);
    fclose(file);
    return was_read && strstr(line, "(hotrow-view) ") && !strstr(line, "(hotrow-view) S");
}

pid_t attached_fork(void)
{
    glob_t threads;
    ck_assert_int_eq(glob("/proc/self/task/*/stat", 0, NULL, &threads), 0);
    for (size_t i = 0; i < threads.gl_pathc; i++)
        while (is_busy_view(threads.gl_pathv[i]))
            usleep(1000);
    globfree(&threads);
    return fork();
}

int attached_mappings(pid_t pid)
{
    char line[512];
    snprintf(line, sizeof line, "/proc/%d/maps", pid);
    FILE *maps = fopen(line, "re");
    ck_assert_ptr_nonnull(maps);
    int count = 0;
    while (fgets(line, sizeof line, maps))
        count += strstr(line, "hotrow-attached") && strstr(line, "s 00000000 ");
    fclose(maps);
    return count;
}

void attached_await_mappings(pid_t pid, int count)
{
    for (int turn = 0; turn < 5000 && attached_mappings(pid) != count; turn++)
        usleep(2000);
    ck_assert_int_eq(attached_mappings(pid), count);
}
