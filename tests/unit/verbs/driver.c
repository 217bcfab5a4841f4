/* A driver that refuses what it is asked for, or reports requests that are not in flight. */
#include <sys/epoll.h>

#include "tests/unit/support/lab.h"

enum {
    BATCH = 5
};

/* verbs.h makes these calls inline, through a table in the context. */
static struct ibv_context_ops driver;
static uint32_t left_to_accept;

static int post_some_sends(struct ibv_qp *qp, struct ibv_send_wr *chain, struct ibv_send_wr **refused)
{
    for (struct ibv_send_wr *next = chain; next; next = next->next) {
        struct ibv_send_wr alone = *next;
        if (left_to_accept-- == 0) {
            *refused = next;
            return ENOMEM;
        }
        alone.next = NULL;
        CHECK_EQ(driver.post_send(qp, &alone, refused), 0);
    }
    return 0;
}

static int post_no_receive(struct ibv_qp *qp, struct ibv_recv_wr *chain, struct ibv_recv_wr **refused)
{
    (void)qp;
    *refused = chain;
    return ENOMEM;
}

/* Opens the pair, and gives the table of a's context. */
static struct ibv_context_ops *open_with_driver(struct pair *pair)
{
    struct peal_domain_info info = {.size = sizeof info};

    pair_reopen(pair, DIRECT,
                PAIR_OPTIONS(.config.close_timeout_ns = GLANCE_NS, .a.flags = PEAL_OWN_RECEIVES));
    CHECK_DELIVERS(&pair->a);
    end_settle(&pair->a);
    OK(peal_domain_info(pair->a.runtime, 1, &info));
    driver = info.context->ops;
    return &info.context->ops;
}

static void check_refusal(struct pair *pair, uint32_t count, uint32_t accepted)
{
    struct end *a = &pair->a;

    open_with_driver(pair)->post_send = post_some_sends;
    left_to_accept = accepted;
    const struct memory target = end_alloc(&pair->b, count, REMOTE_ALL);
    const struct peal_remote remote = end_import(a, target);

    /* So that none succeeds, and each has to be given a fate. */
    OK(nic->hold(qp_of(a), NIC_HOLD_WORK));
    for (uint32_t i = 0; i < count; i++)
        OK(peal_write_copy(a->queue, remote, i, "x", 1, i, 0));
    for (uint32_t i = 0; i < count; i++) {
        const struct peal_completion failure = EXPECT(a, PEAL_WRITE, i == accepted ? -EIO : -ECANCELED);
        CHECK_EQ(failure.tag, i);
        CHECK_EQ(failure.flags, i < accepted ? PEAL_MAY_ARRIVE : PEAL_NEVER_SENT);
    }
    EXPECT(a, PEAL_CLOSED, -EIO);
    EXPECT_NOTHING(a);
}

VERBS_TEST(driver, requests_before_a_refused_one_may_arrive_and_the_rest_were_never_sent)
{
    check_refusal(pair, 1, 0);
    for (uint32_t accepted = 0; accepted < BATCH; accepted++)
        check_refusal(pair, BATCH, accepted);
}

VERBS_TEST(driver, a_refused_receive_has_the_cause_and_ends_its_channel)
{
    open_with_driver(pair)->post_recv = post_no_receive;
    const struct memory inbox = end_alloc(a, 8, 0);

    for (uint64_t i = 0; i < BATCH; i++)
        OK(peal_receive(a->queue, a->channel, whole(inbox), i, 0));
    for (uint64_t i = 0; i < BATCH; i++)
        CHECK_EQ(EXPECT(a, PEAL_RECEIVE, i == 0 ? -EIO : -ECANCELED).tag, i);
    EXPECT(a, PEAL_CLOSED, -EIO);
}

static uint64_t posted_ids[2]; /* the last two */
static struct ibv_wc false_cqe;

static int note_id(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **refused)
{
    posted_ids[0] = posted_ids[1];
    posted_ids[1] = request->wr_id;
    return driver.post_send(qp, request, refused);
}

static int poll_false_cqe_first(struct ibv_cq *cq, int capacity, struct ibv_wc *cqes)
{
    if (false_cqe.wr_id == 0)
        return driver.poll_cq(cq, capacity, cqes);
    cqes[0] = false_cqe;
    false_cqe.wr_id = 0;
    return 1;
}

VERBS_TEST(driver, a_cqe_beside_the_requests_in_flight_or_of_another_generation_completes_nothing)
{
    const uint64_t generation_bit = UINT64_C(1) << 48;
    struct ibv_context_ops *calls = open_with_driver(pair);
    struct peal_completion completion;

    calls->post_send = note_id;
    calls->poll_cq = poll_false_cqe_first;
    DONE(a, peal_send_copy(a->queue, a->channel, "x", 1, 0, 0));
    OK(nic->hold(qp_of(a), NIC_HOLD_WORK));
    const int64_t ticket = OK(peal_send_copy(a->queue, a->channel, "y", 1, 0, 0));
    end_settle(a);

    /*
     * A pass takes CQEs in one way. Reaping takes them in another, except on the odd call that makes a pass.
     */
    const uint64_t neighbours[] = {posted_ids[0], 2 * posted_ids[1] - posted_ids[0],
                                   posted_ids[1] ^ generation_bit};
    for (uint64_t round = 0; round < 3 * COUNT_OF(neighbours); round++) {
        false_cqe = (struct ibv_wc){.wr_id = neighbours[round % COUNT_OF(neighbours)], .opcode = IBV_WC_SEND};
        if (round < COUNT_OF(neighbours))
            inside_step(a->queue);
        CHECK_EQ(peal_reap(a->queue, &completion, 1, 0), 0);
        CHECK_EQ(end_poller_info(a).stale_events, round + 1);
    }
    OK(nic->release(qp_of(a), NIC_HOLD_WORK));
    DONE(a, ticket);
}

static int poller_epoll_fd;

static struct ibv_cq_ex *refuse_cq(struct ibv_context *context, struct ibv_cq_init_attr_ex *attributes)
{
    (void)context;
    CHECK(epoll_ctl(poller_epoll_fd, EPOLL_CTL_DEL, attributes->channel->fd, NULL) != 0 && errno == ENOENT);
    errno = ENOMEM;
    return NULL;
}

/* A sleeping poller that woke for its descriptor would find it freed. */
NIC_TEST(driver, a_poller_never_watches_a_completion_queue_that_then_fails_to_open)
{
    struct peal_domain_info info = {.size = sizeof info};
    struct peal_channel channel;

    pair_open(
        pair, DIRECT_ADAPTIVE,
        PAIR_OPTIONS(.config = {
                         .flags = PEAL_EXTENDED_CQ, .cq_entries = 15, .send_depth = 4, .receive_depth = 4}));
    poller_epoll_fd = OK(peal_queue_fd(a->queue));
    OK(peal_domain_info(a->runtime, 1, &info));
    verbs_get_ctx(info.context)->create_cq_ex = refuse_cq;
    CHECK_REFUSED(peal_prepare(a->runtime, NULL, &channel), ENOMEM, "completion queue");
    CHECK_DELIVERS(b);
}
