/* Completion queues: writing CQEs, and turning an arm request into an event. Any thread. */
#include "tests/lab/nic/model/driver/command.h"

#include <errno.h>
#include <string.h>

enum {
    CONSUMER_RECORD = 0,
    CQE_BYTES = sizeof(struct mlx5_cqe64),
    SEQUENCE_SHIFT = 28,
    SEQUENCE_MASK = 3,
};

/*
 * Without trapping, an arm shows only as a change of the arm record, and the same request twice is no change.
 * So the NIC swaps each request for this value, which is never one. Hardware leaves the record alone.
 */
#define ARM_RECORD_TAKEN UINT32_MAX

int cq_create(const struct command *command)
{
    struct mlx5_ib_create_cq driver;
    COMMAND_READ(command, UVERBS_ATTR_UHW_IN, driver);
    uint32_t last_entry = (uint32_t)command_number(command, UVERBS_ATTR_CREATE_CQ_CQE);
    uint64_t flags = command_number(command, UVERBS_ATTR_CREATE_CQ_FLAGS);
    uint32_t vector = (uint32_t)command_number(command, UVERBS_ATTR_CREATE_CQ_COMP_VECTOR);
    bool timestamps = flags & IB_UVERBS_CQ_FLAGS_TIMESTAMP_COMPLETION;
    if (driver.cqe_comp_en || (timestamps && !nic.settings.timestamps))
        return EOPNOTSUPP;
    /* libmlx5 has rounded the size up to a power of two, so refuse only what no allowed size rounds to. */
    if (last_entry / 2 >= nic.settings.max_cqe || vector >= nic.settings.completion_vectors)
        return EINVAL;

    struct event_queue *channel = NULL;
    if (command_has(command, UVERBS_ATTR_CREATE_CQ_COMP_CHANNEL)) {
        channel = event_queue_find((int)command_number(command, UVERBS_ATTR_CREATE_CQ_COMP_CHANNEL));
        if (!channel)
            return EBADF;
        channel->references++;
    }

    struct cq *cq = object_create(command->context, OBJECT_CQ, sizeof *cq);
    cq->user_handle = command_number(command, UVERBS_ATTR_CREATE_CQ_USER_HANDLE);
    cq->entries = (uint8_t *)(uintptr_t)driver.buf_addr;
    cq->record = (uint32_t *)(uintptr_t)driver.db_addr;
    cq->entry_count = last_entry + 1;
    cq->entry_bytes = driver.cqe_size;
    cq->ignores_overrun = flags & IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN;
    cq->timestamps = timestamps;
    cq->vector = vector;
    cq->channel = channel;
    cq->record[CQ_ARM_RECORD] = ARM_RECORD_TAKEN;
    LIST_INSERT_HEAD(&nic.cqs, cq, link);
    provider_adopt(cq);

    struct mlx5_ib_create_cq_resp response = {.cqn = cq->object.handle};
    command_return_handle(command, UVERBS_ATTR_CREATE_CQ_HANDLE, cq->object.handle);
    COMMAND_WRITE(command, UVERBS_ATTR_CREATE_CQ_RESP_CQE, last_entry);
    COMMAND_WRITE(command, UVERBS_ATTR_UHW_OUT, response);
    return 0;
}

int cq_destroy(const struct command *command)
{
    struct cq *cq = command_object(command, UVERBS_ATTR_DESTROY_CQ_HANDLE, OBJECT_CQ);
    if (!cq)
        return EINVAL;
    if (cq->object.users)
        return EBUSY;

    /* ibv_destroy_cq() waits until this many have been acknowledged. */
    struct ib_uverbs_destroy_cq_resp response = {
        .comp_events_reported =
            cq->channel ? cq->events - event_queue_withdraw(cq->channel, cq->user_handle) : 0,
        .async_events_reported =
            cq->async_events - event_queue_withdraw(command->context->async_events, cq->user_handle),
    };
    COMMAND_WRITE(command, UVERBS_ATTR_DESTROY_CQ_RESP, response);
    object_release(&cq->object);
    return 0;
}

void cq_detach(struct cq *cq)
{
    event_queue_release(cq->channel);
    LIST_REMOVE(cq, link);
}

static void fire(struct cq *cq)
{
    cq->armed = false;
    cq->event_unread = true;
    cq->events++;
    nic.counters.completion_events++;
    if (cq->channel)
        event_queue_push(cq->channel, &(struct ib_uverbs_comp_event_desc){.cq_handle = cq->user_handle});
}

static bool event_has_been_read(const struct cq *cq)
{
    return cq->event_unread && cq->channel && event_queue_is_empty(cq->channel);
}

static void take_arm_request(struct cq *cq, uint32_t request)
{
    uint32_t number = cq->object.handle;
    uint32_t sequence = request >> SEQUENCE_SHIFT;
    nic.counters.arms++;

    /* Software steps the sequence when it reads an event. Until then its arms are in vain, but harmless. */
    if (cq->event_unread && sequence == ((cq->events - 1) & SEQUENCE_MASK))
        return;
    if (sequence != (cq->events & SEQUENCE_MASK)) {
        violation("CQ %#x: armed with sequence number %u after %u events", number, sequence, cq->events);
        return;
    }

    uint32_t behind = (cq->produced - request) & MASK_24_BITS;
    if (behind > MASK_24_BITS / 2) {
        violation("CQ %#x: armed with index %u, ahead of the %u CQEs written", number, request & MASK_24_BITS,
                  cq->produced);
        return;
    }

    cq->event_unread = false;
    cq->armed = true;
    cq->solicited_only = request & MLX5_CQ_DB_REQ_NOT_SOL;
    if (behind > (cq->solicited_only ? cq->produced - cq->solicited_at : 0)) {
        nic.counters.arms_behind++;
        fire(cq);
    }
}

void cq_arm(struct cq *cq, uint32_t request)
{
    if (event_has_been_read(cq))
        cq->event_unread = false;
    take_arm_request(cq, request);
}

bool cq_watch_arm_record(struct cq *cq)
{
    if (cq->object.context->trapping)
        return false;

    /* A request found now may be older than the reading of the event; one found later cannot be. */
    uint32_t events = cq->events;
    bool was_read = event_has_been_read(cq);
    bool requested = read_record(&cq->record[CQ_ARM_RECORD]) != ARM_RECORD_TAKEN;
    if (requested)
        take_arm_request(
            cq, be32toh(__atomic_exchange_n(&cq->record[CQ_ARM_RECORD], ARM_RECORD_TAKEN, __ATOMIC_ACQ_REL)));
    if (was_read && cq->events == events)
        cq->event_unread = false;
    return requested;
}

bool cq_can_scatter(const struct cq *cq, uint32_t bytes)
{
    return bytes && bytes <= cq->entry_bytes / 2;
}

static bool has_room(struct cq *cq)
{
    uint32_t consumed = read_record(&cq->record[CONSUMER_RECORD]);
    if (cq->overrun)
        return false;
    if (cq->ignores_overrun || ((cq->produced - consumed) & MASK_24_BITS) < cq->entry_count)
        return true;

    violation("CQ %#x: overrun: %u entries, %u written, consumer index %u", cq->object.handle,
              cq->entry_count, cq->produced, consumed);
    cq->overrun = true;
    cq->async_events++;
    event_raise(cq->object.context, IBV_EVENT_CQ_ERR, cq->user_handle);
    return false;
}

/* libmlx5 vouches only for the fields that it reads, so a program must not come to depend on the others. */
static void describe_error(struct mlx5_err_cqe *cqe, const struct qp *qp, const struct completion *completion)
{
    memset(cqe, JUNK, sizeof *cqe);
    cqe->srqn = htobe32((uint32_t)JUNK << 24 | qp->user_index);
    cqe->s_wqe_opcode_qpn = htobe32((uint32_t)JUNK << 24 | qp->number);
    cqe->syndrome = completion->syndrome;
    cqe->vendor_err_synd = completion->syndrome == SYNDROME(WR_FLUSH_ERR)
                               ? NIC_FLUSH_VENDOR_SYNDROME
                               : (uint8_t)nic.settings.vendor_syndrome;
    if (completion->kind == MLX5_CQE_REQ_ERR || qp->srq)
        cqe->wqe_counter = htobe16(completion->counter);
}

static void describe_success(struct mlx5_cqe64 *cqe, const struct qp *qp, const struct completion *completion)
{
    bool has_length = completion->kind != MLX5_CQE_REQ || has_response(completion->opcode);
    memset(cqe, 0, sizeof *cqe);
    cqe->srqn_uidx = htobe32(qp->user_index);
    cqe->sop_drop_qpn = htobe32((uint32_t)completion->opcode << 24 | qp->number);
    cqe->wqe_counter = htobe16(completion->counter);
    cqe->byte_cnt = has_length ? htobe32(completion->length) : JUNK * 0x01010101U;
    cqe->imm_inval_pkey = completion->immediate;
    bool is_datagram = qp->type == IBV_QPT_UD;
    cqe->flags_rqpn = htobe32(is_datagram ? (uint32_t)completion->has_grh << 28 | completion->source_qp
                                          : qp->attr.dest_qp_num);
    cqe->slid = htobe16(is_datagram ? completion->source_lid : qp->attr.ah_attr.dlid);
    /* Nothing vouches for what a DCT's CQE says of the sender. */
    if (qp->role == ROLE_DCT) {
        cqe->flags_rqpn = htobe32(JUNK * 0x010101U);
        cqe->slid = JUNK * 0x0101U;
    }
    cqe->timestamp = nic.settings.timestamps ? htobe64(clock_publish()) : 0;
}

void cq_complete(struct qp *qp, const struct completion *completion)
{
    bool is_request = completion->kind == MLX5_CQE_REQ || completion->kind == MLX5_CQE_REQ_ERR;
    struct cq *cq = is_request ? qp->send_cq : qp->receive_cq;
    if (!has_room(cq))
        return;
    /* An arm that came before this CQE must not be counted as behind it. */
    cq_watch_arm_record(cq);

    union {
        struct mlx5_cqe64 success;
        struct mlx5_err_cqe error;
    } cqe;
    if (completion->syndrome) {
        describe_error(&cqe.error, qp, completion);
        COUNT(qp, error_cqes);
    } else {
        describe_success(&cqe.success, qp, completion);
    }
    if (is_request)
        COUNT(qp, send_cqes);
    else
        COUNT(qp, receive_cqes);

    /* The CQE proper is the last 64 bytes of an entry. */
    uint8_t *entry = cq->entries + (size_t)(cq->produced % cq->entry_count) * cq->entry_bytes;
    uint8_t *target = entry + cq->entry_bytes - CQE_BYTES;
    uint8_t op_own =
        (uint8_t)(completion->kind << 4 | (cq->produced / cq->entry_count & MLX5_CQE_OWNER_MASK));
    memcpy(target, &cqe, CQE_BYTES - 1);
    if (completion->scattered) {
        bool fits_in_cqe = completion->length <= CQE_BYTES / 2;
        memcpy(fits_in_cqe ? target : entry, completion->scattered, completion->length);
        op_own |= fits_in_cqe ? MLX5_INLINE_SCATTER_32 : MLX5_INLINE_SCATTER_64;
        COUNT(qp, scattered_cqes);
    }
    /* Pairs with the barrier that software puts after its check of the owner bit. */
    __atomic_store_n(target + CQE_BYTES - 1, op_own, __ATOMIC_RELEASE);
    cq->produced++;

    bool solicited = completion->solicited || completion->syndrome;
    if (solicited)
        cq->solicited_at = cq->produced;
    if (cq->armed && (solicited || !cq->solicited_only))
        fire(cq);
}
