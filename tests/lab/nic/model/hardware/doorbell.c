/*
 * UAR pages, and what a store to one means. Stores are seen only when trapping, on the storing thread.
 *
 * A BlueFlame copy begins with the same eight bytes as a plain doorbell. So the first store to a half rings,
 * and a second one straight after it shows that this was a copy.
 */
#include "tests/lab/nic/model/driver/command.h"

#include <errno.h>
#include <rdma/mlx5_user_ioctl_verbs.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    FIRST_REGISTER_OFFSET = 0x800
};

int uar_create(const struct command *command)
{
    struct uar *uar = object_create(command->context, OBJECT_UAR, sizeof *uar);
    if (command_number(command, MLX5_IB_ATTR_UAR_OBJ_ALLOC_TYPE) == MLX5_IB_UAPI_UAR_ALLOC_TYPE_BF)
        uar->half_bytes = command->context->blueflame_bytes;
    LIST_INSERT_HEAD(&nic.uars, uar, link);

    uint32_t length = (uint32_t)getpagesize();
    uint64_t offset = (uint64_t)uar->object.handle * length;
    command_return_handle(command, MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE, uar->object.handle);
    COMMAND_WRITE(command, MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_OFFSET, offset);
    COMMAND_WRITE(command, MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_LENGTH, length);
    COMMAND_WRITE(command, MLX5_IB_ATTR_UAR_OBJ_ALLOC_PAGE_ID, uar->object.handle);
    return 0;
}

int uar_destroy(const struct command *command)
{
    struct uar *uar = command_object(command, MLX5_IB_ATTR_UAR_OBJ_DESTROY_HANDLE, OBJECT_UAR);
    if (!uar)
        return EINVAL;
    if (uar->object.users)
        return EBUSY;
    object_release(&uar->object);
    return 0;
}

void uar_detach(struct uar *uar)
{
    LIST_REMOVE(uar, link);
}

struct uar *uar_at(const void *address)
{
    for (struct uar *uar = LIST_FIRST(&nic.uars); uar; uar = LIST_NEXT(uar, link))
        if (uar->page && (uintptr_t)address - (uintptr_t)uar->page < (uintptr_t)getpagesize())
            return uar;
    return NULL;
}

static void check_copy_was_whole(struct blueflame_register *reg)
{
    uint32_t whole = roundup(reg->wqe_bytes, MLX5_SEND_WQE_BB);
    if (reg->qp_number && reg->stored_bytes > DOORBELL_BYTES && reg->stored_bytes < whole)
        violation("QP %#x: a BlueFlame copy stopped after %u of %u bytes", reg->qp_number, reg->stored_bytes,
                  whole);
    reg->qp_number = 0;
}

void doorbell_check_last_copy(const struct qp *qp)
{
    if (qp->blueflame && qp->blueflame->qp_number == qp->number)
        check_copy_was_whole(qp->blueflame);
}

/* A register that falls idle may pass to a new owner, which cannot know the half that was used last. */
void doorbell_forget_qp(struct qp *qp)
{
    if (qp->blueflame && --qp->blueflame->users == 0)
        qp->blueflame->half_in_flight = false;
}

static void ring(struct uar *uar, struct blueflame_register *reg, unsigned half, const uint8_t *bytes)
{
    __be32 words[2];
    memcpy(words, bytes, sizeof words);
    uint16_t index = (uint16_t)(be32toh(words[0]) >> 8);
    uint32_t number = be32toh(words[1]) >> 8;

    check_copy_was_whole(reg);
    reg->half_in_flight &= half == reg->half;
    reg->half = half;
    reg->stored_bytes = DOORBELL_BYTES;

    struct qp *qp = qp_find(number);
    if (!qp || qp->uar != uar) {
        violation("QP %#x: a doorbell was rung on a UAR page that has no such queue pair", number);
        return;
    }
    COUNT(qp, doorbells);
    rest_wake(qp);
    if (!qp->blueflame) {
        qp->blueflame = reg;
        reg->users++;
    }

    uint16_t record = (uint16_t)read_record(&qp->record[MLX5_SND_DBR]);
    uint16_t blocks_ahead = record - index;
    if (!blocks_ahead || blocks_ahead > qp->send.block_count) {
        violation("QP %#x: the doorbell for the WQE at %u came before its record, which says %u", number,
                  index, record);
        return;
    }
    /* In the error state a WQE can be flushed, and its slot reused, before its doorbell. */
    if (qp->attr.qp_state == IBV_QPS_ERR)
        return;

    reg->wqe_bytes = wqe_copy(qp, index, reg->wqe);
    if (memcmp(reg->wqe, bytes, DOORBELL_BYTES) != 0) {
        violation("QP %#x: the doorbell differs from the WQE at %u", number, index);
        return;
    }
    reg->qp_number = number;
    reg->names_next_wqe = index == qp->send.posted;
    qp->send.posted = record;
}

static const char *fault_in_copy(const struct uar *uar, struct blueflame_register *reg, unsigned half,
                                 uint32_t offset, const uint8_t *bytes)
{
    if (half != reg->half || offset != reg->stored_bytes)
        return "was stored out of order";
    if (reg->wqe_bytes > uar->half_bytes)
        return "is of a WQE that does not fit half the register";
    if (offset >= roundup(reg->wqe_bytes, MLX5_SEND_WQE_BB))
        return "runs past its WQE";
    if (offset < reg->wqe_bytes && memcmp(reg->wqe + offset, bytes, DOORBELL_BYTES) != 0)
        return "differs from the WQE in memory";
    if (offset == DOORBELL_BYTES && reg->half_in_flight)
        return "went to the same half as the one before";
    return NULL;
}

static void continue_copy(const struct uar *uar, struct blueflame_register *reg, unsigned half,
                          uint32_t offset, const uint8_t *bytes)
{
    if (!reg->stored_bytes)
        violation("a store to the middle of a BlueFlame register had no doorbell before it");
    struct qp *qp = qp_find(reg->qp_number);
    if (!qp)
        return;

    const char *fault = fault_in_copy(uar, reg, half, offset, bytes);
    if (fault) {
        violation("QP %#x: a BlueFlame copy %s", qp->number, fault);
        reg->qp_number = 0;
        return;
    }
    if (offset == DOORBELL_BYTES) {
        COUNT(qp, blueflame_doorbells);
        if (reg->names_next_wqe)
            COUNT(qp, blueflame_wqes);
        reg->half_in_flight = true;
    }
    reg->stored_bytes += DOORBELL_BYTES;
}

static void arm(const struct uar *uar, const uint8_t *bytes)
{
    __be32 words[2];
    memcpy(words, bytes, sizeof words);
    uint32_t request = be32toh(words[0]), number = be32toh(words[1]);

    struct cq *cq = object_find(uar->object.context, OBJECT_CQ, number);
    if (!cq)
        violation("CQ %#x: armed on a context that has no such queue", number);
    else if (read_record(&cq->record[CQ_ARM_RECORD]) != request)
        violation("CQ %#x: the arm doorbell came before its record, or differs from it", number);
    else
        cq_arm(cq, request);
}

void uar_store(struct uar *uar, size_t offset, const uint8_t bytes[DOORBELL_BYTES])
{
    size_t into_registers = offset - FIRST_REGISTER_OFFSET;
    size_t half_bytes = uar->half_bytes;
    if (uar->object.context->dead)
        return;

    if (offset == MLX5_CQ_DOORBELL) {
        arm(uar, bytes);
    } else if (into_registers == 0) {
        ring(uar, &uar->registers[0], 0, bytes);
    } else if (half_bytes && into_registers < REGISTERS_PER_UAR * 2 * half_bytes) {
        struct blueflame_register *reg = &uar->registers[into_registers / (2 * half_bytes)];
        unsigned half = into_registers / half_bytes % 2;
        uint32_t into_half = (uint32_t)(into_registers % half_bytes);
        if (into_half)
            continue_copy(uar, reg, half, into_half, bytes);
        else
            ring(uar, reg, half, bytes);
    } else {
        violation("a store to offset %#zx of a UAR page, where there is no register", offset);
    }
}
