/* States store the identity of a configured table's file. If its rule changed, an upgrade would
 * take every file for another, and set the written tables aside. */
#include <inttypes.h>
#include <unistd.h>

#include "daemon/durable/identity.h"
#include "tests/support/suite.h"

static const struct {
    struct source_options file;
    uint64_t hash;
} samples[] = {
    {{.path = "items.npy"}, 0xed637ca0f0b069a3},
    {{.path = "words.csv",
      .text = {.id_column = "none", .label_column = "word", .skip_columns = "note"}},
     0xea21e0652b309a6b},
    {{.path = "packed.safetensors",
      .tensor = "rows",
      .tags_tensor = "masks",
      .ids_path = "ids.txt"},
     0x5de8fdc8d23741c2},
    {{.path = "snapshot.safetensors"}, 0xcd4612626b074fe7},
};

START_TEST(the_samples_keep_their_identities)
{
    struct source_options file = samples[_i].file;
    struct source_record found;
    struct status status;
    file.trusted = true;
    file.workers = suite_backend()->workers;
    ck_assert_int_eq(chdir(suite_program_path("samples/format-1")), 0);
    static const struct table_options options;
    const struct configured_source source = {"t", &file, &options};
    ASSERT_OK(identity_find(&source, &(struct source_record){0}, &found, &status), &status);
    ck_assert_msg(identity_hash(&found) == samples[_i].hash, "it is %#" PRIx64,
                  identity_hash(&found));
}
END_TEST

SUITE(identity)
{
    tcase_add_loop_test(tests, the_samples_keep_their_identities, 0,
                        sizeof samples / sizeof *samples);
}
