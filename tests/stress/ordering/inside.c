/* Reaches into runtimes, ring pairs and shm links. */
#include "tests/stress/ordering/inside.h"

#include "pollers/poller/pass.h"
#include "runtime/control/state.h"
#include "tests/stress/ordering/model/model.h"
#include "verbs/shm/shm.h"

static struct connection *connection;
static struct completion_source *source;
static struct shm_qp before;
static struct peal_queue *joining_queue;
static const struct poller *joining_poller;
static struct ring_pair *joining_pair;

static const struct shm_link *link_of(struct peal_queue *local, struct peal_channel channel)
{
    const struct shm_qp *shm = channel_at(local->set, channel.id)->connection.state;

    return load_acquire(&shm->link);
}

bool inside_is_linked(struct peal_queue *local, struct peal_channel channel)
{
    const struct shm_link *link = link_of(local, channel);

    return link && link->number > 0;
}

uint32_t inside_bytes_before_overhang(struct peal_queue *local, struct peal_channel channel)
{
    return SHM_RING_BYTES - link_of(local, channel)->out.next % SHM_RING_BYTES;
}

bool inside_next_poll_returns_room(struct peal_queue *local, struct peal_channel channel)
{
    const struct ring_reader *in = &link_of(local, channel)->in;

    return in->next - in->consumed + SHM_RECORDS_PER_POLL * RING_LINE_BYTES > in->mask / 4;
}

uint32_t inside_count_turns(struct peal_queue *local, struct peal_channel channel)
{
    const struct shm_link *link = link_of(local, channel);
    uint32_t count = 0;

    list_for_each (node, &link->turns)
        count++;
    return count;
}

bool inside_submits_by_reference(struct peal_queue *queue)
{
    return !ring_pair_is_roomy(load_relaxed(&queue->newest_pair),
                               submission_header_bytes(SUBMISSION_SEND) + PEAL_COPY_MAX);
}

bool inside_has_overrun(struct peal_queue *queue)
{
    return !ring_fits(&load_relaxed(&queue->newest_pair)->submit_writer, 0);
}

bool inside_has_untaken(struct peal_queue *queue)
{
    return ring_pair_has_untaken(load_relaxed(&queue->newest_pair));
}

uint64_t inside_count_operations(struct peal_queue *local)
{
    return load_relaxed(&local->local->counters.operations);
}

void inside_unjoin(struct peal_queue *queue, struct peal_queue *local)
{
    joining_queue = queue;
    joining_poller = local->local;
    joining_pair = queue_ring_pair(queue, joining_poller->index);
    CHECK(joining_pair && joining_pair == load_relaxed(&queue->newest_pair));
    store_relaxed(&queue->newest_pair, joining_pair->older);
    store_relaxed(&queue->ring_pairs[joining_poller->index], NULL);
}

void inside_join(void)
{
    model_wrote(joining_pair, sizeof *joining_pair);
    queue_add_ring_pair(joining_queue, joining_poller, joining_pair);
}

bool inside_is_joined(void)
{
    return queue_ring_pair(joining_queue, joining_poller->index) != NULL;
}

int64_t inside_ns_of_turns(uint32_t turns)
{
    return (int64_t)turns * LONGEST_TURN_NS;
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
    loop_stop(&runtime->loop);
    /* To pthread_self(), all of a scenario's threads are one. */
    for (uint32_t i = 0; i < runtime->set.poller_count; i++)
        store_relaxed(&runtime->set.pollers[i].owner, ~this_thread());
}

void inside_hide_source(struct peal_queue *local)
{
    source = poller_sources(local->local);
    store_relaxed(&local->local->sources, NULL);
    poller_find_lone_source(local->local);
}

void inside_show_source(void)
{
    model_wrote(source, sizeof(struct shm_source));
    store_release(&source->poller->sources, source);
    poller_find_lone_source(source->poller);
}

void inside_unpublish(struct peal_queue *local, struct peal_channel channel)
{
    connection = &channel_at(local->set, channel.id)->connection;
    connection->provider->forget(connection);
}

void inside_publish(void)
{
    model_wrote(connection->state, sizeof(struct shm_qp));
    connection->provider->connection_publish(connection);
}

void inside_unbind(struct peal_queue *local, struct peal_channel channel)
{
    connection = &channel_at(local->set, channel.id)->connection;

    struct shm_qp *shm = connection->state;
    before = *shm;
    shm->has_started = false;
    shm->messages_in = shm->messages_out = NULL;
    shm_qp_bind(connection, NULL, 0, false);
}

void inside_bind(void)
{
    shm_qp_bind(connection, load_relaxed(&before.link), before.peer_address, before.peer_has_buffers);
}

uint64_t inside_position(void)
{
    return connection->provider->position(connection);
}

static void start(struct mailbox_message *message)
{
    (void)message;
    connection->provider->start(connection);
}

void inside_bind_and_start(void)
{
    static struct mailbox_message message = {.run = start};

    inside_bind();
    mailbox_post(&connection->source->poller->mailbox, &message);
}

void inside_stop(void)
{
    connection->provider->stop(connection, 0);
}
