/* Work that had to wait: for room, for a credit, or to be split. Runs on the poller. */
#include <endian.h>

#include "pollers/finish.h"

static uint64_t credit_word_of(uint32_t count)
{
    return htole64((uint64_t)~count << 32 | count);
}

/* On a NIC the peer writes its count into our word. A device may place the bytes one at a time. */
static void read_credit_word(struct channel *channel)
{
    const uint64_t word = load_relaxed(&channel->words->inbound);
    const uint32_t count = (uint32_t)le64toh(word);

    if (word == credit_word_of(count) && (int32_t)(count - channel->pair.credit_limit) > 0)
        channel->pair.credit_limit = count;
}

static bool take_credit(struct channel *channel)
{
    if (!channel_has_credit(channel) && channel->words)
        read_credit_word(channel);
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
    channel->pair.advertised = channel->pair.receives.queued;
    if (channel->words)
        channel->words->outbound = credit_word_of(channel->pair.advertised);
    work_queue_push(&channel->pair.sends, &channel->credit);
}

/* Describes as much of `whole`, from `split_bytes` on, as one work request can carry. */
static void cut_piece(struct channel *channel, const struct work *whole)
{
    struct work *piece = &channel->piece.work;
    uint64_t skip = channel->split_bytes;

    *piece = (struct work){.kind = whole->kind,
                           .flags = whole->flags & (WORK_FENCE | WORK_COPIED),
                           .segments = channel->piece_segments,
                           .window = whole->window,
                           .offset = whole->offset + skip};
    for (uint32_t i = 0; i < whole->segment_count; i++) {
        struct segment segment = whole->segments[i];
        if (skip >= segment.length) {
            skip -= segment.length;
            continue;
        }
        if (piece->segment_count == channel->max_segments || piece->length == channel->max_message)
            break;
        segment.address += skip;
        segment.length = MIN(segment.length - skip, channel->max_message - piece->length);
        piece->segments[piece->segment_count++] = segment;
        piece->length += segment.length;
        skip = 0;
    }
}

/* The whole request stays at the head of the backlog until its last piece is queued. */
static bool queue_piece(struct channel *channel, struct request *whole)
{
    if (channel->piece_in_flight)
        return false;
    cut_piece(channel, &whole->work);

    struct work *piece = &channel->piece.work;
    if (channel->split_bytes + piece->length == whole->work.length) {
        if (uses_receive(&whole->work) && !take_credit(channel))
            return false;
        piece->flags = whole->work.flags;
        piece->immediate = whole->work.immediate;
        fifo_pop(&channel->backlog);
    }
    channel->split_bytes += piece->length;
    channel->splitting = whole;
    channel->piece_in_flight = true;
    channel->piece.duties = 0;
    work_queue_push(&channel->pair.sends, &channel->piece);
    return true;
}

struct request *channel_piece_done(struct channel *channel, struct outcome *outcome)
{
    struct request *whole = channel->splitting;

    channel->piece_in_flight = false;
    if (outcome->status < 0 && channel->split_bytes > channel->piece.work.length)
        outcome->flags = PEAL_MAY_ARRIVE;
    if (channel->split_bytes == whole->work.length) {
        channel->split_bytes = 0;
        return whole;
    }
    /* Should the channel end before the next piece, this is how the whole request fails. */
    whole->duties |= DUTY_DOOMED;
    whole->outcome = outcome->status < 0 ? *outcome : outcome_of_failure(-ECANCELED, whole, true);
    return NULL;
}

void channel_refill(struct channel *channel)
{
    struct work_queue *sends = &channel->pair.sends;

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
            if (!queue_piece(channel, request))
                return;
        } else {
            if (uses_receive(&request->work) && !take_credit(channel))
                return;
            fifo_pop(&channel->backlog);
            work_queue_push(sends, request);
        }
    }
}
