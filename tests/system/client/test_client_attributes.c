/* Attributes through libhotrow, the hotrow command and the configuration. */
#include <string.h>

#include "clients/c/include/hotrow.h"
#include "tests/support/cli/command.h"
#include "tests/support/daemon/wire.h"
#include "tests/support/files.h"

#define SCHEMA "n:int,price:float,brand:string,sizes:int_set,lands:string_set"
#define VALUES_JSON                                                                                \
    "{'rows':[{'attributes':{'n':-7,'price':null,'brand':'a','sizes':[3,4],'lands':null}},"        \
    "{'attributes':{'n':8,'price':2.5,'brand':null,'sizes':[],'lands':['at','de']}}]}"

static struct daemon server;
static struct command command;
static struct hotrow_client *client;

static void start(const char *const *flags)
{
    daemon_start(&server, flags);
    command = (struct command){.socket = server.socket, .folder = files_folder()};
    ck_assert_int_eq(hotrow_connect(&(struct hotrow_options){.socket = server.socket}, &client),
                     HOTROW_OK);
}

static void teardown(void)
{
    hotrow_close(client);
    daemon_stop(&server);
    files_teardown();
}

static enum hotrow_code update(const char *table, const struct hotrow_attribute *attributes,
                               size_t count)
{
    const struct hotrow_update_args args = {.table = table,
                                            .ids =
                                                hotrow_vector(HOTROW_INT64, (int64_t[]){0, 1}, 2),
                                            .attributes = attributes,
                                            .attribute_count = count};
    return hotrow_update(client, &args, NULL);
}

static void expect(const char *line, const char *json)
{
    command_run(&command, wire_format("%s --json", line), 0);
    command_expect_json(&command, json);
}

START_TEST(what_get_gives_can_be_written_again)
{
    const bool second_only[] = {false, true};
    struct hotrow_attribute attributes[] = {
        {"n", .values = hotrow_vector(HOTROW_INT32, (int32_t[]){-7, 8}, 2)},
        {"price", hotrow_vector(HOTROW_FLOAT32, (float[]){1, 2.5F}, 2), .present = second_only},
        {"brand", .values = hotrow_strings((const char *[]){"a", NULL}, 2)},
        {"sizes", hotrow_vector(HOTROW_INT64, (int64_t[]){4, 3}, 2), NULL, (uint64_t[]){0, 2, 2},
         .set_count = 2},
        {"lands", hotrow_strings((const char *[]){"de", "at"}, 2), second_only,
         (uint64_t[]){0, 0, 2}, .set_count = 2}};
    const struct hotrow_create_args create = {"a", 1, 2, .options.attributes = SCHEMA};
    const struct hotrow_get_args get = {"a",
                                        .ids = hotrow_vector(HOTROW_INT64, (int64_t[]){0, 1}, 2)};
    struct hotrow_reply *reply;
    start(NULL);
    ck_assert_int_eq(hotrow_create(client, &create, NULL), HOTROW_OK);
    ck_assert_int_eq(update("a", attributes, 5), HOTROW_OK);
    ck_assert_int_eq(hotrow_tables(client, &reply), HOTROW_OK);
    ck_assert_str_eq(reply->tables->tables[0]->attributes, SCHEMA);
    hotrow_reply_free(reply);

    command_run(&command, "create b --dim 1 --rows 2 --attributes " SCHEMA, 0);
    ck_assert_int_eq(hotrow_get(client, &get, &reply), HOTROW_OK);
    ck_assert_int_eq(update("b", reply->get->attributes, reply->get->attribute_count), HOTROW_OK);
    hotrow_reply_free(reply);
    expect("get b 0 1", VALUES_JSON);

    attributes[3].offsets = (uint64_t[]){0, 2, 3};
    ck_assert_int_eq(update("a", attributes, 5), HOTROW_BAD_REQUEST);
    ck_assert_int_eq(update("a", NULL, 1), HOTROW_BAD_REQUEST);
}
END_TEST

START_TEST(the_command_declares_writes_and_loads_them)
{
    start(DAEMON_FLAGS("--data-root", files_folder()));
    command_run(&command, "create a --dim 1 --sparse --attributes " SCHEMA, 0);
    command.input = "{\"n\": [-7, 8], \"price\": [null, 2.5], \"brand\": [\"a\", null],\n"
                    "\"sizes\": [[4, 3], []], \"lands\": [null, [\"de\", \"at\"]]}";
    expect("update a 0 1 --values [[1],[2]] --attributes -", "{'missing':0}");
    command.input = NULL;
    expect("update a 5 --attributes {\"n\":[1]}", "{'missing':1}");
    command_run(&command, "snapshot a a.safetensors", 0);
    command_run(&command, "load b a.safetensors", 0);
    command_run(&command, "load c a.safetensors --attributes price:float", 0);
    expect("get b 0 1", VALUES_JSON);
    expect("tables", "{'tables':{'b':{'attributes':{'lands':'string_set'}}}}");
    command_run(&command, "get c 0 1", 0);
    command_expect_words(&command,
                         "id  found  tags  price\n 0  yes     0x0  -\n 1  yes     0x0  2.5\n");

    command_run(&command, "create d --dim 1 --sparse --attributes price", 1);
    command_expect_error(&command, "\"price\" needs a type");
    command_run(&command, "update a 0 --attributes {\"n\":[\"x\"]}", 1);
    command_expect_error(&command, "attributes.n has strings, but its type is int");
}
END_TEST

START_TEST(a_configured_table_has_them)
{
    static const char config[] = "[table a]\npath = a.safetensors\n"
                                 "attributes = list price: float, n: int\n";
    const struct files_tensor tensors[] = {
        {"rows", "F32", 2, {2, 1}, .data = (float[]){1, 2}},
        {"list price", "F32", 1, {2}, .data = (float[]){0.5F, 3}},
        {"n", "I8", 1, {2}, .data = (int8_t[]){-1, 1}}};
    files_write_safetensors("a.safetensors", tensors, 3);
    start(DAEMON_FLAGS("--config", files_write("hotrow.conf", config, strlen(config))));
    expect("get a 0", "{'rows':[{'attributes':{'list price':0.5,'n':-1}}]}");
}
END_TEST

SUITE(client_attributes)
{
    tcase_add_checked_fixture(tests, files_setup, teardown);
    tcase_add_test(tests, what_get_gives_can_be_written_again);
    tcase_add_test(tests, the_command_declares_writes_and_loads_them);
    tcase_add_test(tests, a_configured_table_has_them);
}
