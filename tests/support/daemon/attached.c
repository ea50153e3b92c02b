#include "tests/support/daemon/attached.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct hotrow_view *attached_open(const char *const *tables)
{
    struct hotrow_view *view;
    CLIENT_OK(hotrow_attach(test_client, tables, HOTROW_DEVICE_HOST, &view));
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
    return hotrow_gather(
        view, CLIENT_ARGS(gather, .features = &feature, .feature_count = 1, .outputs = &output),
        NULL);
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
