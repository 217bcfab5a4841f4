/*
 * Reads peers' records, on the poller. The peer can change its area at any moment, so a record is copied out
 * before any of it is checked or used. Only payload bytes are read in place.
 */
#include <errno.h>

#include "verbs/shm/lane.h"

enum {
    EVENTS_PER_RECORD = SHM_BUNDLE_MESSAGES + 1,
};

/* Keeps the compiler from going back to the shared original of a copy. */
#define forget_source() atomic_signal_fence(memory_order_seq_cst)

static RARE void end_qp(struct shm_qp *shm, struct harvest *harvest, int status)
{
    shm_end(shm);
    *harvest->next++ =
        (struct event){.address = shm->address, .kind = EVENT_ENDED, .status = (int16_t)status};
}

INLINE bool qp_may_use(const struct shm_qp *shm, const struct shm_link *link)
{
    const struct shm_link *bound = load_relaxed(&shm->link);

    return likely(bound == link) || !bound;
}

/* The pair that a record on this link may act on. */
INLINE struct shm_qp *qp_at(const struct shm_source *source, const struct shm_link *link, uint32_t address)
{
    struct shm_qp *shm = shm_qp_named(source, address);

    if (unlikely(!shm || shm->ended))
        return NULL;
    return qp_may_use(shm, link) ? shm : NULL;
}

/* The receive that the next message goes to, or NULL if the peer has sent without a credit. */
INLINE const struct work *next_receive(const struct shm_qp *shm)
{
    const struct work_queue *receives = &shm->qp->receives;

    return likely(shm->next_receive != receives->queued) ? work_at(receives, shm->next_receive) : NULL;
}

INLINE void finish_receive(struct shm_qp *shm, struct harvest *harvest, struct event event)
{
    event.address = shm->address;
    event.kind = EVENT_RECEIVED;
    *harvest->next++ = event;
    shm->next_receive++;
}

static int take_message(struct shm_qp *shm, const struct shm_record *record, const uint8_t *payload,
                        struct harvest *harvest)
{
    const struct work *receive = next_receive(shm);
    struct event event = {.immediate = record->immediate, .flags = EVENT_IMMEDIATE};

    if (!receive)
        return -EPROTO;
    if (record->type == RECORD_NOTIFY) {
        event.length = record->size;
        event.flags |= EVENT_WRITTEN;
    } else if (record->length > receive->length - shm->bytes_placed) {
        shm->reason = CLOSE_TOO_LONG;
        finish_receive(shm, harvest, (struct event){.status = -EMSGSIZE});
        return -EMSGSIZE;
    } else {
        shm_scatter(receive, shm->bytes_placed, payload, record->length);
        shm->bytes_placed += record->length;
        if (record->flags & RECORD_MORE)
            return 0;
        if (!(record->flags & RECORD_IMMEDIATE))
            event = (struct event){0};
        event.length = shm->bytes_placed;
    }
    shm->bytes_placed = 0;
    finish_receive(shm, harvest, event);
    return 0;
}

static int take_bundle(struct shm_qp *shm, const struct shm_record *record, const uint8_t *payload,
                       struct harvest *harvest)
{
    int status = 0;

    if (record->type != RECORD_SEND || record->flags != 0 ||
        !shm_bundle_fits(record->repeats + 1U, record->length))
        return -EPROTO;
    for (uint32_t i = 0; status == 0 && i <= record->repeats; i++)
        status = take_message(shm, record, payload + (size_t)i * record->length, harvest);
    return status;
}

static int take_data(struct shm_qp *shm, const struct shm_record *record, const uint8_t *payload)
{
    if (shm->settled == shm->qp->sends.posted)
        return -EPROTO;

    const struct work *work = work_at(&shm->qp->sends, shm->settled);
    const uint64_t left = work->length - shm->bytes_filled;
    const bool last = !(record->flags & RECORD_MORE);
    if (work->kind == WORK_SEND || work->kind == WORK_WRITE || record->length > left ||
        last != (record->length == left))
        return -EPROTO;
    shm_scatter(work, shm->bytes_filled, payload, record->length);
    shm->bytes_filled += record->length;
    if (last) {
        shm->acks_received++;
        shm_settle(shm);
    }
    return 0;
}

static int take_close(struct shm_qp *shm, uint32_t reason, struct harvest *harvest)
{
    shm_end(shm);
    if ((reason != CLOSE_ACCESS && reason != CLOSE_TOO_LONG) || shm->settled == shm->qp->sends.posted)
        return reason == CLOSE_ORDERLY ? -ESHUTDOWN : -ECONNRESET;

    const int16_t status = reason == CLOSE_ACCESS ? -EACCES : -EREMOTEIO;
    *harvest->next++ = (struct event){
        .address = shm->address, .counter = shm->settled, .kind = EVENT_SENT, .status = status};
    return status;
}

static int take_answer(struct shm_qp *shm, const struct shm_record *record, const uint8_t *payload,
                       struct harvest *harvest)
{
    const uint32_t settled = shm->settled;

    /* A peer that had forgotten the channel has no count to give. */
    if (record->count - shm->acks_received <= shm->acks_wanted - shm->acks_received)
        shm->acks_received = record->count;
    else if (record->type != RECORD_CLOSE)
        return -EPROTO;
    shm_settle(shm);

    const int status = record->type == RECORD_DATA ? take_data(shm, record, payload) : 0;
    if (shm->settled != settled)
        *harvest->next++ =
            (struct event){.address = shm->address, .counter = shm->settled - 1, .kind = EVENT_SENT};
    return record->type == RECORD_CLOSE ? take_close(shm, record->immediate, harvest) : status;
}

static int take_request(struct shm_source *source, struct shm_qp *shm, const struct shm_record *record,
                        const uint8_t *payload, struct harvest *harvest)
{
    int status = 0;

    shm->qp->credit_limit = record->count;
    if (record->repeats > 0)
        status = take_bundle(shm, record, payload, harvest);
    else if (record->type == RECORD_SEND || record->type == RECORD_NOTIFY)
        status = take_message(shm, record, payload, harvest);
    else if (record->type != RECORD_CREDIT)
        status = shm_serve(source, shm, record, payload);
    if (status == 0 && record->flags & RECORD_WANTS_ACK)
        shm_owe_ack(source, shm);
    return status;
}

static void take_hello(struct shm_source *source, struct shm_link *link, const struct shm_record *record)
{
    struct shm_qp *shm = shm_qp_named(source, record->address);

    if (!shm || shm->stopped_unknown) {
        shm_say_farewell(source, link, (struct farewell){record->immediate, COUNTER_ORIGIN, CLOSE_ORDERLY});
    } else if (!qp_may_use(shm, link)) {
        /* It is on an earlier link to this peer, which has ended and taken its farewell along. */
        shm_say_farewell(source, link, (struct farewell){record->immediate, COUNTER_ORIGIN, CLOSE_FAILED});
    } else {
        shm->caller_link = link->number;
        shm->caller_address = record->immediate;
    }
}

/* Takes any record, and reports at most EVENTS_PER_RECORD. */
static void take_record(struct shm_source *source, struct shm_link *link, const struct shm_record *shared,
                        struct harvest *harvest)
{
    struct shm_record record;

    memcpy(&record.type, &shared->type, sizeof record - sizeof record.mark);
    forget_source();
    if (record.type < RECORD_SEND || record.type > RECORD_HELLO || record.length > SHM_CHUNK_BYTES) {
        shm_link_break(link);
        return;
    }

    const uint8_t *payload = record.type == RECORD_WRITE ? shared->write_bytes : shared->bytes;
    if (record.length > shm_short_limit(record.type)) {
        const uint32_t start = shm_bulk_start(link->bulk_read, record.length);
        link->bulk_read = shm_bulk_end(start, record.length);
        payload = &link->in_area->bulk[start % SHM_BULK_BYTES];
        harvest->bytes += record.length;
    }

    if (record.type == RECORD_HELLO) {
        take_hello(source, link, &record);
        return;
    }

    struct shm_qp *shm = qp_at(source, link, record.address);
    if (!shm)
        return;
    const int status = record.type < RECORD_ACK ? take_request(source, shm, &record, payload, harvest)
                                                : take_answer(shm, &record, payload, harvest);
    if (status < 0)
        end_qp(shm, harvest, status);
}

/* Takes `record` and those behind it. Returns false if it stopped for want of room or time. */
INLINE bool read_link(struct shm_source *source, struct shm_link *link, const struct shm_record *record,
                      struct harvest *harvest, const struct event *last_start)
{
    uint32_t left = SHM_RECORDS_PER_POLL;
    bool more = true;

    do {
        take_record(source, link, record, harvest);
        more = harvest->bytes < SHM_COPY_BUDGET && !load_relaxed(&link->broken) &&
               harvest->next <= last_start && --left > 0;
    } while (more && (record = ring_take(&link->in)));
    shm_link_return_room(link);
    return more;
}

/* Sends what peers are owed, as far as the rings allow. Returns whether anything went out. */
static OUT_OF_LINE bool pay_debts(struct shm_source *source, struct harvest *harvest, const struct event *end)
{
    bool moved = false;

    list_for_each (node, &source->answering) {
        struct shm_qp *shm = container_of(node, struct shm_qp, answering);
        /* Pairs with BOUND in shm.c. */
        struct shm_link *link = load_acquire(&shm->link);
        if (!link || shm->ended || harvest->next == end)
            continue;
        const uint32_t first = link->out.published;
        const int status = shm_answer(source, shm);
        if (status < 0)
            end_qp(shm, harvest, status);
        shm_link_publish(link);
        moved |= link->out.published != first;
    }
    if (unlikely(source->owes_farewells)) {
        source->owes_farewells = false;
        list_for_each (node, &source->links)
            source->owes_farewells |= shm_send_farewells(container_of(node, struct shm_link, node));
    }
    return moved;
}

int shm_poll(struct completion_source *base, struct event events[EVENTS_MAX])
{
    struct shm_source *source = shm_source_of(base);
    struct harvest harvest = {events, 0};
    bool moved = false;

    for (struct list *node = source->links.next; node != &source->links; node = node->next) {
        struct shm_link *link = container_of(node, struct shm_link, node);
        const struct shm_record *record = likely(!load_relaxed(&link->broken)) ? ring_take(&link->in) : NULL;
        if (!record)
            continue;
        moved = true;
        /* One event is kept back, so that debts are always paid. */
        if (unlikely(
                !read_link(source, link, record, &harvest, &events[EVENTS_MAX - EVENTS_PER_RECORD - 1]))) {
            /* The next poll starts behind this link. */
            list_remove(&source->links);
            list_append(node->next, &source->links);
            break;
        }
    }
    if (unlikely(shm_has_debts(source)))
        moved |= pay_debts(source, &harvest, &events[EVENTS_MAX]);
    return moved || harvest.next != events ? (int)(harvest.next - events) : POLL_IDLE;
}
