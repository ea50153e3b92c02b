#include "tests/support/daemon/served.h"

#define ALL_IDS "[0,1,2,3,4,5,6,7]"
#define ALL_VALUES "[0,0,1,10,2,20,3,30,4,40,5,50,6,60,7,70]"

struct wire served;
static long long version;

static void start_daemon(void)
{
    files_setup();
    daemon_start(&daemon_shared, (const char *[]){"--data-root", files_folder(), NULL});
}

static void stop_daemon(void)
{
    daemon_shared_stop();
    files_teardown();
}

void served_create(const char *table, const char *options)
{
    wire_call(&served, "create", wire_format("{'table':'%s','dim':2,%s}", table, options));
    wire_call(&served, "update",
              wire_format("{'table':'%s','ids':" ALL_IDS ",'tags':" ALL_IDS ","
                          "'values':{'dtype':'float32','shape':[8,2],'data':" ALL_VALUES "}}",
                          table));
}

/* Also before a test, so that one failure does not cause the next. */
static void drop_all_tables(void)
{
    json_t *tables = json_incref(json_object_get(wire_call(&served, "tables", "{}"), "tables"));
    for (void *at = json_object_iter(tables); at; at = json_object_iter_next(tables, at))
        wire_call(&served, "drop", wire_format("{'table':'%s'}", json_object_iter_key(at)));
    json_decref(tables);
}

static void begin_test(void)
{
    if (served.zone)
        wire_close(&served);
    served = wire_open(&daemon_shared);
    drop_all_tables();
    served_create("t", "'rows':8");
    version = wire_integer(wire_call(&served, "tables", "{}"), "tables.t.version");
}

static void end_test(void)
{
    wire_close(&served);
    served = wire_open(&daemon_shared);
    wire_expect(&served, "lookup", "{'features':[{'table':'t','ids':" ALL_IDS "}]}",
                wire_format("{'outputs':[{'data':" ALL_VALUES "}],'versions':[%lld]}", version));
    wire_await_stats(&served, "{'connections':1,'tickets':0,'tables':{'t':{'locked':0}}}");
    drop_all_tables();
    wire_close(&served);
}

void served_add_fixtures(TCase *tests)
{
    tcase_add_unchecked_fixture(tests, start_daemon, stop_daemon);
    tcase_add_checked_fixture(tests, begin_test, end_test);
}
