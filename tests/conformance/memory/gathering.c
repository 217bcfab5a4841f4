/* Buffers as storage has them: a copied header ahead of slices, and writes and reads of many slices. */
#include "tests/conformance/common.h"

enum {
    MOST = PEAL_TRANSFER_SLICES_MAX,
    STRIDE = 512,
};

/* Slices of uneven lengths, some empty, that lie backwards in two regions. */
struct list {
    struct memory memories[2];
    struct peal_slice slices[MOST];
    struct peal_op op;
    size_t length;
};

static uint8_t *bytes_of(const struct list *list, size_t index)
{
    return list->memories[index % 2].bytes + list->slices[index].offset;
}

static void list_open(struct list *list, struct end *end, enum peal_kind kind, struct peal_remote remote,
                      uint32_t count)
{
    *list = (struct list){{end_alloc(end, MOST * STRIDE, 0), end_alloc(end, MOST * STRIDE, 0)},
                          .op = {kind, .remote = remote, .slices = list->slices, .slice_count = count}};
    for (size_t i = 0; i < count; i++) {
        const bool is_empty = i % 7 == 3 || (i >= 32 && i < 48);
        list->slices[i] =
            slice(list->memories[i % 2], (MOST - 1 - i) * STRIDE, is_empty ? 0 : 1 + i * 37 % STRIDE);
        list->length += list->slices[i].length;
        if (kind == PEAL_WRITE)
            pattern_fill(bytes_of(list, i), list->slices[i].length, i);
    }
}

static void list_close(const struct list *list, struct end *end)
{
    end_deregister(end, list->memories[0].region);
    end_deregister(end, list->memories[1].region);
}

PAIR_TEST(gathering, a_write_and_a_read_of_many_slices_complete_once)
{
    static const uint32_t counts[] = {17, 32, 48, 100, MOST};

    for (each_sharing(sharing)) {
        const struct memory target = end_alloc(b, MOST * STRIDE, REMOTE_ALL | sharing);
        const struct peal_remote remote = end_import(a, target);

        for (size_t n = 0; n < COUNT_OF(counts); n++) {
            struct list out;
            struct list in;
            list_open(&out, a, PEAL_WRITE, remote, counts[n]);
            list_open(&in, a, PEAL_READ, remote, counts[n]);
            memset(target.bytes, 0, target.length);
            out.op.flags = PEAL_IMMEDIATE | PEAL_TRACE;
            out.op.immediate = counts[n];
            out.op.offset = in.op.offset = 5;
            in.op.flags = PEAL_FENCE;

            int64_t tickets[2];
            OK(peal_submit(a->queue, (struct peal_op[]){out.op, in.op}, 2, tickets));
            memset(out.slices, 0xff, sizeof out.slices);

            const struct peal_completion told = EXPECT(b, PEAL_MESSAGE, 0);
            CHECK(told.length == out.length && told.immediate == counts[n]);
            for (size_t i = 0, offset = 5; i < counts[n]; offset += in.slices[i++].length)
                CHECK_PATTERN(target.bytes + offset, in.slices[i].length, i);
            OK(peal_release(b->queue, &told));

            const struct peal_completion written = EXPECT(a, PEAL_WRITE, 0);
            const struct peal_completion read = EXPECT(a, PEAL_READ, 0);
            CHECK(written.ticket == tickets[0] && written.length == out.length &&
                  written.flags == PEAL_HAS_TRACE);
            CHECK(read.ticket == tickets[1] && read.length == in.length);
            for (size_t i = 0; i < counts[n]; i++)
                CHECK_PATTERN(bytes_of(&in, i), in.slices[i].length, i);
            CHECK_EQ(target.bytes[5 + out.length], 0);
            list_close(&out, a);
            list_close(&in, a);
        }
    }
    EXPECT_NOTHING(a);
}

/* A doorbell follows each completion that a channel waits for, so few doorbells mean many requests in flight.
 */
PAIR_TEST(gathering, the_pieces_are_in_flight_together, .a.transport.send_sge = 1)
{
    const struct peal_remote remote = end_import(a, end_alloc(b, MOST * STRIDE, REMOTE_ALL));
    struct list list;

    list_open(&list, a, PEAL_WRITE, remote, MOST);
    DONE(a, peal_submit(a->queue, &list.op, 1, NULL));

    const struct peal_channel_info info = end_info(a);
    CHECK(info.work_requests > 200);
    CHECK(info.doorbells * 4 <= info.work_requests || test_provider() == PEAL_PROVIDER_SHM);
}

PAIR_TEST(gathering, one_that_is_refused_midway_fails_once_with_the_cause, .no_events = true)
{
    const struct memory target = end_alloc(b, 8 * KIB, REMOTE_ALL);
    struct peal_token token;
    struct list list;

    OK(peal_export_token(b->runtime, b->channel, whole(target), &token));
    list_open(&list, a, PEAL_WRITE, peal_remote_of(a->channel, token.key), MOST);
    list.op.offset = token.address;
    list.op.flags = PEAL_QUIET;

    const int64_t ticket = OK(peal_submit(a->queue, &list.op, 1, NULL));
    const struct peal_completion failure = EXPECT(a, PEAL_WRITE, -EACCES);
    CHECK(failure.ticket == ticket && failure.flags == PEAL_MAY_ARRIVE && failure.length == list.length);
    AWAIT_CLOSED(a);
    EXPECT_NOTHING(a);
    list_close(&list, a);
}

PAIR_TEST(gathering, a_channel_that_ends_with_pieces_in_flight_completes_each_once_and_holds_nothing,
          .a.transport.send_sge = 1, .config.close_timeout_ns = GLANCE_NS, .no_events = true)
{
    const struct peal_remote remote = end_import(a, end_alloc(b, MOST * STRIDE, REMOTE_ALL));
    struct list lists[2];
    int64_t tickets[2];

    for (size_t i = 0; i < COUNT_OF(lists); i++)
        list_open(&lists[i], a, i ? PEAL_READ : PEAL_WRITE, remote, MOST);
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        tickets[i] = OK(peal_submit(a->queue, &lists[i].op, 1, NULL));
    peal_flush(a->queue);
    OK(peal_disconnect(a->runtime, a->channel, 0));
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        const struct peal_completion over = NEXT(a);
        CHECK(over.ticket == tickets[i] && over.length == lists[i].length);
        CHECK(over.status == 0 || over.status == -ECANCELED);
        list_close(&lists[i], a);
    }
    EXPECT_NOTHING(a);
}

PAIR_TEST(gathering, each_sixteen_slices_take_a_place_in_the_queue, .queue.channel_cap = 4)
{
    const struct memory target = end_alloc(b, MOST * STRIDE, REMOTE_ALL);
    struct list list;

    list_open(&list, a, PEAL_WRITE, end_import(a, target), 65);
    CHECK_REFUSED(peal_submit(a->queue, &list.op, 1, NULL), E2BIG, "channel_cap");
    list.op.slice_count = 64;
    list.slices[63].offset = MOST * STRIDE;
    CHECK_EQ(peal_submit(a->queue, &list.op, 1, NULL), -ERANGE);
    EXPECT_NOTHING(a);
    CHECK_FILLED(target.bytes, target.length, 0);
    list.slices[63].offset = 0;
    for (int i = 0; i < 10; i++)
        DONE(a, peal_submit(a->queue, &list.op, 1, NULL));
}

PAIR_TEST(gathering, a_send_has_a_copied_header_ahead_of_its_slices, .b.receive_depth = 1)
{
    NEEDS_SLICES(2);
    static const size_t lengths[] = {1, 64, PEAL_COPY_MAX};
    const struct memory body = end_alloc(a, PEAL_SLICES_MAX * 100, 0);
    struct peal_slice slices[PEAL_SLICES_MAX];
    uint8_t header[PEAL_COPY_MAX + 1];
    struct peal_op send = {PEAL_SEND, .channel = a->channel, .data = header, .slices = slices};

    pattern_fill(body.bytes, body.length, 9);
    for (size_t i = 0; i < PEAL_SLICES_MAX; i++)
        slices[i] = slice(body, i * 100, 100);
    /* With one credit, all but the first wait while the caller's header is overwritten. */
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        pattern_fill(header, send.length = lengths[i], i);
        send.slice_count = i == 1 ? test_max_slices() - 1 : 1;
        OK(peal_submit(a->queue, &send, 1, NULL));
    }
    memset(header, 0, sizeof header);
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        const size_t rest = (size_t)100 * (i == 1 ? test_max_slices() - 1 : 1);
        const struct peal_completion message = EXPECT(b, PEAL_MESSAGE, 0);
        CHECK_EQ(message.length, lengths[i] + rest);
        CHECK_PATTERN(message.data, lengths[i], i);
        CHECK_PATTERN((const uint8_t *)message.data + lengths[i], rest, 9);
        OK(peal_release(b->queue, &message));
        CHECK_EQ(EXPECT(a, PEAL_SEND, 0).length, message.length);
    }
    send.slice_count = test_max_slices();
    CHECK_REFUSED(peal_submit(a->queue, &send, 1, NULL), EINVAL, "header");
    send.slice_count = 1;
    send.length = sizeof header;
    CHECK_REFUSED(peal_submit(a->queue, &send, 1, NULL), EMSGSIZE, "copy");
    end_deregister(a, body.region);
}
