/* Which files a client can read and replace through the daemon. */
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/daemon/wire.h"
#include "tests/support/files.h"

#define SECRET "the password is swordfish\n"

static struct daemon hotrowd;
static struct wire wire;

static void prepare(void)
{
    files_setup();
    daemon_prepare(&hotrowd);
    files_write("notes.txt", SECRET, strlen(SECRET));
    files_write_table("rows.npy", 1, 1, (const float[]){5});
}

static void clean_up(void)
{
    wire_close(&wire);
    daemon_stop(&hotrowd);
    files_teardown();
}

/* In the test's folder, which is thus its data root. */
static void start(const char *const *flags)
{
    static char launcher[128];
    snprintf(launcher, sizeof launcher, "cd %s && exec \"$@\"", files_folder());
    hotrowd.launcher = launcher;
    daemon_start(&hotrowd, flags);
    wire = wire_open(&hotrowd);
    wire_call(&wire, "load", "{'table':'t','path':'rows.npy'}");
}

static void refuse_load(const char *arguments, const char *words)
{
    wire_refused(&wire, "load", wire_format("{'table':'u',%s}", arguments), "denied", words);
}

static void refuse_snapshot(const char *path, const char *words)
{
    wire_refused(&wire, "snapshot", wire_format("{'table':'t','path':'%s','replace':true}", path),
                 "denied", words);
}

static void reconnect_as_another_user(void)
{
    wire_close(&wire);
    ck_assert(chmod(hotrowd.root, 0711) == 0 && chmod(hotrowd.socket, 0666) == 0);
    ck_assert_int_eq(seteuid(50001), 0);
    wire = wire_open(&hotrowd);
    ck_assert_int_eq(seteuid(0), 0);
}

START_TEST(without_a_data_root_another_user_names_no_file)
{
    static const char words[] = "without hotrowd's --data-root only its own user";
    start(NULL);
    reconnect_as_another_user();
    refuse_load("'path':'notes.txt'", words);
    refuse_load("'path':'absent'", words);
    refuse_load("'path':'rows.npy','ids_path':'notes.txt'", words);
    refuse_load("'path':'rows.npy','all':true", words);
    refuse_snapshot("new.safetensors", words);
    ck_assert_int_ne(access(files_path("new.safetensors"), F_OK), 0);
    wire_call(&wire, "create", "{'table':'u','dim':1,'rows':1}");
}
END_TEST

START_TEST(a_data_root_that_the_operator_names_is_for_every_admin)
{
    const char *config = files_write("h.conf", "data_root = .", strlen("data_root = ."));
    start(_i ? DAEMON_FLAGS("--config", config) : DAEMON_FLAGS("--data-root", "."));
    reconnect_as_another_user();
    wire_call(&wire, "snapshot", "{'table':'t','path':'new.safetensors'}");
    wire_call(&wire, "load", "{'table':'u','path':'new.safetensors'}");
}
END_TEST

START_TEST(text_that_is_no_table_is_not_quoted)
{
    start(NULL);
    wire_send(&wire, "load", "{'table':'u','path':'notes.txt'}");
    char *reply = json_dumps(wire_receive(&wire), 0);
    ck_assert_msg(strstr(reply, "no row of numbers") && !strstr(reply, "password"), "%s", reply);
    free(reply);
}
END_TEST

START_TEST(a_snapshot_replaces_only_a_safetensors_file)
{
    static const char *const others[] = {"notes.txt", "rows.npy", "link", "empty", "x.safetensors"};
    ck_assert_int_eq(symlink("notes.txt", files_path("link")), 0);
    files_write("empty", "", 0);
    files_write("x.safetensors", "\2\0\0\0\0\0\0\0{ and so on", 19);
    start(NULL);
    for (size_t i = 0; i < sizeof others / sizeof *others; i++)
        refuse_snapshot(others[i], "it is no safetensors file");
    size_t bytes;
    ck_assert_str_eq(files_read(files_path("notes.txt"), &bytes), SECRET);

    files_write_table("model", 2, 1, (const float[]){1, 2});
    wire_call(&wire, "snapshot", "{'table':'t','path':'model','replace':true}");
    wire_expect(&wire, "load", "{'table':'u','path':'model'}", "{'rows':1}");
}
END_TEST

/* Lasts until the teardown. */
static const char *find_checkpoint(void)
{
    glob_t found;
    ck_assert_int_eq(glob(files_path("state/checkpoints/*.safetensors"), 0, NULL, &found), 0);
    const char *path = files_path(found.gl_pathv[0] + strlen(files_folder()) + 1);
    globfree(&found);
    return path;
}

START_TEST(the_state_is_neither_read_nor_written_under_a_data_root)
{
    static const char words[] = "it belongs to the state directory";
    start(DAEMON_FLAGS("--state-dir", "state"));
    ck_assert_int_eq(symlink(find_checkpoint(), files_path("link")), 0);
    const char *const paths[] = {"state/format", "state/log.mdb", find_checkpoint(), "link"};
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++) {
        refuse_load(wire_format("'path':'%s'", paths[i]), words);
        refuse_load(wire_format("'path':'%s','all':true", paths[i]), words);
        refuse_load(wire_format("'path':'rows.npy','ids_path':'%s'", paths[i]), words);
        refuse_snapshot(paths[i], words);
    }
}
END_TEST

/* As when the data root is a home, which holds the state of each of its user's daemons. */
START_TEST(the_checkpoint_of_another_state_can_be_loaded_but_not_replaced)
{
    start(DAEMON_FLAGS("--state-dir", "state"));
    wire_close(&wire);
    daemon_stop(&hotrowd);
    daemon_prepare(&hotrowd);
    start(NULL);
    refuse_snapshot(find_checkpoint(), "it belongs to another state directory");
    wire_call(&wire, "load", wire_format("{'table':'u','path':'%s'}", find_checkpoint()));
}
END_TEST

SUITE(access_files)
{
    tcase_add_checked_fixture(tests, prepare, clean_up);
    tcase_add_test(tests, text_that_is_no_table_is_not_quoted);
    tcase_add_test(tests, a_snapshot_replaces_only_a_safetensors_file);
    tcase_add_test(tests, the_state_is_neither_read_nor_written_under_a_data_root);
    tcase_add_test(tests, the_checkpoint_of_another_state_can_be_loaded_but_not_replaced);
    if (geteuid() != 0) {
        puts("access_files: skipped: acting as another user needs root");
        return;
    }
    tcase_add_test(tests, without_a_data_root_another_user_names_no_file);
    tcase_add_loop_test(tests, a_data_root_that_the_operator_names_is_for_every_admin, 0, 2);
}
