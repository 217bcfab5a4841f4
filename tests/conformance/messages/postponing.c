/* A handler that cannot answer leaves the message for later, which holds up that channel and no other. */
#include "tests/conformance/common.h"

enum {
    CAP = 8,
    DEPTH = 4,
    STREAM = 2000,
    LAGGARDS = 6, /* enough to fill the poller's queue */
};

#define SMALL_QUEUES .config = {.queue_depth = 4 * CAP, .channel_cap = CAP}

struct server {
    struct end end;
    _Atomic uint64_t accepted;
    atomic_uint calls;
    atomic_uint answered;
    atomic_uint postponed;
    atomic_uint closes;
};

static bool is_message(struct server *server, const struct peal_completion *event)
{
    CHECK_EQ(server->closes, 0);
    if (event->kind == PEAL_ACCEPTED)
        server->accepted = event->channel.id;
    server->closes += event->kind == PEAL_CLOSED;
    server->calls += event->kind == PEAL_MESSAGE;
    return event->kind == PEAL_MESSAGE;
}

static void echo(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    struct server *server = context;

    if (!is_message(server, event))
        return;
    CHECK_EQ(event->length, sizeof(uint64_t));
    CHECK_EQ(number_at(event->data), server->answered);
    if (peal_send_copy(local, event->channel, event->data, event->length, 0, PEAL_QUIET) != -EAGAIN) {
        server->answered++;
        return;
    }
    OK(peal_postpone(local, event));
    CHECK_REFUSED(peal_postpone(local, event), EINVAL, "being called with");
    CHECK_REFUSED(peal_keep(local, event), EINVAL, "being called with");
    server->postponed++;
}

/* The client has a queue of its own, so that it can stop reaping. */
static void attach(struct pair *pair, struct end *client, struct server *server, peal_handler *handler,
                   uint32_t flags)
{
    struct peal_queue *queue;

    OK(peal_queue_open(pair->a.runtime,
                       PEAL_QUEUE_OPTIONS(.flags = PEAL_WITH_RINGS, .depth = STREAM, .channel_cap = STREAM),
                       &queue));
    pair_add_channel(
        pair,
        PAIR_OPTIONS(.listened = true, .a = {.queue = queue, .receive_depth = DEPTH},
                     .b = {.flags = flags, .handler = handler, .context = server, .receive_depth = DEPTH}),
        client, &server->end);
    AWAIT(server->accepted, end_step(client));
    server->end.channel.id = server->accepted;
    client->queue = queue;
}

static void detach(struct server *server)
{
    peal_disconnect(server->end.runtime, server->end.channel, 0);
    AWAIT(server->closes == 1, end_step(&server->end));
}

static void send_until_postponed(struct end *client, const struct server *server, uint64_t count)
{
    for (uint64_t i = 0; i < count; i++)
        OK(send_number(client, i, PEAL_QUIET));
    AWAIT(server->postponed > 0, end_step(client));
}

PAIR_TEST(postponing, a_lagging_client_gets_every_echo_in_order, SMALL_QUEUES)
{
    for (uint32_t flags = 0; flags <= test_has_pools() * PEAL_SHARED_POOL; flags += PEAL_SHARED_POOL) {
        struct server server = {0};
        struct end client;

        attach(pair, &client, &server, echo, flags);
        send_until_postponed(&client, &server, STREAM);
        for (uint64_t i = 0; i < STREAM; i++)
            EXPECT_NUMBER(&client, i);
        CHECK_EQ(server.answered, STREAM);
        detach(&server);
    }
}

PAIR_TEST(postponing, a_message_is_not_offered_again_while_there_is_no_room, SMALL_QUEUES)
{
    struct server server = {0};
    struct end client;

    attach(pair, &client, &server, echo, 0);
    send_until_postponed(&client, &server, 100);
    AWAIT(server.answered == DEPTH + CAP && server.calls == server.answered + server.postponed,
          end_step(&client));
    end_idle(&client, GLANCE_NS);

    const unsigned calls = server.calls;
    end_idle(&client, GLANCE_NS);
    CHECK_EQ(server.calls, calls);
    CHECK(end_info(&client).position <= server.answered);
    detach(&server);
    /* What had arrived was delivered before the channel's last event. */
    CHECK(server.answered > DEPTH + CAP);
}

PAIR_TEST(postponing, laggards_that_fill_the_queue_hold_up_nobody_and_lose_nothing, SMALL_QUEUES)
{
    struct server servers[LAGGARDS + 1] = {0};
    struct end clients[LAGGARDS + 1];

    for (size_t i = 0; i <= LAGGARDS; i++)
        attach(pair, &clients[i], &servers[i], echo, 0);
    for (size_t i = 0; i < LAGGARDS; i++)
        send_until_postponed(&clients[i], &servers[i], 50);
    for (uint64_t i = 0; i < 200; i++) {
        OK(send_number(&clients[LAGGARDS], i, PEAL_QUIET));
        EXPECT_NUMBER(&clients[LAGGARDS], i);
    }
    /* The last first: it has nothing in the queue, so only its credits can wake it. */
    for (size_t i = LAGGARDS; i-- > 0;)
        for (uint64_t number = 0; number < 50; number++)
            EXPECT_NUMBER(&clients[i], number);
    for (size_t i = 0; i <= LAGGARDS; i++)
        detach(&servers[i]);
}

static void answer_thrice(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    struct server *server = context;
    const struct peal_op send = {PEAL_SEND, PEAL_QUIET, .channel = event->channel, .data = event->data,
                                 .length = event->length};

    if (is_message(server, event) &&
        peal_submit(local, (struct peal_op[]){send, send, send}, 3, NULL) == -EAGAIN) {
        OK(peal_postpone(local, event));
        server->postponed++;
    }
}

PAIR_TEST(postponing, a_refused_batch_waits_for_room_for_all_of_it, SMALL_QUEUES)
{
    struct server server = {0};
    struct end client;

    attach(pair, &client, &server, answer_thrice, 0);
    send_until_postponed(&client, &server, 50);
    end_idle(&client, GLANCE_NS);
    for (uint64_t i = 0; i < 3 * 50; i++)
        EXPECT_NUMBER(&client, i / 3);
    /* At most once for each send that had to wait, and not in every pass. */
    CHECK(server.postponed <= 3 * 50);
    detach(&server);
}

static void postpone_once(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    struct server *server = context;

    if (!is_message(server, event)) {
        CHECK_REFUSED(peal_postpone(local, event), EINVAL, "being called with");
        return;
    }
    CHECK(event->flags == PEAL_HAS_IMMEDIATE && event->immediate == 7 && event->length == 3);
    CHECK(memcmp(event->data, "abc", 3) == 0);
    if (server->calls == 1)
        OK(peal_postpone(local, event));
}

PAIR_TEST(postponing, without_a_refusal_the_same_message_comes_straight_back)
{
    struct server server = {0};
    struct end client;

    attach(pair, &client, &server, postpone_once, 0);
    const struct peal_op send = {PEAL_SEND,      PEAL_IMMEDIATE, .channel = client.channel,
                                 .immediate = 7, .data = "abc",  .length = 3};

    DONE(&client, peal_submit(client.queue, &send, 1, NULL));
    AWAIT(server.calls == 2, end_step(&client));
    detach(&server);
    CHECK_EQ(server.calls, 2);
}
