/* Masked atomics as mlx5 work requests, and the capabilities that govern them. */
#include "tests/support/masked.h"

#include <endian.h>
#include <string.h>

#include "tests/unit/support/lab.h"

enum {
    BLOCK_BYTES = 64,
    OPERANDS_OFFSET = 32, /* behind the control and the remote address segments */
    EVERY_OPERATION = NIC_COMPARE_SWAP | NIC_FETCH_ADD | NIC_MASKED_COMPARE_SWAP | NIC_MASKED_FETCH_ADD,
};

/* It is set in each word of a fetch-add's boundary, so that no carry can leave one. */
#define TOP_BIT (UINT64_C(1) << 63)

static const struct peal_masked numbered = {.operand = {0x10, 0x11, 0x12, 0x13},
                                            .expected = {0x20, 0x21, 0x22, 0x23},
                                            .mask = {0x30, 0x31, 0x32, 0x33},
                                            .compare_mask = {0x40, 0x41, 0x42, 0x43}};

static uint64_t word_of(const struct nic_wqe *wqe, size_t offset)
{
    uint64_t word;

    memcpy(&word, wqe->bytes + offset, sizeof word);
    return be64toh(word);
}

MLX5_TEST(masked, their_work_requests_have_the_documented_layout)
{
    static const struct {
        uint32_t kind, size, modifier, opcode, bytes;
        uint64_t first_words[4];
    } shapes[] = {
        {PEAL_MASKED_FETCH_ADD, 8, 0x09, 0x15, 64, {0x10, TOP_BIT | 0x30}},
        {PEAL_MASKED_FETCH_ADD, 16, 0x0a, 0x15, 80, {0x10, TOP_BIT | 0x30}},
        {PEAL_MASKED_FETCH_ADD, 32, 0x0b, 0x15, 112, {0x10, TOP_BIT | 0x30}},
        {PEAL_MASKED_COMPARE_SWAP, 8, 0x09, 0x14, 80, {0x10, 0x20, 0x30, 0x40}},
        {PEAL_MASKED_COMPARE_SWAP, 16, 0x0a, 0x14, 112, {0x10, 0x20, 0x30, 0x40}},
        {PEAL_MASKED_COMPARE_SWAP, 32, 0x0b, 0x14, 176, {0x10, 0x20, 0x30, 0x40}},
    };

    pair_open(pair, DIRECT, PAIR_OPTIONS(.no_events = true));
    const struct memory target = end_alloc(b, 32, PEAL_REMOTE_ATOMIC);
    const struct peal_remote remote = end_import(a, target);
    end_settle(a);
    CONFIGURE(record_wqes, true);
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        const size_t size = shapes[i].size;
        const struct peal_op op = {
            .kind = shapes[i].kind, .remote = remote, .masked = &numbered, .length = size};
        struct nic_wqe wqe;

        DONE(a, peal_submit(a->queue, &op, 1, NULL));
        CHECK(nic->take_wqe(qp_of(a), &wqe));
        CHECK_EQ(wqe.bytes[0], shapes[i].modifier);
        CHECK_EQ(wqe.bytes[3], shapes[i].opcode);
        CHECK_EQ(wqe.length, shapes[i].bytes);
        CHECK_EQ(word_of(&wqe, 16), mr_info_of(b, target.region).address);
        for (size_t at = 0; OPERANDS_OFFSET + at < wqe.length - 16; at += 8)
            CHECK_EQ(word_of(&wqe, OPERANDS_OFFSET + at), shapes[i].first_words[at / size] + at % size / 8);
        CHECK_EQ(word_of(&wqe, wqe.length - 16) >> 32, size);
    }
}

/* A lone request goes by BlueFlame, whose copy has to wrap too. */
MLX5_TEST(masked, they_wrap_at_the_rings_end_alone_and_in_full_queues)
{
    trap_doorbells();
    /* With no room asked for slices or inline data, only these requests make the ring as large as it is. */
    pair_open(pair, DIRECT,
              PAIR_OPTIONS(.a = {.send_depth = 4, .transport = {.send_sge = 1, .inline_size = PEAL_ZERO}}));
    const struct memory target = end_alloc(b, 32, PEAL_REMOTE_ATOMIC);
    const struct peal_remote remote = end_import(a, target);
    const size_t ring_blocks = inside_mlx5(a->queue, a->channel).send_ring_bytes / BLOCK_BYTES;
    size_t total = 0;

    for (size_t size = 8; size <= 32; size *= 2) {
        for (size_t i = 0; i < 10 * ring_blocks; i++, total++)
            CHECK_MASKED(a, remote, 0, target.bytes, size, 1);
        CHECK_MASKED(a, remote, 0, target.bytes, size, 200);
        total += 200;
    }
    CHECK_EQ(nic_counters_of(qp_of(a)).masked_atomics, total);
}

MLX5_TEST(masked, no_carry_leaves_a_word_whichever_way_the_device_would_take_it)
{
    pair_open(pair, DIRECT, NULL);
    const struct memory target = end_alloc(b, 32, PEAL_REMOTE_ATOMIC);
    const struct peal_remote remote = end_import(a, target);

    for (int backwards = 0; backwards < 2; backwards++) {
        CONFIGURE(carry_to_previous_word, backwards);
        CHECK_MASKED(a, remote, 0, target.bytes, 16, 100);
        CHECK_MASKED(a, remote, 0, target.bytes, 32, 100);
    }
}

static void check_sizes(struct end *end, uint32_t sizes)
{
    const struct memory target = end_alloc(end->peer, 32, PEAL_REMOTE_ATOMIC);
    const struct peal_remote remote = end_import(end, target);

    CHECK_EQ(end_info(end).masked_atomic_sizes, sizes);
    for (size_t size = 8; size <= 32; size *= 2) {
        if (sizes & size)
            CHECK_MASKED(end, remote, 0, target.bytes, size, 10);
        else
            CHECK_REFUSED(peal_masked_fetch_add(end->queue, remote, 0, &numbered, size, 0, 0), EOPNOTSUPP,
                          "no masked atomics of");
    }
    DONE(end, peal_fetch_add(end->queue, remote, 0, 1, 0, 0));
}

MLX5_TEST(masked, each_size_is_there_only_as_the_devices_capabilities_say)
{
    for (uint32_t sizes = 8; sizes <= 8 + 16 + 32; sizes = 2 * sizes + 8) {
        CONFIGURE(atomic_sizes, sizes);
        pair_reopen(pair, DIRECT, NULL);
        check_sizes(a, sizes);
    }
    CONFIGURE(atomic_operations, EVERY_OPERATION & ~NIC_MASKED_FETCH_ADD);
    pair_reopen(pair, DIRECT, NULL);
    check_sizes(a, 0);

    CONFIGURE(atomic_operations, EVERY_OPERATION);
    CONFIGURE(devx, false);
    pair_reopen(pair, DIRECT, NULL);
    check_sizes(a, 0);
}

/* The second domain stands for a peer on the verbs provider, whose device has fewer sizes. */
MLX5_TEST(masked, the_peers_device_must_serve_the_size_whatever_its_provider)
{
    struct end near;
    struct end far;

    pair_open(pair, DIRECT, NULL);
    CONFIGURE(atomic_sizes, 8 + 16);
    const uint32_t domain =
        OK(peal_domain_open(b->runtime, PEAL_DOMAIN_OPTIONS(.provider = PEAL_PROVIDER_VERBS)));
    near = *a;
    far = *b;
    OK(peal_prepare(a->runtime, NULL, &near.channel));
    OK(peal_prepare(b->runtime, PEAL_CHANNEL_OPTIONS(.domain = domain), &far.channel));
    end_handshake(&near, &far);

    const struct memory target =
        end_open_region(b, PEAL_REGION_OPTIONS(.flags = PEAL_REMOTE_ATOMIC,
                                               .domains = PEAL_DOMAIN_BIT(domain), .allocate = 32));
    CHECK_EQ(end_info(&near).masked_atomic_sizes, 8 + 16);
    CHECK_EQ(end_info(&far).masked_atomic_sizes, 0);
    CHECK_MASKED(&near, end_import(&near, target), 0, target.bytes, 16, 10);
}
