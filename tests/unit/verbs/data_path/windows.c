/* What a NIC's windows leave behind when the device fails a call or a request. */
#include "tests/unit/support/lab.h"

NIC_TEST(windows, an_allocation_that_fails_may_be_made_again)
{
    struct peal_window windows[4];

    pair_open(pair, DIRECT, NULL);
    nic->fail_calls(NIC_CALL_ALLOC_MW, 1, ENOMEM);
    CHECK_REFUSED(peal_window_alloc(a->runtime, a->channel, windows, COUNT_OF(windows)), ENOMEM,
                  "memory window");
    OK(peal_window_alloc(a->runtime, a->channel, windows, COUNT_OF(windows)));
    DONE(a, peal_window_open(a->queue, &windows[3], whole(end_alloc(a, 8, PEAL_WINDOWS)), PEAL_REMOTE_READ, 0,
                             0));
}

/* The device refuses to deregister an MR while a window is bound to it. */
NIC_TEST(windows, a_closing_that_fails_holds_the_region_until_the_window_is_gone)
{
    struct peal_window window;

    pair_open(pair, DIRECT, NULL);
    const struct memory buffer = end_alloc(a, 8, PEAL_WINDOWS);
    OK(peal_window_alloc(a->runtime, a->channel, &window, 1));
    DONE(a, peal_window_open(a->queue, &window, whole(buffer), PEAL_REMOTE_READ, 0, 0));
    OK(nic->hold(qp_of(a), NIC_HOLD_FLUSH));
    OK(nic->fail_request(qp_of(a), 1, MLX5_CQE_SYNDROME_LOCAL_PROT_ERR));

    const uint32_t qp_number = qp_of(a);
    CHECK_EQ(WAIT(a, peal_window_close(a->queue, &window, 0, 0)).status, -EFAULT);
    CHECK_EQ(peal_deregister(a->runtime, buffer.region, GLANCE_NS), -ETIME);
    (void)nic->release(qp_number, NIC_HOLD_FLUSH);
    end_deregister(a, buffer.region);
}

/* The peer's NIC has closed the window, and the CQE that says so has yet to be polled. */
NIC_TEST(windows, both_ends_close_one_at_once)
{
    struct peal_window window;

    pair_open(pair, DIRECT, NULL);
    const struct memory buffer = end_alloc(a, 8, PEAL_WINDOWS);
    OK(peal_window_alloc(a->runtime, a->channel, &window, 1));
    DONE(a, peal_window_open(a->queue, &window, whole(buffer), PEAL_REMOTE_READ, 0, 0));
    end_settle(a);
    nic->pause();
    OK(peal_submit(
        b->queue,
        &(struct peal_op){PEAL_SEND, PEAL_INVALIDATE, .channel = b->channel, .immediate = window.token.key},
        1, NULL));
    peal_flush(b->queue);
    nic->settle();

    const int64_t closing = OK(peal_window_close(a->queue, &window, 0, 0));
    peal_flush(a->queue);
    nic->resume();
    DONE(a, closing);
    CHECK_EQ(EXPECT(a, PEAL_MESSAGE, 0).flags, PEAL_INVALIDATED);
    end_deregister(a, buffer.region);
}
