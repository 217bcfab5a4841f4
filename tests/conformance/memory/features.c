/* What not every device has: each works where the capabilities say so, and is refused by name elsewhere. */
#include "tests/conformance/common.h"

#include <sys/mman.h>
#include <unistd.h>

static bool can(const struct end *end, enum peal_capability_flags capability)
{
    struct peal_runtime_info runtime = {.size = sizeof runtime};
    struct peal_capabilities capabilities = {.size = sizeof capabilities};

    OK(peal_runtime_info(end->runtime, &runtime));
    OK(peal_capabilities(*runtime.device ? runtime.device : NULL, runtime.provider, &capabilities));
    return capabilities.flags & capability;
}

static const struct variant plain = {.direct = true, .one_runtime = true};

Test(features, an_optional_kind_of_region_works_or_is_refused_by_name)
{
    static const struct {
        uint32_t flag, capability;
        const char *name;
    } kinds[] = {
        {PEAL_RELAXED_ORDERING, PEAL_CAN_RELAXED_ORDERING, "PEAL_RELAXED_ORDERING"},
        {PEAL_ON_DEMAND, PEAL_CAN_ON_DEMAND, "PEAL_ON_DEMAND"},
        {PEAL_IMPLICIT, PEAL_CAN_ON_DEMAND_IMPLICIT, "PEAL_IMPLICIT"},
    };
    struct pair pair;
    struct end *a = &pair.a;

    pair_open(&pair, plain, NULL);
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        const bool implicit = kinds[i].flag == PEAL_IMPLICIT;
        uint8_t *bytes = test_map(KIB);
        struct peal_region region;
        const int result =
            peal_register(a->runtime, implicit ? NULL : bytes, implicit ? 0 : KIB, kinds[i].flag, &region);

        if (result < 0) {
            CHECK_REFUSED(result, EOPNOTSUPP, kinds[i].name);
            CHECK(!can(a, kinds[i].capability));
            continue;
        }
        CHECK(can(a, kinds[i].capability));
        pattern_fill(bytes, KIB, i);
        DONE(a, peal_send(a->queue, a->channel, peal_slice_of(region, implicit ? (uintptr_t)bytes : 0, KIB),
                          0, 0));
        CHECK_PATTERN(EXPECT(&pair.b, PEAL_MESSAGE, 0).data, KIB, i);
    }
    if (!can(a, PEAL_CAN_DMABUF)) {
        const struct peal_extent extent = {.length = KIB, .dmabuf_fd = memfd_create("buffer", MFD_CLOEXEC)};
        struct peal_region region;

        CHECK_REFUSED(
            peal_region_open(a->runtime, PEAL_REGION_OPTIONS(.extents = &extent, .extent_count = 1), &region),
            EOPNOTSUPP, "dmabuf");
        close(extent.dmabuf_fd);
    }
    pair_close(&pair);
}

Test(features, a_runtime_opens_with_one_or_refuses_it_by_name)
{
    static const struct {
        uint32_t flag, capabilities;
        const char *name;
    } options[] = {
        {PEAL_TIMESTAMPS, PEAL_CAN_TIMESTAMPS, "timestamps"},
        {PEAL_GPU_DIRECT, PEAL_CAN_DMABUF | PEAL_CAN_PEER_MEMORY, "gpu_direct"},
    };
    struct pair pair;

    pair_open(&pair, plain, NULL);
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        const struct peal_config config = test_config((struct peal_config){.flags = options[i].flag});
        struct peal_runtime *runtime;

        if (can(&pair.a, options[i].capabilities) || (options[i].flag == PEAL_TIMESTAMPS && !test_on_rc())) {
            OK(peal_open(&config, &runtime));
            peal_close(runtime);
        } else {
            CHECK_REFUSED(peal_open(&config, &runtime), EOPNOTSUPP, options[i].name);
        }
    }
    pair_close(&pair);
}

/* shm has no completion queues, and ignores the flag. */
PAIR_TEST(features, extended_completion_queues_report_all_that_basic_ones_do,
          .config.flags = PEAL_EXTENDED_CQ)
{
    const struct memory target = end_register(b, test_map(KIB), KIB, REMOTE_ALL);
    const struct memory local = end_alloc(a, KIB, 0);
    const struct peal_remote remote = end_import(a, target);
    const struct peal_op notify = {.kind = PEAL_WRITE,
                                   .flags = PEAL_IMMEDIATE,
                                   .remote = remote,
                                   .data = &(uint64_t){5},
                                   .length = 8,
                                   .immediate = 0x01020304};

    CHECK_EQ(DONE(a, peal_submit(a->queue, &notify, 1, NULL)).flags, 0);
    const struct peal_completion event = EXPECT(b, PEAL_MESSAGE, 0);
    CHECK_EQ(event.flags, PEAL_HAS_IMMEDIATE | PEAL_WRITTEN);
    CHECK(event.immediate == 0x01020304 && event.length == 8);
    if (test_has_atomics())
        CHECK_EQ(DONE(a, peal_fetch_add(a->queue, remote, 0, 1, 0, 0)).value, 5);
    DONE(a, peal_read(a->queue, remote, 0, whole(local), 0, 0));
    CHECK_EQ(number_at(local.bytes), 5 + test_has_atomics());
    for (uint64_t i = 0; i < 100; i++)
        OK(send_number(a, i, PEAL_QUIET));
    for (uint64_t i = 0; i < 100; i++)
        EXPECT_NUMBER(b, i);

    end_deregister(b, target.region);
    CHECK_EQ(WAIT(a, peal_read(a->queue, remote, 0, whole(local), 0, 0)).status, -EACCES);
}
