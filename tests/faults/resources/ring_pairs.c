/* Scenes of a submit that makes what its queue lacks: rings to another poller, or a bounce buffer. */
#include "tests/faults/resources/scenes.h"

#include <stdatomic.h>
#include <string.h>

enum {
    PENDING = 1,
    BOUNCED_BYTES = 16 << 10,
};

static struct peal_queue *local;
static struct peal_channel relaying;
static _Atomic int relayed; /* PENDING, or the result of the handler's send */
static struct message relay_message;

static void await_echo(void)
{
    struct peal_completion event;

    CHECK_EQ(peal_reap(stage.queue, &event, 1, PATIENCE_NS), 1);
    CHECK(event.kind == PEAL_MESSAGE && event.channel.id == stage.channel.id && event.length == 2);
    OK(peal_release(stage.queue, &event));
}

static void set_direct_poller(void)
{
    stage.ring_pollers = stage.direct_pollers = 1;
    stage_connect();
    OK(peal_queue_open(stage.runtime, PEAL_QUEUE_OPTIONS(.poller = 2), &local));
}

static int send_from_direct_poller(void)
{
    const int64_t ticket = peal_send_copy(local, stage.channel, "hi", 2, 0, 0);

    if (ticket < 0)
        return (int)ticket;
    OK(peal_wait(local, ticket, NULL, PATIENCE_NS));
    await_echo();
    return 0;
}

/* Passes on any message but an empty one. */
static void relay(struct peal_queue *queue, const struct peal_completion *event, void *context)
{
    (void)context;
    if (event->kind != PEAL_MESSAGE)
        return;

    const int64_t ticket =
        event->length > 0 ? peal_send_copy(queue, stage.channel, event->data, event->length, 0, PEAL_QUIET)
                          : 0;
    relay_message = message_save();
    relayed = ticket < 0 ? (int)ticket : 0;
}

static void have_relayed(const char *text)
{
    relayed = PENDING;
    OK(peal_send_copy(stage.queue, relaying, text, strlen(text), 0, PEAL_QUIET));
    peal_flush(stage.queue);
    AWAIT(relayed != PENDING, continue);
}

static void set_relay(void)
{
    stage.ring_pollers = 2;
    stage_connect();
    OK(peal_connect(stage.runtime, peal_listener_address(stage.listener),
                    PEAL_CHANNEL_OPTIONS(.poller = 2, .handler = relay), &relaying));
    /* A round trip shows that the control threads have finished linking the two ends. */
    have_relayed("");
}

static int send_from_handler(void)
{
    have_relayed("hi");
    if (relayed < 0)
        return peal_set_error(relayed, relay_message.text);
    await_echo();
    return 0;
}

static void set_roomy_peer(void)
{
    struct peal_channel_options options = stage_peer_options();

    stage_open_peer(PEERS);
    options.receive_size = BOUNCED_BYTES;
    OK(peal_listen(stage.peer, test_address(), &options, &stage.listener));
    options = stage_our_options();
    OK(peal_connect(stage.runtime, peal_listener_address(stage.listener), &options, &stage.channel));
    OK(stage_echo());
}

static int claim_a_bounce_buffer(void)
{
    void *data = NULL;
    const int64_t claim = peal_claim(stage.queue, stage.channel, BOUNCED_BYTES, &data);

    if (claim < 0)
        return (int)claim;
    memcpy(data, "hi", 2);
    OK(peal_wait(stage.queue, OK(peal_commit(stage.queue, claim, 2, 0, 0)), NULL, PATIENCE_NS));
    await_echo();
    return 0;
}

const struct scene ring_pair_scenes[] = {
    {"claim a bounce buffer", set_roomy_peer, claim_a_bounce_buffer, .on_shm = "mmap",
     .on_nic = "ibv_reg_mr_iova2"},
    {"send by another poller", set_direct_poller, send_from_direct_poller, .on_shm = "mmap",
     .on_nic = "mmap"},
    {"send by another poller from a handler", set_relay, send_from_handler, .on_shm = "mmap",
     .on_nic = "mmap"},
    {0},
};
