#include "daemon/remote/fetch/want.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "daemon/remote/fetch/pull.h"
#include "daemon/remote/follow.h"

#define FORESIGHT 16
#define MOST_IDLE_SEATS (1 << 17)

/* Of a want on another's flight. */
struct ride {
    struct want *want;
    uint32_t place; /* in the want's set */
    uint32_t seat;
};

struct flight {
    struct pull pull;
    struct remote *remote;
    struct link *link;
    struct lease lease;
    struct row_set set;
    struct want *owner; /* whose lack gives the place of each seat */
    bool urgent;        /* a prefetch waits for the admission, or the table has room */
    bool *keeps;        /* for each seat, whether its row is to be admitted */
    struct ride *rides;
    uint64_t ride_count;
    uint64_t ride_capacity;
    struct flight *seats[]; /* each points to the flight; the link's map holds their addresses */
};

static bool takes_rows(const struct want *want)
{
    return want->set->stride > 0;
}

static struct want *want_of(struct errand *errand)
{
    return ERRAND_OWNER(errand, struct want, errand);
}

static void hand_back(struct want *want)
{
    if (want->status.code != STATUS_OK && want->status.code != STATUS_CONFLICT)
        want->table->remote[REMOTE_FAILURES]++;
    want->done(want);
}

static void await_swap(struct remote *remote, struct errand *errand)
{
    struct want *want = want_of(errand);
    if (follow_await_swap(remote, want->table->link, errand, want->deadline_ns, &want->status) !=
        STATUS_OK)
        hand_back(want);
}

/* The request then starts again, as it does after a swap. */
static void await_audit(struct remote *remote, struct errand *errand)
{
    (void)remote;
    struct want *want = want_of(errand);
    struct link *link = want->table->link;
    if (follow_is_audited(link))
        status_set(&want->status, STATUS_CONFLICT, "the store has changed");
    else if (follow_await_audit(link, errand, want->deadline_ns, &want->status) == STATUS_OK)
        return;
    hand_back(want);
}

static void end_ride(struct remote *remote, struct want *want)
{
    if (--want->rides > 0)
        return;
    want->errand.run = want->status.code == STATUS_BUSY ? await_audit : await_swap;
    if (want->status.code == STATUS_CONFLICT || want->status.code == STATUS_BUSY)
        want->errand.run(remote, &want->errand);
    else
        hand_back(want);
}

static void deliver(const struct flight *flight, struct ride ride)
{
    const struct row_set *set = &flight->set;
    struct row_set *wanted = ride.want->set;
    if (set->states[ride.seat] == ROW_UNKNOWN && ride.want->status.code == STATUS_OK)
        ride.want->status = flight->pull.fanout.status;
    if (ride.want != flight->owner && set->states[ride.seat] != ROW_UNKNOWN)
        memcpy(row_set_row(wanted, ride.place), pull_row(&flight->pull, ride.seat), wanted->stride);
    wanted->states[ride.place] = set->states[ride.seat];
    wanted->tags[ride.place] = set->tags[ride.seat];
}

static void choose_keepers(struct flight *flight)
{
    struct link *link = flight->link;
    const struct row_set *set = &flight->set;
    const uint64_t room = link->bound.rows - link->table->remote[REMOTE_HELD];
    const uint64_t free_seats = takes_rows(flight->owner) ? room : set->count;
    flight->urgent = free_seats > 0;
    for (uint64_t seat = 0; seat < set->count; seat++) {
        bound_foresee(&link->bound, set->ids[min_u64(seat + FORESIGHT, set->count - 1)]);
        flight->keeps[seat] = seat < free_seats || bound_lets_in(&link->bound, set->ids[seat]);
    }
}

static bool has_seat(const struct flight *flight, uint64_t seat)
{
    return id_map_get(&flight->link->seats, flight->set.ids[seat]) ==
           (uintptr_t)&flight->seats[seat];
}

static bool is_wanted(const struct flight *flight, uint64_t seat)
{
    const enum row_state state = flight->set.states[seat];
    return state == ROW_ABSENT || (state == ROW_PRESENT && flight->keeps[seat]);
}

/* A row from beyond the position is not admitted either: an entry before its own could take it
 * back in time. Without memory, none is. */
static struct row_set copy_keepers(struct flight *flight)
{
    const struct row_set *set = &flight->set;
    const uint64_t latest = entry_stamp(flight->link->position.id);
    struct row_set kept;
    uint64_t most = 0;
    for (uint64_t seat = 0; seat < set->count; seat++)
        most += is_wanted(flight, seat);
    if (most == 0 || row_set_open(&kept, most, flight->link->head.format.stride, &flight->lease,
                                  &(struct status){0}) != STATUS_OK)
        return (struct row_set){0};
    for (uint64_t seat = 0; seat < set->count; seat++)
        if (is_wanted(flight, seat) && set->stamps[seat] <= latest && has_seat(flight, seat))
            row_set_put(&kept, row_set_add(&kept, set->ids[seat]),
                        set->states[seat] == ROW_PRESENT ? pull_row(&flight->pull, seat) : NULL,
                        set->tags[seat]);
    return kept;
}

static void leave_seats(const struct flight *flight)
{
    struct id_map *seats = &flight->link->seats;
    const struct row_set *set = &flight->set;
    for (uint64_t seat = 0; seat < set->count; seat++) {
        id_map_foresee(seats, set->ids[min_u64(seat + FORESIGHT, set->count - 1)]);
        if (has_seat(flight, seat))
            id_map_remove(seats, set->ids[seat]);
    }
    if (seats->count == 0 && seats->mask > MOST_IDLE_SEATS)
        id_map_free(seats);
}

static void end_rides(struct flight *flight, bool with_rows)
{
    if (flight->owner && takes_rows(flight->owner) == with_rows) {
        end_ride(flight->remote, flight->owner);
        flight->owner = NULL;
    }
    for (uint64_t i = 0; i < flight->ride_count; i++) {
        struct ride *ride = &flight->rides[i];
        if (ride->want && takes_rows(ride->want) == with_rows) {
            end_ride(flight->remote, ride->want);
            ride->want = NULL;
        }
    }
}

static void free_flight(struct flight *flight)
{
    lease_end(&flight->lease);
    table_release(flight->link->table);
    free(flight->rides);
    free(flight);
}

/* A want that takes no rows is there to have them admitted, so it waits for that. */
static void land(struct pull *pull)
{
    struct flight *flight = (struct flight *)pull;
    struct want *owner = flight->owner;
    uint64_t fetched = 0;
    for (uint32_t seat = 0; seat < flight->set.count; seat++) {
        fetched += flight->set.states[seat] != ROW_UNKNOWN;
        deliver(flight, (struct ride){owner, owner->lack.places[seat], seat});
    }
    flight->link->table->remote[REMOTE_FETCHED] += fetched;
    for (uint64_t i = 0; i < flight->ride_count; i++)
        deliver(flight, flight->rides[i]);
    struct row_set kept = copy_keepers(flight);
    end_rides(flight, true);
    leave_seats(flight);
    lobby_enter(flight->link, &kept, flight->urgent);
    end_rides(flight, false);
    free_flight(flight);
}

static enum status_code board(struct flight **seat, struct want *want, uint64_t place)
{
    struct flight *flight = *seat;
    if (flight->ride_count == flight->ride_capacity) {
        const uint64_t capacity = max_u64(2 * flight->ride_count, 64);
        struct ride *rides = reallocarray(flight->rides, capacity, sizeof *rides);
        if (!rides)
            return status_fail(&want->status, STATUS_OUT_OF_MEMORY, "cannot join a fetch");
        flight->rides = rides;
        flight->ride_capacity = capacity;
    }
    flight->rides[flight->ride_count++] =
        (struct ride){want, (uint32_t)place, (uint32_t)(seat - flight->seats)};
    flight->keeps[seat - flight->seats] |= !takes_rows(want);
    flight->urgent |= !takes_rows(want);
    want->rides++;
    return STATUS_OK;
}

/* Leaves in the want's lack the places that have a seat on its own flight. */
static enum status_code board_all(struct flight *own, struct want *want)
{
    struct link *link = own->link;
    const uint64_t *ids = want->set->ids;
    const struct lack lack = want->lack;
    TRY(row_set_open(&own->set, lack.count, own->pull.home ? 0 : link->head.format.stride,
                     &own->lease, &want->status));
    /* Twice the room makes nearly every probe end at once. */
    TRY(id_map_reserve(&link->seats, link->seats.count + 2 * lack.count, &want->status));
    for (uint64_t i = 0; i < lack.count; i++) {
        const uint32_t place = lack.places[i];
        id_map_foresee(&link->seats, ids[lack.places[min_u64(i + FORESIGHT, lack.count - 1)]]);
        struct flight **free_seat = &own->seats[own->set.count];
        const uintptr_t taken = id_map_get(&link->seats, ids[place]);
        if (taken != 0) {
            /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
            TRY(board((struct flight **)taken, want, place));
            continue;
        }
        *free_seat = own;
        id_map_add(&link->seats, ids[place], (uintptr_t)free_seat);
        lack.places[row_set_add(&own->set, ids[place])] = place;
    }
    return STATUS_OK;
}

/* Rows that were admitted since the probe need no fetch. */
static void probe_again(struct want *want)
{
    struct link *link = want->table->link;
    struct lack local = {.places = want->spare};
    pthread_mutex_lock(&link->mutex);
    if (link->freezes == 0 && want->table->version != want->version) {
        link_probe(link, want->set, &want->lack, &local);
        link_copy(link, want->set, local);
    }
    pthread_mutex_unlock(&link->mutex);
}

static void take_off(struct remote *remote, struct want *want)
{
    struct flight *flight =
        calloc(1, sizeof *flight + want->lack.count * (sizeof(struct flight *) + sizeof(bool)));
    if (!flight) {
        status_set(&want->status, STATUS_OUT_OF_MEMORY, "cannot allocate a fetch");
        return;
    }
    *flight = (struct flight){.pull = {.set = &flight->set,
                                       .done = land,
                                       .home = takes_rows(want) ? want->set : NULL,
                                       .places = want->lack.places},
                              .remote = remote,
                              .link = table_retain(want->table)->link,
                              .lease = {.scratch = &remote->store->scratch},
                              .owner = want,
                              .keeps = (bool *)(flight->seats + want->lack.count)};
    board_all(flight, want);
    if (flight->set.count == 0) {
        free_flight(flight);
        return;
    }
    want->rides++;
    choose_keepers(flight);
    pull_start(&flight->pull, remote->client, flight->link);
}

static void run_want(struct remote *remote, struct errand *errand)
{
    struct want *want = want_of(errand);
    probe_again(want);
    want->rides = 1;
    want->deadline_ns = remote_deadline(remote);
    if (want->lack.count > 0 && remote_check_open(remote, &want->status) == STATUS_OK)
        take_off(remote, want);
    end_ride(remote, want);
}

void want_post(struct remote *remote, struct want *want)
{
    want->status.code = STATUS_OK;
    want->errand.run = run_want;
    remote->wanted_ns = clock_ns();
    remote_post(remote, &want->errand);
}
