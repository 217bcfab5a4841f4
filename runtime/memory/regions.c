/* Makes and describes regions and grants, on the calling thread. No lock is held while a device registers. */
#include <string.h>

#include "pollers/queue/checks.h"
#include "ring/base/cancel.h"
#include "runtime/memory/deregister.h"

_Static_assert(PEAL_EXTENTS_MAX == EXTENTS_MAX, "one limit");

/* `parent` has counted this grant already, and is given it back on failure. */
static int add_region(struct peal_runtime *runtime, struct region_plan plan, struct region *parent,
                      struct region **added)
{
    runtime_lock(runtime);
    struct region *region = *added = table_take(&runtime->set.regions);
    if (region)
        region->parent = parent;
    else if (parent)
        parent->grant_count--;
    runtime_unlock(runtime);
    if (!region)
        return refuse(ENOSPC, "this runtime has its %u regions; raise max_regions",
                      runtime->config.max_regions);

    const int result = region_open(region, &runtime->set.domains, plan);
    if (result < 0)
        region_give_slot_back(runtime, region);
    return result;
}

static int read_extents(const struct peal_region_options *options, struct range ranges[EXTENTS_MAX])
{
    if (options->reserved || (options->file_fd && (options->allocate || options->extents)))
        return refuse(EINVAL, "a region with a file_fd takes neither extents nor bytes to allocate, and its "
                              "reserved field must be zero");
    if (options->extent_count == 0 && !options->extents) {
        ranges[0] = range_of(NULL, options->allocate);
        return 1;
    }
    if (options->allocate || !options->extents || options->extent_count - 1 >= EXTENTS_MAX)
        return refuse(EINVAL,
                      "a region takes 1 to %d extents or else bytes to allocate, and extent_count is %u",
                      EXTENTS_MAX, options->extent_count);
    for (uint32_t i = 0; i < options->extent_count; i++) {
        const struct peal_extent *extent = &options->extents[i];
        const bool is_dmabuf = !extent->address && !(options->flags & PEAL_IMPLICIT);
        if (extent->reserved || (is_dmabuf ? extent->dmabuf_fd < 0 : extent->dmabuf_offset != 0))
            return refuse(EINVAL,
                          "extent %u must have an address or else a dmabuf, and its reserved field zero", i);
        ranges[i] = is_dmabuf ? region_dmabuf_range(extent->dmabuf_fd, extent->dmabuf_offset, extent->length)
                              : range_of(extent->address, extent->length);
    }
    return (int)options->extent_count;
}

static int open_region(struct peal_runtime *runtime, const struct peal_region_options *options,
                       void **address, struct peal_region *handle)
{
    struct range ranges[EXTENTS_MAX];
    struct region *region = NULL;
    int result =
        handle ? runtime_check_may_block(runtime) : refuse(EINVAL, "the place for the region is NULL");

    if (result < 0 || (result = read_extents(options, ranges)) < 0)
        return result;

    KEEP_DOMAINS(runtime);
    const uint32_t open = open_domains(&runtime->set.domains);
    if (options->domains & ~open)
        return refuse(EINVAL, "domains is %#x, and those that this runtime has open are %#x",
                      options->domains, open & ~(1U << DOMAIN_SHM));
    if (options->flags & PEAL_GPU_MEMORY && !(runtime->config.flags & PEAL_GPU_DIRECT))
        return refuse(EINVAL, "PEAL_GPU_MEMORY needs a runtime that was opened with PEAL_GPU_DIRECT");

    const struct region_plan plan = {.flags = options->flags,
                                     .nics = options->domains ? options->domains & ~(1U << DOMAIN_SHM)
                                                              : load_relaxed(&runtime->configured_nics),
                                     .ranges = ranges,
                                     .range_count = (uint32_t)result,
                                     .allocates = !options->extents && !options->file_fd,
                                     .file_fd = options->file_fd};
    if ((result = add_region(runtime, plan, NULL, &region)) < 0)
        return result;
    if (address)
        *address = region->mapping;
    handle->id = load_relaxed(&region->slot.id);
    slot_publish(&region->slot);
    return 0;
}

int peal_region_open(struct peal_runtime *runtime, const struct peal_region_options *given,
                     struct peal_region *handle)
{
    PUT_OFF_CANCELLATION();
    struct peal_region_options options;
    const int result = sized_read(&options, sizeof options, given, "peal_region_options");

    return result < 0 ? result : open_region(runtime, &options, NULL, handle);
}

int peal_alloc(struct peal_runtime *runtime, size_t length, uint32_t flags, void **address,
               struct peal_region *handle)
{
    PUT_OFF_CANCELLATION();
    if (!address)
        return refuse(EINVAL, "the place for the address is NULL");
    return open_region(runtime, PEAL_REGION_OPTIONS(.flags = flags, .allocate = length), address, handle);
}

int peal_register(struct peal_runtime *runtime, void *address, size_t length, uint32_t flags,
                  struct peal_region *handle)
{
    PUT_OFF_CANCELLATION();
    const struct peal_extent extent = {.address = address, .length = length};

    if (!address && !(flags & PEAL_IMPLICIT))
        return refuse(EINVAL, "the memory to register is NULL");
    return open_region(runtime, PEAL_REGION_OPTIONS(.flags = flags, .extents = &extent, .extent_count = 1),
                       NULL, handle);
}

/* Takes the lock if it succeeds. */
static int lock_region(struct peal_runtime *runtime, struct peal_region handle, struct region **region)
{
    const int result = runtime_check(runtime);

    if (result < 0)
        return result;
    *region = region_at(&runtime->set.regions, handle.id);
    runtime_lock(runtime);
    if (slot_is_open(&(*region)->slot, handle.id) && !(*region)->parent)
        return 0;
    runtime_unlock(runtime);
    return refuse_region(handle.id, false);
}

int peal_region_info(struct peal_runtime *runtime, struct peal_region handle, struct peal_region_info *given)
{
    PUT_OFF_CANCELLATION();
    struct region *region = NULL;
    struct plain_keys keys = {0};
    int result = lock_region(runtime, handle, &region);

    if (result < 0)
        return result;
    region->describers++;
    runtime_unlock(runtime);

    struct peal_region_info info = {.flags = load_relaxed(&region->flags),
                                    .address = (void *)region->extents->range.address,
                                    .length = load_relaxed(&region->length),
                                    .domains = region->domains,
                                    .extent_count = load_relaxed(&region->extent_count)};
    /* The first write checks the size, so that a bad one registers nothing. */
    result = sized_write(given, &info, sizeof info, "peal_region_info");
    if (result == 0 && given->size > offsetof(struct peal_region_info, lkey))
        result = region_plain_keys(region, &runtime->set.domains, &keys);
    if (result == 0) {
        info.lkey = keys.lkey;
        info.rkey = keys.rkey;
        info.keyed_length = keys.length;
        result = sized_write(given, &info, sizeof info, "peal_region_info");
    }
    runtime_lock(runtime);
    if (--region->describers == 0 && region->ending.claimed)
        event_count_announce(&runtime->set.progress);
    runtime_unlock(runtime);
    return result;
}

static int encode(const struct peal_runtime *runtime, const struct region *region, void *buffer,
                  size_t capacity)
{
    struct descriptor descriptor = {runtime->id, load_relaxed(&region->flags), region->domains,
                                    load_relaxed(&region->shm_key),
                                    .extent_count = load_relaxed(&region->extent_count)};

    if (!(descriptor.flags & REMOTE_RIGHTS))
        return refuse(EACCES, "the region has no remote rights: register it with PEAL_REMOTE_READ, _WRITE or "
                              "_ATOMIC, or use peal_grant()");
    if (region->trailer_fd >= 0)
        descriptor.flags |= DESCRIPTOR_TRAILER_APART;
    if (descriptor.flags & PEAL_SHARED && !region->trailer)
        descriptor.flags |= region->memfd >= 0 ? DESCRIPTOR_MAPPED_TO_READ : DESCRIPTOR_UNMAPPED;
    if (region->atomic_nics)
        descriptor.without_atomics = region->domains & ~region->atomic_nics & ~(1U << DOMAIN_SHM);
    for (uint32_t i = 0; i < descriptor.extent_count; i++) {
        const struct extent *extent = &region->extents[i];
        descriptor.extents[i].address = range_iova(&extent->range);
        descriptor.extents[i].length = extent->range.length;
        for (uint32_t domain = 0; domain < DOMAINS_MAX; domain++)
            if (extent->registration.mrs[domain])
                descriptor.extents[i].keys[domain] = extent->registration.mrs[domain]->rkey;
        /* The extents stay listed, for shm peers. Others join them again: see descriptor_join_extents(). */
        if (region->indirect) {
            descriptor.extents[i].address = range_iova(&region->extents->range) + extent->start;
            memcpy(descriptor.extents[i].keys, region->indirect->keys, sizeof region->indirect->keys);
        }
    }
    return descriptor_encode(&descriptor, buffer, capacity);
}

int peal_export(struct peal_runtime *runtime, struct peal_region handle, void *buffer, size_t capacity)
{
    PUT_OFF_CANCELLATION();
    struct region *region = NULL;
    int result = lock_region(runtime, handle, &region);

    if (result < 0)
        return result;
    result = encode(runtime, region, buffer, capacity);
    runtime_unlock(runtime);
    return result;
}

/* Keeps a slice's region from ending, until `grant_count` is lowered again. */
static int pin_slice(struct peal_runtime *runtime, struct peal_slice slice, struct region **region)
{
    int result = runtime_check_may_block(runtime);

    if (result < 0 || (result = lock_region(runtime, slice.region, region)) < 0)
        return result;

    const uint64_t length = load_relaxed(&(*region)->length);
    if (range_fits(slice.offset, slice.length, length))
        (*region)->grant_count++;
    else
        result = refuse_range("the region", slice.offset, slice.length, length);
    runtime_unlock(runtime);
    return result;
}

int peal_prefetch(struct peal_runtime *runtime, struct peal_slice slice)
{
    PUT_OFF_CANCELLATION();
    struct region *region = NULL;
    int result = pin_slice(runtime, slice, &region);

    if (result < 0)
        return result;
    if (load_relaxed(&region->flags) & (PEAL_ON_DEMAND | PEAL_IMPLICIT))
        result = region_prefetch(region, &runtime->set.domains, slice.offset, slice.length);
    else
        result = refuse(
            EINVAL, "only a PEAL_ON_DEMAND or PEAL_IMPLICIT region can be prefetched; this one is pinned");
    runtime_lock(runtime);
    region->grant_count--;
    runtime_unlock(runtime);
    return result;
}

int peal_grant(struct peal_runtime *runtime, struct peal_slice slice, uint32_t rights, void *descriptor,
               size_t capacity, struct peal_grant *handle)
{
    PUT_OFF_CANCELLATION();
    struct range ranges[EXTENTS_MAX];
    struct region *parent = NULL;
    struct region *grant = NULL;

    if (!handle || !descriptor)
        return refuse(EINVAL, "the place for the grant or for its descriptor is NULL");
    if (!rights || rights & ~(uint32_t)REMOTE_RIGHTS || slice.length == 0)
        return refuse(EINVAL,
                      "a grant needs at least one byte, and rights of PEAL_REMOTE_READ, _WRITE and _ATOMIC");

    int result = pin_slice(runtime, slice, &parent);
    if (result < 0)
        return result;

    const uint32_t count = region_cut(parent, slice.offset, slice.length, ranges);
    if ((result = add_region(runtime, region_grant_plan(parent, rights, ranges, count), parent, &grant)) < 0)
        return result;
    /* Nobody has its keys yet, so it can simply be closed. */
    if ((result = encode(runtime, grant, descriptor, capacity)) < 0) {
        region_retire(grant);
        region_close(grant, &runtime->set.domains);
        region_give_slot_back(runtime, grant);
        return result;
    }
    handle->id = load_relaxed(&grant->slot.id);
    slot_publish(&grant->slot);
    return result;
}
