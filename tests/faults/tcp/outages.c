/* Breaks the cable, and the peer, under checked traffic. The target is a process on the far host. */
#include "tests/faults/tcp/cases.h"
#include "tests/faults/tcp/network.h"
#include "tests/support/rig/flow_queue.h"
#include "tests/support/secret.h"

#include <signal.h>

#define TARGET_ADDRESS "tcp://" FAR_IP ":18515"
#define BRIEF_TIMEOUT_NS PEAL_SECOND
#define ENDLESS_TIMEOUT_NS (10 * PATIENCE_NS)

enum {
    MESSAGES_PER_ROUND = 3,
    MISHAPS_WANTED = 25,
    LEDGER_ROUNDS = WINDOW / ROUND,
};

/* In shared memory. */
struct target {
    struct ledger ledger;
    struct peal_config config;
    bool serves_many; /* so it keeps no ledger here */
    pid_t process;
    atomic_bool may_start;
    atomic_bool is_listening;
    atomic_int cause; /* of the last channel that ended */
};

static struct flow_queue flows;
static struct stream stream;

static void open_flows(struct flow_queue *opened, struct peal_config config)
{
    const struct end end = tcp_end(config);

    peal_queue_close(end.queue);
    flow_queue_open_on(opened, end.runtime, LONGEST_OPERATION, end.poller);
}

static void be_target(void *argument)
{
    struct target *target = argument;

    network_enter(FAR);
    UNTIL(target->may_start, test_sleep(PEAL_MILLISECOND));
    open_flows(&flows, target->config);
    flows.ledger = target->serves_many ? NULL : &target->ledger;
    flow_queue_listen(&flows, TARGET_ADDRESS);
    for (target->is_listening = true;; target->cause = flows.last_cause)
        flow_queue_step(&flows, PEAL_FOREVER);
}

/* Before this process has threads. */
static struct target *target_fork(int64_t peer_timeout_ns)
{
    struct target *target =
        mmap(NULL, sizeof *target, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    CHECK(target != MAP_FAILED);
    target->config.peer_timeout_ns = peer_timeout_ns;
    target->process = child_start(be_target, target);
    return target;
}

static void target_start(struct target *target)
{
    target->may_start = true;
    UNTIL(target->is_listening, test_sleep(PEAL_MILLISECOND));
}

static void target_kill(const struct target *target)
{
    CHECK_EQ(kill(target->process, SIGKILL), 0);
    CHECK_EQ(child_join(target->process), -SIGKILL);
}

static struct verdict target_judge(struct target *target)
{
    UNTIL(target->ledger.closed && target->cause != 0, flow_queue_step(&flows, PEAL_MILLISECOND));
    return ledger_judge(&target->ledger, &stream.account, true);
}

static void connect_and_play(void)
{
    OK(flow_queue_connect(&flows, TARGET_ADDRESS, &stream));
    CHECK_EQ(end_info(&stream.end).provider, PEAL_PROVIDER_TCP);
    flow_queue_play(&flows, &stream, 3, NULL);
}

static void begin(struct target *target, struct peal_config config)
{
    target_start(target);
    cable_plug();
    open_flows(&flows, config);
    connect_and_play();
    CHECK(cable.packets > 0);
}

/* Each wait is in one piece, so that a lost wake-up shows. */
static void await_end(void)
{
    const int64_t deadline_ns = test_now_ns() + PATIENCE_NS;

    while (!stream_has_ended(&stream)) {
        flow_queue_step(&flows, PATIENCE_NS);
        CHECK(test_now_ns() < deadline_ns);
    }
    flow_queue_drop(&flows, &stream);
}

static void expect_survival(struct target *target)
{
    flow_queue_play(&flows, &stream, LEDGER_ROUNDS, NULL);
    flow_queue_drop(&flows, &stream);
    target_judge(target);
    CHECK_EQ(stream.cause, 0);
    CHECK_EQ(target->cause, -ESHUTDOWN);
}

static void endure(enum mishap mishap)
{
    struct target *target = target_fork(ENDLESS_TIMEOUT_NS);

    begin(target, (struct peal_config){.peer_timeout_ns = ENDLESS_TIMEOUT_NS});
    cable_set(mishap, 5, 5);
    while (cable.suffered[mishap] < MISHAPS_WANTED)
        flow_queue_play(&flows, &stream, 2 * LEDGER_ROUNDS, NULL);
    cable_set(mishap, 0, 0);
    expect_survival(target);
}

static void packets_are_lost(void)
{
    endure(LOSS);
}

static void packets_are_repeated(void)
{
    endure(REPETITION);
}

static void packets_are_reordered(void)
{
    endure(OVERTAKING);
}

static void packets_are_damaged(void)
{
    endure(DAMAGE);
}

static void the_cable_is_briefly_cut(void)
{
    struct target *target = target_fork(ENDLESS_TIMEOUT_NS);

    begin(target, (struct peal_config){.peer_timeout_ns = ENDLESS_TIMEOUT_NS});
    cable_set(LOSS, 100, 100);
    stream.limit = ENDLESS;
    UNTIL(cable.suffered[LOSS] > 0, flow_queue_step(&flows, GLANCE_NS));
    flow_queue_step(&flows, GLANCE_NS);

    const uint64_t first_tries = cable.suffered[LOSS];
    UNTIL(cable.suffered[LOSS] > first_tries, flow_queue_step(&flows, GLANCE_NS));
    CHECK(stream.completed < stream.account.submitted);
    cable_set(LOSS, 0, 0);
    expect_survival(target);
}

/* The target answers a round once it has released the round's messages. */
static void check_position(const struct target *target)
{
    uint64_t handed = 0;

    for (uint64_t number = 0; number < target->ledger.heard; number++)
        handed += act_notifies(act_of(number));
    CHECK(stream.position <= handed);
    CHECK(stream.position >= stream.answered / ROUND * MESSAGES_PER_ROUND);
}

/* TCP by itself would keep trying for a quarter of an hour, and an idle connection for good. */
static struct verdict partition(struct peal_config config, bool is_busy, uint32_t near_loss)
{
    struct target *target = target_fork(BRIEF_TIMEOUT_NS);

    config.peer_timeout_ns = BRIEF_TIMEOUT_NS;
    begin(target, config);
    cable_set(LOSS, near_loss, 100);
    stream.limit = is_busy ? ENDLESS : stream.limit;
    await_end();
    CHECK_EQ(stream.cause, -EHOSTDOWN);

    const struct verdict verdict = target_judge(target);
    CHECK(target->cause == -EHOSTDOWN || (near_loss == 0 && target->cause == -ECONNRESET));
    check_position(target);
    cable_set(LOSS, 0, 0);
    connect_and_play();
    return verdict;
}

static void partition_under_traffic(struct peal_config config)
{
    const struct verdict verdict = partition(config, true, 100);

    CHECK(verdict.never_sent > 0 && verdict.lost > 0 && verdict.arrived == 0);
}

static void a_sleeping_ring_poller_is_cut_off(void)
{
    partition_under_traffic((struct peal_config){.idle = PEAL_IDLE_ADAPTIVE});
}

static void a_spinning_ring_poller_is_cut_off(void)
{
    partition_under_traffic((struct peal_config){.idle = PEAL_IDLE_SPIN});
}

static void a_sleeping_direct_poller_is_cut_off(void)
{
    partition_under_traffic((struct peal_config){.idle = PEAL_IDLE_ADAPTIVE, .direct_pollers = 1});
}

static void a_spinning_direct_poller_is_cut_off(void)
{
    partition_under_traffic((struct peal_config){.idle = PEAL_IDLE_SPIN, .direct_pollers = 1});
}

static void an_idle_channel_is_cut_off(void)
{
    partition((struct peal_config){0}, false, 100);
}

static void only_the_answers_are_cut_off(void)
{
    const struct verdict verdict = partition((struct peal_config){0}, true, 0);

    CHECK(verdict.never_sent > 0 && verdict.arrived + verdict.partial > 0);
}

/* One end has given up on the old connection, and the other has not heard of that. */
static void a_peer_that_never_gave_up_is_reached_again(void)
{
    struct target *target = target_fork(ENDLESS_TIMEOUT_NS);

    target->serves_many = true;
    begin(target, (struct peal_config){.peer_timeout_ns = BRIEF_TIMEOUT_NS});
    cable_set(LOSS, 100, 100);
    await_end();
    CHECK_EQ(stream.cause, -EHOSTDOWN);
    CHECK_EQ(target->cause, 0);
    cable_set(LOSS, 0, 0);
    connect_and_play();
    UNTIL(target->cause != 0, flow_queue_play(&flows, &stream, 1, NULL));
    CHECK_EQ(target->cause, -ECONNRESET);
    flow_queue_play(&flows, &stream, 1, NULL);
}

static void a_stopped_peer_is_given_up(void)
{
    struct target *target = target_fork(ENDLESS_TIMEOUT_NS);

    begin(target, (struct peal_config){.peer_timeout_ns = BRIEF_TIMEOUT_NS});
    CHECK_EQ(kill(target->process, SIGSTOP), 0);
    stream.limit = ENDLESS;
    await_end();
    CHECK_EQ(stream.cause, -EHOSTDOWN);
    CHECK_EQ(kill(target->process, SIGCONT), 0);
    target_judge(target);
    check_position(target);
}

/* Each successor listens at the same address. No heartbeat is needed to find the death. */
static void peers_are_killed_under_traffic(void)
{
    struct target *targets[2 * ROUND];
    uint32_t interrupted = 0;

    for (size_t i = 0; i < COUNT_OF(targets); i++)
        targets[i] = target_fork(ENDLESS_TIMEOUT_NS);
    cable_plug();
    open_flows(&flows, (struct peal_config){.peer_timeout_ns = ENDLESS_TIMEOUT_NS});
    for (size_t i = 0; i < COUNT_OF(targets); i++) {
        target_start(targets[i]);
        connect_and_play();
        stream.limit = ENDLESS;
        UNTIL(stream.completed > WINDOW + 3 * i, flow_queue_step(&flows, GLANCE_NS));
        flow_queue_step(&flows, 0);
        target_kill(targets[i]);
        await_end();
        CHECK_EQ(stream.cause, -ECONNRESET);
        ledger_judge(&targets[i]->ledger, &stream.account, false);
        check_position(targets[i]);
        interrupted += stream.worst != SUCCEEDED;
    }
    CHECK(interrupted > 0);
}

static void nobody_answers_a_call(void)
{
    const struct end end = TCP_END(.direct_pollers = 1);
    struct peal_channel channel;

    cable_plug();
    CHECK_REFUSED(peal_connect(end.runtime, TARGET_ADDRESS, NULL, &channel), ECONNREFUSED, FAR_IP);
    cable_set(LOSS, 100, 100);
    CHECK_REFUSED(peal_connect(end.runtime, TARGET_ADDRESS, PEAL_CHANNEL_OPTIONS(.timeout_ns = 5 * GLANCE_NS),
                               &channel),
                  ETIMEDOUT, FAR_IP);
}

static void prepare_on(enum host host, struct end *end, const char *secret)
{
    network_enter(host);
    *end = TCP_END(.secret_file = secret_file_with(secret));
    OK(peal_prepare(end->runtime, PEAL_CHANNEL_OPTIONS(.queue = end->queue), &end->channel));
}

static int shake_hands_on(enum host host, const struct end *end)
{
    uint8_t endpoint[PEAL_ENDPOINT_MAX];
    const size_t length =
        OK(peal_endpoint(end->peer->runtime, end->peer->channel, endpoint, sizeof endpoint));

    network_enter(host);
    return peal_handshake(end->runtime, end->channel, endpoint, length);
}

/* Nothing names an interface or an address, so each end has to find the one that its peer can reach. */
static void prepare_across(struct end *a, struct end *b, const char *far_secret)
{
    prepare_on(NEAR, a, SECRET);
    prepare_on(FAR, b, far_secret);
    a->peer = b;
    b->peer = a;
}

static void prepared_channels_cross_the_cable(void)
{
    struct end a, b;

    cable_plug();
    prepare_across(&a, &b, SECRET);
    OK(shake_hands_on(NEAR, &a));
    OK(shake_hands_on(FAR, &b));
    CHECK_DELIVERS(&a);
    CHECK_DELIVERS(&b);
    CHECK(cable.packets > 0);
}

static void prepared_channels_need_the_same_secret(void)
{
    struct end a, b;

    cable_plug();
    prepare_across(&a, &b, NULL);
    CHECK_REFUSED(shake_hands_on(NEAR, &a), EACCES, "secret_file");
    CHECK_REFUSED(shake_hands_on(FAR, &b), EACCES, "secret_file");

    prepare_across(&a, &b, OTHER_SECRET);
    OK(shake_hands_on(NEAR, &a));
    OK(shake_hands_on(FAR, &b));
    /* Whichever of them dials is told. */
    UNTIL(end_info(&a).status == -EACCES || end_info(&b).status == -EACCES, end_step(&a));
}

static void a_call_needs_the_same_secret(void)
{
    static const struct {
        const char *secret, *cause;
    } strangers[] = {{OTHER_SECRET, "another secret"}, {NULL, "the client has none"}};
    struct peal_listener *listener;

    cable_plug();
    network_enter(FAR);
    struct end server = TCP_END(.secret_file = secret_file_with(SECRET));
    OK(peal_listen(server.runtime, TARGET_ADDRESS, PEAL_CHANNEL_OPTIONS(.queue = server.queue), &listener));
    network_enter(NEAR);
    for (size_t i = 0; i < COUNT_OF(strangers); i++) {
        struct end stranger = TCP_END(.secret_file = secret_file_with(strangers[i].secret));

        CHECK_REFUSED(peal_connect(stranger.runtime, TARGET_ADDRESS, NULL, &stranger.channel), EACCES,
                      strangers[i].cause);
        EXPECT_NOTHING(&server);
    }

    struct end client = TCP_END(.secret_file = secret_file_with(SECRET));
    client.peer = &server;
    OK(peal_connect(client.runtime, TARGET_ADDRESS, NULL, &client.channel));
    server.channel = EXPECT(&server, PEAL_ACCEPTED, 0).channel;
    CHECK_DELIVERS(&client);
}

static void be_rank(void *argument)
{
    const uint32_t rank = *(const enum host *)argument;
    uint32_t all[HOSTS] = {0};
    struct peal_group *group;

    network_enter(rank);
    const struct end end = TCP_END(.secret_file = secret_file_with(SECRET));
    OK(peal_group_open(end.runtime,
                       PEAL_GROUP_OPTIONS(.rank = rank, .hosts = "tcp://" NEAR_IP ":18515," TARGET_ADDRESS,
                                          .timeout_ns = PATIENCE_NS),
                       &group));
    OK(peal_group_allgather(group, &(uint32_t){rank + 7}, all, sizeof *all, PATIENCE_NS));
    CHECK(all[NEAR] == 7 && all[FAR] == 8);
    OK(peal_group_barrier(group, NULL, 0, PATIENCE_NS));
    peal_close(end.runtime);
}

static void a_group_spans_the_cable(void)
{
    const pid_t far = child_start(be_rank, &(enum host){FAR});

    cable_plug();
    be_rank(&(enum host){NEAR});
    CHECK_EQ(child_join(far), 0);
}

const struct test_case outage_cases[] = {
    CASE(packets_are_lost),
    CASE(packets_are_repeated),
    CASE(packets_are_reordered),
    CASE(packets_are_damaged),
    CASE(the_cable_is_briefly_cut),
    CASE(a_sleeping_ring_poller_is_cut_off),
    CASE(a_spinning_ring_poller_is_cut_off),
    CASE(a_sleeping_direct_poller_is_cut_off),
    CASE(a_spinning_direct_poller_is_cut_off),
    CASE(an_idle_channel_is_cut_off),
    CASE(only_the_answers_are_cut_off),
    CASE(a_peer_that_never_gave_up_is_reached_again),
    CASE(a_stopped_peer_is_given_up),
    CASE(peers_are_killed_under_traffic),
    CASE(nobody_answers_a_call),
    CASE(prepared_channels_cross_the_cable),
    CASE(prepared_channels_need_the_same_secret),
    CASE(a_call_needs_the_same_secret),
    CASE(a_group_spans_the_cable),
    {0},
};
