/* Opens table files for the tests of common/formats, with files_folder() as the data root unless
 * the options say otherwise. */
#ifndef HOTROW_TESTS_SOURCES_H
#define HOTROW_TESTS_SOURCES_H

#include "common/formats/source.h"
#include "tests/support/files.h"

enum status_code sources_try(struct source_options options, struct source *source,
                             struct status *status);
struct source sources_open(struct source_options options);

/* Opening must fail with `code`, and a message that contains `words`. */
void sources_assert_refused(struct source_options options, enum status_code code,
                            const char *words);

/* The file must hold exactly these values. Returns its default row type. */
enum row_type sources_assert_values(struct source_options options, uint64_t rows, uint32_t dim,
                                    const float *values);

void sources_assert_ids(struct source_options options, uint64_t count, const int64_t *ids);
/* `words` has a bar between each two. */
void sources_assert_words(struct source_options options, const char *words);

/* Opening it, or else reading it, must be `bad_file` with these words. */
void sources_assert_unreadable(struct source_options options, const char *words);

#define SOURCE_AT(...) ((struct source_options){.path = __VA_ARGS__})

#endif
