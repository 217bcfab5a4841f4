/* Several devices and ports on one fabric, and partitions. */
#include "tests/lab/nic/test/bench.h"

SUITE(fabric);

/*
 * Joins the first port of mlx5_0 to the second of mlx5_1, and returns how the near end addresses the far one.
 */
static struct ibv_qp_attr join_devices(struct ibv_pd *other)
{
    struct ibv_port_attr port;
    close_end(&near);
    close_end(&far);
    open_end(&near, (struct end_options){0});
    open_end(&far, (struct end_options){.pd = other});
    struct ibv_qp_attr out = path_to(far.qp->qp_num), back = path_to(near.qp->qp_num);
    back.port_num = back.ah_attr.port_num = 2;
    connect_qp(far.qp, back);
    cr_assert(ibv_query_gid(other->context, 2, 1, &out.ah_attr.grh.dgid) == 0 &&
              ibv_query_port(other->context, 2, &port) == 0);
    out.ah_attr.dlid = port.lid;
    return out;
}

static void write_along(struct ibv_qp_attr path, enum ibv_wc_status status)
{
    connect_qp(near.qp, path);
    post((struct request){IBV_WR_RDMA_WRITE, .length = 8});
    expect_completion(&near, 0, status);
}

static void check_two_devices(void)
{
    struct nic_settings settings;
    nic->get_settings(&settings);
    if (settings.devices < 2 || settings.ports < 2)
        cr_skip_test("needs --devices=2 --ports=2");
    struct nic_qp_info info;
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *second = ibv_open_device(devices[1]);
    struct ibv_pd *other = ibv_alloc_pd(second);
    struct ibv_device_attr device;
    cr_assert(ibv_query_device(second, &device) == 0 && device.node_guid == ibv_get_device_guid(devices[1]) &&
              device.node_guid != ibv_get_device_guid(devices[0]));
    ibv_free_device_list(devices);

    write_along(join_devices(other), IBV_WC_SUCCESS);
    cr_assert(nic->describe_qp(far.qp->qp_num, &info) == 0 && info.device == 1 &&
              info.pd_handle == other->handle);
    join_devices(other);
    write_along(path_to(far.qp->qp_num), IBV_WC_RETRY_EXC_ERR);

    struct ibv_qp_attr path = join_devices(other);
    struct ibv_mr *foreign = ibv_reg_mr(pd, far.bytes, 8, FULL_ACCESS);
    far.mr->rkey = foreign->rkey;
    write_along(path, IBV_WC_REM_ACCESS_ERR);
    ibv_dereg_mr(foreign);

    CONFIGURE(down_ports[1], 1);
    write_along(join_devices(other), IBV_WC_SUCCESS);
    CONFIGURE(down_ports[1], 2);
    write_along(join_devices(other), IBV_WC_RETRY_EXC_ERR);
    close_end(&far);
    cr_assert(ibv_dealloc_pd(other) == 0 && ibv_close_device(second) == 0);
}

Test(fabric, each_device_has_its_own_gids_and_keys)
{
    check_two_devices();
}

Test(fabric, each_device_has_its_own_lids)
{
    CONFIGURE(infiniband, true);
    check_two_devices();
}

Test(fabric, both_ends_must_be_in_one_partition)
{
    struct nic_settings settings;
    nic->get_settings(&settings);
    for (int index = 0; index < NIC_PKEY_TABLE_LENGTH; index++) {
        __be16 pkey;
        open_pair((struct end_options){0});
        cr_assert(ibv_query_pkey(context, 1, index, &pkey) == 0 && be16toh(pkey) == settings.pkeys[index]);
        struct ibv_qp_attr out = path_to(far.qp->qp_num), back = path_to(near.qp->qp_num);
        out.pkey_index = (uint16_t)index;
        back.pkey_index = 1;
        connect_qp(far.qp, back);
        write_along(out, index == 1 ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR);
    }
}
