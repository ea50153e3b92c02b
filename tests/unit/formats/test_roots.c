/* The test's folder holds root/ and second/, which are data roots, and root-other/, which is not.
 * Each has a table "t" of one value that tells them apart. */
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/sources.h"

static const float in_root = 1;
static const float in_second = 2;
static const float outside = 3;
static const char *roots[2];

static void make_link(const char *name, const char *target)
{
    ck_assert_int_eq(symlink(target, files_path(name)), 0);
}

static void setup(void)
{
    files_setup();
    roots[0] = files_make_folder("root");
    roots[1] = files_make_folder("second");
    files_make_folder("root/folder");
    files_make_folder("root-other");
    files_write_table("root/t", 1, 1, &in_root);
    files_write_table("root/folder/t", 1, 1, &in_root);
    files_write_table("second/t", 1, 1, &in_second);
    files_write_table("root-other/t", 1, 1, &outside);
}

static struct source_options at(const char *path)
{
    return SOURCE_AT(path, .roots = roots, .root_count = 2);
}

START_TEST(follows_paths_that_stay_under_the_roots)
{
    make_link("root/near", "folder/../t");
    make_link("root/absolute", files_path("root/t"));
    make_link("root/chain", "near");
    make_link("root/across", "../second");
    const char *paths[] = {"t",    "./folder//t", "folder/../t", "../root/t",
                           "near", "absolute",    "chain",       files_path("root/t")};
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++)
        sources_assert_values(at(paths[i]), 1, 1, &in_root);
    sources_assert_values(at(files_path("second/t")), 1, 1, &in_second);
    sources_assert_values(at("across/t"), 1, 1, &in_second);
    /* ".." leaves the folder that a link led to, not the link. */
    sources_assert_values(at("across/../second/t"), 1, 1, &in_second);
}
END_TEST

START_TEST(denies_the_outside_whatever_is_there)
{
    make_link("root/file", "../root-other/t");
    make_link("root/absolute", files_path("root-other/t"));
    make_link("root/dangling", "../root-other/none");
    make_link("root/door", "../root-other");
    make_link("root/up", "..");
    const char *paths[] = {"../root-other/t",
                           "../root-other/none",
                           "../root-other/t/none",
                           "../none/t",
                           "../root-other/../root/t",
                           "../none/../root/t",
                           "folder/../../root-other/t",
                           "..",
                           "file",
                           "absolute",
                           "dangling",
                           "door/t",
                           "door/none",
                           "up/root-other/t",
                           files_path("root-other/t"),
                           files_path("root-other/none")};
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++)
        sources_assert_refused(at(paths[i]), STATUS_DENIED, "\": it is not under a data root");
}
END_TEST

START_TEST(takes_a_root_as_the_operator_spelt_it)
{
    make_link("alias", "root");
    roots[0] = files_path("alias/");
    roots[1] = files_path("unmounted");
    sources_assert_values(at(files_path("alias/t")), 1, 1, &in_root);
    sources_assert_values(at(files_path("root/t")), 1, 1, &in_root);

    ck_assert_int_eq(chdir(files_path("second")), 0);
    roots[0] = ".";
    sources_assert_values(at("t"), 1, 1, &in_second);
    sources_assert_refused(at("../root/t"), STATUS_DENIED, "not under");
    roots[0] = "/";
    sources_assert_values(at(files_path("root/t")), 1, 1, &in_root);
    roots[0] = roots[1];
    sources_assert_refused(at("t"), STATUS_NOT_FOUND, "the first data root");
}
END_TEST

START_TEST(without_roots_only_a_trusted_path_opens)
{
    make_link("link", "root-other/t");
    struct source_options options = SOURCE_AT(files_path("link"), .roots = roots);
    sources_assert_refused(options, STATUS_DENIED, "not under");
    options.trusted = true;
    sources_assert_values(options, 1, 1, &outside);
}
END_TEST

START_TEST(says_why_a_path_leads_nowhere)
{
    make_link("root/dangling", "none");
    make_link("root/loop", "loop");
    sources_assert_refused(at("none"), STATUS_NOT_FOUND, "file \"none\": No such file");
    sources_assert_refused(at("none/../t"), STATUS_NOT_FOUND, "No such file");
    sources_assert_refused(at("dangling"), STATUS_NOT_FOUND, "No such file");
    sources_assert_refused(at("t/t"), STATUS_NOT_FOUND, "Not a directory");
    sources_assert_refused(at("loop"), STATUS_BAD_FILE, "symbolic links");
    sources_assert_refused(at(""), STATUS_BAD_REQUEST, "path is empty");

    char path[2 * PATH_MAX] = {0};
    memset(path, 'a', NAME_MAX + 1);
    sources_assert_refused(at(path), STATUS_BAD_REQUEST, "too long");
    memset(path, '/', sizeof path - 1);
    sources_assert_refused(at(path), STATUS_BAD_REQUEST, "too long");
    memcpy(path, "grows", 5);
    path[PATH_MAX / 2] = '\0';
    make_link("root/grows", path);
    sources_assert_refused(at("grows"), STATUS_BAD_REQUEST, "too long");
}
END_TEST

START_TEST(refuses_what_is_no_regular_file)
{
    ck_assert_int_eq(mkfifo(files_path("root/pipe"), 0600), 0);
    ck_assert_int_eq(mknod(files_path("root/socket"), S_IFSOCK | 0600, 0), 0);
    for (int trusted = 0; trusted < 2; trusted++) {
        const char *kinds[] = {"pipe", "socket", "folder"};
        ck_assert_int_eq(chdir(roots[0]), 0);
        for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
            struct source_options options = at(kinds[i]);
            options.trusted = trusted;
            char words[64];
            snprintf(words, sizeof words, "it is a %s, not a regular file", kinds[i]);
            sources_assert_refused(options, STATUS_BAD_FILE, words);
        }
    }
    sources_assert_refused(at("."), STATUS_BAD_FILE, "it is a folder");
}
END_TEST

struct swapper {
    const char *real;
    const char *link;
    atomic_bool stop;
    atomic_uint swaps;
};

static void *swap_until_stopped(void *context)
{
    struct swapper *swapper = context;
    while (!swapper->stop)
        if (renameat2(AT_FDCWD, swapper->real, AT_FDCWD, swapper->link, RENAME_EXCHANGE) == 0)
            swapper->swaps++;
    return NULL;
}

/* False if it is refused. */
static bool opens_inside(const char *path)
{
    struct source source;
    struct status status;
    if (sources_try(at(path), &source, &status) != STATUS_OK)
        return false;
    float value;
    ASSERT_OK(source_read_rows(&source, 0, 1, row_format_of(ROW_FLOAT32, 1), &value, &status),
              &status);
    ck_assert_float_eq(value, in_root);
    source_close(&source);
    return true;
}

/* It goes on until some have opened, since refusing them all would prove nothing. */
START_TEST(a_link_swapped_in_meanwhile_never_leads_outside)
{
    make_link("root/link", files_path(_i ? "root-other/t" : "root-other"));
    struct swapper swapper = {.real = files_path(_i ? "root/folder/t" : "root/folder"),
                              .link = files_path("root/link")};
    ck_assert_int_eq(renameat2(AT_FDCWD, swapper.real, AT_FDCWD, swapper.link, RENAME_EXCHANGE), 0);
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, swap_until_stopped, &swapper), 0);
    for (int round = 0, opened = 0; round < 3000 || swapper.swaps < 3000 || opened < 100; round++)
        opened += opens_inside("folder/t");
    swapper.stop = true;
    pthread_join(thread, NULL);
}
END_TEST

SUITE(roots)
{
    tcase_add_checked_fixture(tests, setup, files_teardown);
    tcase_add_test(tests, follows_paths_that_stay_under_the_roots);
    tcase_add_test(tests, denies_the_outside_whatever_is_there);
    tcase_add_test(tests, takes_a_root_as_the_operator_spelt_it);
    tcase_add_test(tests, without_roots_only_a_trusted_path_opens);
    tcase_add_test(tests, says_why_a_path_leads_nowhere);
    tcase_add_test(tests, refuses_what_is_no_regular_file);
    tcase_add_loop_test(tests, a_link_swapped_in_meanwhile_never_leads_outside, 0, 2);
}
