/* Sends what has been submitted on its way, to a poller or a device. Runs on the queue's thread. */
#include "pollers/lane.h"
#include "pollers/queue/queue.h"
#include "pollers/stages.h"

void queue_publish(struct peal_queue *queue)
{
    for (struct fifo_node *node; (node = fifo_pop(&queue->dirty));)
        port_publish(container_of(node, struct port, dirty_node));
}

static OUT_OF_LINE void flush_all(struct peal_queue *queue)
{
    queue_publish(queue);
    poller_flush(queue->local);
}

INLINE void flush_after_lane(struct peal_queue *queue, const struct poller *poller)
{
    if (unlikely(poller->active.first || poller->unpublished.first || queue->dirty.first ||
                 mailbox_has_mail(&poller->mailbox)))
        flush_all(queue);
}

static OUT_OF_LINE void flush_lane(struct peal_queue *queue)
{
    lane_ring_any(queue->local);
    flush_after_lane(queue, queue->local);
}

void peal_flush(struct peal_queue *queue)
{
    struct poller *poller = queue->local;

    if (!poller)
        queue_publish(queue);
    else if (poller->in_lane && lane_ring_lone(poller))
        flush_after_lane(queue, poller);
    else if (poller->in_lane)
        flush_lane(queue);
    else if (unlikely(queue->dirty.first || mailbox_has_mail(&poller->mailbox) ||
                      load_relaxed(&poller->queue_table)))
        flush_all(queue);
    else if (poller->active.first)
        poller_post(poller);
}
