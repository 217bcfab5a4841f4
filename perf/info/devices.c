/* Reports each device with its ports, GIDs and providers. On the main thread. */
#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>

#include "perf/info/report.h"

#define ADD_FIELD(parent, from, field) json_add_count(parent, #field, (from).field)

/* In ibv_devinfo's notation. */
static void add_guid(json_object *parent, const char *key, uint64_t guid)
{
    json_add_text(parent, key,
                  text_of("%04x:%04x:%04x:%04x", (uint16_t)(guid >> 48), (uint16_t)(guid >> 32),
                          (uint16_t)(guid >> 16), (uint16_t)guid)
                      .text);
}

static void add_text_or_null(json_object *parent, const char *key, const char *text)
{
    json_add_text(parent, key, *text ? text : NULL);
}

static void add_attributes(json_object *into, const struct peal_device_attributes *device)
{
    json_add_text(into, "fw_ver", device->fw_ver);
    add_guid(into, "node_guid", device->node_guid);
    add_guid(into, "sys_image_guid", device->sys_image_guid);
    ADD_FIELD(into, *device, vendor_id);
    ADD_FIELD(into, *device, vendor_part_id);
    ADD_FIELD(into, *device, hw_ver);
    ADD_FIELD(into, *device, device_cap_flags);
    ADD_FIELD(into, *device, max_mr_size);
    ADD_FIELD(into, *device, page_size_cap);
    ADD_FIELD(into, *device, max_qp);
    ADD_FIELD(into, *device, max_qp_wr);
    ADD_FIELD(into, *device, max_sge);
    ADD_FIELD(into, *device, max_sge_rd);
    ADD_FIELD(into, *device, max_cq);
    ADD_FIELD(into, *device, max_cqe);
    ADD_FIELD(into, *device, max_mr);
    ADD_FIELD(into, *device, max_pd);
    ADD_FIELD(into, *device, max_qp_rd_atom);
    ADD_FIELD(into, *device, max_qp_init_rd_atom);
    ADD_FIELD(into, *device, max_srq);
    ADD_FIELD(into, *device, max_srq_wr);
    ADD_FIELD(into, *device, max_srq_sge);
    ADD_FIELD(into, *device, max_pkeys);
    ADD_FIELD(into, *device, atomic_cap);
    ADD_FIELD(into, *device, num_comp_vectors);
}

static void add_gid(json_object *into, const struct peal_gid_entry *entry)
{
    static const char *const types[] = {"InfiniBand", "RoCE v1", "RoCE v2"};
    char address[INET6_ADDRSTRLEN];

    ADD_FIELD(into, *entry, index);
    json_add_text(into, "gid", inet_ntop(AF_INET6, entry->gid.bytes, address, sizeof address));
    json_add_text(into, "type", entry->type < COUNT_OF(types) ? types[entry->type] : "unknown");
    add_text_or_null(into, "interface", entry->interface);
}

static int add_gids(json_object *into, const char *device, const struct peal_port_attributes *port)
{
    struct peal_gid_entry *entries = allocate(port->gid_tbl_len + 1, sizeof *entries);
    json_object *gids = json_add_array(into, "gids");

    entries->size = sizeof *entries;
    const int count = peal_gid_table(device, port->port, entries, port->gid_tbl_len);
    for (int i = 0; i < count && (uint32_t)i < port->gid_tbl_len; i++)
        add_gid(json_add_object(gids, NULL), &entries[i]);
    free(entries);
    return count;
}

static int add_port(json_object *ports, const char *device, uint32_t number)
{
    static const char *const states[] = {"unknown", "down",   "initializing",
                                         "armed",   "active", "active_defer"};
    static const char *const link_layers[] = {"any", "InfiniBand", "Ethernet", "EFA"};
    struct peal_port_attributes port = {.size = sizeof port};
    const int result = peal_port_attributes(device, number, &port);

    if (result < 0)
        return result;
    json_object *into = json_add_object(ports, NULL);
    ADD_FIELD(into, port, port);
    json_add_text(into, "state", states[port.state < COUNT_OF(states) ? port.state : PEAL_PORT_UNKNOWN]);
    json_add_text(into, "link_layer", link_layers[port.link_layer]);
    ADD_FIELD(into, port, lanes);
    ADD_FIELD(into, port, speed_mbps);
    ADD_FIELD(into, port, max_mtu_bytes);
    ADD_FIELD(into, port, active_mtu_bytes);
    ADD_FIELD(into, port, max_msg_sz);
    ADD_FIELD(into, port, port_cap_flags);
    ADD_FIELD(into, port, phys_state);
    ADD_FIELD(into, port, gid_tbl_len);
    ADD_FIELD(into, port, pkey_tbl_len);
    ADD_FIELD(into, port, lid);
    ADD_FIELD(into, port, sm_lid);
    ADD_FIELD(into, port, lmc);
    return add_gids(into, device, &port);
}

static int add_provider(json_object *parent, const char *device, enum peal_provider provider)
{
    static const struct {
        uint32_t flag;
        const char *key;
    } flags[] = {
        {PEAL_IS_HARDWARE, "hardware"},
        {PEAL_CAN_DEVICE_READS, "device_reads"},
        {PEAL_CAN_DEVICE_WRITES, "device_writes"},
        {PEAL_CAN_ATOMICS, "atomics"},
        {PEAL_CAN_WINDOWS, "memory_windows"},
        {PEAL_CAN_DC, "dc"},
        {PEAL_CAN_ON_DEMAND, "on_demand_paging"},
        {PEAL_CAN_ON_DEMAND_IMPLICIT, "implicit_paging"},
        {PEAL_CAN_DMABUF, "dmabuf"},
        {PEAL_CAN_PEER_MEMORY, "peer_memory"},
        {PEAL_CAN_RELAXED_ORDERING, "relaxed_ordering"},
        {PEAL_CAN_EXTENDED_CQ, "extended_cq"},
        {PEAL_CAN_TIMESTAMPS, "timestamps"},
    };
    struct peal_capabilities can = {.size = sizeof can};
    json_object *into = json_add_object(parent, peal_provider_name(provider));
    const int result = note_error(into, peal_capabilities(device, provider, &can));

    if (result < 0)
        return result == -EOPNOTSUPP ? 0 : result;
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        json_add_flag(into, flags[i].key, can.flags & flags[i].flag);
    json_object *sizes = json_add_array(into, "masked_atomic_sizes");
    for (uint32_t size = 1; size <= can.masked_atomic_sizes; size *= 2)
        if (can.masked_atomic_sizes & size)
            json_add_count(sizes, NULL, size);
    ADD_FIELD(into, can, max_inline);
    ADD_FIELD(into, can, max_slices);
    ADD_FIELD(into, can, clock_khz);
    return 0;
}

static int add_device(json_object *into, const struct peal_device_info *device)
{
    static const char *const transports[] = {"other", "InfiniBand", "iWARP", "EFA"};
    static const enum peal_provider drivers[] = {PEAL_PROVIDER_VERBS, PEAL_PROVIDER_MLX5, PEAL_PROVIDER_EFA};
    struct peal_device_attributes attributes = {.size = sizeof attributes};

    json_add_text(into, "name", device->name);
    add_guid(into, "guid", device->guid);
    json_add_text(into, "transport", transports[device->transport]);
    add_text_or_null(into, "pci_address", device->pci_address);
    add_node(into, device->numa_node);

    int result = peal_device_attributes(device->name, &attributes);
    if (result < 0)
        return result;
    add_attributes(json_add_object(into, "attributes"), &attributes);
    json_object *ports = json_add_array(into, "ports");
    for (uint32_t port = 1; result >= 0 && port <= attributes.ports; port++)
        result = add_port(ports, device->name, port);
    json_object *providers = json_add_object(into, "providers");
    for (size_t i = 0; result >= 0 && i < COUNT_OF(drivers); i++)
        result = add_provider(providers, device->name, drivers[i]);
    return result;
}

enum status add_devices(json_object *report)
{
    json_object *all = json_add_array(report, "devices");
    const int room = peal_device_list(NULL, 0);

    if (room < 0)
        return fail("%s", peal_error());
    struct peal_device_info *devices = allocate((size_t)room + 1, sizeof *devices);
    devices->size = sizeof *devices;
    const int count = peal_device_list(devices, (size_t)room);
    enum status status = count < 0 ? fail("%s", peal_error()) : STATUS_OK;
    for (int i = 0; i < count && i < room; i++) {
        json_object *into = json_add_object(all, NULL);
        if (note_error(into, add_device(into, &devices[i])) < 0)
            status = fail("%s", peal_error());
    }
    free(devices);
    return status;
}

void add_deviceless(json_object *report, const struct peal_config *config)
{
    const bool is_asked_for = config->provider == PEAL_PROVIDER_TCP;

    add_provider(report, NULL, PEAL_PROVIDER_SHM);
    add_provider(report, NULL, PEAL_PROVIDER_TCP);
    json_add_text(json_at(report, "tcp"), "use",
                  is_asked_for
                      ? "for tcp:// addresses; and for prepared channels and groups, as provider = tcp asks"
                      : "only for tcp:// addresses: it is never a fallback, so prepared channels and "
                        "groups take it only with provider = tcp");
}
