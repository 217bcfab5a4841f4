/* Messages that the NIC puts in their CQE, from which the CPU copies them to the runtime's buffers. */
#include <stdlib.h>
#include <string.h>

#include "tests/unit/support/lab.h"

enum {
    LONGEST = 65,
    BURST = 3,
};

/* Sends several, so that they are taken as one run. The last has immediate data, and so is taken alone. */
static void check_burst(struct end *a, size_t length)
{
    uint8_t bytes[BURST][LONGEST];

    for (size_t i = 0; i < BURST; i++) {
        pattern_fill(bytes[i], length, length + i);
        OK(peal_submit(a->queue,
                       &(struct peal_op){PEAL_SEND, PEAL_QUIET | (i == BURST - 1 ? PEAL_IMMEDIATE : 0),
                                         .channel = a->channel, .data = bytes[i], .length = length},
                       1, NULL));
    }
    for (size_t i = 0; i < BURST; i++) {
        const struct peal_completion message = EXPECT(a->peer, PEAL_MESSAGE, 0);
        CHECK_EQ(message.length, length);
        CHECK_PATTERN(message.data, length, length + i);
        OK(peal_release(a->peer->queue, &message));
    }
}

static void check_each_cqe_size(struct pair *pair, const struct pair_options *options)
{
    for (uint32_t cqe_bytes = 64; cqe_bytes <= 128; cqe_bytes *= 2) {
        CHECK_EQ(setenv("MLX5_CQE_SIZE", cqe_bytes == 64 ? "64" : "128", 1), 0);
        pair_reopen(pair, DIRECT, options);
        for (size_t length = 1; length <= LONGEST; length++)
            check_burst(&pair->a, length);
        CHECK_EQ(nic_counters_of(qp_of(&pair->b)).scattered_cqes, BURST * cqe_bytes / 2);
    }
}

NIC_TEST(scattering, a_short_message_comes_in_its_cqe)
{
    check_each_cqe_size(pair, NULL);
}

NIC_TEST(scattering, so_does_one_for_a_shared_pool)
{
    check_each_cqe_size(pair, PAIR_OPTIONS(.b.flags = PEAL_SHARED_POOL));
}

NIC_TEST(scattering, so_does_one_with_a_timestamp)
{
    check_each_cqe_size(pair, PAIR_OPTIONS(.config.flags = PEAL_TIMESTAMPS));
}

/* The kernel would have the responses to reads and atomics scattered too. */
NIC_TEST(scattering, none_does_where_every_request_is_signalled)
{
    pair_open(pair, DIRECT, PAIR_OPTIONS(.config.transport.signal = PEAL_SIGNAL_ALL));
    const struct memory local = end_alloc(a, 8, 0);
    const struct memory far = end_alloc(b, 8, REMOTE_ALL);

    memcpy(far.bytes, "fetched", 8);
    DONE(a, peal_read(a->queue, end_import(a, far), 0, whole(local), 0, 0));
    CHECK(memcmp(local.bytes, "fetched", 8) == 0);
    check_burst(a, 8);
    CHECK_EQ(nic_counters_of(NIC_ALL).scattered_cqes, 0);
}

NIC_TEST(scattering, none_does_where_a_cqe_may_hold_more_than_a_buffer)
{
    pair_open(pair, DIRECT, PAIR_OPTIONS(.b.receive_size = 63));
    check_burst(a, 8);
    CHECK_EQ(nic_counters_of(NIC_ALL).scattered_cqes, 0);
}
