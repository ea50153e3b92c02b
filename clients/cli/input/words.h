/* Words in place of ids: the keys of a table with string keys, or those that one was loaded with.
 *
 * What reads as numbers is ids, unless --words is given. Once words are in use, later requests must
 * reach the same generation of the table, which `cli->word_generation` holds. */
#ifndef HOTROW_CLI_INPUT_WORDS_H
#define HOTROW_CLI_INPUT_WORDS_H

#include "clients/cli/cli.h"

/* After `numbers_code`, the outcome of reading the sources as ids: turns them into ids as words, if
 * they are that. A source is a word, several with commas between, or a file of one a line. */
enum status_code words_read(struct cli *cli, const char *table, const char *const *sources,
                            size_t count, enum status_code numbers_code, struct hotrow_tensor *ids);

/* After a command has failed: true if it sent numbers where a table has string keys, and can be run
 * again, which then takes them for keys. */
bool words_try_as_keys(struct cli *cli);

/* If words are in use, puts those of these ids in `cli->words`. */
enum status_code words_name(struct cli *cli, const struct hotrow_tensor *ids);
/* One of those, or "". */
const char *words_at(const struct cli *cli, uint64_t index);

#endif
