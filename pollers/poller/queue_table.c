/* peal's one use of liburcu. The bp flavour asks nothing of a host that uses liburcu too. */
#include "pollers/poller/queue_table.h"

#include <stdlib.h>
#include <urcu/urcu-bp.h>

#include "verbs/error.h"

#if defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define __SANITIZE_THREAD__ 1
#endif
#endif

/* ThreadSanitizer cannot see liburcu's barriers, so it is told what they mean. */
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
static char grace_period;
#define annotate_leave() __tsan_release(&grace_period)
#define annotate_synchronized() __tsan_acquire(&grace_period)
#else
#define annotate_leave() ((void)0)
#define annotate_synchronized() ((void)0)
#endif

/*
 * A child may inherit liburcu with its locks held, or with readers that will never leave. The calls that
 * prevent this are the host's to make, and deadlock if made twice. So a child leaves liburcu alone.
 */
static bool is_forked;

static void note_fork(void)
{
    is_forked = true;
}

static void watch_for_forks(void)
{
    (void)pthread_atfork(NULL, NULL, note_fork);
}

bool queue_table_can_synchronize(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, watch_for_forks);
    return !is_forked;
}

void queue_table_register_thread(void)
{
    if (queue_table_can_synchronize())
        urcu_bp_register_thread();
}

void queue_table_enter(void)
{
    if (likely(!is_forked))
        urcu_bp_read_lock();
}

void queue_table_leave(void)
{
    annotate_leave();
    if (likely(!is_forked))
        urcu_bp_read_unlock();
}

void queue_table_synchronize(void)
{
    urcu_bp_synchronize_rcu();
    annotate_synchronized();
}

static int replace(struct poller *poller, struct ring_pair *added, const struct ring_pair *removed,
                   struct fifo *replaced)
{
    struct queue_table *old = load_relaxed(&poller->queue_table);
    const uint32_t old_count = old ? old->count : 0;
    struct queue_table *fresh = malloc(sizeof *fresh + (old_count + 1) * sizeof(void *));

    if (!fresh)
        return refuse(ENOMEM, "no memory for a poller's table of queues");
    fresh->count = 0;
    for (uint32_t i = 0; i < old_count; i++)
        if (old->pairs[i] != removed)
            fresh->pairs[fresh->count++] = old->pairs[i];
    if (added)
        fresh->pairs[fresh->count++] = added;
    if (fresh->count == 0) {
        free(fresh);
        fresh = NULL;
    }
    /* TABLE: it and its ring pairs are built before the poller can find them. Pairs with ring_pairs.c. */
    store_release(&poller->queue_table, fresh);
    poller_find_lone_source(poller);
    if (old)
        fifo_push(replaced, &old->node);
    return 0;
}

int queue_table_add(struct poller *poller, struct ring_pair *pair, struct fifo *replaced)
{
    return replace(poller, pair, NULL, replaced);
}

int queue_table_remove(struct poller *poller, const struct ring_pair *pair, struct fifo *replaced)
{
    return replace(poller, NULL, pair, replaced);
}

void queue_table_free_all(struct fifo *replaced)
{
    for (struct fifo_node *node; (node = fifo_pop(replaced));)
        free(container_of(node, struct queue_table, node));
}
