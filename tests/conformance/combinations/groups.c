/* A group whose channel options ask for DC, in runtimes that otherwise use RC. Each rank is a thread. */
#include "tests/conformance/common.h"
#include "tests/lab/nic/nic.h"
#include "tests/support/secret.h"

struct rank {
    struct end end;
    uint32_t number;
    struct peal_group *group;
};

static int gather(const void *mine, void *all, size_t length, int64_t timeout_ns, void *context)
{
    static uint8_t cards[2 * 512];
    static atomic_uint arrivals;
    const struct rank *rank = context;

    (void)timeout_ns;
    CHECK(2 * length <= sizeof cards);
    memcpy(cards + rank->number * length, mine, length);
    arrivals++;
    AWAIT(arrivals % 2 == 0, continue);
    memcpy(all, cards, 2 * length);
    return 0;
}

static void join(void *argument)
{
    struct rank *rank = argument;
    const struct peal_channel_options *channel =
        PEAL_CHANNEL_OPTIONS(.queue = rank->end.queue, .transport.qp_type = PEAL_QP_DC);

    OK(peal_group_open(rank->end.runtime,
                       PEAL_GROUP_OPTIONS(.rank = rank->number, .ranks = 2, .allgather = gather,
                                          .context = rank, .address = "127.0.0.1:0", .channel = channel,
                                          .timeout_ns = PATIENCE_NS),
                       &rank->group));
    OK(peal_group_barrier(rank->group, NULL, 0, PATIENCE_NS));
}

static struct rank rank_open(uint32_t number)
{
    return (struct rank){END(.secret_file = secret_file_with(SECRET), .pool_buffers = 64), number, NULL};
}

Test(groups, dc_in_the_channel_options_leaves_no_rc_qp_and_rc_channels_work_beside_it)
{
    struct rank first = rank_open(0), second = rank_open(1);
    struct end *a = &first.end, *b = &second.end;
    struct worker worker;
    uint32_t qps[16];

    worker_start(&worker, join, &second);
    join(&first);
    worker_join(&worker, NULL);

    const size_t count = nic_control()->list_qps(qps, COUNT_OF(qps));
    CHECK(count > 0 && count <= COUNT_OF(qps));
    for (size_t i = 0; i < count; i++) {
        struct nic_qp_info info;
        OK(nic_control()->describe_qp(qps[i], &info));
        CHECK(info.is_dci || info.is_dct);
    }

    a->peer = b;
    b->peer = a;
    a->channel = EXPECT(a, PEAL_ACCEPTED, 0).channel;
    b->channel = EXPECT(b, PEAL_CONNECTED, 0).channel;
    struct pair pair = {.a = *a, .b = *b};
    struct end near, far;
    pair_add_channel(&pair, NULL, &near, &far);
    CHECK_DELIVERS(a);
    CHECK_DELIVERS(&near);
    CHECK_DELIVERS(b);
    pair_close(&pair);
}
