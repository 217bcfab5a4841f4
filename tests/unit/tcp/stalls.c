/* A link whose socket is full, in the middle of a record. The pollers are direct, and stepped only as shown.
 */
#include "tests/conformance/common.h"

enum {
    LONG_BYTES = 48 * MIB, /* more than the sockets of a connection hold */
    FILLING_STEPS = 2 * LONG_BYTES / (256 * KIB),
};

#define TIMEOUT_NS (500 * PEAL_MILLISECOND)

static const struct variant direct = {.name = "direct", .direct = true};

static void step_alone(const struct end *end, int times)
{
    while (times-- > 0)
        OK(peal_reap(end->queue, NULL, 0, 0));
}

static void check_region_is_let_go(bool by_window)
{
    struct pair pair;
    struct peal_window window;

    pair_open(&pair, direct, NULL);

    struct end *a = &pair.a, *b = &pair.b, target = alone(b);
    const struct memory source = end_alloc(b, LONG_BYTES, by_window ? PEAL_WINDOWS : PEAL_REMOTE_READ);
    const struct memory local = end_alloc(a, LONG_BYTES, 0);
    struct peal_remote remote;
    uint64_t offset = 0;
    CHECK_DELIVERS(a);
    memset(source.bytes, 1, source.length);
    if (by_window) {
        OK(peal_window_alloc(b->runtime, b->channel, &window, 1));
        DONE(b, peal_window_open(b->queue, &window, whole(source), PEAL_REMOTE_READ, 0, 0));
        remote = peal_remote_of(a->channel, window.token.key);
        offset = window.token.address;
    } else {
        remote = end_import(a, source);
    }

    const int64_t ticket = OK(peal_read(a->queue, remote, offset, whole(local), 0, 0));
    peal_flush(a->queue);
    end_idle(&target, GLANCE_NS);
    step_alone(b, FILLING_STEPS);
    if (by_window) {
        OK(peal_window_close(b->queue, &window, 0, PEAL_QUIET));
        step_alone(b, 1);
        memset(source.bytes, 2, source.length);
    } else {
        OK(peal_deregister(b->runtime, source.region, PATIENCE_NS));
    }
    CHECK_EQ(WAIT(a, ticket).status, -EACCES);
    CHECK(local.bytes[0] == 1 && !memchr(local.bytes, 2, local.length));
    pair_close(&pair);
}

Test(stalls, a_reader_that_takes_nothing_does_not_keep_a_region)
{
    check_region_is_let_go(false);
}

Test(stalls, nor_does_it_get_what_is_written_behind_a_window_that_has_closed)
{
    check_region_is_let_go(true);
}

Test(stalls, a_cancelled_write_never_reads_its_buffer_again_and_spares_its_neighbour)
{
    struct pair pair;
    struct end near, far;

    pair_open(&pair, direct, NULL);
    pair_add_channel(&pair, PAIR_OPTIONS(.no_events = true), &near, &far);

    struct end writer = alone(&near);
    const struct memory source = end_alloc(&near, LONG_BYTES, 0);
    const struct memory target = end_alloc(&far, LONG_BYTES, PEAL_REMOTE_WRITE);
    const struct peal_remote remote = end_import(&near, target);
    DONE(&near, peal_write_copy(near.queue, remote, 0, "", 1, 0, 0));
    memset(source.bytes, 1, source.length);

    const int64_t ticket = OK(peal_write(near.queue, remote, 0, whole(source), 0, 0));
    step_alone(&near, FILLING_STEPS);
    OK(peal_disconnect(near.runtime, near.channel, 0));
    CHECK_EQ(WAIT(&writer, ticket).flags, PEAL_MAY_ARRIVE);
    memset(source.bytes, 2, source.length);

    CHECK_EQ(AWAIT_CLOSED(&far), -ECONNRESET);
    CHECK(target.bytes[0] == 1 && target.bytes[target.length - 1] == 0);
    CHECK(!memchr(target.bytes, 2, target.length));
    CHECK_DELIVERS(&pair.a);
    pair_close(&pair);
}

Test(stalls, neither_end_counts_as_frozen_while_it_is_not_stepped)
{
    struct pair pair;

    pair_open(&pair, direct, PAIR_OPTIONS(.config.peer_timeout_ns = TIMEOUT_NS));

    struct end *a = &pair.a, writer = alone(a), reader = alone(&pair.b);
    const struct memory source = end_alloc(a, LONG_BYTES, 0);
    const struct memory target = end_alloc(&pair.b, LONG_BYTES, PEAL_REMOTE_WRITE);
    CHECK_DELIVERS(a);
    pattern_fill(source.bytes, source.length, 1);

    const int64_t ticket = OK(peal_write(a->queue, end_import(a, target), 0, whole(source), 0, 0));
    step_alone(a, FILLING_STEPS);
    end_idle(&writer, 2 * TIMEOUT_NS);
    end_idle(&reader, 2 * TIMEOUT_NS);
    DONE(a, ticket);
    CHECK_PATTERN(target.bytes, target.length, 1);
    pair_close(&pair);
}
