/* How the provider is chosen, and what it does when a peer stalls or is gone, or the device fails. */
#include "tests/unit/efa/lab.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/control/state.h"
#include "verbs/efa/beats.h"

#define SHORT_TIMEOUT_NS (500 * PEAL_MILLISECOND)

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
    CHECK_REFUSED(
        peal_listen(runtime, "rdma://127.0.0.1:0",
                    PEAL_CHANNEL_OPTIONS(.transport = {.rails = 2, .resume_timeout_ns = PATIENCE_NS}),
                    &listener),
        EOPNOTSUPP, "rails need RC");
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
    /* Each runtime has one more of each, for heartbeats. */
    CHECK_EQ(counted().live_qps, 4);
    CHECK_EQ(counted().address_handles, 4);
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
    end_idle(&near, SHORT_TIMEOUT_NS);
    CHECK_DELIVERS(&pair.a);
    pair_close(&pair);
}

/* New channels are made while the device still has requests of the old. */
PAIR_TEST(faults, a_close_does_not_wait_for_packets_that_the_device_keeps,
          .config.close_timeout_ns = PEAL_MILLISECOND)
{
    struct end near, far;

    CHECK_DELIVERS(a);
    OK(nic_control()->hold(NIC_ALL, NIC_HOLD_WORK));
    OK(send_number(a, 1, 0));
    EXPECT_NOTHING(a);
    OK(peal_disconnect(a->runtime, a->channel, 0));
    CHECK(EXPECT(a, PEAL_SEND, -ECANCELED).flags & PEAL_MAY_ARRIVE);
    EXPECT(a, PEAL_CLOSED, -ECANCELED);
    OK(peal_disconnect(b->runtime, b->channel, 0));
    EXPECT(b, PEAL_CLOSED, 0);
    pair_add_channel(pair, NULL, &near, &far);
    OK(send_number(&near, 2, PEAL_QUIET));
    EXPECT_NOTHING(&near);
    OK(nic_control()->release(NIC_ALL, NIC_HOLD_WORK));
    EXPECT_NUMBER(&far, 2);
    CHECK_DELIVERS(&near);
}

enum {
    FROZEN_CHANNELS = 8,
};

struct frozen {
    int to_parent[2], to_child[2];
    struct peal_config config;
    struct end end;
    struct peal_channel channels[FROZEN_CHANNELS];
};

static void prepare_across(struct frozen *frozen, int in, int out)
{
    struct end *end = &frozen->end;
    uint8_t endpoint[PEAL_ENDPOINT_MAX];

    *end = end_open(frozen->config);
    for (size_t i = 0; i < FROZEN_CHANNELS; i++) {
        OK(peal_prepare(end->runtime, PEAL_CHANNEL_OPTIONS(.queue = end->queue), &end->channel));

        const size_t length = OK(peal_endpoint(end->runtime, end->channel, endpoint, sizeof endpoint));
        CHECK_EQ(write(out, endpoint, length), length);
        CHECK_EQ(read(in, endpoint, length), length);
        OK(peal_handshake(end->runtime, end->channel, endpoint, length));
        frozen->channels[i] = end->channel;
    }
}

static void greet_and_idle(void *argument)
{
    struct frozen *frozen = argument;

    prepare_across(frozen, frozen->to_child[0], frozen->to_parent[1]);
    for (size_t i = 0; i < FROZEN_CHANNELS; i++) {
        frozen->end.channel = frozen->channels[i];
        DONE(&frozen->end, send_number(&frozen->end, 1, 0));
    }
    test_sleep(2 * PATIENCE_NS);
}

/* The peer's device, which stops with it, is never given up on by this one. */
static pid_t meet_peer(struct frozen *frozen)
{
    CHECK(pipe(frozen->to_parent) == 0 && pipe(frozen->to_child) == 0);

    const pid_t child = child_start(greet_and_idle, frozen);
    CONFIGURE(efa_timeout_ms, UINT32_MAX);
    prepare_across(frozen, frozen->to_parent[0], frozen->to_child[1]);
    for (size_t i = 0; i < FROZEN_CHANNELS; i++)
        CHECK_EQ(NEXT(&frozen->end).kind, PEAL_MESSAGE);
    return child;
}

static void freeze(pid_t child)
{
    int status;

    CHECK_EQ(kill(child, SIGSTOP), 0);
    CHECK_EQ(waitpid(child, &status, WUNTRACED), child);
}

/* The idle peer does not step its direct poller. */
Test(faults, a_prepared_channel_finds_a_peer_that_is_frozen_and_keeps_one_that_is_idle)
{
    struct frozen frozen = {.config = {.direct_pollers = 1, .peer_timeout_ns = SHORT_TIMEOUT_NS}};
    struct peal_completion nothing;
    const pid_t child = meet_peer(&frozen);

    CHECK_EQ(peal_reap(frozen.end.queue, &nothing, 1, 3 * SHORT_TIMEOUT_NS), 0);
    freeze(child);
    for (size_t i = 0; i < FROZEN_CHANNELS; i++)
        EXPECT(&frozen.end, PEAL_CLOSED, -EHOSTDOWN);
    peal_close(frozen.end.runtime);
    CHECK_EQ(kill(child, SIGKILL), 0);
    CHECK_EQ(child_join(child), -SIGKILL);
}

Test(faults, a_silent_host_leaves_room_in_the_send_queue_for_the_others)
{
    struct frozen frozen = {.config = {.direct_pollers = 1,
                                       .peer_timeout_ns = 10 * PATIENCE_NS,
                                       .close_timeout_ns = PEAL_MILLISECOND}};

    CONFIGURE(max_qp_wr, 64);

    const pid_t child = meet_peer(&frozen);
    struct end *a = &frozen.end, other = END();
    freeze(child);
    for (size_t i = 0; i < (size_t)FROZEN_CHANNELS * 10; i++) {
        a->channel = frozen.channels[i % FROZEN_CHANNELS];
        OK(send_number(a, i, PEAL_QUIET));
        end_step(a);
    }
    OK(peal_prepare(a->runtime, PEAL_CHANNEL_OPTIONS(.queue = a->queue), &a->channel));
    OK(peal_prepare(other.runtime, PEAL_CHANNEL_OPTIONS(.queue = other.queue), &other.channel));
    end_handshake(a, &other);
    a->peer = &other;
    other.peer = a;
    CHECK_DELIVERS(a);
    peal_close(a->runtime);
    peal_close(other.runtime);
    CHECK_EQ(kill(child, SIGKILL), 0);
    CHECK_EQ(child_join(child), -SIGKILL);
}

/* With no timeout, a beat is always due. */
Test(faults, a_silent_peer_holds_one_place_among_the_heartbeats)
{
    struct efa_beats beats;
    struct efa_contact *contact;
    struct pair pair;

    pair_open(&pair, direct, PAIR_OPTIONS(.prepared = true));

    struct endpoint own = endpoint_of(&pair.a), peer = endpoint_of(&pair.b);
    peer.peer_timeout_ns = 0;
    efa_beats_init(&beats, channel_at(&pair.a.runtime->set, pair.a.channel.id)->connection.source->domain);
    OK(efa_beats_describe(&beats, &own.efa));
    OK(efa_contact_take(&beats, &peer, &contact));

    const uint32_t room = beats.room;
    const uint64_t before = counted().work_requests;
    OK(nic_control()->hold(NIC_ALL, NIC_HOLD_WORK));
    for (int i = 0; i < 10; i++)
        (void)efa_contact_beat(&beats, contact);
    CHECK_EQ(beats.room, room - 1);
    OK(nic_control()->release(NIC_ALL, NIC_HOLD_WORK));
    AWAIT(counted().work_requests >= before + 3, (void)efa_contact_beat(&beats, contact));
    efa_contact_drop(&beats, contact);
    efa_beats_close(&beats);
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
