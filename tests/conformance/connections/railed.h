/* What the tests of rails share: two runtimes on the software NIC's two devices, and checked traffic. */
#pragma once

#include "tests/conformance/listening.h"
#include "tests/lab/nic/nic.h"
#include "tests/support/secret.h"

enum {
    LONG_BYTES = 1 << 20,
    QPS_MAX = 16,
    BOTH_RAILS = PEAL_DOMAIN_BIT(1) | PEAL_DOMAIN_BIT(2),
    RIGHTS = PEAL_REMOTE_READ | PEAL_REMOTE_WRITE | PEAL_REMOTE_ATOMIC,
};

#define NEEDS_TWO_DEVICES() NEEDS(has_two_devices(), "it needs the software NIC, with two devices")
#define IMPATIENT .transport.ack_timeout_ns = (5 * PEAL_MILLISECOND)

/* Two runtimes, of which `a` has dialed `b`. */
struct link {
    struct end a, b;
    struct peal_listener *listener;
    char address[128];
    struct memory local, target;
    struct peal_remote remote;
};

static inline struct nic_settings nic_settings(void)
{
    struct nic_settings settings;

    nic_control()->get_settings(&settings);
    return settings;
}

static inline bool has_two_devices(void)
{
    return test_on_nic() && nic_control() && nic_settings().devices == 2;
}

static inline void set_link(uint32_t device, bool is_up)
{
    struct nic_settings settings = nic_settings();

    settings.down_ports[device] = !is_up;
    OK(nic_control()->set_settings(&settings));
}

static inline void set_speeds(uint32_t first_gbps, uint32_t second_gbps)
{
    struct nic_settings settings = nic_settings();

    settings.speed_gbps[0] = first_gbps;
    settings.speed_gbps[1] = second_gbps;
    OK(nic_control()->set_settings(&settings));
}

static inline struct end end_with_rails(struct peal_config config, const char *devices)
{
    struct end end = {.poller = config.direct_pollers};

    config = test_config(config);
    config.device = devices;
    config.transport.rails = 2;
    OK(peal_open(&config, &end.runtime));
    OK(peal_queue_open(end.runtime, NULL, &end.queue));
    return end;
}

static inline void await_rails(struct link *link, uint32_t rails)
{
    AWAIT(end_info(&link->a).rails == rails && end_info(&link->b).rails == rails &&
              end_info(&link->a).state == PEAL_CHANNEL_CONNECTED,
          end_step(&link->a));
}

static inline void link_listen(struct link *link, const char *address)
{
    OK(peal_listen(link->b.runtime, address, PEAL_CHANNEL_OPTIONS(.queue = link->b.queue), &link->listener));
    snprintf(link->address, sizeof link->address, "%s", peal_listener_address(link->listener));
}

static inline void link_open(struct link *link, const struct variant *variant, struct peal_config config)
{
    config.idle = variant && variant->spin ? PEAL_IDLE_SPIN : PEAL_IDLE_ADAPTIVE;
    config.direct_pollers = variant && variant->direct;
    *link = (struct link){.a = end_with_rails(config, "mlx5_0,mlx5_1"),
                          .b = end_with_rails(config, "mlx5_0,mlx5_1")};
    link->a.peer = &link->b;
    link->b.peer = &link->a;
    link_listen(link, own_address());
    connect_through(&link->a, &link->b, link->listener);
    link->local = end_alloc(&link->a, LONG_BYTES, 0);
    link->target = end_alloc(&link->b, LONG_BYTES, RIGHTS);
    link->remote = end_import(&link->a, link->target);
}

#define LINK_OPEN(link, variant, ...) link_open((link), (variant), (struct peal_config){__VA_ARGS__})

static inline void link_close(struct link *link)
{
    struct nic_counters left;

    peal_close(link->a.runtime);
    peal_close(link->b.runtime);
    OK(nic_control()->counters(NIC_ALL, &left));
    CHECK_EQ(left.live_qps + left.live_mrs, 0);
}

static inline int64_t write_all(struct link *link, uint64_t seed)
{
    const struct peal_slice slice = whole(link->local);

    pattern_fill(link->local.bytes, LONG_BYTES, seed);
    return OK(peal_write(link->a.queue, link->remote, 0, slice, 0, 0));
}

static inline int64_t read_all(struct link *link)
{
    const struct peal_slice slice = whole(link->local);

    memset(link->local.bytes, 0, LONG_BYTES);
    return OK(peal_read(link->a.queue, link->remote, 0, slice, 0, 0));
}

/* A long write, a message that announces it, an answer, and a long read. */
static inline void check_traffic(struct link *link, uint64_t seed)
{
    const int64_t write = write_all(link, seed);

    OK(send_number(&link->a, seed, PEAL_QUIET));
    for (struct end *end = &link->b;; end = &link->a) {
        const struct peal_completion message = next_but_outages(end);
        CHECK_EQ(number_at(message.data), seed);
        OK(peal_release(end->queue, &message));
        if (end == &link->a)
            break;
        CHECK_PATTERN(link->target.bytes, LONG_BYTES, seed);
        DONE(&link->a, write);
        OK(send_number(end, seed, PEAL_QUIET));
        peal_flush(end->queue);
    }
    DONE(&link->a, read_all(link));
    CHECK_PATTERN(link->local.bytes, LONG_BYTES, seed);
}

/* The lanes are the QPs that can take no message. Gives those on a device, of which the dialer's is first. */
static inline size_t find_lanes(uint32_t device, uint32_t lanes[QPS_MAX])
{
    uint32_t numbers[QPS_MAX];
    const size_t count = nic_control()->list_qps(numbers, QPS_MAX);
    size_t found = 0;

    CHECK(count <= QPS_MAX);
    for (size_t i = 0; i < count; i++) {
        struct nic_qp_info info;
        if (nic_control()->describe_qp(numbers[i], &info) == 0 && info.device == device &&
            info.attr.cap.max_recv_wr == 1)
            lanes[found++] = numbers[i];
    }
    return found;
}

static inline uint32_t dialers_lane(uint32_t device)
{
    uint32_t lanes[QPS_MAX] = {0};

    CHECK_EQ(find_lanes(device, lanes), 2);
    return lanes[0];
}

static inline struct nic_counters counters_of(uint32_t qp)
{
    struct nic_counters counters;

    OK(nic_control()->counters(qp, &counters));
    return counters;
}

/* Each share is one work request, and the longest that its QP has had. */
static inline void check_shares(uint32_t least_percent, uint32_t most_percent)
{
    const uint64_t first = counters_of(dialers_lane(0)).largest_message;

    CHECK_EQ(first + counters_of(dialers_lane(1)).largest_message, LONG_BYTES);
    CHECK(first * 100 >= (uint64_t)least_percent * LONG_BYTES &&
          first * 100 <= (uint64_t)most_percent * LONG_BYTES);
}
