/* The token embeddings of OpenAI's openai-community/gpt2 (MIT): 50,257 x 768, far from uniform. */
#include <stdlib.h>

#include "tests/support/engine/topk_model.h"
#include "tests/support/sources.h"

enum {
    TOKENS = 3,
    K = 4,
};

/* " king", " Paris" and " dog", with their nearest tokens by cosine, from NumPy in float64. */
static const int64_t tokens[TOKENS] = {5822, 6342, 3290};
static const int64_t nearest[TOKENS][K] = {
    {5822, 21557, 2677, 16599}, {6342, 40313, 4881, 4141}, {3290, 6844, 8532, 32942}};
static const double second_cosine[TOKENS] = {0.732506, 0.834252, 0.795783};

static const struct {
    enum row_type type;
    enum placement placement;
    double tolerance;
} variants[] = {
    {ROW_FLOAT32, PLACEMENT_CACHED, 2e-6},
    {ROW_FLOAT16, PLACEMENT_RESIDENT, 1e-4},
    {ROW_INT8, PLACEMENT_RESIDENT, 2e-3},
};

static const char *why_not(void)
{
    const char *path = getenv("HOTROW_TEST_GPT2");
    return path && *path ? NULL : "HOTROW_TEST_GPT2 does not name GPT-2's model.safetensors";
}

static struct topk_model load(enum row_type type, enum placement placement)
{
    const char *path = getenv("HOTROW_TEST_GPT2");
    struct topk_model model = {.type = type, .dim = 768, .rows = 50257};
    topk_model_init(&model);
    struct request request = {
        .kind = REQUEST_LOAD,
        .args.load = {.table = model.name,
                      .file.path = path,
                      .file.tensor = "wte.weight",
                      .file.trusted = true,
                      .options = {.row_type = given(type), .placement = given(placement)}}};
    topk_model_apply(&model, &request);
    struct source source = sources_open(SOURCE_AT(path, .tensor = "wte.weight", .trusted = true));
    struct status status;
    ASSERT_OK(source_read_rows(&source, 0, model.rows, model.format, model.stored, &status),
              &status);
    source_close(&source);
    return model;
}

START_TEST(tokens_have_their_known_neighbours)
{
    const struct topk_model model = load(variants[_i].type, variants[_i].placement);
    struct topk_args args = {
        .k = 100, .metric = METRIC_COSINE, .query_ids = vector_of(DTYPE_INT64, tokens, TOKENS)};
    const struct topk_result result = topk_model_search(&model, MEMORY_HOST, args);
    for (uint64_t i = 0; i < TOKENS; i++) {
        ck_assert_mem_eq((int64_t *)result.ids.data + i * args.k, nearest[i], sizeof nearest[i]);
        ck_assert_double_eq_tol(tensor_real(&result.scores, i * args.k + 1), second_cosine[i],
                                variants[_i].tolerance);
    }
    args.metric = _i % 2 ? METRIC_DOT : METRIC_L2;
    topk_model_search(&model, MEMORY_DEVICE, args);
}
END_TEST

SUITE_WITH(topk_gpt2, .skip_reason = why_not)
{
    topk_add_fixtures(tests);
    tcase_add_checked_fixture(tests, files_setup, files_teardown);
    tcase_add_loop_test(tests, tokens_have_their_known_neighbours, 0,
                        suite_is_small() ? 1 : sizeof variants / sizeof *variants);
}
