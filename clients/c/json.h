/* Arguments that a caller gives as JSON text, such as `where`. Any thread. */
#ifndef HOTROW_CLIENT_JSON_H
#define HOTROW_CLIENT_JSON_H

#include "common/base/status.h"
#include "protocol/pack.h"

/* Packs the object or array that the text stands for. A failure's message lacks its subject. */
enum status_code client_pack_json(struct pack *pack, const char *text, struct status *status);

#endif
