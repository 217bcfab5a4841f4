/* What an idle channel still owes its peer. The control thread checks at each heartbeat; the poller acts. */
#include "pollers/state/pool.h"

uint32_t channel_upkeep(struct channel *channel)
{
    const uint64_t told = le64toh(load_relaxed(&channel->words.outbound.position));
    const uint32_t used = load_relaxed(&channel->credits_used);
    const uint64_t forfeits = load_relaxed(&channel->words.inbound.forfeits);
    const uint64_t doorbells = load_relaxed(&channel->counters.doorbells);
    uint32_t commands = 0;

    if (channel->pool && clock_now_ns() >= load_relaxed(&channel->pool->search_due_ns))
        commands |= COMMAND_SEARCH;
    if (!channel->terms.has_credits)
        return commands;
    /* A busy channel's position goes with its credits. */
    if (!channel->connection.provider->position && told == channel->last_look.told &&
        told != load_relaxed(&channel->handed.count))
        commands |= COMMAND_TELL;
    if (channel->terms.has_pool && used == channel->last_look.used && channel_credits(channel) > 1)
        commands |= COMMAND_FORFEIT;
    if (forfeits != channel->last_look.forfeits)
        commands |= COMMAND_RECLAIM;
    if (load_relaxed(&channel->unsignalled) > 0 && doorbells == channel->last_look.doorbells)
        commands |= COMMAND_SIGNAL;
    channel->last_look = (struct look){told, forfeits, doorbells, used};
    return commands;
}

void channel_forfeit(struct channel *channel)
{
    struct credit_words *words = &channel->words;
    const uint32_t used = load_relaxed(&channel->credits_used);
    const uint32_t count = MAX(channel_credits(channel), 1) - 1;

    channel->forfeit_is_due = false;
    /* The peer may have yet to match a split write's length with its count of receives. */
    if (load_relaxed(&words->inbound.length_taken) != load_relaxed(&words->outbound_length.receive))
        return;
    if (used != channel->used_after_forfeits)
        channel->used_before_forfeits = used;
    store_relaxed(&channel->credits_used, channel->used_after_forfeits = used + count);
    store_relaxed(&words->outbound.forfeits, credit_word_of(channel->forfeited += count));
    channel->credit.op.immediate += count;
}
