/* The device's clock, and the timestamps that it puts on completions. */
#include "tests/lab/nic/test/bench.h"

SUITE(clock);

static uint64_t read_clock(void)
{
    struct ibv_values_ex values = {.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
    cr_assert_eq(ibv_query_rt_values_ex(context, &values), 0);
    return (uint64_t)values.raw_clock.tv_nsec;
}

static uint64_t timestamp_of_a_write(void)
{
    struct ibv_cq_ex *cq = (struct ibv_cq_ex *)near.cq;
    post((struct request){IBV_WR_RDMA_WRITE, .length = 8});
    AWAIT(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}) == 0);
    uint64_t ticks = ibv_wc_read_completion_ts(cq);
    ibv_end_poll(cq);
    return ticks;
}

Test(clock, completions_are_stamped_at_the_stated_rate)
{
    struct ibv_device_attr_ex device;
    connect_pair((struct end_options){.timestamps = true});
    cr_assert_eq(ibv_query_device_ex(context, NULL, &device), 0);
    cr_assert(device.hca_core_clock == 156250 && device.completion_timestamp_mask);

    uint64_t start_ns = now_ns(), before = read_clock(), first = timestamp_of_a_write(),
             first_seen_ns = now_ns();
    AWAIT(read_clock() > first + device.hca_core_clock);
    uint64_t second_posted_ns = now_ns(), second = timestamp_of_a_write(), end_ns = now_ns();
    cr_assert(before <= first && second <= read_clock());
    cr_assert_geq((second - first + 1) * 1000000 / device.hca_core_clock, second_posted_ns - first_seen_ns);
    cr_assert_leq((second - first - 1) * 1000000 / device.hca_core_clock, end_ns - start_ns);

    struct nic_qp_info qp;
    struct nic_cq_info cq;
    cr_assert(nic->describe_qp(near.qp->qp_num, &qp) == 0 && nic->describe_cq(qp.send_cq_number, &cq) == 0);
    cr_assert(cq.timestamps && cq.entries == (uint32_t)near.cq->cqe + 1);
}

Test(clock, a_device_may_have_none)
{
    struct ibv_device_attr_ex device;
    struct ibv_cq_init_attr_ex cq = {.cqe = 1, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP};
    CONFIGURE(timestamps, false);
    open_device();
    cr_assert_eq(ibv_query_device_ex(context, NULL, &device), 0);
    cr_assert(!device.hca_core_clock && !device.completion_timestamp_mask);
    cr_assert(!ibv_create_cq_ex(context, &cq) && errno == EOPNOTSUPP);
    cr_assert_eq(
        ibv_query_rt_values_ex(context, &(struct ibv_values_ex){.comp_mask = IBV_VALUES_MASK_RAW_CLOCK}),
        EOPNOTSUPP);
}
