/* An SRD QP of the test's own stands in for a peer, for a stranger, and for what an earlier channel left. */
#include <infiniband/efadv.h>

#include "tests/unit/efa/lab.h"
#include "verbs/efa/packet.h"
#include "verbs/soft/record.h"

enum {
    QKEY = 77,
    ADDRESS = 5,
    TOKEN = 1234,
    MESSAGE_BYTES = STREAM_HEADER_BYTES + sizeof(uint64_t),
    PAYLOAD_MAX = 8 * KIB,
};

static struct pair pair;
static struct end *const end = &pair.b; /* whose peer is the test */
static struct endpoint target, own;
static struct ibv_qp_ex *qp;
static struct ibv_cq *cq;
static struct ibv_ah *ah;
static struct ibv_mr *mr;
static struct {
    struct efa_header header;
    uint8_t bytes[PAYLOAD_MAX];
} packet;

static void prepare(void)
{
    OK(peal_prepare(end->runtime, PEAL_CHANNEL_OPTIONS(.queue = end->queue), &end->channel));
    target = endpoint_of(end);
}

static void connect_anew(void)
{
    prepare();
    OK(shake_with(end, own));
    end_step(end);
}

static void begin(void)
{
    struct peal_domain_info domain = {.size = sizeof domain};

    pair_open(&pair, direct, PAIR_OPTIONS(.prepared = true, .config.close_timeout_ns = PEAL_MILLISECOND));
    OK(peal_domain_info(pair.a.runtime, 1, &domain));
    cq = ibv_create_cq(domain.context, 64, NULL, NULL, 0);
    mr = ibv_reg_mr(domain.pd, &packet, sizeof packet, IBV_ACCESS_LOCAL_WRITE);

    struct ibv_qp_init_attr_ex init = {.qp_type = IBV_QPT_DRIVER,
                                       .send_cq = cq,
                                       .recv_cq = cq,
                                       .cap = {16, 16, 1, 1},
                                       .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                                       .pd = domain.pd,
                                       .send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_READ};
    struct efadv_qp_init_attr srd = {.driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD};
    struct ibv_qp_attr attr = {.port_num = 1, .qkey = QKEY};
    const int masks[] = {
        [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, [IBV_QPS_RTS] = IBV_QP_SQ_PSN};
    qp = ibv_qp_to_qp_ex(efadv_create_qp_ex(domain.context, &init, &srd, sizeof srd));
    for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
        CHECK_EQ(ibv_modify_qp(&qp->qp_base, &attr, IBV_QP_STATE | masks[attr.qp_state]), 0);

    struct ibv_ah_attr address = {.is_global = 1, .port_num = 1};
    own = endpoint_of(&pair.a);
    own.address = ADDRESS;
    own.efa.qp_number = qp->qp_base.qp_num;
    own.efa.qkey = QKEY;
    own.efa.token = TOKEN;
    memcpy(address.grh.dgid.raw, own.efa.gid, sizeof own.efa.gid);
    ah = ibv_create_ah(domain.pd, &address);
    end->peer = NULL;
    connect_anew();
}

static void finish(void)
{
    ibv_destroy_qp(&qp->qp_base);
    ibv_destroy_cq(cq);
    ibv_destroy_ah(ah);
    ibv_dereg_mr(mr);
    pair_close(&pair);
}

TestSuite(packets, .init = begin, .fini = finish);

static struct efa_header header_of(uint16_t number, uint16_t offset)
{
    return (struct efa_header){target.efa.token, target.address,  ADDRESS, QKEY,
                               .number = number, .offset = offset};
}

static void transmit_bytes(struct efa_header header, size_t length)
{
    struct ibv_wc wc;

    packet.header = efa_header_order(header);
    ibv_wr_start(qp);
    qp->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_send(qp);
    ibv_wr_set_sge(qp, mr->lkey, (uintptr_t)&packet, (uint32_t)length);
    ibv_wr_set_ud_addr(qp, ah, target.efa.qp_number, target.efa.qkey);
    CHECK_EQ(ibv_wr_complete(qp), 0);
    AWAIT(ibv_poll_cq(cq, 1, &wc) == 1, nic_control()->step(16));
    CHECK_EQ(wc.status, IBV_WC_SUCCESS);
    end_step(end);
}

static void transmit(struct efa_header header, size_t payload_bytes)
{
    transmit_bytes(header, sizeof header + payload_bytes);
}

static void transmit_number(struct efa_header header, uint64_t number)
{
    const struct stream_record record = {STREAM_SEND, .length = sizeof number, .address = target.address,
                                         .credits = COUNTER_ORIGIN, .acks = COUNTER_ORIGIN};

    memcpy(packet.bytes + stream_record_encode(record, packet.bytes), &number, sizeof number);
    transmit(header, MESSAGE_BYTES);
}

Test(packets, they_are_put_back_in_order_and_a_repeat_is_dropped)
{
    for (uint16_t number = 9; number > 0; number--)
        transmit_number(header_of(number, number * MESSAGE_BYTES), number);
    transmit_number(header_of(3, 3 * MESSAGE_BYTES), 100);
    EXPECT_NOTHING(end);
    transmit_number(header_of(0, 0), 0);
    transmit_number(header_of(0, 0), 100);
    for (uint64_t number = 0; number < 10; number++)
        EXPECT_NUMBER(end, number);
    EXPECT_NOTHING(end);
}

Test(packets, those_of_a_stranger_are_ignored)
{
    struct efa_header wrong[] = {header_of(0, 0), header_of(0, 0), header_of(0, 0), header_of(0, 0),
                                 header_of(0, 0), header_of(0, 0), header_of(0, 0)};

    wrong[0].token++;
    wrong[1].address ^= 1 << 16;
    wrong[2].address = UINT32_MAX;
    wrong[3].address = 0;
    wrong[4].source_address++;
    wrong[5].source_qkey++;
    wrong[6].source_address = 0; /* a reset, with the wrong end's token */
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        transmit_number(wrong[i], 100);
    for (size_t length = 1; length < sizeof(struct efa_header); length++)
        transmit_bytes(header_of(0, 0), length);
    transmit_number(header_of(0, 0), 1);
    EXPECT_NUMBER(end, 1);
    EXPECT_NOTHING(end);
}

Test(packets, those_for_an_earlier_channel_do_not_reach_the_next)
{
    const struct efa_header stale = header_of(0, 0);

    OK(peal_disconnect(end->runtime, end->channel, 0));
    EXPECT(end, PEAL_CLOSED, 0);
    prepare();
    transmit_number(stale, 100);
    transmit_number((struct efa_header){stale.token, target.address, ADDRESS, .source_qkey = QKEY}, 100);
    /* This one is early, and kept. */
    transmit_number(header_of(0, 0), 1);
    OK(shake_with(end, own));
    EXPECT_NUMBER(end, 1);
    EXPECT_NOTHING(end);
}

Test(packets, what_another_sent_before_the_handshake_is_never_delivered)
{
    prepare();

    struct efa_header header = header_of(0, 0);
    header.source_address++;
    transmit_number(header, 100);
    OK(shake_with(end, own));
    EXPECT(end, PEAL_CLOSED, -ECONNRESET);
}

/* Those QPs outlive the channel, so its close could not shut the peer out of them. */
Test(packets, no_region_is_reached_through_the_qps_that_the_endpoint_names)
{
    static struct descriptor descriptor;
    const struct memory region = end_alloc(end, 8, REMOTE_ALL);
    const uint32_t qps[][2] = {{target.efa.qp_number, target.efa.qkey},
                               {target.efa.beats.qp_number, target.efa.beats.qkey}};
    uint8_t bytes[PEAL_DESCRIPTOR_MAX];
    struct ibv_wc wc;

    OK(descriptor_decode(&descriptor, bytes,
                         OK(peal_export(end->runtime, region.region, bytes, sizeof bytes))));
    for (size_t i = 0; i < COUNT_OF(qps); i++) {
        ibv_wr_start(qp);
        qp->wr_flags = IBV_SEND_SIGNALED;
        ibv_wr_rdma_read(qp, descriptor.extents->keys[1], descriptor.extents->address);
        ibv_wr_set_sge(qp, mr->lkey, (uintptr_t)&packet, 8);
        ibv_wr_set_ud_addr(qp, ah, qps[i][0], qps[i][1]);
        CHECK_EQ(ibv_wr_complete(qp), 0);
        AWAIT(ibv_poll_cq(cq, 1, &wc) == 1, nic_control()->step(16));
        CHECK_EQ(wc.vendor_err, NIC_EFA_BAD_RKEY);
    }
}

Test(packets, a_reset_ends_the_channel)
{
    transmit((struct efa_header){TOKEN, .address = target.address}, 0);
    EXPECT(end, PEAL_CLOSED, -ETIMEDOUT);
}

Test(packets, one_beyond_the_window_ends_its_channel)
{
    transmit(header_of(EFA_WINDOW_PACKETS, 0), 1);
    EXPECT(end, PEAL_CLOSED, -EPROTO);

    connect_anew();
    transmit(header_of(1, EFA_WINDOW_BYTES - 1), 2);
    EXPECT(end, PEAL_CLOSED, -EPROTO);

    /* Each fits, and together they claim more than the window. */
    connect_anew();
    for (int number = EFA_WINDOW_BYTES / PAYLOAD_MAX; number >= 0; number--)
        transmit(header_of((uint16_t)number, 0), PAYLOAD_MAX);
    EXPECT(end, PEAL_CLOSED, -EPROTO);
}

Test(packets, an_acknowledgement_of_what_was_never_sent_finishes_nothing)
{
    struct efa_header header = header_of(0, 0);

    OK(send_number(end, 1, 0));
    end_step(end);
    header.arrived = 2;
    header.taken = 2 * MESSAGE_BYTES;
    transmit(header, 0);
    EXPECT_NOTHING(end);
    header.arrived = 1;
    transmit(header, 0);
    EXPECT(end, PEAL_SEND, 0);
}

Test(packets, random_ones_from_the_peer_harm_only_their_channel)
{
    unsigned seed = 1, ended = 0;

    for (int i = 0; i < 3000; i++) {
        struct efa_header header = header_of((uint16_t)(rand_r(&seed) % 12), (uint16_t)rand_r(&seed));
        header.offset >>= rand_r(&seed) % 16;
        header.taken = (uint32_t)rand_r(&seed) >> rand_r(&seed) % 32;
        header.arrived = (uint32_t)rand_r(&seed) >> rand_r(&seed) % 32;
        pattern_fill(packet.bytes, PAYLOAD_MAX, seed);
        transmit(header, (size_t)rand_r(&seed) % PAYLOAD_MAX >> rand_r(&seed) % 12);
        ended += end_info(end).status != 0;
        /* A channel that has taken all twelve numbers ignores them from then on, but must still be listening.
         */
        const bool is_last = i % 100 == 99 && !end_info(end).status;
        if (is_last)
            transmit(header_of(12 + EFA_WINDOW_PACKETS, 0), 1);
        if (is_last || end_info(end).status) {
            EXPECT(end, PEAL_CLOSED, -EPROTO);
            connect_anew();
        }
    }
    CHECK(ended > 20);
    connect_anew();
    transmit_number(header_of(0, 0), 1);
    EXPECT_NUMBER(end, 1);
}

Test(packets, an_endpoint_that_is_out_of_range_is_refused_by_name)
{
    struct endpoint wrong[] = {own, own, own, own, own};

    wrong[0].efa.mtu = sizeof(struct efa_header);
    wrong[1].efa.qp_number = 1 << 16;
    wrong[2].efa.format++;
    wrong[3].efa.gid[0] = 0;
    wrong[4].efa.beats.qp_number = 1 << 17;
    prepare();
    CHECK_REFUSED(shake_with(end, wrong[0]), EINVAL, "MTU 32");
    CHECK_REFUSED(shake_with(end, wrong[1]), EINVAL, "0x10000");
    CHECK_REFUSED(shake_with(end, wrong[2]), EPROTONOSUPPORT, "format");
    CHECK_REFUSED(shake_with(end, wrong[3]), EHOSTUNREACH, "no way");
    CHECK_REFUSED(shake_with(end, wrong[4]), EINVAL, "0x20000");
    OK(shake_with(end, own));
}
