/*
 * Ends regions and grants, on the calling thread, without stopping a poller. The stages are those of enum
 * region_stage, and all but the pauses run under the lock.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "pollers/poller/queue_table.h"
#include "ring/base/cancel.h"
#include "ring/base/clock.h"
#include "runtime/control/state.h"
#include "verbs/base/error.h"
#include "verbs/base/thread.h"

enum {
    /* How long a poller has to answer before it is taken to be busy elsewhere, and is interrupted instead. */
    ANSWER_NS = 1000000,
};

int refuse_region(uint64_t id, bool is_grant)
{
    return refuse(ESTALE, "%s %#" PRIx64 " is %s, or is not this runtime's", is_grant ? "grant" : "region",
                  id, is_grant ? "revoked" : "deregistered");
}

void region_give_slot_back(struct peal_runtime *runtime, struct region *region)
{
    runtime_lock(runtime);
    if (region->parent)
        region->parent->grant_count--;
    region->parent = NULL;
    region->ending = (struct region_ending){0};
    table_return(&runtime->set.regions, &region->slot);
    runtime_unlock(runtime);
}

static void begin_stage(struct peal_runtime *runtime, struct region *region, enum region_stage stage)
{
    region->ending.stage = stage;
    region->ending.since_ns = clock_now_ns();
    /* Every poller is asked every time, so the number is the same for all. */
    for (uint32_t i = 0; i < runtime->set.poller_count; i++)
        region->ending.sync = poller_ask_sync(&runtime->set.pollers[i]);
}

/* A direct poller may not be stepped for long, so it is waited for only if a ring holds something for it. */
static bool may_have_flushed_work(const struct poller *poller)
{
    const struct queue_table *queue_table = load_relaxed(&poller->queue_table);

    for (uint32_t i = 0; queue_table && i < queue_table->count; i++)
        if (ring_pair_has_untaken(queue_table->pairs[i]))
            return true;
    return false;
}

static bool all_answered(const struct peal_runtime *runtime, const struct region *region)
{
    for (uint32_t i = 0; i < runtime->set.poller_count; i++) {
        const struct poller *poller = &runtime->set.pollers[i];
        /* A direct poller changes hands under the lock, so its next thread will have seen all that we did. */
        const bool is_vacant = i >= runtime->set.first_direct && !load_relaxed(&poller->owner);
        const bool matters = region->ending.stage == REGION_CLOSED ? may_have_flushed_work(poller)
                                                                   : !is_vacant && !poller_is_mine(poller);
        /* Pairs with SYNC in poller.c. */
        if (matters && load_acquire(&poller->syncs_done) < region->ending.sync)
            return false;
    }
    return true;
}

static bool is_held(const struct poller_set *set, uint32_t index)
{
    /* Pairs with DROP in region.h. */
    for (uint32_t i = 0; i < set->poller_count; i++)
        if (load_acquire(&set->pollers[i].holds.counts[index]) > 0)
            return true;
    return false;
}

static bool advance(struct peal_runtime *runtime, struct region *region)
{
    struct region_ending *ending = &region->ending;

    runtime_lock(runtime);
    if (ending->stage == REGION_CLOSED && all_answered(runtime, region)) {
        region_retire(region);
        begin_stage(runtime, region, REGION_RETIRED);
    }
    if (ending->stage == REGION_RETIRED &&
        (all_answered(runtime, region) ||
         (clock_now_ns() - ending->since_ns > ANSWER_NS && interrupt_everyone())))
        ending->stage = REGION_SEEN;
    const bool done =
        ending->stage == REGION_SEEN && !is_held(&runtime->set, id_index(load_relaxed(&region->slot.id)));
    runtime_unlock(runtime);
    return done;
}

static int claim(struct peal_runtime *runtime, struct region *region, uint64_t id, bool is_grant)
{
    int result = 0;

    runtime_lock(runtime);
    const bool exists = load_relaxed(&region->slot.id) == id && (region->parent != NULL) == is_grant;
    if (exists && slot_is_open(&region->slot, id) && region->grant_count == 0) {
        store_relaxed(&region->slot.open, 0);
        /* Nothing is ever submitted on a grant. */
        if (is_grant)
            region_retire(region);
        begin_stage(runtime, region, is_grant ? REGION_RETIRED : REGION_CLOSED);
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

static int end_region(struct peal_runtime *runtime, uint64_t id, bool is_grant, int64_t timeout_ns)
{
    int result = runtime_check_may_block(runtime);

    if (result < 0)
        return result;

    struct region *region = region_at(&runtime->set.regions, id);
    if ((result = claim(runtime, region, id, is_grant)) < 0)
        return result;

    const int64_t start_ns = clock_now_ns();
    poller_set_step_mine(&runtime->set, NULL);
    while (!advance(runtime, region)) {
        const int64_t now_ns = clock_now_ns();
        if (now_ns >= deadline_from(start_ns, timeout_ns)) {
            runtime_lock(runtime);
            region->ending.claimed = false;
            runtime_unlock(runtime);
            return refuse(ETIME, "operations still use the region, or a direct poller that may have some is "
                                 "not being stepped; call again");
        }
        runtime_pause(runtime, now_ns - start_ns);
    }
    region_close(region);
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

void regions_free_all(struct peal_runtime *runtime)
{
    for (uint32_t index = 1; index < runtime->set.regions.used; index++) {
        struct region *region = region_at(&runtime->set.regions, index);
        if (load_relaxed(&region->slot.open) || region->ending.stage != REGION_IN_USE)
            region_close(region);
        free((void *)load_relaxed(&region->ends));
    }
}
