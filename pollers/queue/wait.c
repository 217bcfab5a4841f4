/* How a queue's thread waits: spinning, sleeping, or in the application's own epoll loop. */
#include "pollers/queue/reap.h"
#include "verbs/base/error.h"
#include "verbs/base/handlers.h"

enum {
    /* The longest sleep of a thread that also steps direct pollers, which cannot wake it. */
    DOZE_NS = 200000,
};

/* Raises the sleep flag, and looks for completions once more. Returns true if there were none. */
static bool doze(struct peal_queue *queue)
{
    sleep_flag_raise(&queue->sleeper->asleep);
    const bool arrived = queue_collect(queue, &(struct sink){0});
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
INLINE int is_over(const struct peal_queue *queue, const struct awaited *awaited,
                   const struct peal_completion *first)
{
    if (!awaited->record)
        return awaited->sink.next != first || !list_is_empty(&queue->cache);
    if (likely(awaited->record->ticket == awaited->ticket && awaited->record->state == RECORD_PENDING))
        return 0;
    return queue_find(queue, awaited->ticket) ? 1 : -ENOENT;
}

static int time_out(void)
{
    error_set("the time ran out; the operation goes on, and its buffers are not free");
    return -ETIME;
}

int queue_await(struct peal_queue *queue, struct awaited *awaited, int64_t timeout_ns)
{
    const struct poller_set *set = queue->set;
    const struct peal_completion *first = awaited->sink.next;
    const bool may_sleep = sleeper_may_sleep(queue->sleeper);
    int result = is_over(queue, awaited, first);

    if (result != 0 || timeout_ns == 0)
        return result == 0 ? time_out() : MIN(result, 0);
    if (poller_set_in_handler(set))
        return check_outside_handler();

    sink_keep_order(queue, &awaited->sink);

    int64_t now_ns = clock_now_ns();
    int64_t idle_since_ns = now_ns;
    bool is_first_round = true;
    for (const int64_t deadline_ns = deadline_from(now_ns, timeout_ns); now_ns < deadline_ns;
         now_ns = clock_now_ns()) {
        const bool steps_others = poller_set_step_mine(set, queue->local);
        sink_keep_order(queue, &awaited->sink);
        const int64_t left_ns = deadline_ns - now_ns;
        const bool moved = queue_advance(queue, steps_others ? 1 : turns_within(left_ns) + 1, &awaited->sink);
        if ((result = is_over(queue, awaited, first)) != 0)
            return MIN(result, 0);
        queue_publish(queue);
        /* Only now, since looking at other runtimes' pollers would slow the waits that end at once. */
        if (is_first_round && handler_probe_count() > set->poller_count && check_outside_handler() < 0)
            return -EDEADLK;
        is_first_round = false;
        if (moved) {
            idle_since_ns = 0;
        } else if (may_sleep && has_spun_enough(set, &idle_since_ns, now_ns)) {
            const int64_t sleep_ns = deadline_ns == NEVER ? PEAL_FOREVER : left_ns;
            if (!sleep_for(queue, steps_others && left_ns > DOZE_NS ? DOZE_NS : sleep_ns))
                idle_since_ns = 0;
            if ((result = is_over(queue, awaited, first)) != 0)
                return MIN(result, 0);
        }
    }
    /* The loop polled only where work is likely, so poll everything before timing out. */
    queue_advance(queue, 0, &awaited->sink);
    result = is_over(queue, awaited, first);
    return result == 0 ? time_out() : MIN(result, 0);
}

int peal_queue_fd(struct peal_queue *queue)
{
    if (!queue->set)
        return refuse_in_child();
    if (check_outside_handler() < 0)
        return -EDEADLK;
    if (!sleeper_may_sleep(queue->sleeper))
        return refuse(EINVAL, "a queue that spins has no descriptor: open it with PEAL_IDLE_ADAPTIVE");
    return queue->local ? queue->local->epoll_fd : queue->sleeper->fd;
}

int peal_queue_arm(struct peal_queue *queue)
{
    const int fd = peal_queue_fd(queue);

    if (fd < 0)
        return fd;
    peal_flush(queue);
    if (!list_is_empty(&queue->cache))
        return 1;

    /* Discard older wake-ups: the work that they announced is found below. */
    if (queue->local)
        poller_await(queue->local, 0);
    else
        sleeper_clear(queue->sleeper);
    return !(queue->local ? poller_doze(queue->local) : doze(queue));
}
