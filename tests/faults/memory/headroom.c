/* Memory that cannot be had is refused before any of it is faulted in. */
#include "tests/faults/memory/host.h"
#include "tests/support/concurrent.h"
#include "tests/support/regions.h"
#include "tests/support/suite.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

static struct pair pair;

static void open_pair(void)
{
    pair_open(&pair, (struct variant){0}, PAIR_OPTIONS(.config.pool_buffers = 16384));
}

static void close_pair(void)
{
    pair_close(&pair);
}

TestSuite(headroom, .init = open_pair, .fini = close_pair);

/* A shared region, since a private one may come from huge pages that the host has set aside. */
static int try_region(size_t length)
{
    struct peal_region region;
    void *address;
    const int result = peal_alloc(pair.a.runtime, length, PEAL_SHARED | PEAL_REMOTE_WRITE, &address, &region);

    if (result == 0)
        end_deregister(&pair.a, region);
    return result;
}

static int try_channel(struct peal_channel_options options)
{
    struct peal_channel channel;

    options.size = sizeof options;
    options.queue = pair.a.queue;
    return peal_prepare(pair.a.runtime, &options, &channel);
}

static size_t peak_resident_bytes(void)
{
    struct rusage usage;

    CHECK_EQ(getrusage(RUSAGE_SELF, &usage), 0);
    return (size_t)usage.ru_maxrss * 1024;
}

/* The limit on address space keeps a regression from taking the host's memory, and gives another message. */
static void ask_this_host_for_too_much(void *argument)
{
    const size_t length = (size_t)1 << 45;
    struct peal_region region;
    void *address;

    (void)argument;
    open_pair();
    CHECK_EQ(setrlimit(RLIMIT_AS, &(struct rlimit){4096 * MIB, 4096 * MIB}), 0);
    CHECK_REFUSED(try_region(length), ENOMEM, "the host has");
    CHECK_REFUSED(peal_alloc(pair.a.runtime, length, 0, &address, &region), ENOMEM, "the host has");
    CHECK_REFUSED(try_channel((struct peal_channel_options){.receive_size = 1 << 30, .receive_depth = 8192}),
                  ENOMEM, "the host has");
}

Test(real_headroom, terabytes_are_refused)
{
    CHECK_EQ(child_join(child_start(ask_this_host_for_too_much, NULL)), 0);
}

Test(headroom, regions_channels_and_pools_beyond_the_host_are_refused_untouched)
{
    const size_t before = peak_resident_bytes();

    host_memory(16 * MIB, 16 * MIB);
    CHECK_REFUSED(try_region(128 * MIB), ENOMEM, "the host has 33554432 available");
    CHECK_REFUSED(try_channel((struct peal_channel_options){.receive_size = 2 * MIB, .receive_depth = 64}),
                  ENOMEM, "a channel needs");
    CHECK_REFUSED(try_channel((struct peal_channel_options){.flags = PEAL_SHARED_POOL}), ENOMEM,
                  "pool_buffers");
    CHECK(peak_resident_bytes() < before + 16 * MIB);
    CHECK_DELIVERS(&pair.a);
}

Test(headroom, a_version_2_cgroup_and_its_ancestors_bind_and_their_cache_and_swap_are_room)
{
    host_memory(1024 * MIB, 1024 * MIB);
    host_file("/proc/self/cgroup", "0::/slice/service\n");
    host_file("/sys/fs/cgroup/slice/service/memory.max", "max\n");
    host_file("/sys/fs/cgroup/slice/memory.max", "%zu\n", 100 * MIB);
    host_file("/sys/fs/cgroup/slice/memory.current", "%zu\n", 99 * MIB);
    host_file("/sys/fs/cgroup/slice/memory.swap.max", "0\n");
    CHECK_REFUSED(try_region(2 * MIB), ENOMEM, "/sys/fs/cgroup/slice/memory.max leaves 1048576");

    host_file("/sys/fs/cgroup/slice/memory.stat", "file %zu\ninactive_file %zu\nactive_file %zu\n", 50 * MIB,
              MIB, MIB);
    OK(try_region(2 * MIB));
    CHECK_REFUSED(try_region(4 * MIB), ENOMEM, "leaves 3145728");

    host_file("/sys/fs/cgroup/slice/memory.swap.max", "max\n");
    OK(try_region(4 * MIB));
}

/* As in a container, whose own cgroup is mounted as the root. */
Test(headroom, a_version_1_cgroup_binds)
{
    host_memory(1024 * MIB, 1024 * MIB);
    host_file("/proc/self/cgroup", "11:cpu,cpuacct:/other\n10:memory:/containers/one\n0::/\n");
    host_file("/sys/fs/cgroup/memory/memory.limit_in_bytes", "%zu\n", 100 * MIB);
    host_file("/sys/fs/cgroup/memory/memory.usage_in_bytes", "%zu\n", 99 * MIB);
    host_file("/sys/fs/cgroup/memory/memory.memsw.limit_in_bytes", "%zu\n", 110 * MIB);
    host_file("/sys/fs/cgroup/memory/memory.memsw.usage_in_bytes", "%zu\n", 108 * MIB);
    host_file("/sys/fs/cgroup/memory/memory.stat", "inactive_file 0\ntotal_inactive_file %zu\n", MIB);
    OK(try_region(2 * MIB));
    CHECK_REFUSED(try_region(4 * MIB), ENOMEM, "memory.limit_in_bytes leaves 3145728");

    host_file("/sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
    OK(try_region(4 * MIB));
}

static size_t resident_at_start;

static void take_the_rest_once_faulting_has_begun(void)
{
    if (peak_resident_bytes() > resident_at_start + 32 * MIB)
        host_memory(0, 0);
}

Test(headroom, faulting_stops_if_others_take_the_room_meanwhile)
{
    host_memory(1024 * MIB, 0);
    resident_at_start = peak_resident_bytes();
    host_on_look = take_the_rest_once_faulting_has_begun;
    CHECK_REFUSED(try_region(256 * MIB), ENOMEM, "the host has 0");
    CHECK(peak_resident_bytes() < resident_at_start + 128 * MIB);
}

Test(headroom, registering_needs_room_only_for_anonymous_pages_that_are_absent)
{
    const size_t length = 4 * MIB;
    uint8_t *bytes = test_map(length);
    FILE *file = tmpfile();
    struct peal_region region;

    host_memory(2 * MIB, 0);
    CHECK_REFUSED(peal_register(pair.a.runtime, bytes, length, 0, &region), ENOMEM, "the host has");
    CHECK_EQ(test_resident_pages(bytes, length), 0);
    memset(bytes, 1, length - MIB);
    end_deregister(&pair.a, end_register(&pair.a, bytes, length, 0).region);

    CHECK(file && ftruncate(fileno(file), (off_t)length) == 0);
    end_register(&pair.a, mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, fileno(file), 0), length, 0);
    fclose(file);
}
