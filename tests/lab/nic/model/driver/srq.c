/* Shared receive queues: their creation, and the list of WQEs that messages take from. Any thread. */
#include "tests/lab/nic/model/driver/command.h"

#include <errno.h>

static uint32_t power_of_two_above(uint32_t value)
{
    uint32_t power = 2;
    while (power <= value)
        power *= 2;
    return power;
}

int srq_create(const struct command *command)
{
    struct mlx5_ib_create_srq driver;
    COMMAND_READ(command, UVERBS_ATTR_UHW_IN, driver);
    if (!nic.settings.max_srq || driver.flags & MLX5_SRQ_FLAG_SIGNATURE ||
        command_number(command, UVERBS_ATTR_CREATE_SRQ_TYPE) != IBV_SRQT_BASIC)
        return EOPNOTSUPP;

    struct object *pd = command_object(command, UVERBS_ATTR_CREATE_SRQ_PD_HANDLE, OBJECT_PD);
    uint32_t max_wr = (uint32_t)command_number(command, UVERBS_ATTR_CREATE_SRQ_MAX_WR);
    uint32_t max_sge = (uint32_t)command_number(command, UVERBS_ATTR_CREATE_SRQ_MAX_SGE);
    /* libmlx5 has rounded both up, so refuse only what no allowed size rounds to. */
    if (!pd || max_wr / 2 >= nic.settings.max_srq_wr || max_sge / 2 >= nic.settings.max_srq_sge)
        return EINVAL;
    if (nic.live[OBJECT_SRQ] >= nic.settings.max_srq)
        return ENOMEM;

    struct srq *srq = object_create(command->context, OBJECT_SRQ, sizeof *srq);
    srq->pd = pd;
    srq->entries = (uint8_t *)(uintptr_t)driver.buf_addr;
    srq->record = (uint32_t *)(uintptr_t)driver.db_addr;
    srq->entry_count = power_of_two_above(max_wr);
    srq->entry_bytes = power_of_two_above(max_sge) * SEGMENT_BYTES;
    pd->users++;

    struct mlx5_ib_create_srq_resp response = {.srqn = srq->object.handle};
    command_return_handle(command, UVERBS_ATTR_CREATE_SRQ_HANDLE, srq->object.handle);
    COMMAND_WRITE(command, UVERBS_ATTR_CREATE_SRQ_RESP_MAX_WR, max_wr);
    COMMAND_WRITE(command, UVERBS_ATTR_CREATE_SRQ_RESP_MAX_SGE, max_sge);
    COMMAND_WRITE(command, UVERBS_ATTR_UHW_OUT, response);
    return 0;
}

int srq_destroy(const struct command *command)
{
    struct srq *srq = command_object(command, UVERBS_ATTR_DESTROY_SRQ_HANDLE, OBJECT_SRQ);
    if (!srq)
        return EINVAL;
    if (srq->object.users)
        return EBUSY;

    struct ib_uverbs_destroy_srq_resp response = {0};
    COMMAND_WRITE(command, UVERBS_ATTR_DESTROY_SRQ_RESP, response);
    object_release(&srq->object);
    return 0;
}

/* One WQE always stays with software, as the list's tail. */
uint16_t srq_posted(struct srq *srq)
{
    uint16_t posted = (uint16_t)(read_record(srq->record) - srq->consumed);
    if (posted >= srq->entry_count && !srq->broken) {
        violation("SRQ %#x: overflow: %u entries, %u posted", srq->object.handle, srq->entry_count, posted);
        srq->broken = true;
    }
    return srq->broken ? 0 : posted;
}

static const struct mlx5_wqe_srq_next_seg *link_at(const struct srq *srq, uint16_t index)
{
    return (const void *)(srq->entries + (size_t)index * srq->entry_bytes);
}

uint16_t srq_take(struct srq *srq)
{
    uint16_t index = srq->head;
    srq->head = be16toh(link_at(srq, index)->next_wqe_index);
    srq->consumed++;
    if (srq->head >= srq->entry_count || srq->head == index) {
        violation("SRQ %#x: the WQE at %u links to %u, of %u entries", srq->object.handle, index, srq->head,
                  srq->entry_count);
        srq->broken = true;
    }
    return index;
}

const struct mlx5_wqe_data_seg *srq_segments(const struct srq *srq, uint16_t index)
{
    return (const void *)(link_at(srq, index) + 1);
}
