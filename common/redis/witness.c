#include "common/redis/witness.h"

enum {
    FIELD_BYTES = 1 + sizeof(uint16_t),
};

void witness_add_field(struct redis_command *command, uint16_t part)
{
    char field[FIELD_BYTES] = "w";
    memcpy(field + 1, &part, sizeof part);
    redis_add(command, field, sizeof field);
}

void witness_add(struct redis_command *command, const struct witness *witness)
{
    const uint64_t words[] = {witness->id, witness->stamp};
    witness_add_field(command, witness->part);
    redis_add(command, words, sizeof words);
}

bool witness_read_value(const struct layout_head *head, const struct redis_reply *value,
                        struct witness *witness)
{
    uint64_t words[2];
    if (!redis_is(value, REDIS_STRING) || value->length != sizeof words)
        return false;
    memcpy(words, value->bytes, sizeof words);
    witness->id = words[0];
    witness->stamp = words[1];
    return layout_has_id(head, witness->id);
}

bool witness_read(const struct layout_head *head, const struct redis_reply *field,
                  const struct redis_reply *value, struct witness *witness)
{
    if (!redis_is(field, REDIS_STRING) || field->length != FIELD_BYTES || field->bytes[0] != 'w')
        return false;
    memcpy(&witness->part, field->bytes + 1, sizeof witness->part);
    return witness->part < WITNESS_PARTS && witness_read_value(head, value, witness);
}
