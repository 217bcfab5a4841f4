/*
 * The shm provider's state, and what its files share. The poller owns all of it.
 *
 * A send into the runtime's buffers is finished once it is published: a credit has reserved its buffer, and
 * its size was checked at submit. So is an operation on a mapped region, which is this poller's own copy.
 * Everything else is served by the peer's poller, and finished when that acknowledges it.
 *
 * The QPs of a link share its ring. A QP that finds no room, or that owes the peer answers, joins the link's
 * queue of turns, and may write one chunk each way when it reaches the front.
 */
#pragma once

#include "verbs/shm/link.h"
#include "verbs/soft/cpu.h"
#include "verbs/soft/responder.h"

enum {
    SHM_BYTES_PER_POLL = 256 << 10, /* that a poll may read from a link, and that its turns may write */
    SHM_RECORDS_PER_POLL = 64,
    /* Longer payloads wait for their turn, and leave the last of the ring to shorter ones. */
    SHM_SHORT_BYTES = 8 << 10,
    SHM_HEADROOM_BYTES = 32 << 10,
    SHM_TURN_BYTES = sizeof(struct shm_record) + SHM_CHUNK_BYTES,
};

enum move_stage {
    STAGE_STILL,
    /* Of the end that moves. */
    STAGE_ASKING,
    STAGE_ASKED,
    STAGE_REFUSED,
    STAGE_LEAVING,
    STAGE_ARRIVING,
    /* Of the other end. */
    STAGE_FOLLOWING,
    STAGE_FOLLOWED,
};

/* See move.c. */
struct shm_move {
    enum move_stage stage;
    bool leads;    /* this end goes first if both ask at once */
    bool is_asked; /* by the peer, which would move to `asked_poller` */
    uint32_t asked_poller;
    uint32_t peer_poller;
    const struct shm_link *previous; /* where the peer may yet close, until it has arrived */

    /* The control thread has these while `is_sought` is set. */
    _Atomic bool is_sought;
    uint32_t sought_poller;
    struct completion_source *sought_source;
    struct shm_link *next; /* NULL if it could not be made */
    struct shm_link *links[2];
    struct link_entry *entries[2]; /* which hold those links */
};

struct shm_qp {
    struct connection *connection;
    _Atomic(struct shm_link *) link; /* NULL until the handshake, which the peer may finish first */
    struct shm_link *messages_out;   /* `link`, while sends may be RECORD_MESSAGE */
    struct shm_link *messages_in;    /* `link`, while such records can be taken as they are */
    uint32_t address;
    uint32_t peer_address;
    uint32_t
        receive_size; /* of the runtime's buffers; 0 if the application posts the receives, or `stamps` */
    bool stamps;      /* each message is reported alone, with its time */
    bool peer_has_buffers;
    bool has_started;
    bool owes_hello;
    bool is_paused; /* for a move: no new request is written */
    bool ended;     /* records are ignored from here on */

    /* As the initiator. */
    uint32_t unnumbered; /* requests that got POST_OVER since the last doorbell */
    uint32_t acks_wanted;
    uint32_t acks_received;
    uint32_t reads_open;
    uint64_t bytes_posted; /* of the operation that is midway */
    uint64_t bytes_filled; /* of the oldest unanswered read */

    _Atomic(struct shm_link *) first_link; /* has the positions, wherever the ends move */
    struct link_entry *entry;              /* holds `first_link`; used only off the poller */
    struct list turn;                      /* in the link's `turns` */
    bool wants_room;                       /* a request waits for that turn, and not only answers */
    bool has_turn;

    /* Where the peer's HELLO came from: whom to tell if the QP ends before its own handshake. */
    uint64_t hello_link;
    uint32_t hello_address;
    bool stopped_untold; /* the QP has stopped, and knew of no peer to tell */

    /* As the target. */
    uint32_t acks_owed;
    uint32_t acks_sent;
    uint32_t reason; /* an enum close_reason, if a request was refused */
    struct responder responder;

    struct shm_move move;

    uint32_t awaited_mask;
    struct awaited_send {
        const struct op *op;
        uint32_t number;
    } awaited[]; /* indexed by ack count; as long as the send queue */
};

/* A CLOSE that came before its channel, which was moving to this poller. */
struct early_goodbye {
    const struct shm_link *link;
    struct goodbye goodbye;
};

/* A poller's links. */
struct shm_source {
    struct completion_source source;
    struct shm_link *likeliest; /* to have work; NULL without links, as is `cursor` */
    struct shm_link *cursor;    /* the last link but `likeliest` that was looked at */
    uint32_t link_count;
    uint64_t links_attached;
    int epoll_fd;
    const struct region_holds *holds;
    uint32_t *closed_in_order; /* by channel slot: the address of its last QP that ended with nothing lost */
    struct early_goodbye *early_goodbyes; /* by channel slot */
    uint32_t slot_count;
    _Atomic(struct shm_qp *) qps[]; /* by channel slot */
};

INLINE struct shm_source *shm_source_of(struct completion_source *source)
{
    return container_of(source, struct shm_source, source);
}

/* Pairs with QP in setup.c. */
INLINE struct shm_qp *shm_qp_in_slot(const struct shm_source *source, uint32_t slot)
{
    return load_acquire(&source->qps[slot]);
}

static inline _Atomic(struct shm_qp *) *shm_qp_entry(const struct connection *connection)
{
    return &shm_source_of(connection->source)->qps[connection->address & ADDRESS_SLOT_MASK];
}

INLINE struct shm_qp *shm_qp_named(const struct shm_source *source, uint32_t address)
{
    const uint32_t slot = address & ADDRESS_SLOT_MASK;
    struct shm_qp *shm = likely(slot < source->slot_count) ? shm_qp_in_slot(source, slot) : NULL;

    return likely(shm && shm->address == address) ? shm : NULL;
}

/* The first send that is not finished. */
INLINE uint32_t shm_settled(const struct shm_qp *shm)
{
    return likely(shm->acks_wanted == shm->acks_received)
               ? shm->connection->sends.posted
               : shm->awaited[shm->acks_received & shm->awaited_mask].number;
}

/* While QPs wait for their turns, room that the reader has newly given back is left to them. */
INLINE bool shm_has_room(struct shm_link *link, uint32_t bytes, bool has_turn)
{
    return likely(ring_fits(&link->out, bytes)) ||
           ((has_turn || list_is_empty(&link->turns)) && ring_has_room(&link->out, bytes));
}

INLINE uint8_t *shm_payload(struct shm_record *record, uint32_t type)
{
    return (uint8_t *)record + shm_header_bytes(type);
}

/* Every request carries our count of receives, so a channel with traffic both ways sends no credits. */
INLINE void shm_address_request(struct shm_record *record, struct connection *connection,
                                const struct shm_qp *shm)
{
    record->address = shm->peer_address;
    record->count = connection->advertised = connection->receives.queued;
}

INLINE void shm_report(const struct shm_qp *shm, struct event event)
{
    shm->connection->source->report(shm->connection->source, shm->connection, &event);
}

/* In post.c. Posts any operation that is stored, and has OP_RINGING. */
enum posted shm_post(struct connection *connection, const struct op *op);
/* Returns a record with its type and length set, or NULL if it has to wait for its turn. */
struct shm_record *shm_claim(struct shm_link *link, uint32_t type, uint32_t length, bool has_turn);
/* Takes the QP's numbered messages out of the unpublished batch. Returns how many. */
uint32_t shm_withdraw(const struct shm_qp *shm, struct shm_link *link);

/* In poll.c. Takes any record, which ring_peek() has given. */
void shm_take_record(struct shm_source *source, struct shm_link *link, const struct shm_record *shared);
RARE void shm_take_goodbye(struct shm_qp *shm, struct goodbye goodbye);
/* Ends the QP, and reports that. */
RARE void shm_fail(struct shm_qp *shm, int status);

/* In serve.c. shm_serve() and shm_answer() return 0, or the status with which the QP must end. */
int shm_serve(struct shm_qp *shm, const struct shm_record *record, const uint8_t *payload);
/* Sends what the peer is owed, but no more than one chunk of a read. */
int shm_answer(struct shm_qp *shm, struct shm_link *link);
bool shm_send_hello(struct shm_qp *shm, struct shm_link *link);
void shm_say_goodbye(struct shm_link *link, struct goodbye goodbye);
void shm_send_goodbyes(struct shm_link *link);

/* In source.c. Opening and closing run off the poller. */
int shm_source_open(const struct source_setup *setup, struct completion_source **opened);
void shm_source_close(struct completion_source *base);
void shm_source_arm(struct completion_source *base);
void shm_source_disarm(struct completion_source *base);
void shm_link_attach(struct completion_source *source, struct shm_link *link);
void shm_link_detach(struct completion_source *source, struct shm_link *link);
/* Ends the QPs that are bound to the link. */
void shm_link_fail_qps(struct completion_source *source, const struct shm_link *link, int cause);

/* In setup.c. Off the poller, before the channel starts. */
void shm_qp_bind(struct connection *connection, struct shm_link *link, uint32_t peer_address,
                 bool peer_has_buffers);
/* On the poller. Starts keeping the channel's position in the peer's area, once that is mapped. */
void shm_share_position(const struct shm_qp *shm);

/* In move.c. The provider's functions of these names; and what takes a RECORD_MOVE, or gives -EPROTO. */
enum move_progress shm_prepare_move(struct connection *connection, struct completion_source *destination);
void shm_leave(struct connection *connection);
void shm_arrive(struct connection *connection);
void shm_tend(const struct connection *connection);
int shm_take_move(struct shm_qp *shm, const struct shm_link *link, const struct shm_record *record);

/* In turns.c. */
void shm_await_turn(struct shm_qp *shm);
void shm_leave_turns(struct shm_qp *shm);
void shm_give_turns(struct shm_link *link);

INLINE bool shm_owes_answers(const struct shm_qp *shm)
{
    return shm->owes_hello || shm->responder.reply_count > 0 || shm->acks_sent != shm->acks_owed;
}

/* Whether shm_give_turns() has anything to do, and the room for it. */
INLINE bool shm_has_turns_to_give(struct shm_link *link)
{
    return unlikely(!list_is_empty(&link->turns) || link->goodbye_count > 0) &&
           ring_has_room(&link->out, SHM_TURN_BYTES + SHM_HEADROOM_BYTES);
}

/* From here on the QP takes no record, and writes no request. */
INLINE void shm_end(struct shm_qp *shm)
{
    shm->ended = true;
    shm->messages_in = shm->messages_out = NULL;
}
