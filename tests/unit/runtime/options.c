/* Configuration and options: bad ones are refused by name, and structs of other sizes still work. */
#include "tests/unit/runtime/common.h"

#include <sys/mman.h>

Test(options, the_default_runtime_has_one_ring_poller)
{
    struct peal_runtime_info info = {.size = sizeof info};
    struct peal_poller_info poller = {.size = sizeof poller};
    struct peal_runtime *runtime;

    OK(peal_open(NULL, &runtime));
    OK(peal_runtime_info(runtime, &info));
    CHECK_EQ(info.pollers, 1);
    CHECK(info.provider != PEAL_PROVIDER_AUTO);
    CHECK_EQ(info.provider == PEAL_PROVIDER_SHM, info.device[0] == '\0');
    CHECK(test_provider() == PEAL_PROVIDER_SHM || info.provider != PEAL_PROVIDER_SHM);
    OK(peal_poller_info(runtime, 1, &poller));
    CHECK(poller.cpu >= 0);
    CHECK_REFUSED(peal_poller_info(runtime, 0, &poller), EINVAL, "poller");
    CHECK_REFUSED(peal_poller_info(runtime, 2, &poller), EINVAL, "poller");
    peal_close(runtime);
}

Test(options, a_bad_configuration_is_refused_by_name)
{
    static const struct {
        const char *cause;
        struct peal_config config;
    } cases[] = {
        {"flags", {.flags = 1U << 31}},
        {"provider", {.provider = 99}},
        {"idle", {.idle = 99}},
        {"ring_pollers", {.ring_pollers = UINT32_MAX}},
        {"direct_pollers", {.direct_pollers = UINT32_MAX}},
        {"pollers", {.ring_pollers = 2, .direct_pollers = UINT32_MAX}},
        {"queue_depth", {.queue_depth = UINT32_MAX}},
        {"max_channels", {.max_channels = 65536}},
        {"max_regions", {.max_regions = UINT32_MAX}},
        {"channel_cap", {.queue_depth = 8, .channel_cap = 9}},
        {"device", {.provider = PEAL_PROVIDER_SHM, .device = "mlx5_0"}},
    };
    struct peal_runtime *runtime;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct peal_config config = cases[i].config;

        config.size = sizeof config;
        check_context = cases[i].cause;
        CHECK_REFUSED(peal_open(&config, &runtime), EINVAL, cases[i].cause);
    }
}

Test(options, a_device_or_provider_asked_for_by_name_is_never_replaced)
{
    struct peal_runtime_info info = {.size = sizeof info};
    struct peal_runtime *runtime;

    CHECK_REFUSED(peal_open(PEAL_CONFIG(.device = "absent9"), &runtime), ENODEV, "absent9");
    for (enum peal_provider provider = PEAL_PROVIDER_SHM; provider <= PEAL_PROVIDER_MLX5; provider++) {
        if (peal_open(PEAL_CONFIG(.provider = provider), &runtime) < 0) {
            CHECK(provider != test_provider());
            continue;
        }
        OK(peal_runtime_info(runtime, &info));
        CHECK_EQ(info.provider, provider);
        peal_close(runtime);
    }
}

Test(options, bad_queue_options_are_refused_by_name)
{
    struct peal_runtime *runtime = RUNTIME(.ring_pollers = 1, .direct_pollers = 1);
    struct peal_queue *held;
    struct peal_queue *queue;

    CHECK_REFUSED(peal_queue_open(runtime, PEAL_QUEUE_OPTIONS(.flags = 1U << 31), &queue), EINVAL, "flags");
    CHECK_REFUSED(peal_queue_open(runtime, PEAL_QUEUE_OPTIONS(.idle = 99), &queue), EINVAL, "idle");
    CHECK_REFUSED(peal_queue_open(runtime, PEAL_QUEUE_OPTIONS(.depth = UINT32_MAX), &queue), EINVAL, "depth");
    CHECK_REFUSED(peal_queue_open(runtime, PEAL_QUEUE_OPTIONS(.poller = 1), &queue), EINVAL, "poller");
    CHECK_REFUSED(peal_queue_open(runtime, PEAL_QUEUE_OPTIONS(.poller = 3), &queue), EINVAL, "poller");

    OK(peal_queue_open(runtime, PEAL_QUEUE_OPTIONS(.poller = 2), &held));
    CHECK_REFUSED(peal_queue_open(runtime, PEAL_QUEUE_OPTIONS(.poller = 2), &queue), EBUSY, "poller");
    peal_queue_close(held);
    OK(peal_queue_open(runtime, PEAL_QUEUE_OPTIONS(.poller = 2), &queue));
    peal_close(runtime);
}

Test(options, a_queue_with_rings_leaves_a_direct_pollers_queue_free)
{
    struct peal_runtime *runtime;
    struct peal_queue *queue;

    OK(peal_open(PEAL_CONFIG(.provider = PEAL_PROVIDER_SHM, .direct_pollers = 1), &runtime));
    CHECK_REFUSED(peal_queue_open(runtime, PEAL_QUEUE_OPTIONS(.flags = PEAL_WITH_RINGS, .poller = 1), &queue),
                  EINVAL, "PEAL_WITH_RINGS");
    OK(peal_queue_open(runtime, PEAL_QUEUE_OPTIONS(.flags = PEAL_WITH_RINGS, .depth = 8), &queue));
    OK(peal_queue_open(runtime, PEAL_QUEUE_OPTIONS(.poller = 1), &queue));
    peal_close(runtime);
}

static void ignore(struct peal_queue *local, const struct peal_completion *completion, void *context)
{
    (void)local;
    (void)completion;
    (void)context;
}

Test(options, bad_channel_options_are_refused_by_name)
{
    struct pair pair;

    pair_open(&pair, (struct variant){0}, NULL);
    const struct {
        const char *cause;
        struct peal_channel_options options;
    } cases[] = {
        {"flags", {.flags = 1U << 31}},
        {"poller", {.poller = 2}},
        {"send_depth", {.send_depth = UINT32_MAX}},
        {"receive_depth", {.receive_depth = UINT32_MAX}},
        {"receive_size", {.queue = pair.a.queue, .receive_size = UINT32_MAX}},
        {"handler", {.queue = pair.a.queue, .handler = ignore}},
        {"runtime", {.queue = pair.b.queue}},
    };
    struct peal_channel channel;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct peal_channel_options options = cases[i].options;

        options.size = sizeof options;
        check_context = cases[i].cause;
        CHECK_REFUSED(peal_prepare(pair.a.runtime, &options, &channel), EINVAL, cases[i].cause);
        CHECK_REFUSED(peal_listen(pair.a.runtime, test_address(), &options, NULL), EINVAL, "");
    }
    CHECK_REFUSED(peal_listen(pair.a.runtime, test_address(), NULL, NULL), EINVAL, "queue");
    CHECK_DELIVERS(&pair.a);
    pair_close(&pair);
}

Test(options, bad_regions_are_refused)
{
    struct peal_runtime *runtime = RUNTIME();
    uint8_t *page = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct peal_region region;
    void *address;

    CHECK_REFUSED(peal_alloc(runtime, 0, 0, &address, &region), EINVAL, "0 bytes");
    CHECK_REFUSED(peal_alloc(runtime, SIZE_MAX, 0, &address, &region), ENOMEM, "bytes");
    CHECK_REFUSED(peal_alloc(runtime, 8, 1U << 31, &address, &region), EINVAL, "flags");
    CHECK_REFUSED(peal_register(runtime, NULL, 8, 0, &region), EINVAL, "");
    CHECK_REFUSED(peal_register(runtime, &address, 8, PEAL_SHARED | REMOTE_ALL, &region), EINVAL,
                  "PEAL_SHARED");
    CHECK_REFUSED(peal_register(runtime, page, 8, PEAL_READ_ONLY | PEAL_REMOTE_WRITE, &region), EINVAL,
                  "PEAL_READ_ONLY");

    /* Either would crash a poller later. */
    CHECK(peal_register(runtime, page, 8, 0, &region) < 0);
    CHECK_EQ(munmap(page, 4096), 0);
    /* Not the page just unmapped, which a starting thread may take. Nothing is ever mapped this low. */
    CHECK_REFUSED(peal_register(runtime, (void *)64, 8, PEAL_READ_ONLY, &region), EFAULT, "mapped");
    peal_close(runtime);
}

Test(options, limits_on_channels_and_regions_are_named_when_reached)
{
    struct peal_runtime *runtime = RUNTIME(.max_channels = 4, .max_regions = 4);
    struct peal_channel channel;
    struct peal_region region;
    struct peal_region refused;
    void *address;

    for (int i = 0; i < 4; i++) {
        OK(peal_prepare(runtime, NULL, &channel));
        OK(peal_alloc(runtime, 8, 0, &address, &region));
    }
    OK(peal_disconnect(runtime, (struct peal_channel){channel.id}, 0));
    AWAIT(peal_prepare(runtime, NULL, &channel) == 0, (void)0);
    CHECK(peal_prepare(runtime, NULL, &channel) < 0 && strstr(peal_error(), "max_channels"));
    CHECK(peal_alloc(runtime, 8, 0, &address, &refused) < 0 && strstr(peal_error(), "max_regions"));
    OK(peal_deregister(runtime, region, PATIENCE_NS));
    OK(peal_alloc(runtime, 8, 0, &address, &region));
    peal_close(runtime);
}

Test(options, fields_past_an_older_programs_size_take_their_defaults)
{
    struct peal_runtime_info info = {.size = sizeof info};
    struct peal_config config = {
        .size = offsetof(struct peal_config, queue_depth), .direct_pollers = 2, .max_channels = UINT32_MAX};
    const struct peal_queue_options queue_options = {.size = offsetof(struct peal_queue_options, idle),
                                                     .idle = 99};
    const struct peal_channel_options channel_options = {
        .size = offsetof(struct peal_channel_options, poller), .poller = 99};
    struct peal_runtime *runtime;
    struct peal_queue *queue;
    struct peal_channel channel;

    OK(peal_open(&config, &runtime));
    OK(peal_runtime_info(runtime, &info));
    CHECK_EQ(info.pollers, 2);
    OK(peal_queue_open(runtime, &queue_options, &queue));
    OK(peal_prepare(runtime, &channel_options, &channel));
    peal_close(runtime);

    config.size = 0;
    CHECK_REFUSED(peal_open(&config, &runtime), EINVAL, "size");
}

Test(options, a_newer_programs_options_are_taken_only_if_the_unknown_ones_are_zero)
{
    struct {
        struct peal_config known;
        uint64_t unknown[2];
    } newer = {.known.size = sizeof newer};
    struct peal_runtime *runtime;

    OK(peal_open(&newer.known, &runtime));
    peal_close(runtime);
    newer.unknown[1] = 1;
    CHECK(peal_open(&newer.known, &runtime) < 0);
}

Test(options, results_are_written_up_to_their_size_and_no_further)
{
    struct peal_runtime *runtime = RUNTIME();
    struct {
        struct peal_runtime_info known;
        uint8_t unknown[16];
    } result;

    memset(&result, 0xee, sizeof result);
    result.known.size = offsetof(struct peal_runtime_info, port);
    OK(peal_runtime_info(runtime, &result.known));
    CHECK_EQ(result.known.pollers, 1);
    CHECK_FILLED(&result.known.port, sizeof result - offsetof(struct peal_runtime_info, port), 0xee);

    result.known.size = sizeof result;
    OK(peal_runtime_info(runtime, &result.known));
    CHECK_FILLED(result.unknown, sizeof result.unknown, 0);

    result.known.size = 0;
    CHECK_REFUSED(peal_runtime_info(runtime, &result.known), EINVAL, "size");
    peal_close(runtime);
}

static void fail_differently(void *argument)
{
    struct peal_runtime *runtime;

    (void)argument;
    CHECK_REFUSED(peal_open(PEAL_CONFIG(.idle = 99), &runtime), EINVAL, "idle");
}

Test(options, error_text_belongs_to_its_thread_and_each_status_has_its_own)
{
    static const int statuses[] = {0,          -ECANCELED, -EACCES,    -EMSGSIZE,   -EREMOTEIO,
                                   -ETIMEDOUT, -ESTALE,    -ESHUTDOWN, -ECONNRESET, -EPROTO,
                                   -ENOBUFS,   -EFAULT,    -EIO};
    struct peal_runtime *runtime;
    struct worker worker;

    CHECK(peal_open(PEAL_CONFIG(.transport.reserved[0] = 1), &runtime) < 0);
    worker_start(&worker, fail_differently, NULL);
    worker_join(&worker, NULL);
    CHECK(strstr(peal_error(), "reserved") != NULL);

    for (size_t i = 0; i < COUNT_OF(statuses); i++)
        for (size_t j = 0; j < i; j++)
            CHECK(strcmp(peal_status_text(statuses[i]), peal_status_text(statuses[j])) != 0);
    CHECK(*peal_status_text(INT32_MIN) && *peal_provider_name(99));
}
