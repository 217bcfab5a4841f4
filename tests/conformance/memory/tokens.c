/* An operation can name the peer's memory by an address and a key, with no import. */
#include "tests/conformance/common.h"

static struct peal_token token_of(const struct end *owner, struct peal_slice bytes)
{
    struct peal_token token;

    OK(peal_export_token(owner->runtime, owner->channel, bytes, &token));
    return token;
}

PAIR_TEST(tokens, every_one_sided_operation_takes_one)
{
    for (each_sharing(sharing)) {
        const struct memory target = end_alloc(b, 128 * KIB, REMOTE_ALL | sharing);
        const struct memory local = end_alloc(a, 200000, 0);
        const struct peal_token token = token_of(b, slice(target, 64, 1));
        const struct peal_remote remote = peal_remote_of(a->channel, token.key);
        const struct peal_masked ones = {.operand = {1, 1}};

        pattern_fill(local.bytes, 100000, 1);
        for (size_t length = 0; length <= PEAL_COPY_MAX; length += 32) {
            DONE(a, peal_write_copy(a->queue, remote, token.address, local.bytes, length, 0, 0));
            CHECK_PATTERN(target.bytes + 64, length, 1);
            CHECK_EQ(target.bytes[64 + length], 0);
        }
        OK(peal_write(a->queue, remote, token.address, slice(local, 0, 100000), 0, PEAL_QUIET));
        DONE(a, peal_read(a->queue, remote, token.address, slice(local, 100000, 100000), 0, 0));
        CHECK_PATTERN(local.bytes + 100000, 100000, 1);
        CHECK_PATTERN(target.bytes + 64, 100000, 1);
        CHECK_FILLED(target.bytes, 64, 0);
        if (test_has_atomics()) {
            CHECK_EQ(DONE(a, peal_fetch_add(a->queue, remote, token.address - 64, 5, 0, 0)).value, 0);
            CHECK_EQ(DONE(a, peal_compare_swap(a->queue, remote, token.address - 64, 5, 9, 0, 0)).value, 5);
        }
        if (end_info(a).masked_atomic_sizes & 16) {
            CHECK_EQ(
                DONE(a, peal_masked_fetch_add(a->queue, remote, token.address - 64, &ones, 16, 0, 0)).value,
                9);
            CHECK_EQ(number_at(target.bytes + 8), 1);
        }
    }
}

PAIR_TEST(tokens, operations_that_wait_each_keep_their_own_key, .a.send_depth = 2)
{
    struct memory targets[12];
    int64_t last = 0;

    for (uint64_t i = 0; i < COUNT_OF(targets); i++)
        targets[i] = end_alloc(b, 8, PEAL_REMOTE_WRITE);
    for (uint64_t i = 0; i < COUNT_OF(targets); i++) {
        const struct peal_token token = token_of(b, whole(targets[i]));
        last = peal_write_copy(a->queue, peal_remote_of(a->channel, token.key), token.address,
                               &(uint64_t){i + 1}, 8, 0, 0);
    }
    DONE(a, last);
    for (uint64_t i = 0; i < COUNT_OF(targets); i++)
        CHECK_EQ(number_at(targets[i].bytes), i + 1);
}

struct request {
    struct peal_token token;
    uint64_t number;
};

static void write_back(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    const struct request *request = event->data;

    (void)context;
    if (event->kind == PEAL_MESSAGE)
        OK(peal_submit(local,
                       &(struct peal_op){PEAL_WRITE, PEAL_QUIET | PEAL_IMMEDIATE,
                                         .remote = peal_remote_of(event->channel, request->token.key),
                                         .offset = request->token.address, .data = &request->number,
                                         .length = 8},
                       1, NULL));
}

PAIR_TEST(tokens, a_handler_uses_the_one_in_each_message, .b.handler = write_back)
{
    const struct memory answers = end_alloc(a, 50 * sizeof(uint64_t), PEAL_REMOTE_WRITE);
    struct request request = {token_of(a, whole(answers)), 1};

    for (uint8_t *at = answers.bytes; at < answers.bytes + answers.length; at += 8) {
        OK(peal_send_copy(a->queue, a->channel, &request, sizeof request, 0, PEAL_QUIET));
        const struct peal_completion answer = EXPECT(a, PEAL_MESSAGE, 0);
        CHECK_EQ(number_at(at), request.number++);
        OK(peal_release(a->queue, &answer));
        request.token.address += 8;
    }
}

PAIR_TEST(tokens, one_names_any_extent_and_is_aligned_like_its_memory)
{
    const struct scattered scattered = end_scatter(b, 3, 4 * KIB, PEAL_REMOTE_WRITE);
    const struct memory odd = end_register(b, test_map(64) + 3, 40, PEAL_REMOTE_ATOMIC);
    struct peal_token token = token_of(b, slice(scattered.memory, 5000, 100));
    uint8_t bytes[100];

    pattern_fill(bytes, sizeof bytes, 2);
    DONE(a,
         peal_write_copy(a->queue, peal_remote_of(a->channel, token.key), token.address, bytes, 100, 0, 0));
    CHECK_SCATTERED(&scattered, 5000, 100, 2);
    CHECK_REFUSED(peal_export_token(b->runtime, b->channel, slice(scattered.memory, 4000, 100), &token),
                  EINVAL, "extent");
    if (!test_has_atomics())
        return;
    token = token_of(b, whole(odd));
    CHECK_REFUSED(peal_fetch_add(a->queue, peal_remote_of(a->channel, token.key), token.address, 1, 0, 0),
                  EINVAL, "aligned");
    DONE(a, peal_fetch_add(a->queue, peal_remote_of(a->channel, token.key), token.address + 5, 7, 0, 0));
    CHECK_EQ(number_at(odd.bytes + 5), 7);
}

enum forgery {
    OTHER_KEY,
    WINDOW_KEY,
    NO_ADDRESS,
    POINTER,
    PAST_THE_END,
    NO_RIGHT,
    DEREGISTERED,
    FORGERIES
};

PAIR_TEST(tokens, a_stale_or_forged_one_fails_and_touches_nothing)
{
    const size_t length = 80 * KIB; /* several chunks on shm, and many packets on a NIC */
    const struct memory local = end_alloc(a, length, 0);
    const struct peal_slice all = whole(local);
    uint8_t *bytes = test_map(length);

    memset(local.bytes, 1, length);
    for (unsigned i = 0; i < 2 * FORGERIES; i++) {
        const enum forgery forgery = i / 2;
        const uint32_t right = i % 2 ? PEAL_REMOTE_READ : PEAL_REMOTE_WRITE;
        struct memory target = end_register(
            b, bytes, length, forgery == NO_RIGHT ? right ^ (PEAL_REMOTE_READ | PEAL_REMOTE_WRITE) : right);
        struct end near;
        struct end far;

        pair_add_channel(pair, PAIR_OPTIONS(.no_events = true), &near, &far);
        struct peal_token token = token_of(&far, whole(target));
        token.key ^= forgery == OTHER_KEY ? 0x55 : forgery == WINDOW_KEY ? 1U << 31 : 0;
        token.address = forgery == NO_ADDRESS ? 0
                        : forgery == POINTER  ? (uintptr_t)bytes
                                              : token.address + (forgery == PAST_THE_END);
        if (forgery == DEREGISTERED) {
            end_deregister(b, target.region);
            target = end_register(b, bytes, length, right);
        }

        const struct peal_op op = {i % 2 ? PEAL_READ : PEAL_WRITE,
                                   .remote = peal_remote_of(near.channel, token.key), .offset = token.address,
                                   .slices = &all, .slice_count = 1};
        CHECK_EQ(WAIT(&near, peal_submit(a->queue, &op, 1, NULL)).status, -EACCES);
        CHECK_FILLED(bytes, length, 0);
        CHECK_FILLED(local.bytes, length, 1);
        end_deregister(b, target.region);
    }
}

/* DC refuses any access but all, so that channel is RC. */
PAIR_TEST(tokens, the_channels_access_holds_and_the_channel_goes_on)
{
    const enum peal_qp_type type = test_is_dc() ? PEAL_QP_RC : PEAL_QP_DEFAULT;
    const struct memory target = end_alloc(b, 8, REMOTE_ALL), local = end_alloc(a, 8, 0);
    struct end near, far;

    pair_add_channel(pair,
                     PAIR_OPTIONS(.a.transport.qp_type = type,
                                  .b.transport = {.qp_type = type, .access = PEAL_REMOTE_WRITE},
                                  .listened = true),
                     &near, &far);

    const struct peal_token token = token_of(&far, whole(target));
    const struct peal_remote remote = peal_remote_of(near.channel, token.key);
    CHECK_REFUSED(peal_read(a->queue, remote, token.address, whole(local), 0, 0), EACCES, "access");
    DONE(&near, peal_write(a->queue, remote, token.address, whole(local), 0, 0));
}

PAIR_TEST(tokens, what_cannot_work_is_refused_and_the_channel_goes_on)
{
    const struct memory target = end_alloc(b, 512, REMOTE_ALL);
    const struct memory local = end_alloc(a, 8, 0);
    struct peal_token token = token_of(b, whole(target));
    const struct peal_remote remote = peal_remote_of(a->channel, token.key);
    struct peal_channel prepared;

    DONE(a, peal_write_copy(a->queue, remote, token.address, "x", 1, 0, 0));
    CHECK_REFUSED(peal_write_copy(a->queue, remote, UINT64_MAX - 3, "12345678", 8, 0, 0), ERANGE, "address");
    CHECK_REFUSED(peal_write_copy(a->queue, remote, token.address, target.bytes, PEAL_COPY_MAX + 1, 0, 0),
                  EMSGSIZE, "copy");
    CHECK_EQ(peal_unimport(a->runtime, remote), -ESTALE);
    OK(peal_prepare(a->runtime, NULL, &prepared));
    CHECK_REFUSED(peal_write_copy(a->queue, peal_remote_of(prepared, 1), 0, "x", 1, 0, 0), ENOTCONN,
                  "handshake");
    for (unsigned bit = 0; bit < 47; bit += bit == 15 ? 17 : 1) {
        const struct peal_channel other = {a->channel.id ^ UINT64_C(1) << bit};
        CHECK_ENDED(peal_write_copy(a->queue, peal_remote_of(other, token.key), token.address, "x", 1, 0, 0));
    }

    CHECK_REFUSED(peal_export_token(a->runtime, a->channel, whole(local), &token), EACCES, "remote rights");
    CHECK_REFUSED(peal_export_token(b->runtime, b->channel, slice(target, 512, 1), &token), ERANGE, "512");
    CHECK_REFUSED(peal_export_token(b->runtime, b->channel, (struct peal_slice){0}, &token), EINVAL,
                  "one byte");
    CHECK_REFUSED(peal_export_token(b->runtime, b->channel, whole(target), NULL), EINVAL, "NULL");
    CHECK_EQ(peal_export_token(b->runtime, (struct peal_channel){0}, whole(target), &token), -ENOTCONN);
    CHECK_DELIVERS(a);

    OK(peal_disconnect(a->runtime, a->channel, 0));
    CHECK_EQ(peal_write_copy(a->queue, remote, token.address, "x", 1, 0, 0), -ESTALE);
}
