/*
 * Opens and closes queues on the calling thread, and frees closed ones on the control thread. A closed queue
 * may still be owed completions, and a device may be reading its payloads, so a timer, the sweep, goes on
 * reaping the queue until nothing is left. The queue then leaves the pollers' tables, and is freed after a
 * grace period.
 */
#include "runtime/control/queues.h"

#include <stdlib.h>

#include "pollers/poller/queue_table.h"
#include "pollers/state/subscription.h"
#include "ring/base/cancel.h"
#include "runtime/control/channel_control.h"
#include "verbs/base/error.h"
#include "verbs/base/handlers.h"

enum {
    FIRST_SWEEP_NS = 10000000, /* long enough for several changes to share one grace period */
    LAST_SWEEP_NS = 1000000000,
    SHORTEST_PAUSE_NS = 20000,
};

/* The bits of the runtime's `sweep` message. */
enum {
    SWEEP_SOON = 1 << 0,
    SWEEP_NOW = 1 << 1,
};

/* The runtime's side of a queue. Under the runtime's lock. */
struct queue_owner {
    struct list node;
    struct peal_runtime *runtime;
    struct peal_queue *queue;
    struct handler_probe probe; /* only for a poller's own queue */
    uint32_t references;
    bool closed;      /* the control thread now reaps the queue */
    bool is_freeable; /* counted in the runtime's `freeable_queues` */
};

static void set_freeable(struct queue_owner *owner, bool is_freeable)
{
    atomic_fetch_add(&owner->runtime->freeable_queues, (int)is_freeable - (int)owner->is_freeable);
    owner->is_freeable = is_freeable;
}

static void owner_free(struct queue_owner *owner)
{
    list_remove(&owner->node);
    if (owner->probe.thread)
        handler_probe_remove(&owner->probe);
    queue_close(owner->queue);
    store_relaxed(&owner->runtime->sweep_is_stuck, false);
    set_freeable(owner, false);
    free(owner);
}

static bool leave_queue_tables(struct peal_runtime *runtime, const struct peal_queue *queue)
{
    for (uint32_t i = 0; i < runtime->set.poller_count; i++) {
        const struct ring_pair *pair = queue_ring_pair(queue, i);
        if (pair && queue_table_remove(&runtime->set.pollers[i], pair, &runtime->replaced_queue_tables) < 0)
            return false;
    }
    return true;
}

static void free_condemned(struct peal_runtime *runtime)
{
    queue_table_free_all(&runtime->condemned_queue_tables);
    list_for_each_of (struct queue_owner, owner, &runtime->condemned_queues, node)
        owner_free(owner);
}

/* Returns whether a grace period is still under way. */
static bool follow_grace(struct peal_runtime *runtime)
{
    const bool is_over = !runtime->condemned_queue_tables.first ||
                         grace_is_over(&runtime->set, &runtime->lock, runtime->grace, GRACE_TABLE_LEFT);

    if (is_over)
        free_condemned(runtime);
    return !is_over;
}

/* Reaps a closed queue. One that nothing needs is condemned: freed after the next grace period. */
static void reap_closed(struct peal_runtime *runtime, struct queue_owner *owner, bool may_condemn)
{
    if (queue_collect(owner->queue, &(struct sink){0}))
        runtime->sweep_ns = FIRST_SWEEP_NS;
    queue_publish(owner->queue);
    set_freeable(owner, owner->references == 0 && queue_is_settled(owner->queue));
    if (!may_condemn || !owner->is_freeable || !leave_queue_tables(runtime, owner->queue))
        return;
    for (uint32_t i = 0; i < runtime->set.poller_count; i++)
        runtime->set.pollers[i].tally.refusals += load_relaxed(&owner->queue->refusals[i]);
    list_remove(&owner->node);
    list_append(&runtime->condemned_queues, &owner->node);
}

static void sweep(struct timer *timer)
{
    struct peal_runtime *runtime = container_of(timer, struct peal_runtime, sweep_timer);
    const bool in_grace = follow_grace(runtime);
    bool again = in_grace;

    /* The lock's holder may be in a slow registration. Freeing queues can wait for that; reaping cannot. */
    const bool has_domain_lock = pthread_mutex_trylock(&runtime->domain_lock) == 0;
    runtime_lock(runtime);
    list_for_each_of (struct queue_owner, owner, &runtime->queues, node) {
        if (owner->closed) {
            reap_closed(runtime, owner, has_domain_lock && !in_grace);
            again = true;
        }
    }
    if (!in_grace && runtime->replaced_queue_tables.first) {
        runtime->condemned_queue_tables = runtime->replaced_queue_tables;
        fifo_take_all(&runtime->replaced_queue_tables);
        runtime->grace = grace_begin(&runtime->set);
        runtime->sweep_ns = FIRST_SWEEP_NS;
        again = true;
    }
    runtime_unlock(runtime);
    if (has_domain_lock)
        pthread_mutex_unlock(&runtime->domain_lock);

    if (again)
        timer_start(&runtime->loop, timer, runtime->sweep_ns, sweep);
    runtime->sweep_ns = MIN(2 * runtime->sweep_ns, LAST_SWEEP_NS);
}

static void schedule_sweep(struct mailbox_message *message)
{
    struct peal_runtime *runtime = container_of(message, struct peal_runtime, sweep.message);

    if (mailbox_flags_read(&runtime->sweep) & SWEEP_NOW) {
        runtime->sweep_ns = FIRST_SWEEP_NS;
        sweep(&runtime->sweep_timer);
        return;
    }
    if (runtime->sweep_timer.expire && runtime->sweep_ns == FIRST_SWEEP_NS)
        return;
    runtime->sweep_ns = FIRST_SWEEP_NS;
    timer_start(&runtime->loop, &runtime->sweep_timer, FIRST_SWEEP_NS, sweep);
}

static void ask_for_sweep(struct peal_runtime *runtime)
{
    mailbox_flags_send(&runtime->loop.mailbox, &runtime->sweep, SWEEP_SOON);
}

/* Under the lock. The queue is taken to be freeable until a sweep finds otherwise. */
static void hand_to_sweep(struct queue_owner *owner)
{
    owner->closed = true;
    set_freeable(owner, true);
    ask_for_sweep(owner->runtime);
}

/* Has this thread's direct pollers answer a grace period. Calls no handler: the caller may hold a lock. */
static void flush_my_pollers(const struct poller_set *set)
{
    for (uint32_t i = set->first_direct; i < set->poller_count; i++)
        if (poller_is_mine(&set->pollers[i]))
            poller_flush(&set->pollers[i]);
}

/*
 * Keeps a loop that opens and closes queues from outrunning the sweep. A stalled thread can hold the sweep up
 * for ever, so after one wait in vain nobody waits until a queue has been freed.
 */
static void await_sweep(struct peal_runtime *runtime)
{
    const int64_t start_ns = clock_now_ns();

    while (atomic_load(&runtime->freeable_queues) >= FREEABLE_QUEUES_MAX &&
           !load_relaxed(&runtime->sweep_is_stuck)) {
        const int64_t waited_ns = clock_now_ns() - start_ns;
        if (waited_ns >= SWEEP_WAIT_NS) {
            store_relaxed(&runtime->sweep_is_stuck, true);
            return;
        }
        flush_my_pollers(&runtime->set);
        mailbox_flags_send(&runtime->loop.mailbox, &runtime->sweep, SWEEP_NOW);
        nanosleep(&(struct timespec){.tv_nsec = MAX(waited_ns / 8, SHORTEST_PAUSE_NS)}, NULL);
    }
}

int queue_refer(struct peal_runtime *runtime, struct peal_queue *queue)
{
    struct queue_owner *owner = queue->owner;

    if (queue->set != &runtime->set)
        return refuse(EINVAL, "the queue in the channel options is another runtime's");
    owner->references++;
    return 0;
}

void queue_unrefer(struct peal_runtime *runtime, struct peal_queue *queue)
{
    struct queue_owner *owner = queue->owner;

    if (--owner->references == 0 && owner->closed)
        ask_for_sweep(runtime);
}

/* Gives a queue its ring pair to a poller, unless the queue has one or is that poller's own. */
static int queue_join(struct peal_queue *queue, struct poller *poller)
{
    PUT_OFF_CANCELLATION();
    struct peal_runtime *runtime = ((const struct queue_owner *)queue->owner)->runtime;

    if (queue->local == poller || queue_ring_pair(queue, poller->index))
        return 0;

    struct ring_pair *pair = ring_pair_open(queue, poller);
    if (!pair)
        return -ENOMEM;
    runtime_lock(runtime);
    const bool is_first = !queue_ring_pair(queue, poller->index);
    const int result = is_first ? queue_table_add(poller, pair, &runtime->replaced_queue_tables) : 0;
    if (is_first && result == 0)
        queue_add_ring_pair(queue, poller, pair);
    if (runtime->replaced_queue_tables.first)
        ask_for_sweep(runtime);
    runtime_unlock(runtime);
    if (!is_first || result < 0)
        ring_pair_close(pair);
    return result;
}

/*
 * Returns a queue that lacks rings to the poller, with a reference taken, or NULL. It is one that `move`
 * concerns, or without that an application's.
 */
static struct peal_queue *refer_to_unjoined(struct peal_runtime *runtime, const struct poller *poller,
                                            const struct move *move)
{
    list_for_each_of (struct queue_owner, owner, &runtime->queues, node) {
        if (owner->queue->local != poller && !queue_ring_pair(owner->queue, poller->index) &&
            (move ? move_concerns(move, owner->queue) : !owner->closed && !owner->queue->local)) {
            owner->references++;
            return owner->queue;
        }
    }
    return NULL;
}

static int join_each(struct peal_runtime *runtime, struct poller *poller, const struct move *move)
{
    int result = 0;

    runtime_lock(runtime);
    for (struct peal_queue *queue; result == 0 && (queue = refer_to_unjoined(runtime, poller, move));) {
        runtime_unlock(runtime);
        result = queue_join(queue, poller);
        runtime_lock(runtime);
        queue_unrefer(runtime, queue);
    }
    runtime_unlock(runtime);
    return result;
}

int queues_join_all(struct peal_runtime *runtime, struct poller *poller)
{
    return join_each(runtime, poller, NULL);
}

int queues_join_concerned(struct peal_runtime *runtime, const struct move *move)
{
    return join_each(runtime, move->to, move);
}

/* The queue's thread overwrites the mark as its call ends. Pairs with SUBMIT in pollers/state/queue.h. */
void queues_mark_submits(struct peal_runtime *runtime)
{
    runtime_lock(runtime);
    list_for_each_of (struct queue_owner, owner, &runtime->queues, node) {
        uint8_t inside = SUBMIT_INSIDE;
        atomic_compare_exchange_strong(&owner->queue->submit, &inside, SUBMIT_MARKED);
    }
    runtime_unlock(runtime);
}

bool queues_have_marked_submits(struct peal_runtime *runtime)
{
    bool any = false;

    runtime_lock(runtime);
    list_for_each_of (struct queue_owner, owner, &runtime->queues, node)
        any |= load_relaxed(&owner->queue->submit) == SUBMIT_MARKED;
    runtime_unlock(runtime);
    return any;
}

static bool poller_has_channels(struct peal_runtime *runtime, uint32_t poller_index)
{
    runtime_lock(runtime);
    const bool has_channels = runtime->load[poller_index] > 0;
    runtime_unlock(runtime);
    return has_channels;
}

static int add_queue(struct peal_runtime *runtime, struct poller *local, uint32_t depth, bool may_sleep,
                     struct peal_queue **opened)
{
    struct queue_owner *owner = calloc(1, sizeof *owner);
    int result = owner ? queue_open(&runtime->set, local, depth, may_sleep, &owner->queue)
                       : refuse(ENOMEM, "no memory for a queue");

    if (result < 0) {
        free(owner);
        return result;
    }

    struct peal_queue *queue = owner->queue;
    owner->runtime = runtime;
    queue->owner = owner;
    runtime_lock(runtime);
    list_append(&runtime->queues, &owner->node);
    runtime_unlock(runtime);
    for (uint32_t i = 0; result == 0 && !local && i < runtime->set.poller_count; i++)
        if (poller_has_channels(runtime, i))
            result = queue_join(queue, &runtime->set.pollers[i]);
    if (result == 0) {
        *opened = queue;
        return 0;
    }
    runtime_lock(runtime);
    hand_to_sweep(owner);
    runtime_unlock(runtime);
    return result;
}

static int open_queue(struct peal_runtime *runtime, struct poller *local, uint32_t depth, bool may_sleep,
                      struct peal_queue **opened)
{
    await_sweep(runtime);
    pthread_mutex_lock(&runtime->domain_lock);
    const int result = add_queue(runtime, local, depth, may_sleep, opened);
    pthread_mutex_unlock(&runtime->domain_lock);
    return result;
}

int queues_add_domain(struct peal_runtime *runtime, const struct domain *domain)
{
    int result = 0;

    list_for_each_of (struct queue_owner, owner, &runtime->queues, node)
        if (result == 0)
            result = queue_add_domain(owner->queue, domain);
    return result;
}

void queues_remove_domain(struct peal_runtime *runtime, const struct domain *domain)
{
    list_for_each_of (struct queue_owner, owner, &runtime->queues, node)
        queue_remove_domain(owner->queue, domain);
}

void queues_remove_domain_from_condemned(struct peal_runtime *runtime, const struct domain *domain)
{
    list_for_each_of (struct queue_owner, owner, &runtime->condemned_queues, node)
        queue_remove_domain(owner->queue, domain);
}

int queues_open_local(struct peal_runtime *runtime, struct poller *poller)
{
    const struct peal_config *config = &runtime->config;

    if (config->channel_cap > config->queue_depth)
        return refuse(EINVAL, "channel_cap is %u, and must be at most queue_depth, %u", config->channel_cap,
                      config->queue_depth);
    runtime->sweep.message.run = schedule_sweep;
    runtime->set.join = queue_join;
    runtime->set.domain_lock = &runtime->domain_lock;

    const int result = open_queue(runtime, poller, config->queue_depth, false, &poller->local);
    if (result < 0)
        return result;
    queue_set_channel_cap(poller->local, config->channel_cap);

    struct queue_owner *owner = poller->local->owner;
    owner->probe =
        (struct handler_probe){.thread = &poller->owner, .is_handling = &poller->local->handler_mask};
    handler_probe_add(&owner->probe);
    return 0;
}

/* Takes the named direct poller, or with none named the first that is free if all are direct. */
static int claim_poller(struct peal_runtime *runtime, const struct peal_queue_options *options,
                        struct poller **claimed)
{
    const struct poller_set *set = &runtime->set;
    struct poller *poller = NULL;
    const int result = options->poller ? runtime_poller(runtime, options->poller, &poller) : 0;

    if (result < 0)
        return result;
    if (options->flags & PEAL_WITH_RINGS)
        return poller ? refuse(EINVAL, "a queue with PEAL_WITH_RINGS cannot be a poller's local queue") : 0;
    if (poller && poller->index < set->first_direct)
        return refuse(EINVAL, "poller %u has a thread of its own; only a direct poller's queue can be opened",
                      options->poller);
    if (poller && load_relaxed(&poller->owner))
        return refuse(EBUSY, "the queue of poller %u is open already", options->poller);
    for (uint32_t i = 0; !poller && set->first_direct == 0 && i < set->poller_count; i++)
        if (!load_relaxed(&set->pollers[i].owner))
            poller = &set->pollers[i];
    if (!poller)
        return 0;
    if (options->depth != runtime->config.queue_depth || options->idle != runtime->config.idle)
        return refuse(
            EINVAL,
            "a direct poller's queue has its runtime's depth (%u) and idle; set queue_depth and idle there",
            runtime->config.queue_depth);
    store_relaxed(&poller->owner, this_thread());
    *claimed = poller;
    return 0;
}

int peal_queue_open(struct peal_runtime *runtime, const struct peal_queue_options *given,
                    struct peal_queue **opened)
{
    PUT_OFF_CANCELLATION();
    struct peal_queue_options options;
    struct poller *poller = NULL;
    int result =
        opened ? runtime_check_may_block(runtime) : refuse(EINVAL, "the place for the queue is NULL");

    if (result < 0 || (result = queue_options_read(&options, given)) < 0)
        return result;
    options.depth = options.depth ? options.depth : runtime->config.queue_depth;
    options.idle = options.idle ? options.idle : runtime->config.idle;
    options.channel_cap =
        options.channel_cap ? options.channel_cap : MIN(runtime->config.channel_cap, options.depth);
    if (options.channel_cap > options.depth)
        return refuse(EINVAL, "channel_cap is %u, and must be at most the queue's depth, %u",
                      options.channel_cap, options.depth);

    runtime_lock(runtime);
    result = claim_poller(runtime, &options, &poller);
    runtime_unlock(runtime);
    if (result == 0 && poller) {
        queue_table_register_thread();
        *opened = poller->local;
    } else if (result < 0 || (result = open_queue(runtime, NULL, options.depth,
                                                  options.idle == PEAL_IDLE_ADAPTIVE, opened)) < 0) {
        return result;
    }
    error_prepare();
    queue_set_channel_cap(*opened, options.channel_cap);
    (*opened)->notifies_room = options.flags & PEAL_NOTIFY_ROOM;
    return 0;
}

/* A channel ends only once its quiet operations are known to be over, and nobody may poll for that later. */
static void await_nops(struct poller *poller)
{
    const int64_t deadline_ns = clock_now_ns() + NOP_PATIENCE_NS;

    while (poller->nops > 0 && clock_now_ns() < deadline_ns) {
        nanosleep(&(struct timespec){.tv_nsec = SHORTEST_PAUSE_NS}, NULL);
        for (struct completion_source *source = poller_sources(poller); source; source = source->next)
            poller_drain_source(source);
    }
}

void peal_queue_close(struct peal_queue *queue)
{
    PUT_OFF_CANCELLATION();
    if (!queue || !queue->set || check_outside_handler() < 0)
        return;

    struct queue_owner *owner = queue->owner;
    struct peal_runtime *runtime = owner->runtime;
    queue_ask_for_cqes(queue);
    peal_flush(queue);
    if (queue->local)
        await_nops(queue->local);
    queue_abandon_all(queue);
    subscriptions_leave_queue(queue);

    runtime_lock(runtime);
    runtime->stop_listeners_of(runtime, queue);
    list_for_each_of (struct channel_control, control, &runtime->channels, node) {
        if (control->queue == queue) {
            queue_mute(queue, control->channel);
            channel_control_end(control, runtime->config.close_timeout_ns);
        } else if (control->channel->poller == queue->local && control->channel->handler) {
            queue_release_kept(queue, control->channel);
        }
    }
    if (!queue->local) {
        queue_publish(queue);
        hand_to_sweep(owner);
    }
    struct poller *local = queue->local;
    runtime_unlock(runtime);
    if (!local)
        return;

    /* Nobody may step this poller for a long time, so let the peers hear now. */
    peal_flush(queue);
    bounce_free_idle(queue);
    runtime_lock(runtime);
    store_relaxed(&local->owner, 0);
    /* A grace period does not wait for a poller that nobody holds. */
    event_count_announce(&runtime->set.progress);
    runtime_unlock(runtime);
}

uint64_t queues_count_refusals(struct peal_runtime *runtime, const struct poller *poller)
{
    runtime_lock(runtime);
    uint64_t count = poller->tally.refusals;
    list_for_each_of (struct queue_owner, owner, &runtime->queues, node)
        count += load_relaxed(&owner->queue->refusals[poller->index]);
    runtime_unlock(runtime);
    return count;
}

void queues_publish_all(struct peal_runtime *runtime)
{
    list_for_each_of (struct queue_owner, owner, &runtime->queues, node) {
        struct peal_queue *queue = owner->queue;
        if (!owner->closed && (!queue->local || poller_is_direct(queue->local)))
            queue_publish(queue);
    }
}

void queues_free_all(struct peal_runtime *runtime)
{
    free_condemned(runtime);
    list_for_each_of (struct queue_owner, owner, &runtime->queues, node)
        owner_free(owner);
    queue_table_free_all(&runtime->replaced_queue_tables);
}
