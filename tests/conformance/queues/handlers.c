/* Handlers run on the poller: they may submit, keep, release and disconnect, but never wait. */
#include "tests/conformance/common.h"

#include <unistd.h>

/* What a handler shares with its test. The test reads the plain fields only after an atomic one has moved. */
struct state {
    struct end end; /* of the handler's channel; its queue is not for the handler */
    struct peal_channel onward;
    struct peal_region region;
    struct peal_completion kept[4];
    size_t kept_count;
    _Atomic uint64_t accepted; /* the channel's id */
    atomic_int thread;
    atomic_uint messages;
    atomic_uint completions;
    atomic_uint closes;
};

/* Gives the pair a channel whose far end has the handler, and returns the near end. */
static struct end *attach(struct pair *pair, struct state *state, peal_handler *handler, uint32_t depth)
{
    static struct end near;

    pair_add_channel(
        pair,
        PAIR_OPTIONS(.listened = true,
                     .b = {.handler = handler, .context = state, .tag = 5, .receive_depth = depth}),
        &near, &state->end);
    AWAIT(state->accepted, end_step(&near));
    state->end.channel.id = state->accepted;
    return &near;
}

/* The handler must not outlive the state on the test's stack. */
static void detach(struct state *state)
{
    peal_disconnect(state->end.runtime, state->end.channel, 0);
    AWAIT(state->closes == 1, end_step(&state->end));
}

/* Records whatever is not a message, and says whether this is one. */
static bool is_message(struct state *state, const struct peal_completion *event)
{
    CHECK_EQ(state->closes, 0);
    CHECK_EQ(state->accepted == 0, event->kind == PEAL_ACCEPTED);
    if (event->kind == PEAL_ACCEPTED)
        state->accepted = event->channel.id;
    else if (event->kind == PEAL_CLOSED)
        state->closes++;
    else if (event->kind != PEAL_MESSAGE)
        CHECK_EQ(event->tag, state->completions++);
    return event->kind == PEAL_MESSAGE;
}

static void echo(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    struct state *state = context;

    if (!is_message(state, event))
        return;
    CHECK_EQ(event->tag, 5);
    state->thread = gettid();
    OK(peal_send_copy(local, event->channel, event->data, event->length, state->messages++, 0));
}

PAIR_TEST(handlers, they_answer_on_the_poller_and_get_their_own_completions)
{
    struct state state = {0};
    struct end *near = attach(pair, &state, echo, 4);

    for (uint64_t i = 0; i < 50; i++)
        OK(send_number(near, i, PEAL_QUIET));
    for (uint64_t i = 0; i < 50; i++)
        EXPECT_NUMBER(near, i);
    AWAIT(state.completions == 50, end_step(near));
    CHECK_EQ(state.thread == gettid(), pair->variant.direct);
    EXPECT_NOTHING(b);
    detach(&state);
}

/* Keeps messages until an empty one comes, which releases them. */
static void hoard(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    struct state *state = context;

    if (!is_message(state, event))
        return;
    for (size_t i = 0; i < state->kept_count; i++) {
        CHECK_EQ(peal_keep(local, &state->kept[i]), -EINVAL);
        CHECK_EQ(number_at(state->kept[i].data), state->messages - state->kept_count + i);
    }
    if (event->length) {
        OK(peal_keep(local, event));
        state->kept[state->kept_count++] = *event;
    }
    while (!event->length && state->kept_count) {
        OK(peal_release(local, &state->kept[--state->kept_count]));
        CHECK_EQ(peal_release(local, &state->kept[state->kept_count]), -EINVAL);
    }
    state->messages++;
}

PAIR_TEST(handlers, a_kept_buffer_stays_until_released)
{
    struct state state = {0};
    struct end *near = attach(pair, &state, hoard, 4);

    for (uint64_t i = 0; i < 40; i++) {
        if (i % 4 == 3)
            DONE(near, peal_send_copy(near->queue, near->channel, NULL, 0, 0, 0));
        else
            DONE(near, send_number(near, i, 0));
    }
    AWAIT(state.messages == 40, end_step(near));

    /* With every buffer kept, the sender has no credit. */
    for (uint64_t i = 40; i < 45; i++)
        OK(send_number(near, i, PEAL_QUIET));
    AWAIT(state.messages == 44, end_step(near));
    end_idle(near, GLANCE_NS);
    CHECK_EQ(state.messages, 44);
    detach(&state);
}

static void release_early(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    struct state *state = context;

    if (!is_message(state, event))
        return;
    CHECK_EQ(number_at(event->data), state->messages);
    OK(peal_release(local, event));
    CHECK_EQ(peal_release(local, event), -EINVAL);
    state->messages++;
}

PAIR_TEST(handlers, a_buffer_released_in_its_handler_is_posted_once)
{
    struct state state = {0};
    struct end *near = attach(pair, &state, release_early, 2);

    for (uint64_t i = 0; i < 40; i++)
        OK(send_number(near, i, PEAL_QUIET));
    AWAIT(state.messages == 40, end_step(near));
    detach(&state);
}

PAIR_TEST(handlers, keeping_is_refused_outside_them)
{
    DONE(a, send_number(a, 1, 0));
    const struct peal_completion message = EXPECT(b, PEAL_MESSAGE, 0);
    CHECK_REFUSED(peal_keep(b->queue, &message), EINVAL, "handle");
}

/* Forwards a number. An empty message asks it to take a completion from the local queue's cache. */
static void forward(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    struct state *state = context;
    struct peal_completion cached;

    if (!is_message(state, event))
        return;
    if (event->length) {
        OK(peal_send_copy(local, state->onward, event->data, event->length, number_at(event->data), 0));
    } else if (OK(peal_reap(local, &cached, 1, 0)) == 1) {
        CHECK_EQ(cached.kind, PEAL_SEND);
        CHECK_EQ(cached.channel.id, state->onward.id);
        CHECK_EQ(cached.tag, state->messages++);
    }
}

static void check_forwarding(struct pair *pair, struct end *onward)
{
    struct state state = {.onward = onward->channel};
    struct end *near = attach(pair, &state, forward, 0);

    for (uint64_t i = 0; i < 10; i++)
        OK(send_number(near, i, PEAL_QUIET));
    for (uint64_t i = 0; i < 10; i++)
        EXPECT_NUMBER(onward->peer, i);
    AWAIT(state.messages == 10, DONE(near, peal_send_copy(near->queue, near->channel, NULL, 0, 0, 0)));
    CHECK_EQ(state.completions, 0);
    detach(&state);
}

PAIR_TEST(handlers, what_they_forward_completes_to_the_local_cache)
{
    check_forwarding(pair, b);
}

PAIR_TEST(handlers, they_forward_to_a_channel_on_another_poller, .config.ring_pollers = 2, .b.poller = 2)
{
    if (!pair->variant.direct)
        pair->b.poller = 1;
    check_forwarding(pair, b);
}

static void fill_the_share(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    /* On shm a send that is only quiet is over as soon as it is written, and keeps no place. */
    const uint32_t lasting = PEAL_QUIET | PEAL_TRACE;
    struct state *state = context;

    if (!is_message(state, event))
        return;
    for (int i = 0; i < 3; i++)
        OK(peal_send_copy(local, event->channel, NULL, 0, 0, lasting));
    CHECK_REFUSED(peal_send_copy(local, event->channel, NULL, 0, 0, lasting), EAGAIN, "channel_cap");
    state->messages++;
}

PAIR_TEST(handlers, their_queue_has_the_runtimes_channel_cap, .config.channel_cap = 3)
{
    struct state state = {0};
    struct end *near = attach(pair, &state, fill_the_share, 0);

    for (uint64_t i = 0; i < 3; i++)
        OK(send_number(a, i, 0));
    CHECK_EQ(send_number(a, 3, 0), -EAGAIN);
    for (uint64_t i = 0; i < 3; i++) {
        EXPECT(a, PEAL_SEND, 0);
        EXPECT_NUMBER(b, i);
    }
    OK(send_number(near, 0, PEAL_QUIET));
    for (int i = 0; i < 3; i++) {
        const struct peal_completion reply = EXPECT(near, PEAL_MESSAGE, 0);
        OK(peal_release(near->queue, &reply));
    }
    AWAIT(state.messages == 1, end_step(near));
    /* The replies' acknowledgements may be on their way. */
    OK(peal_disconnect(b->runtime, state.end.channel, PATIENCE_NS));
    detach(&state);
}

static void hang_up(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    struct state *state = context;

    if (!is_message(state, event))
        return;
    OK(peal_send_copy(local, event->channel, event->data, event->length, 0, PEAL_QUIET));
    peal_flush(local);
    OK(peal_disconnect(state->end.runtime, event->channel, PATIENCE_NS));
    CHECK_EQ(peal_send_copy(local, event->channel, NULL, 0, 0, 0), -ENOTCONN);
}

PAIR_TEST(handlers, they_may_answer_and_disconnect)
{
    struct state state = {0};
    struct end *near = attach(pair, &state, hang_up, 0);

    OK(peal_abandon(near->queue, OK(send_number(near, 99, 0))));
    EXPECT_NUMBER(near, 99);
    EXPECT(near, PEAL_CLOSED, -ESHUTDOWN);
    detach(&state);
}

static void step_other_queue(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    (void)local;
    if (event->kind == PEAL_MESSAGE)
        OK(peal_reap(*(struct peal_queue **)context, NULL, 0, 0));
}

/* The first completion goes to the queue's cache while a reap of that queue is under way. */
Test(handlers, one_that_uses_the_queue_being_reaped_keeps_its_order)
{
    static struct peal_queue *queue;
    struct peal_completion done[2];
    struct pair pair;
    struct end a, b;
    int count = 0;

    pair_open(&pair, (struct variant){"direct", .direct = true, .spin = true},
              PAIR_OPTIONS(.a = {.handler = step_other_queue, .context = &queue}));
    pair_add_channel(&pair, PAIR_OPTIONS(0), &a, &b);
    end_idle(&a, GLANCE_NS);
    OK(peal_queue_open(a.runtime, PEAL_QUEUE_OPTIONS(.flags = PEAL_WITH_RINGS), &queue));
    OK(peal_send_copy(queue, a.channel, "1", 1, 1, 0));
    peal_flush(queue);
    OK(peal_reap(a.queue, NULL, 0, 0));
    OK(peal_send_copy(queue, a.channel, "2", 1, 2, 0));
    OK(send_number(&pair.b, 0, PEAL_QUIET));
    peal_flush(pair.b.queue);
    AWAIT(count == 2, {
        count += (int)OK(peal_reap(queue, done + count, (size_t)(2 - count), 0));
        OK(peal_reap(b.queue, NULL, 0, 0)); /* which may have to lend a credit */
    });
    CHECK_EQ(done[0].tag, 1);
    CHECK_EQ(done[1].tag, 2);
    pair_close(&pair);
}

static void echo_quietly(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    (void)context;
    if (event->kind == PEAL_MESSAGE)
        CHECK(peal_send_copy(local, event->channel, event->data, event->length, 0, PEAL_QUIET) != -EAGAIN);
}

/* On shm each message brings the credit for its own answer, so none of these has to wait in the queue. */
Test(handlers, every_message_of_a_run_brings_its_credit)
{
    enum {
        WINDOW = 16
    };
    struct pair pair;

    if (test_provider() != PEAL_PROVIDER_SHM)
        cr_skip_test("elsewhere a quiet send keeps its record until it has gone out");
    pair_open(&pair, (struct variant){"direct", .direct = true, .spin = true},
              PAIR_OPTIONS(.config = {.receive_depth = WINDOW, .channel_cap = 4}, .b.handler = echo_quietly));
    end_idle(&pair.a, GLANCE_NS);
    for (int i = 0; i < WINDOW; i++)
        OK(send_number(&pair.a, 0, PEAL_QUIET));
    for (int round = 0; round < 5; round++) {
        struct peal_completion echoes[WINDOW];
        for (int i = 0; i < WINDOW; i++)
            echoes[i] = EXPECT(&pair.a, PEAL_MESSAGE, 0);
        for (int i = 0; i < WINDOW; i++) {
            OK(peal_release(pair.a.queue, &echoes[i]));
            OK(send_number(&pair.a, 0, PEAL_QUIET));
        }
    }
    pair_close(&pair);
}
