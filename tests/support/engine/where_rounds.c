#include "tests/support/engine/where_rounds.h"

#include "daemon/engine/pace.h"
#include "tests/support/engine/topk_spy.h"

#define METRICS 3

static void apply(struct where_model *model, struct request *write)
{
    FIXTURE_OK(write);
    model->version = write->result.write.version;
}

/* A search then takes a few hundred rows at a time, or fewer. */
static void shorten_steps(void)
{
    pace_set_longest_step(300.0 * 32 * 16);
}

void where_rounds_between_writes(struct where_model *model, unsigned rounds)
{
    for (unsigned round = 0; round < rounds; round++) {
        if (round % 6 == 2)
            apply(model, (round % 12 == 2 ? where_model_delete : where_model_update)(model, 7));
        pace_set_longest_step(0);
        if (round % 2 == 1)
            shorten_steps();
        const struct where_search search = where_model_draw(
            model, round / 2 % METRICS, (enum memory_kind)random_below(&model->seed, 3));
        FIXTURE_OK(search.request);
        where_model_check(&search);
    }
}

unsigned where_rounds_beside_writes(struct where_model *model, unsigned rounds)
{
    unsigned met = 0;
    shorten_steps();
    for (unsigned round = 0; round < rounds; round++) {
        const struct where_search search = where_model_draw(model, round % METRICS, MEMORY_HOST);
        struct request *write =
            round % 4 == 1 ? where_model_delete(model, 5) : where_model_update(model, 2);
        spy_hold();
        fixture_submit(search.request);
        ck_assert(spy_await_job(search.request));
        fixture_submit(write);
        ck_assert(spy_await_writer(write));
        spy_release();
        fixture_await(search.request);
        ASSERT_OK(fixture_await(write), &write->status);
        met += spy_read().jobs > 1;
        where_model_check(&search);
        model->version = write->result.write.version;
    }
    return met;
}
