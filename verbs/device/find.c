/* Gathers the ports that fit a query and has them ranked, or says what stood in the way. */
#include "verbs/device/find.h"

#include <fnmatch.h>
#include <stdlib.h>

#include "ring/base/cancel.h"
#include "verbs/device/array.h"
#include "verbs/device/host/location.h"
#include "verbs/device/host/placement.h"
#include "verbs/device/inventory.h"
#include "verbs/device/rank.h"
#include "verbs/device/text.h"

/* How far the most promising port got, which decides the error if none fits. */
enum progress {
    PROGRESS_NONE,
    PROGRESS_NOT_INFINIBAND,
    PROGRESS_UNFIT,
    PROGRESS_INACTIVE,
    PROGRESS_FAILED, /* a device that cannot be asked might have fitted */
};

struct search {
    struct peal_device_query query;
    struct target target;
    struct candidate *candidates;
    size_t count;
    enum progress progress;
    int failure;          /* with PROGRESS_FAILED; the message is set */
    char rejections[320]; /* why each port that got that far got no further */
};

static void reject(struct search *search, enum progress progress, const char *name, uint32_t port,
                   const char *why)
{
    char *text = search->rejections;

    if (progress < search->progress)
        return;
    if (progress > search->progress)
        text[0] = '\0';
    search->progress = progress;
    text_append(text, sizeof search->rejections, "%s%s", text[0] ? ", " : "", name);
    if (port)
        text_append(text, sizeof search->rejections, " port %u", port);
    text_append(text, sizeof search->rejections, " %s", why);
}

static bool matches(const char *pattern, const char *name)
{
    return !pattern || !*pattern || fnmatch(pattern, name, 0) == 0;
}

static bool on_wanted_node(const struct peal_device_query *query, int32_t node)
{
    if (!(query->flags & PEAL_FIND_ON_NODE))
        return true;
    /* Where there is only one node, the kernel gives devices none. */
    return node >= 0 ? (uint32_t)node == query->numa_node : query->numa_node == 0 && !placement_has_nodes();
}

static int consider_port(struct search *search, const struct candidate *device,
                         const struct peal_port_attributes *port)
{
    const struct peal_device_query *query = &search->query;
    const bool active = port->state == PEAL_PORT_ACTIVE;
    const char *name = device->device.name;
    char why[64];

    if (query->link_layer != PEAL_LINK_ANY && query->link_layer != port->link_layer) {
        reject(search, PROGRESS_UNFIT, name, port->port,
               port->link_layer == PEAL_LINK_ETHERNET ? "is Ethernet"
               : port->link_layer == PEAL_LINK_EFA    ? "is an EFA's"
                                                      : "is InfiniBand");
    } else if (!active && !(query->flags & PEAL_FIND_INACTIVE)) {
        reject(search, PROGRESS_INACTIVE, name, port->port,
               port->state == PEAL_PORT_INITIALIZING ? "awaits a subnet manager" : "is down");
    } else if (port->speed_mbps < query->min_speed_mbps) {
        snprintf(why, sizeof why, "runs at %u Mb/s, below %u", port->speed_mbps, query->min_speed_mbps);
        reject(search, PROGRESS_UNFIT, name, port->port, why);
    } else {
        struct candidate *all = reallocarray(search->candidates, search->count + 1, sizeof *all);
        if (!all)
            return refuse(ENOMEM, "no memory to compare the RDMA devices");
        search->candidates = all;
        struct candidate *added = &all[search->count++];
        *added = *device;
        added->port = port->port;
        added->speed_mbps = port->speed_mbps;
        added->active = active;
    }
    return 0;
}

static int consider_ports(struct search *search, const struct candidate *device, struct ibv_context *context)
{
    const uint32_t wanted = search->query.port;
    struct ibv_device_attr attributes;
    int result = device_query(context, &attributes);

    if (result == 0 && wanted > attributes.phys_port_cnt) {
        char why[64];
        snprintf(why, sizeof why, "has no port %u, only 1 to %u", wanted, attributes.phys_port_cnt);
        reject(search, PROGRESS_UNFIT, device->device.name, 0, why);
    }
    for (uint32_t number = 1; result == 0 && number <= attributes.phys_port_cnt; number++) {
        struct peal_port_attributes port;
        if (wanted && number != wanted)
            continue;
        result = device_query_port(context, number, &port);
        if (result == 0)
            result = consider_port(search, device, &port);
    }
    return result;
}

static int consider_device(struct search *search, struct ibv_device *device)
{
    struct candidate candidate = {.hardware = device_is_hardware(device)};
    struct ibv_context *context;

    device_describe(device, &candidate.device);
    if (candidate.device.transport != PEAL_TRANSPORT_INFINIBAND && !device_is_efa(device)) {
        reject(search, PROGRESS_NOT_INFINIBAND, device->name, 0,
               "is neither InfiniBand nor RoCE, nor an EFA");
        return 0;
    }
    if (!on_wanted_node(&search->query, candidate.device.numa_node)) {
        char why[64];
        snprintf(why, sizeof why, "is not on NUMA node %u", search->query.numa_node);
        reject(search, PROGRESS_UNFIT, device->name, 0, why);
        return 0;
    }
    int result = device_open(device, &context);
    if (result == 0) {
        result = consider_ports(search, &candidate, context);
        ibv_close_device(context);
    }
    return result;
}

static int refuse_search(const struct search *search, const struct inventory *inventory)
{
    const char *pattern = search->target.pattern;
    const char *name = search->query.name;
    char both[2 * PEAL_DEVICE_NAME_BYTES];

    switch (search->progress) {
    case PROGRESS_NONE:
        break;
    case PROGRESS_NOT_INFINIBAND:
        return refuse(EOPNOTSUPP, "peal cannot use the device: %s", search->rejections);
    case PROGRESS_UNFIT:
        return refuse(ENODEV, "no RDMA device fits: %s", search->rejections);
    case PROGRESS_INACTIVE:
        return refuse(
            ENETDOWN,
            "there is no active port: %s; check the cable, and the network interface or subnet manager",
            search->rejections);
    case PROGRESS_FAILED:
        return search->failure;
    }
    if (pattern && name) {
        snprintf(both, sizeof both, "both %s and %s", pattern, name);
        pattern = both;
    }
    return inventory_refuse_name(inventory, pattern ? pattern : name);
}

static int gather(struct search *search)
{
    struct inventory inventory;
    int result = inventory_take(&inventory);

    for (size_t i = 0; result == 0 && i < inventory.count; i++) {
        struct ibv_device *device = inventory.devices[i];
        if (!matches(search->target.pattern, device->name) || !matches(search->query.name, device->name))
            continue;
        const int failure = consider_device(search, device);
        if (error_is_shortage(-failure)) {
            result = failure;
        } else if (failure < 0) {
            search->progress = PROGRESS_FAILED;
            search->failure = failure;
        }
    }
    if (result == 0 && search->count == 0)
        result = refuse_search(search, &inventory);
    inventory_free(&inventory);
    return result;
}

static bool one_device_fits(const struct search *search)
{
    return strcmp(search->candidates[0].device.name, search->candidates[search->count - 1].device.name) == 0;
}

static int rank(struct search *search)
{
    struct place *place = &search->target.place;
    hwloc_topology_t topology = NULL;

    /* Loading is slow, and is needed only to compare devices or to check a place that was named. */
    if (place->named || !one_device_fits(search)) {
        const int loaded = topology_load(NULL, &topology);
        if (loaded < 0)
            return loaded;
        if (!place->named)
            *place = location_of(search->query.memory);
    }
    const int result = rank_candidates(topology, place, search->query.key, search->candidates, search->count);
    if (topology)
        hwloc_topology_destroy(topology);
    return result;
}

static int read_query(struct search *search, const struct peal_device_query *given)
{
    const struct peal_device_query *query = &search->query;
    const int result =
        given ? sized_read(&search->query, sizeof search->query, given, "peal_device_query") : 0;

    if (result < 0)
        return result;
    if (query->flags & ~(uint32_t)(PEAL_FIND_ON_NODE | PEAL_FIND_INACTIVE))
        return refuse(EINVAL, "the query's flags, 0x%x, are not all from enum peal_device_query_flags",
                      query->flags);
    if ((uint32_t)query->link_layer > PEAL_LINK_EFA)
        return refuse(EINVAL, "the query's link_layer, %u, is not from enum peal_link_layer",
                      (uint32_t)query->link_layer);
    if (query->numa_node && !(query->flags & PEAL_FIND_ON_NODE))
        return refuse(EINVAL, "the query's numa_node needs the flag PEAL_FIND_ON_NODE");
    return target_parse(query->target, &search->target);
}

int device_find(const struct peal_device_query *query, enum peal_provider provider,
                struct peal_device_choice *choices, size_t capacity)
{
    PUT_OFF_CANCELLATION();
    const struct array array = {choices, capacity, "peal_device_choice"};
    struct search search = {0};
    int result = read_query(&search, query);

    if (result == 0)
        result = gather(&search);
    search.count = keep_candidates_for(provider, search.candidates, search.count);
    if (result == 0 && search.count > 0)
        result = rank(&search);
    for (size_t i = 0; result == 0 && i < search.count; i++)
        result = array_write(&array, i, &search.candidates[i].choice, sizeof *choices);
    free(search.candidates);
    return result < 0 ? result : (int)search.count;
}

int peal_device_find(const struct peal_device_query *query, struct peal_device_choice *choices,
                     size_t capacity)
{
    return device_find(query, PEAL_PROVIDER_AUTO, choices, capacity);
}
