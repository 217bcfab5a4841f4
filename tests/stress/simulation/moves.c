/*
 * For runs with --moves: the workers move channels between pollers, whatever state those are in, and at both
 * ends at once. A move is an excuse for nothing. Where channels move by resuming, every other run has no
 * cuts, and then no atomic may be in doubt.
 */
#include "tests/stress/simulation/model.h"

/* An end whose slot has gone to another channel is not described. */
static void look_at(struct end *end)
{
    struct peal_channel_info info = {.size = sizeof info};
    const uint32_t moves = end->moves, poller = end->poller;

    if (!end->is_moving)
        return;

    const bool is_in_call = end->is_in_move_call;
    const bool is_known = peal_channel_info(end->node->runtime, end->channel, &info) == 0;
    /* Another fiber may have seen something newer during the call. */
    if (moves != end->moves || poller != end->poller || !end->is_moving)
        return;
    if (is_known && info.poller != end->poller) {
        TRACE("end %u is on poller %u", end->id, info.poller);
        REQUIRE(info.poller == end->destination, "moving: end %u has gone to poller %u", end->id,
                info.poller);
        end->node->locals[end->poller].has_lost_handler |= end->delivery == TO_HANDLER;
        end->poller = info.poller;
        census->moves++;
        census->moves_between_pools += end->shares_pool;
        census->moves_of_handlers += end->streams[HANDLER_STREAM].awaited > 0;
        census->moves_of_receives += end->streams[RECEIVE_STREAM].open > 0;
        note_progress();
    }
    if (is_in_call || info.moving_to != 0)
        return;
    REQUIRE(end->poller == end->destination || excuses_of(end), "moving: end %u has stayed, with no cause",
            end->id);
    end->is_moving = false;
}

struct queue *moves_follow(struct end *end)
{
    struct stream *stream = &end->streams[HANDLER_STREAM];

    look_at(end);

    struct queue *queue = &end->node->locals[end->poller];
    if (stream->queue && stream->queue != queue) {
        stream->queue->open -= stream->open;
        queue->open += stream->open;
        stream->queue = queue;
    }
    return queue;
}

static void move(struct end *end)
{
    const uint32_t poller = (end->poller + below(end->node->pollers - 1)) % end->node->pollers + 1;

    TRACE("end %u is to move to poller %u", end->id, poller);
    end->is_moving = end->is_in_move_call = true;
    end->destination = poller;
    end->moves++;

    const int result = peal_move(end->node->runtime, end->channel, poller);
    end->is_in_move_call = false;
    end->is_moving &= result == 0;
    census->moves_at_both_ends += result == 0 && end->peer->is_moving;
    REQUIRE(result == -ENOTCONN ? excuses_of(end) != 0
                                : result == 0 || (result == -ENOSPC && end->shares_pool),
            "moving: end %u got %d: %s", end->id, result, peal_error());
}

void moves_act(struct end *end)
{
    look_at(end);
    if (!end->is_moving)
        move(end);
}

void moves_hold_clock(void)
{
    for (EACH_END(end)) {
        if (!end->is_moving || end->node->is_dead)
            continue;
        look_at(end);
        if (end->is_moving && !excuses_of(end))
            note_progress();
    }
}

bool moves_are_over(void)
{
    bool any = false;

    for (EACH_END(end)) {
        if (end->node->is_dead)
            continue;
        look_at(end);
        any |= end->is_moving;
    }
    return !any;
}
