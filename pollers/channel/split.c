/*
 * Writes and reads that no one work request can carry: longer than the port allows, of more segments than the
 * device takes, or across a remote's extents. Runs on the poller. A channel has one piece in flight at a
 * time.
 */
#include "pollers/channel/split.h"

/* The next run of bytes that one key covers, `skip` bytes into a segment. */
static struct sge run_at(const struct channel *channel, const struct request *whole, struct sge sge,
                         uint64_t skip)
{
    if (!(whole->duties & DUTY_UNRESOLVED))
        return (struct sge){sge.address + skip, sge.length - skip, sge.key, sge.region};

    const uint64_t offset = (uintptr_t)sge.address + skip;
    const struct extent *extent =
        region_extent_at(region_at(&channel->poller->set->regions, sge.region), offset);
    const uint64_t within = offset - extent->start;
    return sge_in(extent, within, MIN(sge.length - skip, extent->range.length - within), channel->domain,
                  sge.region);
}

void split_gather(const struct channel *channel, const struct request *whole, uint64_t skip,
                  uint64_t max_bytes, uint32_t max_sges, struct work *piece)
{
    const struct sge *sge = whole->work.sges;
    const struct sge *end = sge + whole->work.sge_count;

    while (sge != end && piece->sge_count < max_sges && piece->length < max_bytes) {
        if (skip >= sge->length) {
            skip -= sge++->length;
            continue;
        }
        struct sge run = run_at(channel, whole, *sge, skip);
        run.length = MIN(run.length, max_bytes - piece->length);
        piece->sges[piece->sge_count++] = run;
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
                           .sges = channel->piece_sges,
                           .window = whole->work.window,
                           .offset = whole->work.offset + channel->split_bytes};
    split_locate(piece);
    split_gather(channel, whole, channel->split_bytes,
                 MIN(channel->max_message, piece->window->length - piece->offset), channel->max_sges, piece);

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
    work_queue_push(&channel->qp.sends, &channel->piece);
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
