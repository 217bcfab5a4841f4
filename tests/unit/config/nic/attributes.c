/* Settings that become attributes of a queue pair, as the NIC sees them, and how two ends agree on them. */
#include "tests/unit/config/nic/effects.h"

#define ATTRIBUTE(field) offsetof(struct ibv_qp_attr, field), sizeof(((struct ibv_qp_attr *)0)->field)

/* clang-format off */
static const struct effect {
    const char *key;
    size_t offset, bytes;
    struct {
        const char *text;
        uint32_t attribute;
    } values[5]; /* the first is the runtime's, and channels override it with the others */
} effects[] = {
    {"gid_index",       ATTRIBUTE(ah_attr.grh.sgid_index),    {{"0", 0}, {"1", 1}}},
    {"gid_index",       ATTRIBUTE(ah_attr.grh.sgid_index),    {{"1", 1}, {"0", 0}}},
    {"path_mtu",        ATTRIBUTE(path_mtu),                  {{"512", IBV_MTU_512}, {"256", IBV_MTU_256},
                                                               {"1K", IBV_MTU_1024}}},
    {"retry_count",     ATTRIBUTE(retry_cnt),                 {{"3", 3}, {"0", 0}, {"7", 7}}},
    {"rnr_retry_count", ATTRIBUTE(rnr_retry),                 {{"2", 2}, {"0", 0}, {"7", 7}}},
    /* Code 0 would never time out. */
    {"ack_timeout",     ATTRIBUTE(timeout),                   {{"10ms", 12}, {"1us", 1}, {"16384ns", 2},
                                                               {"16385ns", 3}, {"8796.093022208s", 31}}},
    /* Code 0 is the longest wait. */
    {"min_rnr_timer",   ATTRIBUTE(min_rnr_timer),             {{"1ms", 14}, {"1us", 1}, {"30us", 3},
                                                               {"491.52ms", 31}, {"655.36ms", 0}}},
    {"read_depth",      ATTRIBUTE(max_rd_atomic),             {{"4", 4}, {"1", 1}, {"16", 16}}},
    {"responder_depth", ATTRIBUTE(max_dest_rd_atomic),        {{"4", 4}, {"1", 1}, {"16", 16}}},
    {"pkey_index",      ATTRIBUTE(pkey_index),                {{"1", 1}, {"0", 0}, {"2", 2}}},
    {"send_psn",        ATTRIBUTE(sq_psn),                    {{"77", 77}, {"0", 0}, {"0xffffff", 0xffffff}}},
    {"receive_psn",     ATTRIBUTE(rq_psn),                    {{"78", 78}, {"0", 0}, {"0xffffff", 0xffffff}}},
    {"service_level",   ATTRIBUTE(ah_attr.sl),                {{"3", 3}, {"0", 0}, {"15", 15}}},
    {"traffic_class",   ATTRIBUTE(ah_attr.grh.traffic_class), {{"104", 104}, {"0", 0}, {"255", 255}}},
};
/* clang-format on */

static const char *line_of(const struct effect *effect, size_t index)
{
    static char context[128];
    const int prefix = snprintf(context, sizeof context, "%s, ", peal_provider_name(test_provider()));

    snprintf(context + prefix, sizeof context - prefix, "%s = %s", effect->key, effect->values[index].text);
    check_context = context;
    return context + prefix;
}

static void check_both_ends(struct end *end, const struct effect *effect, size_t index)
{
    for (int side = 0; side < 2; side++, end = end->peer) {
        const struct ibv_qp_attr attr = qp_info_of(end).attr;
        const uint8_t *field = (const uint8_t *)&attr + effect->offset;
        uint16_t half;
        uint32_t word;

        memcpy(&half, field, sizeof half);
        memcpy(&word, field, sizeof word);
        CHECK_EQ(effect->bytes == 1   ? *field
                 : effect->bytes == 2 ? half
                                      : word,
                 effect->values[index].attribute);
    }
    CHECK_DELIVERS(end);
    CHECK_DELIVERS(end->peer);
}

NIC_TEST(attributes, each_reaches_both_queue_pairs_as_a_default_and_as_an_override)
{
    for (const struct effect *effect = effects; effect < effects + COUNT_OF(effects); effect++) {
        reopen_with(pair, AS_RUNTIME_DEFAULT, line_of(effect, 0));
        check_both_ends(a, effect, 0);
        for (size_t i = 1; i < COUNT_OF(effect->values) && effect->values[i].text; i++) {
            struct pair_options options = pair_options_of(AS_CHANNEL_OVERRIDE, line_of(effect, i));
            struct end near, far;

            options.listened = i % 2;
            pair_add_channel(pair, &options, &near, &far);
            check_both_ends(&near, effect, i);
        }
    }
}

NIC_TEST(attributes, the_defaults_follow_the_device_and_retries_after_a_loss_end)
{
    uint32_t psns[4];

    CONFIGURE(mtu_bytes, 2048);
    CONFIGURE(max_qp_rd_atom, 8);
    CONFIGURE(max_qp_init_rd_atom, 8);
    for (size_t i = 0; i < COUNT_OF(psns); i++) {
        pair_reopen(pair, DIRECT, NULL);

        const struct ibv_qp_attr attr = qp_info_of(a).attr;
        CHECK_EQ(attr.path_mtu, IBV_MTU_2048);
        CHECK_EQ(attr.max_rd_atomic, 8);
        CHECK_EQ(attr.max_dest_rd_atomic, 8);
        CHECK_EQ(attr.retry_cnt, 6);
        CHECK_EQ(attr.rnr_retry, 7);
        CHECK_EQ(attr.timeout, 18);
        CHECK_EQ(attr.min_rnr_timer, 12);
        CHECK_EQ(attr.pkey_index | attr.ah_attr.sl | attr.ah_attr.grh.traffic_class, 0);
        psns[i] = attr.sq_psn;
    }
    CHECK(psns[0] != psns[1] || psns[2] != psns[3]);
}

NIC_TEST(attributes, by_default_seven_ack_timeouts_fit_peer_timeout_within_bounds)
{
    static const struct {
        int64_t peer_timeout_ns;
        uint8_t code;
    } cases[] = {{100 * PEAL_MILLISECOND, 14},
                 {(INT64_C(7 * 4096) << 17) - 1, 16},
                 {INT64_C(7 * 4096) << 17, 17},
                 {INT64_MAX, 20}};

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        pair_reopen(pair, DIRECT, PAIR_OPTIONS(.config.peer_timeout_ns = cases[i].peer_timeout_ns));
        CHECK_EQ(qp_info_of(a).attr.timeout, cases[i].code);
    }
}

NIC_TEST(attributes, a_traffic_class_set_at_one_end_reaches_both_and_two_channels_may_differ)
{
    pair_open(pair, DIRECT, NULL);
    for (int listened = 0; listened < 2; listened++) {
        struct end near[2], far[2];

        pair_add_channel(
            pair,
            PAIR_OPTIONS(.a.transport = {.traffic_class = 104, .service_level = 3}, .listened = listened),
            &near[0], &far[0]);
        pair_add_channel(pair, PAIR_OPTIONS(.b.transport.traffic_class = 32, .listened = listened), &near[1],
                         &far[1]);
        for (size_t i = 0; i < COUNT_OF(near); i++) {
            CHECK_EQ(qp_info_of(&near[i]).attr.ah_attr.grh.traffic_class, i ? 32 : 104);
            CHECK_EQ(qp_info_of(&far[i]).attr.ah_attr.grh.traffic_class, i ? 32 : 104);
            CHECK_EQ(qp_info_of(&far[i]).attr.ah_attr.sl, i ? 0 : 3);
            CHECK_DELIVERS(&near[i]);
        }
    }
    CHECK_EQ(qp_info_of(a).attr.ah_attr.grh.traffic_class, 0);
}

NIC_TEST(attributes, an_ends_own_traffic_class_outranks_its_peers_even_if_it_is_zero)
{
    pair_open(pair, DIRECT,
              PAIR_OPTIONS(.a.transport.traffic_class = 104, .b.transport.traffic_class = PEAL_ZERO));
    CHECK_EQ(qp_info_of(a).attr.ah_attr.grh.traffic_class, 104);
    CHECK_EQ(qp_info_of(b).attr.ah_attr.grh.traffic_class, 0);
}

NIC_TEST(attributes, the_smaller_mtu_and_one_ends_packet_numbers_serve_both_ends)
{
    pair_open(pair, DIRECT, PAIR_OPTIONS(.a.transport = {.path_mtu = 512, .send_psn = 5, .receive_psn = 9}));
    CHECK_EQ(qp_info_of(b).attr.path_mtu, IBV_MTU_512);
    CHECK_EQ(end_info(b).mtu, 512);
    CHECK_EQ(qp_info_of(b).attr.rq_psn, 5);
    CHECK_EQ(qp_info_of(b).attr.sq_psn, 9);
    CHECK_DELIVERS(a);
    CHECK_DELIVERS(b);
}

NIC_TEST(attributes, packet_numbers_that_contradict_the_peers_are_refused_at_the_handshake)
{
    uint8_t endpoint[PEAL_ENDPOINT_MAX];

    pair_open(pair, DIRECT,
              PAIR_OPTIONS(.a.transport.receive_psn = 9, .b.transport.send_psn = 8, .prepared = true));

    const size_t length = OK(peal_endpoint(b->runtime, b->channel, endpoint, sizeof endpoint));
    CHECK_REFUSED(peal_handshake(a->runtime, a->channel, endpoint, length), EINVAL, "psn");
}

static void check_queued_reads_finish(struct end *end)
{
    enum {
        READS = 100,
        BYTES = 64,
    };
    const struct memory local = end_alloc(end, READS * BYTES, 0);
    const struct memory far = end_alloc(end->peer, READS * BYTES, PEAL_REMOTE_READ);
    const struct peal_remote remote = end_import(end, far);

    pattern_fill(far.bytes, far.length, 3);
    for (size_t i = 0; i < READS; i++)
        OK(peal_read(end->queue, remote, i * BYTES, slice(local, i * BYTES, BYTES), i, 0));
    for (size_t i = 0; i < READS; i++)
        CHECK_EQ(EXPECT(end, PEAL_READ, 0).tag, i);
    CHECK_PATTERN(local.bytes, local.length, 3);
}

static void check_read_depth(struct end *end, uint32_t depth)
{
    CHECK_EQ(end_info(end).read_depth, depth);
    CHECK_EQ(qp_info_of(end).attr.max_rd_atomic, depth);
    CHECK(qp_info_of(end->peer).attr.max_dest_rd_atomic >= depth);
    check_queued_reads_finish(end);
}

NIC_TEST(attributes, each_direction_reads_as_deep_as_the_lower_of_its_two_limits)
{
    static const struct {
        uint32_t issued, served, outward, inward;
    } cases[] = {{4, 4, 4, 4}, {16, 4, 4, 16}, {4, 16, 16, 4}};

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        pair_reopen(
            pair, DIRECT,
            PAIR_OPTIONS(.b.transport = {.read_depth = cases[i].issued, .responder_depth = cases[i].served}));
        check_read_depth(a, cases[i].outward);
        check_read_depth(b, cases[i].inward);
    }
}

NIC_TEST(attributes, a_device_that_serves_fewer_reads_than_it_issues_sets_the_depth)
{
    CONFIGURE(max_qp_init_rd_atom, 16);
    CONFIGURE(max_qp_rd_atom, 4);
    pair_open(pair, DIRECT, NULL);
    check_read_depth(a, 4);
    check_read_depth(b, 4);
}
