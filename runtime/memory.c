/* Registers, describes and deregisters regions, on the calling thread. */
#include <inttypes.h>
#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "pollers/clock.h"
#include "pollers/roster.h"
#include "runtime/runtime.h"
#include "verbs/error.h"

enum {
    /* How long a poller has to answer before it is taken to be busy elsewhere, and is interrupted instead. */
    ANSWER_NS = 1000000,
};

static int refuse_unknown(struct peal_region handle)
{
    return refuse(ESTALE, "region %#" PRIx64 " is deregistered, or is not this runtime's", handle.id);
}

static bool has_nic_atomics(const struct domains *domains)
{
    for (uint32_t i = DOMAIN_SHM + 1; i < domains->count; i++)
        if (domains->all[i].has_atomics)
            return true;
    return false;
}

static void give_slot_back(struct peal_runtime *runtime, struct region *region)
{
    runtime_lock(runtime);
    region->ending = (struct region_ending){0};
    table_return(&runtime->crew.regions, &region->slot);
    runtime_unlock(runtime);
}

static int add_region(struct peal_runtime *runtime, void **address, size_t length, uint32_t flags,
                      struct peal_region *handle)
{
    int result =
        handle ? runtime_check_may_block(runtime) : refuse(EINVAL, "the place for the region is NULL");

    if (result < 0)
        return result;
    if (flags & PEAL_REMOTE_ATOMIC && !has_nic_atomics(&runtime->crew.domains))
        flags |= PEAL_CPU_ATOMICS;
    runtime_lock(runtime);
    struct region *region = table_take(&runtime->crew.regions);
    runtime_unlock(runtime);
    if (!region)
        return refuse(ENOSPC, "this runtime has its %u regions; raise max_regions",
                      runtime->config.max_regions);

    result = region_open(region, &runtime->crew.domains, *address, length, flags);
    if (result < 0) {
        give_slot_back(runtime, region);
        return result;
    }
    *address = region->address;
    handle->id = load_relaxed(&region->slot.id);
    slot_publish(&region->slot);
    return 0;
}

int peal_alloc(struct peal_runtime *runtime, size_t length, uint32_t flags, void **address,
               struct peal_region *handle)
{
    void *allocated = NULL;
    const int result = address ? add_region(runtime, &allocated, length, flags, handle)
                               : refuse(EINVAL, "the place for the address is NULL");

    if (result == 0)
        *address = allocated;
    return result;
}

int peal_register(struct peal_runtime *runtime, void *address, size_t length, uint32_t flags,
                  struct peal_region *handle)
{
    return address ? add_region(runtime, &address, length, flags, handle)
                   : refuse(EINVAL, "the memory to register is NULL");
}

/* Deregistering. The stages are those of enum region_stage, and all but the pauses run under the lock. */

static void begin_stage(struct peal_runtime *runtime, struct region *region, enum region_stage stage)
{
    region->ending.stage = stage;
    region->ending.since_ns = clock_now_ns();
    /* Every poller is asked every time, so the number is the same for all. */
    for (uint32_t i = 0; i < runtime->crew.poller_count; i++)
        region->ending.sync = poller_ask_sync(&runtime->crew.pollers[i]);
}

/* A direct poller may not be stepped for long, so it is waited for only if a ring could hold something for
 * it. */
static bool may_have_flushed_work(const struct poller *poller)
{
    const struct roster *roster = load_relaxed(&poller->roster);

    for (uint32_t i = 0; roster && i < roster->count; i++)
        if (ring_was_used(roster->ports[i]->submit_reader.ring, roster->ports[i]->submit_reader.mask))
            return true;
    return false;
}

static bool all_answered(const struct peal_runtime *runtime, const struct region *region)
{
    for (uint32_t i = 0; i < runtime->crew.poller_count; i++) {
        const struct poller *poller = &runtime->crew.pollers[i];
        /* A direct poller changes hands under the lock, so its next thread will have seen all that we did. */
        const bool is_vacant = i >= runtime->crew.first_direct && !load_relaxed(&poller->owner);
        const bool matters = region->ending.stage == REGION_CLOSED ? may_have_flushed_work(poller)
                                                                   : !is_vacant && !poller_is_mine(poller);
        /* Pairs with SYNC in poller.c. */
        if (matters && load_acquire(&poller->syncs_done) < region->ending.sync)
            return false;
    }
    return true;
}

/* Orders the memory accesses of every running thread of the process against ours. See HOLD in region.h. */
static bool interrupt_everyone(void)
{
    return syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0 &&
           syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) == 0;
}

static bool is_held(const struct crew *crew, uint32_t index)
{
    /* Pairs with DROP in region.h. */
    for (uint32_t i = 0; i < crew->poller_count; i++)
        if (load_acquire(&crew->pollers[i].holds.counts[index]) > 0)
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
        ending->stage == REGION_SEEN && !is_held(&runtime->crew, id_index(load_relaxed(&region->slot.id)));
    runtime_unlock(runtime);
    return done;
}

static int claim(struct peal_runtime *runtime, struct region *region, struct peal_region handle)
{
    int result = 0;

    runtime_lock(runtime);
    if (slot_is_open(&region->slot, handle.id)) {
        store_relaxed(&region->slot.open, 0);
        begin_stage(runtime, region, REGION_CLOSED);
    }
    if (load_relaxed(&region->slot.id) != handle.id || region->ending.stage == REGION_IN_USE)
        result = refuse_unknown(handle);
    else if (region->ending.claimed)
        result = refuse(EBUSY, "another thread is deregistering this region");
    else
        region->ending.claimed = true;
    runtime_unlock(runtime);
    return result;
}

int peal_deregister(struct peal_runtime *runtime, struct peal_region handle, int64_t timeout_ns)
{
    int result = runtime_check_may_block(runtime);

    if (result < 0)
        return result;

    struct region *region = region_at(&runtime->crew.regions, handle.id);
    if ((result = claim(runtime, region, handle)) < 0)
        return result;

    const int64_t start_ns = clock_now_ns();
    crew_step_mine(&runtime->crew, NULL);
    while (!advance(runtime, region)) {
        const int64_t now_ns = clock_now_ns();
        if (now_ns >= deadline_from(start_ns, timeout_ns)) {
            runtime_lock(runtime);
            region->ending.claimed = false;
            runtime_unlock(runtime);
            return refuse(EBUSY, "operations still use the region, or a direct poller that may have some is "
                                 "not being stepped; call again");
        }
        runtime_pause(runtime, now_ns - start_ns);
    }
    region_close(region);
    give_slot_back(runtime, region);
    return 0;
}

void regions_free_all(struct peal_runtime *runtime)
{
    for (uint32_t index = 1; index < runtime->crew.regions.used; index++) {
        struct region *region = region_at(&runtime->crew.regions, index);
        if (load_relaxed(&region->slot.open) || region->ending.stage != REGION_IN_USE)
            region_close(region);
    }
}

static int describe(struct peal_runtime *runtime, struct peal_region handle, struct descriptor *descriptor,
                    struct peal_region_info *info)
{
    const int result = runtime_check(runtime);

    if (result < 0)
        return result;

    const struct region *region = region_at(&runtime->crew.regions, handle.id);
    const uint32_t domain = runtime_default_domain(runtime)->index;
    runtime_lock(runtime);
    const bool open = slot_is_open(&region->slot, handle.id);
    if (open) {
        *descriptor = (struct descriptor){runtime->id,
                                          (uintptr_t)region->address,
                                          load_relaxed(&region->length),
                                          load_relaxed(&region->flags),
                                          load_relaxed(&region->shm_key),
                                          .key_count = runtime->crew.domains.count};
        for (uint32_t i = DOMAIN_SHM + 1; i < descriptor->key_count; i++)
            descriptor->keys[i] = region->registration.mrs[i]->rkey;
        *info = (struct peal_region_info){.flags = descriptor->flags,
                                          .address = region->address,
                                          .length = descriptor->length,
                                          .lkey = region->registration.keys[domain],
                                          .rkey = descriptor->keys[domain]};
    }
    runtime_unlock(runtime);
    return open ? 0 : refuse_unknown(handle);
}

int peal_region_info(struct peal_runtime *runtime, struct peal_region handle, struct peal_region_info *given)
{
    struct descriptor descriptor;
    struct peal_region_info info;
    const int result = describe(runtime, handle, &descriptor, &info);

    return result < 0 ? result : sized_write(given, &info, sizeof info, "peal_region_info");
}

int peal_export(struct peal_runtime *runtime, struct peal_region handle, void *buffer, size_t capacity)
{
    struct descriptor descriptor;
    struct peal_region_info info;
    const int result = describe(runtime, handle, &descriptor, &info);

    if (result < 0)
        return result;
    if (!(descriptor.flags & REMOTE_RIGHTS))
        return refuse(
            EACCES, "the region has no remote rights: register it with PEAL_REMOTE_READ, _WRITE or _ATOMIC");
    return descriptor_encode(&descriptor, buffer, capacity);
}
