/* A channel with rails outlives a fatal error of a device, at either end or both. */
#include "tests/conformance/connections/railed.h"

enum {
    DIALER = 1,
    LISTENER = 2,
    MESSAGES = 8,
};

/* A dead device frees nothing, so libibverbs is told to let go of its own. That is read at its first call. */
#define NEEDS_MORTAL_DEVICES()                      \
    setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1", 1); \
    NEEDS_TWO_DEVICES()

/* A dead device flushes nothing. A channel that waited for that would outlast the test's patience. */
static void open_mortal(struct link *link, const struct variant *variant)
{
    LINK_OPEN(link, variant, IMPATIENT, .close_timeout_ns = 2 * PATIENCE_NS);
    await_rails(link, BOTH_RAILS);
}

/* An idle QP by which to name an end's device. A lane would not do: it ends when its peer's device fails. */
static uint32_t qp_on_device(const struct end *end, uint32_t device)
{
    struct peal_channel channel;
    uint32_t qps[QPS_MAX];

    OK(peal_prepare(end->runtime, PEAL_CHANNEL_OPTIONS(.domain = device + 1, .transport.rails = 1),
                    &channel));

    const size_t count = nic_control()->list_qps(qps, QPS_MAX);
    CHECK(count > 0 && count <= QPS_MAX);
    return qps[count - 1];
}

static void kill_device(const struct link *link, uint32_t device, uint32_t ends)
{
    const uint32_t dialers = qp_on_device(&link->a, device);
    const uint32_t listeners = qp_on_device(&link->b, device);

    if (ends & DIALER)
        OK(nic_control()->raise_event(dialers, IBV_EVENT_DEVICE_FATAL));
    if (ends & LISTENER)
        OK(nic_control()->raise_event(listeners, IBV_EVENT_DEVICE_FATAL));
}

static void expect_number(struct end *end, uint64_t number)
{
    const struct peal_completion message = next_but_outages(end);

    CHECK_EQ(message.kind, PEAL_MESSAGE);
    CHECK_EQ(number_at(message.data), number);
    OK(peal_release(end->queue, &message));
}

/* The first write and message have arrived unacknowledged. The target has reused the bytes since. */
static void lose_own_device(const struct variant *variant, uint32_t ends)
{
    uint8_t descriptor[PEAL_DESCRIPTOR_MAX];
    const uint64_t word = 5;
    struct peal_remote granted;
    struct peal_grant grant;
    struct link link;

    open_mortal(&link, variant);
    const struct memory lent = end_alloc(&link.b, 8, 0);
    const size_t length =
        OK(peal_grant(link.b.runtime, whole(lent), PEAL_REMOTE_WRITE, descriptor, sizeof descriptor, &grant));
    OK(peal_import(link.a.runtime, link.a.channel, descriptor, length, &granted));
    check_traffic(&link, 1);

    OK(nic_control()->hold(NIC_ALL, NIC_HOLD_SEND_CQES));
    const int64_t announced = OK(peal_write_copy(link.a.queue, granted, 0, &word, sizeof word, 0, 0));
    OK(send_number(&link.a, 0, PEAL_QUIET));
    peal_flush(link.a.queue);
    expect_number(&link.b, 0);
    CHECK_EQ(number_at(lent.bytes), word);
    memset(lent.bytes, 0, sizeof word);
    OK(nic_control()->hold(NIC_ALL, NIC_HOLD_WORK));
    for (uint64_t i = 1; i < MESSAGES; i++) {
        OK(send_number(&link.a, i, PEAL_QUIET));
        OK(send_number(&link.b, i, PEAL_QUIET));
    }
    peal_flush(link.a.queue);
    peal_flush(link.b.queue);
    kill_device(&link, 0, ends);
    OK(nic_control()->release(NIC_ALL, NIC_HOLD_WORK | NIC_HOLD_SEND_CQES));

    DONE(&link.a, announced);
    for (uint64_t i = 1; i < MESSAGES; i++) {
        expect_number(&link.b, i);
        expect_number(&link.a, i);
    }
    CHECK_EQ(number_at(lent.bytes), 0);
    DONE(&link.a, peal_write_copy(link.a.queue, granted, 0, &word, sizeof word, 0, 0));
    CHECK_EQ(number_at(lent.bytes), word);
    check_traffic(&link, 100);
    await_rails(&link, PEAL_DOMAIN_BIT(2));
    CHECK(end_info(&link.a).domain == 2 && end_info(&link.b).domain == 2);
    link_close(&link);
}

Test(rails, the_channel_resumes_on_another_rail_when_its_device_fails)
{
    NEEDS_MORTAL_DEVICES();
    for (each_variant(variant))
        for (uint32_t ends = DIALER; ends <= (DIALER | LISTENER); ends++)
            lose_own_device(variant, ends);
}

Test(rails, a_striped_write_outlives_either_device)
{
    NEEDS_MORTAL_DEVICES();
    for (uint32_t turn = 0; turn < 6; turn++) {
        const uint32_t device = turn % 2;
        struct link link;

        open_mortal(&link, NULL);
        OK(nic_control()->hold(dialers_lane(device), NIC_HOLD_WORK));
        const int64_t write = write_all(&link, 7);
        AWAIT(counters_of(dialers_lane(!device)).largest_message >= LONG_BYTES / 4, end_step(&link.a));
        kill_device(&link, device, DIALER + turn / 2);
        DONE(&link.a, write);
        CHECK_PATTERN(link.target.bytes, LONG_BYTES, 7);
        check_traffic(&link, 8);
        await_rails(&link, PEAL_DOMAIN_BIT(2 - device));
        CHECK(device == 0 || end_info(&link.a).resumes == 0);
        link_close(&link);
    }
}

/* The listener's new QP is ready, so its handshake succeeds although its device has failed. */
Test(rails, a_device_that_fails_during_a_resume_is_left_too)
{
    uint32_t qps[QPS_MAX];
    struct nic_qp_info info;
    struct link link;

    NEEDS_MORTAL_DEVICES();
    open_mortal(&link, NULL);
    CHECK_EQ(nic_control()->list_qps(qps, QPS_MAX), 6);
    OK(nic_control()->hold(NIC_ALL, NIC_HOLD_NEIGHBOUR));
    OK(nic_control()->raise_event(qps[0], IBV_EVENT_QP_FATAL));
    AWAIT(counters_of(NIC_ALL).held_neighbours == 1, end_step(&link.a));
    CHECK_EQ(nic_control()->list_qps(qps, QPS_MAX), 2);
    OK(nic_control()->hold(qps[0], NIC_HOLD_NEIGHBOUR));
    OK(nic_control()->release(NIC_ALL, NIC_HOLD_NEIGHBOUR));
    AWAIT(nic_control()->describe_qp(qps[1], &info) == 0 && info.attr.qp_state == IBV_QPS_RTS &&
              counters_of(NIC_ALL).held_neighbours == 1,
          end_step(&link.a));

    OK(nic_control()->raise_event(qps[1], IBV_EVENT_DEVICE_FATAL));
    OK(nic_control()->release(qps[0], NIC_HOLD_NEIGHBOUR));
    check_traffic(&link, 11);
    await_rails(&link, PEAL_DOMAIN_BIT(2 - info.device));
    link_close(&link);
}

/* Polling can fail before the device's event is heard. Only on verbs is it a call that can fail. */
Test(rails, the_channel_outlives_cqs_that_cannot_be_polled)
{
    struct link link;

    NEEDS_TWO_DEVICES();
    setenv("PEAL_TEST_PROVIDER", "verbs", 1);
    LINK_OPEN(&link, &(struct variant){.direct = true}, IMPATIENT, .close_timeout_ns = 10 * PEAL_MILLISECOND);
    await_rails(&link, BOTH_RAILS);
    nic_control()->fail_calls(NIC_CALL_POLL_CQ, 4, EIO);
    AWAIT(end_info(&link.a).resumes > 0, end_step(&link.a));
    await_rails(&link, BOTH_RAILS);
    check_traffic(&link, 12);
    link_close(&link);
}

Test(rails, memory_queues_and_channels_are_made_without_a_failed_device)
{
    static uint8_t bytes[(2 << 20) + 1]; /* goes by a bounce buffer */
    struct link link;

    NEEDS_MORTAL_DEVICES();
    open_mortal(&link, NULL);
    kill_device(&link, 0, DIALER | LISTENER);
    await_rails(&link, PEAL_DOMAIN_BIT(2));
    link.local = end_alloc(&link.a, LONG_BYTES, 0);
    link.target = end_alloc(&link.b, LONG_BYTES, RIGHTS);
    link.remote = end_import(&link.a, link.target);
    DONE(&link.a, peal_fetch_add(link.a.queue, link.remote, 0, 3, 0, 0));
    CHECK_EQ(number_at(link.target.bytes), 3);
    check_traffic(&link, 9);

    struct end a = {.runtime = link.a.runtime}, b = {.runtime = link.b.runtime, .peer = &a};
    a.peer = &b;
    OK(peal_queue_open(a.runtime, NULL, &a.queue));
    OK(peal_queue_open(b.runtime, NULL, &b.queue));
    connect_through(&a, &b, LISTEN(&b, .queue = b.queue, .receive_size = sizeof bytes, .receive_depth = 2));
    pattern_fill(bytes, sizeof bytes, 10);
    DONE(&a, peal_send_copy(a.queue, a.channel, bytes, sizeof bytes, 0, 0));
    CHECK_PATTERN(NEXT(&b).data, sizeof bytes, 10);
    link_close(&link);
}

Test(rails, the_channel_ends_when_the_time_runs_out_if_every_device_fails)
{
    struct link link;

    NEEDS_MORTAL_DEVICES();
    LINK_OPEN(&link, NULL, .transport.resume_timeout_ns = 100 * PEAL_MILLISECOND);
    await_rails(&link, BOTH_RAILS);
    OK(nic_control()->raise_event(NIC_ALL, IBV_EVENT_DEVICE_FATAL));
    for (struct end *end = &link.a; end; end = end == &link.a ? &link.b : NULL) {
        CHECK_EQ(NEXT(end).kind, PEAL_INTERRUPTED);
        CHECK_EQ(NEXT(end).kind, PEAL_CLOSED);
    }
    link_close(&link);
}
