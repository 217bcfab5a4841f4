/* What a forked child reads is what its parent had at the fork, or else the read faults. */
#include "tests/support/concurrent.h"
#include "tests/support/regions.h"
#include "tests/support/suite.h"

#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

/* It first asks for the address, as any later mapping of the child's might be given it. */
static void map_and_read(void *bytes)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);

    CHECK(signal(SIGSEGV, SIG_DFL) != SIG_ERR && prctl(PR_SET_DUMPABLE, 0) == 0);
    CHECK(mmap((uint8_t *)bytes - (uintptr_t)bytes % page, page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1,
               0) != MAP_FAILED);
    _exit(*(volatile uint8_t *)bytes);
}

static void fork_again(void *bytes)
{
    CHECK_EQ(child_join(child_start(map_and_read, bytes)), -SIGSEGV);
}

static void check_withheld(void *bytes)
{
    CHECK_EQ(child_join(child_start(map_and_read, bytes)), -SIGSEGV);
    CHECK_EQ(child_join(child_start(fork_again, bytes)), 0);
}

static void check_a_message_is_withheld(struct end *a, struct end *b)
{
    DONE(a, peal_send_copy(a->queue, a->channel, "order", 5, 0, 0));
    const struct peal_completion message = EXPECT(b, PEAL_MESSAGE, 0);

    check_withheld((void *)(uintptr_t)message.data);
    CHECK_EQ(memcmp(message.data, "order", 5), 0);
    OK(peal_release(b->queue, &message));
    CHECK_DELIVERS(a);
}

PAIR_TEST(children, a_held_message_faults)
{
    check_a_message_is_withheld(a, b);
}

PAIR_TEST(children, a_held_message_of_a_pool_faults, .b.flags = PEAL_SHARED_POOL)
{
    check_a_message_is_withheld(a, b);
}

PAIR_TEST(children, a_shared_region_faults_and_any_other_is_a_copy)
{
    const struct memory own = end_alloc(a, 8, PEAL_REMOTE_WRITE);

    own.bytes[0] = 42;
    CHECK_EQ(child_join(child_start(map_and_read, own.bytes)), 42);
    check_withheld(end_alloc(a, 8, PEAL_REMOTE_WRITE | PEAL_SHARED).bytes);
}

static void map_there(void *address)
{
    CHECK(mmap(address, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == address);
}

PAIR_TEST(children, the_addresses_of_a_region_that_has_ended_are_free)
{
    const struct memory shared = end_alloc(a, 8, PEAL_REMOTE_WRITE | PEAL_SHARED);

    end_deregister(a, shared.region);
    CHECK_EQ(child_join(child_start(map_there, shared.bytes)), 0);
}
