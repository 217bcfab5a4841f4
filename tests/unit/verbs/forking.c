/* A kernel before Linux 5.12 would part a forking process from the pages that its NIC has pinned. */
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "tests/support/concurrent.h"
#include "tests/unit/support/lab.h"

enum {
    LARGE_BYTES = 3 << 20,
};

static void exit_if_absent(void *bytes)
{
    _exit(msync(bytes, 1, MS_ASYNC) != 0);
}

static bool is_shared_with_child(void *page)
{
    return child_join(child_start(exit_if_absent, page)) == 0;
}

/* It first asks for the address, as any later mapping of the child's might be given it. */
static void map_and_read(void *page)
{
    CHECK(signal(SIGSEGV, SIG_DFL) != SIG_ERR && prctl(PR_SET_DUMPABLE, 0) == 0);
    CHECK(mmap(page, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
    _exit(*(volatile uint8_t *)page);
}

static void submit_in_child(void *argument)
{
    const struct end *end = argument;

    CHECK_EQ(peal_send_copy(end->queue, end->channel, "x", 1, 0, 0), -ECHILD);
    CHECK_EQ(peal_claim(end->queue, end->channel, 1000, &(void *){NULL}), -ECHILD);
    CHECK_EQ(peal_commit(end->queue, 1, 1, 0, 0), -ECHILD);
    CHECK_EQ(peal_channel_flow(end->runtime, end->channel, &(struct peal_flow){0}), -ECHILD);
    CHECK_EQ(peal_disconnect(end->runtime, end->channel, 0), -ECHILD);

    struct peal_window window = {.channel = end->channel};
    CHECK_EQ(peal_write_copy(end->queue, peal_remote_of(end->channel, 1), 0, "x", 1, 0, 0), -ECHILD);
    CHECK_EQ(peal_export_token(end->runtime, end->channel, (struct peal_slice){0}, &window.token), -ECHILD);
    CHECK_EQ(peal_window_alloc(end->runtime, end->channel, &window, 1), -ECHILD);
    CHECK_EQ(peal_window_close(end->queue, &window, 0, 0), -ECHILD);
}

NIC_TEST(forking, an_old_kernel_gives_the_child_no_pinned_page)
{
    CONFIGURE(copy_on_fork, false);
    CHECK_EQ(ibv_fork_init(), 0);
    pair_open(pair, DIRECT, PAIR_OPTIONS(.config.max_channels = 1, .config.queue_depth = 4));
    const struct memory registered = end_register(b, test_map(8), 8, PEAL_REMOTE_WRITE);
    const struct memory allocated = end_alloc(b, LARGE_BYTES, 0);

    CHECK(!is_shared_with_child(registered.bytes));
    CHECK_EQ(child_join(child_start(map_and_read, allocated.bytes)), -SIGSEGV);
    CHECK(is_shared_with_child(end_alloc(b, 8, PEAL_ON_DEMAND).bytes));
    CHECK_EQ(child_join(child_start(submit_in_child, a)), 0);

    const struct granted granted = end_import_grant(a, slice(allocated, 5000, 8), PEAL_REMOTE_WRITE);
    DONE(a, peal_write_copy(a->queue, granted.remote, 0, "x", 1, 0, 0));
    CHECK_EQ(allocated.bytes[5000], 'x');
    end_deregister(b, registered.region);
    CHECK(is_shared_with_child(registered.bytes));
}

NIC_TEST(forking, a_newer_kernel_needs_no_protection)
{
    pair_open(pair, DIRECT, NULL);
    CHECK(is_shared_with_child(end_register(b, test_map(8), 8, PEAL_REMOTE_WRITE).bytes));
}

Test(forking, an_old_kernel_gets_no_nic_until_the_application_protects_it)
{
    struct peal_runtime *runtime;

    CONFIGURE(copy_on_fork, false);
    CHECK_REFUSED(peal_open(PEAL_CONFIG(.provider = PEAL_PROVIDER_VERBS), &runtime), EOPNOTSUPP,
                  "RDMAV_FORK_SAFE=1");
    CHECK_EQ(ibv_is_fork_initialized(), IBV_FORK_DISABLED);
    OK(peal_open(PEAL_CONFIG(.provider = PEAL_PROVIDER_SHM), &runtime));
    peal_close(runtime);
}
