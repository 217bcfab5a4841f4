/* With a resume_timeout, a channel keeps its contract across the loss of its connection. */
#include "tests/conformance/listening.h"
#include "tests/lab/nic/nic.h"
#include "tests/support/process/cut.h"
#include "tests/support/secret.h"

#define RESUMES .transport.resume_timeout_ns = (10 * PATIENCE_NS)
#define NEEDS_NETWORK() NEEDS(test_provider() != PEAL_PROVIDER_SHM, "shm does not resume")
#define NEEDS_MODEL() \
    NEEDS(nic_control() && test_on_rc(), "only the software NIC can lose an acknowledgement on demand")

/* Two runtimes, of which `a` has dialed `b`. */
struct link {
    struct end a, b;
    struct peal_listener *listener;
    char address[128];
};

static void listen_at(struct end *end, const char *address, struct peal_listener **listener)
{
    OK(peal_listen(end->runtime, address, PEAL_CHANNEL_OPTIONS(.queue = end->queue), listener));
}

static void link_open(struct link *link, const struct variant *variant, struct peal_config config)
{
    config.idle = variant && variant->spin ? PEAL_IDLE_SPIN : PEAL_IDLE_ADAPTIVE;
    config.direct_pollers = variant && variant->direct;
    *link = (struct link){.a = end_open(config), .b = end_open(config)};
    link->a.peer = &link->b;
    link->b.peer = &link->a;
    link->a.poller = link->b.poller = config.direct_pollers;
    listen_at(&link->b, own_address(), &link->listener);
    snprintf(link->address, sizeof link->address, "%s", peal_listener_address(link->listener));
    connect_through(&link->a, &link->b, link->listener);
}

#define LINK_OPEN(link, variant, ...) link_open((link), (variant), (struct peal_config){__VA_ARGS__})

static void link_close(struct link *link)
{
    peal_close(link->a.runtime);
    peal_close(link->b.runtime);
}

static void expect_interruption(struct end *end)
{
    const struct peal_completion event = NEXT(end);

    CHECK_EQ(event.kind, PEAL_INTERRUPTED);
    CHECK_EQ(event.channel.id, end->channel.id);
    CHECK(event.status < 0);
}

/* With the listener closed, no attempt to resume can succeed. */
static void link_take_down(struct link *link)
{
    peal_listener_close(link->listener);
    CHECK(cut_connections_to(link->address) > 0);
    expect_interruption(&link->a);
    expect_interruption(&link->b);
}

/* It takes no completion, and so leaves the events in the queues. */
static void await_resumes(struct link *link, uint32_t count)
{
    AWAIT(end_info(&link->a).resumes >= count && end_info(&link->b).resumes >= count, end_step(&link->a));
}

static void expect_number_amid_outages(struct end *end, uint64_t number)
{
    const struct peal_completion message = next_but_outages(end);

    CHECK_EQ(message.kind, PEAL_MESSAGE);
    CHECK_EQ(number_at(message.data), number);
    OK(peal_release(end->queue, &message));
}

Test(resuming, handles_stay_valid_and_submitting_goes_on)
{
    NEEDS_NETWORK();
    for (each_variant(variant)) {
        struct link link;
        struct end *a = &link.a, *b = &link.b;
        uint8_t descriptor[PEAL_DESCRIPTOR_MAX];
        struct peal_remote granted;
        struct peal_grant grant;
        struct peal_flow flow;

        LINK_OPEN(&link, variant, RESUMES);
        const struct memory target = end_alloc(b, 8, PEAL_REMOTE_WRITE), lent = end_alloc(b, 8, 0);
        const struct peal_remote remote = end_import(a, target);
        const size_t length =
            OK(peal_grant(b->runtime, whole(lent), PEAL_REMOTE_WRITE, descriptor, sizeof descriptor, &grant));
        OK(peal_import(a->runtime, a->channel, descriptor, length, &granted));
        DONE(a, send_number(a, 0, 0));
        EXPECT_NUMBER(b, 0);

        link_take_down(&link);
        AWAIT(end_info(a).state == PEAL_CHANNEL_INTERRUPTED, end_step(a));
        OK(peal_write_copy(a->queue, remote, 0, "remote", 7, 0, PEAL_QUIET));
        OK(peal_write_copy(a->queue, granted, 0, "grant", 6, 0, PEAL_QUIET));
        OK(send_number(a, 1, PEAL_QUIET));
        const int64_t ticket = OK(send_number(a, 2, 0));
        EXPECT_NOTHING(b);

        listen_at(b, link.address, &link.listener);
        DONE(a, ticket);
        EXPECT(a, PEAL_RESUMED, 0);
        expect_number_amid_outages(b, 1);
        CHECK(strcmp((char *)target.bytes, "remote") == 0 && strcmp((char *)lent.bytes, "grant") == 0);
        OK(peal_channel_flow(a->runtime, a->channel, &flow));
        CHECK(flow.lag >= 1 && flow.lag <= 3);
        expect_number_amid_outages(b, 2);
        AWAIT(end_info(a).state == PEAL_CHANNEL_CONNECTED, end_step(a));
        CHECK_EQ(end_info(a).resumes, 1);

        OK(peal_disconnect(a->runtime, a->channel, PATIENCE_NS));
        EXPECT(a, PEAL_CLOSED, 0);
        CHECK_EQ(next_but_outages(b).status, -ESHUTDOWN);
        link_close(&link);
    }
}

Test(resuming, outages_that_nobody_reaps_are_told_by_turns)
{
    struct link link;

    NEEDS_NETWORK();
    LINK_OPEN(&link, NULL, RESUMES);
    for (uint32_t cuts = 1; cuts <= 4; cuts++) {
        CHECK(cut_connections_to(link.address) > 0);
        await_resumes(&link, cuts);
    }
    for (int i = 0; i < 2; i++) {
        expect_interruption(&link.a);
        EXPECT(&link.a, PEAL_RESUMED, 0);
    }
    EXPECT_NOTHING(&link.a);
    link_close(&link);
}

Test(resuming, when_the_time_runs_out_it_ends_with_its_position)
{
    struct link link;

    NEEDS_NETWORK();
    LINK_OPEN(&link, NULL, .transport.resume_timeout_ns = 5 * GLANCE_NS, .receive_depth = 1);
    for (uint64_t i = 0; i < 3; i++) {
        DONE(&link.a, send_number(&link.a, i, 0));
        EXPECT_NUMBER(&link.b, i);
    }
    AWAIT(end_info(&link.a).position == 3, end_step(&link.a));

    const int64_t start_ns = test_now_ns();
    link_take_down(&link);
    const int64_t ticket = send_number(&link.a, 3, 0);
    if (ticket != -ENOTCONN)
        CHECK_EQ(WAIT(&link.a, ticket).flags, PEAL_NEVER_SENT);
    CHECK_EQ(EXPECT(&link.a, PEAL_CLOSED, -ECONNRESET).position, 3);
    CHECK(test_now_ns() - start_ns >= 5 * GLANCE_NS);
    CHECK_EQ(NEXT(&link.b).kind, PEAL_CLOSED);
    link_close(&link);
}

Test(resuming, a_new_process_at_the_address_ends_it_at_once)
{
    const char *const secrets[][2] = {{NULL, NULL}, {NULL, SECRET}, {SECRET, SECRET}};

    NEEDS_NETWORK();
    for (size_t i = 0; i < COUNT_OF(secrets); i++) {
        struct link link;

        LINK_OPEN(&link, NULL, RESUMES, .secret_file = secret_file_with(secrets[i][0]));
        CHECK(cut_connections_to(link.address) > 0);
        await_resumes(&link, 1);
        expect_interruption(&link.b);
        EXPECT(&link.b, PEAL_RESUMED, 0);
        expect_interruption(&link.a);
        EXPECT(&link.a, PEAL_RESUMED, 0);
        link_take_down(&link);

        struct end successor = END(RESUMES, .secret_file = secret_file_with(secrets[i][1]));
        listen_at(&successor, link.address, NULL);
        EXPECT(&link.a, PEAL_CLOSED, -ECONNRESET);
        EXPECT_NOTHING(&successor);
        peal_close(successor.runtime);
        link_close(&link);
    }
}

static void expect_to_outlast_stranger(struct link *link, const char *secret)
{
    struct end stranger = END(RESUMES, .secret_file = secret_file_with(secret));

    listen_at(&stranger, link->address, NULL);
    /* That is longer than any pause between attempts. */
    for (const int64_t end_ns = test_now_ns() + 150 * PEAL_MILLISECOND; test_now_ns() < end_ns;)
        EXPECT_NOTHING(&link->a);
    peal_close(stranger.runtime);
    listen_at(&link->b, link->address, &link->listener);
    OK(send_number(&link->a, 1, PEAL_QUIET));
    expect_number_amid_outages(&link->b, 1);
    link_close(link);
}

Test(resuming, a_process_without_the_secret_cannot_end_it)
{
    const char *const secrets[] = {OTHER_SECRET, NULL};

    NEEDS_NETWORK();
    for (size_t i = 0; i < COUNT_OF(secrets); i++) {
        struct link link;

        LINK_OPEN(&link, NULL, RESUMES, .secret_file = secret_file_with(SECRET));
        link_take_down(&link);
        expect_to_outlast_stranger(&link, secrets[i]);
    }
}

/* The closing end's only slot is free again, and taken, before its peer can be told. */
Test(resuming, a_close_during_an_outage_is_told_once_the_way_is_back)
{
    NEEDS_NETWORK();
    for (int way = 0; way < 8; way++) {
        const bool drops_a_send = way & 2;
        struct link link;
        struct end *closer = way & 1 ? &link.a : &link.b;
        struct peal_channel next;

        LINK_OPEN(&link, NULL, RESUMES, .max_channels = 1,
                  .secret_file = secret_file_with(way & 4 ? SECRET : NULL));
        link_take_down(&link);
        const int64_t ticket = drops_a_send ? OK(send_number(closer, 1, 0)) : 0;
        peal_flush(closer->queue);
        OK(peal_disconnect(closer->runtime, closer->channel, drops_a_send ? 0 : PEAL_FOREVER));
        CHECK(!drops_a_send || WAIT(closer, ticket).flags == PEAL_NEVER_SENT);
        EXPECT(closer, PEAL_CLOSED, drops_a_send ? -ECANCELED : 0);
        AWAIT(peal_prepare(closer->runtime, PEAL_CHANNEL_OPTIONS(.transport.resume_timeout_ns = -1), &next) ==
                  0,
              end_step(closer));

        listen_at(&link.b, link.address, &link.listener);
        EXPECT(closer->peer, PEAL_CLOSED, drops_a_send ? -ECONNRESET : -ESHUTDOWN);
        link_close(&link);
    }
}

/* The listener's poller is not stepped, so the channel cannot resume first. */
Test(resuming, a_runtime_that_closes_during_an_outage_tells_a_listener_that_it_can_reach)
{
    struct link link;

    NEEDS_NETWORK();
    LINK_OPEN(&link, &(struct variant){.direct = true}, RESUMES);
    link.a.peer = link.b.peer = NULL;
    CHECK(cut_connections_to(link.address) > 0);
    expect_interruption(&link.a);
    peal_close(link.a.runtime);
    CHECK_EQ(next_but_outages(&link.b).status, -ESHUTDOWN);
    peal_close(link.b.runtime);
}

Test(resuming, a_refused_request_ends_the_channel)
{
    struct link link;

    NEEDS_NETWORK();
    LINK_OPEN(&link, NULL, RESUMES);
    const struct memory target = end_alloc(&link.b, 8, PEAL_REMOTE_WRITE);
    const struct peal_remote remote = end_import(&link.a, target);
    OK(peal_deregister(link.b.runtime, target.region, PATIENCE_NS));
    CHECK_EQ(WAIT(&link.a, peal_write_copy(link.a.queue, remote, 0, "late", 4, 0, 0)).status, -EACCES);
    CHECK_EQ(next_but_outages(&link.a).status, -EACCES);
    CHECK_EQ(next_but_outages(&link.b).kind, PEAL_CLOSED);
    link_close(&link);
}

Test(resuming, a_drain_outlasts_an_outage)
{
    struct link link;

    NEEDS_NETWORK();
    LINK_OPEN(&link, NULL, RESUMES);
    link_take_down(&link);
    OK(send_number(&link.a, 7, PEAL_QUIET));
    OK(peal_disconnect(link.a.runtime, link.a.channel, PEAL_FOREVER));
    listen_at(&link.b, link.address, &link.listener);
    expect_number_amid_outages(&link.b, 7);
    CHECK_EQ(next_but_outages(&link.a).status, 0);
    CHECK_EQ(next_but_outages(&link.b).status, -ESHUTDOWN);
    link_close(&link);
}

/* The link's QPs are the only ones, and the dialer's were made first. With DC its last is the one that sends.
 */
static uint32_t dialers_qp(void)
{
    uint32_t numbers[4];
    const size_t count = nic_control()->list_qps(numbers, COUNT_OF(numbers));

    CHECK_EQ(count, test_has_own_qp() ? 2 : 4);
    return numbers[count / 2 - 1];
}

/* The queue's other channel has the provider's usual code, which keeps no copies. */
Test(resuming, what_arrived_unacknowledged_is_not_repeated_and_the_rest_is)
{
    NEEDS_MODEL();
    for (each_variant(variant)) {
        struct link link;
        struct end *a = &link.a, *b = &link.b;

        LINK_OPEN(&link, variant, RESUMES);
        const uint32_t qp = dialers_qp();
        const struct memory target = end_alloc(b, 8, PEAL_REMOTE_WRITE);
        const struct peal_remote remote = end_import(a, target);

        OK(nic_control()->hold(qp, NIC_HOLD_SEND_CQES));
        const int64_t write = OK(peal_write_copy(a->queue, remote, 0, "once", 5, 0, 0));
        OK(send_number(a, 0, PEAL_QUIET));
        EXPECT_NUMBER(b, 0);

        struct end near = *a, far = *b;
        OK(peal_prepare(a->runtime, PEAL_CHANNEL_OPTIONS(.transport.resume_timeout_ns = -1), &near.channel));
        OK(peal_prepare(b->runtime, PEAL_CHANNEL_OPTIONS(.transport.resume_timeout_ns = -1), &far.channel));
        end_handshake(&near, &far);
        DONE(&near, peal_write_copy(a->queue, end_import(&near, target), 0, "newer", 6, 0, 0));
        OK(nic_control()->hold(qp, NIC_HOLD_WORK));
        for (uint64_t i = 1; i <= 3; i++)
            OK(send_number(a, i, PEAL_QUIET));
        EXPECT_NOTHING(b);
        OK(nic_control()->raise_event(qp, IBV_EVENT_QP_FATAL));
        (void)nic_control()->release(qp, NIC_HOLD_SEND_CQES | NIC_HOLD_WORK);

        DONE(a, write);
        for (uint64_t i = 1; i <= 3; i++)
            expect_number_amid_outages(b, i);
        CHECK(strcmp((char *)target.bytes, "newer") == 0);
        link_close(&link);
    }
}

Test(resuming, an_atomic_whose_answer_a_nic_lost_fails_alone)
{
    struct link link;
    struct end *a = &link.a;

    NEEDS_MODEL();
    NEEDS_ATOMICS();
    LINK_OPEN(&link, NULL, RESUMES);
    const uint32_t qp = dialers_qp();
    const struct memory counter = end_alloc(&link.b, 8, PEAL_REMOTE_ATOMIC);
    const struct peal_remote remote = end_import(a, counter);
    DONE(a, peal_fetch_add(a->queue, remote, 0, 1, 0, 0));
    OK(nic_control()->hold(qp, NIC_HOLD_RESPONSES));
    const int64_t lost = OK(peal_fetch_add(a->queue, remote, 0, 10, 0, 0));
    const int64_t later = OK(peal_fetch_add(a->queue, remote, 0, 100, 0, PEAL_FENCE));
    AWAIT(atomic_load((_Atomic uint64_t *)(void *)counter.bytes) == 11, end_step(a));
    OK(nic_control()->raise_event(qp, IBV_EVENT_QP_FATAL));
    (void)nic_control()->release(qp, NIC_HOLD_RESPONSES);

    const struct peal_completion unknown = WAIT(a, lost);
    CHECK_EQ(unknown.status, -ENOLINK);
    CHECK_EQ(unknown.flags, PEAL_MAY_ARRIVE);
    CHECK_EQ(DONE(a, later).value, 11);
    link_close(&link);
}

/* A write that is repeated would land on what the peer has made of its bytes since it saw the atomic. */
Test(resuming, an_atomic_on_a_nic_waits_for_a_write_that_no_message_has_announced)
{
    struct link link;
    struct end *a = &link.a;

    NEEDS_MODEL();
    NEEDS_ATOMICS();
    LINK_OPEN(&link, NULL, RESUMES);
    const uint32_t qp = dialers_qp();
    const struct memory target = end_alloc(&link.b, 16, PEAL_REMOTE_WRITE | PEAL_REMOTE_ATOMIC);
    const struct peal_remote remote = end_import(a, target);
    _Atomic uint64_t *words = (_Atomic uint64_t *)(void *)target.bytes;
    OK(nic_control()->hold(qp, NIC_HOLD_SEND_CQES));
    const int64_t write = OK(peal_write_copy(a->queue, remote, 8, "written", 8, 0, 0));
    const int64_t atomic = OK(peal_fetch_add(a->queue, remote, 0, 1, 0, 0));
    AWAIT(atomic_load(&words[1]) != 0, end_step(a));
    EXPECT_NOTHING(a);
    CHECK_EQ(atomic_load(&words[0]), 0);

    OK(nic_control()->release(qp, NIC_HOLD_SEND_CQES));
    DONE(a, write);
    CHECK_EQ(DONE(a, atomic).value, 0);
    link_close(&link);
}

/* Only a direct poller that is not stepped leaves the answers in its socket, where the cut drops them. */
Test(resuming, an_atomic_that_peal_served_keeps_its_result)
{
    struct link link;
    struct end *a = &link.a;
    int64_t tickets[3];

    NEEDS_NETWORK();
    NEEDS(!test_on_rc(), "the NIC does the atomics");
    LINK_OPEN(&link, &(struct variant){.direct = true}, RESUMES);
    const struct memory counter = end_alloc(&link.b, 8, PEAL_REMOTE_ATOMIC);
    const struct peal_remote remote = end_import(a, counter);
    struct end target = alone(&link.b);
    DONE(a, peal_fetch_add(a->queue, remote, 0, 1, 0, 0));
    for (size_t i = 0; i < COUNT_OF(tickets); i++)
        tickets[i] = OK(peal_fetch_add(a->queue, remote, 0, 10, 0, 0));
    peal_flush(a->queue);
    AWAIT(number_at(counter.bytes) == 31, end_step(&target));
    CHECK(cut_connections_to(link.address) > 0);

    for (size_t i = 0; i < COUNT_OF(tickets); i++)
        CHECK_EQ(DONE(a, tickets[i]).value, 1 + 10 * i);
    CHECK_EQ(DONE(a, peal_fetch_add(a->queue, remote, 0, 0, 0, 0)).value, 31);
    CHECK_EQ(end_info(a).resumes, 1);
    link_close(&link);
}

Test(resuming, an_attempt_that_the_device_refuses_is_made_again)
{
    struct nic_counters counters;
    struct link link;

    NEEDS_MODEL();
    LINK_OPEN(&link, NULL, RESUMES);
    nic_control()->fail_calls(NIC_CALL_REG_MR, 3, ENOMEM);
    OK(nic_control()->raise_event(dialers_qp(), IBV_EVENT_QP_FATAL));
    OK(send_number(&link.a, 1, PEAL_QUIET));
    expect_number_amid_outages(&link.b, 1);
    await_resumes(&link, 1);
    OK(nic_control()->counters(NIC_ALL, &counters));
    CHECK_EQ(counters.failed_calls, 3);
    CHECK_EQ(counters.live_qps, test_has_own_qp() ? 2 : 4);
    link_close(&link);
}

/* Each handshake succeeds, since it goes over TCP, and each new QP then fails. */
Test(resuming, connections_that_carry_nothing_do_not_stop_the_clock)
{
    struct nic_settings settings;
    struct link link;

    NEEDS(nic_control() && test_on_nic(), "only the software NIC can lose every packet on demand");
    LINK_OPEN(&link, NULL,
              .transport = {.resume_timeout_ns = 10 * GLANCE_NS, .ack_timeout_ns = PEAL_MILLISECOND});
    nic_control()->get_settings(&settings);
    settings.port_down = true;
    OK(nic_control()->set_settings(&settings));
    const int64_t ticket = OK(send_number(&link.a, 1, 0));
    expect_interruption(&link.a);
    CHECK_EQ(WAIT(&link.a, ticket).flags, PEAL_MAY_ARRIVE);
    CHECK_EQ(NEXT(&link.a).kind, PEAL_CLOSED);
    CHECK_EQ(end_info(&link.a).resumes, 0);
    link_close(&link);
}

/* Each new QP carries its credit update, and so resumes. */
Test(resuming, a_request_that_always_times_out_ends_the_channel)
{
    struct nic_settings settings;
    struct link link;

    NEEDS_MODEL();
    LINK_OPEN(&link, NULL,
              .transport = {.resume_timeout_ns = 10 * GLANCE_NS, .ack_timeout_ns = PEAL_MILLISECOND});
    nic_control()->get_settings(&settings);
    settings.drop_empty_packets = true;
    OK(nic_control()->set_settings(&settings));

    const struct peal_remote remote = end_import(&link.a, end_alloc(&link.b, 8, PEAL_REMOTE_WRITE));
    const int64_t start_ns = test_now_ns();
    const int64_t ticket = OK(peal_write_copy(link.a.queue, remote, 0, "", 0, 0, 0));
    const struct peal_completion lost = WAIT(&link.a, ticket);
    CHECK(test_now_ns() - start_ns >= 10 * GLANCE_NS);
    CHECK(lost.status < 0 && lost.flags == PEAL_MAY_ARRIVE);
    CHECK_EQ(next_but_outages(&link.a).status, -ETIMEDOUT);
    CHECK_EQ(next_but_outages(&link.b).kind, PEAL_CLOSED);
    link_close(&link);
}

Test(resuming, outages_that_each_catch_another_operation_do_not_add_up)
{
    struct link link;

    NEEDS_MODEL();
    LINK_OPEN(&link, NULL, .transport.resume_timeout_ns = PEAL_SECOND);
    for (uint32_t cuts = 1; cuts <= 3; cuts++) {
        uint32_t qps[2];

        test_sleep(cuts == 3 ? PEAL_SECOND : 0);
        /* Either end's new QP may be made first. Shared QPs stay, and so would a fault that was not used. */
        if (test_has_own_qp())
            CHECK_EQ(nic_control()->list_qps(qps, 2), 2);
        else
            qps[0] = qps[1] = dialers_qp();
        for (size_t i = 0; i < 2; i++)
            OK(nic_control()->fail_request(qps[i], 1, MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR));
        DONE(&link.a, send_number(&link.a, cuts, 0));
        await_resumes(&link, cuts);
    }
    link_close(&link);
}

/* The control socket outlives the QP, and shows that the peer's process does too. */
Test(resuming, another_process_cannot_end_it_while_the_peer_shows_life)
{
    struct link link;

    NEEDS_MODEL();
    LINK_OPEN(&link, NULL, RESUMES);
    peal_listener_close(link.listener);
    OK(nic_control()->raise_event(dialers_qp(), IBV_EVENT_QP_FATAL));
    OK(peal_warm(link.a.queue, link.a.channel, 8)); /* a shared QP fails only the channel that uses it */
    expect_interruption(&link.a);
    expect_to_outlast_stranger(&link, NULL);
}

/* Each PSN is random, so one that comes with another QP's number was read in the middle of a change. */
Test(resuming, the_verbs_endpoint_is_that_of_one_qp)
{
    struct peal_verbs_endpoint last = {.size = sizeof last}, now = last;
    struct link link;

    NEEDS_MODEL();
    NEEDS(test_has_own_qp(), "only a QP has a verbs endpoint");
    LINK_OPEN(&link, NULL, RESUMES);
    OK(peal_endpoint_verbs(link.a.runtime, link.a.channel, &last));
    for (uint32_t cuts = 1; cuts <= 100; cuts++, last = now) {
        CHECK(cut_connections_to(link.address) > 0);
        for (const int64_t end_ns = test_now_ns() + PATIENCE_NS; test_now_ns() < end_ns;)
            if (peal_endpoint_verbs(link.a.runtime, link.a.channel, &now) < 0 || now.psn != last.psn ||
                now.qp_number != last.qp_number)
                break;
        CHECK(now.qp_number != last.qp_number);
        await_resumes(&link, cuts);
        OK(peal_endpoint_verbs(link.a.runtime, link.a.channel, &now));
    }
    link_close(&link);
}

Test(resuming, what_cannot_resume_is_refused_by_name)
{
    struct peal_channel channel;
    struct peal_window window;
    struct link link;

    NEEDS_NETWORK();
    LINK_OPEN(&link, NULL, RESUMES);
    struct peal_runtime *runtime = link.a.runtime;
    CHECK_REFUSED(peal_prepare(runtime, NULL, &channel), EINVAL, "no address to dial again");
    CHECK_REFUSED(peal_window_alloc(runtime, link.a.channel, &window, 1), EOPNOTSUPP, "resume_timeout");
    CHECK_REFUSED(
        peal_connect(runtime, link.address, PEAL_CHANNEL_OPTIONS(.transport.send_psn = 1), &channel), EINVAL,
        "send_psn");
    CHECK_REFUSED(peal_connect(runtime, link.address, PEAL_CHANNEL_OPTIONS(.transport.resume_timeout_ns = -1),
                               &channel),
                  EPROTONOSUPPORT, "only one end has a resume_timeout");

    struct peal_listener *without = LISTEN(&link.b, .queue = link.b.queue, .transport.resume_timeout_ns = -1);
    CHECK_REFUSED(peal_connect(runtime, peal_listener_address(without), NULL, &channel), EPROTONOSUPPORT,
                  "only one end has a resume_timeout");
    if (test_has_own_qp()) {
        CHECK_REFUSED(peal_connect(runtime, "cm://127.0.0.1:1", NULL, &channel), EINVAL,
                      "cannot be dialed again");
        CHECK_REFUSED(peal_connect(runtime, "cm://127.0.0.1:1",
                                   PEAL_CHANNEL_OPTIONS(.flags = PEAL_PLAIN_PEER), &channel),
                      EINVAL, "PEAL_PLAIN_PEER cannot resume");
    }
    CHECK_DELIVERS(&link.a);
    link_close(&link);
}

PAIR_TEST(resuming, shm_ignores_the_setting, .a = {.flags = PEAL_SAME_HOST, RESUMES},
          .b.flags = PEAL_SAME_HOST)
{
    CHECK_DELIVERS(a);
}
