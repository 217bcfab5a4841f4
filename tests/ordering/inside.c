/* Reaches into runtimes and shm pairs. */
#include "tests/ordering/inside.h"

#include "runtime/runtime.h"
#include "tests/ordering/model/model.h"
#include "verbs/shm/shm.h"

static struct qp *qp;
static struct shm_qp before;

bool inside_is_linked(struct peal_queue *local, struct peal_channel channel)
{
    const struct shm_qp *shm = channel_at(local->set, channel.id)->qp.state;
    const struct shm_link *link = load_acquire(&shm->link);

    return link && !list_is_empty(&link->node);
}

void inside_clear_signals(struct peal_queue *queue)
{
    if (!sleeper_may_sleep(queue->sleeper))
        return;
    if (queue->local)
        poller_await(queue->local, 0);
    else
        sleeper_clear(queue->sleeper);
}

void inside_hold_still(struct peal_runtime *runtime)
{
    control_stop(&runtime->control);
    /* To pthread_self(), all of a scenario's threads are one. */
    for (uint32_t i = 0; i < runtime->set.poller_count; i++)
        store_relaxed(&runtime->set.pollers[i].owner, ~this_thread());
}

void inside_unpublish(struct peal_queue *local, struct peal_channel channel)
{
    qp = &channel_at(local->set, channel.id)->qp;
    qp->provider->forget(qp);
}

void inside_publish(void)
{
    model_wrote(qp->state, sizeof(struct shm_qp));
    qp->provider->qp_publish(qp);
}

void inside_unbind(struct peal_queue *local, struct peal_channel channel)
{
    qp = &channel_at(local->set, channel.id)->qp;
    before = *(struct shm_qp *)qp->state;
    shm_qp_bind(qp, NULL, 0, false);
}

void inside_bind(void)
{
    shm_qp_bind(qp, load_relaxed(&before.link), before.peer_address, before.peer_has_pool);
}

void inside_stop(void)
{
    qp->provider->stop(qp, 0);
}
