/*
 * Brings a connection to rest, so that its channel can move, at either end. Runs on the poller, which looks
 * at the channel in each pass meanwhile. Operations wait in the backlog.
 *
 * A provider with prepare_move() agrees that with its peer, and keeps the connection. Any other connection is
 * cut, and the channel resumes with the next. A NIC cannot tell whether an atomic in flight was applied, so
 * there one end lets its requests finish, and then asks the other end to do the same and to cut.
 * The listener's end begins that, also when the other end moves or goes to a faster rail.
 */
#include "pollers/poller/pass.h"

void pause_take_commands(struct channel *channel, uint32_t commands)
{
    /* As for COMMAND_RESUME: the connection may be new. */
    if (channel->phase == PHASE_RUNNING)
        poller_drain_source(channel->connection.source);
    if (channel->phase >= PHASE_STOPPED)
        return;
    if (commands & COMMAND_MOVE)
        channel->destination = load_relaxed(&channel->commanded_destination);
    if (commands & COMMAND_PAUSE && channel->phase != PHASE_INTERRUPTED)
        channel->outage->peer_would_move = true;
    if (commands & COMMAND_REST && channel->phase != PHASE_INTERRUPTED)
        channel->outage->must_rest = true;
    channel_add_stalls(channel, STALL_PAUSE);
}

static void tell_once_at_rest(struct channel *channel)
{
    if (channel->pause != PAUSE_AT_REST)
        channel_tell_control(channel, CONTROL_AT_REST);
    channel->pause = PAUSE_AT_REST;
}

static bool advance_provider(struct channel *channel)
{
    struct connection *connection = &channel->connection;
    const enum move_progress progress = connection->provider->prepare_move(connection, channel->destination);

    if (progress == MOVE_AT_REST)
        tell_once_at_rest(channel);
    if (progress == MOVE_REFUSED) {
        channel->destination = NULL;
        channel_tell_control(channel, CONTROL_STAYING);
    }
    return progress == MOVE_IDLE;
}

/* Returns whether it has cut. A channel that is to move leaves once the connection is destroyed. */
static bool advance_to_cut(struct channel *channel)
{
    const struct outage *outage = channel->outage;

    if (channel->phase == PHASE_INTERRUPTED || outage->is_unproven)
        return false;
    if (channel->pause == PAUSE_NONE) {
        /* A channel that is closing is not cut for its own move, since its peer would miss the goodbye. */
        if (channel->phase != PHASE_RUNNING && !outage->peer_would_move)
            return false;
        flush_channels(channel->poller);
        if (!channel->may_post)
            return false;
        channel_stop_posting(channel, channel->phase);
        channel->pause = PAUSE_FINISHING;
    }
    if (!channel->connection.provider->cpu_moves_bytes) {
        if (channel_has_in_flight(channel) || (channel->rails && rails_have_in_flight(channel->rails)))
            return false;
        if (!outage->peer_would_move) {
            tell_once_at_rest(channel);
            return false;
        }
    }
    outage_begin(channel, -ECONNABORTED);
    return true;
}

bool pause_advance(struct channel *channel)
{
    if (channel->phase >= PHASE_STOPPED)
        return true;
    if (channel->phase == PHASE_PREPARED)
        return false;
    if (!channel->outage)
        return advance_provider(channel);
    return (!channel->destination && !channel->outage->peer_would_move && !channel->outage->must_rest) ||
           advance_to_cut(channel);
}
