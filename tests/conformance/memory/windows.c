/* A window opens a slice to one channel's peer, until either end closes it. */
#include "tests/conformance/common.h"

#define READ_WRITE (PEAL_REMOTE_READ | PEAL_REMOTE_WRITE)

static struct peal_window window_of(const struct end *end)
{
    struct peal_window window;

    OK(peal_window_alloc(end->runtime, end->channel, &window, 1));
    return window;
}

static int64_t write_through(const struct end *end, struct peal_token token, struct peal_slice source)
{
    return peal_write(end->queue, peal_remote_of(end->channel, token.key), token.address, source, 0, 0);
}

static int64_t invalidate(const struct end *end, struct peal_token token)
{
    const struct peal_op send = {PEAL_SEND,          PEAL_INVALIDATE, .channel = end->channel,
                                 .data = "finished", .length = 8,     .immediate = token.key};

    return peal_submit(end->queue, &send, 1, NULL);
}

PAIR_TEST(windows, one_opens_a_slice_of_a_private_region)
{
    NEEDS_WINDOWS();
    const struct memory buffer = end_alloc(b, 128 * KIB, PEAL_WINDOWS);
    const struct memory local = end_alloc(a, 200000, 0);
    struct peal_window window = window_of(b);

    const struct peal_completion opened =
        DONE(b, peal_window_open(b->queue, &window, slice(buffer, 4001, 100000), READ_WRITE, 7, 0));
    CHECK(opened.kind == PEAL_WINDOW_OPEN && opened.tag == 7 && opened.length == 100000);
    pattern_fill(local.bytes, 100000, 1);
    DONE(a, write_through(a, window.token, slice(local, 0, 100000)));
    DONE(a, peal_read(a->queue, peal_remote_of(a->channel, window.token.key), window.token.address + 10,
                      slice(local, 100000, 99990), 0, 0));
    CHECK_EQ(memcmp(local.bytes + 100000, local.bytes + 10, 99990), 0);

    const struct peal_completion closed = DONE(b, peal_window_close(b->queue, &window, 8, 0));
    CHECK(closed.kind == PEAL_WINDOW_CLOSE && closed.tag == 8);
    CHECK_FILLED(buffer.bytes, 4001, 0);
    CHECK_PATTERN(buffer.bytes + 4001, 100000, 1);
    CHECK_FILLED(buffer.bytes + 104001, buffer.length - 104001, 0);
}

/* Answers a token with a write through it, and then closes its window. */
static void serve(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    const struct peal_token *token = event->data;

    (void)context;
    if (event->kind != PEAL_MESSAGE)
        return;

    const struct peal_op ops[] = {
        {PEAL_WRITE, PEAL_QUIET, .remote = peal_remote_of(event->channel, token->key),
         .offset = token->address, .data = token, .length = 16},
        {PEAL_SEND, PEAL_QUIET | PEAL_INVALIDATE, .channel = event->channel, .immediate = token->key}};
    OK(peal_submit(local, ops, COUNT_OF(ops), NULL));
}

/* The openings of each window outnumber the 256 keys that a NIC has for it. */
PAIR_TEST(windows, each_request_has_its_own_and_the_answer_closes_it, .b.handler = serve)
{
    NEEDS_WINDOWS();
    struct peal_window windows[3];
    const struct memory buffer = end_alloc(a, COUNT_OF(windows) * 16, PEAL_WINDOWS);

    OK(peal_window_alloc(a->runtime, a->channel, windows, COUNT_OF(windows)));
    for (int round = 0; round < 260; round++) {
        for (size_t i = 0; i < COUNT_OF(windows); i++) {
            OK(peal_window_open(a->queue, &windows[i], slice(buffer, i * 16, 16), PEAL_REMOTE_WRITE, 0,
                                PEAL_QUIET));
            OK(peal_send_copy(a->queue, a->channel, &windows[i].token, 16, 0, PEAL_QUIET));
        }
        for (size_t i = 0; i < COUNT_OF(windows); i++) {
            const struct peal_completion answer = EXPECT(a, PEAL_MESSAGE, 0);
            CHECK(answer.flags == PEAL_INVALIDATED && answer.immediate == windows[i].token.key);
            CHECK_EQ(memcmp(buffer.bytes + i * 16, &windows[i].token, 16), 0);
            OK(peal_release(a->queue, &answer));
        }
    }
    end_deregister(a, buffer.region);
}

static struct opener {
    struct peal_window window;
    struct peal_slice bytes;
} opener;

static void open_for_each_message(struct peal_queue *local, const struct peal_completion *event,
                                  void *context)
{
    struct opener *state = context;

    if (event->kind != PEAL_MESSAGE)
        return;
    state->bytes.offset = number_at(event->data);
    OK(peal_window_open(local, &state->window, state->bytes, PEAL_REMOTE_WRITE, 0, PEAL_QUIET));
    OK(peal_send_copy(local, event->channel, &state->window.token, sizeof state->window.token, 0,
                      PEAL_QUIET));
}

PAIR_TEST(windows, a_handler_opens_one_again_and_again,
          .b = {.handler = open_for_each_message, .context = &opener})
{
    NEEDS_WINDOWS();
    const struct memory buffer = end_alloc(b, 20 * sizeof(uint64_t), PEAL_WINDOWS);

    opener.window = window_of(b);
    opener.bytes = slice(buffer, 0, 8);
    for (uint64_t offset = 0; offset < buffer.length; offset += 8) {
        OK(send_number(a, offset, PEAL_QUIET));
        const struct peal_completion answer = EXPECT(a, PEAL_MESSAGE, 0);
        const struct peal_token *token = answer.data;
        DONE(a, peal_write_copy(a->queue, peal_remote_of(a->channel, token->key), token->address, &offset, 8,
                                0, 0));
        OK(peal_release(a->queue, &answer));
        CHECK_EQ(number_at(buffer.bytes + offset), offset);
    }
}

PAIR_TEST(windows, a_receive_and_a_pool_hear_of_an_invalidation_too, .b.flags = PEAL_OWN_RECEIVES)
{
    NEEDS_WINDOWS();
    const struct memory buffer = end_alloc(b, 8, PEAL_WINDOWS);
    const struct memory inbox = post_number_receives(b, 1);
    struct peal_window window = window_of(b);

    DONE(b, peal_window_open(b->queue, &window, whole(buffer), READ_WRITE, 0, 0));
    DONE(a, invalidate(a, window.token));
    struct peal_completion got = EXPECT(b, PEAL_RECEIVE, 0);
    CHECK(got.flags == PEAL_INVALIDATED && got.immediate == window.token.key && got.length == 8);
    CHECK_EQ(memcmp(inbox.bytes, "finished", 8), 0);
    if (!test_has_pools())
        return;

    struct end near;
    struct end far;
    pair_add_channel(pair, PAIR_OPTIONS(.b.flags = PEAL_SHARED_POOL), &near, &far);
    window = window_of(&far);
    DONE(&far, peal_window_open(b->queue, &window, whole(buffer), READ_WRITE, 0, 0));
    DONE(&near, invalidate(&near, window.token));
    got = EXPECT(&far, PEAL_MESSAGE, 0);
    CHECK(got.flags == PEAL_INVALIDATED && got.immediate == window.token.key && got.length == 8);
    CHECK_EQ(memcmp(got.data, "finished", 8), 0);
}

static void use_as_plain_peer(__attribute__((unused)) struct pair *pair, struct end *a, struct end *b)
{
    struct peal_verbs_endpoint of_a = {.size = sizeof of_a};
    struct peal_verbs_endpoint of_b = of_a;
    const struct memory buffer = end_alloc(b, 64, PEAL_WINDOWS);
    struct peal_window window = window_of(b);
    struct peal_remote remote;

    OK(peal_endpoint_verbs(a->runtime, a->channel, &of_a));
    OK(peal_endpoint_verbs(b->runtime, b->channel, &of_b));
    OK(peal_handshake_verbs(a->runtime, a->channel, &of_b));
    OK(peal_handshake_verbs(b->runtime, b->channel, &of_a));
    DONE(b, peal_window_open(b->queue, &window, slice(buffer, 9, 2), PEAL_REMOTE_WRITE, 0, 0));
    OK(peal_import_verbs(a->runtime, a->channel, window.token.address, 2, window.token.key, &remote));
    OK(peal_write_copy(a->queue, remote, 0, "x", 1, 0, PEAL_QUIET));
    OK(peal_write_copy(a->queue, peal_remote_of(a->channel, window.token.key), window.token.address + 1, "y",
                       1, 0, PEAL_QUIET));
    DONE(a, invalidate(a, window.token));
    CHECK_EQ(EXPECT(b, PEAL_MESSAGE, 0).flags, PEAL_INVALIDATED);
    CHECK_EQ(memcmp(buffer.bytes + 8, "\0xy", 4), 0);
}

Test(windows, a_plain_peer_uses_one_and_invalidates_it)
{
    NEEDS_WINDOWS();
    NEEDS(test_on_rc(), "only a NIC has plain peers");
    run_on_each_variant(use_as_plain_peer, PAIR_OPTIONS(.prepared = true));
}

enum bar {
    NEVER_OPENED,
    CLOSED,
    INVALIDATED,
    OPENED_AGAIN,
    NO_RIGHT,
    OTHER_CHANNEL,
    PAST_THE_END,
    BARS
};

static bool is_on_soft_roce(const struct end *end)
{
    struct peal_domain_info info = {.size = sizeof info};

    return peal_domain_info(end->runtime, end_info(end).domain, &info) == 0 &&
           strncmp(info.device, "rxe", 3) == 0;
}

PAIR_TEST(windows, a_key_that_is_stale_or_misused_fails_and_touches_nothing)
{
    NEEDS_WINDOWS();
    const struct memory buffer = end_alloc(b, 128 * KIB, PEAL_WINDOWS);
    const struct peal_slice opened = slice(buffer, 0, 80 * KIB);
    const struct memory local = end_alloc(a, opened.length, 0);

    memset(local.bytes, 1, local.length);
    /* Soft-RoCE checks only the bounds of the region. */
    for (enum bar bar = 0; bar < (is_on_soft_roce(b) ? PAST_THE_END : BARS); bar++) {
        struct end near;
        struct end far;

        pair_add_channel(pair, PAIR_OPTIONS(.no_events = true), &near, &far);
        struct peal_window window = window_of(bar == OTHER_CHANNEL ? b : &far);
        if (bar != NEVER_OPENED)
            DONE(b, peal_window_open(b->queue, &window, opened,
                                     bar == NO_RIGHT ? PEAL_REMOTE_READ : READ_WRITE, 0, 0));

        struct peal_token token = window.token;
        token.address += bar == PAST_THE_END;
        if (bar == CLOSED)
            DONE(b, peal_window_close(b->queue, &window, 0, 0));
        if (bar == OPENED_AGAIN)
            DONE(b, peal_window_open(b->queue, &window, opened, READ_WRITE, 0, 0));
        if (bar == INVALIDATED) {
            post_number_receives(&far, 1);
            OK(invalidate(&near, token));
        }
        CHECK_EQ(WAIT(&near, write_through(&near, token, whole(local))).status, -EACCES);
        CHECK_FILLED(buffer.bytes, buffer.length, 0);
    }
}

/* Soft-RoCE acknowledges such a send, and fails only the receiver. */
PAIR_TEST(windows, invalidating_a_key_that_is_not_open_delivers_nothing_and_ends_the_channel)
{
    NEEDS_WINDOWS();
    const struct memory buffer = end_alloc(b, 8, PEAL_WINDOWS);
    struct peal_window window = window_of(b);
    const struct peal_token stale = window.token;

    DONE(b, peal_window_open(b->queue, &window, whole(buffer), READ_WRITE, 0, 0));
    const int status = WAIT(a, invalidate(a, stale)).status;
    CHECK(is_on_soft_roce(a) ? status == 0 : status == -EACCES || (status == -EREMOTEIO && test_on_rc()));
    CHECK_EQ(NEXT(b).kind, PEAL_CLOSED);
}

PAIR_TEST(windows, openings_and_closings_complete_in_order_whatever_its_state, .a.send_depth = 4)
{
    NEEDS_WINDOWS();
    static const char script[] = "ccooscoocsccooooooooooooso";
    const struct memory buffer = end_alloc(a, sizeof script, PEAL_WINDOWS);
    struct peal_window window = window_of(a);

    for (size_t i = 0; script[i]; i++) {
        const uint32_t flags = i % 5 == 4 ? PEAL_FENCE : 0;
        OK(script[i] == 'o'   ? peal_window_open(a->queue, &window, slice(buffer, i, 1), READ_WRITE, i, flags)
           : script[i] == 'c' ? peal_window_close(a->queue, &window, i, flags)
                              : send_number(a, i, 0));
    }
    for (size_t i = 0; script[i]; i++)
        CHECK_EQ(EXPECT(a,
                        script[i] == 'o'   ? PEAL_WINDOW_OPEN
                        : script[i] == 'c' ? PEAL_WINDOW_CLOSE
                                           : PEAL_SEND,
                        0)
                     .tag,
                 i);
    DONE(b, peal_write_copy(b->queue, peal_remote_of(b->channel, window.token.key), window.token.address, "x",
                            1, 0, 0));
    CHECK_FILLED(buffer.bytes, sizeof script - 2, 0);
    CHECK_EQ(buffer.bytes[sizeof script - 2], 'x');
    DONE(a, peal_window_close(a->queue, &window, 0, 0));
    end_deregister(a, buffer.region);
}

PAIR_TEST(windows, a_fenced_opening_waits_for_the_read_that_fills_it)
{
    NEEDS_WINDOWS();
    const struct memory source = end_alloc(b, 256 * KIB, PEAL_REMOTE_READ);
    const struct memory buffer = end_alloc(a, source.length, PEAL_WINDOWS);
    const struct memory back = end_alloc(b, 64, 0);
    const struct peal_remote remote = end_import(a, source);
    struct peal_window window = window_of(a);

    pattern_fill(source.bytes + source.length - 64, 64, 3);
    OK(peal_read(a->queue, remote, 0, whole(buffer), 0, PEAL_QUIET));
    OK(peal_window_open(a->queue, &window, slice(buffer, buffer.length - 64, 64), PEAL_REMOTE_READ, 0,
                        PEAL_QUIET | PEAL_FENCE));
    OK(send_number(a, 1, PEAL_QUIET));
    EXPECT_NUMBER(b, 1);
    DONE(b, peal_read(b->queue, peal_remote_of(b->channel, window.token.key), window.token.address,
                      whole(back), 0, 0));
    CHECK_PATTERN(back.bytes, 64, 3);
}

PAIR_TEST(windows, an_open_one_holds_its_region_until_it_or_its_channel_is_closed)
{
    NEEDS_WINDOWS();
    struct peal_window window = window_of(b);

    for (int ends_channel = 0; ends_channel < 2; ends_channel++) {
        const struct memory buffer = end_alloc(b, 8, PEAL_WINDOWS);
        DONE(b, peal_window_open(b->queue, &window, whole(buffer), READ_WRITE, 0, 0));
        CHECK_REFUSED(peal_deregister(b->runtime, buffer.region, GLANCE_NS), ETIME, "open windows");
        DONE(a, peal_write_copy(a->queue, peal_remote_of(a->channel, window.token.key), window.token.address,
                                "x", 1, 0, 0));
        CHECK_EQ(buffer.bytes[0], 'x');
        OK(ends_channel ? peal_disconnect(b->runtime, b->channel, 0)
                        : peal_window_close(b->queue, &window, 0, PEAL_QUIET));
        end_deregister(b, buffer.region);
    }
    CHECK_EQ(peal_window_close(b->queue, &window, 0, 0), -ENOTCONN);
}

PAIR_TEST(windows, one_lies_in_any_one_extent)
{
    NEEDS_WINDOWS();
    const struct scattered scattered = end_scatter(b, 3, 4 * KIB, PEAL_WINDOWS);
    const struct memory local = end_alloc(a, 100, 0);
    struct peal_window window = window_of(b);

    pattern_fill(local.bytes, 100, 2);
    CHECK_REFUSED(peal_window_open(b->queue, &window, slice(scattered.memory, 4000, 100), READ_WRITE, 0, 0),
                  EINVAL, "extent");
    DONE(b, peal_window_open(b->queue, &window, slice(scattered.memory, 9000, 100), READ_WRITE, 0, 0));
    DONE(a, write_through(a, window.token, whole(local)));
    CHECK_SCATTERED(&scattered, 9000, 100, 2);
}

/* On mlx5 such a region has a random iova and an indirect key, and a window is bound to neither. */
PAIR_TEST(windows, one_in_an_exported_region_of_extents_outlasts_a_grant_and_gives_only_its_own_rights)
{
    NEEDS_WINDOWS();
    const struct scattered scattered = end_scatter(b, 3, 4 * KIB, PEAL_WINDOWS | PEAL_REMOTE_READ);
    const struct granted granted = end_import_grant(a, whole(scattered.memory), PEAL_REMOTE_READ);
    const struct memory local = end_alloc(a, 100, 0);
    struct peal_window window = window_of(b);

    pattern_fill(local.bytes, 100, 2);
    DONE(b, peal_window_open(b->queue, &window, slice(scattered.memory, 9000, 100), PEAL_REMOTE_WRITE, 0, 0));
    end_revoke(b, granted.grant);
    DONE(a, write_through(a, window.token, whole(local)));
    CHECK_SCATTERED(&scattered, 9000, 100, 2);
    CHECK_EQ(WAIT(a, peal_read(a->queue, peal_remote_of(a->channel, window.token.key), window.token.address,
                               whole(local), 0, 0))
                 .status,
             -EACCES);
    (void)peal_disconnect(b->runtime, b->channel, 0);
    end_deregister(b, scattered.memory.region);
}

PAIR_TEST(windows, what_cannot_work_is_refused_and_the_channel_goes_on)
{
    NEEDS_WINDOWS();
    const struct memory buffer = end_alloc(a, 8, PEAL_WINDOWS);
    struct peal_window window = {.channel = a->channel};
    struct peal_region region;

    CHECK_REFUSED(peal_window_close(a->queue, &window, 0, 0), EINVAL, "peal_window_alloc");
    CHECK_REFUSED(peal_window_alloc(a->runtime, a->channel, &window, 0), EINVAL, "count");
    CHECK_REFUSED(peal_window_alloc(a->runtime, a->channel, &window, PEAL_WINDOWS_MAX + 1), EINVAL, "count");
    CHECK_REFUSED(peal_window_alloc(a->runtime, a->channel, NULL, 1), EINVAL, "NULL");
    CHECK_REFUSED(peal_register(a->runtime, buffer.bytes, 8, PEAL_WINDOWS | PEAL_READ_ONLY, &region), EINVAL,
                  "PEAL_READ_ONLY");
    window = window_of(a);

    const uint32_t key = window.token.key;
    CHECK_REFUSED(peal_window_alloc(a->runtime, a->channel, &window, 1), EEXIST, "already");
    CHECK_REFUSED(peal_window_open(a->queue, &window, whole(end_alloc(a, 8, 0)), READ_WRITE, 0, 0), EACCES,
                  "PEAL_WINDOWS");
    CHECK_REFUSED(peal_window_open(a->queue, &window, whole(buffer), 0, 0, 0), EINVAL, "rights");
    CHECK_REFUSED(peal_window_open(a->queue, &window, whole(buffer), REMOTE_ALL, 0, 0), EINVAL, "rights");
    CHECK_REFUSED(peal_window_open(a->queue, &window, slice(buffer, 0, 0), READ_WRITE, 0, 0), EINVAL,
                  "one byte");
    CHECK_REFUSED(peal_window_open(a->queue, &window, slice(buffer, 1, 8), READ_WRITE, 0, 0), ERANGE,
                  "region");
    CHECK_REFUSED(peal_window_open(a->queue, &window, whole(buffer), READ_WRITE, 0, PEAL_WARM), EINVAL,
                  "flags");
    CHECK_REFUSED(peal_window_open(a->queue, NULL, whole(buffer), READ_WRITE, 0, 0), EINVAL, "NULL");
    CHECK_REFUSED(peal_window_close(a->queue, NULL, 0, 0), EINVAL, "NULL");
    CHECK_EQ(window.token.key, key);
    CHECK_DELIVERS(a);

    window.token.key ^= 1U << 31;
    CHECK_EQ(WAIT(a, peal_window_close(a->queue, &window, 0, 0)).status, -ESTALE);
}
