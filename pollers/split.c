/*
 * Writes and reads that no one work request can carry: longer than the port allows, of more segments than the
 * device takes, or across a remote's extents. Runs on the poller. A channel has one piece in flight at a
 * time.
 */
#include "pollers/split.h"

/* The next run of bytes that one key covers, `skip` bytes into a segment. */
static struct segment run_at(const struct channel *channel, const struct request *whole,
                             struct segment segment, uint64_t skip)
{
    if (!(whole->duties & DUTY_UNRESOLVED))
        return (struct segment){segment.address + skip, segment.length - skip, segment.key, segment.region};

    const uint64_t offset = (uintptr_t)segment.address + skip;
    const struct extent *extent =
        region_extent_at(region_at(&channel->poller->crew->regions, segment.region), offset);
    const uint64_t within = offset - extent->start;
    return segment_in(extent, within, MIN(segment.length - skip, extent->range.length - within),
                      channel->domain, segment.region);
}

void split_gather(const struct channel *channel, const struct request *whole, uint64_t skip,
                  uint64_t max_bytes, uint32_t max_segments, struct work *piece)
{
    const struct segment *segment = whole->work.segments;
    const struct segment *end = segment + whole->work.segment_count;

    while (segment != end && piece->segment_count < max_segments && piece->length < max_bytes) {
        if (skip >= segment->length) {
            skip -= segment++->length;
            continue;
        }
        struct segment run = run_at(channel, whole, *segment, skip);
        run.length = MIN(run.length, max_bytes - piece->length);
        piece->segments[piece->segment_count++] = run;
        piece->length += run.length;
        skip += run.length;
    }
}

void split_locate(struct work *work)
{
    while (work->offset >= work->window->length && !work->window->is_last)
        work->offset -= work->window++->length;
}

/* The whole request stays at the head of the backlog until its last piece is queued. */
bool split_queue_piece(struct channel *channel, struct request *whole)
{
    struct work *piece = &channel->piece.work;

    if (channel->piece_in_flight)
        return false;
    *piece = (struct work){.kind = whole->work.kind,
                           .flags = whole->work.flags & (WORK_FENCE | WORK_COPIED),
                           .segments = channel->piece_segments,
                           .window = whole->work.window,
                           .offset = whole->work.offset + channel->split_bytes};
    split_locate(piece);
    split_gather(channel, whole, channel->split_bytes,
                 MIN(channel->max_message, piece->window->length - piece->offset), channel->max_segments,
                 piece);

    if (channel->split_bytes + piece->length == whole->work.length) {
        if (uses_receive(&whole->work) && !channel_take_credit(channel))
            return false;
        piece->flags |= whole->work.flags & WORK_IMMEDIATE;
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

struct request *split_piece_done(struct channel *channel, struct outcome *outcome)
{
    struct request *whole = channel->splitting;

    channel->piece_in_flight = false;
    whole->timestamp_ns = channel->piece.timestamp_ns;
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
