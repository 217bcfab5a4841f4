/* Registers memory with devices, on the calling thread. */
#include "verbs/memory/registration.h"

#include <inttypes.h>
#include <stdio.h>

#include "verbs/base/error.h"
#include "verbs/device/loss.h"
#include "verbs/os/pages.h"
#include "verbs/os/random.h"

/*
 * The iova lies above every address, so that it never names an MR that goes by its pointer, and below 2^63.
 * The offset keeps the low bits, since a driver maps a huge page whole only if the iova is aligned like the
 * memory. That helps no guesser, who has only to land somewhere in the range.
 */
uint64_t random_iova_offset(uint64_t length)
{
    const uint64_t lowest = 2 * RANGE_LENGTH_MAX;
    const uint64_t span = (UINT64_C(1) << 63) - 2 * lowest;
    const uint64_t alignment = UINT64_C(2) << (63 - __builtin_clzll(length + page_bytes() - 2));

    return (lowest + random_u64() % span) & ~(alignment - 1);
}

uint32_t verbs_rights(uint32_t rights)
{
    return (rights & PEAL_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0U) |
           (rights & PEAL_REMOTE_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0U) |
           (rights & PEAL_REMOTE_ATOMIC ? IBV_ACCESS_REMOTE_ATOMIC : 0U);
}

static uint32_t access_for(uint32_t flags)
{
    return verbs_rights(flags) | (flags & PEAL_READ_ONLY ? 0U : IBV_ACCESS_LOCAL_WRITE) |
           (flags & PEAL_WINDOWS ? IBV_ACCESS_MW_BIND : 0U) |
           (flags & PEAL_RELAXED_ORDERING ? IBV_ACCESS_RELAXED_ORDERING : 0U) |
           (flags & (PEAL_ON_DEMAND | PEAL_IMPLICIT) ? IBV_ACCESS_ON_DEMAND : 0U);
}

/* Explains the errno of a registration that has just failed. */
static int refuse_registration(const struct range *range, const struct domain *domain, uint32_t flags)
{
    const int cause = errno;
    const bool is_pinned_memory = range->dmabuf_fd < 0 && !(flags & (PEAL_ON_DEMAND | PEAL_IMPLICIT));
    char what[96];

    if (!(flags & PEAL_IMPLICIT) && domain->device.max_mr_size && range->length > domain->device.max_mr_size)
        return refuse(EINVAL,
                      "%s registers at most %" PRIu64 " bytes in one piece, and this has %" PRIu64
                      "; make the region of several extents",
                      domain_name(domain), domain->device.max_mr_size, range->length);
    /* The pages were mapped and had the rights when they were faulted in. */
    if (cause == EFAULT && is_pinned_memory && flags & PEAL_READ_ONLY && flags & PEAL_SHARED)
        return refuse(EFAULT,
                      "%s cannot pin a file that is mapped read-only, as on Linux 6.1; share it without "
                      "PEAL_READ_ONLY, or only on shm, with PEAL_DOMAIN_BIT(0)",
                      domain_name(domain));
    if (cause == EFAULT && is_pinned_memory && !(flags & PEAL_GPU_MEMORY))
        return refuse(EFAULT,
                      "%s cannot pin the %" PRIu64 " bytes at %#" PRIxPTR
                      ": the kernel refuses a writable shared "
                      "mapping of a file on disk; use PEAL_READ_ONLY, PEAL_ON_DEMAND or other memory",
                      domain_name(domain), range->length, range->address);
    snprintf(what, sizeof what, "a registration of %" PRIu64 " bytes%s", range->length,
             range->dmabuf_fd >= 0 ? " of a dmabuf" : "");
    errno = cause;
    return domain_refuse(domain, what);
}

int range_register(const struct range *range, const struct domain *domain, uint32_t flags, struct ibv_mr **mr)
{
    const uint32_t access = access_for(flags & ~domain->can.served_flags);

    *mr = NULL;
    if (!domain->pd)
        return 0;
    if (range->dmabuf_fd >= 0)
        *mr = ibv_reg_dmabuf_mr(domain->pd, range->dmabuf_offset, range->length, range_iova(range),
                                range->dmabuf_fd, (int)access);
    else
        *mr = ibv_reg_mr_iova2(domain->pd, (void *)range->address,
                               flags & PEAL_IMPLICIT ? SIZE_MAX : range->length, range_iova(range), access);
    return *mr ? 0 : refuse_registration(range, domain, flags);
}

/* Returns 0 or an errno. Once a device is gone the kernel has ended its MRs, and gives EIO for every call. */
static int end_mr(struct ibv_mr *mr)
{
    struct ibv_port_attr port;
    const int cause = mr ? ibv_dereg_mr(mr) : 0;

    return cause == EIO && ibv_query_port(mr->context, 1, &port) == EIO ? 0 : cause;
}

int mr_deregister(struct ibv_mr **mr)
{
    const int cause = end_mr(*mr);

    if (cause == 0) {
        *mr = NULL;
        return 0;
    }
    error_format(cause,
                 "%s cannot deregister %zu bytes, so it can still reach them; keep them, and call again",
                 device_name((*mr)->context), (*mr)->length);
    return -EIO;
}

bool mr_close(const struct domain *domain, struct ibv_mr *mr)
{
    if (end_mr(mr) == 0)
        return true;
    atomic_fetch_add(domain->stuck_mrs, 1);
    return false;
}

int registration_add(struct registration *registration, const struct range *range,
                     const struct domain *domain, uint32_t flags)
{
    const int result = range_register(range, domain, flags, &registration->mrs[domain->index]);

    if (result == 0)
        registration->keys[domain->index] = local_key(registration->mrs[domain->index]);
    return result;
}

int registration_add_all(struct registration *registration, const struct range *range,
                         const struct domains *domains)
{
    int result = 0;

    for (uint32_t i = 0; result == 0 && i < domains_count(domains); i++)
        if ((result = registration_add(registration, range, &domains->all[i], 0)) < 0 &&
            domain_is_lost(&domains->all[i]))
            result = 0;
    return result;
}

void registration_remove(struct registration *registration, const struct domain *domain)
{
    if (!mr_close(domain, registration->mrs[domain->index]))
        registration->is_stuck = true;
    registration->mrs[domain->index] = NULL;
}

bool registration_close(struct registration *registration, const struct domains *domains)
{
    for (uint32_t i = 0; i < DOMAINS_MAX; i++)
        if (registration->mrs[i])
            registration_remove(registration, &domains->all[i]);
    return !registration->is_stuck;
}
