/*
 * Reads a channel's position, which is how many of its messages the peer's application has been handed, and
 * how far that peer is behind. Any thread.
 */
#include <sched.h>

#include "pollers/state/work.h"

#define POSITION_IS_FINAL (UINT64_C(1) << 63)

/* Without a provider's `position`, the credit words have it, beside its complement. 0 if torn. */
static uint64_t position_told(const struct channel *channel)
{
    const uint64_t word = load_relaxed(&channel->words.inbound.position);

    return word == ~load_relaxed(&channel->words.inbound.not_position) ? le64toh(word) : 0;
}

uint64_t channel_position(struct channel *channel, bool is_final)
{
    const struct connection *connection = &channel->connection;
    uint64_t known = load_relaxed(&channel->position);

    while (!(known & POSITION_IS_FINAL)) {
        const uint64_t told = connection->provider->position ? connection->provider->position(connection)
                                                             : position_told(channel);
        const uint64_t position = MAX(known, told & ~POSITION_IS_FINAL);
        if ((position == known && !is_final) ||
            atomic_compare_exchange_strong(&channel->position, &known,
                                           position | (is_final ? POSITION_IS_FINAL : 0)))
            return position;
    }
    return known & ~POSITION_IS_FINAL;
}

/* The position is read first, so that it is not ahead of the count of messages. */
static struct peal_flow flow_of(struct channel *channel)
{
    const uint32_t handed = (uint32_t)channel_position(channel, false);
    /* Pairs with EARLIER in pollers/resume/outage.c. */
    const uint32_t earlier = channel->outage ? load_acquire(&channel->outage->earlier_messages) : 0;
    const uint32_t forfeited = (uint32_t)le64toh(load_relaxed(&channel->words.outbound.forfeits));
    const uint32_t used = load_relaxed(&channel->credits_used);
    const int32_t lag = (int32_t)(earlier + used - COUNTER_ORIGIN - forfeited - handed);
    const int32_t credits = (int32_t)(channel_credit_limit(channel) - used);

    return (struct peal_flow){.lag = (uint32_t)MAX(lag, 0),
                              .backlog = load_relaxed(&channel->backlog_count),
                              .credits = (uint32_t)MAX(credits, 0)};
}

/* READERS: either the reader sees the channel closed, or whoever frees the channel sees the reader. */
bool channel_read_flow(struct channel *channel, uint64_t id, struct peal_flow *flow)
{
    /* Threads that keep asking about a closed channel must not keep its count above 0. */
    if (id == 0 || !slot_is_open(&channel->slot, id))
        return false;
    atomic_fetch_add(&channel->flow_readers, 1);

    const bool is_open = slot_is_open(&channel->slot, id);
    if (is_open)
        *flow = flow_of(channel);
    atomic_fetch_sub(&channel->flow_readers, 1);
    return is_open;
}

/* Pairs with READERS. A read-modify-write, so that a later reader acquires the close. */
void channel_await_flow_readers(struct channel *channel)
{
    while (atomic_fetch_add(&channel->flow_readers, 0) > 0)
        sched_yield();
}
