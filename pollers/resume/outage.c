/*
 * Replaces a channel's connection, on its poller. The slow steps are in runtime/connect/resume/:
 *
 *     poller                                            control thread
 *     stops posting           CONTROL_INTERRUPTED  ->   puts the QP in the error state
 *     takes flushed CQEs      CONTROL_FLUSHED      ->   destroys the connection
 *     takes its requests back <- COMMAND_DETACH
 *                             CONTROL_DETACHED     ->   makes a connection, and exchanges tallies
 *     posts again             <- COMMAND_RESUME
 *     gets a first CQE        CONTROL_RESUMED      ->   stops the clock of resume_timeout
 *
 * An attempt that fails goes back to COMMAND_DETACH. Each connection counts from COUNTER_ORIGIN, and starts
 * with no credits.
 */
#include "pollers/channel/finish.h"
#include "ring/base/clock.h"

enum {
    SETBACKS_TO_GIVE_UP = 3, /* fewer could be bad luck, for a transfer that outlasts the resume_timeout */
};

/* An event goes again only once it has come back. Outages that fall before then are told as one. */
static void deliver_events(struct channel *channel)
{
    struct outage *outage = channel->outage;

    while (outage->events_owed > 0 && !outage->event_is_out[outage->next_event] &&
           channel->phase < PHASE_FINISHED) {
        const uint8_t event = outage->next_event;
        outage->event_is_out[event] = true;
        outage->next_event = !event;
        outage->events_owed--;
        channel->returned--;
        request_deliver(channel->poller, channel_event(channel, EVENT_INTERRUPTED_SLOT + event),
                        (struct outcome){.status = (int16_t)(event ? 0 : load_relaxed(&outage->cause))});
    }
}

static void owe_event(struct channel *channel)
{
    struct outage *outage = channel->outage;

    if (!channel->has_events)
        return;
    outage->events_owed = outage->events_owed < 3 ? outage->events_owed + 1 : 2;
    deliver_events(channel);
}

void outage_take_back(struct channel *channel, const struct request *request)
{
    for (uint32_t event = 0; event < 2; event++)
        if (request == channel_event(channel, EVENT_INTERRUPTED_SLOT + event))
            channel->outage->event_is_out[event] = false;
    deliver_events(channel);
}

void outage_begin(struct channel *channel, int cause)
{
    struct connection *connection = &channel->connection;
    struct outage *outage = channel->outage;
    const bool is_news = channel->phase != PHASE_INTERRUPTED && !outage->is_unproven;

    /* A flushed CQE says only that the QP has failed. */
    if (is_news || (cause != -ECANCELED && load_relaxed(&outage->cause) == -ECONNABORTED))
        store_relaxed(&outage->cause, cause == -ECANCELED ? -ECONNABORTED : cause);
    /* The handshake may be done, and COMMAND_START on its way. That finds the cause. */
    if (channel->phase == PHASE_PREPARED)
        return;
    if (channel->phase != PHASE_INTERRUPTED) {
        channel->drain_waits = channel->phase == PHASE_DRAINING;
        outage->stage = OUTAGE_FLUSHING;
        outage->peer_would_move = outage->must_rest = false;
        channel->pause = PAUSE_NONE;
        channel_stop_posting(channel, PHASE_INTERRUPTED);
        if (connection->provider->stop)
            connection->provider->stop(connection, -ENOLINK);
        channel_tell_control(channel, CONTROL_INTERRUPTED);
    }
    if (is_news)
        owe_event(channel);
    channel_advance(channel);
}

/* Unsignalled requests before the first failed one have succeeded. Those before a flushed one may not have.
 */
void outage_take_failed_send(struct channel *channel, uint32_t counter, int16_t status)
{
    channel_count_cqe(channel);
    while (status != -ECANCELED && !channel->has_failed_send && channel->connection.sends.retired != counter)
        request_finish(channel, channel_pop_send(channel), (struct outcome){0});
    channel->has_failed_send = true;
    channel->outage->flushed_sends_end = counter + 1;
    outage_begin(channel, status);
}

void outage_end_flush(struct channel *channel)
{
    channel->outage->stage = OUTAGE_FLUSHED;
    channel_tell_control(channel, CONTROL_FLUSHED);
}

/* Counts the messages that have come, and queues the other receives for a new connection, in their order. */
static void gather_receives(struct channel *channel)
{
    struct receive_queue *receives = &channel->connection.receives;
    struct pool_share *share = &channel->pool_share;
    struct fifo unused = {0};

    channel->outage->own.messages += receives->retired - COUNTER_ORIGIN - share->voided;
    channel->outage->flushed_receives = 0;
    while (receive_is_posted(receives))
        fifo_push(&unused, &channel_pop_receive(channel)->node);
    receives->queued = receives->posted = receives->retired = channel->connection.advertised = COUNTER_ORIGIN;
    receives->placed_bytes = 0;
    for (struct fifo_node *node; (node = fifo_pop(&unused));)
        receive_push(receives, &request_in(node)->op);

    if (channel->pool && channel->pool->queue.srq && !share->is_over)
        pool_doubt(channel->pool);
    share->is_over = true;
    share->voided = 0;
    share->lap_start = COUNTER_ORIGIN;
}

/*
 * A path can carry credit updates and still lose every try of one operation, as when its MTU is too small. So
 * the resume_timeout also limits how long an operation is tried again.
 */
static void count_setback(struct channel *channel)
{
    struct outage *outage = channel->outage;
    const int cause = load_relaxed(&outage->cause);

    if (outage->setbacks++ == 0)
        outage->first_setback_ns = clock_now_ns();
    if (outage->setbacks < SETBACKS_TO_GIVE_UP ||
        clock_now_ns() - outage->first_setback_ns < outage->transport.resume_timeout_ns)
        return;
    request_doom(request_in(channel->backlog.first), (int16_t)cause);
    channel_fail(channel, cause);
}

void outage_detach(struct channel *channel)
{
    struct outage *outage = channel->outage;

    poller_drain_source(channel->connection.source);
    if (channel->phase != PHASE_INTERRUPTED)
        return;
    channel_forget_connection(channel);
    outage->early_credit = outage->early_end = (struct event){0};
    if (outage->stage != OUTAGE_DETACHED) {
        outage->stage = OUTAGE_DETACHED;
        gather_receives(channel);
        if (replay_gather(channel))
            count_setback(channel);
    }
    channel_tell_control(channel, CONTROL_DETACHED);
}

/* The control thread has cleared the words that the peer writes. */
static void reset_credits(struct channel *channel)
{
    struct credit_words *words = &channel->words;

    store_relaxed(&channel->credit_limit, COUNTER_ORIGIN);
    store_relaxed(&channel->credits_used, COUNTER_ORIGIN);
    store_relaxed(&words->outbound.forfeits, 0);
    store_relaxed(&words->outbound.length_taken, 0);
    store_relaxed(&words->outbound_length.receive, 0);
    /* EARLIER: whoever reads this count also sees `credits_used` reset. Pairs with flow_of(). */
    store_release(&channel->outage->earlier_messages, channel->outage->peers.messages);
    channel->used_before_forfeits = channel->used_after_forfeits = COUNTER_ORIGIN;
    channel->forfeited = channel->pool_share.reclaimed = 0;
    channel->length_taken = 0;
    channel->forfeit_is_due = false;
    channel->credit_is_due = true;
}

bool outage_attach(struct channel *channel)
{
    struct outage *outage = channel->outage;

    if (!replay_heed_tally(channel))
        return false;
    reset_credits(channel);
    if (channel->rails)
        rails_take_connection(channel);
    if (outage->early_credit.kind == EVENT_CREDIT)
        channel_learn_credits(channel, outage->early_credit.counter);
    channel->pool_share.is_over = channel->has_failed_send = false;
    outage->stage = OUTAGE_NONE;
    outage->is_unproven = true;
    /* A NIC's handshake takes another way than its connection, so its success shows nothing of that. */
    if (channel->connection.provider->take_socket)
        outage_take_proof(channel);
    return true;
}

void outage_take_proof(struct channel *channel)
{
    if (!channel->outage->is_unproven || channel->outage->stage != OUTAGE_NONE)
        return;
    channel->outage->is_unproven = false;
    store_relaxed(&channel->resumes, load_relaxed(&channel->resumes) + 1);
    channel_tell_control(channel, CONTROL_RESUMED);
    owe_event(channel);
}
