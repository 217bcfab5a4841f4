/*
 * A channel's start and end, on its poller. The slow steps are the control thread's:
 *
 *     poller                                       control thread
 *     stops posting          CONTROL_STOPPED  ->   puts the QP in the error state
 *     takes flushed CQEs     CONTROL_DRAINED  ->   destroys the connection, and waits for its fence
 *     completes the rest  <- COMMAND_FINISH
 *     gets its buffers back  CONTROL_RELEASED ->   frees the channel
 *
 * If the device has not flushed by a deadline, COMMAND_GIVE_UP ends the second step.
 */
#include "pollers/channel/finish.h"

enum {
    RECEIVES_PER_POST = 16,
};

void channel_announce(struct channel *channel)
{
    channel->is_unannounced = false;
    if (channel->has_opening)
        request_deliver(channel->poller, channel_event(channel, EVENT_OPENING_SLOT), (struct outcome){0});
}

static void begin_posting(struct channel *channel)
{
    channel->may_post = true;
    channel_update_room(channel);
    channel_activate(channel->poller, channel);
}

/* The handshake of the channel's first connection is done, or that of a later one. */
static void start_connection(struct channel *channel)
{
    channel->phase = channel->drain_waits ? PHASE_DRAINING : PHASE_RUNNING;
    if (channel->connection.provider->start)
        channel->connection.provider->start(&channel->connection);
    if (channel->terms.settles)
        channel_tell_control(channel, CONTROL_SETTLING);
    else
        begin_posting(channel);
    channel_activate(channel->poller, channel);
    if (load_relaxed(&channel->connection.source->cause) != 0)
        channel_lose_connection(channel, load_relaxed(&channel->connection.source->cause));
}

static void start(struct channel *channel)
{
    const struct terms *terms = &channel->terms;
    /* A plain verbs peer gives one credit, which is never used up. */
    const uint32_t limit = COUNTER_ORIGIN + (terms->has_credits ? terms->credits : 1);

    channel_learn_credits(channel, limit);
    channel->credit_cost = terms->has_credits;
    channel->gives_credits = terms->has_credits;
    channel->uses_credit_qp = terms->has_credit_qp;
    /* A peer that counts credits uses no buffer before a credit update, and an update posts them all. */
    channel->unposted_limit = terms->has_credits ? RECEIVES_PER_POST - 1 : 0;
    /* Only a peal peer's channel has the heartbeat that gets an idle one its CQE. */
    if (channel->connection.may_spare_cqes && terms->has_credits && !channel->outage)
        channel->unsignalled_max = MIN(channel->send_depth / 2, REQUESTS_PER_CQE_MAX);
    channel->unsignalled_limit = channel->unsignalled_max;
    channel->unrung_flags = OP_QUIET;
    channel->max_message = MIN(terms->max_message, channel->rails ? STRIPE_MIN_BYTES - 1 : UINT64_MAX);
    channel->send_limit = (int64_t)load_relaxed(&channel->max_send);
    if (channel->pool)
        pool_raise_patience(channel->pool, terms->patience_ns);
    start_connection(channel);
}

void channel_number_midway(struct channel *channel)
{
    struct send_queue *sends = &channel->connection.sends;

    if (channel->connection.is_midway) {
        channel->connection.is_midway = false;
        channel_push_send(channel, channel_pop_backlog(channel));
        sends->posted = sends->queued;
    }
}

static bool has_unflushed(const struct channel *channel)
{
    return untaken_on_channel(channel->poller, load_relaxed(&channel->slot.id));
}

/* Counts only the application's operations, and no receives. */
static bool has_unfinished_operations(const struct channel *channel)
{
    for (struct fifo_node *node = channel->backlog.first; node; node = node->next)
        if (request_in(node)->route != ROUTE_MARKER)
            return true;
    return channel_has_in_flight(channel) || has_unflushed(channel);
}

/* Whether it is a credit update or a quiet copy, which may have asked for no CQE. */
static bool may_be_unsignalled(const struct request *request)
{
    if (request->route == ROUTE_CREDIT)
        return true;
    return request->route <= ROUTE_RING && !(request->duties & ~DUTY_TRACE) &&
           (request->route == ROUTE_RING ? request->op.flags & OP_QUIET
                                         : request->record.state != RECORD_PENDING);
}

/* Whether all that is unfinished may have succeeded long ago, and lack only a CQE. */
static bool lacks_only_cqe(const struct channel *channel)
{
    const struct send_queue *sends = &channel->connection.sends;
    struct fifo_node *node = channel->oldest_send;

    for (uint32_t counter = sends->retired; counter != sends->posted; counter++, node = node->next)
        if (!may_be_unsignalled(request_in(node)))
            return false;
    return channel->unsignalled_max > 0 && sends->posted - sends->retired > channel_own_in_flight(channel) &&
           sends->posted == sends->queued && !channel->backlog.first && !has_unflushed(channel);
}

void channel_stop_posting(struct channel *channel, enum phase phase)
{
    channel->phase = (uint8_t)phase;
    channel->may_post = channel->credit_qp_is_busy = false;
    channel_update_room(channel);
    if (channel->activity != ACTIVE_NOT)
        channel->activity = ACTIVE_FOR_ANYTHING;
}

/* Whether the peer's sends go on succeeding once this end has stopped. Those of a channel that can resume do
 * not. */
static bool drops_late_sends(const struct channel *channel)
{
    return channel->connection.provider->fence && !channel->outage;
}

/* The peer is told of an orderly end only if the cause stays 0. */
static void stop(struct channel *channel, int cause)
{
    const bool was_interrupted = channel->phase == PHASE_INTERRUPTED;

    channel->drops_operations =
        has_unfinished_operations(channel) && (cause == 0 || !lacks_only_cqe(channel));
    if (cause == 0 && channel->drops_operations)
        cause = -ECANCELED;
    if (drops_late_sends(channel))
        store_relaxed(&channel->taken, TAKEN_KNOWN | channel->connection.receives.retired % TAKEN_KNOWN);
    store_relaxed(&channel->cause, cause);
    store_relaxed(&channel->slot.open, 0);
    channel_number_midway(channel);
    channel_stop_posting(channel, PHASE_STOPPED);
    if (channel->connection.provider->stop && !was_interrupted)
        channel->connection.provider->stop(&channel->connection, cause);
    if (load_relaxed(&channel->unsignalled) > 0)
        channel_signal_last(channel);
    channel_tell_control(channel, CONTROL_STOPPED);
}

static void drain(struct channel *channel, enum control_event timer)
{
    if (channel->phase != PHASE_PREPARED && channel->phase != PHASE_INTERRUPTED)
        channel->phase = PHASE_DRAINING;
    /* An accepted channel can be announced by its first message, a moment before it starts. */
    else if (channel->phase == PHASE_INTERRUPTED || (channel->has_opening && !channel->is_unannounced) ||
             (channel->starts_itself && (channel->backlog.first || has_unflushed(channel))))
        channel->drain_waits = true;
    else {
        stop(channel, 0);
        return;
    }
    channel_ask_for_cqe(channel);
    channel_update_room(channel);
    channel_tell_control(channel, timer);
}

void channel_fail(struct channel *channel, int cause)
{
    /* A flushed CQE says only that the QP has failed. The reason may be in a CQE that is still to come. */
    if (channel->phase < PHASE_STOPPED)
        stop(channel, cause == -ECANCELED ? -ECONNABORTED : cause);
    else if (cause != -ECANCELED && load_relaxed(&channel->cause) == -ECONNABORTED)
        store_relaxed(&channel->cause, cause);
    channel_advance(channel);
}

void channel_lose_connection(struct channel *channel, int cause)
{
    if (channel_outlives(channel, cause))
        outage_begin(channel, cause);
    else
        channel_fail(channel, cause);
}

/* The receives that the peer has had to use for this end's sends, from COUNTER_ORIGIN. */
static uint32_t count_sent(const struct channel *channel)
{
    const uint32_t used = load_relaxed(&channel->credits_used);

    return used == channel->used_after_forfeits ? channel->used_before_forfeits : used;
}

/* Where a send succeeds once published, as on shm, one that crossed the peer's close shows only here. */
void channel_take_end(struct channel *channel, const struct event *event)
{
    const bool has_lost_sends =
        event->status == -ESHUTDOWN && (int32_t)(event->counter - count_sent(channel)) < 0;

    if (has_lost_sends || event->flags & EVENT_GOODBYE)
        channel_fail(channel, has_lost_sends ? -EPIPE : event->status);
    else
        channel_lose_connection(channel, event->status);
}

void channel_post_failed(struct channel *channel, bool is_receive)
{
    const struct connection *connection = &channel->connection;
    const int16_t status = connection->fault;
    struct fifo_node *node = channel->oldest_send;

    if (is_receive && connection->receives.posted != connection->receives.queued)
        request_doom(request_of(*receive_at(&connection->receives, connection->receives.posted)), status);
    if (!is_receive && connection->sends.posted != connection->sends.queued) {
        for (uint32_t counter = connection->sends.retired; counter != connection->sends.posted; counter++)
            node = node->next;
        request_doom(request_in(node), status);
    }
    channel_lose_connection(channel, status);
}

static void fail_send(struct channel *channel, int16_t status, bool posted)
{
    struct request *request = channel_pop_send(channel);

    if (channel->phase == PHASE_STOPPED && request->route != ROUTE_CREDIT)
        channel->drops_operations = true;
    channel->has_failed_send = true;
    request_fail(channel, request, outcome_of_failure(status, posted));
}

void channel_send_failed(struct channel *channel, uint32_t counter, int16_t status)
{
    struct send_queue *sends = &channel->connection.sends;

    if (channel_outlives(channel, status)) {
        outage_take_failed_send(channel, counter, status);
        return;
    }
    channel_count_cqe(channel);
    /*
     * Unsignalled requests before a failed one have succeeded. Those before a flushed one may not have. On
     * mlx5 every flushed request has a CQE, which is relied on only for quiet copies, since they may be old.
     */
    while (sends->retired != counter) {
        if (channel->has_failed_send ||
            (status == -ECANCELED &&
             (channel->unsignalled_max == 0 || !may_be_unsignalled(request_in(channel->oldest_send)))))
            fail_send(channel, -ECANCELED, true);
        else
            request_finish(channel, channel_pop_send(channel), (struct outcome){0});
    }
    fail_send(channel, status, true);
    channel_fail(channel, status);
}

static void cancel_receive(struct channel *channel, struct request *request)
{
    request_fail(channel, request, (struct outcome){.status = -ECANCELED});
}

void channel_forget_connection(struct channel *channel)
{
    struct connection *connection = &channel->connection;

    if (connection->state && connection->provider->drained)
        connection->provider->drained(connection);
    if (connection->state && connection->provider->forget)
        connection->provider->forget(connection);
}

/* The connection is destroyed, so every buffer is free, whatever the device did or did not report. */
static void finish(struct channel *channel)
{
    struct connection *connection = &channel->connection;

    poller_drain_source(connection->source);
    const uint64_t position = channel_position(channel, true);
    channel_forget_connection(channel);
    store_relaxed(&channel->slot.live, 0);
    channel->phase = PHASE_FINISHED;
    channel->takes_plainly = false;
    channel_drop_windows(channel);
    if (channel->rail)
        rail_forget(channel);

    for (uint32_t posted = connection->sends.posted - connection->sends.retired;
         connection->sends.retired != connection->sends.queued;) {
        fail_send(channel, -ECANCELED, posted > 0);
        posted -= posted > 0;
    }
    while (channel->backlog.first) {
        struct request *request = channel_pop_backlog(channel);
        if (request->route != ROUTE_MARKER)
            request_fail(channel, request, outcome_of_failure(-ECANCELED, false));
    }
    if (channel->pool)
        channel->returned += pool_recall(channel);
    if (channel->pool && channel->pool->queue.srq && !channel->pool_share.is_over)
        pool_doubt(channel->pool);
    for (; connection->receives.retired != connection->receives.queued; connection->receives.retired++) {
        if (load_relaxed(&channel->buffer_count) > 0)
            channel->returned++;
        else
            cancel_receive(channel, request_of(receive_next(&connection->receives)));
    }
    for (struct fifo_node *node;
         (node = fifo_pop(&channel->pool_share.idle)) || (node = fifo_pop(&channel->receive_backlog));)
        cancel_receive(channel, request_in(node));

    channel->returned += channel->is_unannounced && channel->has_opening;
    /* The application hears nothing of a channel that it was never told of. */
    if (channel->has_events && !(channel->is_tentative && channel->is_unannounced)) {
        const struct outcome outcome = {position, 0, (int16_t)load_relaxed(&channel->cause),
                                        OUTCOME_POSITION};
        request_deliver(channel->poller, channel_event(channel, EVENT_CLOSED_SLOT), outcome);
    } else {
        channel->returned++;
        channel_advance(channel);
    }
}

static bool is_flushed(struct channel *channel)
{
    struct connection *connection = &channel->connection;
    const struct outage *outage = channel->outage;

    if (outage && outage->stage >= OUTAGE_FLUSHED)
        return true;
    if (!connection->provider->flushes)
        return !connection->provider->is_flushed || connection->provider->is_flushed(connection);
    return (connection->sends.retired == connection->sends.posted ||
            (outage && outage->stage == OUTAGE_FLUSHING && channel->has_failed_send &&
             outage->flushed_sends_end == connection->sends.posted)) &&
           (channel->pool ? channel->pool_share.is_over
                          : connection->receives.retired + (outage ? outage->flushed_receives : 0) ==
                                connection->receives.posted);
}

static bool is_flushing_to_resume(const struct channel *channel)
{
    return channel->phase == PHASE_INTERRUPTED && channel->outage &&
           channel->outage->stage == OUTAGE_FLUSHING;
}

/* Whether the peer's goodbye leaves out sends, though none has failed. */
static bool goodbye_lacks_sends(const struct channel *channel)
{
    const uint32_t taken = load_relaxed(&channel->taken_by_peer);

    return taken && !channel->drops_operations && load_relaxed(&channel->cause) == -ESHUTDOWN &&
           (taken - count_sent(channel)) % TAKEN_KNOWN >= TAKEN_KNOWN / 2;
}

void channel_advance(struct channel *channel)
{
    const struct connection *connection = &channel->connection;
    const bool drains =
        channel->phase == PHASE_DRAINING || (channel->phase == PHASE_INTERRUPTED && channel->drain_waits);

    if (drains && !channel->backlog.first && connection->sends.retired == connection->sends.queued &&
        !has_unflushed(channel))
        stop(channel, 0);
    if (is_flushing_to_resume(channel) && is_flushed(channel))
        outage_end_flush(channel);
    if (channel->phase == PHASE_STOPPED && is_flushed(channel)) {
        if (goodbye_lacks_sends(channel))
            store_relaxed(&channel->cause, -EPIPE);
        channel->phase = PHASE_DRAINED;
        channel_tell_control(channel, CONTROL_DRAINED);
    }
    if (channel->phase == PHASE_FINISHED && channel->activity == ACTIVE_NOT && !channel->stalls &&
        channel->returned == load_relaxed(&channel->buffer_count) + EVENT_SLOTS)
        channel_tell_control(channel, CONTROL_RELEASED);
}

void channel_count_returned(struct channel *channel, const struct request *request)
{
    channel->returned++;
    if (channel->outage)
        outage_take_back(channel, request);
    channel_advance(channel);
}

void channel_take_unimport(struct mailbox_message *message)
{
    struct remote *remote = container_of(message, struct remote, message);

    store_relaxed(&remote->slot.live, 0);
    remote->marker.route = ROUTE_MARKER;
    channel_push_backlog(remote->home, &remote->marker);
}

void channel_marker_passed(struct channel *channel, struct request *marker)
{
    struct remote *remote = container_of(marker, struct remote, marker);

    remote->message.run = remote->when_unused;
    mailbox_post(&channel->unimported, &remote->message);
    channel_tell_control(channel, CONTROL_UNIMPORTED);
}

/*
 * Repeats the credit update, which fails if the peer's QP is gone. It would also fail if the peer had yet to
 * make its handshake, so a peer that has not been heard from gets until `peer_due_ns`.
 */
static void probe(struct channel *channel)
{
    struct connection *connection = &channel->connection;
    const bool is_overdue = clock_now_ns() >= channel->terms.peer_due_ns;
    const bool has_met = connection->receives.retired != COUNTER_ORIGIN ||
                         load_relaxed(&channel->words.inbound.credits) ||
                         load_relaxed(&channel->counters.cqes) > 0;

    if (connection->provider->probe) {
        connection->provider->probe(connection, is_overdue);
    } else if (connection->sends.queued - connection->sends.retired == channel->quiet_credits &&
               (has_met || is_overdue)) {
        channel->credit_is_due = true;
        channel_activate(channel->poller, channel);
    }
}

static void take_outage_commands(struct channel *channel, uint32_t commands)
{
    if (commands & COMMAND_START && channel_outlives(channel, load_relaxed(&channel->outage->cause)))
        outage_begin(channel, load_relaxed(&channel->outage->cause));
    if (commands & COMMAND_GIVE_UP && is_flushing_to_resume(channel))
        outage_end_flush(channel);
    if (commands & COMMAND_DETACH && channel->phase == PHASE_INTERRUPTED)
        outage_detach(channel);
    if (commands & COMMAND_RESUME && channel->phase == PHASE_INTERRUPTED) {
        /* A tcp connection that is cut before its poller has put it on its socket would say goodbye. */
        poller_drain_source(channel->connection.source);
        if (outage_attach(channel))
            start_connection(channel);
        else
            stop(channel, -EPROTO);
        if (channel->outage->early_end.kind == EVENT_ENDED)
            channel_take_end(channel, &channel->outage->early_end);
    }
    if (commands & COMMAND_INTERRUPT &&
        channel_outlives(channel, load_relaxed(&channel->outage->commanded_cause)))
        outage_begin(channel, load_relaxed(&channel->outage->commanded_cause));
}

/* A channel without a connection has no events, and the control thread may be giving it another source. */
static void drain_source(const struct channel *channel)
{
    if (!channel->outage || channel->outage->stage != OUTAGE_DETACHED)
        poller_drain_source(channel->connection.source);
}

void channel_take_commands(struct mailbox_message *message)
{
    struct channel *channel = container_of(message, struct channel, commands.message);
    const uint32_t commands = mailbox_flags_read(&channel->commands);

    if (commands & COMMAND_START && channel->phase == PHASE_PREPARED)
        start(channel);
    /* Announce even a channel that the peer has closed already: the peer was told that it had connected. */
    if (commands & COMMAND_START && channel->is_unannounced)
        channel_announce(channel);
    if (commands & COMMAND_START)
        channel_choose_straight_route(channel);
    if (commands & COMMAND_SETTLED && channel->phase < PHASE_INTERRUPTED)
        begin_posting(channel);
    if (commands & COMMAND_RESOLVED)
        channel_take_resolved(channel);
    if (commands & COMMAND_RAILS && channel->phase < PHASE_INTERRUPTED)
        channel_activate(channel->poller, channel);
    if (commands & COMMAND_RECLAIM)
        pool_reclaim_written(channel);
    if (commands & COMMAND_SEARCH)
        pool_search(channel->pool);
    if (commands & (COMMAND_TELL | COMMAND_FORFEIT) && channel->phase == PHASE_RUNNING) {
        channel->forfeit_is_due |= (commands & COMMAND_FORFEIT) != 0;
        channel->credit_is_due = true;
        channel_activate(channel->poller, channel);
    }
    /* Operations that were flushed before a command count as having come first. */
    if (commands & COMMAND_UNIMPORT) {
        struct mailbox_message *unimports = mailbox_take(&channel->unimports);
        poller_drain_rings(channel->poller);
        mailbox_run_chain(unimports);
    }
    /* So do messages that have arrived: the peer may have been told that those sends succeeded. */
    if (commands & (COMMAND_DRAIN | COMMAND_STOP)) {
        poller_drain_rings(channel->poller);
        drain_source(channel);
    }
    /* The goodbye should count the messages that have arrived. */
    if (commands & (COMMAND_DRAIN | COMMAND_STOP) && channel->phase < PHASE_STOPPED &&
        drops_late_sends(channel))
        drain_source(channel);
    if (commands & COMMAND_DRAIN && channel->phase < PHASE_STOPPED)
        drain(channel, CONTROL_DRAINING);
    if (commands & COMMAND_FAIL && channel->phase < PHASE_STOPPED) {
        drain_source(channel);
        if (channel->phase < PHASE_STOPPED)
            stop(channel, load_relaxed(&channel->commanded_cause));
    }
    if (commands & COMMAND_STOP && channel->phase == PHASE_RUNNING && lacks_only_cqe(channel))
        drain(channel, CONTROL_CONFIRMING);
    else if (commands & COMMAND_STOP && channel->phase < PHASE_STOPPED)
        stop(channel, 0);
    if (commands & COMMAND_SIGNAL && channel->phase == PHASE_RUNNING)
        channel_ask_for_cqe(channel);
    if (commands & COMMAND_PROBE && channel->phase == PHASE_RUNNING)
        probe(channel);
    /* Destroying a QP may erase its CQEs: its messages, and all trace of the SRQ buffers that it took. */
    if (commands & (COMMAND_GIVE_UP | COMMAND_LAST_WQE | COMMAND_FENCING))
        drain_source(channel);
    if (commands & COMMAND_FENCING)
        channel->connection.provider->drained(&channel->connection);
    if (commands & COMMAND_LAST_WQE && channel->phase < PHASE_DRAINED)
        channel->pool_share.is_over = true;
    if (channel->outage)
        take_outage_commands(channel, commands);
    if (commands & (COMMAND_MOVE | COMMAND_PAUSE | COMMAND_REST))
        pause_take_commands(channel, commands);
    if (commands & COMMAND_GIVE_UP && channel->phase == PHASE_STOPPED) {
        channel->drops_operations |= has_unfinished_operations(channel);
        channel->phase = PHASE_DRAINED;
        channel_tell_control(channel, CONTROL_DRAINED);
    }
    if (commands & COMMAND_FINISH)
        finish(channel);
    else
        channel_advance(channel);
}
