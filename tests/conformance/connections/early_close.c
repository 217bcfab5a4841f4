/* Closing a channel whose handshake is still under way. */
#include "tests/conformance/listening.h"

PAIR_TEST(early_close, a_drain_waits_for_the_handshake, .prepared = true)
{
    struct peal_listener *listener = LISTEN(b, .tag = 0);

    DIAL(a, listener, .tag = 0);
    OK(send_number(a, 1, PEAL_QUIET));
    peal_flush(a->queue);
    OK(peal_disconnect(a->runtime, a->channel, PATIENCE_NS));
    EXPECT_NOTHING(a);

    const struct peal_request request = next_request(listener);
    ACCEPT(b, listener, &request, .tag = 0);
    EXPECT(b, PEAL_ACCEPTED, 0);
    EXPECT_NUMBER(b, 1);
    EXPECT(b, PEAL_CLOSED, -ESHUTDOWN);
    EXPECT(a, PEAL_CONNECTED, 0);
    EXPECT(a, PEAL_CLOSED, 0);
}

PAIR_TEST(early_close, but_no_longer_than_its_deadline, .prepared = true)
{
    DIAL(a, LISTEN(b, .timeout_ns = PEAL_FOREVER), .timeout_ns = PEAL_FOREVER);
    const int64_t early = OK(send_number(a, 1, 0));
    peal_flush(a->queue);
    OK(peal_disconnect(a->runtime, a->channel, GLANCE_NS));
    CHECK_EQ(WAIT(a, early).status, -ECANCELED);
    EXPECT(a, PEAL_CLOSED, -ECANCELED);
}
