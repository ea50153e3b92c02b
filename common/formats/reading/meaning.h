/* What a file was taken to mean, as a hash of where its table lies and how that is encoded. Two
 * readings of the same bytes that have the same meaning give the same table, however their
 * arguments were spelt. State directories store it, so the rule must not change. Any thread. */
#ifndef HOTROW_FORMATS_READING_MEANING_H
#define HOTROW_FORMATS_READING_MEANING_H

#include "common/formats/format.h"
#include "common/formats/text/dialect.h"

uint64_t meaning_of_dialect(const struct dialect *dialect);
/* `seed` is the meaning of the files before this one, or 0. */
uint64_t meaning_of_layout(const struct format *format, const struct layout *layout, uint64_t seed);

#endif
