/*
 * peal's work requests against libmlx5's. One script runs on the verbs provider, where libmlx5 writes them,
 * and on the mlx5 provider, and the NIC records what it executes.
 */
#include <endian.h>
#include <string.h>

#include "ring/base/compiler.h"
#include "tests/unit/support/lab.h"

enum {
    UNIT_BYTES = sizeof(struct mlx5_wqe_data_seg),
    LAPS = 6,
    WQES_MAX = 4096,
    MEMORY_BYTES = 1 << 14,
    SLICE_BYTES = 24,
    SLICE_STRIDE = 100,
};

/* The bytes are either copied, or in `slices` slices of SLICE_BYTES. */
struct shape {
    enum peal_kind kind;
    uint32_t flags;
    uint32_t copied;
    uint32_t slices;
};

/* Keys and addresses differ from run to run, so each is checked against its area and then made relative. */
struct area {
    uint32_t key;
    uintptr_t start;
    size_t length;
};

enum {
    AREA_LOCAL,
    AREA_REMOTE,
    AREA_PAYLOADS,
    AREA_COUNT,
};

static struct run {
    struct end *a;
    struct memory local, far;
    struct peal_remote remote;
    struct area areas[AREA_COUNT];
    size_t compared;
    const struct peal_datagram_address *to; /* on UD */
    uint32_t opcodes;
    uint32_t wrapped_inline, wrapped_lists;
} run;

static struct nic_wqe of_libmlx5[WQES_MAX];
static size_t recorded;

static struct area area_of(const struct end *end, struct memory memory)
{
    const struct nic_mr_info mr = mr_info_of(end, memory.region);

    return (struct area){mr.key, mr.address, memory.length};
}

static void make_relative(__be32 *key, __be64 *address)
{
    for (uint32_t i = 0; i < AREA_COUNT; i++) {
        const uint64_t offset = be64toh(*address) - run.areas[i].start;
        if (be32toh(*key) == run.areas[i].key && offset < run.areas[i].length) {
            *key = htobe32(i);
            *address = htobe64(offset);
            return;
        }
    }
    FAIL("the key %#x does not go with the address %#lx", be32toh(*key), be64toh(*address));
}

static void normalise_data(struct nic_wqe *wqe, size_t offset)
{
    for (; offset < wqe->length; offset += UNIT_BYTES) {
        struct mlx5_wqe_data_seg *segment = (void *)&wqe->bytes[offset];
        if (be32toh(segment->byte_count) & MLX5_INLINE_SEG) {
            /* Nobody writes the padding. */
            const size_t end = offset + sizeof(__be32) + (be32toh(segment->byte_count) & ~MLX5_INLINE_SEG);
            CHECK_EQ(round_up(end, UNIT_BYTES), wqe->length);
            memset(&wqe->bytes[end], 0, wqe->length - end);
            return;
        }
        if (be32toh(segment->lkey) != MLX5_INVALID_LKEY)
            make_relative(&segment->lkey, &segment->addr);
    }
}

static void note_wrap(const struct nic_wqe *wqe, uint32_t block, size_t data_offset)
{
    const uint32_t ring_bytes = inside_mlx5(run.a->queue, run.a->channel).send_ring_bytes;

    if (block * MLX5_SEND_WQE_BB % ring_bytes + wqe->length > ring_bytes)
        ++*(wqe->bytes[data_offset] & 0x80 ? &run.wrapped_inline : &run.wrapped_lists);
}

static void normalise_send(struct nic_wqe *wqe)
{
    struct mlx5_wqe_ctrl_seg *control = (void *)wqe->bytes;
    const uint8_t opcode = be32toh(control->opmod_idx_opcode);
    size_t offset = UNIT_BYTES;

    run.opcodes |= 1U << opcode;
    control->qpn_ds ^= htobe32(wqe->qp_number << 8);
    if (run.to) {
        struct mlx5_wqe_av *vector = (void *)&wqe->bytes[offset];
        vector->dqp_dct ^= htobe32(run.to->qp_number);
        CHECK(vector->rlid != 0);
        vector->rlid = 0; /* on RoCE v2, a UDP port that libmlx5 draws for each handle */
        offset += sizeof *vector;
    }
    if (opcode != MLX5_OPCODE_SEND && opcode != MLX5_OPCODE_SEND_IMM) {
        struct mlx5_wqe_raddr_seg *remote = (void *)&wqe->bytes[offset];
        make_relative(&remote->rkey, &remote->raddr);
        offset += UNIT_BYTES;
    }
    if (opcode == MLX5_OPCODE_ATOMIC_FA || opcode == MLX5_OPCODE_ATOMIC_CS) {
        /* libmlx5 leaves a fetch-add's unused operand as it finds it. */
        if (opcode == MLX5_OPCODE_ATOMIC_FA)
            ((struct mlx5_wqe_atomic_seg *)(void *)&wqe->bytes[offset])->compare = 0;
        offset += UNIT_BYTES;
    }
    if (test_provider() == PEAL_PROVIDER_MLX5)
        note_wrap(wqe, be32toh(control->opmod_idx_opcode) >> 8, offset);
    normalise_data(wqe, offset);
}

static void record_or_compare(const struct nic_wqe *wqe, struct shape shape)
{
    if (test_provider() == PEAL_PROVIDER_VERBS) {
        CHECK(recorded < WQES_MAX);
        of_libmlx5[recorded++] = *wqe;
        return;
    }

    CHECK(run.compared < recorded);
    const struct nic_wqe *expected = &of_libmlx5[run.compared++];
    CHECK_EQ(wqe->receive, expected->receive);
    CHECK_EQ(wqe->length, expected->length);
    for (uint32_t i = 0; i < wqe->length; i++)
        if (wqe->bytes[i] != expected->bytes[i])
            FAIL("kind %d, flags %#x, %u bytes copied, %u slices: byte %u of the %s is %#x, and libmlx5's is "
                 "%#x",
                 shape.kind, shape.flags, shape.copied, shape.slices, i, wqe->receive ? "receive" : "request",
                 wqe->bytes[i], expected->bytes[i]);
}

static void take_wqes(struct shape shape)
{
    /* The padding puts the bytes, which are read as segments, on an 8-byte boundary. */
    _Alignas(uint64_t) struct {
        uint32_t padding;
        struct nic_wqe wqe;
    } taken;
    struct nic_wqe *wqe = &taken.wqe;

    while (nic->take_wqe(qp_of(run.a), wqe)) {
        normalise_send(wqe);
        record_or_compare(wqe, shape);
    }
    /* The far end's own requests are its credits. */
    while (nic->take_wqe(qp_of(run.a->peer), wqe)) {
        if (wqe->receive && !run.to) {
            normalise_data(wqe, 0);
            record_or_compare(wqe, shape);
        }
    }
}

static void cut(struct peal_slice slices[PEAL_SLICES_MAX], struct memory memory, uint32_t length)
{
    for (uint32_t i = 0; i < PEAL_SLICES_MAX; i++)
        slices[i] = slice(memory, i * SLICE_STRIDE, length);
}

/* A batch of two has one request that is signalled and one that is not. */
static void perform(struct shape shape, uint32_t batch)
{
    struct end *a = run.a;
    struct end *b = a->peer;
    struct peal_slice sources[PEAL_SLICES_MAX];
    struct peal_slice destinations[PEAL_SLICES_MAX];
    const bool atomic = shape.kind == PEAL_FETCH_ADD || shape.kind == PEAL_COMPARE_SWAP;
    const uint32_t receives = shape.kind == PEAL_SEND || shape.flags & PEAL_IMMEDIATE ? batch : 0;
    const struct peal_op receive = {PEAL_RECEIVE, .channel = b->channel, .slices = destinations,
                                    .slice_count = shape.copied ? 1 : shape.slices};
    const struct peal_op op = {
        .kind = shape.kind,
        .flags = shape.flags,
        .channel = shape.kind == PEAL_SEND ? a->channel : (struct peal_channel){0},
        .remote = shape.kind == PEAL_SEND ? (struct peal_remote){0} : run.remote,
        .offset = shape.kind == PEAL_SEND ? 0 : MEMORY_BYTES / 2 + 8,
        .data = shape.copied ? run.local.bytes + MEMORY_BYTES / 2 : NULL,
        .length = shape.copied,
        .slices = sources,
        .slice_count = shape.slices,
        .immediate = shape.flags & PEAL_IMMEDIATE ? 0x11223344 : 0,
        .operand = atomic ? 0x0102030405060708 : 0,
        .expected = shape.kind == PEAL_COMPARE_SWAP ? 0x1112131415161718 : 0,
        .to = run.to,
    };

    cut(sources, run.local, SLICE_BYTES);
    cut(destinations, run.far, shape.copied ? shape.copied : SLICE_BYTES);
    for (uint32_t i = 0; i < receives && !run.to; i++)
        OK(peal_submit(b->queue, &receive, 1, NULL));
    end_settle(a);
    for (uint32_t i = 0; i < batch; i++)
        OK(peal_submit(a->queue, &op, 1, NULL));
    end_settle(a);
    for (uint32_t i = 0; i < batch; i++)
        EXPECT(a, shape.kind, 0);
    for (uint32_t i = 0; i < receives; i++) {
        const struct peal_completion received = EXPECT(b, run.to ? PEAL_MESSAGE : PEAL_RECEIVE, 0);
        if (run.to)
            OK(peal_release(b->queue, &received));
    }
    take_wqes(shape);
}

static void perform_every_shape(enum peal_kind last, uint32_t flags, uint32_t batch)
{
    /* Either side of each block's end for sends and for writes, and of the inline limit. */
    static const uint32_t lengths[] = {1,  8,  12,  13,  28,  29,  44,           45,
                                       92, 93, 108, 109, 220, 221, PEAL_COPY_MAX};
    static const uint32_t counts[] = {0, 1, 2, 3, 4, 7, 15, PEAL_SLICES_MAX};

    for (enum peal_kind kind = PEAL_SEND; kind <= last; kind++) {
        for (size_t i = 0; kind <= PEAL_WRITE && i < COUNT_OF(lengths); i++)
            perform((struct shape){kind, flags, .copied = lengths[i]}, batch);
        for (size_t i = 0; i < (kind <= PEAL_READ ? COUNT_OF(counts) : 1); i++)
            perform((struct shape){kind, flags, .slices = counts[i]}, batch);
    }
}

static void begin_run(struct end *a, struct end *b)
{
    run = (struct run){a, end_alloc(a, MEMORY_BYTES, 0), .far = end_alloc(b, MEMORY_BYTES, REMOTE_ALL)};
    run.areas[AREA_LOCAL] = area_of(a, run.local);
    run.areas[AREA_REMOTE] = area_of(b, run.far);

    const struct ibv_mr *payloads = inside_payloads(a->queue);
    run.areas[AREA_PAYLOADS] = (struct area){payloads->lkey, (uintptr_t)payloads->addr, payloads->length};
    pattern_fill(run.local.bytes, MEMORY_BYTES, 1);
}

static void compare_up_to(enum peal_kind last, int opcodes)
{
    nic->pause();
    for (uint32_t lap = 0; lap < LAPS; lap++)
        for (uint32_t flags = 0; flags <= (PEAL_FENCE | PEAL_IMMEDIATE); flags += PEAL_FENCE)
            perform_every_shape(flags & PEAL_IMMEDIATE ? MIN(last, PEAL_WRITE) : last, flags, 1 + lap % 2);

    CHECK_EQ(__builtin_popcount(run.opcodes), opcodes);
    if (test_provider() == PEAL_PROVIDER_MLX5) {
        CHECK_EQ(run.compared, recorded);
        CHECK(run.wrapped_inline > 0 && run.wrapped_lists > 0);
    }
}

NIC_TEST(work_requests, their_bytes_equal_libmlx5s_for_every_opcode_and_shape)
{
    CONFIGURE(record_wqes, true);
    pair_open(pair, DIRECT, PAIR_OPTIONS(.no_events = true, .a.send_depth = 4, .b.receive_depth = 4));
    begin_run(a, b);
    run.remote = end_import(a, run.far);
    compare_up_to(PEAL_COMPARE_SWAP, 7);
}

static struct peal_verbs_endpoint prepare(struct end *end, uint32_t flags)
{
    struct peal_verbs_endpoint endpoint = {.size = sizeof endpoint};

    OK(peal_prepare(end->runtime,
                    PEAL_CHANNEL_OPTIONS(.flags = flags, .send_depth = 4,
                                         .queue = flags & PEAL_DATAGRAMS ? end->queue : NULL),
                    &end->channel));
    OK(peal_endpoint_verbs(end->runtime, end->channel, &endpoint));
    return endpoint;
}

NIC_TEST(work_requests, so_do_those_of_uc)
{
    CONFIGURE(record_wqes, true);
    pair_open(pair, DIRECT, NULL);

    const struct peal_verbs_endpoint of_a = prepare(a, PEAL_UNRELIABLE);
    const struct peal_verbs_endpoint of_b = prepare(b, PEAL_UNRELIABLE);
    OK(peal_handshake_verbs(a->runtime, a->channel, &of_b));
    OK(peal_handshake_verbs(b->runtime, b->channel, &of_a));
    begin_run(a, b);
    OK(peal_import_verbs(a->runtime, a->channel, run.areas[AREA_REMOTE].start, MEMORY_BYTES,
                         run.areas[AREA_REMOTE].key, &run.remote));
    compare_up_to(PEAL_WRITE, 4);
}

NIC_TEST(work_requests, so_do_those_of_ud)
{
    CONFIGURE(record_wqes, true);
    pair_open(pair, DIRECT, NULL);
    (void)prepare(a, PEAL_DATAGRAMS);

    const struct peal_verbs_endpoint of_b = prepare(b, PEAL_DATAGRAMS);
    struct peal_datagram_address to = {.qp_number = of_b.qp_number};
    memcpy(to.gid, of_b.gid, sizeof to.gid);
    begin_run(a, b);
    run.to = &to;

    /* The first send waits for its address handle, which another thread makes. */
    DONE(a, peal_submit(a->queue, &(struct peal_op){PEAL_SEND, .channel = a->channel, .to = &to}, 1, NULL));
    EXPECT(b, PEAL_MESSAGE, 0);
    compare_up_to(PEAL_SEND, 2);
}
