/* What DC cannot do, and where it cannot be had, is refused by name. */
#include "tests/unit/dc/common.h"

#define WITH_DC(...) PEAL_CHANNEL_OPTIONS(.transport.qp_type = PEAL_QP_DC, __VA_ARGS__)

static bool can_dc(enum peal_provider provider)
{
    struct peal_capabilities can = {.size = sizeof can};

    OK(peal_capabilities("mlx5_0", provider, &can));
    return can.flags & PEAL_CAN_DC;
}

MLX5_TEST(refusals, it_needs_the_mlx5_provider_and_a_device_that_has_it)
{
    struct peal_runtime *runtime;
    struct peal_channel channel;

    CHECK(can_dc(PEAL_PROVIDER_MLX5) && !can_dc(PEAL_PROVIDER_VERBS));
    CHECK_REFUSED(peal_open(PEAL_CONFIG(.provider = PEAL_PROVIDER_VERBS, DC), &runtime), EOPNOTSUPP,
                  "qp_type dc needs the mlx5 provider");
    CONFIGURE(dc, false);
    CHECK(!can_dc(PEAL_PROVIDER_MLX5));
    CHECK_REFUSED(peal_open(PEAL_CONFIG(DC), &runtime), EOPNOTSUPP, "mlx5_0 has no DC");
    pair_open(pair, RING, NULL);
    CHECK_REFUSED(peal_prepare(a->runtime, WITH_DC(), &channel), EOPNOTSUPP, "mlx5_0 has no DC");
    CHECK_REFUSED(peal_connect(a->runtime, "tcp://127.0.0.1:1", WITH_DC(), &channel), EOPNOTSUPP,
                  "qp_type dc needs the mlx5 provider");
}

MLX5_TEST(refusals, both_ends_must_have_it)
{
    struct peal_listener *listener;

    pair_open(pair, RING,
              PAIR_OPTIONS(.config = {SMALL_DC}, .b.transport.qp_type = PEAL_QP_RC, .prepared = true));
    CHECK_REFUSED(handshake_with(a, endpoint_of(b)), EINVAL, "qp_type");
    CHECK_REFUSED(handshake_with(b, endpoint_of(a)), EINVAL, "qp_type");
    for (enum peal_qp_type type = PEAL_QP_RC; type <= PEAL_QP_DC; type++) {
        OK(peal_listen(b->runtime, "rdma://127.0.0.1:0",
                       PEAL_CHANNEL_OPTIONS(.queue = b->queue, .transport.qp_type = type), &listener));
        CHECK_REFUSED(peal_connect(a->runtime, peal_listener_address(listener),
                                   PEAL_CHANNEL_OPTIONS(.transport.qp_type = PEAL_QP_RC + PEAL_QP_DC - type),
                                   &a->channel),
                      ECONNREFUSED, "qp_type");
        peal_listener_close(listener);
    }
}

/* Release 0.1 refuses any fabric but its three, which it reads from the word behind the runtime's id. */
MLX5_TEST(refusals, its_endpoint_is_on_no_fabric_that_an_older_release_knows)
{
    uint8_t bytes[PEAL_ENDPOINT_MAX];
    uint32_t fabric;

    pair_open(pair, RING, PAIR_OPTIONS(.config = {SMALL_DC}, .prepared = true));
    const size_t length = OK(peal_endpoint(a->runtime, a->channel, bytes, sizeof bytes));
    const struct runtime_id id = endpoint_of(a).runtime;
    const uint64_t last_word = htobe64(id.words[1]);
    const uint8_t *place = memmem(bytes, length, &last_word, sizeof last_word);
    CHECK(place);
    memcpy(&fabric, place + sizeof last_word, sizeof fabric);
    CHECK_EQ(be32toh(fabric), 0x100 | FABRIC_ROCE);
}

MLX5_TEST(refusals, it_has_no_plain_peer_rdma_cm_or_window)
{
    struct peal_verbs_endpoint plain = {.size = sizeof plain, .qp_number = 1};
    struct peal_listener *listener;
    struct peal_channel channel;
    struct peal_window window;

    pair_open(pair, RING, PAIR_OPTIONS(.config = {SMALL_DC}, .prepared = true));
    CHECK_REFUSED(peal_endpoint_verbs(a->runtime, a->channel, &plain), EINVAL, "qp_type dc");
    plain.qp_number = 1;
    CHECK_REFUSED(peal_handshake_verbs(a->runtime, a->channel, &plain), EINVAL, "qp_type dc");
    CHECK_REFUSED(peal_prepare(a->runtime, WITH_DC(.flags = PEAL_PLAIN_PEER), &channel), EOPNOTSUPP,
                  "qp_type dc");
    CHECK_REFUSED(peal_listen(a->runtime, "cm://127.0.0.1:0", NULL, &listener), EOPNOTSUPP, "qp_type dc");
    CHECK_REFUSED(peal_connect(a->runtime, "cm://127.0.0.1:1", NULL, &channel), EOPNOTSUPP, "qp_type dc");
    end_handshake(a, b);
    CHECK_REFUSED(peal_window_alloc(a->runtime, a->channel, &window, 1), EOPNOTSUPP, "qp_type dc");

    const struct peal_op invalidate = {PEAL_SEND, PEAL_INVALIDATE, .channel = a->channel, .immediate = 1};
    CHECK_REFUSED(peal_submit(a->queue, &invalidate, 1, NULL), EOPNOTSUPP, "qp_type");
    CHECK_DELIVERS(a);
}

MLX5_TEST(refusals, a_receive_must_be_in_the_cpus_reach_and_a_send_must_fit_the_pool)
{
    struct peal_region region;
    uint8_t byte;

    pair_open(pair, RING, PAIR_OPTIONS(.config = {SMALL_DC}, .no_events = true));
    OK(peal_register(b->runtime, NULL, 0, PEAL_IMPLICIT, &region));
    CHECK_REFUSED(peal_receive(b->queue, b->channel, peal_slice_of(region, (uintptr_t)&byte, 1), 0, 0), EXDEV,
                  "the CPU fills a receive");
    CHECK_REFUSED(peal_send(a->queue, a->channel, whole(end_alloc(a, 257, 0)), 0, 0), EMSGSIZE,
                  "receive_size");

    struct peal_runtime *tiny = RUNTIME(DC, .receive_size = 3);
    CHECK_REFUSED(peal_prepare(tiny, NULL, &(struct peal_channel){0}), EINVAL,
                  "receive_size must be at least 4");
    peal_close(tiny);
}

MLX5_TEST(refusals, settings_that_a_pollers_channels_share_must_agree)
{
    static const struct {
        const char *key;
        struct peal_transport transport;
    } others[] = {
        {"gid_index", {.gid_index = PEAL_ZERO}},
        {"path_mtu", {.path_mtu = 512}},
        {"retry_count", {.retry_count = 1}},
        {"rnr_retry_count", {.rnr_retry_count = 1}},
        {"read_depth", {.read_depth = 1}},
        {"pkey_index", {.pkey_index = 1}},
        {"service_level", {.service_level = 1}},
        {"traffic_class", {.traffic_class = 4}},
        {"ack_timeout", {.ack_timeout_ns = PEAL_SECOND}},
        {"min_rnr_timer", {.min_rnr_timer_ns = PEAL_MILLISECOND}},
        {"access", {.access = PEAL_REMOTE_READ | PEAL_REMOTE_WRITE}},
        {"access", {.access = PEAL_REMOTE_WRITE | PEAL_REMOTE_ATOMIC}},
        {"access", {.access = PEAL_REMOTE_READ | PEAL_REMOTE_ATOMIC}},
        {"send_psn", {.send_psn = 1}},
        {"receive_psn", {.receive_psn = 1}},
        {"responder_depth", {.responder_depth = 1}},
    };
    struct peal_channel channel;

    pair_open(pair, RING, PAIR_OPTIONS(.config = {SMALL_DC}));
    for (size_t i = 0; i < COUNT_OF(others); i++)
        CHECK_REFUSED(
            peal_prepare(a->runtime, PEAL_CHANNEL_OPTIONS(.transport = others[i].transport), &channel),
            EINVAL, others[i].key);
    CHECK_DELIVERS(a);

    pair_reopen(pair, RING,
                PAIR_OPTIONS(.config = {SMALL_DC}, .a.transport.path_mtu = 1024, .prepared = true));
    CHECK_REFUSED(handshake_with(a, endpoint_of(b)), EINVAL, "set path_mtu at both");
}

MLX5_TEST(refusals, the_first_channels_settings_reach_the_device)
{
    struct nic_qp_info target, initiator;
    uint32_t numbers[4];

    CONFIGURE(dc_atomic_sizes, 8 | 16);
    pair_open(
        pair, RING,
        PAIR_OPTIONS(.config = {SMALL_DC, .transport.path_mtu = 512, .transport.retry_count = 3,
                                .transport.rnr_retry_count = 5, .transport.read_depth = 2,
                                .transport.traffic_class = 104, .transport.ack_timeout_ns = 4096 << 10}));
    CHECK_EQ(nic->list_qps(numbers, COUNT_OF(numbers)), COUNT_OF(numbers));
    CHECK_EQ(nic->describe_qp(numbers[0], &target) | nic->describe_qp(numbers[1], &initiator), 0);
    CHECK(target.is_dct && target.attr.path_mtu == IBV_MTU_512 &&
          target.attr.ah_attr.grh.traffic_class == 104);
    CHECK(initiator.is_dci && initiator.attr.path_mtu == IBV_MTU_512 && initiator.attr.timeout == 10);
    CHECK(initiator.attr.retry_cnt == 3 && initiator.attr.rnr_retry == 5 &&
          initiator.attr.max_rd_atomic == 2);
    CHECK_EQ(end_info(a).masked_atomic_sizes, 8 | 16);
    CHECK_DELIVERS(a);
}
