/*
 * A submitter that stops inside the submitting call, held there by a fault on the bytes that it is copying.
 */
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/concurrent.h"
#include "tests/unit/support/lab.h"

enum {
    LENGTH = 24, /* short enough to be copied into a ring slot, which by then is claimed */
    SEED = 7,
};

static uint8_t *page;
static atomic_bool frozen, thawed, finished;
static atomic_uint registrations;

static void freeze(int number)
{
    (void)number;
    frozen = true;
    while (!thawed)
        test_sleep(PEAL_MILLISECOND);
}

static void submit_from_the_page(void *argument)
{
    struct end *end = argument;

    OK(peal_send_copy(end->queue, end->channel, "unflushed", 9, 0, PEAL_QUIET));
    const int64_t ticket = OK(peal_send_copy(end->queue, end->channel, page, LENGTH, 0, 0));
    OK(peal_wait(end->queue, ticket, NULL, PATIENCE_NS));
}

static void register_in_a_loop(void *argument)
{
    struct end *end = argument;

    for (; !finished; registrations++)
        OK(peal_deregister(end->runtime, end_alloc(end, 4096, REMOTE_ALL).region, PATIENCE_NS));
}

PAIR_TEST(frozen, others_go_on_using_the_channel_and_registering_memory)
{
    const size_t page_bytes = (size_t)getpagesize();
    struct end submitter = end_with_rings(a);
    struct worker victim, registrar;

    frozen = thawed = finished = false;
    registrations = 0;
    page = mmap(NULL, page_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(page != MAP_FAILED);
    pattern_fill(page, LENGTH, SEED);
    CHECK_EQ(mprotect(page, page_bytes, PROT_NONE), 0);
    CHECK_EQ(sigaction(SIGSEGV, &(struct sigaction){.sa_handler = freeze, .sa_flags = SA_RESETHAND}, NULL),
             0);
    worker_start(&victim, submit_from_the_page, &submitter);
    AWAIT(frozen, continue);

    worker_start(&registrar, register_in_a_loop, a);
    for (int round = 0; round < 20; round++) {
        CHECK_DELIVERS(a);
        CHECK_DELIVERS(b);
        AWAIT(registrations > (unsigned)round, end_step(a));
    }
    /* Opening and closing a queue waits for no submitter either. */
    peal_queue_close(end_with_rings(a).queue);
    finished = true;
    worker_join(&registrar, a);
    CHECK(!victim.finished);

    CHECK_EQ(mprotect(page, page_bytes, PROT_READ), 0);
    thawed = true;
    worker_join(&victim, a);
    CHECK_EQ(EXPECT(b, PEAL_MESSAGE, 0).length, 9);
    CHECK_PATTERN(EXPECT(b, PEAL_MESSAGE, 0).data, LENGTH, SEED);
    CHECK_EQ(munmap(page, page_bytes), 0);
}
