/* A thread that ends a region or a domain sleeps until the pollers have let go, and is then woken. */
#include "tests/conformance/common.h"

#include <sys/resource.h>

enum {
    /* Looking once a millisecond would take five times as many. */
    SLEEPS_MAX = 20,
    HOLD_NS = 5 * SLEEPS_MAX * PEAL_MILLISECOND,
};

struct ending {
    struct worker worker;
    struct peal_runtime *runtime;
    struct peal_region region;
    long sleeps;
};

static long sleeps_so_far(void)
{
    struct rusage usage;

    CHECK_EQ(getrusage(RUSAGE_THREAD, &usage), 0);
    return usage.ru_nvcsw;
}

static void deregister(void *argument)
{
    struct ending *ending = argument;
    const long before = sleeps_so_far();
    int result;

    /* A stalled host can outlast the wait for a flush. */
    do
        result = peal_deregister(ending->runtime, ending->region, PEAL_FOREVER);
    while (result == -EBUSY);
    OK(result);
    ending->sleeps = sleeps_so_far() - before;
}

static bool is_refused(const struct end *end, struct peal_region region)
{
    return peal_export(end->runtime, region, NULL, 0) == -ESTALE;
}

static void ending_start(struct ending *ending, const struct end *end, struct peal_region region)
{
    *ending = (struct ending){.runtime = end->runtime, .region = region};
    worker_start(&ending->worker, deregister, ending);
    AWAIT(is_refused(end, region), test_sleep(PEAL_MILLISECOND));
}

static void ending_join(struct ending *ending)
{
    AWAIT(ending->worker.finished, test_sleep(PEAL_MILLISECOND));
    worker_join(&ending->worker, NULL);
    if (ending->sleeps > SLEEPS_MAX)
        FAIL("it slept %ld times", ending->sleeps);
}

/* No poller is stepped after the receive's completion, and the traffic meanwhile holds another region. */
PAIR_TEST(waiting, the_last_operation_wakes_it_and_no_other_does, .no_events = true)
{
    const struct memory inbox = post_number_receives(b, 1);
    const struct memory other = end_alloc(b, 8, 0);
    const struct peal_remote remote = end_import(b, end_alloc(a, 8, REMOTE_ALL));
    struct ending ending;

    DONE(b, peal_write(b->queue, remote, 0, whole(other), 0, 0));
    ending_start(&ending, b, inbox.region);
    for (const int64_t end_ns = test_now_ns() + HOLD_NS; test_now_ns() < end_ns; test_sleep(PEAL_MILLISECOND))
        DONE(b, peal_write(b->queue, remote, 0, whole(other), 0, 0));
    CHECK(!ending.worker.finished);
    OK(send_number(a, 1, PEAL_QUIET));
    EXPECT(b, PEAL_RECEIVE, 0);
    ending_join(&ending);
}

/* A direct poller has been flushed to, so that wait has no limit of its own. */
PAIR_TEST(waiting, the_poller_wakes_it_on_taking_an_operation_that_will_never_hold_the_region)
{
    const struct memory source = end_alloc(a, 8, 0);
    struct end other = with_new_queue(a);
    const int64_t ticket = OK(peal_send(other.queue, a->channel, whole(source), 0, 0));
    struct ending ending;

    drop_stuck_sends(a);
    EXPECT(a, PEAL_CLOSED, -ECANCELED);
    if (pair->variant.direct)
        peal_flush(other.queue);
    ending_start(&ending, a, source.region);
    test_sleep(HOLD_NS);
    CHECK(!ending.worker.finished);
    CHECK_EQ(WAIT(&other, ticket).status, -ECANCELED);
    ending_join(&ending);
}

static void close_second_domain(void *argument)
{
    struct ending *ending = argument;
    const long before = sleeps_so_far();
    int result;

    /* A stalled host can outlast the wait for a release. */
    do
        result = peal_domain_close(ending->runtime, 2, PEAL_FOREVER);
    while (result == -EBUSY);
    OK(result);
    ending->sleeps = sleeps_so_far() - before;
}

/* It waits for a message to be released, and then for the poller, which makes no pass meanwhile if direct. */
static void close_a_domain_in_use(struct pair *pair, struct end *a, struct end *b)
{
    struct ending ending = {.runtime = b->runtime};
    struct end near, far;

    (void)a;
    CHECK_EQ(peal_domain_open(b->runtime, NULL), 2);
    pair_add_channel(pair, PAIR_OPTIONS(.listened = true, .b.domain = 2), &near, &far);
    OK(send_number(&near, 7, PEAL_QUIET));
    const struct peal_completion held = EXPECT(&far, PEAL_MESSAGE, 0);
    OK(peal_disconnect(near.runtime, near.channel, PATIENCE_NS));
    CHECK_EQ(NEXT(&near).kind, PEAL_CLOSED);
    CHECK_EQ(NEXT(&far).kind, PEAL_CLOSED);

    worker_start(&ending.worker, close_second_domain, &ending);
    test_sleep(HOLD_NS);
    CHECK(!ending.worker.finished);
    OK(peal_release(b->queue, &held));
    AWAIT(peal_domain_regions(b->runtime, 2, NULL, 0) < 0, end_step(b));
    test_sleep(HOLD_NS);
    AWAIT(ending.worker.finished, end_step(b));
    worker_join(&ending.worker, NULL);
    /* Each look asks the control thread, and may wait for a lock. */
    if (ending.sleeps > 3 * SLEEPS_MAX)
        FAIL("it slept %ld times", ending.sleeps);
}

Test(waiting, a_closing_domain_is_woken_by_its_last_channel_and_by_its_poller)
{
    NEEDS(test_on_nic(), "only a NIC has domains");
    run_on_each_variant(close_a_domain_in_use, NULL);
}
