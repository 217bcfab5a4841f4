/* Answers questions about a device and its ports from the settings, on the thread that asks. */
#include "tests/lab/nic/model/driver/command.h"

#include <errno.h>

enum {
    PHYSICAL_STATE_DISABLED = 3,
    PHYSICAL_STATE_LINK_UP = 5,
};

/* The launcher writes the same GUIDs to sysfs. */
#define FIRST_NODE_GUID UINT64_C(0x020000fffe000001)

int device_get_context(const struct command *command)
{
    struct mlx5_ib_alloc_ucontext_req_v2 request;
    COMMAND_READ(command, UVERBS_ATTR_UHW_IN, request);
    /* ibv_open_device() asks for it too, and then again without it. */
    command->context->devx = request.flags & MLX5_IB_ALLOC_UCTX_DEVX;
    if (command->context->devx && !nic.settings.devx)
        return EOPNOTSUPP;

    uint32_t completion_vectors = nic.settings.completion_vectors;
    uint64_t core_support = IB_UVERBS_CORE_SUPPORT_OPTIONAL_MR_ACCESS;
    struct mlx5_ib_alloc_ucontext_resp response = {
        .response_length = sizeof response,
        .qp_tab_size = QPS_PER_NODE,
        .bf_reg_size = 2 * command->context->blueflame_bytes,
        .tot_bfregs = 0, /* so libmlx5 allocates each UAR page as an object */
        .log_uar_size = 12,
        .num_uars_per_page = 1,
        .cache_line_size = 64,
        .max_sq_desc_sz = (uint16_t)nic.settings.max_wqe_bytes,
        .max_rq_desc_sz = 512,
        .max_send_wqebb = nic.settings.max_send_wqebb,
        .max_recv_wr = nic.settings.max_qp_wr,
        .max_srq_recv_wr = nic.settings.max_srq_wr + 1,
        .num_ports = (uint16_t)nic.settings.ports,
        .comp_mask = (nic.settings.timestamps ? MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_CORE_CLOCK_OFFSET : 0) |
                     (nic.settings.ece_options ? MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_ECE : 0),
        .cqe_version = 1,
        /* So on Ethernet libmlx5 asks the driver for each address handle. */
        .cmds_supp_uhw = MLX5_USER_CMDS_SUPP_UHW_QUERY_DEVICE | MLX5_USER_CMDS_SUPP_UHW_CREATE_AH,
    };
    COMMAND_WRITE(command, UVERBS_ATTR_GET_CONTEXT_NUM_COMP_VECTORS, completion_vectors);
    COMMAND_WRITE(command, UVERBS_ATTR_GET_CONTEXT_CORE_SUPPORT, core_support);
    COMMAND_WRITE(command, UVERBS_ATTR_UHW_OUT, response);
    return 0;
}

int device_query(const struct command *command)
{
    const struct nic_settings *settings = &nic.settings;
    /* The kernel's driver advertises atomics only where their replies come in the host's byte order. */
    bool atomics = atomic_is_supported(MLX5_OPCODE_ATOMIC_CS, sizeof(uint64_t)) &&
                   atomic_is_supported(MLX5_OPCODE_ATOMIC_FA, sizeof(uint64_t)) &&
                   !settings->big_endian_atomics;
    __be64 guid = htobe64(FIRST_NODE_GUID + command->context->device);

    struct mlx5_ib_query_device_resp driver = {.response_length = sizeof driver};
    struct ib_uverbs_ex_query_device_resp response = {.response_length = sizeof response};
    response.base = (struct ib_uverbs_query_device_resp){
        .fw_ver = (uint64_t)settings->firmware[0] << 32 | settings->firmware[1] << 16 | settings->firmware[2],
        .node_guid = guid,
        .sys_image_guid = guid,
        .vendor_id = settings->vendor_id,
        .vendor_part_id = settings->vendor_part_id,
        .device_cap_flags = IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_PORT_ACTIVE_EVENT |
                            (settings->max_mw ? IBV_DEVICE_MEM_MGT_EXTENSIONS | settings->window_flags : 0),
        .max_mr_size = settings->max_mr_size ? settings->max_mr_size : UINT64_MAX,
        .page_size_cap = ~UINT64_C(0xfff),
        .max_qp = QPS_PER_NODE,
        .max_cq = 1 << 20,
        .max_mr = 1 << 20,
        .max_mw = settings->max_mw,
        .max_pd = 1 << 20,
        .max_qp_wr = settings->max_qp_wr,
        .max_sge = settings->max_sge,
        .max_sge_rd = settings->max_sge,
        .max_cqe = settings->max_cqe,
        .max_srq = settings->max_srq,
        .max_srq_wr = settings->max_srq ? settings->max_srq_wr : 0,
        .max_srq_sge = settings->max_srq ? settings->max_srq_sge : 0,
        .max_qp_rd_atom = settings->max_qp_rd_atom,
        .max_qp_init_rd_atom = settings->max_qp_init_rd_atom,
        .max_res_rd_atom = settings->max_qp_rd_atom * QPS_PER_NODE,
        .atomic_cap = !atomics                   ? IBV_ATOMIC_NONE
                      : settings->global_atomics ? IBV_ATOMIC_GLOB
                                                 : IBV_ATOMIC_HCA,
        .max_pkeys = NIC_PKEY_TABLE_LENGTH,
        .phys_port_cnt = (uint8_t)settings->ports,
    };
    if (settings->odp) {
        response.odp_caps.general_caps =
            IBV_ODP_SUPPORT | (settings->implicit_odp ? IBV_ODP_SUPPORT_IMPLICIT : 0);
        response.odp_caps.per_transport_caps.rc_odp_caps = settings->odp_rc_operations;
    }
    if (settings->timestamps) {
        response.timestamp_mask = INT64_MAX;
        response.hca_core_clock = settings->clock_khz;
    }
    COMMAND_WRITE(command, UVERBS_ATTR_UHW_OUT, driver);
    COMMAND_WRITE(command, UVERBS_ATTR_CORE_OUT, response);
    return 0;
}

int device_query_port(const struct command *command)
{
    const struct nic_settings *settings = &nic.settings;
    uint32_t device = command->context->device;
    uint32_t port = (uint32_t)command_number(command, UVERBS_ATTR_QUERY_PORT_PORT_NUM);
    if (!port_exists(port))
        return EINVAL;

    bool down = port_is_down(device, port);
    const struct link_speed *speed = port_speed(settings->speed_gbps[device]);
    enum ibv_mtu mtu = IBV_MTU_256;
    while (mtu_in_bytes(mtu) < settings->mtu_bytes)
        mtu++;

    struct ib_uverbs_query_port_resp response = {
        .state = down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE,
        .phys_state = down ? PHYSICAL_STATE_DISABLED : PHYSICAL_STATE_LINK_UP,
        .link_layer = settings->infiniband ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET,
        .flags = settings->infiniband && !settings->grh_required ? 0 : IBV_QPF_GRH_REQUIRED,
        .lid = settings->infiniband ? port_lid(device, port) : 0,
        .max_mtu = IBV_MTU_4096,
        .active_mtu = mtu,
        .max_msg_sz = settings->hide_max_msg_sz ? 0 : settings->max_msg_sz,
        .gid_tbl_len = NIC_GID_TABLE_LENGTH,
        .pkey_tbl_len = NIC_PKEY_TABLE_LENGTH,
        .active_width = speed->width,
        .active_speed = speed->lane_speed,
        .max_vl_num = 1,
    };
    COMMAND_WRITE(command, UVERBS_ATTR_QUERY_PORT_RESP, response);
    return 0;
}

static struct ib_uverbs_gid_entry gid_entry(uint32_t device, uint32_t port, uint32_t index)
{
    struct nic_gid entry = port_gid(device, port, index);
    uint32_t interface = entry.foreign_interface ? entry.foreign_interface : nic.settings.interface_index;
    return (struct ib_uverbs_gid_entry){
        .gid = {entry.gid.global.subnet_prefix, entry.gid.global.interface_id},
        .gid_index = index,
        .port_num = port,
        .gid_type = nic.settings.infiniband ? IBV_GID_TYPE_IB : entry.type,
        .netdev_ifindex = nic.settings.infiniband ? 0 : interface,
    };
}

int device_query_gid(const struct command *command)
{
    uint64_t index = command_number(command, UVERBS_ATTR_QUERY_GID_ENTRY_GID_INDEX);
    uint64_t port = command_number(command, UVERBS_ATTR_QUERY_GID_ENTRY_PORT);
    if (!port_exists(port) || index >= NIC_GID_TABLE_LENGTH)
        return EINVAL;
    if (gid_is_hole(&nic.settings.gids[index].gid))
        return ENODATA;

    struct ib_uverbs_gid_entry entry = gid_entry(command->context->device, (uint32_t)port, (uint32_t)index);
    COMMAND_WRITE(command, UVERBS_ATTR_QUERY_GID_ENTRY_RESP_ENTRY, entry);
    return 0;
}

int device_query_gid_table(const struct command *command)
{
    struct ib_uverbs_gid_entry entries[NIC_MAX_PORTS * NIC_GID_TABLE_LENGTH];
    uint64_t count = 0;
    for (uint32_t port = FIRST_PORT; port_exists(port); port++)
        for (uint32_t index = 0; index < NIC_GID_TABLE_LENGTH; index++)
            if (!gid_is_hole(&nic.settings.gids[index].gid))
                entries[count++] = gid_entry(command->context->device, port, index);

    size_t bytes = count * sizeof entries[0];
    if (bytes > command_capacity(command, UVERBS_ATTR_QUERY_GID_TABLE_RESP_ENTRIES))
        return EINVAL;
    command_write(command, UVERBS_ATTR_QUERY_GID_TABLE_RESP_ENTRIES, entries, bytes);
    COMMAND_WRITE(command, UVERBS_ATTR_QUERY_GID_TABLE_RESP_NUM_ENTRIES, count);
    return 0;
}
