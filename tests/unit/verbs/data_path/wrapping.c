/* The NIC's own 16-bit counters, crossed under load. */
#include "tests/unit/support/lab.h"

enum {
    MESSAGES = (1 << 16) + 3000,
    BURST = 50,
};

/* From one block to four, so that requests straddle both the ring's end and the counter's. */
static size_t length_of(uint64_t number)
{
    return 1 + number * 37 % 200;
}

NIC_TEST(wrapping, order_and_bytes_survive_the_16_bit_send_and_receive_counters)
{
    pair_open(pair, DIRECT, NULL);
    nic->pause();
    for (uint64_t first = 0; first < MESSAGES; first += BURST) {
        for (uint64_t i = first; i < first + BURST; i++) {
            uint8_t bytes[PEAL_COPY_MAX];
            pattern_fill(bytes, length_of(i), i);
            OK(peal_send_copy(a->queue, a->channel, bytes, length_of(i), i, 0));
            if (i % 7 == 0)
                peal_flush(a->queue);
        }
        end_settle(a);
        for (uint64_t i = first; i < first + BURST; i++) {
            CHECK_EQ(EXPECT(a, PEAL_SEND, 0).tag, i);
            const struct peal_completion message = EXPECT(b, PEAL_MESSAGE, 0);
            CHECK_EQ(message.length, length_of(i));
            CHECK_PATTERN(message.data, message.length, i);
            OK(peal_release(b->queue, &message));
        }
    }
    CHECK(nic_counters_of(qp_of(b)).receive_cqes > UINT16_MAX);
    CHECK_EQ(nic_counters_of(qp_of(a)).rnr_events, 0);
}
