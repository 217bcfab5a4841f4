/* How the provider is chosen, and what it does when a peer stalls or is gone, or the device fails. */
#include "tests/unit/efa/lab.h"

#define SHORT_TIMEOUT_NS (100 * PEAL_MILLISECOND)

Test(choice, auto_takes_efa_and_what_needs_rc_is_refused_by_name)
{
    struct peal_runtime_info info = {.size = sizeof info};
    struct peal_runtime *runtime;
    struct peal_listener *listener;

    CHECK_REFUSED(peal_open(PEAL_CONFIG(.provider = PEAL_PROVIDER_VERBS, .direct_pollers = 1), &runtime),
                  EOPNOTSUPP, "use efa");
    OK(peal_open(PEAL_CONFIG(.direct_pollers = 1), &runtime));
    OK(peal_runtime_info(runtime, &info));
    CHECK_EQ(info.provider, PEAL_PROVIDER_EFA);
    CHECK_REFUSED(peal_listen(runtime, "cm://127.0.0.1:0", NULL, &listener), EOPNOTSUPP, "use rdma://");
    CHECK_REFUSED(peal_listen(runtime, "rdma://127.0.0.1:0",
                              PEAL_CHANNEL_OPTIONS(.transport.resume_timeout_ns = PATIENCE_NS), &listener),
                  EOPNOTSUPP, "efa provider cannot resume");
    CHECK_REFUSED(peal_listen(runtime, "rdma://127.0.0.1:0",
                              PEAL_CHANNEL_OPTIONS(.transport.access = PEAL_REMOTE_WRITE), &listener),
                  EINVAL, "access must have read");
    peal_close(runtime);
}

Test(choice, more_channels_than_the_device_has_qps_share_one_for_each_poller)
{
    struct end near, far;
    struct pair pair;

    pair_open(&pair, direct, NULL);
    for (int i = 0; i < 300; i++) {
        pair_add_channel(&pair, PAIR_OPTIONS(.a.receive_depth = 1, .b.receive_depth = 1), &near, &far);
        CHECK_DELIVERS(&near);
    }
    CHECK_EQ(counted().live_qps, 2);
    CHECK_EQ(counted().address_handles, 2);
    pair_close(&pair);
    CHECK_EQ(counted().live_contexts, 0);
}

/* The stalled peer's receives run out, and its senders would fill this small send queue many times. */
Test(faults, a_peer_that_does_not_poll_delays_no_other_and_loses_nothing)
{
    enum {
        CHANNELS = 16,
        EACH = 60
    };
    struct end near[CHANNELS], far[CHANNELS];
    uint64_t next[CHANNELS] = {0};
    struct pair pair;

    CONFIGURE(max_qp_wr, 64);
    pair_open(&pair, direct, PAIR_OPTIONS(.config.queue_depth = 4096));
    for (size_t i = 0; i < CHANNELS; i++)
        pair_add_channel(&pair, PAIR_OPTIONS(.b.tag = i), &near[i], &far[i]);

    struct end a = alone(&pair.a), other = END();
    OK(peal_prepare(a.runtime, PEAL_CHANNEL_OPTIONS(.queue = a.queue), &a.channel));
    OK(peal_prepare(other.runtime, PEAL_CHANNEL_OPTIONS(.queue = other.queue), &other.channel));
    end_handshake(&a, &other);
    a.peer = &other;
    other.peer = &a;
    for (uint64_t number = 0; number < EACH; number++) {
        for (size_t i = 0; i < CHANNELS; i++)
            OK(send_number(&near[i], number, PEAL_QUIET));
        end_step(&a);
    }
    AWAIT(counted().error_cqes > 100, end_step(&a));
    for (int i = 0; i < 10; i++)
        CHECK_DELIVERS(&a);

    for (size_t i = 0; i < (size_t)CHANNELS * EACH; i++) {
        const struct peal_completion message = EXPECT(&pair.b, PEAL_MESSAGE, 0);
        CHECK_EQ(number_at(message.data), next[message.tag]++);
        OK(peal_release(pair.b.queue, &message));
    }
    peal_close(other.runtime);
    pair_close(&pair);
}

PAIR_TEST(faults, a_send_succeeds_only_once_the_peers_host_has_it)
{
    CHECK_DELIVERS(a);
    OK(nic_control()->hold(NIC_ALL, NIC_HOLD_WORK));
    OK(send_number(a, 1, 0));
    EXPECT_NOTHING(a);
    CONFIGURE(port_down, true);
    OK(nic_control()->release(NIC_ALL, NIC_HOLD_WORK));
    CHECK(EXPECT(a, PEAL_SEND, -ECANCELED).flags & PEAL_MAY_ARRIVE);
    EXPECT(a, PEAL_CLOSED, -ETIMEDOUT);
    CONFIGURE(port_down, false);

    struct end near, far;
    AWAIT(send_number(b, 1, PEAL_QUIET) == -ENOTCONN, end_idle(b, PEAL_MILLISECOND));
    end_drop_until_closed(b, 1);
    pair_add_channel(pair, NULL, &near, &far);
    CHECK_DELIVERS(&near);
}

Test(faults, each_error_of_the_device_ends_one_channel_with_its_cause)
{
    static const struct {
        enum nic_efa_status status;
        int cause;
    } errors[] = {{NIC_EFA_UNRESPONSIVE, -ETIMEDOUT},
                  {NIC_EFA_UNREACHABLE, -ETIMEDOUT},
                  {NIC_EFA_BAD_QP, -ETIMEDOUT},
                  {NIC_EFA_BAD_LKEY, -EFAULT},
                  {NIC_EFA_BAD_AH, -EIO},
                  {NIC_EFA_RECEIVE_TOO_SHORT, -EREMOTEIO}};
    struct end near, far;
    struct pair pair;

    pair_open(&pair, direct, NULL);
    for (size_t i = 0; i < COUNT_OF(errors); i++) {
        pair_add_channel(&pair, PAIR_OPTIONS(.b.queue = with_new_queue(&pair.b).queue), &near, &far);
        end_step(&near);
        CHECK_DELIVERS(&pair.a);
        nic_control()->settle();
        OK(nic_control()->fail_request(NIC_ALL, 1, (uint8_t)errors[i].status));
        near.peer = NULL;
        OK(send_number(&near, 1, 0));
        EXPECT(&near, PEAL_SEND, -ECANCELED);
        EXPECT(&near, PEAL_CLOSED, errors[i].cause);
    }
    CHECK_DELIVERS(&pair.a);
    pair_close(&pair);
}

/* Its request has been delivered, so nothing is left in the device to fail. */
Test(faults, a_prepared_channel_that_waits_for_an_answer_finds_that_its_peer_is_gone)
{
    struct pair pair;

    pair_open(&pair, direct, PAIR_OPTIONS(.prepared = true, .config.peer_timeout_ns = SHORT_TIMEOUT_NS));

    const uint32_t qp = NIC_EFA_QP + endpoint_of(&pair.b).efa.qp_number;
    end_handshake(&pair.a, &pair.b);

    const struct peal_remote remote = end_import(&pair.a, end_alloc(&pair.b, 8, REMOTE_ALL));
    struct end a = alone(&pair.a);
    OK(peal_fetch_add(a.queue, remote, 0, 1, 0, 0));
    EXPECT_NOTHING(&a);
    OK(nic_control()->raise_event(qp, IBV_EVENT_QP_FATAL));
    EXPECT(&a, PEAL_FETCH_ADD, -ECANCELED);
    EXPECT(&a, PEAL_CLOSED, -ETIMEDOUT);
    EXPECT(&pair.b, PEAL_CLOSED, -EIO);
    pair_close(&pair);
}

Test(faults, a_peer_that_makes_no_handshake_is_given_up_and_one_that_is_not_stepped_is_kept)
{
    const struct pair_options options = {
        .prepared = true, .config.peer_timeout_ns = SHORT_TIMEOUT_NS, .a.timeout_ns = SHORT_TIMEOUT_NS};
    struct end near, far;
    struct pair pair;

    pair_open(&pair, direct, &options);
    end_handshake(&pair.a, &pair.b);
    pair_add_channel(&pair, &options, &near, &far);
    OK(shake_with(&near, endpoint_of(&far)));
    near.peer = NULL;
    CHECK_EQ(EXPECT(&near, PEAL_CLOSED, -ETIMEDOUT).channel.id, near.channel.id);
    end_idle(&near, 2 * SHORT_TIMEOUT_NS);
    CHECK_DELIVERS(&pair.a);
    pair_close(&pair);
}

Test(faults, a_device_that_goes_ends_its_channels_with_their_requests_in_it)
{
    struct pair pair;

    setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1", 1);
    pair_open(&pair, direct, NULL);
    CHECK_DELIVERS(&pair.a);
    OK(nic_control()->hold(NIC_ALL, NIC_HOLD_WORK));
    OK(send_number(&pair.a, 1, 0));
    EXPECT_NOTHING(&pair.a);
    OK(nic_control()->raise_event(NIC_ALL, IBV_EVENT_DEVICE_FATAL));
    EXPECT(&pair.a, PEAL_SEND, -ECANCELED);
    EXPECT(&pair.a, PEAL_CLOSED, -ENODEV);
    EXPECT(&pair.b, PEAL_CLOSED, -ENODEV);
    pair_close(&pair);
}
