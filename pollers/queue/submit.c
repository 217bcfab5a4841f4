/*
 * The calls that submit one operation, and flushing, on the queue's thread. Each call is the steps of
 * accept.h with constants folded in.
 */
#include "pollers/queue/accept.h"

INLINE int64_t submit_as(struct peal_queue *queue, const struct peal_op *op, bool has_key)
{
    const enum submission_form form = form_of(op, false, has_key);
    struct checked checked = {0};

    submit_enter(queue);

    const int result = admit(queue, op, flags_for(op->kind), has_key, &checked);
    if (unlikely(result < 0))
        return submit_leave(queue, result);

    struct ring_pair *pair = checked.pair;
    /* The next operation is likely to be for the same provider. */
    if (!pair && checked.poller_index == queue->local_index && op->kind <= PEAL_READ) {
        queue->calls = checked.channel->path->calls;
        queue->place = load_relaxed(&checked.channel->place);
    }
    if (unlikely(is_long_copy(op) || result == 0 ||
                 (pair ? !ring_pair_is_roomy(pair, submission_bytes(form, op->length)) : is_copy(op)))) {
        /* A copy, so that the operation itself can live in registers. */
        const struct peal_op again = *op;
        return peal_submit(queue, &again, 1, NULL);
    }
    return submit_leave(queue, dispatch(queue, op, take_record(queue, op, &checked), pair, form));
}

/* The first test is one that check_op() makes anyway, so an imported remote pays nothing for keys. */
INLINE int64_t submit_one(struct peal_queue *queue, const struct peal_op *op)
{
    if (is_one_sided(op->kind) && id_index(op->remote.id) >= queue->remote_slots)
        return submit_as(queue, op, true);
    return submit_as(queue, op, false);
}

struct peal_remote peal_remote_of(struct peal_channel channel, uint32_t key)
{
    return (struct peal_remote){(uint64_t)key << 32 | keyed_remote_bits(channel.id)};
}

OUT_OF_LINE int64_t submit_send_copy(struct peal_queue *queue, struct peal_channel channel, const void *data,
                                     size_t length, uint64_t tag, uint32_t flags)
{
    return submit_one(
        queue, &(struct peal_op){PEAL_SEND, flags, tag, .channel = channel, .data = data, .length = length});
}

/* A forked child's queue is all zeroes. */
int64_t peal_send_copy(struct peal_queue *queue, struct peal_channel channel, const void *data, size_t length,
                       uint64_t tag, uint32_t flags)
{
    if (unlikely(!queue->calls.send_copy))
        return submit_send_copy(queue, channel, data, length, tag, flags);
    return queue->calls.send_copy(queue, channel, data, length, tag, flags);
}

/* The bytes are zeroed, since a shm peer can see those of a rehearsal. */
static int64_t warm_long(struct peal_queue *queue, struct peal_channel channel, size_t length)
{
    void *data = NULL;
    const int64_t claim = peal_claim(queue, channel, length, &data);

    if (data)
        memset(data, 0, length);
    return peal_commit(queue, claim, length, 0, PEAL_WARM | PEAL_QUIET);
}

int peal_warm(struct peal_queue *queue, struct peal_channel channel, size_t length)
{
    static const uint8_t nothing[PEAL_COPY_MAX];
    const int64_t result = length > PEAL_COPY_MAX
                               ? warm_long(queue, channel, length)
                               : peal_send_copy(queue, channel, nothing, length, 0, PEAL_WARM | PEAL_QUIET);

    if (result < 0)
        return (int)result;
    peal_flush(queue);
    return 0;
}

OUT_OF_LINE int64_t submit_send(struct peal_queue *queue, struct peal_channel channel,
                                const struct peal_slice *source, uint64_t tag, uint32_t flags)
{
    return submit_one(queue, &(struct peal_op){PEAL_SEND, flags, tag, .channel = channel, .slices = source,
                                               .slice_count = 1});
}

int64_t peal_send(struct peal_queue *queue, struct peal_channel channel, struct peal_slice source,
                  uint64_t tag, uint32_t flags)
{
    return (queue->calls.send ? queue->calls.send : submit_send)(queue, channel, &source, tag, flags);
}

int64_t peal_receive(struct peal_queue *queue, struct peal_channel channel, struct peal_slice destination,
                     uint64_t tag, uint32_t flags)
{
    return submit_one(queue, &(struct peal_op){PEAL_RECEIVE, flags, tag, .channel = channel,
                                               .slices = &destination, .slice_count = 1});
}

OUT_OF_LINE int64_t submit_write_copy(struct peal_queue *queue, struct peal_remote remote, uint64_t offset,
                                      const void *data, size_t length, uint64_t tag, uint32_t flags)
{
    return submit_one(queue, &(struct peal_op){PEAL_WRITE, flags, tag, .remote = remote, .offset = offset,
                                               .data = data, .length = length});
}

int64_t peal_write_copy(struct peal_queue *queue, struct peal_remote remote, uint64_t offset,
                        const void *data, size_t length, uint64_t tag, uint32_t flags)
{
    return (queue->calls.write_copy ? queue->calls.write_copy : submit_write_copy)(queue, remote, offset,
                                                                                   data, length, tag, flags);
}

OUT_OF_LINE int64_t submit_write(struct peal_queue *queue, struct peal_remote remote, uint64_t offset,
                                 const struct peal_slice *source, uint64_t tag, uint32_t flags)
{
    return submit_one(queue, &(struct peal_op){PEAL_WRITE, flags, tag, .remote = remote, .offset = offset,
                                               .slices = source, .slice_count = 1});
}

int64_t peal_write(struct peal_queue *queue, struct peal_remote remote, uint64_t offset,
                   struct peal_slice source, uint64_t tag, uint32_t flags)
{
    return (queue->calls.write ? queue->calls.write : submit_write)(queue, remote, offset, &source, tag,
                                                                    flags);
}

OUT_OF_LINE int64_t submit_read(struct peal_queue *queue, struct peal_remote remote, uint64_t offset,
                                const struct peal_slice *destination, uint64_t tag, uint32_t flags)
{
    return submit_one(queue, &(struct peal_op){PEAL_READ, flags, tag, .remote = remote, .offset = offset,
                                               .slices = destination, .slice_count = 1});
}

int64_t peal_read(struct peal_queue *queue, struct peal_remote remote, uint64_t offset,
                  struct peal_slice destination, uint64_t tag, uint32_t flags)
{
    return (queue->calls.read ? queue->calls.read : submit_read)(queue, remote, offset, &destination, tag,
                                                                 flags);
}

int64_t peal_fetch_add(struct peal_queue *queue, struct peal_remote remote, uint64_t offset, uint64_t addend,
                       uint64_t tag, uint32_t flags)
{
    return submit_one(queue, &(struct peal_op){PEAL_FETCH_ADD, flags, tag, .remote = remote, .offset = offset,
                                               .operand = addend});
}

int64_t peal_compare_swap(struct peal_queue *queue, struct peal_remote remote, uint64_t offset,
                          uint64_t expected, uint64_t desired, uint64_t tag, uint32_t flags)
{
    return submit_one(queue, &(struct peal_op){PEAL_COMPARE_SWAP, flags, tag, .remote = remote,
                                               .offset = offset, .operand = desired, .expected = expected});
}

int64_t peal_masked_fetch_add(struct peal_queue *queue, struct peal_remote remote, uint64_t offset,
                              const struct peal_masked *operands, size_t length, uint64_t tag, uint32_t flags)
{
    return peal_submit(queue,
                       &(struct peal_op){PEAL_MASKED_FETCH_ADD, flags, tag, .remote = remote,
                                         .offset = offset, .length = length, .masked = operands},
                       1, NULL);
}

int64_t peal_masked_compare_swap(struct peal_queue *queue, struct peal_remote remote, uint64_t offset,
                                 const struct peal_masked *operands, size_t length, uint64_t tag,
                                 uint32_t flags)
{
    return peal_submit(queue,
                       &(struct peal_op){PEAL_MASKED_COMPARE_SWAP, flags, tag, .remote = remote,
                                         .offset = offset, .length = length, .masked = operands},
                       1, NULL);
}

static OUT_OF_LINE void flush_all(struct peal_queue *queue)
{
    queue_publish(queue);
    if (queue->local)
        poller_flush(queue->local);
}

void peal_flush(struct peal_queue *queue)
{
    struct poller *poller = queue->local;

    /* Where one doorbell is all that there is to do, this ends in a tail call. */
    if (!poller ||
        (uintptr_t)queue->unflushed.first | (uintptr_t)load_relaxed(&poller->mailbox.newest) |
            (uintptr_t)load_relaxed(&poller->queue_table) ||
        !poller->active.first || poller->active.first->next) {
        flush_all(queue);
        return;
    }

    struct channel *channel = container_of(fifo_take_all(&poller->active), struct channel, active_node);
    channel->path->flush(channel);
}
