/*
 * Writes and reads that no one work request can carry: longer than the port allows, of more SGEs than the
 * device takes, or across a remote's extents. Runs on the poller. A channel has up to PIECES_MAX pieces in
 * flight.
 *
 * With `takes_split_lengths`, a split write with immediate data first writes its whole length to the peer's
 * credit words. They have room for one length, so the peer says when it has used the last.
 */
#include "pollers/channel/split.h"

/* The next run of bytes that one key covers, `skip` bytes into an SGE. */
static struct sge run_at(const struct channel *channel, const struct request *whole, struct sge sge,
                         uint64_t skip)
{
    if (!(whole->duties & DUTY_UNRESOLVED) || sge.region == 0)
        return (struct sge){sge.address + skip, sge.length - skip, sge.key, sge.region};

    const uint64_t offset = (uintptr_t)sge.address + skip;
    const struct region *region = region_at(&channel->poller->set->regions, sge.region);
    const struct extent *extent = region_extent_at(region, offset);
    const uint64_t within = offset - extent->start;
    const uint32_t indirect_key = channel->rails ? 0 : indirect_key_in(region->indirect, channel->domain);

    /* Such an address is no pointer, so it is kept from sends and receives, which are never split anyway. */
    if (indirect_key && (whole->op.kind == OP_WRITE || whole->op.kind == OP_READ) &&
        sge.length - skip > extent->range.length - within)
        return (struct sge){(uint8_t *)(region->extents->range.address + offset), sge.length - skip,
                            indirect_key, sge.region};
    return sge_in(extent, within, MIN(sge.length - skip, extent->range.length - within), channel->domain,
                  sge.region);
}

void split_gather(const struct channel *channel, const struct request *whole, uint64_t skip,
                  uint64_t max_bytes, uint32_t max_sges, struct op *piece)
{
    const struct sge *sge = op_sges(&whole->op);
    const struct sge *end = sge + whole->op.sge_count;

    while (sge != end && piece->sge_count < max_sges && piece->length < max_bytes) {
        if (skip >= sge->length) {
            skip -= sge++->length;
            continue;
        }
        struct sge run = run_at(channel, whole, *sge, skip);
        run.length = MIN(run.length, max_bytes - piece->length);
        piece->list[piece->sge_count++] = run;
        piece->length += run.length;
        skip += run.length;
    }
}

void split_locate(struct op *op)
{
    while (op->offset >= op->extent->length && !op->extent->is_last)
        op->offset -= op->extent++->length;
}

static bool owes_length(const struct channel *channel, const struct op *whole)
{
    return whole->flags & OP_IMMEDIATE && channel->terms.takes_split_lengths && !channel->has_told_length;
}

bool split_awaits_peer(const struct channel *channel, const struct op *whole)
{
    return whole->kind == OP_WRITE && op_is_irregular(channel, whole) && owes_length(channel, whole) &&
           channel->length_taken != load_relaxed(&channel->words.outbound_length.receive);
}

/* The bytes of the application's operation that earlier parts have carried. */
static uint64_t bytes_in_earlier_parts(const struct request *whole)
{
    return whole->op.flags & OP_LAST ? whole->extras->bytes_before : 0;
}

static void describe_length(struct channel *channel, const struct request *whole, struct op *piece)
{
    struct split_length *told = &channel->words.outbound_length;

    store_relaxed(&told->receive, credit_word_of(load_relaxed(&channel->credits_used) + 1));
    store_relaxed(&told->length, htole64(bytes_in_earlier_parts(whole) + whole->op.length));
    *piece = channel->credit.op;
    piece->offset = offsetof(struct credit_words, inbound_length);
    piece->local.address = (uint8_t *)told;
    piece->length = piece->local.length = sizeof *told;
    channel->has_told_length = true;
}

uint64_t split_whole_length(struct channel *channel, uint64_t last_piece_bytes)
{
    struct split_length *told = &channel->words.inbound_length;

    /* The peer counts the credits that it has forfeited among its receives. */
    pool_reclaim_written(channel);

    const uint64_t receive = credit_word_of(channel->connection.receives.retired);
    if (likely(load_relaxed(&told->receive) != receive))
        return last_piece_bytes;

    const uint64_t length = le64toh(load_relaxed(&told->length));
    store_relaxed(&told->receive, 0);
    /*
     * Stored last: a credit update that is posted already may carry this word to the peer, which then
     * overwrites `told` with its next length.
     */
    store_release(&channel->words.outbound.length_taken, receive);
    channel->credit_is_due = true;
    channel_activate(channel->poller, channel);
    return length;
}

/* Only the first piece needs the fence: the others cannot start before it. */
static void describe_piece(struct channel *channel, struct request *whole, struct op *piece)
{
    *piece = (struct op){
        .kind = whole->op.kind,
        .flags = (channel->split_bytes == 0 ? whole->op.flags & OP_FENCE : 0) | OP_LISTED | OP_PIECE,
        .extent = whole->op.extent,
        .offset = whole->op.offset + channel->split_bytes,
        .list = channel->piece_sges + (size_t)(channel->pieces_made % PIECES_MAX) * channel->max_sges,
        .bytes_before = bytes_in_earlier_parts(whole) + channel->split_bytes};
    split_locate(piece);
    split_gather(channel, whole, channel->split_bytes,
                 MIN(channel->max_message, piece->extent->length - piece->offset), channel->max_sges, piece);
    channel->split_bytes += piece->length;
    if (channel->split_bytes == whole->op.length) {
        piece->flags |= (whole->op.flags & OP_IMMEDIATE) | OP_LAST;
        piece->immediate = whole->op.immediate;
        channel->has_told_length = false;
        channel->split_bytes = 0;
        channel_pop_backlog(channel);
    }
}

struct request *split_push_piece(struct channel *channel, struct request *whole, const struct op *op)
{
    struct request *piece = &channel->pieces[channel->pieces_made++ % PIECES_MAX];

    request_route(piece, ROUTE_PIECE);
    piece->whole = whole;
    piece->op = *op;
    fifo_push_first(&channel->backlog, &piece->node);
    channel_update_room(channel);
    return piece;
}

/* The whole request stays in the backlog, behind its newest piece, until the last piece is made. */
bool split_next_piece(struct channel *channel, struct request *whole)
{
    struct op op;

    channel->length_taken = load_relaxed(&channel->words.inbound.length_taken);
    if (!split_has_piece(channel) || split_awaits_peer(channel, &whole->op))
        return false;
    if (owes_length(channel, &whole->op))
        describe_length(channel, whole, &op);
    else
        describe_piece(channel, whole, &op);
    (void)split_push_piece(channel, whole, &op);
    return true;
}
