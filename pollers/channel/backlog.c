/* Work that had to wait: for room, for a credit, or to be split. Runs on the poller. */
#include <endian.h>

#include "pollers/channel/split.h"
#include "verbs/shm/lane.h"

static uint64_t credit_word_of(uint32_t count)
{
    return htole64((uint64_t)~count << 32 | count);
}

/* On a NIC the peer writes its count into our word. A device may place the bytes one at a time. */
static void read_credit_word(struct channel *channel)
{
    const uint64_t word = load_relaxed(&channel->words->inbound);
    const uint32_t count = (uint32_t)le64toh(word);

    if (word == credit_word_of(count) && (int32_t)(count - channel->qp.credit_limit) > 0)
        channel->qp.credit_limit = count;
}

bool channel_take_credit(struct channel *channel)
{
    if (!channel_has_credit(channel) && channel->words)
        read_credit_word(channel);
    else if (!channel_has_credit(channel))
        lane_take_credits(&channel->qp);
    if (!channel_has_credit(channel))
        return false;
    channel->credits_used += channel->credit_cost;
    return true;
}

/* It goes ahead of the backlog, which may be waiting for the very traffic that this credit allows. */
void channel_queue_credit(struct channel *channel)
{
    channel->credit_waits = channel->credit_in_flight || !channel_has_room(channel);
    if (channel->credit_waits)
        return;
    channel->credit_in_flight = true;
    channel->qp.advertised = channel->qp.receives.queued;
    if (channel->words)
        channel->words->outbound = credit_word_of(channel->qp.advertised);
    work_queue_push(&channel->qp.sends, &channel->credit);
}

/* Short copied writes need nothing but room. */
INLINE void refill_with_short_writes(struct channel *channel)
{
    struct work_queue sends = channel->qp.sends;
    struct fifo_node *node = channel->backlog.first;

    for (const uint32_t end = sends.retired + channel->send_room; node && (int32_t)(end - sends.queued) > 0;
         node = node->next) {
        struct request *request = request_in(node);
        if (request->work.kind != WORK_WRITE || request->work.flags != WORK_COPIED ||
            request->work.length > channel->short_bytes)
            break;
        work_queue_push(&sends, request);
    }
    channel->qp.sends.queued = sends.queued;
    channel->backlog.first = node;
}

void channel_refill(struct channel *channel)
{
    struct work_queue *sends = &channel->qp.sends;

    refill_with_short_writes(channel);

    while (channel->backlog.first && channel_has_room(channel)) {
        struct request *request = request_in(channel->backlog.first);
        if (unlikely(request->route == ROUTE_MARKER)) {
            if (sends->posted != sends->queued)
                return;
            fifo_pop(&channel->backlog);
            channel_marker_passed(channel, request);
        } else if (unlikely(is_oversized(channel, &request->work))) {
            if (sends->retired != sends->queued)
                return;
            request_doom(request, -EMSGSIZE);
            channel_fail(channel, -EMSGSIZE);
        } else if (unlikely(needs_split(channel, &request->work))) {
            if (!split_queue_piece(channel, request))
                return;
        } else {
            if (uses_receive(&request->work) && !channel_take_credit(channel))
                return;
            fifo_pop(&channel->backlog);
            work_queue_push(sends, request);
        }
    }
}
