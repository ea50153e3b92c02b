#include "clients/c/calls.h"

#include <stdlib.h>
#include <unistd.h>

#define FIRST_CAPACITY 16

static struct call **slot_of(const struct calls *calls, uint64_t number)
{
    return &calls->slots[number & (calls->capacity - 1)];
}

/* Numbers that differ in their low bits still differ in more of them, so nothing collides. */
static bool grow(struct calls *calls)
{
    struct calls larger = *calls;
    larger.capacity = calls->capacity ? calls->capacity * 2 : FIRST_CAPACITY;
    larger.slots = calloc(larger.capacity, sizeof(struct call *));
    if (!larger.slots)
        return false;
    for (size_t i = 0; i < calls->capacity; i++)
        if (calls->slots[i])
            *slot_of(&larger, calls->slots[i]->number) = calls->slots[i];
    free(calls->slots);
    *calls = larger;
    return true;
}

struct call *calls_add(struct calls *calls, const struct client_method *method)
{
    if (calls->count * 2 >= calls->capacity && !grow(calls))
        return NULL;
    struct call *call = malloc(sizeof *call);
    if (!call)
        return NULL;
    /* The daemon uses msgid 0 for errors that belong to no request. */
    do
        calls->last_number++;
    while ((uint32_t)calls->last_number == 0 || *slot_of(calls, calls->last_number));
    *call = (struct call){.number = calls->last_number, .method = method, .descriptor = -1};
    *slot_of(calls, call->number) = call;
    calls->count++;
    return call;
}

struct call *calls_find(const struct calls *calls, uint32_t msgid)
{
    struct call *call = calls->capacity ? *slot_of(calls, msgid) : NULL;
    return call && (uint32_t)call->number == msgid ? call : NULL;
}

void calls_remove(struct calls *calls, const struct call *call)
{
    *slot_of(calls, call->number) = NULL;
    calls->count--;
}

void calls_clear(struct calls *calls)
{
    for (size_t i = 0; i < calls->capacity; i++)
        call_free(calls->slots[i]);
    free(calls->slots);
    *calls = (struct calls){0};
}

void call_free(struct call *call)
{
    if (!call)
        return;
    if (call->descriptor >= 0)
        close(call->descriptor);
    arena_clear(&call->arena);
    free(call);
}

void hotrow_reply_free(struct hotrow_reply *reply)
{
    call_free((struct call *)reply);
}

void call_queue_clear(struct call_queue *queue)
{
    struct call *next;
    for (struct call *call = TAILQ_FIRST(queue); call; call = next) {
        next = TAILQ_NEXT(call, link);
        call_free(call);
    }
    TAILQ_INIT(queue);
}
