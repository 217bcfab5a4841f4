/* Answers questions about the device and its one port from the settings, on the thread that asks. */
#include "tests/lab/nic/model/command.h"

#include <errno.h>

enum {
    VENDOR_MELLANOX = 0x02c9,
    PART_CONNECTX_5 = 0x1017,
    PHYSICAL_STATE_DISABLED = 3,
    PHYSICAL_STATE_LINK_UP = 5,
    WIDTH_4X = 2,
    SPEED_EDR = 32,
    LOOPBACK_INTERFACE = 1,
};

#define NODE_GUID 0x020000fffe000001

int device_get_context(const struct command *command)
{
    struct mlx5_ib_alloc_ucontext_req_v2 request;
    COMMAND_READ(command, UVERBS_ATTR_UHW_IN, request);
    /* libmlx5 asks again without it. */
    if (request.flags & MLX5_IB_ALLOC_UCTX_DEVX)
        return EOPNOTSUPP;

    uint32_t completion_vectors = 1;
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
        .max_send_wqebb = 1 << 15,
        .max_recv_wr = nic.settings.max_qp_wr,
        .num_ports = 1,
        .cqe_version = 1,
        .cmds_supp_uhw = MLX5_USER_CMDS_SUPP_UHW_QUERY_DEVICE,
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
    bool atomics = settings->atomics && !settings->big_endian_atomics;

    struct mlx5_ib_query_device_resp driver = {.response_length = sizeof driver};
    struct ib_uverbs_ex_query_device_resp response = {.response_length = sizeof response};
    response.base = (struct ib_uverbs_query_device_resp){
        .fw_ver = UINT64_C(16) << 32,
        .node_guid = htobe64(NODE_GUID),
        .sys_image_guid = htobe64(NODE_GUID),
        .vendor_id = VENDOR_MELLANOX,
        .vendor_part_id = PART_CONNECTX_5,
        .device_cap_flags = IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_PORT_ACTIVE_EVENT,
        .max_mr_size = UINT64_MAX,
        .page_size_cap = ~UINT64_C(0xfff),
        .max_qp = QPS_PER_NODE,
        .max_cq = 1 << 20,
        .max_mr = 1 << 20,
        .max_pd = 1 << 20,
        .max_qp_wr = settings->max_qp_wr,
        .max_sge = settings->max_sge,
        .max_sge_rd = settings->max_sge,
        .max_cqe = settings->max_cqe,
        .max_qp_rd_atom = settings->max_qp_rd_atom,
        .max_qp_init_rd_atom = settings->max_qp_init_rd_atom,
        .max_res_rd_atom = settings->max_qp_rd_atom * QPS_PER_NODE,
        .atomic_cap = atomics ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE,
        .max_pkeys = 1,
        .phys_port_cnt = 1,
    };
    COMMAND_WRITE(command, UVERBS_ATTR_UHW_OUT, driver);
    COMMAND_WRITE(command, UVERBS_ATTR_CORE_OUT, response);
    return 0;
}

int device_query_port(const struct command *command)
{
    const struct nic_settings *settings = &nic.settings;
    if (command_number(command, UVERBS_ATTR_QUERY_PORT_PORT_NUM) != ONLY_PORT)
        return EINVAL;

    enum ibv_mtu mtu = IBV_MTU_256;
    while (mtu_in_bytes(mtu) < settings->mtu_bytes)
        mtu++;

    struct ib_uverbs_query_port_resp response = {
        .state = settings->port_down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE,
        .phys_state = settings->port_down ? PHYSICAL_STATE_DISABLED : PHYSICAL_STATE_LINK_UP,
        .link_layer = settings->infiniband ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET,
        .flags = settings->infiniband ? 0 : IBV_QPF_GRH_REQUIRED,
        .lid = settings->infiniband ? (uint16_t)settings->lid : 0,
        .max_mtu = IBV_MTU_4096,
        .active_mtu = mtu,
        .max_msg_sz = settings->max_msg_sz,
        .gid_tbl_len = NIC_GID_TABLE_LENGTH,
        .pkey_tbl_len = 1,
        .active_width = WIDTH_4X,
        .active_speed = SPEED_EDR,
        .max_vl_num = 1,
    };
    COMMAND_WRITE(command, UVERBS_ATTR_QUERY_PORT_RESP, response);
    return 0;
}

static struct ib_uverbs_gid_entry gid_entry(uint32_t index)
{
    const struct nic_gid *entry = &nic.settings.gids[index];
    return (struct ib_uverbs_gid_entry){
        .gid = {entry->gid.global.subnet_prefix, entry->gid.global.interface_id},
        .gid_index = index,
        .port_num = ONLY_PORT,
        .gid_type = nic.settings.infiniband ? IBV_GID_TYPE_IB : entry->type,
        .netdev_ifindex = nic.settings.infiniband ? 0 : LOOPBACK_INTERFACE,
    };
}

int device_query_gid(const struct command *command)
{
    uint64_t index = command_number(command, UVERBS_ATTR_QUERY_GID_ENTRY_GID_INDEX);
    if (command_number(command, UVERBS_ATTR_QUERY_GID_ENTRY_PORT) != ONLY_PORT ||
        index >= NIC_GID_TABLE_LENGTH)
        return EINVAL;
    if (gid_is_hole(&nic.settings.gids[index].gid))
        return ENODATA;

    struct ib_uverbs_gid_entry entry = gid_entry((uint32_t)index);
    COMMAND_WRITE(command, UVERBS_ATTR_QUERY_GID_ENTRY_RESP_ENTRY, entry);
    return 0;
}

int device_query_gid_table(const struct command *command)
{
    struct ib_uverbs_gid_entry entries[NIC_GID_TABLE_LENGTH];
    uint64_t count = 0;
    for (uint32_t index = 0; index < NIC_GID_TABLE_LENGTH; index++)
        if (!gid_is_hole(&nic.settings.gids[index].gid))
            entries[count++] = gid_entry(index);

    size_t bytes = count * sizeof entries[0];
    if (bytes > command_capacity(command, UVERBS_ATTR_QUERY_GID_TABLE_RESP_ENTRIES))
        return EINVAL;
    command_write(command, UVERBS_ATTR_QUERY_GID_TABLE_RESP_ENTRIES, entries, bytes);
    COMMAND_WRITE(command, UVERBS_ATTR_QUERY_GID_TABLE_RESP_NUM_ENTRIES, count);
    return 0;
}
