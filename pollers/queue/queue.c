/* Makes and frees queues, and lets one give up all that it is owed. Runs on the queue's thread. */
#include "pollers/queue/queue.h"

#include "pollers/layout.h"
#include "verbs/error.h"
#include "verbs/pages.h"
#include "verbs/random.h"

enum {
    RING_CAPACITY_MIN = 512,
};

struct arrays {
    struct peal_queue *queue;
    struct share *shares;
    struct port *ports;
    struct record *records;
    struct request *requests;
    union gather_entry (*lists)[SGES_MAX];
    uint8_t *payloads;
    uint8_t *rings;
};

static uint32_t ring_capacity(uint32_t depth)
{
    return MAX(2 * power_of_two_from(depth), RING_CAPACITY_MIN);
}

/* Entry 0 of the table is never used, so that no ticket is 0. */
static struct arrays lay_out(struct layout *layout, const struct poller_set *set, uint32_t ring_qps,
                             uint32_t depth)
{
    struct arrays arrays;

    arrays.queue = layout_take(layout, 1, sizeof *arrays.queue);
    arrays.ports = layout_take(layout, set->poller_count, sizeof *arrays.ports);
    arrays.shares = layout_take(layout, set->channels.capacity, sizeof *arrays.shares);
    arrays.records = layout_take(layout, depth + 1, sizeof *arrays.records);
    arrays.requests = layout_take(layout, depth + 1, sizeof *arrays.requests);
    arrays.lists = layout_take(layout, depth + 1, sizeof *arrays.lists);
    arrays.payloads = layout_take(layout, depth + 1, PEAL_COPY_MAX);
    arrays.rings = layout_take(layout, (size_t)2 * ring_qps, ring_bytes(ring_capacity(depth)));
    return arrays;
}

static void open_records(struct peal_queue *queue, uint8_t *payloads)
{
    /* A random first generation tells this queue's tickets from another's. */
    const int64_t generation = (int64_t)(random_u64() >> 32) << TICKET_INDEX_BITS;

    for (uint32_t index = queue->depth; index > 0; index--) {
        struct record *record = &queue->records[index];
        record->completion.ticket = generation | index;
        record->index = index;
        record->request = &queue->table.requests[index];
        record->payload = record->request->payload = payloads + (size_t)index * PEAL_COPY_MAX;
        record->request->record = record;
        record_push(&queue->free, record);
    }
}

static void open_ports(struct peal_queue *queue, uint8_t *rings)
{
    const uint32_t capacity = ring_capacity(queue->depth);

    for (uint32_t i = 0; i < queue->set->poller_count; i++) {
        if (!port_has_rings(queue, i))
            continue;
        struct ring *submissions = (struct ring *)(void *)rings;
        struct ring *notices = (struct ring *)(void *)(rings + ring_bytes(capacity));
        struct sleeper *poller_sleeper = &queue->set->pollers[i].sleeper;
        rings += 2 * ring_bytes(capacity);
        queue->ports[i] = (struct port){
            .submit_writer = ring_open_writer(submissions, capacity),
            .notice_reader = ring_open_reader(notices, capacity),
            .poller_sleeper = sleeper_may_sleep(poller_sleeper) ? poller_sleeper : NULL,
            .submit_reader = ring_open_reader(submissions, capacity),
            .notice_writer = ring_open_writer(notices, capacity),
            .queue_sleeper = sleeper_may_sleep(queue->sleeper) ? queue->sleeper : NULL,
            .taken = COUNTER_ORIGIN,
            .table = queue->table,
        };
        queue->port_count = queue->set->poller_count;
    }
}

int queue_open(struct poller_set *set, struct poller *local, uint32_t depth, bool may_sleep,
               struct peal_queue **opened)
{
    const uint32_t ring_qps = set->poller_count - (local != NULL);
    struct layout layout = {0};

    lay_out(&layout, set, ring_qps, depth);
    layout = (struct layout){.base = (uintptr_t)pages_alloc(layout.bytes, "a queue")};
    if (!layout.base)
        return -ENOMEM;

    const struct arrays arrays = lay_out(&layout, set, ring_qps, depth);
    struct peal_queue *queue = arrays.queue;
    *queue = (struct peal_queue){
        .set = set,
        .channels = channel_at(set, 0),
        .remotes = remote_at(set, 0),
        .channel_slots = set->channels.capacity,
        .remote_slots = set->remotes.capacity,
        .shares = arrays.shares,
        .channel_cap = default_channel_cap(depth),
        .local_index = local ? local->index : NO_POLLER,
        .local = local,
        .ports = arrays.ports,
        .records = arrays.records,
        .depth = depth,
        .has_one_port = !local && set->poller_count == 1 && set->first_direct == 1,
        .may_step_pollers = !local && set->first_direct < set->poller_count,
        .sleeper = local ? &local->sleeper : &queue->own_sleeper,
        .table = {.records = arrays.records,
                  .requests = arrays.requests,
                  .lists = arrays.lists,
                  .keys = queue->payloads.keys},
        .payload_range = range_of(arrays.payloads, ((size_t)depth + 1) * PEAL_COPY_MAX),
        .room.completion.kind = PEAL_ROOM,
        .memory_bytes = layout.bytes,
    };
    list_init(&queue->cache);

    int result = sleeper_open(&queue->own_sleeper, may_sleep && !local) < 0
                     ? refuse_errno("cannot make a queue's eventfd")
                     : 0;
    for (uint32_t i = 0; result == 0 && i < domains_count(&set->domains); i++)
        result = registration_add(&queue->payloads, &queue->payload_range, &set->domains.all[i], 0);
    if (result < 0) {
        queue_close(queue);
        return result;
    }
    open_records(queue, arrays.payloads);
    open_ports(queue, arrays.rings);
    *opened = queue;
    return 0;
}

void queue_close(struct peal_queue *queue)
{
    registration_close(&queue->payloads);
    sleeper_close(&queue->own_sleeper);
    pages_free(queue, queue->memory_bytes);
}

static void abandon(struct peal_queue *queue, struct record *record)
{
    const enum record_state state = record->state;

    if (state == RECORD_FREE)
        return;
    record->state = RECORD_ABANDONED;
    if (state == RECORD_CACHED)
        list_remove(&record->node);
    if (state == RECORD_HELD)
        queue->shares[id_index(record->completion.channel.id)].held--;
    if (state == RECORD_CACHED || state == RECORD_HELD)
        queue_discard(queue, record);
}

struct record *queue_find(const struct peal_queue *queue, int64_t ticket)
{
    const uint32_t index = (uint32_t)ticket & ((UINT32_C(1) << TICKET_INDEX_BITS) - 1);
    struct record *record = &queue->records[index <= queue->depth ? index : 0];

    if (likely(record->completion.ticket == ticket &&
               (record->state == RECORD_CACHED || record->state == RECORD_PENDING)))
        return record;
    error_set(
        "this queue owes no completion for that ticket: it is reaped, abandoned, quiet, or another queue's");
    return NULL;
}

int peal_abandon(struct peal_queue *queue, int64_t ticket)
{
    if (unlikely(!queue->set))
        return refuse_in_child();

    struct record *record = queue_find(queue, ticket);
    if (!record)
        return -ENOENT;
    abandon(queue, record);
    return 0;
}

void queue_abandon_all(struct peal_queue *queue)
{
    queue->wants_room = false;
    if (queue->room.state == RECORD_CACHED)
        list_remove(&queue->room.node);
    queue->room.state = RECORD_FREE;
    for (uint32_t index = 1; index <= queue->depth; index++)
        abandon(queue, &queue->records[index]);
}

void queue_mute(struct peal_queue *queue, const struct channel *channel)
{
    for (uint32_t i = 0; i < load_relaxed(&channel->buffer_count) + EVENT_SLOTS; i++)
        abandon(queue, &channel->records[i]);
}

void queue_release_kept(struct peal_queue *local, const struct channel *channel)
{
    for (uint32_t i = 0; i < load_relaxed(&channel->buffer_count); i++)
        if (channel->records[i].state == RECORD_HELD)
            peal_release(local, &channel->records[i].completion);
}

bool port_has_untaken(const struct port *port)
{
    const uint64_t taken = load_acquire(&port->taken);

    /* If the poller has moved meanwhile, the slot that was looked at may have been reused. */
    return taken >> 32 ||
           ring_has_batch_at(port->submit_reader.ring, port->submit_reader.mask, (uint32_t)taken) ||
           load_relaxed(&port->taken) != taken;
}

bool queue_is_settled(const struct peal_queue *queue)
{
    uint32_t free_count = 0;

    for (const struct record *record = queue->free; record; record = record_below(record))
        free_count++;
    return free_count == queue->depth;
}

void explain_child(void)
{
    error_set("this runtime belongs to the parent process; a forked child must open its own");
}
