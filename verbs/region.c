/* Allocates and registers memory, on the calling thread. */
#include "verbs/region.h"

#include <unistd.h>

#include "verbs/error.h"
#include "verbs/pages.h"
#include "verbs/random.h"

static uint32_t access_for(const struct domain *domain, uint32_t flags)
{
    const bool nic_atomics = flags & PEAL_REMOTE_ATOMIC && !(flags & PEAL_CPU_ATOMICS) && domain->has_atomics;

    return (flags & PEAL_READ_ONLY ? 0U : IBV_ACCESS_LOCAL_WRITE) |
           (flags & PEAL_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0U) |
           (flags & PEAL_REMOTE_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0U) |
           (nic_atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0U);
}

int registration_open(struct registration *registration, const struct domains *domains, void *address,
                      size_t length, uint32_t flags)
{
    *registration = (struct registration){0};
    for (uint32_t i = DOMAIN_SHM + 1; i < domains->count; i++) {
        const struct domain *domain = &domains->all[i];
        const int result =
            domain_register(domain, address, length, access_for(domain, flags), &registration->mrs[i]);
        if (result < 0) {
            registration_close(registration);
            return result;
        }
        registration->keys[i] = registration->mrs[i]->lkey;
    }
    return 0;
}

void registration_close(struct registration *registration)
{
    for (uint32_t i = 0; i < DOMAINS_MAX; i++)
        if (registration->mrs[i])
            ibv_dereg_mr(registration->mrs[i]);
    *registration = (struct registration){0};
}

size_t region_trailer_offset(uint64_t length)
{
    return round_up(length, page_bytes());
}

static int check_request(const void *address, size_t length, uint32_t flags)
{
    const uint32_t known = REMOTE_RIGHTS | PEAL_SHARED | PEAL_READ_ONLY | PEAL_CPU_ATOMICS;

    if (flags & ~known)
        return refuse(EINVAL, "unknown region flags %#x", flags & ~known);
    if (length == 0 || length > INT64_MAX / 2)
        return refuse(length ? ENOMEM : EINVAL, "a region cannot have %zu bytes", length);
    if (address && flags & PEAL_SHARED)
        return refuse(EINVAL, "only memory from peal_alloc() can be PEAL_SHARED");
    if (flags & PEAL_SHARED && !(flags & REMOTE_RIGHTS))
        return refuse(EINVAL, "a PEAL_SHARED region needs a remote right");
    if (flags & PEAL_READ_ONLY && (!address || flags & (PEAL_REMOTE_WRITE | PEAL_REMOTE_ATOMIC)))
        return refuse(EINVAL, "PEAL_READ_ONLY is for existing memory that peers do not write");
    return 0;
}

static int allocate(struct region *region, size_t length, uint32_t flags)
{
    void *address = NULL;

    if (flags & PEAL_SHARED) {
        region->mapped_bytes = region_trailer_offset(length) + page_bytes();
        region->memfd =
            pages_share(region->mapped_bytes, flags & (PEAL_REMOTE_WRITE | PEAL_REMOTE_ATOMIC), &address);
        region->address = address;
        return MIN(region->memfd, 0);
    }
    region->mapped_bytes = length;
    region->address = pages_alloc_for_user(length);
    return region->address ? 0 : -ENOMEM;
}

int region_open(struct region *region, const struct domains *domains, void *address, size_t length,
                uint32_t flags)
{
    int result = check_request(address, length, flags);

    region->address = address;
    region->registration = (struct registration){0};
    region->mapped_bytes = 0;
    region->memfd = -1;
    if (result == 0)
        result = address ? pages_prefault(address, length, !(flags & PEAL_READ_ONLY))
                         : allocate(region, length, flags);
    if (result == 0)
        result = registration_open(&region->registration, domains, region->address, length, flags);
    if (result < 0) {
        region_close(region);
        return result;
    }
    store_relaxed(&region->length, length);
    store_relaxed(&region->flags, flags);
    /* Pairs with the load in region_hold_if(). */
    if (flags & REMOTE_RIGHTS)
        store_release(&region->shm_key, random_u64() << 32 | id_index(load_relaxed(&region->slot.id)));
    return 0;
}

void region_retire(struct region *region)
{
    store_relaxed(&region->slot.live, 0);
    store_relaxed(&region->shm_key, 0);
}

void region_close(struct region *region)
{
    registration_close(&region->registration);
    if (region->memfd >= 0) {
        uint8_t *trailer = region->address + region->mapped_bytes - page_bytes();
        store_relaxed((_Atomic uint32_t *)(void *)trailer, 1);
        close(region->memfd);
    }
    if (region->mapped_bytes)
        pages_free(region->address, region->mapped_bytes);
    region->memfd = -1;
    region->mapped_bytes = 0;
}
