/* The public questions about devices and ports. Each opens what it needs, and closes it again. */
#include <endian.h>
#include <stdio.h>
#include <stdlib.h>

#include "ring/base/cancel.h"
#include "verbs/base/handlers.h"
#include "verbs/device/array.h"
#include "verbs/device/capabilities.h"
#include "verbs/device/host/topology.h"
#include "verbs/device/inventory.h"

int peal_device_list(struct peal_device_info *devices, size_t capacity)
{
    PUT_OFF_CANCELLATION();
    const struct array array = {devices, capacity, "peal_device_info"};
    struct inventory inventory;
    int result = inventory_take(&inventory);
    const size_t count = inventory.count;

    for (size_t i = 0; result == 0 && i < MIN(count, capacity); i++) {
        struct peal_device_info info;
        device_describe(inventory.devices[i], &info);
        result = array_write(&array, i, &info, sizeof info);
    }
    inventory_free(&inventory);
    return result < 0 ? result : (int)count;
}

int peal_gpu_list(struct peal_gpu_info *gpus, size_t capacity)
{
    if (check_outside_handler() < 0)
        return -EDEADLK;

    PUT_OFF_CANCELLATION();
    const struct array array = {gpus, capacity, "peal_gpu_info"};
    hwloc_topology_t topology;
    int result = topology_load(NULL, &topology);

    if (result < 0)
        return result;
    const size_t count = topology_list_gpus(topology, NULL, 0);
    struct peal_gpu_info *all = calloc(count + 1, sizeof *all);
    if (all)
        topology_list_gpus(topology, all, count);
    else
        result = refuse(ENOMEM, "no memory to list the GPUs");
    hwloc_topology_destroy(topology);
    for (size_t i = 0; result == 0 && i < count; i++)
        result = array_write(&array, i, &all[i], sizeof *all);
    free(all);
    return result < 0 ? result : (int)count;
}

static int write_attributes(const struct ibv_context *context, const struct ibv_device_attr *device,
                            struct peal_device_attributes *attributes)
{
    struct peal_device_attributes ours = {
        .ports = device->phys_port_cnt,
        .node_guid = be64toh(device->node_guid),
        .sys_image_guid = be64toh(device->sys_image_guid),
        .max_mr_size = device->max_mr_size,
        .page_size_cap = device->page_size_cap,
        .vendor_id = device->vendor_id,
        .vendor_part_id = device->vendor_part_id,
        .hw_ver = device->hw_ver,
        .device_cap_flags = device->device_cap_flags,
        .max_qp = (uint32_t)device->max_qp,
        .max_qp_wr = (uint32_t)device->max_qp_wr,
        .max_sge = (uint32_t)device->max_sge,
        .max_sge_rd = (uint32_t)device->max_sge_rd,
        .max_cq = (uint32_t)device->max_cq,
        .max_cqe = (uint32_t)device->max_cqe,
        .max_mr = (uint32_t)device->max_mr,
        .max_pd = (uint32_t)device->max_pd,
        .max_qp_rd_atom = (uint32_t)device->max_qp_rd_atom,
        .max_qp_init_rd_atom = (uint32_t)device->max_qp_init_rd_atom,
        .max_srq = (uint32_t)device->max_srq,
        .max_srq_wr = (uint32_t)device->max_srq_wr,
        .max_srq_sge = (uint32_t)device->max_srq_sge,
        .max_pkeys = device->max_pkeys,
        .atomic_cap = device->atomic_cap,
        .num_comp_vectors = (uint32_t)context->num_comp_vectors,
    };

    snprintf(ours.fw_ver, sizeof ours.fw_ver, "%s", device->fw_ver);
    return sized_write(attributes, &ours, sizeof ours, "peal_device_attributes");
}

int peal_device_attributes(const char *device, struct peal_device_attributes *attributes)
{
    PUT_OFF_CANCELLATION();
    struct ibv_context *context;
    struct ibv_device_attr raw;
    int result = device_open_named(device, &context);

    if (result < 0)
        return result;
    result = device_query(context, &raw);
    if (result == 0)
        result = write_attributes(context, &raw, attributes);
    ibv_close_device(context);
    return result;
}

int peal_port_attributes(const char *device, uint32_t port, struct peal_port_attributes *attributes)
{
    PUT_OFF_CANCELLATION();
    struct ibv_context *context;
    struct peal_port_attributes ours;
    int result = device_open_named(device, &context);

    if (result < 0)
        return result;
    result = device_query_port(context, port, &ours);
    ibv_close_device(context);
    return result < 0 ? result : sized_write(attributes, &ours, sizeof ours, "peal_port_attributes");
}

static int write_capabilities(struct capabilities can, enum peal_provider provider,
                              struct peal_capabilities *capabilities)
{
    capabilities_narrow(&can, provider);
    const struct peal_capabilities ours = {
        .provider = provider,
        .flags = (can.atomics ? PEAL_CAN_ATOMICS : 0U) | (can.on_demand ? PEAL_CAN_ON_DEMAND : 0U) |
                 (can.on_demand_implicit ? PEAL_CAN_ON_DEMAND_IMPLICIT : 0U) |
                 (can.dmabuf ? PEAL_CAN_DMABUF : 0U) | (can.peer_memory ? PEAL_CAN_PEER_MEMORY : 0U) |
                 (can.relaxed_ordering ? PEAL_CAN_RELAXED_ORDERING : 0U) |
                 (can.extended_cq ? PEAL_CAN_EXTENDED_CQ : 0U) | (can.timestamps ? PEAL_CAN_TIMESTAMPS : 0U) |
                 (can.hardware ? PEAL_IS_HARDWARE : 0U) | (can.windows ? PEAL_CAN_WINDOWS : 0U) |
                 (can.dc ? PEAL_CAN_DC : 0U) |
                 (can.served_flags & PEAL_REMOTE_READ ? 0U : PEAL_CAN_DEVICE_READS) |
                 (can.served_flags & PEAL_REMOTE_WRITE ? 0U : PEAL_CAN_DEVICE_WRITES),
        .masked_atomic_sizes = can.masked_atomic_sizes,
        .max_inline = can.max_inline,
        .max_slices = can.max_sges,
        .clock_khz = can.clock_khz,
    };
    return sized_write(capabilities, &ours, sizeof ours, "peal_capabilities");
}

static int probe(struct ibv_context *context, enum peal_provider *provider, struct capabilities *can)
{
    int result = device_choose_provider(context, provider);

    if (result < 0)
        return result;
    struct ibv_pd *pd = ibv_alloc_pd(context);
    if (!pd)
        return device_refuse(context, "a protection domain");
    result = capabilities_probe(context, pd, can);
    ibv_dealloc_pd(pd);
    return result;
}

int peal_capabilities(const char *device, enum peal_provider provider, struct peal_capabilities *capabilities)
{
    PUT_OFF_CANCELLATION();
    struct ibv_context *context;
    struct capabilities can = {0};

    if ((uint32_t)provider > PEAL_PROVIDER_EFA)
        return refuse(EINVAL, "the provider %u is not from enum peal_provider", (uint32_t)provider);
    if (provider == PEAL_PROVIDER_SHM || provider == PEAL_PROVIDER_TCP)
        return device ? refuse(EINVAL, "the %s provider uses no device, yet %s is named",
                               peal_provider_name(provider), device)
                      : write_capabilities(shm_capabilities, provider, capabilities);

    int result = device_open_named(device, &context);
    if (result < 0)
        return result;
    result = probe(context, &provider, &can);
    ibv_close_device(context);
    return result < 0 ? result : write_capabilities(can, provider, capabilities);
}
