/* Channels that end almost as soon as they begin. */
#include "tests/conformance/common.h"

#include <sys/socket.h>
#include <unistd.h>

enum {
    CONNECTS = 40
};

struct host {
    struct peal_runtime *runtime;
    bool turns_away; /* closes each channel as it is accepted */
    atomic_uint accepted;
    atomic_uint closed;
};

/* Answers one message, and closes. */
static void answer_once(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    struct host *host = context;

    if (event->kind == PEAL_ACCEPTED) {
        host->accepted++;
        if (host->turns_away)
            OK(peal_disconnect(host->runtime, event->channel, 0));
    } else if (event->kind == PEAL_MESSAGE) {
        OK(peal_send_copy(local, event->channel, event->data, event->length, 0, 0));
        peal_flush(local);
        OK(peal_disconnect(host->runtime, event->channel, PATIENCE_NS));
    } else if (event->kind == PEAL_CLOSED) {
        host->closed++;
    } else {
        CHECK_EQ(event->status, 0);
    }
}

static void visit_again_and_again(struct end *a, bool turned_away, void (*visit)(struct end *end))
{
    struct host host = {.runtime = a->peer->runtime, .turns_away = turned_away};
    struct peal_listener *listener;

    OK(peal_listen(host.runtime, test_address(),
                   PEAL_CHANNEL_OPTIONS(.handler = answer_once, .context = &host, .poller = a->peer->poller,
                                        .receive_depth = 2),
                   &listener));
    for (int i = 0; i < CONNECTS; i++) {
        OK(end_connect(a, peal_listener_address(listener),
                       (struct peal_channel_options){.receive_depth = 2}));
        visit(a);
    }
    AWAIT(host.closed == CONNECTS, end_step(a));
    CHECK_EQ(host.accepted, CONNECTS);
    peal_listener_close(listener);
}

static void ask(struct end *end)
{
    OK(send_number(end, end->channel.id, PEAL_QUIET));
    EXPECT_NUMBER(end, end->channel.id);
    EXPECT(end, PEAL_CLOSED, -ESHUTDOWN);
}

PAIR_TEST(brief, a_drained_close_of_a_channel_just_accepted_keeps_its_reply)
{
    visit_again_and_again(a, false, ask);
}

static void be_turned_away(struct end *end)
{
    CHECK_EQ(EXPECT(end, PEAL_CLOSED, -ESHUTDOWN).channel.id, end->channel.id);
}

PAIR_TEST(brief, a_client_hears_of_a_close_made_on_acceptance)
{
    visit_again_and_again(a, true, be_turned_away);
}

static void hang_up(struct end *end)
{
    OK(peal_disconnect(end->runtime, end->channel, 0));
    EXPECT(end, PEAL_CLOSED, 0);
}

PAIR_TEST(brief, a_listener_hears_of_both_ends_of_a_channel_closed_at_once)
{
    visit_again_and_again(a, false, hang_up);
}

PAIR_TEST(brief, a_shm_peer_that_closes_before_its_own_handshake_ends_the_other_side, .prepared = true,
          .a.flags = PEAL_SAME_HOST, .b.flags = PEAL_SAME_HOST)
{
    uint8_t endpoint[PEAL_ENDPOINT_MAX];
    const size_t length = OK(peal_endpoint(b->runtime, b->channel, endpoint, sizeof endpoint));

    OK(peal_handshake(a->runtime, a->channel, endpoint, length));
    OK(peal_disconnect(b->runtime, b->channel, 0));
    EXPECT(b, PEAL_CLOSED, 0);
    EXPECT(a, PEAL_CLOSED, -ESHUTDOWN);
}

/* The runtimes of these two processes trade endpoints over a pair of sockets. */
static struct end shake_hands_over(int socket, struct peal_config config)
{
    uint8_t endpoint[PEAL_ENDPOINT_MAX];
    struct end end = end_open(config);

    OK(peal_prepare(end.runtime, PEAL_CHANNEL_OPTIONS(.queue = end.queue, .flags = PEAL_SAME_HOST),
                    &end.channel));
    const ssize_t length = OK(peal_endpoint(end.runtime, end.channel, endpoint, sizeof endpoint));
    CHECK_EQ(write(socket, endpoint, length), length);
    OK(peal_handshake(end.runtime, end.channel, endpoint, OK(read(socket, endpoint, sizeof endpoint))));
    /* Neither goes on until both have shaken hands. */
    CHECK(write(socket, "", 1) == 1 && read(socket, endpoint, 1) == 1);
    return end;
}

static void send_and_exit(void *socket)
{
    struct end end = shake_hands_over(*(int *)socket, (struct peal_config){0});

    for (uint64_t i = 0; i < 3; i++)
        DONE(&end, send_number(&end, i, 0));
    peal_close(end.runtime);
}

Test(brief, messages_of_a_process_that_has_exited_reach_a_direct_poller_not_yet_stepped)
{
    int sockets[2];

    CHECK_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets), 0);
    const pid_t sender = child_start(send_and_exit, &sockets[1]);
    close(sockets[1]);
    struct end end = shake_hands_over(sockets[0], (struct peal_config){.direct_pollers = 1});

    CHECK_EQ(child_join(sender), 0);
    /* Time for the control thread to learn of the exit before the poller has seen anything. */
    test_sleep(GLANCE_NS);
    for (uint64_t i = 0; i < 3; i++)
        EXPECT_NUMBER(&end, i);
    EXPECT(&end, PEAL_CLOSED, -ESHUTDOWN);
    peal_close(end.runtime);
}
