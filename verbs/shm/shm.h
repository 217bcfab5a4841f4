/*
 * The shm provider's state, and what its files share. All of it runs on the poller.
 *
 * A send into the peer's pool is finished once it is published: a credit has reserved its buffer, and its
 * size was checked at submit. So is an operation on a mapped region, which is this poller's own copy.
 * Everything else is served by the peer's poller, and finished when that acknowledges it.
 */
#ifndef PEAL_VERBS_SHM_SHM_H
#define PEAL_VERBS_SHM_SHM_H

#include "ring/copy.h"
#include "verbs/shm/link.h"

enum {
    SHM_COPY_BUDGET = 256 << 10, /* bytes that one call may copy, so that other channels get their turn */
    /* A poll leaves a link after this many records, or half as many events, or its budget. */
    SHM_RECORDS_PER_POLL = 256,
    SHM_POLLS_PER_LINK =
        SHM_RECORDS * SHM_BUNDLE_MESSAGES / (EVENTS_MAX / 2) + SHM_BULK_BYTES / SHM_COPY_BUDGET + 1,
    SHM_ADDRESS_MASK = 0xffff, /* the part of an address that is a channel's slot */
};

/* What a peer's read or atomic is owed. */
struct reply {
    uint32_t acks_before;
    bool is_value;
    uint64_t values[MASKED_WORDS_MAX];
    uint64_t key;
    uint64_t offset;
    uint64_t left;
};

struct shm_qp {
    struct qp *qp;
    _Atomic(struct shm_link *) link; /* NULL until the handshake, which the peer may finish first */
    struct shm_link *reading_lane;   /* `link`, while its short messages may go the way of lane.h */
    uint32_t address;
    uint32_t peer_address;
    bool has_pool;
    bool peer_has_pool;
    bool owes_hello;
    bool ended; /* records are ignored from here on */

    /* Whom to tell if it ends before its own handshake: see RECORD_HELLO. */
    uint64_t caller_link;
    uint32_t caller_address;
    bool stopped_unknown; /* it has ended, and knew of nobody to tell */

    /* As the initiator. */
    uint32_t settled; /* the first send that is not finished */
    uint32_t acks_wanted;
    uint32_t acks_used; /* by the sends before `settled` */
    uint32_t acks_received;
    uint32_t reads_open;
    uint64_t bytes_posted; /* of the first unposted send */
    uint64_t bytes_filled; /* of the read at `settled` */

    /* As the target. */
    uint32_t access;
    uint32_t next_receive;
    uint32_t acks_owed;
    uint32_t acks_sent;
    uint32_t reason;       /* an enum close_reason, if a request was refused */
    uint64_t bytes_placed; /* in the next receive */
    struct list answering; /* in its engine's list while it owes anything */
    uint32_t first_reply;
    uint32_t reply_count;
    struct reply replies[SHM_READ_DEPTH];
};

struct shm_source {
    struct completion_source source;
    struct list links;
    struct list answering;
    uint64_t links_attached;
    bool owes_farewells;
    int epoll_fd;
    const struct region_holds *holds;
    struct wide_locks *wide_locks;
    uint32_t slot_count;
    _Atomic(struct shm_qp *) qps[]; /* by channel slot */
};

INLINE struct shm_source *shm_source_of(struct completion_source *source)
{
    return container_of(source, struct shm_source, source);
}

INLINE struct shm_qp *shm_qp_named(const struct shm_source *source, uint32_t address)
{
    const uint32_t slot = address & SHM_ADDRESS_MASK;
    /* Pairs with PAIR in shm.c. */
    struct shm_qp *shm = likely(slot < source->slot_count) ? load_acquire(&source->qps[slot]) : NULL;

    return likely(shm && shm->address == address) ? shm : NULL;
}

/* Every request carries our count of receives, so a channel with traffic both ways sends no credits. */
INLINE void shm_address_request(struct shm_record *record, struct qp *qp, const struct shm_qp *shm)
{
    record->address = shm->peer_address;
    record->count = qp->receives.queued;
    if (qp->advertised != qp->receives.queued)
        qp->advertised = qp->receives.queued;
}

/* What one poll has found. */
struct harvest {
    struct event *next;
    uint64_t bytes;
};

uint32_t shm_post_sends(struct qp *qp);
int shm_poll(struct completion_source *base, struct event events[EVENTS_MAX]);

/* In post.c. Moves `settled` past the sends that are finished. */
void shm_settle(struct shm_qp *shm);
/* Ends the pair, counting a half-posted send as posted: the peer may have seen some of it. */
void shm_end(struct shm_qp *shm);
/* Claims a record and room for its payload. Returns where that goes, or NULL if either ring is full. */
uint8_t *shm_claim(struct shm_link *link, uint32_t type, uint32_t length, struct shm_record **claimed);

/* In serve.c. Each returns 0, or the status with which the pair must end. */
int shm_serve(struct shm_source *source, struct shm_qp *shm, const struct shm_record *record,
              const uint8_t *payload);
int shm_answer(struct shm_source *source, struct shm_qp *shm);
void shm_owe_ack(struct shm_source *source, struct shm_qp *shm);
void shm_start(struct qp *qp);
void shm_say_farewell(struct shm_source *source, struct shm_link *link, struct farewell farewell);
void shm_stop(struct qp *qp, int cause);
/* Returns whether some are still unsent. */
bool shm_send_farewells(struct shm_link *link);

/* Copies between flat bytes and a request's segments, starting `offset` into those. */
INLINE void shm_copy_sges(const struct work *work, uint64_t offset, uint8_t *bytes, uint64_t length,
                          bool into_work)
{
    for (const struct sge *sge = work->sges; length > 0; sge++) {
        if (offset >= sge->length) {
            offset -= sge->length;
            continue;
        }
        const uint64_t count = MIN(length, sge->length - offset);
        if (into_work)
            copy_bytes(sge->address + offset, bytes, count);
        else
            copy_bytes(bytes, sge->address + offset, count);
        bytes += count;
        length -= count;
        offset = 0;
    }
}

INLINE void shm_gather(uint8_t *to, const struct work *work, uint64_t offset, uint64_t length)
{
    shm_copy_sges(work, offset, to, length, false);
}

INLINE void shm_scatter(const struct work *work, uint64_t offset, const uint8_t *from, uint64_t length)
{
    shm_copy_sges(work, offset, (uint8_t *)from, length, true);
}

/* Before a write to a mapped region, whose owner may be watching the memory itself. */
INLINE void shm_follow_earlier_writes(void)
{
    atomic_thread_fence(memory_order_release);
}

/* Returns what the word held. */
INLINE uint64_t shm_atomic(uint8_t *address, bool add, uint64_t operand, uint64_t expected)
{
    _Atomic uint64_t *word = (_Atomic uint64_t *)(void *)address;

    if (add)
        return atomic_fetch_add(word, operand);
    atomic_compare_exchange_strong(word, &expected, operand);
    return expected;
}

#endif
