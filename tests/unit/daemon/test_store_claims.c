/* Names that are taken while their tables are built, and how they count toward the limit. */
#include "daemon/store/store.h"
#include "tests/support/suite.h"

static struct store store;
static struct status status;

static void open_store(void)
{
    ASSERT_OK(store_open(&store, suite_backend(), 0, 2, &status), &status);
}

static void close_store(void)
{
    while (store.reservations)
        store_settle(&store, store.reservations, NULL, NULL);
    store_close(&store);
}

static enum status_code reservation(const char *name, enum reservation_kind kind)
{
    static struct reservation reservations[8];
    static unsigned count;
    struct reservation *next = &reservations[count++ % 8];
    *next = (struct reservation){.name = name, .kind = kind};
    return store_reserve(&store, next, &status);
}

START_TEST(only_a_join_and_a_publishing_share_a_name)
{
    const enum reservation_kind first = _i / 3;
    const enum reservation_kind second = _i % 3;
    const bool share = (first == RESERVATION_JOIN && second == RESERVATION_PUBLISH) ||
                       (first == RESERVATION_PUBLISH && second == RESERVATION_JOIN);
    ck_assert_int_eq(reservation("t", first), STATUS_OK);
    ck_assert_int_eq(reservation("t", second), share ? STATUS_OK : STATUS_EXISTS);
}
END_TEST

START_TEST(a_shared_name_counts_as_one_table)
{
    ck_assert_int_eq(reservation("t", RESERVATION_PUBLISH), STATUS_OK);
    ck_assert_int_eq(reservation("t", RESERVATION_JOIN), STATUS_OK);
    ck_assert_int_eq(reservation("u", RESERVATION_PUBLISH), STATUS_OK);
    ck_assert_int_eq(reservation("u", RESERVATION_JOIN), STATUS_OK);
    ck_assert_int_eq(reservation("v", RESERVATION_LOCAL), STATUS_TOO_LARGE);
    ck_assert_str_eq(status.message, "there are 2 tables, which is the limit");
}
END_TEST

SUITE(store_claims)
{
    tcase_add_checked_fixture(tests, open_store, close_store);
    tcase_add_loop_test(tests, only_a_join_and_a_publishing_share_a_name, 0, 9);
    tcase_add_test(tests, a_shared_name_counts_as_one_table);
}
