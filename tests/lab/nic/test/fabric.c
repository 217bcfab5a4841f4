/* Several devices and ports on one fabric, partitions, and what stands between two ends. */
#include "tests/lab/nic/test/bench.h"

#include <pthread.h>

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

/* launcher.sh runs this again with a limited member in entry 0. */
Test(fabric, two_limited_members_cannot_talk)
{
    __be16 pkey;
    connect_pair((struct end_options){0});
    cr_assert_eq(ibv_query_pkey(context, 1, 0, &pkey), 0);
    post((struct request){IBV_WR_RDMA_WRITE, .length = 8});
    expect_completion(&near, 0, be16toh(pkey) & 0x8000 ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR);
}

Test(fabric, an_infiniband_port_can_require_a_global_route)
{
    struct ibv_port_attr port;
    CONFIGURE(infiniband, true);
    CONFIGURE(grh_required, true);
    open_pair((struct end_options){0});
    cr_assert(ibv_query_port(context, 1, &port) == 0 && port.flags & IBV_QPF_GRH_REQUIRED);
    struct ibv_qp_attr out = path_to(far.qp->qp_num), back = path_to(near.qp->qp_num);
    cr_assert(move_qp(near.qp, out, IBV_QPS_INIT) == 0 && move_qp(near.qp, out, IBV_QPS_RTR) == EINVAL);
    out.ah_attr.is_global = back.ah_attr.is_global = 1;
    connect_qp(far.qp, back);
    write_along(out, IBV_WC_SUCCESS);
}

Test(fabric, a_request_outlasts_a_flap_within_its_retries)
{
    connect_pair((struct end_options){0});
    nic->pause();
    nic->raise_event(NIC_ALL, IBV_EVENT_PORT_ERR);
    post((struct request){IBV_WR_RDMA_WRITE, 1, .length = 8});
    post((struct request){IBV_WR_RDMA_WRITE, 2, .length = 16});
    while (counters(NIC_ALL).timeouts < 7 && !counters(NIC_ALL).send_cqes)
        nic->step(2);
    cr_assert_eq(far.words[0], 0);
    nic->raise_event(NIC_ALL, IBV_EVENT_PORT_ACTIVE);
    nic->settle();
    expect_completion(&near, 1, IBV_WC_SUCCESS);
    expect_completion(&near, 2, IBV_WC_SUCCESS);

    nic->raise_event(NIC_ALL, IBV_EVENT_PORT_ERR);
    nic->resume();
    uint64_t start_ns = now_ns();
    post((struct request){IBV_WR_RDMA_WRITE, 3, .length = 8});
    expect_completion(&near, 3, IBV_WC_RETRY_EXC_ERR);
    cr_assert_geq(now_ns() - start_ns, 7 * (UINT64_C(4096) << 14));
    cr_assert_eq(counters(NIC_ALL).timeouts, 7 + 8);
}

static void *move_to_rtr(void *result)
{
    *(int *)result = move_qp(near.qp, path_to(far.qp->qp_num), IBV_QPS_RTR);
    return NULL;
}

Test(fabric, a_silent_neighbour_blocks_rtr_and_then_times_it_out)
{
    pthread_t thread;
    int result;
    open_pair((struct end_options){0});
    cr_assert_eq(move_qp(near.qp, path_to(0), IBV_QPS_INIT), 0);
    nic->hold(near.qp->qp_num, NIC_HOLD_NEIGHBOUR);
    CONFIGURE(neighbour_timeout_ms, 1);
    move_to_rtr(&result);
    cr_assert(result == ETIMEDOUT && counters(NIC_ALL).neighbour_timeouts == 1);

    CONFIGURE(neighbour_timeout_ms, 60000);
    cr_assert_eq(pthread_create(&thread, NULL, move_to_rtr, &result), 0);
    AWAIT(counters(NIC_ALL).held_neighbours == 1);
    connect_qp(far.qp, path_to(near.qp->qp_num));
    nic->release(near.qp->qp_num, NIC_HOLD_NEIGHBOUR);
    pthread_join(thread, NULL);
    cr_assert_eq(result, 0);
}

Test(fabric, a_gid_of_another_namespace_is_listed_but_leads_nowhere)
{
    struct ibv_gid_entry entry;
    CONFIGURE(gids[1].foreign_interface, 4242);
    open_pair((struct end_options){0});
    cr_assert(ibv_query_gid_ex(context, 1, 1, &entry, 0) == 0 && entry.ndev_ifindex == 4242);
    cr_assert(ibv_query_gid_ex(context, 1, 0, &entry, 0) == 0 && entry.ndev_ifindex == 1);
    cr_assert_eq(move_qp(near.qp, path_to(0), IBV_QPS_INIT), 0);
    cr_assert_eq(move_qp(near.qp, path_to(far.qp->qp_num), IBV_QPS_RTR), ENETUNREACH);
}

Test(fabric, ece_gives_what_is_both_asked_for_and_offered)
{
    struct ibv_ece ece;
    struct nic_qp_info info;
    CONFIGURE(ece_options, 0x10000003);
    open_pair((struct end_options){0});
    cr_assert(ibv_query_ece(near.qp, &ece) == 0 && ece.options == 0x10000003);
    ece.options = 0x10000005;
    cr_assert_eq(ibv_set_ece(near.qp, &ece), 0);
    connect_qp(far.qp, path_to(near.qp->qp_num));
    write_along(path_to(far.qp->qp_num), IBV_WC_SUCCESS);
    cr_assert(ibv_query_ece(near.qp, &ece) == 0 && ece.options == 0x10000001);
    cr_assert(nic->describe_qp(near.qp->qp_num, &info) == 0 && info.ece_requested == 0x10000005 &&
              info.ece_options == 0x10000001);
    cr_assert(nic->describe_qp(far.qp->qp_num, &info) == 0 && !info.ece_options);

    bench_end();
    CONFIGURE(ece_options, 0);
    open_pair((struct end_options){0});
    cr_assert_eq(ibv_set_ece(near.qp, &ece), EOPNOTSUPP);
}
