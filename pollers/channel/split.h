/* Cuts requests into what one work request can carry. Runs on the poller. */
#pragma once

#include "pollers/channel/finish.h"

INLINE struct sge sge_in(const struct extent *extent, uint64_t offset, uint64_t length, uint32_t domain,
                         uint32_t region)
{
    return (struct sge){(uint8_t *)(extent->range.address + offset), length,
                        extent->registration.keys[domain], region};
}

/* Adds to the list of `piece` the local bytes of `whole` from `skip` on, within both limits. */
void split_gather(const struct channel *channel, const struct request *whole, uint64_t skip,
                  uint64_t max_bytes, uint32_t max_sges, struct op *piece);

/* Moves an operation's remote extent on to the one that its offset lies in. */
void split_locate(struct op *op);

INLINE bool split_has_piece(const struct channel *channel)
{
    return channel->pieces_made - channel->pieces_over < PIECES_MAX;
}

/* Puts a piece with this operation at the head of the backlog, and returns it. The channel has one free. */
struct request *split_push_piece(struct channel *channel, struct request *whole, const struct op *op);

/* Puts the next piece of `whole` at the head of the backlog. Returns false if that has to wait. */
bool split_next_piece(struct channel *channel, struct request *whole);

/* Whether a split write must wait until the peer has used the previous length. That raises no event. */
bool split_awaits_peer(const struct channel *channel, const struct op *whole);
/* The length of the write with immediate data whose receive has just been retired. */
uint64_t split_whole_length(struct channel *channel, uint64_t last_piece_bytes);
