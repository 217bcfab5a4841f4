/*
 * The control thread's half of ending a channel. The poller's half, and the order of the steps, are in
 * pollers/channel/end.c.
 */
#include "ring/base/clock.h"
#include "runtime/control/channel_control.h"
#include "verbs/base/error.h"

enum {
    FIRST_INTRODUCTION_PAUSE_NS = 500000,
    LONGEST_INTRODUCTION_PAUSE_NS = 100000000,
};

void channel_control_command(struct channel_control *control, uint32_t commands)
{
    if (control->is_between_pollers)
        control->held_commands |= commands;
    else if (!control->destroyed)
        channel_command(control->channel, commands);
}

/* A submit that names one of the channel's remotes is refused from here on. */
static void remotes_disown(const struct channel_control *control)
{
    store_relaxed(&control->channel->copy_remote_bits, 0);
    list_for_each_of (struct remote, remote, &control->remotes, node)
        store_relaxed(&remote->place, 0);
}

void channel_control_refuse_operations(struct channel_control *control)
{
    store_relaxed(&control->channel->slot.open, 0);
    remotes_disown(control);
}

void channel_control_fail(struct channel_control *control, int cause)
{
    channel_control_refuse_operations(control);
    if (load_relaxed(&control->channel->commanded_cause) == 0)
        store_relaxed(&control->channel->commanded_cause, cause);
    channel_control_command(control, COMMAND_FAIL);
}

void channel_control_lock_and_command(struct channel_control *control, uint32_t commands)
{
    runtime_lock(control->runtime);
    channel_control_command(control, commands);
    runtime_unlock(control->runtime);
}

void channel_control_lock_and_fail(struct channel_control *control, int cause)
{
    runtime_lock(control->runtime);
    channel_control_fail(control, cause);
    runtime_unlock(control->runtime);
}

bool channel_control_interrupt(struct channel_control *control, int cause)
{
    const bool outlives = control->resumer && control->connected &&
                          (control->channel->rails ? cause_is_of_rail(cause) : cause_is_of_link(cause));

    if (outlives)
        control->resumer->interrupt(control, cause);
    return outlives;
}

bool channel_control_end(struct channel_control *control, int64_t drain_ns)
{
    if (!slot_is_open(&control->channel->slot, control->handle.id))
        return false;
    channel_control_refuse_operations(control);
    control->drain_ns = drain_ns;
    channel_control_command(control, drain_ns == 0 ? COMMAND_STOP : COMMAND_DRAIN);
    return true;
}

void channel_control_cut_short(struct channel_control *control, int64_t drain_ns)
{
    /* A lane ends with its channel, which may need it to drain. */
    if (control->channel->rail || channel_control_end(control, drain_ns) || drain_ns < 0 ||
        (control->drain_ns >= 0 && control->drain_ns <= drain_ns))
        return;
    control->drain_ns = drain_ns;
    channel_control_command(control, COMMAND_DRAIN);
}

int peal_disconnect(struct peal_runtime *runtime, struct peal_channel handle, int64_t drain_ns)
{
    const int result = runtime_check(runtime);

    if (result < 0)
        return result;
    runtime_lock(runtime);
    struct channel_control *control = channel_control_find(runtime, handle);
    if (control)
        channel_control_end(control, drain_ns);
    runtime_unlock(runtime);
    return control ? 0 : -ENOTCONN;
}

void channel_control_lose_peer(struct channel_control *control, int cause)
{
    if (cause == -ESHUTDOWN || (cause == -ECONNRESET && !control->told_cause))
        control->told_cause = cause;
    channel_control_lock_and_fail(control, cause);
}

void channel_control_lose_carrier(struct channel_control *control, int cause)
{
    runtime_lock(control->runtime);
    const bool is_interrupted = channel_control_interrupt(control, cause);
    runtime_unlock(control->runtime);
    if (!is_interrupted)
        channel_control_lose_peer(control, cause);
}

static void settled(struct timer *timer)
{
    channel_control_lock_and_command(container_of(timer, struct channel_control, settle_timer),
                                     COMMAND_SETTLED);
}

static void drain_expired(struct timer *timer)
{
    channel_control_lock_and_command(container_of(timer, struct channel_control, timer), COMMAND_STOP);
}

static void flush_expired(struct timer *timer)
{
    channel_control_lock_and_command(container_of(timer, struct channel_control, timer), COMMAND_GIVE_UP);
}

/* A request times out on a port that is down, and on a closed QP whose goodbye has yet to be heard. */
static void explain_timeout(struct channel_control *control)
{
    const struct domain *domain = control->channel->connection.source->domain;

    if (control->carrier)
        control->carrier->catch_up(control);
    if (control->told_cause != -ESHUTDOWN && domain->provider->is_down && domain->provider->is_down(domain)) {
        store_relaxed(&control->channel->cause, -ENETDOWN);
    } else if (control->told_cause) {
        store_relaxed(&control->channel->cause, control->told_cause);
        store_relaxed(&control->channel->vendor_syndrome, 0);
    }
}

static void hang_up(struct channel_control *control)
{
    struct connection *connection = &control->channel->connection;

    control->has_halted = true;
    if (control->carrier)
        control->carrier->hang_up(control);
    if (connection->provider->connection_halt && !control->lacks_connection)
        connection->provider->connection_halt(connection);
}

void channel_control_abandon(struct channel_control *control)
{
    int32_t none = 0;

    /* The poller would set the cause, from which the peer's goodbye is made. */
    atomic_compare_exchange_strong(&control->channel->cause, &none, -EHOSTDOWN);
    channel_control_lose_peer(control, -EHOSTDOWN);
    hang_up(control);
}

/* The carrier's goodbye would overtake the provider's, which tells the peer what became of its requests. */
static bool says_goodbye_first(const struct channel_control *control)
{
    return control->channel->connection.provider->is_flushed != NULL;
}

static void halt(struct channel_control *control)
{
    struct peal_runtime *runtime = control->runtime;

    if (control->handshake)
        control->cut_handshake_short(control);
    if (load_relaxed(&control->channel->cause) == -ETIMEDOUT)
        explain_timeout(control);
    if (!says_goodbye_first(control))
        hang_up(control);
    timer_start(&runtime->loop, &control->timer, runtime->config.close_timeout_ns, flush_expired);
}

void channel_control_destroy_connection(struct channel_control *control)
{
    struct connection *connection = &control->channel->connection;

    timer_cancel(&control->introduction.pause);
    if (connection->provider->connection_destroy && !control->lacks_connection)
        connection->provider->connection_destroy(connection);
    control->lacks_connection = true;
}

bool channel_control_is_fenced(struct channel_control *control, struct timer *timer,
                               void (*again)(struct timer *timer))
{
    struct connection *connection = &control->channel->connection;
    const int64_t wait_ns =
        connection->state && connection->provider->fence ? connection->provider->fence(connection) : 0;

    if (wait_ns > 0) {
        channel_control_lock_and_command(control, COMMAND_FENCING);
        timer_start(&control->runtime->loop, timer, wait_ns, again);
    }
    return wait_ns == 0;
}

static void finish_if_fenced(struct timer *timer)
{
    struct channel_control *control = container_of(timer, struct channel_control, timer);

    if (!channel_control_is_fenced(control, timer, finish_if_fenced))
        return;
    runtime_lock(control->runtime);
    remotes_disown(control);
    channel_control_command(control, COMMAND_FINISH);
    control->destroyed = true;
    control->runtime->standing--;
    control->runtime->lossy_ends += control->channel->drops_operations && !control->channel->rail;
    runtime_unlock(control->runtime);
    event_count_announce(&control->runtime->set.progress);
}

static void destroy(struct channel_control *control)
{
    timer_cancel(&control->timer);
    timer_cancel(&control->settle_timer);
    if (says_goodbye_first(control))
        hang_up(control);
    channel_control_destroy_connection(control);
    finish_if_fenced(&control->timer);
}

static void resolve(struct job *job)
{
    const struct channel_control *control = container_of(job, struct channel_control, resolving);
    const struct connection *connection = &control->channel->connection;

    connection->provider->resolve(connection, &control->local, &connection->destinations->sought);
}

static void resolved(struct job *job)
{
    struct channel_control *control = container_of(job, struct channel_control, resolving);

    channel_control_lock_and_command(control, COMMAND_RESOLVED);
    channel_control_unpin(control);
}

/* On RoCE the kernel can wait a second for the MAC address. */
static void start_pinned(struct channel_control *control, struct job *job, void (*work)(struct job *job),
                         void (*finish)(struct job *job))
{
    runtime_lock(control->runtime);
    control->pins++;
    runtime_unlock(control->runtime);
    *job = (struct job){.work = work, .finish = finish};
    job_start(control->runtime, job);
}

static void ask_to_introduce(struct channel_control *control)
{
    mailbox_flags_send(&control->runtime->loop.mailbox, &control->channel->control_events, CONTROL_INTRODUCE);
}

void channel_control_introduce(struct channel_control *control)
{
    control->introduction.pause_ns = FIRST_INTRODUCTION_PAUSE_NS;
    control->introduction.due_ns = deadline_after(control->timeout_ns);
    ask_to_introduce(control);
}

static void introduce(struct job *job)
{
    struct channel_control *control = container_of(job, struct channel_control, introduction.step);
    const struct connection *connection = &control->channel->connection;

    control->introduction.result = connection->provider->introduce(connection);
}

static void introduce_again(struct timer *timer)
{
    ask_to_introduce(container_of(timer, struct channel_control, introduction.pause));
}

static void take_introduction(struct job *job)
{
    struct channel_control *control = container_of(job, struct channel_control, introduction.step);
    struct introduction *introduction = &control->introduction;
    const int result = introduction->result;

    if (control->has_halted) {
        /* channel_control_abandon() waits for no pin, and this step may have undone its halt. */
        control->channel->connection.provider->connection_halt(&control->channel->connection);
    } else if (result == -EAGAIN && clock_now_ns() < introduction->due_ns) {
        timer_start(&control->runtime->loop, &introduction->pause, introduction->pause_ns, introduce_again);
        introduction->pause_ns = MIN(2 * introduction->pause_ns, LONGEST_INTRODUCTION_PAUSE_NS);
    } else if (result == -EAGAIN || result == -ETIMEDOUT) {
        channel_control_lose_carrier(control, -ETIMEDOUT);
    } else if (result < 0) {
        channel_control_lose_carrier(control,
                                     result == -EPROTO || error_is_shortage(-result) ? result : -EIO);
    }
    channel_control_unpin(control);
}

void channel_control_take_events(struct mailbox_message *message)
{
    struct channel *channel = container_of(message, struct channel, control_events.message);
    uint32_t events = mailbox_flags_read(&channel->control_events);

    struct channel_control *control = channel->owner;
    struct peal_runtime *runtime = control->runtime;
    if (control->rail_keeper)
        control->rail_keeper->heed(control, events | control->postponed);
    runtime_lock(runtime);
    events |= control->postponed;
    control->postponed = control->pins > 0 ? events : 0;
    const bool postponed = control->postponed != 0;
    const int64_t drain_ns = control->drain_ns;
    const struct mover *mover = control->mover;
    runtime_unlock(runtime);
    if (postponed)
        return;

    if (events & CONTROL_UNIMPORTED)
        mailbox_run(&channel->unimported);
    if (events & CONTROL_SETTLING)
        timer_start(&runtime->loop, &control->settle_timer, control->settle_ns, settled);
    if (events & CONTROL_TEND)
        channel->connection.provider->tend(&channel->connection);
    if (events & CONTROL_DRAINING)
        timer_start(&runtime->loop, &control->timer, drain_ns, drain_expired);
    if (events & CONTROL_CONFIRMING)
        timer_start(&runtime->loop, &control->timer, NOP_PATIENCE_NS, drain_expired);
    if (mover)
        mover->take_events(control, events);
    if (control->resumer)
        control->resumer->take_events(control, events);
    if (events & CONTROL_STOPPED)
        halt(control);
    else if (events & CONTROL_RESOLVE)
        start_pinned(control, &control->resolving, resolve, resolved);
    if (events & CONTROL_DRAINED)
        destroy(control);
    if (events & CONTROL_INTRODUCE && !control->lacks_connection && !control->has_halted)
        start_pinned(control, &control->introduction.step, introduce, take_introduction);
    if (events & CONTROL_RELEASED)
        channel_control_free_soon(control);
}

void channel_controls_free_all(struct peal_runtime *runtime)
{
    jobs_finish_all(runtime);
    list_for_each_of (struct channel_control, control, &runtime->channels, node)
        channel_control_free(control);
}
