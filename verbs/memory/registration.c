/* Registers memory with devices, on the calling thread. */
#include "verbs/memory/registration.h"

#include <inttypes.h>
#include <stdio.h>

#include "verbs/base/error.h"

uint32_t verbs_rights(uint32_t rights)
{
    return (rights & PEAL_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0U) |
           (rights & PEAL_REMOTE_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0U) |
           (rights & PEAL_REMOTE_ATOMIC ? IBV_ACCESS_REMOTE_ATOMIC : 0U);
}

static uint32_t access_for(const struct domain *domain, uint32_t flags)
{
    const bool nic_atomics = !(flags & PEAL_CPU_ATOMICS) && domain->can.atomics;

    return verbs_rights(nic_atomics ? flags : flags & ~(uint32_t)PEAL_REMOTE_ATOMIC) |
           (flags & PEAL_READ_ONLY ? 0U : IBV_ACCESS_LOCAL_WRITE) |
           (flags & PEAL_RELAXED_ORDERING ? IBV_ACCESS_RELAXED_ORDERING : 0U) |
           (flags & (PEAL_ON_DEMAND | PEAL_IMPLICIT) ? IBV_ACCESS_ON_DEMAND : 0U);
}

int range_register(const struct range *range, const struct domain *domain, uint32_t flags, struct ibv_mr **mr)
{
    const uint32_t access = access_for(domain, flags);
    char what[96];

    *mr = NULL;
    if (!domain->pd)
        return 0;
    snprintf(what, sizeof what, "a registration of %" PRIu64 " bytes%s", range->length,
             range->dmabuf_fd >= 0 ? " of a dmabuf" : "");
    if (range->dmabuf_fd >= 0)
        *mr = ibv_reg_dmabuf_mr(domain->pd, range->dmabuf_offset, range->length, range->address,
                                range->dmabuf_fd, (int)access);
    else
        *mr = ibv_reg_mr_iova2(domain->pd, (void *)range->address,
                               flags & PEAL_IMPLICIT ? SIZE_MAX : range->length, range->address, access);
    return *mr ? 0 : domain_refuse(domain, what);
}

int registration_add(struct registration *registration, const struct range *range,
                     const struct domain *domain, uint32_t flags)
{
    const int result = range_register(range, domain, flags, &registration->mrs[domain->index]);

    if (result == 0)
        registration->keys[domain->index] = local_key(registration->mrs[domain->index]);
    return result;
}

void registration_remove(struct registration *registration, uint32_t domain)
{
    if (registration->mrs[domain])
        ibv_dereg_mr(registration->mrs[domain]);
    registration->mrs[domain] = NULL;
}

void registration_close(struct registration *registration)
{
    for (uint32_t domain = 0; domain < DOMAINS_MAX; domain++)
        registration_remove(registration, domain);
}
