/* How a queue's thread waits: spinning, sleeping, or in the application's own epoll loop. */
#include "pollers/patience.h"
#include "pollers/queue/reap.h"
#include "pollers/vigil.h"
#include "verbs/error.h"

enum {
    /* The longest sleep of a thread that has more to look after than the sleep can watch. */
    DOZE_NS = 200000,
    BUSY_TURNS_PER_LOOK = 8, /* a pass with work may be long, and the deadline must hold */
};

/* Returns whether it is safe to sleep. */
static bool doze(struct peal_queue *queue)
{
    sleep_flag_raise(&queue->sleeper->asleep);
    const bool arrived = queue_collect(queue);
    queue_publish(queue);
    if (!arrived)
        return true;
    sleep_flag_lower(&queue->sleeper->asleep);
    return false;
}

static bool sleep_for(struct peal_queue *queue, int64_t timeout_ns)
{
    if (queue->local)
        return poller_sleep(queue->local, timeout_ns);
    if (!doze(queue))
        return false;
    sleep_on(queue->sleeper->fd, timeout_ns);
    sleep_flag_lower(&queue->sleeper->asleep);
    sleeper_clear(queue->sleeper);
    return true;
}

/* Returns 1 if the wait is over, 0 if not, or -ENOENT if a handler has taken the ticket meanwhile. */
INLINE int is_over(const struct peal_queue *queue, const struct awaited *awaited)
{
    if (!awaited)
        return !list_is_empty(&queue->cache);
    if (likely(awaited->record->completion.ticket == awaited->ticket &&
               awaited->record->state == RECORD_PENDING))
        return 0;
    return queue_find(queue, awaited->ticket) ? 1 : -ENOENT;
}

struct wait {
    int64_t timeout_ns;
    int64_t deadline_ns; /* 0 until the first look at the clock */
    struct patience patience;
};

static int time_out(void)
{
    error_set("the time ran out; the operation goes on, and its buffers are not free");
    return -ETIME;
}

static OUT_OF_LINE int look_up(struct peal_queue *queue, struct wait *wait)
{
    const struct poller_set *set = queue->set;
    const bool may_sleep = sleeper_may_sleep(queue->sleeper);

    if (wait->deadline_ns == 0 && poller_set_in_handler(set))
        return refuse(EDEADLK, "a handler may not wait: its poller would stand still");

    const bool steps_others = poller_set_step_mine(set, queue->local);
    const int64_t now_ns = wait->timeout_ns < 0 && !may_sleep ? 0 : clock_now_ns();
    if (wait->deadline_ns == 0)
        wait->deadline_ns = deadline_from(now_ns, wait->timeout_ns);
    if (now_ns >= wait->deadline_ns)
        return time_out();
    if (may_sleep && patience_is_over(&wait->patience, now_ns, set->spin_ns)) {
        const int64_t left_ns = wait->deadline_ns == NEVER ? PEAL_FOREVER : wait->deadline_ns - now_ns;
        if (!sleep_for(queue, steps_others && (left_ns < 0 || left_ns > DOZE_NS) ? DOZE_NS : left_ns))
            wait->patience.idle_since_ns = 0;
    }
    return 0;
}

int queue_await(struct peal_queue *queue, const struct awaited *awaited, struct peal_completion *first,
                int64_t timeout_ns)
{
    struct wait wait = {.timeout_ns = timeout_ns};
    uint32_t busy_turns = 0;
    int result = is_over(queue, awaited);

    if (result == 0 && timeout_ns == 0)
        return time_out();
    if (result == 0 && queue->local && queue->local->in_handler)
        return look_up(queue, &wait);
    while (result == 0) {
        if (queue->local)
            poller_slip(queue->local);

        const enum vigil seen = queue->local ? keep_vigil(queue->local, first, &wait.patience)
                                             : keep_port_vigil(queue, first, &wait.patience);
        if (seen == VIGIL_REAPED)
            return 1;

        const bool moved = queue_advance(queue) || seen == VIGIL_HANDLED;
        if (moved && (result = is_over(queue, awaited)) != 0)
            break;
        if (unlikely(queue->dirty.first))
            queue_publish(queue);
        if (moved)
            wait.patience = (struct patience){0};
        if (moved ? ++busy_turns % BUSY_TURNS_PER_LOOK == 0 : patience_turn(&wait.patience)) {
            const int late = look_up(queue, &wait);
            result = is_over(queue, awaited);
            result = result != 0 ? result : late;
        }
    }
    return MIN(result, 0);
}

int peal_queue_fd(struct peal_queue *queue)
{
    if (!queue->set)
        return refuse_in_child();
    if (!sleeper_may_sleep(queue->sleeper))
        return refuse(EINVAL, "a queue that spins has no descriptor: open it with PEAL_IDLE_ADAPTIVE");
    return queue->local ? queue->local->epoll_fd : queue->sleeper->fd;
}

int peal_queue_arm(struct peal_queue *queue)
{
    const int fd = peal_queue_fd(queue);

    if (fd < 0)
        return fd;
    if (queue->local && queue->local->in_handler)
        return refuse(EDEADLK, "a handler may not prepare to sleep");
    peal_flush(queue);
    if (!list_is_empty(&queue->cache))
        return 1;

    /* Signals from before this call are stale: what they told of is found now. */
    if (queue->local)
        poller_await(queue->local, 0);
    else
        sleeper_clear(queue->sleeper);
    return !(queue->local ? poller_doze(queue->local) : doze(queue));
}
