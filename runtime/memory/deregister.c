/*
 * Ends regions and grants, on the calling thread, without stopping a poller. See enum region_stage. The
 * thread sleeps on the poller set's `progress`, where each step that it waits for is announced.
 */
#include "runtime/memory/deregister.h"

#include <inttypes.h>
#include <stdlib.h>

#include "ring/base/cancel.h"
#include "ring/base/clock.h"
#include "verbs/base/error.h"

/* The longest wait for a flush or a reap, whatever the timeout: the queue may be the caller's own. */
#define QUEUE_WAIT_NS PEAL_SECOND

/* What the end of a region is waiting for. */
enum obstacle {
    OBSTACLE_NONE,
    OBSTACLE_FLUSH,
    OBSTACLE_REAP,
    OBSTACLE_POLLER,
};

int refuse_region(uint64_t id, bool is_grant)
{
    return refuse(ESTALE, "%s %#" PRIx64 " is %s, or is not this runtime's", is_grant ? "grant" : "region",
                  id, is_grant ? "revoked" : "deregistered");
}

/* Under the lock. */
static void count_retired(const struct poller_set *set, int change)
{
    for (uint32_t i = 0; i < set->poller_count; i++)
        atomic_fetch_add(&set->pollers[i].holds.retired, (uint32_t)change);
}

void region_give_slot_back(struct peal_runtime *runtime, struct region *region)
{
    runtime_lock(runtime);
    if (region->ending.stage >= REGION_RETIRED)
        count_retired(&runtime->set, -1);
    if (region->parent)
        region->parent->grant_count--;
    region->parent = NULL;
    region->ending = (struct region_ending){0};
    table_return(&runtime->set.regions, &region->slot);
    runtime_unlock(runtime);
}

/* Under the lock. */
static void retire(struct peal_runtime *runtime, struct region *region)
{
    region_retire(region);
    count_retired(&runtime->set, 1);

    const struct grace grace = grace_begin(&runtime->set);
    region->ending.stage = REGION_RETIRED;
    region->ending.sync = grace.sync;
    region->ending.since_ns = grace.began_ns;
}

/*
 * Under the lock. The poller makes no fence between taking entries and reading the flag, so it can miss a
 * flag that has just been set, by this thread or another. await_end() looks once more for that case, as it
 * does for a grace period.
 */
static void await_pair(struct region_ending *ending, struct ring_pair *pair)
{
    if (!atomic_exchange(&pair->is_awaited, true))
        pair->awaited_ns = clock_now_ns();
    ending->since_ns = pair->awaited_ns;
}

/*
 * Under the lock, after a look at the rings or the holds. The operations of a channel that is between pollers
 * are in neither. Pairs with REGION BITS in pollers/move/hand_over.c.
 */
static enum obstacle look_at_moves(const struct peal_runtime *runtime, uint32_t index)
{
    list_for_each_of (const struct move, move, &runtime->hand_overs, node) {
        if (!(atomic_load(&move->region_bits) & region_bit(index)))
            continue;

        const struct ring_pair *pair = untaken_find(move->from, HANDLE_CHANNEL_WITH_RECEIVES, move->id);
        return pair && !ring_pair_has_untaken(pair) ? OBSTACLE_FLUSH : OBSTACLE_POLLER;
    }
    return OBSTACLE_NONE;
}

/* Under the lock. Retires a closed region, unless a submit ring holds an operation on it. */
static enum obstacle try_to_retire(struct peal_runtime *runtime, struct region *region)
{
    const uint64_t id = load_relaxed(&region->slot.id);

    for (uint32_t i = 0; i < runtime->set.poller_count; i++) {
        const struct poller *poller = &runtime->set.pollers[i];
        struct ring_pair *pair = untaken_find(poller, HANDLE_REGION, id);
        if (!pair)
            continue;
        await_pair(&region->ending, pair);
        /* The operation is unflushed if it is still there once the poller has taken all that was flushed. */
        return ring_pair_has_untaken(pair) || untaken_find(poller, HANDLE_REGION, id) != pair
                   ? OBSTACLE_POLLER
                   : OBSTACLE_FLUSH;
    }

    const enum obstacle obstacle = look_at_moves(runtime, id_index(id));
    if (obstacle == OBSTACLE_NONE)
        retire(runtime, region);
    return obstacle;
}

static bool is_held(const struct poller_set *set, uint32_t index)
{
    /* Pairs with DROP in region.h. */
    for (uint32_t i = 0; i < set->poller_count; i++)
        if (load_acquire(&set->pollers[i].holds.counts[index]) > 0)
            return true;
    return false;
}

/* For the thread that has claimed the region, which alone changes its `ending`. */
static enum obstacle advance(struct peal_runtime *runtime, struct region *region)
{
    struct region_ending *ending = &region->ending;

    runtime_lock(runtime);
    const enum obstacle obstacle = region->describers > 0           ? OBSTACLE_POLLER
                                   : ending->stage == REGION_CLOSED ? try_to_retire(runtime, region)
                                                                    : OBSTACLE_NONE;
    runtime_unlock(runtime);
    if (obstacle != OBSTACLE_NONE)
        return obstacle;
    if (ending->stage == REGION_RETIRED) {
        if (!grace_is_over(&runtime->set, &runtime->lock, (struct grace){ending->sync, ending->since_ns},
                           GRACE_SEEN))
            return OBSTACLE_POLLER;
        runtime_lock(runtime);
        ending->stage = REGION_SEEN;
        runtime_unlock(runtime);
    }

    const uint32_t index = id_index(load_relaxed(&region->slot.id));
    runtime_lock(runtime);
    const enum obstacle last =
        is_held(&runtime->set, index) ? OBSTACLE_POLLER : look_at_moves(runtime, index);
    runtime_unlock(runtime);
    return last;
}

/* Whether a channel with operations on the region cannot finish its move until some queue has reaped. */
static bool awaits_reap(struct peal_runtime *runtime, const struct region *region)
{
    uint32_t bits = 0;

    runtime_lock(runtime);
    list_for_each_of (const struct move, move, &runtime->hand_overs, node)
        bits |= load_relaxed(&move->bits_awaiting_reap);
    runtime_unlock(runtime);
    return bits & region_bit(id_index(load_relaxed(&region->slot.id)));
}

static int claim(struct peal_runtime *runtime, struct region *region, uint64_t id, bool is_grant)
{
    int result = 0;

    runtime_lock(runtime);
    const bool exists = load_relaxed(&region->slot.id) == id && (region->parent != NULL) == is_grant;
    if (exists && slot_is_open(&region->slot, id) && region->grant_count == 0) {
        store_relaxed(&region->slot.open, 0);
        region->ending.stage = REGION_CLOSED;
    }
    if (exists && region->grant_count > 0)
        result = refuse(EBUSY, "the region has %u grants or prefetches; revoke the grants first",
                        region->grant_count);
    else if (!exists || region->ending.stage == REGION_IN_USE)
        result = refuse_region(id, is_grant);
    else if (region->ending.claimed)
        result = refuse(EBUSY, "another thread is deregistering this region");
    else
        region->ending.claimed = true;
    runtime_unlock(runtime);
    return result;
}

static int await_end(struct peal_runtime *runtime, struct region *region, int64_t timeout_ns)
{
    const int64_t start_ns = clock_now_ns();
    const int64_t deadline_ns = deadline_from(start_ns, timeout_ns);

    poller_set_step_mine(&runtime->set, NULL);
    for (;;) {
        const uint32_t seen = event_count_read(&runtime->set.progress);
        const int64_t now_ns = clock_now_ns();
        const enum obstacle found = advance(runtime, region);
        const enum obstacle obstacle =
            found == OBSTACLE_POLLER && awaits_reap(runtime, region) ? OBSTACLE_REAP : found;
        const bool is_late = now_ns >= deadline_ns;

        if (obstacle == OBSTACLE_NONE)
            return 0;
        if (obstacle != OBSTACLE_POLLER && (is_late || now_ns - start_ns >= QUEUE_WAIT_NS))
            return refuse(is_late ? ETIME : EBUSY, "%s, and call again",
                          obstacle == OBSTACLE_FLUSH
                              ? "an operation on the region has not been flushed; flush its queue"
                              : "a moving channel that may use the region waits for room in a completion "
                                "ring; reap its queue");
        if (is_late)
            return refuse(ETIME,
                          "operations or open windows still use the region, or a direct poller that has some "
                          "is not being stepped; call again");

        const int64_t answer_ns = region->ending.since_ns + GRACE_ANSWER_NS;
        const int64_t look_ns = now_ns < answer_ns            ? answer_ns
                                : obstacle != OBSTACLE_POLLER ? start_ns + QUEUE_WAIT_NS
                                                              : NEVER;
        runtime_await_progress(runtime, seen, MIN(look_ns, deadline_ns));
    }
}

static int end_region(struct peal_runtime *runtime, uint64_t id, bool is_grant, int64_t timeout_ns)
{
    int result = runtime_check_may_block(runtime);

    if (result < 0)
        return result;

    struct region *region = region_at(&runtime->set.regions, id);
    if ((result = claim(runtime, region, id, is_grant)) < 0)
        return result;
    if ((result = await_end(runtime, region, timeout_ns)) < 0 || (result = region_deregister(region)) < 0) {
        runtime_lock(runtime);
        region->ending.claimed = false;
        runtime_unlock(runtime);
        return result;
    }
    region_close(region, &runtime->set.domains);
    region_give_slot_back(runtime, region);
    return 0;
}

int peal_deregister(struct peal_runtime *runtime, struct peal_region region, int64_t timeout_ns)
{
    PUT_OFF_CANCELLATION();
    return end_region(runtime, region.id, false, timeout_ns);
}

int peal_revoke(struct peal_runtime *runtime, struct peal_grant grant, int64_t timeout_ns)
{
    PUT_OFF_CANCELLATION();
    return end_region(runtime, grant.id, true, timeout_ns);
}

static void close_all(struct peal_runtime *runtime, bool grants)
{
    for (uint32_t index = 1; index < runtime->set.regions.used; index++) {
        struct region *region = region_at(&runtime->set.regions, index);
        if ((region->parent != NULL) != grants)
            continue;
        if (load_relaxed(&region->slot.open) || region->ending.stage != REGION_IN_USE)
            region_close(region, &runtime->set.domains);
        free((void *)load_relaxed(&region->ends));
    }
}

void regions_free_all(struct peal_runtime *runtime)
{
    close_all(runtime, true);
    close_all(runtime, false);
}
