/* A resource limit gives an error that names it, and never a signal. */
#include "tests/faults/memory/host.h"
#include "tests/support/concurrent.h"
#include "tests/support/process/privileges.h"
#include "tests/support/suite.h"

#include <string.h>
#include <sys/mman.h>

static void lower(int resource, rlim_t value)
{
    struct rlimit limit;

    CHECK_EQ(getrlimit((unsigned)resource, &limit), 0);
    limit.rlim_cur = value;
    CHECK_EQ(setrlimit((unsigned)resource, &limit), 0);
}

static int try_region(struct end *end, size_t length, uint32_t sharing)
{
    struct peal_region region;
    void *address;

    return peal_alloc(end->runtime, length, PEAL_REMOTE_WRITE | sharing, &address, &region);
}

static void share_under_a_file_limit(void *argument)
{
    struct pair pair;

    (void)argument;
    pair_open(&pair, (struct variant){0}, NULL);
    lower(RLIMIT_FSIZE, MIB);
    CHECK_REFUSED(try_region(&pair.a, 8 * MIB, PEAL_SHARED), EFBIG, "ulimit -f");
    OK(try_region(&pair.a, MIB / 2, PEAL_SHARED));
    OK(try_region(&pair.a, 2 * MIB, 0));
    CHECK_DELIVERS(&pair.a);
}

Test(limits, a_shared_region_is_held_to_the_limit_on_files)
{
    CHECK_EQ(child_join(child_start(share_under_a_file_limit, NULL)), 0);
}

static void link_under_a_file_limit(void *argument)
{
    uint8_t endpoint[PEAL_ENDPOINT_MAX];
    struct peal_listener *listener;
    struct pair pair;

    (void)argument;
    pair_open(&pair, (struct variant){0}, PAIR_OPTIONS(.prepared = true));
    lower(RLIMIT_FSIZE, MIB / 16);
    const size_t length = OK(peal_endpoint(pair.b.runtime, pair.b.channel, endpoint, sizeof endpoint));
    CHECK_REFUSED(peal_handshake(pair.a.runtime, pair.a.channel, endpoint, length), EFBIG, "ulimit -f");

    const char *address = test_address();
    OK(peal_listen(pair.b.runtime, address, PEAL_CHANNEL_OPTIONS(.queue = pair.b.queue), &listener));
    CHECK(peal_connect(pair.a.runtime, address, NULL, &pair.a.channel) < 0);
    if (!strstr(peal_error(), "ulimit -f"))
        FAIL("the limit is not named");
}

Test(limits, a_shm_link_is_held_to_the_limit_on_files)
{
    if (test_provider() != PEAL_PROVIDER_SHM)
        cr_skip_test("only shm has links");
    CHECK_EQ(child_join(child_start(link_under_a_file_limit, NULL)), 0);
}

static void allocate_with_all_memory_locked(void *argument)
{
    const struct peal_config config = {.size = sizeof config, .provider = PEAL_PROVIDER_SHM};
    struct peal_runtime *runtime;
    struct pair pair;

    (void)argument;
    pair_open(&pair, (struct variant){0}, NULL);
    lose_privileges(MIB);
    CHECK_EQ(mlockall(MCL_FUTURE), 0);
    CHECK_REFUSED(try_region(&pair.a, 8 * MIB, 0), ENOMEM, "ulimit -l");
    CHECK_REFUSED(try_region(&pair.a, 8 * MIB, PEAL_SHARED), ENOMEM, "ulimit -l");
    CHECK_REFUSED(peal_open(&config, &runtime), ENOMEM, "ulimit -l");
    CHECK_DELIVERS(&pair.a);
}

Test(limits, mlockall_holds_every_mapping_to_the_limit_on_locked_memory)
{
    CHECK_EQ(child_join(child_start(allocate_with_all_memory_locked, NULL)), 0);
}

static void allocate_without_address_space(void *argument)
{
    struct pair pair;

    (void)argument;
    pair_open(&pair, (struct variant){0}, NULL);
    lower(RLIMIT_DATA, MIB);
    CHECK_REFUSED(try_region(&pair.a, MIB, 0), ENOMEM, "ulimit -d");
    lower(RLIMIT_AS, MIB);
    CHECK_REFUSED(try_region(&pair.a, MIB, PEAL_SHARED), ENOMEM, "ulimit -v");
}

Test(limits, those_on_address_space_and_data_are_named)
{
    CHECK_EQ(child_join(child_start(allocate_without_address_space, NULL)), 0);
}
