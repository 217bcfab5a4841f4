/*
 * Breaks the network, and the peer, under checked traffic between two Soft-RoCE guests. The main thread does
 * the breaking while a second plays the stream. One runtime at each end lives through every fault but its own
 * death.
 */
#include "tests/faults/roce/peer.h"
#include "tests/support/process/cut.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* It is added once and then changed: on 6.12, adding it under traffic can end a queue pair. */
#define ADD_NETEM "tc qdisc add dev lab0 root netem limit 100000"
#define NETEM(settings) "tc qdisc change dev lab0 root netem limit 100000 " settings
#define NO_NETEM NETEM("loss 0%")
#define DELAY_NS (20 * PEAL_MILLISECOND)

/* On Soft-RoCE, 7 retries are endless. */
static const struct peal_transport tireless = {.retry_count = 7, .ack_timeout_ns = 30 * PEAL_MILLISECOND};
static const struct peal_transport patient = {.retry_count = 7, .ack_timeout_ns = 250 * PEAL_MILLISECOND};
/* It gives up after about four seconds: on a busy host, a guest can stand still for two. */
static const struct peal_transport prompt = {.ack_timeout_ns = 500 * PEAL_MILLISECOND};

static struct flow_queue flows;
static struct stream stream;

static struct {
    struct worker worker;
    _Atomic uint64_t rounds;
    atomic_bool stop;
} player;

static void play(void *argument)
{
    (void)argument;
    stream.limit = ENDLESS;
    while (!player.stop && !stream_has_ended(&stream)) {
        flow_queue_step(&flows, GLANCE_NS);
        player.rounds = stream.answered / ROUND;
    }
}

static void await_rounds(uint64_t count)
{
    for (uint64_t i = 0; i < count; i++) {
        const uint64_t before = player.rounds;

        UNTIL(player.rounds > before || player.worker.finished, test_sleep(PEAL_MILLISECOND));
        if (player.worker.finished)
            FAIL("the channel ended: %s", peal_status_text(stream.cause));
    }
}

static void resume_playing(void)
{
    player.stop = false;
    worker_start(&player.worker, play, NULL);
}

static void start_playing(struct peal_transport transport)
{
    const char *address = transport.resume_timeout_ns ? PEER_RESUMING_ADDRESS : PEER_ADDRESS;

    flows.options.transport = transport;
    /* A port that has come back takes a moment to get its addresses. */
    UNTIL(flow_queue_connect(&flows, address, &stream) == 0, test_sleep(GLANCE_NS));
    player.rounds = 0;
    resume_playing();
    await_rounds(3);
}

static void stop_playing(void)
{
    player.stop = true;
    worker_join(&player.worker, NULL);
    flow_queue_play(&flows, &stream, 0, NULL);
}

static void expect_survival(void)
{
    flow_queue_drop(&flows, &stream);
    peer_judge(&stream.account);
    printf("ok: %s: %" PRIu64 " operations succeeded", check_context, stream.completed);
}

static void await_failure(void)
{
    UNTIL(player.worker.finished, test_sleep(GLANCE_NS));
    worker_join(&player.worker, NULL);
    flow_queue_drop(&flows, &stream);
    CHECK(stream.cause < 0);
}

static struct verdict judge_failure(void)
{
    const struct verdict verdict = peer_judge(&stream.account);

    printf("ok: %s: %s after %" PRIu64
           " operations; %u never sent, and of those that may arrive %u did, %u in "
           "part, %u not",
           check_context, strerrorname_np(-stream.cause), stream.completed, verdict.never_sent,
           verdict.arrived, verdict.partial, verdict.lost);
    return verdict;
}

/* Traffic must survive until the devices have counted `least` of the trouble. */
static void endure(const char *netem, const char *counter, uint64_t least)
{
    start_playing(tireless);
    const uint64_t before = hosts_count(BOTH, counter);
    hosts_run(BOTH, netem);
    await_rounds(8);
    UNTIL(hosts_count(BOTH, counter) >= before + least, await_rounds(1));
    stop_playing();
    hosts_run(BOTH, NO_NETEM);
    expect_survival();
    printf("; %s rose by %" PRIu64, counter, hosts_count(BOTH, counter) - before);
}

static void packets_are_lost(void)
{
    endure(NETEM("loss 5%"), "out_of_seq_request", 20);
}

static void packets_are_repeated(void)
{
    endure(NETEM("duplicate 5%"), "duplicate_request", 20);
}

static void packets_are_delayed(void)
{
    start_playing(patient);
    hosts_run(BOTH, NETEM("delay 20ms"));
    await_rounds(4);
    stop_playing();

    const int64_t start_ns = test_now_ns();
    flow_queue_play(&flows, &stream, 1, NULL);
    const int64_t round_ns = test_now_ns() - start_ns;
    CHECK(round_ns >= 2 * DELAY_NS);
    hosts_run(BOTH, NO_NETEM);
    expect_survival();
    printf("; a round took %" PRId64 " ms", round_ns / PEAL_MILLISECOND);
}

/* A link between switches, that is: the ports at both ends stay up. */
static void a_link_is_briefly_down(void)
{
    start_playing(patient);
    const uint64_t before = hosts_count(BOTH, "completer_retry_err");
    hosts_run(BOTH, NETEM("loss 100%"));
    const uint64_t when_cut = hosts_count(BOTH, "completer_retry_err");
    UNTIL(hosts_count(BOTH, "completer_retry_err") > when_cut, test_sleep(GLANCE_NS));
    hosts_run(BOTH, NO_NETEM);
    await_rounds(4);
    stop_playing();
    expect_survival();
    printf("; %" PRIu64 " retries", hosts_count(BOTH, "completer_retry_err") - before);
}

/* The cut comes between rounds, so that a whole window meets it. */
static struct verdict cut_for_long(enum host silent)
{
    start_playing(prompt);
    stop_playing();
    const uint64_t before = hosts_count(HERE, "retry_exceeded_err");
    hosts_run(silent, NETEM("loss 100%"));
    resume_playing();
    await_failure();
    hosts_run(silent, NO_NETEM);
    CHECK_EQ(stream.cause, -ETIMEDOUT);
    CHECK(hosts_count(HERE, "retry_exceeded_err") > before);
    return judge_failure();
}

static void requests_are_cut_off(void)
{
    const struct verdict verdict = cut_for_long(HERE);

    CHECK(verdict.never_sent > 0 && verdict.lost > 0 && verdict.arrived == 0);
}

static void acknowledgements_are_cut_off(void)
{
    const struct verdict verdict = cut_for_long(THERE);

    CHECK(verdict.never_sent > 0 && verdict.arrived > 0);
}

static void take_port_down(enum host host)
{
    start_playing(prompt);
    const uint64_t before = hosts_count(host, "link_downed");
    /* Only a request gives up on a port so soon, and in mid-round there may be none left to send. */
    stop_playing();
    hosts_run(host, "ip link set lab0 down");
    resume_playing();
    await_failure();
    hosts_run(host, "ip link set lab0 up");
    CHECK(hosts_count(host, "link_downed") > before);
    judge_failure();
}

static void the_port_goes_down(void)
{
    take_port_down(HERE);
}

static void the_peers_port_goes_down(void)
{
    take_port_down(THERE);
}

/* Debian's Linux 6.12 puts every QP in the error state when its interface goes down, even the kernel's own.
 */
static bool device_has_failed_every_qp(void)
{
    FILE *listing = popen("rdma resource show qp type GSI state ERR", "re"); /* NOLINT(cert-env33-c) */

    CHECK(listing);
    const bool is_listed = fgetc(listing) != EOF;
    CHECK_EQ(pclose(listing), 0);
    return is_listed;
}

/* Between rounds, since Soft-RoCE ends a queue pair that sends on a link that is down. */
static void the_port_flaps(void)
{
    start_playing(patient);
    stop_playing();
    const uint64_t before = hosts_count(HERE, "link_downed");
    hosts_run(HERE, "ip link set lab0 down");
    const bool has_failed = device_has_failed_every_qp();
    hosts_run(HERE, "ip link set lab0 up");
    CHECK(hosts_count(HERE, "link_downed") > before);
    if (has_failed) {
        resume_playing();
        await_failure();
        CHECK_EQ(stream.cause, -ECONNABORTED);
        judge_failure();
        return;
    }
    /* The port is active before the interface takes packets. The peer's refusal shows that it does. */
    UNTIL(peal_connect(flows.end.runtime, PEER_UNUSED_ADDRESS, NULL, &(struct peal_channel){0}) ==
              -ECONNREFUSED,
          test_sleep(GLANCE_NS));
    resume_playing();
    await_rounds(4);
    stop_playing();
    expect_survival();
}

/* Each end's port goes down in mid-traffic, and stays so until the QP has failed. */
static void ports_go_down_and_the_channel_resumes(void)
{
    start_playing((struct peal_transport){.ack_timeout_ns = 250 * PEAL_MILLISECOND,
                                          .resume_timeout_ns = PEER_TIMEOUT_NS});
    for (enum host host = HERE; host <= THERE; host++) {
        stop_playing();
        const uint64_t before = stream.resumes;
        resume_playing();
        hosts_run(host, "ip link set lab0 down");
        /* An initiator that awaits only an answer sends nothing, and would not notice. */
        const int64_t notice_ns = test_now_ns() + 3 * PEAL_SECOND;
        UNTIL(stream.interruptions > before || player.worker.finished, {
            test_sleep(GLANCE_NS);
            if (test_now_ns() > notice_ns)
                cut_connections_to(PEER_RESUMING_ADDRESS);
        });
        hosts_run(host, "ip link set lab0 up");
        await_rounds(2 * WINDOW / ROUND);
    }
    stop_playing();
    CHECK(stream.resumes >= 2);
    expect_survival();
    printf("; %" PRIu64 " resumes, and %" PRIu64 " atomics unknown", stream.resumes,
           stream.account.unknown_atomics);
}

static void the_peer_is_killed(void)
{
    /* Now and then it dies between two windows. */
    for (;;) {
        start_playing(patient);
        peer_kill_target();
        await_failure();
        if (stream.worst != SUCCEEDED)
            break;
        peer_judge(&stream.account);
        peer_start_target();
    }
    judge_failure();
    peer_start_target();
}

static void a_new_peer_is_reached(void)
{
    start_playing(patient);
    stop_playing();
    expect_survival();
}

static const struct {
    const char *name;
    void (*run)(void);
} faults[] = {
    {"packets are lost", packets_are_lost},
    {"packets are repeated", packets_are_repeated},
    {"packets are delayed", packets_are_delayed},
    {"a link is briefly down", a_link_is_briefly_down},
    {"requests are cut off", requests_are_cut_off},
    {"acknowledgements are cut off", acknowledgements_are_cut_off},
    {"the port flaps", the_port_flaps},
    {"the port goes down", the_port_goes_down},
    {"the peer's port goes down", the_peers_port_goes_down},
    {"ports go down and the channel resumes", ports_go_down_and_the_channel_resumes},
    {"the peer is killed", the_peer_is_killed},
    {"a new peer is reached", a_new_peer_is_reached},
};

/* An argument picks the faults whose names contain it. */
int main(int argc, char **argv)
{
    const char *guest = getenv("LAB_GUEST");

    if (!guest) {
        fprintf(stderr, "%s changes the network, so it runs only in the lab: use tests/faults/roce.sh\n",
                argv[0]);
        return 2;
    }
    if (strcmp(guest, "peer") == 0) {
        peer_serve();
        return 0;
    }
    flow_queue_open(&flows, RUNTIME(.peer_timeout_ns = PEER_TIMEOUT_NS), LONGEST_OPERATION);
    peer_start_target();
    hosts_run(BOTH, ADD_NETEM);
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        const int64_t start_ns = test_now_ns();

        if (argc > 1 && !strstr(faults[i].name, argv[1]))
            continue;
        check_context = faults[i].name;
        faults[i].run();
        printf(" (%" PRId64 " ms)\n", (test_now_ns() - start_ns) / PEAL_MILLISECOND);
        fflush(stdout);
    }
    peer_kill_target();
    peer_dismiss();
    flow_queue_close(&flows);
    peal_close(flows.end.runtime);
    return 0;
}
