#include "tests/support/engine/replacement.h"

#include <stdio.h>

#include "tests/support/files.h"
#include "tests/support/random.h"

static const float *random_values(uint64_t count, uint64_t seed)
{
    float *values = fixture_alloc(count, sizeof *values);
    for (uint64_t i = 0; i < count; i++)
        values[i] = random_float(&seed);
    return values;
}

struct replacement *replacement_of(struct model shape, const float *values, bool tagged)
{
    static unsigned serial;
    char name[32];
    snprintf(name, sizeof name, "%u.safetensors", ++serial);
    struct replacement *replacement = fixture_alloc(1, sizeof *replacement);
    replacement->shape = shape;
    replacement->values = values ? values : random_values(shape.size * shape.dim, serial);
    const void *ids = model_ids(&shape, 0, shape.size).data;
    const struct files_tensor tensors[] = {
        {"rows", "F32", 2, {shape.size, shape.dim}, replacement->values, false},
        {"numbers", "I64", 1, {shape.size}, ids, false}};
    replacement->load.kind = REQUEST_LOAD;
    replacement->load.args.load = (struct load_args){
        .table = shape.name,
        .file.path = files_write_safetensors(name, tensors, 2),
        .file.tensor = "rows",
        .file.ids_tensor = shape.sparse ? "numbers" : NULL,
        .file.tags_tensor = tagged ? "numbers" : NULL,
        .replace = true,
        .file.trusted = true,
    };
    return replacement;
}

struct model *replacement_adopt(const struct replacement *replacement)
{
    struct model *model = model_adopt(replacement->shape);
    for (uint64_t row = 0; row < model->size; row++) {
        row_encode(model->format, replacement->values + row * model->dim,
                   model->rows + row * model->format.stride);
        model->present[row] = true;
    }
    return model;
}

struct model *replacement_swap(struct model shape)
{
    struct replacement *replacement = replacement_of(shape, NULL, false);
    FIXTURE_OK(&replacement->load);
    return replacement_adopt(replacement);
}
