/* The files of large writes. Such a write goes from its request's memory to a file of its own,
 * while other commits pass, and then a small record of the log names the file and has its
 * checksums. So it happens with that record, or not at all. Any thread. */
#ifndef HOTROW_DURABLE_FILES_WRITE_FILE_H
#define HOTROW_DURABLE_FILES_WRITE_FILE_H

#include "common/formats/reading/file.h"
#include "daemon/durable/files/directory.h"
#include "daemon/durable/files/write_record.h"

/* Of write_batch_bytes(). Up to here, a write lies in its record. */
#define WRITE_FILE_ABOVE_BYTES (UINT64_C(1) << 20)

/* The file and its name are on disk when this returns. After a failure there is none. */
enum status_code write_file_make(struct directory *directory, const struct pending_write *write,
                                 const struct write_content *content, struct status *status);
/* The first may sleep to give way to small commits, so the state's mutex allows only the second. */
void write_file_remove(struct directory *directory, uint64_t generation, uint64_t version);
void write_file_remove_at_once(struct directory *directory, uint64_t generation, uint64_t version);
/* Fails `bad_file` if it is missing, or has another size. */
enum status_code write_file_open(const struct directory *directory, uint64_t generation,
                                 uint64_t version, uint64_t bytes, struct file *file,
                                 struct status *status);
/* Gives another state directory those of the table's writes that are there. */
enum status_code write_files_link(const struct directory *from, const struct table_record *table,
                                  struct directory *to, struct status *status);

#endif
