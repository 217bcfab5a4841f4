/* Orders ports by state, transport, kind, distance and speed, breaks ties by a key, and puts the result into
 * words. */
#include "verbs/device/rank.h"

#include <stdlib.h>

#include "verbs/device/text.h"

#define COMPARE(left, right) (((left) > (right)) - ((left) < (right)))

/* In order of weight. */
enum merit {
    MERIT_STATE,
    MERIT_TRANSPORT, /* an EFA can do less, and release 0.1 passed it over */
    MERIT_KIND,
    MERIT_PROXIMITY,
    MERIT_STEPS,
    MERIT_SPEED,
    MERITS,
};

static uint64_t cost(const struct candidate *candidate, enum merit merit)
{
    const uint64_t costs[MERITS] = {
        [MERIT_STATE] = !candidate->active,
        [MERIT_TRANSPORT] = candidate->device.transport == PEAL_TRANSPORT_EFA,
        [MERIT_KIND] = !candidate->hardware,
        [MERIT_PROXIMITY] = candidate->distance.proximity,
        [MERIT_STEPS] = candidate->distance.steps,
        [MERIT_SPEED] = UINT32_MAX - candidate->speed_mbps,
    };
    return costs[merit];
}

/* MERITS if the two tie. */
static enum merit first_difference(const struct candidate *left, const struct candidate *right)
{
    enum merit merit = MERIT_STATE;

    while (merit < MERITS && cost(left, merit) == cost(right, merit))
        merit++;
    return merit;
}

static int best_first(const void *left_candidate, const void *right_candidate)
{
    const struct candidate *left = left_candidate;
    const struct candidate *right = right_candidate;
    const enum merit merit = first_difference(left, right);

    if (merit < MERITS)
        return COMPARE(cost(left, merit), cost(right, merit));
    if (left->lot != right->lot)
        return COMPARE(left->lot, right->lot);
    const int by_name = strverscmp(left->device.name, right->device.name);
    return by_name ? by_name : COMPARE(left->port, right->port);
}

/* FNV-1a, terminator included. */
static uint64_t hash_text(uint64_t hash, const char *text)
{
    do
        hash = (hash ^ (uint8_t)*text) * UINT64_C(0x100000001b3);
    while (*text++);
    return hash;
}

/*
 * Rendezvous hashing: each port draws its own lot for a key, so a port that goes down moves only the keys
 * that it had. Deployments rely on these values, which must not change between releases.
 */
static uint64_t draw_lot(const char *key, const struct candidate *candidate)
{
    uint64_t lot = hash_text(hash_text(UINT64_C(0xcbf29ce484222325), key), candidate->device.name);

    /* SplitMix64's finisher, since FNV barely carries its last bytes into the top bits. */
    lot += candidate->port;
    lot = (lot ^ lot >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    lot = (lot ^ lot >> 27) * UINT64_C(0x94d049bb133111eb);
    return lot ^ lot >> 31;
}

static void explain(struct candidate *candidates, size_t count, size_t index, const char *place, bool keyed)
{
    static const char *const relations[] = {
        [PROXIMITY_DEVICE] = "part of",
        [PROXIMITY_SWITCH] = "behind the same PCIe switch as",
        [PROXIMITY_HOST_BRIDGE] = "under the same PCIe host bridge as",
        [PROXIMITY_NODE] = "local to",
        [PROXIMITY_PACKAGE] = "on the same socket as",
        [PROXIMITY_UNKNOWN] = "at an unknown distance from",
        [PROXIMITY_REMOTE] = "a socket or more away from",
    };
    static const char *const wins[MERITS] = {
        "the others are not active", "an EFA is chosen only by name or for want of another",
        "the others are emulated",   "the others are farther",
        "the others are farther",    "those as near are slower"};
    static const char *const losses[MERITS] = {"active", "not an EFA", "hardware",
                                               "nearer", "nearer",     "faster"};
    struct candidate *self = &candidates[index];
    char *reason = self->choice.reason;
    size_t ties = 0;

    for (size_t i = 0; i < count; i++)
        ties += candidates[i].choice.rank == self->choice.rank;
    text_append(reason, PEAL_REASON_BYTES, "%s port %u is %s", self->device.name, self->port,
                self->active ? "active" : "not active");
    if (place)
        text_append(reason, PEAL_REASON_BYTES, " and %s %s", relations[self->distance.proximity], place);

    if (count == 1)
        text_append(reason, PEAL_REASON_BYTES, "; no other port fits");
    else if (self->choice.rank > 0)
        text_append(reason, PEAL_REASON_BYTES, "; %s is %s", candidates[0].device.name,
                    losses[first_difference(&candidates[0], self)]);
    else if (ties > 1)
        text_append(reason, PEAL_REASON_BYTES, "; %zu ports are equally good, and %s decides", ties,
                    keyed ? "the key" : "the order of their names");
    else
        text_append(reason, PEAL_REASON_BYTES, "; %s", wins[first_difference(self, &candidates[1])]);
}

size_t keep_candidates_for(enum peal_provider provider, struct candidate *candidates, size_t count)
{
    size_t kept = 0;

    for (size_t i = 0; provider != PEAL_PROVIDER_AUTO && i < count; i++)
        if ((candidates[i].device.transport == PEAL_TRANSPORT_EFA) == (provider == PEAL_PROVIDER_EFA))
            candidates[kept++] = candidates[i];
    return kept > 0 ? kept : count;
}

int rank_candidates(hwloc_topology_t topology, const struct place *place, const char *key,
                    struct candidate *candidates, size_t count)
{
    hwloc_obj_t origin = NULL;
    const int result = topology ? topology_find_place(topology, place, &origin) : 0;

    if (result < 0)
        return result;
    for (struct candidate *each = candidates; each < candidates + count; each++) {
        hwloc_obj_t object = origin ? topology_find_device(topology, &each->device) : NULL;
        each->distance = topology_distance(topology, origin, object);
        each->lot = key ? draw_lot(key, each) : 0;
    }
    qsort(candidates, count, sizeof *candidates, best_first);

    uint32_t rank = 0;
    for (struct candidate *each = candidates; each < candidates + count; each++) {
        rank += each > candidates && first_difference(each - 1, each) < MERITS;
        each->choice = (struct peal_device_choice){.size = sizeof each->choice,
                                                   .port = each->port,
                                                   .numa_node = each->device.numa_node,
                                                   .rank = rank};
        memcpy(each->choice.name, each->device.name, sizeof each->choice.name);
    }
    for (size_t i = 0; i < count; i++)
        explain(candidates, count, i, origin ? place->what : NULL, key != NULL);
    return 0;
}
