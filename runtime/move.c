/*
 * Moves a channel to another poller. peal_move() reserves what the channel will need there, on the calling
 * thread. The control thread does the rest, in the steps that pollers/move/hand_over.c lists.
 */
#include <stdlib.h>

#include "pollers/state/pool.h"
#include "ring/base/cancel.h"
#include "ring/base/clock.h"
#include "runtime/connect/listen.h"
#include "runtime/control/channel_control.h"
#include "runtime/control/queues.h"
#include "verbs/base/error.h"
#include "verbs/device/host/placement.h"
#include "verbs/os/thread.h"

enum {
    SHORTEST_RETRY_NS = 50000,
    LONGEST_RETRY_NS = 10000000,
    SHORTEST_DIAL_PAUSE_NS = 1000000,
    LONGEST_DIAL_PAUSE_NS = 100000000,
};

enum stage {
    STAGE_PAUSING,
    STAGE_LEAVING,
    STAGE_INTERRUPTING, /* every thread, to see which are inside a submit */
    STAGE_AWAITING_SUBMITS,
    STAGE_COLLECTING,
    STAGE_SWITCHING,
    STAGE_ARRIVING,
};

struct moving {
    struct mover mover;
    struct move move;
    struct channel_control *control;
    struct completion_source *source; /* with room for the channel: the new poller's, and then the old's */
    struct pool *pool;                /* with a reservation for the channel, until that takes it; or NULL */
    enum stage stage;
    struct timer retry;
    int64_t retry_ns;
    int64_t dial_pause_ns; /* 0 until the first dial */
    int64_t give_up_ns;
};

/* Under the lock. Gives back the room at the poller that the channel does not have. */
static void unreserve(struct moving *moving)
{
    const struct move *move = &moving->move;

    if (moving->source)
        atomic_fetch_sub(&moving->source->reserved, channel_cq_entries(move->channel));
    if (moving->pool)
        pool_leave(moving->pool);
    moving->control->runtime->load[moving->source ? moving->source->poller_index : move->to->index]--;
    free(moving);
}

static void forget(struct moving *moving)
{
    moving->control->mover = NULL;
    unreserve(moving);
}

/* Under the lock. A remote's place lets a submit post on the poller's own thread, with no further check. */
static void set_places_of_remotes(const struct channel_control *control, uint32_t place)
{
    list_for_each_of (struct remote, remote, &control->remotes, node)
        store_release(&remote->place, place);
}

static void end_hand_over(struct moving *moving)
{
    struct channel_control *control = moving->control;
    struct peal_runtime *runtime = control->runtime;
    const struct channel *channel = control->channel;

    runtime_lock(runtime);
    list_remove(&moving->move.node);
    forget(moving);
    control->is_between_pollers = false;
    if (load_relaxed(&channel->slot.open))
        set_places_of_remotes(control, load_relaxed(&channel->place));
    if (control->held_commands)
        channel_control_command(control, control->held_commands);
    control->held_commands = 0;
    /* The resumer goes on from where it was. */
    control->postponed |= control->resumer ? CONTROL_DETACHED : 0;
    runtime_unlock(runtime);
    channel_control_unpin(control);
    event_count_announce(&runtime->set.progress);
}

static void send_step(struct moving *moving, struct poller *poller,
                      void (*step)(struct mailbox_message *message))
{
    runtime_lock(moving->control->runtime);
    moving->move.is_hurried = moving->control->runtime->is_closing;
    runtime_unlock(moving->control->runtime);
    moving->move.message.run = step;
    mailbox_post(&poller->mailbox, &moving->move.message);
}

/* Under the lock. A channel with rails may have changed domains since the call, and now changes back. */
static void exchange_reservations(struct moving *moving)
{
    struct channel *channel = moving->move.channel;
    struct completion_source *old = channel->connection.source;

    channel_control_set_source(moving->control, moving->source);
    channel->poller = moving->move.to;
    channel->pool = moving->pool;
    if (channel->outage && channel->outage->setup.srq)
        channel->outage->setup.srq = &moving->pool->queue;
    moving->source = old;
    moving->pool = NULL;
}

/* A call that has pinned the channel may be reading its source. */
static bool switch_poller(struct moving *moving)
{
    struct channel_control *control = moving->control;

    runtime_lock(control->runtime);
    const bool is_alone = control->pins == 1;
    if (is_alone)
        exchange_reservations(moving);
    runtime_unlock(control->runtime);
    return is_alone;
}

static void retry(struct timer *timer);

/* Takes or sends the current step. */
static void advance(struct moving *moving, bool may_try)
{
    struct peal_runtime *runtime = moving->control->runtime;
    struct move *move = &moving->move;

    if (may_try && moving->stage == STAGE_INTERRUPTING && membarrier_all_threads()) {
        queues_mark_submits(runtime);
        moving->stage = STAGE_AWAITING_SUBMITS;
    }
    /* The second interruption completes the stores of the submits that have ended. */
    if (may_try && moving->stage == STAGE_AWAITING_SUBMITS && !queues_have_marked_submits(runtime) &&
        membarrier_all_threads())
        moving->stage = STAGE_COLLECTING;
    if (may_try && moving->stage == STAGE_SWITCHING && queues_join_concerned(runtime, move) == 0 &&
        switch_poller(moving))
        moving->stage = STAGE_ARRIVING;

    if (may_try && moving->stage == STAGE_LEAVING) {
        send_step(moving, move->from, move_leave);
    } else if (may_try && moving->stage == STAGE_COLLECTING) {
        send_step(moving, move->from, move_collect);
    } else if (may_try && moving->stage == STAGE_ARRIVING) {
        send_step(moving, move->to, move_arrive);
    } else {
        timer_start(&runtime->loop, &moving->retry, moving->retry_ns, retry);
        moving->retry_ns = MIN(moving->retry_ns + moving->retry_ns / 4, LONGEST_RETRY_NS);
        /* A deregistering thread may be the one that has yet to flush. */
        event_count_announce(&runtime->set.progress);
    }
}

static void retry(struct timer *timer)
{
    advance(container_of(timer, struct moving, retry), true);
}

static void take_answer(struct mailbox_message *message)
{
    struct moving *moving = container_of(message, struct moving, move.message);
    const enum move_result result = moving->move.result;

    if (result == MOVE_ENDED || (result == MOVE_DONE && moving->stage == STAGE_ARRIVING)) {
        end_hand_over(moving);
        return;
    }
    if (result == MOVE_DONE)
        moving->stage = moving->stage == STAGE_LEAVING ? STAGE_INTERRUPTING : STAGE_SWITCHING;
    advance(moving, result == MOVE_DONE);
}

static void hand_over(struct channel_control *control)
{
    struct moving *moving = container_of(control->mover, struct moving, mover);
    struct peal_runtime *runtime = control->runtime;

    timer_cancel(&moving->retry);
    runtime_lock(runtime);
    control->pins++;
    control->is_between_pollers = true;
    set_places_of_remotes(control, 0);
    list_append(&runtime->hand_overs, &moving->move.node);
    runtime_unlock(runtime);
    moving->stage = STAGE_LEAVING;
    advance(moving, true);
}

static void stay(struct moving *moving)
{
    struct peal_runtime *runtime = moving->control->runtime;

    timer_cancel(&moving->retry);
    runtime_lock(runtime);
    forget(moving);
    runtime_unlock(runtime);
}

static bool dials(const struct channel_control *control)
{
    return control->resumer && control->resumer->dials;
}

/* The end that dialed cuts nothing until its listener has admitted the next connection. */
static void dial(struct timer *timer)
{
    struct moving *moving = container_of(timer, struct moving, retry);
    struct channel_control *control = moving->control;

    if (clock_now_ns() >= moving->give_up_ns && !control->handshake && !control->is_interrupted) {
        stay(moving);
        return;
    }
    timer_start(&control->runtime->loop, timer, moving->dial_pause_ns, dial);
    moving->dial_pause_ns = MIN(2 * moving->dial_pause_ns, LONGEST_DIAL_PAUSE_NS);
    if (load_relaxed(&control->channel->slot.open))
        control->resumer->replace(control, moving->give_up_ns - clock_now_ns());
}

static void take_events(struct channel_control *control, uint32_t events)
{
    struct moving *moving = container_of(control->mover, struct moving, mover);

    if (events & (CONTROL_STOPPED | CONTROL_STAYING)) {
        stay(moving);
    } else if (events & CONTROL_AT_REST && !control->resumer) {
        hand_over(control);
    } else if (dials(control) && moving->dial_pause_ns == 0) {
        moving->dial_pause_ns = SHORTEST_DIAL_PAUSE_NS;
        moving->give_up_ns = deadline_after(control->channel->outage->transport.resume_timeout_ns);
        timer_start(&control->runtime->loop, &moving->retry, 0, dial);
    }
}

/* Under the lock. */
static int check(const struct channel_control *control, const struct poller *to)
{
    const struct channel *channel = control->channel;
    const struct provider *provider = channel->connection.provider;

    if (!control->connected)
        return refuse(ENOTCONN, "a channel can move only after its handshake");
    if (control->mover)
        return refuse(EBUSY, "the channel is still moving to poller %u", control->mover->to + 1);
    if (to == channel->poller)
        return 0;
    if (channel->rail)
        return refuse(ENOTCONN, "this handle is not of one of the application's channels");
    if (!provider->prepare_move && !resumable_path_of(provider))
        return refuse(EOPNOTSUPP, "a channel of the %s provider cannot move",
                      peal_provider_name(provider->kind));
    if (!provider->prepare_move && !channel->outage)
        return refuse(EOPNOTSUPP,
                      "a channel of the %s provider moves by replacing its connection, so it needs a "
                      "resume_timeout",
                      peal_provider_name(provider->kind));
    if (control->resumer && !dials(control) &&
        !listeners_serve(control->runtime, control->resumer->listener_address))
        return refuse(EHOSTUNREACH, "the channel's listener is closed, so its peer could not dial again");
    if (poller_is_direct(to) && !load_relaxed(&to->owner))
        return refuse(EINVAL, "poller %u is direct, and no thread has its queue open", to->index + 1);
    return 0;
}

/* The poller's `load` is raised already, so a queue that is opened meanwhile makes its own rings. */
static int reserve(struct moving *moving, const struct domain *domain, const struct pool *old_pool)
{
    struct completion_source *source = NULL;
    struct peal_runtime *runtime = moving->control->runtime;
    const struct move *move = &moving->move;
    const struct cq_demand demand = {channel_cq_entries(move->channel), 0,
                                     move->channel->connection.provider};

    if (!membarrier_all_threads())
        return refuse(EOPNOTSUPP, "moving a channel needs membarrier(), which the kernel refuses");

    int result = move->queue ? runtime->set.join(move->queue, move->to) : 0;
    if (result == 0)
        result = queues_join_all(runtime, move->to);
    if (result < 0 || (result = runtime_reserve_source(runtime, move->to, domain, demand, &source)) < 0)
        return result;
    moving->source = source;
    return old_pool ? pool_join(move->to, source, old_pool->kind, &moving->pool) : 0;
}

/* The channel is pinned. */
static int begin(struct channel_control *control, struct poller *to)
{
    struct peal_runtime *runtime = control->runtime;
    struct channel *channel = control->channel;
    struct moving *moving = malloc(sizeof *moving);

    if (!moving)
        return refuse(ENOMEM, "no memory to move a channel");
    runtime_lock(runtime);
    int result = check(control, to);
    const struct domain *domain = channel->connection.source->domain;
    const struct pool *pool = channel->pool;
    *moving = (struct moving){
        {take_events, hand_over, to->index},
        {channel, control->handle.id, control->queue, channel->poller, to, .when_answered = take_answer},
        control,
        .retry_ns = SHORTEST_RETRY_NS};
    const bool goes = result == 0 && to != channel->poller;
    runtime->load[to->index] += goes;
    runtime_unlock(runtime);
    if (!goes) {
        free(moving);
        return result;
    }

    const bool is_preferring = placement_prefer(domain->numa_node);
    const int reserved = reserve(moving, domain, pool);
    placement_restore(is_preferring);
    runtime_lock(runtime);
    result = reserved < 0                                     ? reserved
             : channel_control_find(runtime, control->handle) ? check(control, to)
                                                              : -ENOTCONN;
    if (result == 0) {
        control->mover = &moving->mover;
        store_relaxed(&channel->commanded_destination, moving->source);
        if (dials(control))
            control->postponed |= CONTROL_AGAIN; /* which take_events() gets once the channel is unpinned */
        else
            channel_control_command(control, COMMAND_MOVE);
    } else {
        unreserve(moving);
    }
    runtime_unlock(runtime);
    return result;
}

int peal_move(struct peal_runtime *runtime, struct peal_channel channel, uint32_t poller)
{
    PUT_OFF_CANCELLATION();
    struct channel_control *control;
    struct poller *to;
    int result = runtime_check_may_block(runtime);

    if (result < 0 || (result = runtime_poller(runtime, poller, &to)) < 0 ||
        (result = channel_control_pin(runtime, channel, &control)) < 0)
        return result;
    result = begin(control, to);
    channel_control_unpin(control);
    return result;
}
