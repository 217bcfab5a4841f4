/* Finds a device, opens it and learns its limits, on the thread that opens the runtime. */
#include "verbs/domain.h"

#include <infiniband/mlx5dv.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "verbs/error.h"
#include "verbs/provider.h"

enum {
    /* With a write's two headers, the most that fits in four mlx5 blocks and so in one BlueFlame copy. */
    INLINE_WANTED = 220,
    DEPTH_MAX = 32768,
};

const char *domain_name(const struct domain *domain)
{
    return domain->context ? ibv_get_device_name(domain->context->device) : "shm";
}

int domain_refuse(const struct domain *domain, const char *what)
{
    const int cause = errno;
    struct rlimit limit;

    if (cause == ENOMEM && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
        return refuse(
            ENOMEM,
            "%s has no memory for %s; the locked-memory limit is %llu KiB: raise it with `ulimit -l` or "
            "LimitMEMLOCK",
            domain_name(domain), what, (unsigned long long)limit.rlim_cur / 1024);
    errno = cause;
    return refuse_errno("%s cannot make %s", domain_name(domain), what);
}

int domain_register(const struct domain *domain, void *address, size_t length, uint32_t access,
                    struct ibv_mr **mr)
{
    char what[64];

    snprintf(what, sizeof what, "a registration of %zu bytes", length);
    *mr = ibv_reg_mr_iova2(domain->pd, address, length, (uintptr_t)address, access);
    return *mr ? 0 : domain_refuse(domain, what);
}

static bool takes_inline(const struct domain *domain, struct ibv_cq *cq, uint32_t bytes)
{
    struct ibv_qp_init_attr attr = {
        .send_cq = cq,
        .recv_cq = cq,
        .qp_type = IBV_QPT_RC,
        .cap = {.max_send_wr = 1,
                .max_recv_wr = 1,
                .max_send_sge = domain->max_segments,
                .max_recv_sge = 1,
                .max_inline_data = bytes},
    };
    struct ibv_qp *qp = ibv_create_qp(domain->pd, &attr);

    if (qp)
        ibv_destroy_qp(qp);
    return qp != NULL;
}

/* Verbs has no query for the inline limit, and a gather list that is too long for a send fails alike. */
static int probe_limits(struct domain *domain)
{
    struct ibv_cq *cq = ibv_create_cq(domain->context, 2, NULL, NULL, 0);
    int result = 0;

    if (!cq)
        return domain_refuse(domain, "a completion queue");
    domain->max_inline = INLINE_WANTED;
    if (!takes_inline(domain, cq, INLINE_WANTED)) {
        while (result == 0 && !takes_inline(domain, cq, 0))
            if (--domain->max_segments == 0)
                result = domain_refuse(domain, "a reliable connection");
        uint32_t good = 0;
        for (uint32_t bad = INLINE_WANTED + 1; result == 0 && bad - good > 1;) {
            const uint32_t middle = (good + bad) / 2;
            *(takes_inline(domain, cq, middle) ? &good : &bad) = middle;
        }
        domain->max_inline = good;
    }
    ibv_destroy_cq(cq);
    return result;
}

static int find_active_port(struct domain *domain)
{
    for (uint32_t port = 1; port <= domain->device.phys_port_cnt; port++) {
        struct ibv_port_attr attr;
        if (ibv_query_port(domain->context, (uint8_t)port, &attr) == 0 && attr.state == IBV_PORT_ACTIVE) {
            domain->port = (uint8_t)port;
            return 0;
        }
    }
    return refuse(ENETDOWN,
                  "%s has no active port: check its cable and its network interface or subnet manager",
                  domain_name(domain));
}

static int choose_provider(struct domain *domain, enum peal_provider wanted)
{
    const char *obstacle = mlx5_obstacle(domain->context);

    if (wanted == PEAL_PROVIDER_MLX5 && obstacle)
        return refuse(EOPNOTSUPP, "the mlx5 provider cannot drive %s: %s; use verbs", domain_name(domain),
                      obstacle);
    domain->provider = wanted == PEAL_PROVIDER_VERBS || obstacle ? &standard_provider : &mlx5_provider;
    return 0;
}

static void domain_close(struct domain *domain)
{
    if (domain->pd)
        ibv_dealloc_pd(domain->pd);
    if (domain->context)
        ibv_close_device(domain->context);
    *domain = (struct domain){0};
}

static int domain_open(struct domain *domain, struct ibv_device *device, const struct domain_setup *setup)
{
    if (device->transport_type != IBV_TRANSPORT_IB)
        return refuse(EOPNOTSUPP, "%s is neither InfiniBand nor RoCE", ibv_get_device_name(device));
    domain->context = ibv_open_device(device);
    if (!domain->context)
        return refuse_errno("cannot open %s", ibv_get_device_name(device));
    errno = ibv_query_device(domain->context, &domain->device);
    if (errno)
        return refuse_errno("cannot query %s", domain_name(domain));

    const struct ibv_device_attr *limits = &domain->device;
    const int read_segments = limits->max_sge_rd > 0 ? limits->max_sge_rd : limits->max_sge;
    domain->max_segments = (uint32_t)MIN(MIN(limits->max_sge, read_segments), SEGMENTS_MAX);
    domain->max_depth = (uint32_t)MIN(limits->max_qp_wr, DEPTH_MAX);
    /* The mlx5 driver reports none where replies would be big-endian, so a result is always in host order. */
    domain->has_atomics = limits->atomic_cap != IBV_ATOMIC_NONE;
    domain->blueflame_allowed = !setup->no_blueflame;

    int result = find_active_port(domain);
    if (result == 0)
        result = choose_provider(domain, setup->provider);
    if (result < 0)
        return result;
    domain->pd = ibv_alloc_pd(domain->context);
    return domain->pd ? probe_limits(domain) : domain_refuse(domain, "a protection domain");
}

static int refuse_missing(struct ibv_device *const *devices, const struct domain_setup *setup)
{
    char names[256] = "";

    if (!devices || !devices[0])
        return refuse(ENODEV, "%s%s was asked for, and this host has no RDMA device; see `ibv_devices`",
                      setup->device ? "the device " : "the provider ",
                      setup->device ? setup->device : peal_provider_name(setup->provider));
    for (size_t i = 0; devices[i]; i++)
        snprintf(names + strlen(names), sizeof names - strlen(names), " %s", ibv_get_device_name(devices[i]));
    return refuse(ENODEV, "there is no RDMA device named %s; this host has:%s", setup->device, names);
}

static int open_nic(struct domain *domain, const struct domain_setup *setup)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    int result = -ENODEV;
    bool tried = false;

    for (size_t i = 0; result < 0 && devices && devices[i]; i++) {
        if (setup->device && strcmp(setup->device, ibv_get_device_name(devices[i])) != 0)
            continue;
        tried = true;
        result = domain_open(domain, devices[i], setup);
        if (result < 0)
            domain_close(domain);
    }
    if (!tried)
        result = refuse_missing(devices, setup);
    if (devices)
        ibv_free_device_list(devices);
    return result;
}

int domains_open(struct domains *domains, const struct domain_setup *setup)
{
    domains->all[DOMAIN_SHM] = (struct domain){
        .provider = &shm_provider, .max_segments = SEGMENTS_MAX, .max_depth = DEPTH_MAX, .has_atomics = true};
    domains->count = 1;
    if (setup->provider == PEAL_PROVIDER_SHM)
        return setup->device
                   ? refuse(EINVAL, "the shm provider uses no device, yet %s is named", setup->device)
                   : 0;

    const int result = open_nic(&domains->all[1], setup);
    if (result == 0)
        domains->all[domains->count++].index = 1;
    /* A host whose NICs are absent or down still has shm. A NIC that is up and fails is worth knowing of. */
    const bool none_usable = result == -ENODEV || result == -ENETDOWN || result == -EOPNOTSUPP;
    return none_usable && setup->provider == PEAL_PROVIDER_AUTO && !setup->device ? 0 : result;
}

void domains_close(struct domains *domains)
{
    while (domains->count > 0)
        domain_close(&domains->all[--domains->count]);
}
