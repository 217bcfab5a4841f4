/* Makes and frees queues and their rings, and abandons what a queue is owed. Runs on the queue's thread. */
#include "pollers/state/queue.h"

#include "pollers/state/layout.h"
#include "verbs/base/error.h"
#include "verbs/os/pages.h"
#include "verbs/os/random.h"

enum {
    SUBMIT_RING_MIN_BYTES = 32 << 10,
    COMPLETION_RING_BYTES = 32 << 10,
    COPY_BYTES_PER_PLACE = 128,
    COPY_SPACE_MIN_BYTES = 16 << 10,
    COPY_RECEIVE_MAX_BYTES = 1 << 20, /* a larger receive_size does not enlarge the copy space */
    LONGEST_ENTRY_BYTES = sizeof(struct submission) + PEAL_COPY_MAX,
};

struct arrays {
    struct peal_queue *queue;
    struct share *shares;
    struct receipt *receipts;
    _Atomic(struct ring_pair *) *ring_pairs;
    _Atomic uint64_t *refusals;
    struct request *requests;
    struct extras *extras;
    uint8_t *payloads;
    struct copy_space copy_space;
};

/* A queue's requests are numbered from 1, so that no ticket is 0. */
static uint32_t request_count(uint32_t depth)
{
    return depth + queue_reserve_size(depth);
}

/* Peers tend to be configured alike, so this runtime's receive_size stands for theirs. */
static uint32_t copy_block_count(const struct poller_set *set, uint32_t depth)
{
    const uint32_t bytes =
        MAX(depth * COPY_BYTES_PER_PLACE, 4 * MIN(set->pool_shape.size, COPY_RECEIVE_MAX_BYTES));

    return (MAX(bytes, COPY_SPACE_MIN_BYTES) + COPY_BLOCK_BYTES - 1) / COPY_BLOCK_BYTES;
}

static struct arrays lay_out(struct layout *layout, const struct poller_set *set, uint32_t depth)
{
    struct arrays arrays = {.copy_space.blocks = copy_block_count(set, depth)};
    struct copy_space *space = &arrays.copy_space;

    arrays.queue = layout_take(layout, 1, sizeof *arrays.queue);
    arrays.ring_pairs = layout_take(layout, set->poller_count, sizeof *arrays.ring_pairs);
    arrays.refusals = layout_take(layout, set->poller_count, sizeof *arrays.refusals);
    arrays.shares = layout_take(layout, set->channels.capacity, sizeof *arrays.shares);
    arrays.receipts = layout_take(layout, set->channels.capacity, sizeof *arrays.receipts);
    arrays.requests = layout_take(layout, request_count(depth) + 1, sizeof *arrays.requests);
    arrays.extras = layout_take(layout, request_count(depth), sizeof *arrays.extras);
    space->spans = layout_take(layout, space->blocks, sizeof *space->spans);
    space->held = layout_take(layout, set->channels.capacity, sizeof *space->held);
    /* On an old kernel a forked child lacks the pages that are registered, and it needs the queue's first. */
    layout->bytes = round_up(layout->bytes, page_bytes());
    arrays.payloads = layout_take(layout, request_count(depth), PEAL_COPY_MAX);
    space->bytes = layout_take(layout, space->blocks, COPY_BLOCK_BYTES);
    return arrays;
}

static void open_requests(struct peal_queue *queue, const struct arrays *arrays)
{
    /* A random first generation tells this queue's tickets from another's. */
    const int64_t generation = (int64_t)(random_u64() >> 32) << TICKET_INDEX_BITS;

    queue->requests->record.state = RECORD_FREE;
    for (uint32_t index = request_count(queue->depth); index > 0; index--) {
        struct request *request = &queue->requests[index];
        struct extras *extras = &arrays->extras[index - 1];
        extras->payload = arrays->payloads + (size_t)(index - 1) * PEAL_COPY_MAX;
        extras->keys = queue->payloads.keys;
        extras->keyed = (struct remote_extent){.length = UINT64_MAX, .is_last = true};
        request->record = (struct record){.ticket = generation | index,
                                          .state = RECORD_FREE,
                                          .index = index,
                                          .extras = extras,
                                          .payload = extras->payload};
        request->index = index;
        request->extras = extras;
        record_push(index > queue->depth ? &queue->reserve : &queue->free, &request->record);
    }
}

int queue_open(struct poller_set *set, struct poller *local, uint32_t depth, bool may_sleep,
               struct peal_queue **opened)
{
    struct layout layout = {0};

    lay_out(&layout, set, depth);
    layout = (struct layout){.base = (uintptr_t)pages_alloc(layout.bytes, "a queue")};
    if (!layout.base)
        return -ENOMEM;

    const struct arrays arrays = lay_out(&layout, set, depth);
    struct peal_queue *queue = arrays.queue;
    *queue = (struct peal_queue){
        .set = set,
        .channels = channel_at(set, 0),
        .remotes = remote_at(set, 0),
        .channel_slots = set->channels.capacity,
        .remote_slots = set->remotes.capacity,
        .shares = arrays.shares,
        .receipts = arrays.receipts,
        .local_index = local ? local->index : NO_POLLER,
        .local = local,
        .calls = {submit_send_copy, submit_send, submit_write_copy, submit_write, submit_read},
        .ring_pairs = arrays.ring_pairs,
        .requests = arrays.requests,
        .depth = depth,
        .may_step_pollers = !local && set->first_direct < set->poller_count,
        .sleeper = local ? &local->sleeper : &queue->own_sleeper,
        .refusals = arrays.refusals,
        .room.record = {.kind = PEAL_ROOM, .state = RECORD_FREE},
        .barrier.record.state = RECORD_BARRIER,
        .copy_space = arrays.copy_space,
        .payload_range = range_of(arrays.payloads, layout.base + layout.bytes - (uintptr_t)arrays.payloads),
        .memory_bytes = layout.bytes,
    };
    list_init(&queue->cache);
    queue_set_channel_cap(queue, 0);

    const int result = sleeper_open(&queue->own_sleeper, may_sleep && !local) < 0
                           ? refuse_errno("cannot make a queue's eventfd")
                           : registration_add_all(&queue->payloads, &queue->payload_range, &set->domains);
    if (result < 0) {
        queue_close(queue);
        return result;
    }
    open_requests(queue, &arrays);
    *opened = queue;
    return 0;
}

void queue_set_channel_cap(struct peal_queue *queue, uint32_t channel_cap)
{
    queue->channel_cap = channel_cap ? channel_cap : (queue->depth + 3) / 4;
    store_relaxed(&queue->unsignalled_limit,
                  MIN(queue->channel_cap, queue->depth / queue->set->poller_count) / 4);
}

int queue_add_domain(struct peal_queue *queue, const struct domain *domain)
{
    int result = registration_add(&queue->payloads, &queue->payload_range, domain, 0);

    for (struct bounce_buffer *buffer = queue->bounce_buffers; buffer && result == 0; buffer = buffer->next)
        result = registration_add(&buffer->registration, &buffer->range, domain, 0);
    return result;
}

void queue_remove_domain(struct peal_queue *queue, const struct domain *domain)
{
    registration_remove(&queue->payloads, domain);
    for (struct bounce_buffer *buffer = queue->bounce_buffers; buffer; buffer = buffer->next)
        registration_remove(&buffer->registration, domain);
}

void queue_close(struct peal_queue *queue)
{
    for (uint32_t i = 0; i < queue->set->poller_count; i++)
        ring_pair_close(load_relaxed(&queue->ring_pairs[i]));
    sleeper_close(&queue->own_sleeper);
    bounce_free_all(queue);
    if (registration_close(&queue->payloads, &queue->set->domains))
        pages_free(queue, queue->memory_bytes);
}

struct ring_pair *ring_pair_open(struct peal_queue *queue, struct poller *poller)
{
    const uint32_t capacity =
        MAX(power_of_two_from(2 * RING_LINE_BYTES * request_count(queue->depth)), SUBMIT_RING_MIN_BYTES);
    const size_t submit_bytes = ring_bytes(capacity, LONGEST_ENTRY_BYTES);
    const size_t rings_end =
        sizeof(struct ring_pair) + submit_bytes + ring_bytes(COMPLETION_RING_BYTES, LONGEST_ENTRY_BYTES);
    const size_t bytes = rings_end + (request_count(queue->depth) + 1) * sizeof(struct entry_handles);
    struct ring_pair *pair = pages_alloc(bytes, "the rings between a queue and a poller");

    if (!pair)
        return NULL;

    struct ring *submissions = (struct ring *)(void *)(pair + 1);
    struct ring *completions = (struct ring *)(void *)((uint8_t *)submissions + submit_bytes);
    *pair = (struct ring_pair){
        .submit_writer = ring_open_writer(submissions, capacity),
        .completion_reader = ring_open_reader(completions, COMPLETION_RING_BYTES),
        .poller_sleeper = sleeper_may_sleep(&poller->sleeper) ? &poller->sleeper : NULL,
        .memory_bytes = bytes,
        .handles = (void *)((uint8_t *)pair + rings_end),
        .record_count = request_count(queue->depth),
        .submit_reader = ring_open_reader(submissions, capacity),
        .completion_writer = ring_open_writer(completions, COMPLETION_RING_BYTES),
        .queue_sleeper = sleeper_may_sleep(queue->sleeper) ? queue->sleeper : NULL,
        .requests = queue->requests,
        .unsignalled_limit = &queue->unsignalled_limit,
        .asked_for_cqes_at = RING_ORIGIN,
        .taken = RING_ORIGIN,
        .queue = queue,
        .published_at_move = RING_ORIGIN,
    };
    return pair;
}

void ring_pair_close(struct ring_pair *pair)
{
    if (pair)
        pages_free(pair, pair->memory_bytes);
}

void queue_add_ring_pair(struct peal_queue *queue, const struct poller *poller, struct ring_pair *pair)
{
    pair->older = load_relaxed(&queue->newest_pair);
    /* RING PAIR: the pair is built before either pointer shows it. Pairs with each load_acquire(). */
    store_release(&queue->newest_pair, pair);
    store_release(&queue->ring_pairs[poller->index], pair);
    store_relaxed(&queue->lone_source, NULL);
}

static void abandon(struct peal_queue *queue, struct request *request)
{
    struct record *record = &request->record;
    const enum record_state state = record->state;

    if (state == RECORD_FREE)
        return;
    record->state = RECORD_ABANDONED;
    if (state == RECORD_CACHED)
        list_remove(&record->node);
    if (state == RECORD_HELD)
        queue->shares[id_index(record->channel)].held--;
    if (state == RECORD_CACHED || state == RECORD_HELD || state == RECORD_CLAIMED)
        queue_discard(queue, request);
}

INLINE struct request *request_of_ticket(const struct peal_queue *queue, int64_t ticket)
{
    const uint32_t index = (uint32_t)ticket & ((UINT32_C(1) << TICKET_INDEX_BITS) - 1);

    return &queue->requests[index <= request_count(queue->depth) ? index : 0];
}

struct record *queue_find_claim(const struct peal_queue *queue, int64_t claim)
{
    struct record *record = &request_of_ticket(queue, claim)->record;

    return record->ticket == claim && record->state == RECORD_CLAIMED ? record : NULL;
}

struct request *queue_find(const struct peal_queue *queue, int64_t ticket)
{
    struct request *request = request_of_ticket(queue, ticket);
    const struct record *record = &request->record;

    if (likely(record->ticket == ticket &&
               (record->state == RECORD_CACHED || record->state == RECORD_PENDING)))
        return request;
    error_set(
        "this queue owes no completion for that ticket: it is reaped, abandoned, quiet, or another queue's");
    return NULL;
}

int peal_abandon(struct peal_queue *queue, int64_t ticket)
{
    if (unlikely(!queue->set))
        return refuse_in_child();

    struct record *claimed = queue_find_claim(queue, ticket);
    struct request *request = claimed ? request_with(claimed) : queue_find(queue, ticket);
    if (!request)
        return -ENOENT;
    abandon(queue, request);
    return 0;
}

void queue_abandon_all(struct peal_queue *queue)
{
    queue->wants_room = false;
    if (queue->room.record.state == RECORD_CACHED)
        list_remove(&queue->room.record.node);
    queue->room.record.state = RECORD_FREE;
    for (uint32_t index = 1; index <= request_count(queue->depth); index++)
        abandon(queue, &queue->requests[index]);
}

void queue_mute(struct peal_queue *queue, struct channel *channel)
{
    if (channel->poller == queue->local) {
        channel->is_muted = true;
        channel->straight_route = ROUTE_RING;
    }
    for (uint32_t i = 0; i < load_relaxed(&channel->buffer_count) + EVENT_SLOTS; i++)
        abandon(queue, &channel->requests[i]);
}

void queue_release_kept(struct peal_queue *local, const struct channel *channel)
{
    for (uint32_t i = 0; i < load_relaxed(&channel->buffer_count); i++) {
        struct peal_completion message;
        if (channel->requests[i].record.state != RECORD_HELD)
            continue;
        completion_fill(local, &message, &channel->requests[i], (struct outcome){0});
        peal_release(local, &message);
    }
}

bool queue_is_settled(const struct peal_queue *queue)
{
    uint32_t free_count = 0;

    for (const struct record *record = queue->free; record; record = record_below(record))
        free_count++;
    return free_count == queue->depth && queue->borrowed == 0;
}

void explain_child(void)
{
    error_set("this runtime belongs to the parent process; a forked child must open its own");
}
