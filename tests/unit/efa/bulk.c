/* Long reads and writes are the device's, and keep their order and their checks. */
#include "tests/unit/efa/lab.h"
#include "verbs/efa/efa.h"

enum {
    BULK = 32 * KIB,
};

/* PEAL_TEST_EFA_WRITES says that libefa is new enough. */
static bool has_writes(void)
{
    struct peal_capabilities can = {.size = sizeof can};

    OK(peal_capabilities("efa_0", PEAL_PROVIDER_EFA, &can));
    CHECK(can.flags & PEAL_CAN_DEVICE_WRITES || !getenv("PEAL_TEST_EFA_WRITES"));
    return can.flags & PEAL_CAN_DEVICE_WRITES;
}

/* Returns whether it was the device that read. The first read has the ends make their bulk QPs. */
static bool read_by_device(struct end *end, struct peal_remote remote, struct memory local)
{
    const uint64_t before = counted().efa_reads;

    DONE(end, peal_read(end->queue, remote, 0, slice(local, 0, BULK), 0, 0));
    return counted().efa_reads > before;
}

/* A long write, or a read if libefa has no writes, which the device has been given and has not begun. */
struct late {
    struct memory target, local;
    enum peal_kind kind;
};

static struct late start_late(struct end *end, struct peal_remote remote, struct memory target)
{
    const struct late late = {target, end_alloc(end, BULK, 0), has_writes() ? PEAL_WRITE : PEAL_READ};

    CHECK(read_by_device(end, remote, late.local));
    memset(target.bytes, 1, BULK);
    memset(late.local.bytes, 2, BULK);
    end_idle(end, GLANCE_NS);
    nic_control()->settle();
    OK(nic_control()->hold(NIC_ALL, NIC_HOLD_READS));

    const uint64_t requests = counted().work_requests;
    OK((has_writes() ? peal_write : peal_read)(end->queue, remote, 0, whole(late.local), 0, 0));
    AWAIT(counted().work_requests > requests, end_step(end));
    return late;
}

static void check_moves_nothing(struct late late)
{
    OK(nic_control()->release(NIC_ALL, NIC_HOLD_READS));
    nic_control()->settle();
    CHECK_FILLED(late.target.bytes, BULK, 1);
    CHECK_FILLED(late.local.bytes, BULK, 2);
}

PAIR_TEST(bulk, the_device_moves_what_is_long_and_the_poller_the_rest)
{
    const struct memory target = end_alloc(b, MIB, REMOTE_ALL), local = end_alloc(a, 2 * MIB, 0);
    const struct peal_remote remote = end_import(a, target);

    for (uint64_t length = BULK - 1; length < MIB; length = length < BULK ? BULK : 5 * length + 3) {
        const struct nic_counters before = counted();
        pattern_fill(local.bytes, length, length);
        OK(peal_write(a->queue, remote, 7, slice(local, 0, length), 0, PEAL_QUIET));
        DONE(a, peal_read(a->queue, remote, 7, slice(local, MIB, length), 0, 0));
        CHECK_PATTERN(local.bytes + MIB, length, length);
        CHECK_EQ(counted().efa_reads - before.efa_reads, length >= BULK);
        CHECK_EQ(counted().efa_writes - before.efa_writes, length >= BULK && has_writes());
    }
}

Test(bulk, once_set_up_it_needs_nothing_of_the_peers_poller_and_is_cut_to_the_devices_limit)
{
    struct pair pair;

    CONFIGURE(efa_rdma_bytes, 1000);
    pair_open(&pair, direct, NULL);

    const struct memory target = end_alloc(&pair.b, 100000, REMOTE_ALL);
    const struct scattered local = end_scatter(&pair.a, 4, 25000, 0);
    const struct peal_remote remote = end_import(&pair.a, target);
    struct end a = alone(&pair.a);
    CHECK(read_by_device(&pair.a, remote, local.memory));

    const uint64_t before = counted().efa_reads;
    pattern_fill(target.bytes, target.length, 1);
    DONE(&a, peal_read(a.queue, remote, 0, whole(local.memory), 0, 0));
    CHECK_SCATTERED(&local, 0, target.length, 1);
    CHECK_EQ(counted().efa_reads - before, 100);
    pair_close(&pair);
}

PAIR_TEST(bulk, writes_of_both_kinds_to_one_place_land_in_order_before_their_notice)
{
    const struct memory target = end_alloc(b, BULK, REMOTE_ALL), local = end_alloc(a, 4 * BULK, 0);
    const struct peal_remote remote = end_import(a, target);

    for (uint32_t round = 0; round < 30; round++) {
        for (size_t i = 0; i < 4; i++)
            pattern_fill(local.bytes + i * BULK, BULK, 4 * round + i);
        OK(peal_write(a->queue, remote, 0, slice(local, 0, BULK - 1), 0, PEAL_QUIET));
        OK(peal_write(a->queue, remote, 0, slice(local, BULK, BULK), 0, PEAL_QUIET));
        OK(peal_write(a->queue, remote, 0, slice(local, 2 * BULK, BULK - 1), 0, PEAL_QUIET));

        const struct peal_slice newest = slice(local, 3 * BULK, BULK);
        const struct peal_op op = {PEAL_WRITE,       round % 2 ? PEAL_IMMEDIATE : 0,
                                   .remote = remote, .slices = &newest,
                                   .slice_count = 1, .immediate = round % 2 ? round : 0};
        const int64_t last = OK(peal_submit(a->queue, &op, 1, NULL));
        if (round % 2 == 0)
            OK(send_number(a, round, PEAL_QUIET));

        const struct peal_completion notice = NEXT(b);
        CHECK_PATTERN(target.bytes, BULK, 4 * round + 3);
        CHECK_EQ(notice.length, round % 2 ? BULK : sizeof(uint64_t));
        CHECK(round % 2 == 0 || notice.immediate == round);
        OK(peal_release(b->queue, &notice));
        DONE(a, last);
    }
    CHECK(counted().efa_overtakes > 0);
}

PAIR_TEST(bulk, a_late_one_holds_back_its_own_channel_and_no_other)
{
    const struct memory target = end_alloc(b, BULK, REMOTE_ALL), local = end_alloc(a, BULK, 0);
    const struct peal_remote remote = end_import(a, target);
    struct end near, far;

    pair_add_channel(pair, NULL, &near, &far);
    OK(nic_control()->hold(NIC_ALL, NIC_HOLD_READS));
    OK((has_writes() ? peal_write : peal_read)(a->queue, remote, 0, whole(local), 0, PEAL_QUIET));
    OK(send_number(a, 1, PEAL_QUIET));
    CHECK_DELIVERS(&near);
    EXPECT_NOTHING(b);
    OK(nic_control()->release(NIC_ALL, NIC_HOLD_READS));
    EXPECT_NUMBER(b, 1);
}

PAIR_TEST(bulk, a_close_takes_its_buffer_back_from_the_device)
{
    const struct memory target = end_alloc(b, BULK, REMOTE_ALL);
    const struct late late = start_late(a, end_import(a, target), target);
    struct end near = alone(a);

    OK(peal_disconnect(a->runtime, a->channel, 0));
    CHECK(EXPECT(&near, late.kind, -ECANCELED).flags & PEAL_MAY_ARRIVE);
    EXPECT(&near, PEAL_CLOSED, -ECANCELED);
    check_moves_nothing(late);
    EXPECT(b, PEAL_CLOSED, -ECONNRESET);
}

/* The initiator is not stepped, so it does nothing about the close. */
Test(bulk, it_does_not_reach_a_target_whose_channel_has_closed)
{
    struct pair pair;

    pair_open(&pair, direct, NULL);

    const struct memory target = end_alloc(&pair.b, BULK, REMOTE_ALL);
    const struct late late = start_late(&pair.a, end_import(&pair.a, target), target);
    struct end far = alone(&pair.b);
    OK(peal_disconnect(far.runtime, far.channel, 0));
    EXPECT(&far, PEAL_CLOSED, 0);
    check_moves_nothing(late);
    EXPECT(&pair.a, late.kind, -ECANCELED);
    pair_close(&pair);
}

PAIR_TEST(bulk, nor_a_region_that_was_deregistered_meanwhile)
{
    static uint8_t bytes[BULK];
    struct memory target = {.bytes = bytes, .length = BULK};

    OK(peal_register(b->runtime, bytes, BULK, REMOTE_ALL, &target.region));

    const struct late late = start_late(a, end_import(a, target), target);
    end_deregister(b, target.region);
    check_moves_nothing(late);
    EXPECT(a, late.kind, -EACCES);
}

PAIR_TEST(bulk, nor_a_grant_that_was_revoked_meanwhile)
{
    const struct memory target = end_alloc(b, BULK, 0);
    const struct granted granted = end_import_grant(a, whole(target), REMOTE_ALL);
    const struct late late = start_late(a, granted.remote, target);

    end_revoke(b, granted.grant);
    check_moves_nothing(late);
    EXPECT(a, late.kind, -EACCES);
}

PAIR_TEST(bulk, channels_take_turns_with_a_bounded_number_of_qps)
{
    enum {
        CHANNELS = EFA_BULK_QPS + 2
    };
    const struct memory target = end_alloc(b, BULK, REMOTE_ALL), local = end_alloc(a, BULK, 0);
    const uint64_t qps = counted().live_qps;
    struct end near[CHANNELS], far[CHANNELS];
    struct peal_remote remotes[CHANNELS];

    for (size_t i = 0; i < CHANNELS; i++) {
        pair_add_channel(pair, NULL, &near[i], &far[i]);
        remotes[i] = end_import(&near[i], target);
    }
    /* The first comes again, when it has lost its QPs. */
    for (size_t i = 0; i <= CHANNELS; i++) {
        pattern_fill(target.bytes, BULK, i);
        AWAIT(read_by_device(&near[i % CHANNELS], remotes[i % CHANNELS], local), {
            CHECK_PATTERN(local.bytes, BULK, i);
            end_idle(a, GLANCE_NS);
        });
        CHECK_PATTERN(local.bytes, BULK, i);
    }
    AWAIT(counted().live_qps == qps + 2 * EFA_BULK_QPS, end_step(a));
}

/* One QP is enough for the initiator, so that the target has to decline. */
PAIR_TEST(bulk, it_is_served_while_the_device_has_no_qp_to_spare)
{
    static struct ibv_qp *hogs[1024];
    const struct memory target = end_alloc(b, BULK, REMOTE_ALL), local = end_alloc(a, BULK, 0);
    const struct peal_remote remote = end_import(a, target);
    struct peal_domain_info domain = {.size = sizeof domain};
    size_t count = 0;

    OK(peal_domain_info(a->runtime, 1, &domain));

    struct ibv_cq *cq = ibv_create_cq(domain.context, 2, NULL, NULL, 0);
    struct ibv_qp_init_attr init = {.send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_UD};
    while ((hogs[count] = ibv_create_qp(domain.pd, &init)))
        CHECK(++count < COUNT_OF(hogs));
    for (uint64_t spare = 0; spare < 2; spare++) {
        pattern_fill(target.bytes, BULK, spare);
        CHECK(!read_by_device(a, remote, local));
        CHECK_PATTERN(local.bytes, BULK, spare);
        CHECK_EQ(ibv_destroy_qp(hogs[--count]), 0);
        end_idle(a, 150 * PEAL_MILLISECOND);
    }
    AWAIT(read_by_device(a, remote, local), end_idle(a, GLANCE_NS));
    while (count > 0)
        ibv_destroy_qp(hogs[--count]);
    ibv_destroy_cq(cq);
}

PAIR_TEST(bulk, a_channel_that_withholds_reads_has_no_qp_that_would_serve_them,
          .b.transport.access = PEAL_REMOTE_WRITE)
{
    const struct memory target = end_alloc(a, BULK, REMOTE_ALL), local = end_alloc(b, BULK, 0);

    CHECK(!read_by_device(b, end_import(b, target), local));
}

PAIR_TEST(bulk, nor_has_one_that_withholds_writes_if_the_device_can_write,
          .b.transport.access = PEAL_REMOTE_READ)
{
    const struct memory target = end_alloc(b, BULK, REMOTE_ALL), local = end_alloc(a, BULK, 0);

    CHECK_EQ(read_by_device(a, end_import(a, target), local), !has_writes());
}

PAIR_TEST(bulk, a_revoked_grant_refuses_it_and_ends_both_ends)
{
    const struct memory target = end_alloc(b, BULK, 0), local = end_alloc(a, BULK, 0);

    for (enum peal_kind kind = PEAL_WRITE; kind <= PEAL_READ; kind++) {
        struct end near, far;
        pair_add_channel(pair, PAIR_OPTIONS(.listened = true), &near, &far);

        const struct granted granted = end_import_grant(&near, whole(target), REMOTE_ALL);
        memset(target.bytes, 1, BULK);
        memset(local.bytes, 2, BULK);
        end_revoke(&far, granted.grant);
        OK((kind == PEAL_WRITE ? peal_write : peal_read)(a->queue, granted.remote, 0, whole(local), 0, 0));
        OK(send_number(&near, 1, 0));
        EXPECT(&near, kind, -EACCES);
        EXPECT(&near, PEAL_SEND, -ECANCELED);
        EXPECT(&near, PEAL_CLOSED, -EACCES);
        EXPECT(&far, PEAL_CLOSED, -EACCES);
        CHECK_FILLED(target.bytes, BULK, 1);
        CHECK_FILLED(local.bytes, BULK, 2);
    }
}

Test(bulk, with_a_peer_whose_device_has_none_it_is_served)
{
    struct pair pair;

    pair_open(&pair, direct, PAIR_OPTIONS(.prepared = true));

    struct endpoint of_b = endpoint_of(&pair.b);
    of_b.efa.rights = 0;
    OK(shake_with(&pair.b, endpoint_of(&pair.a)));
    OK(shake_with(&pair.a, of_b));

    const struct memory target = end_alloc(&pair.b, BULK, REMOTE_ALL), local = end_alloc(&pair.a, BULK, 0);
    pattern_fill(target.bytes, BULK, 1);
    DONE(&pair.a, peal_read(pair.a.queue, end_import(&pair.a, target), 0, whole(local), 0, 0));
    CHECK_PATTERN(local.bytes, BULK, 1);
    CHECK_EQ(counted().efa_reads, 0);
    pair_close(&pair);
}

PAIR_TEST(bulk, neither_it_nor_a_served_read_reaches_another_domains_region)
{
    const uint32_t second = OK(peal_domain_open(b->runtime, NULL));
    const struct memory local = end_alloc(a, BULK, 0);
    const struct memory target = end_open_region(
        b, PEAL_REGION_OPTIONS(.flags = REMOTE_ALL, .domains = PEAL_DOMAIN_BIT(second), .allocate = BULK));
    static struct descriptor descriptor;
    uint8_t bytes[PEAL_DESCRIPTOR_MAX];

    OK(descriptor_decode(&descriptor, bytes,
                         OK(peal_export(b->runtime, target.region, bytes, sizeof bytes))));
    descriptor.domains |= PEAL_DOMAIN_BIT(1);
    descriptor.extents->keys[1] = descriptor.extents->keys[second];
    memset(target.bytes, 1, BULK);
    for (uint64_t length = BULK - 1; length <= BULK; length++) {
        struct end near, far;
        struct peal_remote remote;
        pair_add_channel(pair, PAIR_OPTIONS(.no_events = true), &near, &far);
        OK(peal_import(a->runtime, near.channel, bytes,
                       OK(descriptor_encode(&descriptor, bytes, sizeof bytes)), &remote));
        CHECK_EQ(WAIT(&near, peal_read(a->queue, remote, 0, slice(local, 0, length), 0, 0)).status, -EACCES);
        CHECK_FILLED(local.bytes, BULK, 0);
    }
}

/* Whenever the poller looks, a read has finished, and its completion fills the caller's array. */
Test(bulk, a_stream_of_them_does_not_starve_messages)
{
    struct peal_completion completion = {0};
    struct end near, far;
    struct pair pair;

    CONFIGURE(disorder, 0);
    pair_open(&pair, direct, NULL);
    pair_add_channel(&pair, NULL, &near, &far);
    CHECK_DELIVERS(&far);

    const struct peal_remote remote = end_import(&pair.a, end_alloc(&pair.b, BULK, REMOTE_ALL));
    const struct memory local = end_alloc(&pair.a, BULK, 0);
    CHECK(read_by_device(&pair.a, remote, local));
    OK(send_number(&far, 1, PEAL_QUIET));
    peal_flush(far.queue);
    for (int reads = 0; completion.kind != PEAL_MESSAGE; reads++) {
        CHECK(reads < 10);
        OK(peal_read(near.queue, remote, 0, whole(local), 0, 0));
        peal_flush(near.queue);
        nic_control()->settle();
        CHECK_EQ(peal_reap(near.queue, &completion, 1, PATIENCE_NS), 1);
    }
    pair_close(&pair);
}
