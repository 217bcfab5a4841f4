/*
 * The pass, on the poller: take submissions in, ring one doorbell for each channel that has work, reap, call
 * the handlers, post what they submitted, and publish the completions. Every stage is bounded.
 */
#include "pollers/lane.h"
#include "pollers/stages.h"
#include "verbs/mlx5/cq.h"

enum {
    STALLED_PER_PASS = 8, /* so that many stalled channels cost a busy one no more than a few do */
};

INLINE bool reap_shm(struct poller *poller, struct completion_source *base)
{
    const struct shm_source *source = shm_source_of(base);
    bool has_other_work = shm_has_debts(source);
    bool moved = false;

    for (struct list *node = source->links.next; node != &source->links; node = node->next) {
        struct shm_link *link = container_of(node, struct shm_link, node);
        const uint32_t position = link->in.next;
        const struct shm_record *record = ring_peek(&link->in);
        if (record && likely(!load_relaxed(&link->broken))) {
            has_other_work |= !lane_receive(poller, source, link, record);
            moved |= link->in.next != position;
        }
    }
    return unlikely(has_other_work) ? poller_reap(poller, base) | moved : moved;
}

INLINE bool reap(struct poller *poller)
{
    bool moved = false;

    /* Pairs with ENGINE in poller.c. */
    for (struct completion_source *source = load_acquire(&poller->sources); source; source = source->next) {
        if (source->provider == &shm_provider)
            moved |= reap_shm(poller, source);
        else if (source->provider != &mlx5_provider || mlx5_has_cqe(source))
            moved |= poller_reap(poller, source);
    }
    return moved;
}

INLINE bool post(struct poller *poller)
{
    const bool rang = poller->in_lane != NULL;

    if (rang)
        lane_ring(poller);
    return poller->active.first ? poller_post(poller) || rang : rang;
}

/* The lane's pointers must not outlast their channels, which only a note can finish. */
INLINE bool read_mail(struct poller *poller)
{
    if (likely(!mailbox_has_mail(&poller->mailbox)))
        return false;
    if (poller->in_lane)
        lane_ring(poller);
    mailbox_run(&poller->mailbox);
    poller->last_heard = NULL;
    return true;
}

void poller_flush(struct poller *poller)
{
    /* A newly connected channel may be waiting for its start. A handler may be amid a link's records. */
    if (!poller->in_handler)
        read_mail(poller);
    post(poller);
    if (unlikely(poller->unpublished.first))
        poller_publish(poller);
}

bool poller_pass(struct poller *poller, uint32_t looks)
{
    bool moved = read_mail(poller);

    if (load_relaxed(&poller->queue_table))
        moved |= poller_take_in(poller, moved ? 1 : looks);
    if (unlikely(poller->stalled.first))
        poller_retry_stalled(poller, STALLED_PER_PASS);
    moved |= post(poller);
    for (uint32_t round = 0; round < 2; round++) {
        poller->has_called = false;
        moved |= reap(poller);
        if (poller->calls.first)
            poller_call_handlers(poller);
        moved |= poller->has_called;
        if (moved)
            post(poller);
        /* A handler may have answered a channel of this poller, for a queue with notices coming anyway. */
        if (!poller->has_called || !poller->unpublished.first)
            break;
    }
    if (unlikely(poller->local->port_count > 0)) {
        moved |= queue_collect(poller->local);
        queue_publish(poller->local);
    }
    if (poller->unpublished.first)
        poller_publish(poller);
    return moved;
}

bool poller_step(struct poller *poller)
{
    const uint64_t start_ticks = ticks_now();
    const bool moved = poller_pass(poller, 1);

    if (moved)
        poller_count_busy_pass(poller, start_ticks);
    else
        counter_add(&poller->counters.idle_passes, 1);
    return moved;
}
