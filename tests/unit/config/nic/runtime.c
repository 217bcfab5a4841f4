/*
 * A file's choice of provider, device, port and pollers, and its limits and timers, in an open runtime. The
 * NIC must be launched with --devices=2 --ports=2.
 */
#include "tests/unit/config/nic/effects.h"

#include <netinet/in.h>
#include <sched.h>
#include <unistd.h>

static struct peal_runtime *open_from(const char *text)
{
    const struct peal_config config = config_of(text);
    struct peal_runtime *runtime;

    OK(peal_open(&config, &runtime));
    return runtime;
}

static struct peal_runtime_info info_from(const char *text)
{
    struct peal_runtime_info info = {.size = sizeof info};
    struct peal_runtime *runtime = open_from(text);

    OK(peal_runtime_info(runtime, &info));
    peal_close(runtime);
    return info;
}

MLX5_TEST(runtime, the_provider_and_the_device_are_those_named)
{
    CHECK_EQ(info_from("provider = auto").provider, PEAL_PROVIDER_MLX5);
    CHECK_EQ(info_from("provider = standard").provider, PEAL_PROVIDER_VERBS);
    CHECK_EQ(info_from("provider = shm").domains, 0);
    CHECK_TEXT(info_from("device = nic:mlx5_0").device, "mlx5_0");
    CHECK_TEXT(info_from("device = mlx5_1").device, "mlx5_1");
}

MLX5_TEST(runtime, a_device_key_always_picks_the_same_device_and_keys_spread)
{
    unsigned picked = 0;

    for (int key = 0; key < 12; key++) {
        char text[32];

        snprintf(text, sizeof text, "device_key = rank %d", key);
        const struct peal_runtime_info info = info_from(text);
        CHECK_TEXT(info_from(text).device, info.device);
        picked |= strcmp(info.device, "mlx5_0") == 0 ? 1 : 2;
    }
    CHECK_EQ(picked, 3);
}

NIC_TEST(runtime, the_port_is_the_one_named_or_the_first_that_is_active)
{
    reopen_with(pair, AS_RUNTIME_DEFAULT, "port = auto");
    CHECK_EQ(qp_info_of(a).attr.port_num, 1);
    reopen_with(pair, AS_RUNTIME_DEFAULT, "port = 2");
    CHECK_EQ(qp_info_of(a).attr.port_num, 2);
    CHECK_DELIVERS(a);
}

MLX5_TEST(runtime, the_pollers_are_as_many_as_asked_and_where_asked)
{
    struct peal_poller_info poller = {.size = sizeof poller};
    const int cpu = sched_getcpu();
    char text[32];

    CHECK_EQ(info_from("ring_pollers = 1\n direct_pollers = 2").pollers, 3);
    CHECK_EQ(info_from("ring_pollers = 0\n direct_pollers = 2").pollers, 2);
    snprintf(text, sizeof text, "cpus = %d", cpu);

    struct peal_runtime *runtime = open_from(text);
    OK(peal_poller_info(runtime, 1, &poller));
    CHECK_EQ(poller.cpu, cpu);
    peal_close(runtime);
}

static uint64_t sleeps_of(struct peal_runtime *runtime)
{
    struct peal_poller_info poller = {.size = sizeof poller};

    OK(peal_poller_info(runtime, 1, &poller));
    return poller.sleeps;
}

MLX5_TEST(runtime, a_poller_sleeps_only_if_it_is_adaptive_and_has_spun_its_time)
{
    static const char *const sleepless[] = {"idle = spin", "spin = 1h", "spin = 9223372036854775807ns"};
    struct peal_runtime *runtime = open_from("spin = 1us");

    AWAIT(sleeps_of(runtime) > 0, (void)0);
    peal_close(runtime);
    for (size_t i = 0; i < COUNT_OF(sleepless); i++) {
        runtime = open_from(sleepless[i]);
        test_sleep(GLANCE_NS);
        CHECK_EQ(sleeps_of(runtime), 0);
        peal_close(runtime);
    }
}

NIC_TEST(runtime, the_limits_on_operations_channels_and_regions_are_those_set)
{
    struct peal_channel channel;
    struct peal_region region;
    void *address;

    pair_open(pair, DIRECT,
              PAIR_OPTIONS(.config = config_of("queue_depth = 16\n max_channels = 1\n max_regions = 1"),
                           .queue.channel_cap = 16));
    for (int i = 0; i < 16; i++)
        OK(peal_send_copy(a->queue, a->channel, "x", 1, 0, 0));
    CHECK_EQ(peal_send_copy(a->queue, a->channel, "x", 1, 0, 0), -EAGAIN);
    CHECK(peal_prepare(a->runtime, NULL, &channel) < 0 && strstr(peal_error(), "max_channels"));
    end_alloc(a, 8, 0);
    CHECK(peal_alloc(a->runtime, 8, 0, &address, &region) < 0 && strstr(peal_error(), "max_regions"));
}

NIC_TEST(runtime, the_close_timeout_bounds_the_wait_for_a_device_that_does_not_flush)
{
    reopen_with(pair, AS_RUNTIME_DEFAULT, "close_timeout = 1200ms");
    OK(nic->hold(qp_of(a), NIC_HOLD_WORK | NIC_HOLD_FLUSH));
    OK(peal_send_copy(a->queue, a->channel, "x", 1, 0, 0));
    peal_flush(a->queue);

    const int64_t start_ns = test_now_ns();
    OK(peal_disconnect(a->runtime, a->channel, 0));
    EXPECT(a, PEAL_SEND, -ECANCELED);
    CHECK(test_now_ns() - start_ns >= 1200 * PEAL_MILLISECOND);
}

MLX5_TEST(runtime, the_connect_timeout_bounds_the_wait_for_a_server_that_says_nothing)
{
    struct sockaddr_in bound = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    const int silent = socket(AF_INET, SOCK_STREAM, 0);
    struct peal_runtime *runtime = open_from("connect_timeout = 150ms");
    struct peal_channel channel;
    char address[32];

    CHECK_EQ(bind(silent, (struct sockaddr *)&bound, sizeof bound) | listen(silent, 1), 0);
    CHECK_EQ(getsockname(silent, (struct sockaddr *)&bound, &(socklen_t){sizeof bound}), 0);
    snprintf(address, sizeof address, "rdma://127.0.0.1:%u", ntohs(bound.sin_port));

    const int64_t start_ns = test_now_ns();
    CHECK_EQ(peal_connect(runtime, address, NULL, &channel), -ETIMEDOUT);
    CHECK(test_now_ns() - start_ns >= 150 * PEAL_MILLISECOND);
    CHECK(test_now_ns() - start_ns < 10 * PEAL_SECOND); /* the default */
    peal_close(runtime);
    close(silent);
}
