/* Reads a channel's position: how many of its messages the peer's application has been handed. Any thread. */
#include "pollers/state/channel.h"

#define POSITION_IS_FINAL (UINT64_C(1) << 63)

/* With `writes_credits`, the peer writes the position and its complement in each update. 0 if torn. */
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
        if (atomic_compare_exchange_strong(&channel->position, &known,
                                           position | (is_final ? POSITION_IS_FINAL : 0)))
            return position;
    }
    return known & ~POSITION_IS_FINAL;
}
