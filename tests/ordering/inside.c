/* Reaches into runtimes and shm pairs. */
#include "tests/ordering/inside.h"

#include "runtime/runtime.h"
#include "tests/ordering/model/model.h"
#include "verbs/shm/shm.h"

static struct pair *pair;
static struct shm_pair before;

bool inside_is_linked(struct peal_queue *local, struct peal_channel channel)
{
    const struct shm_pair *shm = channel_at(local->crew, channel.id)->pair.state;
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
    for (uint32_t i = 0; i < runtime->crew.poller_count; i++)
        store_relaxed(&runtime->crew.pollers[i].owner, ~this_thread());
}

void inside_unpublish(struct peal_queue *local, struct peal_channel channel)
{
    pair = &channel_at(local->crew, channel.id)->pair;
    pair->provider->forget(pair);
}

void inside_publish(void)
{
    model_wrote(pair->state, sizeof(struct shm_pair));
    pair->provider->pair_publish(pair);
}

void inside_unbind(struct peal_queue *local, struct peal_channel channel)
{
    pair = &channel_at(local->crew, channel.id)->pair;
    before = *(struct shm_pair *)pair->state;
    shm_pair_bind(pair, NULL, 0, false);
}

void inside_bind(void)
{
    shm_pair_bind(pair, load_relaxed(&before.link), before.peer_address, before.peer_has_pool);
}

void inside_stop(void)
{
    pair->provider->stop(pair, 0);
}
