/*
 * DC's work requests against libmlx5's. The NIC records each WQE that peal posts, and libmlx5 writes the same
 * request, from what the test knows of it, to a DCI of the test's own.
 */
#include <endian.h>
#include <limits.h>

#include "tests/unit/dc/common.h"

enum {
    LAPS = 8, /* of the shapes, so that the ring wraps at many places */
    MEMORY_BYTES = 4096,
    REMOTE_OFFSET = 2048,
    SLICE_BYTES = 24,
    SLICE_STRIDE = 100,
    IMMEDIATE = 0x11223344,
    OPERAND = 0x01020304,
    EXPECTED = 0x0a0b0c0d,
    RING_BLOCKS = 1024,
    BRACKET_OFFSET = 56, /* in the credit words */
};

#define WRITTEN (UINT64_C(1) << 63)

struct shape {
    enum peal_kind kind;
    uint32_t flags;
    uint32_t copied;
    uint32_t slices;
};

static struct run {
    struct end *a;
    struct memory local;
    struct peal_remote remote;
    struct nic_mr_info local_mr, far_mr;
    struct endpoint peer;
    uint32_t initiator;
    uint32_t wrapped, wrapped_after_vector;

    struct ibv_cq *cq;
    struct ibv_ah *ah;
    struct ibv_qp_ex *twin;
    uint8_t *ring;
} run;

static void open_twin(bool is_infiniband)
{
    struct peal_domain_info domain = {.size = sizeof domain};
    struct mlx5dv_qp layout = {0};
    struct ibv_ah_attr address = {.dlid = (uint16_t)run.peer.nic.lid, .port_num = 1};

    OK(peal_domain_info(run.a->runtime, 1, &domain));
    if (!is_infiniband) {
        address.is_global = 1;
        address.grh =
            (struct ibv_global_route){.sgid_index = (uint8_t)end_info(run.a).gid_index, .hop_limit = 64};
        memcpy(address.grh.dgid.raw, run.peer.nic.gid, sizeof run.peer.nic.gid);
    }
    CHECK(run.ah = ibv_create_ah(domain.pd, &address));
    CHECK(run.cq = ibv_create_cq(domain.context, 2, NULL, NULL, 0));

    struct ibv_qp *qp = mlx5dv_create_qp(
        domain.context,
        &(struct ibv_qp_init_attr_ex){
            .send_cq = run.cq,
            .recv_cq = run.cq,
            .cap = {.max_send_wr = 4, .max_send_sge = PEAL_SLICES_MAX + 1, .max_inline_data = PEAL_COPY_MAX},
            .qp_type = IBV_QPT_DRIVER,
            .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
            .pd = domain.pd,
            .send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_WRITE |
                              IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD |
                              IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP},
        &(struct mlx5dv_qp_init_attr){.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC,
                                      .dc_init_attr.dc_type = MLX5DV_DCTYPE_DCI});
    CHECK(qp);
    CHECK_EQ(mlx5dv_init_obj(&(struct mlx5dv_obj){.qp = {qp, &layout}}, MLX5DV_OBJ_QP), 0);
    run.twin = ibv_qp_to_qp_ex(qp);
    run.ring = layout.sq.buf;
}

static void close_twin(void)
{
    ibv_destroy_qp(&run.twin->qp_base);
    ibv_destroy_cq(run.cq);
    ibv_destroy_ah(run.ah);
}

/* Takes peal's next WQE, and begins libmlx5's. */
static void begin(struct nic_wqe *wqe, unsigned flags)
{
    CHECK(nic->take_wqe(run.initiator, wqe));
    memset(run.ring, 0, NIC_MAX_WQE_BYTES);
    ibv_wr_start(run.twin);
    run.twin->wr_flags = flags;
}

static void address_twin(void)
{
    mlx5dv_wr_set_dc_addr(mlx5dv_qp_ex_from_ibv_qp_ex(run.twin), run.ah, run.peer.nic.qp_number,
                          run.peer.nic.dc.key);
}

/* They differ in their QP, in their place in its ring, and in what nobody writes. */
static void compare(struct nic_wqe *wqe, struct shape shape, size_t inline_end)
{
    struct mlx5_wqe_ctrl_seg control;
    struct mlx5_wqe_av vector, twins;

    ibv_wr_abort(run.twin);
    memcpy(&control, wqe->bytes, sizeof control);
    const uint32_t block = (uint16_t)(be32toh(control.opmod_idx_opcode) >> 8);
    run.wrapped += block % RING_BLOCKS * MLX5_SEND_WQE_BB + wqe->length > RING_BLOCKS * MLX5_SEND_WQE_BB;
    run.wrapped_after_vector += block % RING_BLOCKS == RING_BLOCKS - 1 && wqe->length > MLX5_SEND_WQE_BB;
    control.opmod_idx_opcode ^= htobe32(block << 8);
    control.qpn_ds ^= htobe32((run.initiator ^ run.twin->qp_base.qp_num) << 8);
    memcpy(wqe->bytes, &control, sizeof control);

    /* On RoCE v2, libmlx5 draws a UDP port for each handle. */
    memcpy(&vector, wqe->bytes + sizeof control, sizeof vector);
    memcpy(&twins, run.ring + sizeof control, sizeof twins);
    CHECK(vector.rlid != 0);
    if (run.peer.fabric == FABRIC_ROCE)
        vector.rlid = twins.rlid;
    memcpy(wqe->bytes + sizeof control, &vector, sizeof vector);

    for (size_t i = 0; i < (inline_end ? inline_end : wqe->length); i++)
        if (wqe->bytes[i] != run.ring[i])
            FAIL("kind %d, flags %#x, %u bytes copied, %u slices: byte %zu is %#x, and libmlx5's is %#x",
                 shape.kind, shape.flags, shape.copied, shape.slices, i, wqe->bytes[i], run.ring[i]);
}

static size_t put_inline(enum peal_kind kind, void *bytes, size_t length)
{
    ibv_wr_set_inline_data(run.twin, bytes, length);
    return MLX5_SEND_WQE_BB + (kind == PEAL_SEND ? 0 : sizeof(struct mlx5_wqe_raddr_seg)) + sizeof(uint32_t) +
           length;
}

static void check_mark(struct shape shape, uint8_t opens)
{
    const struct nic_endpoint *peer = &run.peer.nic;
    struct nic_wqe wqe;

    begin(&wqe, opens ? 0 : IBV_SEND_SIGNALED | IBV_SEND_FENCE);
    ibv_wr_rdma_write(run.twin, opens ? peer->credit_key : peer->dc.closing_key,
                      peer->credit_address + BRACKET_OFFSET);
    address_twin();
    compare(&wqe, shape, put_inline(PEAL_WRITE, &opens, sizeof opens));
}

static void check_announcement(struct shape shape)
{
    struct __attribute__((packed)) {
        uint32_t length;
        uint64_t name;
    } body = {htole32(shape.copied + shape.slices * SLICE_BYTES), htole64(run.peer.nic.dc.name | WRITTEN)};
    struct nic_wqe wqe;

    begin(&wqe, 0);
    ibv_wr_send_imm(run.twin, htobe32(IMMEDIATE));
    address_twin();
    compare(&wqe, shape, put_inline(PEAL_SEND, &body, sizeof body));
}

static void write_operation(struct shape shape)
{
    const uint64_t address = run.far_mr.address + REMOTE_OFFSET;

    if (shape.kind == PEAL_SEND && shape.flags & PEAL_IMMEDIATE)
        ibv_wr_send_imm(run.twin, htobe32(IMMEDIATE));
    else if (shape.kind == PEAL_SEND)
        ibv_wr_send(run.twin);
    else if (shape.kind == PEAL_WRITE)
        ibv_wr_rdma_write(run.twin, run.far_mr.key, address);
    else if (shape.kind == PEAL_READ)
        ibv_wr_rdma_read(run.twin, run.far_mr.key, address);
    else if (shape.kind == PEAL_FETCH_ADD)
        ibv_wr_atomic_fetch_add(run.twin, run.far_mr.key, address, OPERAND);
    else
        ibv_wr_atomic_cmp_swp(run.twin, run.far_mr.key, address, EXPECTED, OPERAND);
    address_twin();
}

/* Of memory that only peal knows: one of its queue's payloads, or where it keeps the peer's name. */
static struct ibv_sge own_sge(const struct nic_wqe *wqe, size_t from_end, uint32_t length)
{
    struct mlx5_wqe_data_seg segment;

    memcpy(&segment, wqe->bytes + wqe->length - from_end * sizeof segment, sizeof segment);
    return (struct ibv_sge){be64toh(segment.addr), length, be32toh(segment.lkey)};
}

static void check_request(struct shape shape)
{
    const bool is_atomic = shape.kind == PEAL_FETCH_ADD || shape.kind == PEAL_COMPARE_SWAP;
    const bool sends = shape.kind == PEAL_SEND;
    const uint64_t name = htole64(run.peer.nic.dc.name);
    const size_t inline_bytes = shape.copied + (sends ? sizeof name : 0);
    struct ibv_sge sges[PEAL_SLICES_MAX + 1];
    uint8_t bytes[PEAL_COPY_MAX + sizeof name];
    size_t count = 0, inline_end = 0;
    struct nic_wqe wqe;

    begin(&wqe, (sends ? IBV_SEND_SIGNALED : 0) | (shape.flags & PEAL_FENCE ? IBV_SEND_FENCE : 0));
    write_operation(shape);
    if (!is_atomic && shape.slices == 0 && inline_bytes > 0 && inline_bytes <= end_info(run.a).max_inline) {
        memcpy(mempcpy(bytes, run.local.bytes, shape.copied), &name, sizeof name);
        inline_end = put_inline(shape.kind, bytes, inline_bytes);
    } else {
        if (is_atomic || shape.copied) {
            sges[count] = own_sge(&wqe, 1 + sends, is_atomic ? sizeof(uint64_t) : shape.copied);
            sges[count++].lkey = inside_payloads(run.a->queue)->lkey;
        }
        for (uint32_t i = 0; i < shape.slices; i++)
            sges[count++] =
                (struct ibv_sge){run.local_mr.address + i * SLICE_STRIDE, SLICE_BYTES, run.local_mr.key};
        if (sends)
            sges[count++] = own_sge(&wqe, 1, sizeof name);
        ibv_wr_set_sge_list(run.twin, count, sges);
    }
    compare(&wqe, shape, inline_end);
    if (!sends && shape.flags & PEAL_IMMEDIATE)
        check_announcement(shape);
}

/* Two requests share a bracket. Messages go alone, for want of credit. */
static void perform(struct shape shape)
{
    const bool is_message = shape.kind == PEAL_SEND || shape.flags & PEAL_IMMEDIATE;
    const uint32_t batch = is_message ? 1 : 2;
    struct peal_slice slices[PEAL_SLICES_MAX];
    const struct peal_op op = {
        .kind = shape.kind,
        .flags = shape.flags,
        .channel = shape.kind == PEAL_SEND ? run.a->channel : (struct peal_channel){0},
        .remote = shape.kind == PEAL_SEND ? (struct peal_remote){0} : run.remote,
        .offset = shape.kind == PEAL_SEND ? 0 : REMOTE_OFFSET,
        .data = shape.copied ? run.local.bytes : NULL,
        .length = shape.copied,
        .slices = slices,
        .slice_count = shape.slices,
        .immediate = shape.flags & PEAL_IMMEDIATE ? IMMEDIATE : 0,
        .operand = shape.kind > PEAL_READ ? OPERAND : 0,
        .expected = shape.kind == PEAL_COMPARE_SWAP ? EXPECTED : 0,
    };

    for (uint32_t i = 0; i < shape.slices; i++)
        slices[i] = slice(run.local, i * SLICE_STRIDE, SLICE_BYTES);
    pattern_fill(run.local.bytes, MEMORY_BYTES, shape.copied);
    for (uint32_t i = 0; i < batch; i++)
        OK(i == 0 && shape.copied && !shape.flags && shape.kind == PEAL_SEND
               ? peal_send_copy(run.a->queue, op.channel, op.data, op.length, 0, 0)
           : i == 0 && shape.copied && !shape.flags
               ? peal_write_copy(run.a->queue, op.remote, op.offset, op.data, op.length, 0, 0)
               : peal_submit(run.a->queue, &op, 1, NULL));
    end_settle(run.a);
    if (shape.kind != PEAL_SEND)
        check_mark(shape, true);
    for (uint32_t i = 0; i < batch; i++) {
        EXPECT(run.a, shape.kind, 0);
        check_request(shape);
    }
    if (shape.kind != PEAL_SEND)
        check_mark(shape, false);
    if (is_message) {
        const struct peal_completion message = EXPECT(run.a->peer, PEAL_MESSAGE, 0);
        CHECK_EQ(message.immediate, op.immediate);
        OK(peal_release(run.a->peer->queue, &message));
        end_settle(run.a);
    }
    CHECK(!nic->take_wqe(run.initiator, &(struct nic_wqe){0}));
}

static void perform_all(uint32_t lap)
{
    static const uint32_t flag_sets[] = {0, PEAL_FENCE, PEAL_IMMEDIATE};

    for (const uint32_t *flags = flag_sets; flags < flag_sets + COUNT_OF(flag_sets); flags++) {
        for (enum peal_kind kind = PEAL_SEND; kind <= PEAL_WRITE; kind++) {
            for (uint32_t copied = lap; copied <= PEAL_COPY_MAX; copied += LAPS)
                perform((struct shape){kind, *flags, .copied = copied});
            for (uint32_t slices = 1; slices <= PEAL_SLICES_MAX; slices++)
                perform((struct shape){kind, *flags, .slices = slices});
        }
        for (uint32_t slices = 1; slices <= PEAL_SLICES_MAX && *flags != PEAL_IMMEDIATE; slices++)
            perform((struct shape){PEAL_READ, *flags, .slices = slices});
        for (enum peal_kind kind = PEAL_FETCH_ADD; kind <= PEAL_COMPARE_SWAP && *flags != PEAL_IMMEDIATE;
             kind++)
            perform((struct shape){kind, *flags, 0, 0});
    }
}

/* The first that was made. */
static uint32_t first_initiator(void)
{
    uint32_t numbers[8];
    struct nic_qp_info info;

    CHECK_EQ(nic->list_qps(numbers, COUNT_OF(numbers)), 4);
    CHECK_EQ(nic->describe_qp(numbers[1], &info), 0);
    CHECK(info.is_dci);
    return numbers[1];
}

MLX5_TEST(work_requests, equal_libmlx5s_byte_for_byte)
{
    CONFIGURE(record_wqes, true);
    for (int is_infiniband = 0; is_infiniband <= 1; is_infiniband++) {
        CONFIGURE(infiniband, is_infiniband);
        pair_reopen(pair, DIRECT, PAIR_OPTIONS(.config = {DC, .pool_buffers = 64, NO_PROBES}));
        nic->pause();

        const struct memory far = end_alloc(b, MEMORY_BYTES, REMOTE_ALL);
        run = (struct run){a,
                           end_alloc(a, MEMORY_BYTES, 0),
                           end_import(a, far),
                           .far_mr = mr_info_of(b, far.region),
                           .peer = endpoint_of(b),
                           .initiator = first_initiator()};
        run.local_mr = mr_info_of(a, run.local.region);
        open_twin(is_infiniband);
        for (uint32_t lap = 0; lap < LAPS; lap++)
            perform_all(lap);
        CHECK(run.wrapped > run.wrapped_after_vector && run.wrapped_after_vector > 0);
        close_twin();
    }
}
