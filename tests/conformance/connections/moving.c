/* peal_move() takes a live channel to another poller, and the channel keeps its contract. */
#include <arpa/inet.h>
#include <sys/resource.h>

#include "tests/conformance/stage.h"

static uint64_t messages_of(const struct end *end, uint32_t poller)
{
    struct peal_poller_info info = {.size = sizeof info};

    OK(peal_poller_info(end->runtime, poller, &info));
    return info.messages;
}

Test(moving, handles_stay_valid_and_the_new_poller_does_the_work)
{
    for (each_variant(variant)) {
        struct stage stage;
        struct end *a = &stage.a, *b = &stage.b;

        STAGE_OPEN(&stage, variant, .tag = 0);
        const struct memory target = end_alloc(b, 16, PEAL_REMOTE_WRITE);
        const struct peal_remote remote = end_import(a, target);
        const struct granted granted = end_import_grant(a, slice(target, 8, 8), PEAL_REMOTE_WRITE);
        DONE(a, send_number(a, 0, 0));
        expect_number(b, 0);

        OK(peal_move(a->runtime, a->channel, 2));
        OK(peal_move(b->runtime, b->channel, 2));
        CHECK_EQ(end_info(a).moving_to, 2);
        CHECK_REFUSED(peal_move(b->runtime, b->channel, 1), EBUSY, "still moving");
        await_move(a, 2);
        await_move(b, 2);
        OK(peal_write_copy(a->queue, remote, 0, "remote", 7, 0, PEAL_QUIET));
        OK(peal_write_copy(a->queue, granted.remote, 0, "grant", 6, 0, PEAL_QUIET));
        DONE(a, send_number(a, 1, 0));
        expect_number(b, 1);
        CHECK(strcmp((char *)target.bytes, "remote") == 0 && strcmp((char *)target.bytes + 8, "grant") == 0);
        CHECK(messages_of(b, 1) == 1 && messages_of(b, 2) == 1);

        OK(peal_disconnect(b->runtime, b->channel, PATIENCE_NS));
        CHECK_EQ(next_but_outages(b).status, 0);
        const struct peal_completion closed = next_but_outages(a);
        CHECK_EQ(closed.status, -ESHUTDOWN);
        CHECK(closed.position == 2 || test_provider() != PEAL_PROVIDER_SHM);
        stage_close(&stage);
    }
}

Test(moving, a_backlog_unreaped_completions_and_a_held_buffer_go_along)
{
    enum {
        COUNT = 12
    };
    struct stage stage;
    struct end *a = &stage.a, *b = &stage.b;
    struct peal_flow flow = {0};

    STAGE_OPEN(&stage, NULL, .receive_depth = 3);
    const struct memory numbers = end_alloc(a, COUNT * sizeof(uint64_t), 0);
    for (uint64_t i = 0; i < COUNT; i++) {
        memcpy(numbers.bytes + i * sizeof i, &i, sizeof i);
        OK(peal_send(a->queue, a->channel, slice(numbers, i * sizeof i, sizeof i), i, 0));
    }
    const struct peal_completion held = EXPECT(b, PEAL_MESSAGE, 0);
    move(a, 2);
    move(b, 2);
    OK(peal_channel_flow(a->runtime, a->channel, &flow));
    CHECK(flow.backlog >= COUNT - 3);
    CHECK_REFUSED(peal_deregister(a->runtime, numbers.region, 0), ETIME, "still use");

    CHECK_EQ(number_at(held.data), 0);
    OK(peal_release(b->queue, &held));
    for (uint64_t i = 1; i < COUNT; i++)
        expect_number(b, i);
    for (uint64_t i = 0; i < COUNT; i++) {
        const struct peal_completion sent = next_but_outages(a);
        CHECK(sent.tag == i && sent.status == 0);
    }
    end_deregister(a, numbers.region);
    stage_close(&stage);
}

/* Only the direct pollers' own queues are stepped, so that nothing is flushed or reaped on the others. */
static void step_pollers(const struct stage *stage)
{
    for (size_t i = 0; i < 4; i++)
        OK(peal_reap(stage->locals[i / 2][1 + i % 2], NULL, 0, 0));
}

static void step_for_a_glance(const struct stage *stage)
{
    for (const int64_t until_ns = test_now_ns() + GLANCE_NS; test_now_ns() < until_ns; test_sleep(100000))
        step_pollers(stage);
}

Test(moving, what_is_unflushed_or_claimed_keeps_its_place)
{
    struct stage stage;
    struct end *a = &stage.a, *b = &stage.b;
    void *data;

    STAGE_OPEN(&stage, NULL, .tag = 0);
    const int64_t claim = OK(peal_claim(a->queue, a->channel, sizeof(uint64_t), &data));
    OK(send_number(a, 0, 0));
    OK(peal_move(a->runtime, a->channel, 2));
    step_for_a_glance(&stage);
    CHECK_EQ(end_info(a).moving_to, 2);
    OK(send_number(a, 1, 0));
    await_move(a, 2);
    memcpy(data, &(uint64_t){2}, sizeof(uint64_t));
    OK(peal_commit(a->queue, claim, sizeof(uint64_t), 2, 0));
    for (uint64_t i = 0; i < 3; i++) {
        expect_number(b, i);
        CHECK_EQ(next_but_outages(a).tag, i);
    }
    stage_close(&stage);
}

/* A queue looks at its newest ring pair first, which here is the new poller's. */
Test(moving, messages_in_the_old_pollers_ring_come_first)
{
    struct stage stage;
    struct end *a = &stage.a, *b = &stage.b;

    STAGE_OPEN(&stage, NULL, .tag = 0);
    for (uint64_t i = 0; i < 4; i++) {
        const uint32_t poller = 1 + i % 2;
        OK(send_number(a, i, PEAL_QUIET));
        peal_flush(a->queue);
        AWAIT(messages_of(b, poller) == 1 + i / 2, step_pollers(&stage));
        OK(peal_move(b->runtime, b->channel, 3 - poller));
        AWAIT(end_info(b).moving_to == 0, step_pollers(&stage));
    }
    for (uint64_t i = 0; i < 4; i++)
        expect_number(b, i);
    stage_close(&stage);
}

/* Sends more than a completion ring holds, on a's poller 1, and leaves it unreaped. */
static void flood(const struct stage *stage, uint32_t poller_of_b)
{
    for (uint64_t i = 0; i < FLOOD; i++)
        AWAIT(peal_send_copy(stage->locals[0][1], stage->a.channel, &i, sizeof i, 0, PEAL_QUIET) > 0,
              step_pollers(stage));
    AWAIT(messages_of(&stage->b, poller_of_b) == FLOOD, step_pollers(stage));
}

Test(moving, a_full_completion_ring_delays_the_move_but_not_the_close)
{
    for (int reaps = 0; reaps < 2; reaps++) {
        struct stage stage;
        struct end *a = &stage.a, *b = &stage.b;

        NEEDS(test_provider() == PEAL_PROVIDER_SHM, "it is the same on every provider");
        STAGE_OPEN(&stage, NULL, .receive_depth = FLOOD, .receive_size = 64);
        flood(&stage, 1);
        OK(peal_move(b->runtime, b->channel, 2));
        step_for_a_glance(&stage);
        CHECK_EQ(end_info(b).poller, 1);
        for (uint64_t i = 0; reaps && i < FLOOD; i++)
            expect_number(b, i);
        if (reaps)
            await_move(b, 2);
        OK(peal_shutdown(b->runtime, 0));
        (void)peal_shutdown(a->runtime, 0);
    }
}

/* The full ring is the old poller's, and then the new one's. */
Test(moving, a_deregistration_does_not_wait_for_its_own_thread_to_reap)
{
    for (uint32_t full = 1; full <= 2; full++) {
        struct stage stage;
        struct end *a = &stage.a, *b = &stage.b;

        NEEDS(test_provider() == PEAL_PROVIDER_SHM, "it is the same on every provider");
        STAGE_OPEN(&stage, NULL, .receive_depth = FLOOD, .receive_size = 64);

        struct end mover = *b;
        const struct memory source = end_alloc(b, 8, 0);
        if (full == 2) {
            peal_listener_close(stage.listener);
            stage.listener =
                LISTEN(b, .queue = b->queue, .poller = 2, .receive_depth = FLOOD, .receive_size = 64);
            DIAL(a, stage.listener, .poller = 1);
            EXPECT(a, PEAL_CONNECTED, 0);
            b->channel = EXPECT(b, PEAL_ACCEPTED, 0).channel;
        }
        flood(&stage, full);
        OK(peal_move(b->runtime, mover.channel, 2));
        step_for_a_glance(&stage);
        AWAIT(end_info(&mover).poller == full, step_pollers(&stage));
        OK(peal_send(stage.locals[1][full], mover.channel, whole(source), 0, PEAL_QUIET));
        AWAIT(peal_deregister(b->runtime, source.region, 0) == -ETIME && strstr(peal_error(), "reap"),
              step_pollers(&stage));
        CHECK_REFUSED(peal_deregister(b->runtime, source.region, PATIENCE_NS), EBUSY, "reap");
        for (uint64_t i = 0; i < FLOOD; i++)
            expect_number(b, i);
        await_move(&mover, 2);
        end_deregister(b, source.region);
        stage_close(&stage);
    }
}

Test(moving, posted_receives_go_along)
{
    struct stage stage;
    struct end *a = &stage.a, *b = &stage.b;

    STAGE_OPEN(&stage, NULL, .flags = PEAL_OWN_RECEIVES, .receive_depth = 2);
    const struct memory inbox = post_number_receives(b, 4);
    for (uint64_t i = 0; i < 4; i++) {
        move(b, 2 - i % 2);
        OK(send_number(a, 100 + i, PEAL_QUIET));
        const struct peal_completion received = next_but_outages(b);
        CHECK(received.kind == PEAL_RECEIVE && received.status == 0 && received.tag == i);
        CHECK_EQ(number_at(inbox.bytes + i * sizeof i), 100 + i);
    }
    end_deregister(b, inbox.region);
    stage_close(&stage);
}

Test(moving, it_changes_pools_and_each_buffer_goes_back_to_its_own)
{
    NEEDS_POOLS();
    for (each_variant(variant)) {
        struct stage stage;
        struct end *a = &stage.a, *b = &stage.b;

        STAGE_OPEN(&stage, variant, .flags = PEAL_SHARED_POOL);
        for (uint64_t round = 0; round < 2 * POOL_BUFFERS + 2; round++) {
            const uint32_t to = 2 - round % 2;

            for (uint64_t i = 0; i < 3; i++)
                OK(send_number(a, 3 * round + i, PEAL_QUIET));
            const struct peal_completion held = next_but_outages(b);
            AWAIT(peal_move(b->runtime, b->channel, to) == 0, end_step(b));
            await_move(b, to);
            expect_number(b, 3 * round + 1);
            expect_number(b, 3 * round + 2);
            CHECK_EQ(number_at(held.data), 3 * round);
            OK(peal_release(b->queue, &held));
        }

        const struct peal_channel_options *options =
            PEAL_CHANNEL_OPTIONS(.queue = b->queue, .poller = 2, .flags = PEAL_SHARED_POOL,
                                 .transport.resume_timeout_ns = -1);
        struct peal_channel other;
        for (uint32_t i = 0; i < pool_channels(); i++)
            AWAIT(peal_prepare(b->runtime, options, &other) == 0, end_step(b));
        CHECK_REFUSED(peal_move(b->runtime, b->channel, 2), ENOSPC, "pool_channels");
        stage_close(&stage);
    }
}

struct echo {
    struct peal_queue *local; /* of the latest call */
    struct peal_completion kept;
    uint64_t sent;
};

/* Keeps the message, and answers it three times. The last answer's completion releases it. */
static void echo(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    struct echo *state = context;

    state->local = local;
    if (event->kind == PEAL_MESSAGE) {
        OK(peal_keep(local, event));
        state->kept = *event;
        for (uint64_t i = 0; i < 3; i++)
            OK(peal_send_copy(local, event->channel, &i, sizeof i, i, 0));
    } else if (event->kind == PEAL_SEND) {
        CHECK(event->status == 0 && event->tag == state->sent);
        if (++state->sent == 3)
            OK(peal_release(local, &state->kept));
    }
}

Test(moving, a_handler_goes_along_with_its_operations_and_what_it_keeps)
{
    struct stage stage;
    struct end *a = &stage.a, *b = &stage.b;
    struct echo state = {0};

    stage_open(&stage, NULL);
    stage.listener = LISTEN(b, .handler = echo, .context = &state, .poller = 1);
    DIAL(a, stage.listener, .poller = 1, .receive_depth = 1);
    EXPECT(a, PEAL_CONNECTED, 0);
    OK(send_number(a, 7, PEAL_QUIET));
    AWAIT(state.sent == 1, end_step(a));
    b->channel = state.kept.channel;
    CHECK(state.local == stage.locals[1][1]);

    move(b, 2);
    for (uint64_t i = 0; i < 3; i++)
        expect_number(a, i);
    AWAIT(state.sent == 3, end_step(a));
    CHECK(state.local == stage.locals[1][2]);
    stage_close(&stage);
}

static void fill_queue(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    if (event->kind != PEAL_MESSAGE)
        return;
    *(struct peal_channel *)context = event->channel;
    for (uint32_t i = 0; i < QUEUE_DEPTH; i++)
        OK(peal_send_copy(local, event->channel, "", 1, 0, 0));
}

Test(moving, a_stalled_handler_that_has_left_does_not_block_the_old_pollers_queue)
{
    struct stage stage;
    struct end *a = &stage.a, *b = &stage.b;
    struct peal_flow flow = {0};

    STAGE_OPEN(&stage, NULL, .tag = 0);
    peal_queue_close(stage.locals[1][1]);
    OK(peal_queue_open(b->runtime, PEAL_QUEUE_OPTIONS(.poller = 1, .channel_cap = QUEUE_DEPTH),
                       &stage.locals[1][1]));

    const struct peal_channel healthy = b->channel;
    b->channel.id = 0;
    peal_listener_close(stage.listener);
    stage.listener = LISTEN(b, .handler = fill_queue, .context = &b->channel, .poller = 1);
    DIAL(a, stage.listener, .poller = 1, .receive_depth = 1);
    EXPECT(a, PEAL_CONNECTED, 0);
    OK(send_number(a, 0, PEAL_QUIET));
    EXPECT(a, PEAL_MESSAGE, 0);
    move(b, 2);
    /* The one send that had a credit may have left its record free. */
    (void)peal_claim(stage.locals[1][1], b->channel, 1, &(void *){NULL});
    OK(peal_send_copy(stage.locals[1][1], healthy, "", 1, 0, 0));
    OK(peal_channel_flow(b->runtime, b->channel, &flow));
    CHECK(flow.backlog >= QUEUE_DEPTH - 1);
    stage_close(&stage);
}

Test(moving, no_atomic_of_either_end_is_lost_or_in_doubt)
{
    enum {
        BURST = 16,
        ROUNDS = 4
    };
    struct stage stage;
    struct end *ends[] = {&stage.a, &stage.b};
    struct peal_remote counters[2];

    NEEDS_ATOMICS();
    STAGE_OPEN(&stage, NULL, .tag = 0);
    for (size_t i = 0; i < 2; i++)
        counters[i] = end_import(ends[i], end_alloc(ends[!i], 8, PEAL_REMOTE_ATOMIC));
    for (uint64_t round = 0, count = 0; round < ROUNDS; round++) {
        struct end *mover = ends[round % 2];
        OK(peal_move(mover->runtime, mover->channel, round < 2 ? 2 : 1));
        do {
            for (size_t i = 0; i < 2 * BURST; i++)
                OK(peal_fetch_add(ends[i % 2]->queue, counters[i % 2], 0, 1, 0, 0));
            for (size_t i = 0; i < 2 * BURST; i++) {
                const struct peal_completion added = next_but_outages(ends[i % 2]);
                CHECK_EQ(added.status, 0);
                CHECK_EQ(added.value, count + i / 2);
            }
            count += BURST;
        } while (end_info(mover).moving_to != 0);
    }
    stage_close(&stage);
}

Test(moving, a_peer_that_closes_while_the_channel_is_between_pollers_is_heard)
{
    struct stage stage;
    struct end *a = &stage.a, *b = &stage.b;

    NEEDS(test_provider() == PEAL_PROVIDER_SHM,
          "a peer that closes while it has no connection cannot say so");
    STAGE_OPEN(&stage, NULL, .tag = 0);
    OK(send_number(b, 5, PEAL_QUIET));
    peal_flush(b->queue);
    OK(peal_move(a->runtime, a->channel, 2));
    AWAIT(end_info(a).poller == 2,
          (OK(peal_reap(stage.locals[0][1], NULL, 0, 0)), OK(peal_reap(b->queue, NULL, 0, 0))));
    OK(peal_disconnect(b->runtime, b->channel, 0));
    AWAIT(end_info(b).state == PEAL_CHANNEL_CLOSED, OK(peal_reap(b->queue, NULL, 0, 0)));
    expect_number(a, 5);
    EXPECT(a, PEAL_CLOSED, -ESHUTDOWN);
    stage_close(&stage);
}

static void check_goes_on_at_poller_1(struct end *end)
{
    CHECK(end_info(end).poller == 1 && end_info(end).moving_to == 0);
    CHECK_DELIVERS(end);
}

Test(moving, what_cannot_move_is_refused_by_name_and_goes_on)
{
    struct stage stage;
    struct end *a = &stage.a;
    struct peal_channel prepared;

    STAGE_OPEN(&stage, NULL, .tag = 0);
    CHECK_REFUSED(peal_move(a->runtime, a->channel, 0), EINVAL, "numbered from 1 to 2");
    CHECK_REFUSED(peal_move(a->runtime, a->channel, 3), EINVAL, "numbered from 1 to 2");
    CHECK_REFUSED(peal_move(a->runtime, (struct peal_channel){0}, 2), ENOTCONN, "has ended");
    OK(peal_prepare(a->runtime, PEAL_CHANNEL_OPTIONS(.poller = 1, .transport.resume_timeout_ns = -1),
                    &prepared));
    CHECK_REFUSED(peal_move(a->runtime, prepared, 2), ENOTCONN, "handshake");
    OK(peal_move(a->runtime, a->channel, 1));
    peal_queue_close(stage.locals[0][2]);
    CHECK_REFUSED(peal_move(a->runtime, a->channel, 2), EINVAL, "no thread has its queue open");
    check_goes_on_at_poller_1(a);
    stage_close(&stage);
}

Test(moving, without_a_descriptor_for_the_new_link_it_stays)
{
    struct stage stage;
    struct end *a = &stage.a;
    struct rlimit limit;

    NEEDS(test_provider() == PEAL_PROVIDER_SHM, "other providers try again, as when they resume");
    STAGE_OPEN(&stage, NULL, .tag = 0);
    CHECK_DELIVERS(a);
    CHECK_EQ(getrlimit(RLIMIT_NOFILE, &limit), 0);
    CHECK_EQ(setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, limit.rlim_max}), 0);
    OK(peal_move(a->runtime, a->channel, 2));
    await_move(a, 1);
    CHECK_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
    check_goes_on_at_poller_1(a);
    move(a, 2);
    CHECK_DELIVERS(a);
    stage_close(&stage);
}

Test(unmovable, a_prepared_channel_beyond_shm_is_refused_by_name)
{
    struct pair pair;

    NEEDS(test_provider() != PEAL_PROVIDER_SHM, "shm keeps its connection");
    pair_open(&pair, (struct variant){.direct = true, .one_runtime = true}, NULL);
    CHECK_REFUSED(peal_move(pair.a.runtime, pair.a.channel, 2), EOPNOTSUPP, "resume_timeout");
    check_goes_on_at_poller_1(&pair.a);
    pair_close(&pair);
}

Test(moving, beyond_shm_it_needs_a_resume_timeout_and_a_listener)
{
    struct stage stage;
    struct end *a = &stage.a, *b = &stage.b;

    NEEDS(test_provider() != PEAL_PROVIDER_SHM, "shm keeps its connection");
    STAGE_OPEN(&stage, NULL, .tag = 0);
    struct peal_listener *other = LISTEN(b, .queue = b->queue);
    peal_listener_close(stage.listener);
    CHECK_REFUSED(peal_move(b->runtime, b->channel, 2), EHOSTUNREACH, "listener");
    check_goes_on_at_poller_1(b);

    stage.listener = other;
    DIAL(a, stage.listener, .poller = 1, .transport.resume_timeout_ns = GLANCE_NS);
    EXPECT(a, PEAL_CONNECTED, 0);
    b->channel = EXPECT(b, PEAL_ACCEPTED, 0).channel;
    peal_listener_close(stage.listener);
    OK(peal_move(a->runtime, a->channel, 2));
    await_move(a, 1);
    check_goes_on_at_poller_1(a);

    stage.listener = LISTEN(b, .queue = b->queue, .transport.resume_timeout_ns = -1);
    DIAL(a, stage.listener, .poller = 1, .transport.resume_timeout_ns = -1);
    EXPECT(a, PEAL_CONNECTED, 0);
    b->channel = EXPECT(b, PEAL_ACCEPTED, 0).channel;
    CHECK_REFUSED(peal_move(a->runtime, a->channel, 2), EOPNOTSUPP, "resume_timeout");
    check_goes_on_at_poller_1(a);
    stage_close(&stage);
}

/* Returns a socket in place of the listener. The kernel completes its connections, and nobody reads them. */
static int make_listener_mute(struct peal_listener *listener)
{
    struct sockaddr_in address = {.sin_family = AF_INET};
    char *host = strstr(strdupa(peal_listener_address(listener)), "://") + strlen("://");
    char *port = strchr(host, ':');
    const int fd = (int)OK(socket(AF_INET, SOCK_STREAM, 0));

    *port++ = '\0';
    CHECK_EQ(inet_pton(AF_INET, host, &address.sin_addr), 1);
    address.sin_port = htons((uint16_t)strtoul(port, NULL, 10));
    peal_listener_close(listener);
    OK(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)));
    OK(bind(fd, (const struct sockaddr *)&address, sizeof address));
    OK(listen(fd, 8));
    return fd;
}

Test(moving, it_stays_if_the_listener_is_reached_and_never_answers)
{
    struct stage stage;
    struct end *a = &stage.a, *b = &stage.b;

    NEEDS(test_provider() != PEAL_PROVIDER_SHM, "shm keeps its connection");
    stage_open(&stage, NULL);
    OK(peal_listen(b->runtime, own_address(), PEAL_CHANNEL_OPTIONS(.queue = b->queue), &stage.listener));
    DIAL(a, stage.listener, .poller = 1, .timeout_ns = 100 * PATIENCE_NS,
         .transport.resume_timeout_ns = GLANCE_NS);
    EXPECT(a, PEAL_CONNECTED, 0);
    b->channel = EXPECT(b, PEAL_ACCEPTED, 0).channel;

    const int fd = make_listener_mute(stage.listener);
    for (int i = 0; i < 2; i++) {
        OK(peal_move(a->runtime, a->channel, 2));
        await_move(a, 1);
        check_goes_on_at_poller_1(a);
    }
    close(fd);
    stage_close(&stage);
}

/* The new poller is not stepped until the listener has closed, so no later dial could have been admitted. */
static void check_move_outlasts_listener(void)
{
    struct stage stage;
    struct end *a = &stage.a, *b = &stage.b;

    STAGE_OPEN(&stage, NULL, .tag = 0);
    OK(peal_move(a->runtime, a->channel, 2));
    AWAIT(end_info(a).poller == 2,
          (OK(peal_reap(stage.locals[0][1], NULL, 0, 0)), OK(peal_reap(b->queue, NULL, 0, 0))));
    peal_listener_close(stage.listener);
    await_move(a, 2);
    OK(send_number(a, 7, PEAL_QUIET));
    expect_number(b, 7);
    stage_close(&stage);
}

Test(moving, once_it_has_begun_to_cut_it_needs_the_listener_no_more)
{
    check_move_outlasts_listener();
    stage_secret = SECRET;
    check_move_outlasts_listener();
}
