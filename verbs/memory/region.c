/* Checks, allocates and registers regions, on the calling thread. */
#include "verbs/memory/region.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "verbs/base/error.h"
#include "verbs/device/loss.h"
#include "verbs/os/pages.h"
#include "verbs/os/random.h"

/* A dmabuf has no address, so it is given this one plus its offset. */
#define DMABUF_BASE (UINT64_C(1) << 40)

enum {
    KNOWN_FLAGS = 2 * PEAL_WINDOWS - 1,
    NOT_PINNED = PEAL_ON_DEMAND | PEAL_IMPLICIT,
    NIC_FEATURES = NOT_PINNED | PEAL_RELAXED_ORDERING | PEAL_GPU_MEMORY,
};

size_t region_trailer_offset(uint64_t length)
{
    return round_up(length, page_bytes());
}

_Atomic uint32_t *region_trailer(const struct region *region)
{
    return (region->parent ? region->parent : region)->trailer;
}

struct range region_dmabuf_range(int fd, uint64_t offset, uint64_t length)
{
    return (struct range){
        .address = DMABUF_BASE + offset, .length = length, .dmabuf_fd = fd, .dmabuf_offset = offset};
}

static bool has_dmabuf(const struct region_plan *plan)
{
    for (uint32_t i = 0; i < plan->range_count; i++)
        if (plan->ranges[i].dmabuf_fd >= 0)
            return true;
    return false;
}

static int check_flags(const struct region_plan *plan)
{
    const uint32_t flags = plan->flags;

    if (flags & ~(uint32_t)KNOWN_FLAGS)
        return refuse(EINVAL, "unknown region flags %#x", flags & ~(uint32_t)KNOWN_FLAGS);
    if (flags & PEAL_SHARED && !plan->allocates && !plan->file_fd)
        return refuse(EINVAL, "only memory from peal_alloc(), or a file_fd, can be PEAL_SHARED");
    if (plan->file_fd && (!(flags & PEAL_SHARED) || flags & (NOT_PINNED | PEAL_GPU_MEMORY)))
        return refuse(EINVAL, "a file_fd needs PEAL_SHARED, and is neither paged on demand nor a GPU's");
    if (flags & PEAL_SHARED && !(flags & REMOTE_RIGHTS))
        return refuse(EINVAL, "a PEAL_SHARED region needs a remote right");
    if (flags & PEAL_READ_ONLY && (plan->allocates || flags & (PEAL_REMOTE_WRITE | PEAL_REMOTE_ATOMIC)))
        return refuse(EINVAL, "PEAL_READ_ONLY is for existing memory that peers do not write");
    if (flags & PEAL_GPU_MEMORY && (plan->allocates || flags & NOT_PINNED))
        return refuse(EINVAL, "PEAL_GPU_MEMORY is for existing memory, and cannot be paged on demand");
    if (flags & PEAL_WINDOWS && (flags & PEAL_READ_ONLY || has_dmabuf(plan)))
        return refuse(EINVAL, "Linux binds no window to PEAL_READ_ONLY memory or a dmabuf; use peal_grant()");
    if (flags & NOT_PINNED && has_dmabuf(plan))
        return refuse(EINVAL, "a dmabuf cannot be PEAL_ON_DEMAND");
    if (flags & PEAL_IMPLICIT &&
        (plan->allocates || plan->range_count != 1 || plan->ranges->address || plan->ranges->length))
        return refuse(EINVAL, "PEAL_IMPLICIT is for peal_register() with a NULL address and a length of 0");
    if (!(flags & PEAL_EXPOSE_ADDRESS_SPACE) != !(flags & PEAL_IMPLICIT && flags & REMOTE_RIGHTS))
        return refuse(EINVAL, "remote rights with PEAL_IMPLICIT open the whole address space to peers; that, "
                              "and nothing else, takes PEAL_EXPOSE_ADDRESS_SPACE");
    return 0;
}

static int check_ranges(const struct region_plan *plan)
{
    uint64_t total = 0;

    for (uint32_t i = 0; i < plan->range_count && !(plan->flags & PEAL_IMPLICIT) && !plan->file_fd; i++) {
        const struct range *range = &plan->ranges[i];
        if (range->length == 0 || range->length > RANGE_LENGTH_MAX - total ||
            range->address + range->length < range->address)
            return refuse(range->length && plan->allocates ? ENOMEM : EINVAL,
                          "a region cannot have a piece of %" PRIu64 " bytes", range->length);
        if (plan->range_count > 1 && plan->flags & PEAL_REMOTE_ATOMIC &&
            (range->address | range->length) % WIDE_ATOMIC_BYTES)
            return refuse(EINVAL,
                          "extent %u is not aligned to %d bytes at both ends, so an atomic could be split", i,
                          WIDE_ATOMIC_BYTES);
        total += range->length;
    }
    return 0;
}

static const char *feature_lacking(const struct region_plan *plan, const struct capabilities *can)
{
    const uint32_t flags = plan->flags;

    if (flags & PEAL_RELAXED_ORDERING && !can->relaxed_ordering)
        return "relaxed ordering (PEAL_RELAXED_ORDERING)";
    if (flags & PEAL_WINDOWS && !can->windows)
        return "memory windows of type 2 (PEAL_WINDOWS)";
    if (flags & PEAL_IMPLICIT && !can->on_demand_implicit)
        return "implicit on-demand paging (PEAL_IMPLICIT)";
    if (flags & NOT_PINNED && !can->on_demand)
        return "on-demand paging (PEAL_ON_DEMAND)";
    if (flags & PEAL_ON_DEMAND && !(flags & PEAL_IMPLICIT) && flags & REMOTE_RIGHTS && !can->on_demand_iova)
        return "remote rights with on-demand paging (PEAL_ON_DEMAND): its driver cannot give such memory an "
               "address that peers cannot guess. Pin the memory, or use mlx5 with Linux 5.6 or later";
    if (flags & NOT_PINNED && flags & PEAL_REMOTE_ATOMIC && !(flags & PEAL_CPU_ATOMICS) &&
        !can->on_demand_atomics)
        return "atomics with on-demand paging (PEAL_ON_DEMAND)";
    if (flags & PEAL_GPU_MEMORY && !can->peer_memory)
        return "a peer-memory module for GPU addresses (PEAL_GPU_MEMORY); try a dmabuf";
    return has_dmabuf(plan) && !can->dmabuf ? "dmabuf registration" : NULL;
}

/* With no NIC among its domains, a region is held to what shm can do. */
static int check_features(const struct region_plan *plan, const struct domains *domains)
{
    for (uint32_t i = plan->nics ? DOMAIN_SHM + 1 : DOMAIN_SHM; i < DOMAINS_MAX; i++) {
        const bool applies = i == DOMAIN_SHM || plan->nics & 1U << i;
        const char *lacking = applies ? feature_lacking(plan, &domains->all[i].can) : NULL;
        if (lacking)
            return refuse(EOPNOTSUPP, "%s lacks %s", domain_name(&domains->all[i]), lacking);
    }
    return 0;
}

/*
 * A region does without a lost device while it has another, so that channels with rails can go on. Windows
 * need an MR to be bound to, and those channels have none.
 */
static bool can_do_without(const struct region_plan *plan, const struct domains *domains, uint32_t index)
{
    if (plan->nics == 1U << index || plan->flags & PEAL_WINDOWS || !domain_is_lost(&domains->all[index]))
        return false;
    for (uint32_t i = DOMAIN_SHM + 1; i < DOMAINS_MAX; i++)
        if (plan->nics & 1U << i && !domain_is_lost(&domains->all[i]))
            return true;
    return false;
}

/* IBV_ATOMIC_HCA is atomic within one device, so the first gets them all unless each has IBV_ATOMIC_GLOB. */
static uint32_t choose_atomic_nics(const struct region_plan *plan, const struct domains *domains)
{
    const struct domain *first = NULL;
    uint32_t capable = 0;
    uint32_t on_first_device = 0;
    bool are_global = true;

    if (!(plan->flags & PEAL_REMOTE_ATOMIC) || plan->flags & PEAL_CPU_ATOMICS)
        return 0;
    for (uint32_t i = DOMAIN_SHM + 1; i < DOMAINS_MAX; i++) {
        const struct domain *domain = &domains->all[i];
        if (!(plan->nics & 1U << i) || !domain->can.atomics ||
            domain->can.served_flags & PEAL_REMOTE_ATOMIC || (!first && can_do_without(plan, domains, i)))
            continue;
        first = first ? first : domain;
        capable |= 1U << i;
        on_first_device |= strcmp(domain_name(domain), domain_name(first)) == 0 ? 1U << i : 0;
        are_global &= domain->device.atomic_cap == IBV_ATOMIC_GLOB;
    }
    return are_global ? capable : on_first_device;
}

static uint32_t flags_in(const struct region *region, uint32_t flags, uint32_t domain)
{
    return region->atomic_nics & 1U << domain ? flags : flags & ~(uint32_t)PEAL_REMOTE_ATOMIC;
}

/* A descriptor has one address for all domains. An implicit MR must start at 0. */
static uint64_t choose_iova_offset(const struct region_plan *plan, const struct domains *domains)
{
    uint64_t longest = 0;

    if (!(plan->flags & REMOTE_RIGHTS) || plan->flags & PEAL_IMPLICIT)
        return 0;
    for (uint32_t i = DOMAIN_SHM + 1; i < DOMAINS_MAX; i++)
        if (plan->nics & 1U << i && !domains->all[i].can.iova)
            return 0;
    for (uint32_t i = 0; i < plan->range_count; i++)
        longest = MAX(longest, plan->ranges[i].length);
    return random_iova_offset(longest);
}

static int allocate(struct region *region, struct range *range, const struct region_plan *plan,
                    const struct domains *domains)
{
    const uint32_t flags = plan->flags;

    if (flags & PEAL_SHARED) {
        region->mapped_bytes = region_trailer_offset(range->length) + page_bytes();
        region->memfd = pages_share(region->mapped_bytes, flags & (PEAL_REMOTE_WRITE | PEAL_REMOTE_ATOMIC),
                                    &region->mapping);
        if (region->memfd < 0)
            return region->memfd;
        region->trailer = (void *)((uint8_t *)region->mapping + region_trailer_offset(range->length));
    } else {
        const bool is_withheld = plan->nics && domains->all[__builtin_ctz(plan->nics)].withholds_pinned_pages;
        const enum user_pages kind = flags & PEAL_ON_DEMAND ? USER_PAGES_UNTOUCHED
                                     : is_withheld          ? USER_PAGES_WITHHELD
                                                            : USER_PAGES_FAULTED;
        region->mapping = pages_alloc_for_user(range->length, kind, &region->mapped_bytes);
    }
    range->address = (uintptr_t)region->mapping;
    return region->mapping ? 0 : -ENOMEM;
}

static struct file_terms file_terms_of(const struct region_plan *plan)
{
    return (struct file_terms){.writable = !(plan->flags & PEAL_READ_ONLY),
                               .peer_may_write = plan->flags & (PEAL_REMOTE_WRITE | PEAL_REMOTE_ATOMIC)};
}

static int map_file(struct region *region, struct range *range, const struct region_plan *plan)
{
    const int sharing =
        pages_map_file(plan->file_fd, file_terms_of(plan), &region->mapping, &region->mapped_bytes);
    void *trailer = NULL;

    if (sharing < 0)
        return sharing;
    *range = range_of(region->mapping, region->mapped_bytes);
    if (sharing != FILE_UNMAPPED && (region->memfd = fcntl(plan->file_fd, F_DUPFD_CLOEXEC, 0)) < 0)
        return refuse_errno("cannot keep the file's descriptor");
    if (sharing == FILE_MAPPED && (region->trailer_fd = pages_share(page_bytes(), false, &trailer)) < 0)
        return region->trailer_fd;
    region->trailer = trailer;
    return 0;
}

static int open_extent(struct region *region, struct extent *extent, const struct region_plan *plan,
                       const struct domains *domains)
{
    struct range *range = &extent->range;
    int result = 0;

    if (plan->flags & PEAL_IMPLICIT)
        range->length = RANGE_LENGTH_MAX;
    else if (plan->allocates)
        result = allocate(region, range, plan, domains);
    /* A grant registers the dmabuf again, perhaps after the caller has closed it. */
    else if (range->dmabuf_fd >= 0 && (range->dmabuf_fd = fcntl(range->dmabuf_fd, F_DUPFD_CLOEXEC, 0)) < 0)
        result = refuse_errno("cannot use the dmabuf's descriptor");
    else if (range->dmabuf_fd < 0 && !(plan->flags & (PEAL_ON_DEMAND | PEAL_GPU_MEMORY | PEAL_SHARED)) &&
             !plan->is_grant)
        result = pages_prefault((void *)range->address, range->length, !(plan->flags & PEAL_READ_ONLY));
    for (uint32_t i = DOMAIN_SHM + 1; result == 0 && i < DOMAINS_MAX; i++) {
        if (plan->nics & 1U << i)
            result = registration_add(&extent->registration, range, &domains->all[i],
                                      flags_in(region, plan->flags, i));
        if (result < 0 && can_do_without(plan, domains, i))
            result = 0;
    }
    return result;
}

static struct indirect_plan indirect_plan_of(const struct region *region, uint32_t flags, uint32_t nics)
{
    return (struct indirect_plan){region->extents, load_relaxed(&region->extent_count), flags, nics,
                                  region->atomic_nics};
}

static int open_extents(struct region *region, const struct region_plan *plan, const struct domains *domains)
{
    _Atomic uint64_t *ends = load_relaxed(&region->ends);
    uint64_t length = 0;

    if (plan->range_count > 1) {
        if (!ends)
            store_release(&region->ends, ends = calloc(EXTENTS_MAX, sizeof *ends));
        region->extents = calloc(plan->range_count, sizeof *region->extents);
        if (!ends || !region->extents)
            return refuse(ENOMEM, "no memory for a region's extents");
    }
    region->iova_offset = choose_iova_offset(plan, domains);
    for (uint32_t i = 0; i < plan->range_count; i++) {
        struct extent *extent = &region->extents[i];
        *extent = (struct extent){.start = length, .range = plan->ranges[i]};
        extent->range.iova_offset = region->iova_offset;
        store_relaxed(&region->extent_count, i + 1);
        const int result = open_extent(region, extent, plan, domains);
        if (result < 0)
            return result;
        length += extent->range.length;
        if (plan->range_count > 1)
            store_relaxed(&ends[i], length);
    }
    store_relaxed(&region->length, length);
    return indirect_keys_open(&region->indirect, domains, indirect_plan_of(region, plan->flags, plan->nics));
}

static uint32_t with_rails(uint32_t domains)
{
    for (uint32_t count = 2; count <= RAILS_MAX && !(domains_of_rails(count) & ~domains); count++)
        domains |= bit_of_rails(count);
    return domains;
}

int region_open(struct region *region, const struct domains *domains, struct region_plan plan)
{
    struct range file;

    region->atomic_nics = choose_atomic_nics(&plan, domains);
    if (plan.flags & PEAL_REMOTE_ATOMIC && !region->atomic_nics)
        plan.flags |= PEAL_CPU_ATOMICS;
    region->extents = &region->only;
    store_relaxed(&region->extent_count, 0);
    region->indirect = NULL;
    region->mapping = NULL;
    region->memfd = region->trailer_fd = -1;
    region->trailer = NULL;
    store_relaxed(&region->plain_mr, NULL);
    store_relaxed(&region->has_stuck_mr, false);

    int result = check_flags(&plan);
    if (result == 0 && (result = check_ranges(&plan)) == 0)
        result = check_features(&plan, domains);
    if (result == 0 && plan.file_fd && (result = map_file(region, &file, &plan)) == 0)
        plan.ranges = &file;
    if (result == 0 && (result = open_extents(region, &plan, domains)) == 0 && plan.file_fd &&
        region->memfd >= 0)
        result = pages_seal_file(region->memfd, file_terms_of(&plan), region->mapped_bytes);
    if (result < 0) {
        region_close(region, domains);
        return result;
    }

    const bool cpu_can_reach =
        !(plan.flags & (PEAL_IMPLICIT | PEAL_GPU_MEMORY)) && !has_dmabuf(&plan) && !plan.not_for_shm;
    region->domains = plan.nics | (cpu_can_reach ? 1U << DOMAIN_SHM : 0);

    const uint64_t usable_in = plan.is_grant ? 0 : with_rails(region->domains);
    store_relaxed(&region->usable_in,
                  plan.flags & NOT_PINNED ? usable_in : usable_in | usable_in << PINNED_SHIFT);
    store_relaxed(&region->flags, plan.flags);
    /* Pairs with the load in region_hold_if(). */
    if (plan.flags & REMOTE_RIGHTS && cpu_can_reach)
        store_release(&region->shm_key,
                      (random_u64() % UINT32_MAX + 1) << 32 | id_index(load_relaxed(&region->slot.id)));
    return 0;
}

uint32_t region_cut(const struct region *region, uint64_t offset, uint64_t length,
                    struct range ranges[EXTENTS_MAX])
{
    uint32_t count = 0;

    for (const struct extent *extent = region_extent_at(region, offset); length > 0; extent++) {
        const uint64_t within = offset - extent->start;
        struct range *range = &ranges[count++];
        *range = extent->range;
        range->address += within;
        range->dmabuf_offset += within;
        range->length = MIN(length, range->length - within);
        offset += range->length;
        length -= range->length;
    }
    return count;
}

struct region_plan region_grant_plan(const struct region *region, uint32_t rights, const struct range *ranges,
                                     uint32_t range_count)
{
    const uint32_t flags = load_relaxed(&region->flags);
    const uint32_t inherited =
        flags & (NIC_FEATURES | PEAL_READ_ONLY | PEAL_CPU_ATOMICS) & ~(uint32_t)PEAL_IMPLICIT;

    return (struct region_plan){.flags = rights | inherited | (flags & PEAL_IMPLICIT ? PEAL_ON_DEMAND : 0U),
                                .nics = region->domains & ~(1U << DOMAIN_SHM),
                                .ranges = ranges,
                                .range_count = range_count,
                                .is_grant = true,
                                .not_for_shm = !(region->domains & 1U << DOMAIN_SHM)};
}

int region_prefetch(const struct region *region, const struct domains *domains, uint64_t offset,
                    uint64_t length)
{
    const enum ibv_advise_mr_advice advice = load_relaxed(&region->flags) & PEAL_READ_ONLY
                                                 ? IBV_ADVISE_MR_ADVICE_PREFETCH
                                                 : IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;

    while (length > 0) {
        const struct extent *extent = region_extent_at(region, offset);
        const uint64_t within = offset - extent->start;
        const uint32_t bytes = (uint32_t)MIN(MIN(length, extent->range.length - within), UINT64_C(1) << 30);
        for (uint32_t i = DOMAIN_SHM + 1; i < DOMAINS_MAX; i++) {
            struct ibv_sge sge = {range_iova(&extent->range) + within, bytes, extent->registration.keys[i]};
            if (extent->registration.mrs[i] &&
                (errno = ibv_advise_mr(domains->all[i].pd, advice, IBV_ADVISE_MR_FLAG_FLUSH, &sge, 1)) != 0)
                return refuse_errno("%s cannot prefetch %u bytes at %#" PRIx64, domain_name(&domains->all[i]),
                                    bytes, extent->range.address + within);
        }
        offset += bytes;
        length -= bytes;
    }
    return 0;
}

/* For a region that has a NIC. */
static const struct domain *first_nic(const struct region *region, const struct domains *domains)
{
    return &domains->all[__builtin_ctz(region->domains & ~(1U << DOMAIN_SHM))];
}

static int plain_mr(struct region *region, const struct domains *domains, const struct ibv_mr **mr)
{
    const struct domain *domain = first_nic(region, domains);
    /* Pairs with the exchange below, by another thread. */
    *mr = region->iova_offset ? load_acquire(&region->plain_mr)
                              : region->extents->registration.mrs[domain->index];
    if (*mr)
        return 0;

    struct range range = region->extents->range;
    struct ibv_mr *earlier = NULL;
    struct ibv_mr *made = NULL;
    range.iova_offset = 0;
    const int result =
        range_register(&range, domain, flags_in(region, load_relaxed(&region->flags), domain->index), &made);
    if (result < 0)
        return result;
    if (!atomic_compare_exchange_strong(&region->plain_mr, &earlier, made) && !mr_close(domain, made))
        store_relaxed(&region->has_stuck_mr, true);
    *mr = earlier ? earlier : made;
    return 0;
}

int region_plain_keys(struct region *region, const struct domains *domains, struct plain_keys *keys)
{
    const uint32_t nics = region->domains & ~(1U << DOMAIN_SHM);
    const struct ibv_mr *mr = NULL;
    uint32_t key = 0;
    int result = 0;

    *keys = (struct plain_keys){0};
    if (region->indirect) {
        result = indirect_plain_key(region->indirect, domains,
                                    indirect_plan_of(region, load_relaxed(&region->flags), nics), &key);
        *keys = (struct plain_keys){key, key, load_relaxed(&region->length)};
    } else if (nics && (result = plain_mr(region, domains, &mr)) == 0) {
        *keys = (struct plain_keys){mr->lkey, mr->rkey, region->extents->range.length};
    }
    return result;
}

void region_retire(struct region *region)
{
    store_relaxed(&region->slot.live, 0);
    store_relaxed(&region->shm_key, 0);
}

void region_announce_drop(const struct region_holds *holds, uint32_t index)
{
    if (load_relaxed(&holds->counts[index]) == 0 &&
        !load_relaxed(&region_at(holds->regions, index)->slot.live))
        event_count_announce(holds->progress);
}

int region_deregister(struct region *region)
{
    struct ibv_mr *plain = load_relaxed(&region->plain_mr);
    int result = mr_deregister(&plain);

    store_relaxed(&region->plain_mr, plain);
    indirect_keys_end(region->indirect);
    /* Each that ends is one way fewer to the memory, so a failure stops nothing. */
    for (uint32_t i = 0; i < load_relaxed(&region->extent_count); i++)
        for (uint32_t domain = 0; domain < DOMAINS_MAX; domain++)
            if (mr_deregister(&region->extents[i].registration.mrs[domain]) < 0)
                result = -EIO;
    return result;
}

void region_close(struct region *region, const struct domains *domains)
{
    struct ibv_mr *plain = load_relaxed(&region->plain_mr);
    bool is_stuck = plain && !mr_close(first_nic(region, domains), plain);

    indirect_keys_end(region->indirect);
    free(region->indirect);
    for (uint32_t i = 0; i < load_relaxed(&region->extent_count); i++) {
        is_stuck |= !registration_close(&region->extents[i].registration, domains);
        if (region->extents[i].range.dmabuf_fd >= 0)
            close(region->extents[i].range.dmabuf_fd);
    }
    if (region->extents != &region->only)
        free(region->extents);
    if (region->trailer)
        store_relaxed(&region->trailer[TRAILER_ENDED], 1);
    if (region->memfd >= 0)
        close(region->memfd);
    if (region->trailer_fd >= 0) {
        close(region->trailer_fd);
        pages_free((void *)region->trailer, page_bytes());
    }
    if (is_stuck && region->parent)
        store_relaxed(&region->parent->has_stuck_mr, true);
    if (!is_stuck && !load_relaxed(&region->has_stuck_mr))
        pages_free(region->mapping, region->mapped_bytes);
}
