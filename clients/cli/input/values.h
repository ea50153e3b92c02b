/* The values of options and operands, as the library takes them. Every number goes through
 * numbers.h. An option that is absent leaves its output alone. Data lasts for the run. */
#ifndef HOTROW_CLI_INPUT_VALUES_H
#define HOTROW_CLI_INPUT_VALUES_H

#include "clients/cli/cli.h"
#include "clients/cli/input/numbers.h"

/* The options of a table file that are passed on as text: each with its field in a
 * `struct hotrow_load_args`, for `load`, and in a `struct source_options`, for `publish`. */
#define CLI_FILE_TEXTS(TEXT)                                                                       \
    TEXT(OPTION_FORMAT, format, format)                                                            \
    TEXT(OPTION_TENSOR, tensor, tensor)                                                            \
    TEXT(OPTION_IDS_TENSOR, ids_tensor, ids_tensor)                                                \
    TEXT(OPTION_TAGS_TENSOR, tags_tensor, tags_tensor)                                             \
    TEXT(OPTION_IDS_PATH, ids_path, ids_path)                                                      \
    TEXT(OPTION_ID_COLUMN, id_column, text.id_column)                                              \
    TEXT(OPTION_LABEL_COLUMN, label_column, text.label_column)                                     \
    TEXT(OPTION_SKIP_COLUMNS, skip_columns, text.skip_columns)

enum status_code cli_integer(struct cli *cli, enum cli_option option, int64_t *value);
enum status_code cli_mask(struct cli *cli, enum cli_option option, uint64_t *value);
enum status_code cli_positive(struct cli *cli, enum cli_option option, uint64_t *value);
enum status_code cli_real(struct cli *cli, enum cli_option option, double *value);
/* To the digits that were typed, if those are no more than a float has. */
enum status_code cli_decimal(struct cli *cli, enum cli_option option, double *value);
/* The position in `names`, which ends with NULL. A name that is "" cannot be chosen. */
enum status_code cli_choice(struct cli *cli, enum cli_option option, const char *const *names,
                            unsigned *choice);
/* The option's own text, or that of "@" and a path, or of "-" for standard input. */
enum status_code cli_text(struct cli *cli, enum cli_option option, const char **text);
enum status_code cli_table_options(struct cli *cli, struct hotrow_table_options *options);

/* A list may be empty, but there is at least one vector. */
enum status_code cli_tensor(struct cli *cli, enum cli_option option, enum numbers_kind kind,
                            struct hotrow_tensor *tensor);
/* The operands after the table: at least one id, or word; see words.h. */
enum status_code cli_ids(struct cli *cli, struct hotrow_tensor *ids);
enum status_code cli_option_ids(struct cli *cli, enum cli_option option, const char *table,
                                struct hotrow_tensor *ids);
/* After the ids: --if-generation, or else the generation that their words came from. */
enum status_code cli_generation(struct cli *cli, uint64_t *if_generation);
enum status_code cli_device(struct cli *cli, uint64_t *device, bool *has_device);
/* --source, --position and --if-position, into the fields of those names. */
enum status_code cli_position(struct cli *cli, const char **source, uint64_t *position,
                              uint64_t *if_position, bool *has_if_position);
#define CLI_POSITION(cli, args)                                                                    \
    cli_position(cli, &(args)->source, &(args)->position, &(args)->if_position,                    \
                 &(args)->has_if_position)

/* A column of numbers is one vector, unless the table's dim is 1. Only for a column does this
 * connect, and ask. */
enum status_code cli_orient_vectors(struct cli *cli, struct hotrow_tensor *vectors);

#endif
