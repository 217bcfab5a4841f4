/* A work request is written when its operation is submitted: where that cannot be done, and where it is
 * undone. */
#include <endian.h>
#include <string.h>

#include "tests/unit/support/lab.h"

enum {
    CHANNELS = 12,
    WRITES = 40, /* on each */
};

static struct {
    struct end near[CHANNELS], far[CHANNELS];
    struct memory targets[CHANNELS];
    struct peal_remote remotes[CHANNELS];
} many;

static void open_many(struct pair *pair)
{
    pair_open(pair, DIRECT, NULL);
    for (int i = 0; i < CHANNELS; i++) {
        pair_add_channel(pair, NULL, &many.near[i], &many.far[i]);
        many.targets[i] = end_alloc(&many.far[i], WRITES * sizeof(uint64_t), REMOTE_ALL);
        many.remotes[i] = end_import(&many.near[i], many.targets[i]);
    }
    end_settle(&pair->a);
    CHECK((CHANNELS - 1) * WRITES > 2 * inside_unposted_wrs());
}

static void write_word(int channel, uint64_t index)
{
    const uint64_t word = (uint64_t)(channel + 1) << 32 | index;

    OK(peal_write_copy(many.near->queue, many.remotes[channel], index * sizeof word, &word, sizeof word, 0,
                       PEAL_QUIET));
}

/* The poller makes no pass, so only the flush can have posted them. */
static void check_one_flush_posts_all(void)
{
    peal_flush(many.near->queue);
    nic->settle();
    for (int i = 0; i < CHANNELS; i++) {
        const uint64_t *words = (const void *)many.targets[i].bytes;
        for (uint64_t index = 0; index < WRITES; index++)
            CHECK_EQ(words[index], (uint64_t)(i + 1) << 32 | index);
        memset(many.targets[i].bytes, 0, many.targets[i].length);
    }
    end_settle(many.near);
}

NIC_TEST(posting, one_flush_posts_more_requests_than_can_be_written_ahead_over_many_channels)
{
    open_many(pair);
    for (int i = 0; i < CHANNELS * WRITES; i++)
        write_word(i % CHANNELS, i / CHANNELS);
    check_one_flush_posts_all();
    for (int i = 0; i < CHANNELS * WRITES; i++)
        write_word(i / WRITES, i % WRITES);
    check_one_flush_posts_all();
}

NIC_TEST(posting, so_it_does_if_the_first_channel_to_have_its_turn_has_none_written)
{
    open_many(pair);
    /* This gives it the first turn, and takes no work request. */
    OK(peal_send_copy(a->queue, many.near->channel, "", 0, 0, PEAL_WARM));
    for (int i = CHANNELS * WRITES - 1; i >= 0; i--)
        write_word(i / WRITES, i % WRITES);
    check_one_flush_posts_all();
}

VERBS_TEST(posting, channels_that_end_with_requests_unposted_leave_their_room_to_the_others)
{
    open_many(pair);
    for (uint32_t lost = 0; lost <= 2 * inside_unposted_wrs(); lost += WRITES) {
        struct end near, far;

        pair_add_channel(pair, NULL, &near, &far);
        end_settle(a);
        for (int i = 0; i < WRITES; i++)
            OK(peal_send_copy(a->queue, near.channel, "lost", 4, 0, PEAL_QUIET));
        OK(peal_disconnect(a->runtime, near.channel, 0));
        end_drop_until_closed(&near, 1);
    }
    for (int i = 0; i < CHANNELS * WRITES; i++)
        write_word(i % CHANNELS, i / CHANNELS);
    check_one_flush_posts_all();
}

/* Sends or writes a copy, whose source is spoiled before the flush, and gives the request that the NIC ran.
 */
static struct nic_wqe copy_across(struct end *a, enum peal_kind kind, struct memory target,
                                  struct peal_remote remote, size_t length)
{
    static uint64_t seed;
    uint8_t bytes[PEAL_COPY_MAX];
    struct nic_wqe wqe;

    pattern_fill(bytes, length, ++seed);
    memset(target.bytes, 0, target.length);
    if (kind == PEAL_SEND)
        OK(peal_receive(a->peer->queue, a->peer->channel, whole(target), 0, 0));
    end_settle(a);
    OK(kind == PEAL_SEND ? peal_send_copy(a->queue, a->channel, bytes, length, 0, 0)
                         : peal_write_copy(a->queue, remote, 0, bytes, length, 0, 0));
    memset(bytes, 0, sizeof bytes);
    end_settle(a);
    EXPECT(a, kind, 0);
    if (kind == PEAL_SEND)
        CHECK_EQ(EXPECT(a->peer, PEAL_RECEIVE, 0).length, length);
    CHECK_PATTERN(target.bytes, length, seed);
    CHECK_FILLED(target.bytes + length, target.length - length, 0);
    CHECK(nic->take_wqe(qp_of(a), &wqe));
    CHECK(!nic->take_wqe(qp_of(a), &(struct nic_wqe){0}));
    return wqe;
}

static uint32_t word_at(const struct nic_wqe *wqe, size_t offset)
{
    uint32_t word;

    memcpy(&word, &wqe->bytes[offset], sizeof word);
    return be32toh(word);
}

static bool is_inline(const struct nic_wqe *wqe, enum peal_kind kind)
{
    return word_at(wqe, sizeof(struct mlx5_wqe_ctrl_seg) +
                            (kind == PEAL_WRITE ? sizeof(struct mlx5_wqe_raddr_seg) : 0)) &
           MLX5_INLINE_SEG;
}

static uint32_t block_after(const struct nic_wqe *wqe)
{
    return (word_at(wqe, 0) >> 8 & 0xffff) + (wqe->length + MLX5_SEND_WQE_BB - 1) / MLX5_SEND_WQE_BB;
}

MLX5_TEST(posting, an_inline_request_of_any_length_may_start_in_any_of_the_send_rings_last_blocks)
{
    CONFIGURE(record_wqes, true);
    pair_open(pair, DIRECT, PAIR_OPTIONS(.no_events = true, .a.send_depth = 2));
    const struct memory target = end_alloc(b, PEAL_COPY_MAX, REMOTE_ALL);
    const struct peal_remote remote = end_import(a, target);
    const uint32_t blocks = inside_mlx5(a->queue, a->channel).send_ring_bytes / MLX5_SEND_WQE_BB;
    const uint32_t max_inline = end_info(a).max_inline;
    uint32_t next_block = 0;
    uint32_t wrapped = 0;

    nic->pause();
    for (enum peal_kind kind = PEAL_SEND; kind <= PEAL_WRITE; kind++) {
        for (uint32_t left = 1; left <= 4; left++) {
            /* Either side of each segment's end. */
            for (uint32_t length = 12; length <= max_inline; length += length % 2 ? 15 : 1) {
                struct nic_wqe wqe;
                for (; (next_block + left) % blocks != 0; next_block = block_after(&wqe))
                    wqe = copy_across(a, PEAL_WRITE, target, remote, 1);
                wqe = copy_across(a, kind, target, remote, length);
                CHECK(is_inline(&wqe, kind));
                next_block = block_after(&wqe);
                wrapped += wqe.length > left * MLX5_SEND_WQE_BB;
            }
        }
    }
    CHECK(wrapped > 0);
}

NIC_TEST(posting, a_copy_goes_inline_up_to_max_inline_and_from_registered_memory_beyond_it)
{
    CONFIGURE(record_wqes, true);
    for (uint32_t granted = 0; granted <= 128; granted += 64) {
        CONFIGURE(max_inline, granted);
        pair_reopen(pair, DIRECT, PAIR_OPTIONS(.no_events = true));
        const struct memory target = end_alloc(b, PEAL_COPY_MAX, REMOTE_ALL);
        const struct peal_remote remote = end_import(a, target);
        const uint32_t max_inline = end_info(a).max_inline;

        CHECK(max_inline < PEAL_COPY_MAX);
        nic->pause();
        for (uint32_t length = 1; length <= PEAL_COPY_MAX; length++) {
            for (enum peal_kind kind = PEAL_SEND; kind <= PEAL_WRITE; kind++) {
                const struct nic_wqe wqe = copy_across(a, kind, target, remote, length);
                CHECK_EQ(is_inline(&wqe, kind), length <= max_inline);
            }
        }
    }
}

NIC_TEST(posting, a_warming_request_is_written_and_the_nic_runs_only_a_credit_update)
{
    static const uint32_t lengths[] = {8, 64, 200, PEAL_COPY_MAX};
    uint8_t bytes[PEAL_COPY_MAX];
    struct nic_wqe wqe;

    CONFIGURE(record_wqes, true);
    pair_open(pair, DIRECT, NULL);
    const struct memory local = end_alloc(a, PEAL_COPY_MAX, 0);
    const struct memory target = end_alloc(b, PEAL_COPY_MAX, REMOTE_ALL);
    const struct peal_remote remote = end_import(a, target);

    nic->pause();
    memset(local.bytes, 1, local.length);
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        const size_t length = lengths[i];

        end_settle(a);
        while (nic->take_wqe(qp_of(a), &wqe))
            continue;
        for (uint64_t seed = 0; seed < 2; seed++) {
            pattern_fill(bytes, length, seed);
            OK(seed ? peal_send_copy(a->queue, a->channel, bytes, length, 0, PEAL_WARM)
                    : peal_write_copy(a->queue, remote, 0, bytes, length, 0, PEAL_WARM));
            CHECK(length > end_info(a).max_inline ||
                  inside_next_wr_holds(a->queue, a->channel, bytes, length));
        }
        OK(peal_send(a->queue, a->channel, slice(local, 0, length), 0, PEAL_WARM));
        OK(peal_write(a->queue, remote, 0, slice(local, 0, length), 0, PEAL_WARM));
        OK(peal_read(a->queue, remote, 0, slice(local, 0, length), 0, PEAL_WARM));
        OK(peal_fetch_add(a->queue, remote, 0, 1, 0, PEAL_WARM));
        end_settle(a);

        CHECK(nic->take_wqe(qp_of(a), &wqe));
        CHECK_EQ(word_at(&wqe, 0) & 0xff, MLX5_OPCODE_RDMA_WRITE);
        CHECK(!nic->take_wqe(qp_of(a), &wqe));
        CHECK_FILLED(target.bytes, target.length, 0);
        CHECK_FILLED(local.bytes, local.length, 1);
        CHECK_EQ(nic_counters_of(qp_of(b)).receive_cqes, 2 * i);

        /* Between two real requests, it spoils neither. */
        OK(peal_send_copy(a->queue, a->channel, "first", 5, 0, PEAL_QUIET));
        OK(peal_send_copy(a->queue, a->channel, bytes, length, 0, PEAL_WARM));
        OK(peal_send_copy(a->queue, a->channel, "second", 6, 0, PEAL_QUIET));
        end_settle(a);
        CHECK(memcmp(EXPECT(b, PEAL_MESSAGE, 0).data, "first", 5) == 0);
        CHECK(memcmp(EXPECT(b, PEAL_MESSAGE, 0).data, "second", 6) == 0);
    }
    EXPECT_NOTHING(a);
    EXPECT_NOTHING(b);
}
