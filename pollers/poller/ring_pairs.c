/* The poller's end of its queues' rings: submissions in, and completions out. */
#include "pollers/channel/finish.h"
#include "pollers/poller/pass.h"
#include "pollers/poller/queue_table.h"

enum {
    SUBMISSIONS_PER_PASS = 64, /* from one ring, so that its thread can reap while it submits more */
};

/* A plain copy is posted from the ring, if its handles are still live and it needs no splitting. */
INLINE void take_copy(struct poller *poller, const struct submission *entry, struct request *request,
                      enum submission_form form)
{
    const struct peal_queue *tables = poller->local;
    struct channel *channel = &tables->channels[id_index(entry->channel)];
    const struct remote *remote =
        form == SUBMISSION_WRITE ? &tables->remotes[id_index(entry->op.remote)] : NULL;
    const uint8_t *bytes = (const uint8_t *)entry + submission_header_bytes(form);
    const uint32_t length = (uint32_t)entry->op.length;
    const uint32_t flags = entry->op.flags | OP_FLUSHED;

    if (unlikely(!slot_is_live(&channel->slot, entry->channel) ||
                 (remote && (!slot_is_live(&remote->slot, entry->op.remote) || remote->copy_limit == 0)) ||
                 (form == SUBMISSION_KEYED && !load_relaxed(&channel->copy_remote_bits)))) {
        memcpy(&request->op, &entry->op, submission_header_bytes(form) - offsetof(struct submission, op));
        request->op.flags |= OP_FLUSHED;
        memcpy(request->extras->payload, bytes, length);
        channel_take(poller, entry->channel, request);
    } else if (remote) {
        channel->path->take_write_copy(remote, request, bytes, length, flags, entry->op.offset);
    } else if (form == SUBMISSION_KEYED) {
        (void)request_take_key(request, entry->op.remote);
        channel->path->take_keyed_copy(channel, request, bytes, length, flags, entry->op.offset);
    } else {
        channel->path->take_send_copy(channel, request, bytes, length, flags);
    }
}

/* Returns the entry's size. */
INLINE uint32_t take_submission(struct poller *poller, struct ring_pair *pair, const struct submission *entry)
{
    const enum submission_form form = (uint8_t)entry->index_and_form;

    if (form <= SUBMISSION_WATCH) {
        if (likely(form == SUBMISSION_RETURN)) {
            channel_take_back(poller, channel_at(poller->set, entry->channel), entry->returned);
        } else if (form == SUBMISSION_SIGNAL) {
            poller_ask_for_cqes(poller);
        } else {
            pair->room = entry->returned;
            channel_watch(poller, entry->channel);
        }
        return submission_header_bytes(SUBMISSION_RETURN);
    }

    struct request *request = &pair->requests[entry->index_and_form >> 8];
    request_route(request, ROUTE_RING);
    request->ring_pair = pair;
    if (form == SUBMISSION_SEND) {
        take_copy(poller, entry, request, SUBMISSION_SEND);
        return submission_bytes(SUBMISSION_SEND, entry->op.length);
    }
    if (form == SUBMISSION_WRITE) {
        take_copy(poller, entry, request, SUBMISSION_WRITE);
        return submission_bytes(SUBMISSION_WRITE, entry->op.length);
    }
    if (form == SUBMISSION_KEYED) {
        take_copy(poller, entry, request, SUBMISSION_KEYED);
        return submission_bytes(SUBMISSION_KEYED, entry->op.length);
    }
    if (form == SUBMISSION_OP)
        request->op = entry->op;
    request->op.flags |= OP_FLUSHED;
    channel_take(poller, entry->channel, request);
    return submission_header_bytes(form);
}

static RARE void announce_taken(struct poller *poller, struct ring_pair *pair)
{
    store_relaxed(&pair->is_awaited, false);
    event_count_announce(&poller->set->progress);
}

static OUT_OF_LINE void take_submissions(struct poller *poller, struct ring_pair *pair,
                                         const struct submission *entry, bool all)
{
    struct ring_reader *reader = &pair->submit_reader;
    uint32_t left =
        all ? reader->mask / submission_header_bytes(SUBMISSION_REQUEST) + 1 : SUBMISSIONS_PER_PASS;

    do
        ring_skip(reader, take_submission(poller, pair, entry));
    while (--left > 0 && (entry = all ? ring_peek(reader) : ring_peek_more(reader)));
    if (poller->has_news)
        ring_expect_batch(&pair->completion_writer);
    /* TAKEN: the entries hold their regions, and count as waiting, before other threads see them as taken. */
    store_release(&pair->taken, (uint64_t)ring_in_batch(reader) << 32 | reader->next);
    ring_return_room(reader);
    if (unlikely(load_relaxed(&pair->is_awaited)))
        announce_taken(poller, pair);
}

INLINE bool serve_rings(struct poller *poller, const struct queue_table *table, bool all)
{
    bool moved = false;

    for (uint32_t i = 0; table && i < table->count; i++) {
        struct ring_pair *pair = table->pairs[i];
        const struct submission *entry = ring_peek(&pair->submit_reader);
        if (entry) {
            take_submissions(poller, pair, entry, all);
            moved = true;
        }
        if (unlikely(pair->finished.first) &&
            ring_has_room(&pair->completion_writer, sizeof(struct completion_entry))) {
            poller_will_publish(poller, pair);
            moved = true;
        }
    }
    return moved;
}

INLINE const struct queue_table *enter_table(struct poller *poller)
{
    queue_table_enter(poller);
    /* Pairs with TABLE in queue_table.c. */
    return load_acquire(&poller->queue_table);
}

/* A read section costs more than a check of every ring, so the spinning happens inside one. */
bool poller_take_in(struct poller *poller, uint32_t turns)
{
    const struct queue_table *table = enter_table(poller);
    bool moved;

    for (uint32_t turn = 1;
         !(moved = serve_rings(poller, table, false)) && turn < turns && !poller_is_ready(poller); turn++)
        poller_relax(poller, turn == 1);
    queue_table_leave(poller);
    return moved;
}

void poller_drain_rings(struct poller *poller)
{
    serve_rings(poller, enter_table(poller), true);
    queue_table_leave(poller);
}

/* A closed queue can be freed with PEAL_ROOM outstanding, so that is published inside the read section. */
bool poller_tell_of_credit(struct poller *poller)
{
    const struct queue_table *table = enter_table(poller);
    bool has_told_all = true;

    for (uint32_t i = 0; table && i < table->count; i++) {
        struct ring_pair *pair = table->pairs[i];
        if (pair->room && write_completion(&pair->completion_writer, pair->room, (struct outcome){0}, NULL)) {
            poller_will_publish(poller, pair);
            pair->room = NULL;
        }
        has_told_all &= !pair->room;
    }
    poller_publish(poller);
    queue_table_leave(poller);
    queue_credit_came(poller->local);
    return has_told_all;
}

bool ring_pair_write_finished(struct ring_pair *pair)
{
    struct ring_writer writer = pair->completion_writer;
    struct fifo_node *node = pair->finished.first;

    for (; node; node = node->next) {
        struct request *request = request_in(node);
        const struct outcome *outcome = &request->outcome;
        if (outcome->value == 0 && outcome->status == 0 && outcome->flags == 0 && request->index > 0 &&
            likely(ring_has_room(&writer, SUCCESS_ENTRY_BYTES)))
            ((struct completion_entry *)ring_claim(&writer, SUCCESS_ENTRY_BYTES))->index = request->index;
        else if (unlikely(!write_completion(&writer, request, *outcome, NULL)))
            break;
    }
    pair->completion_writer = writer;
    pair->finished.first = node;
    return !node;
}

void poller_publish(struct poller *poller)
{
    sanitizer_order();
    poller->has_news = false;
    for (struct fifo_node *node; (node = fifo_pop(&poller->unpublished));) {
        struct ring_pair *pair = container_of(node, struct ring_pair, unpublished_node);
        struct sleeper *sleeper = pair->queue_sleeper;
        pair->is_unpublished = false;
        if (pair->finished.first)
            (void)ring_pair_write_finished(pair);
        /* A closed queue may be waiting only for this entry, and its memory must outlast the wake-up. */
        if (sleeper)
            queue_table_enter(poller);
        ring_publish(&pair->completion_writer);
        if (sleeper) {
            sleeper_wake(sleeper);
            queue_table_leave(poller);
        }
    }
}
