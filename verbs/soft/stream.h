/*
 * Channels over a reliable, ordered stream of bytes, such as a TCP connection. A stream joins two pollers,
 * and carries the records of all the QPs between them. The poller owns everything here, but where marked.
 *
 * Posting only queues an operation on its QP. Once the doorbells have rung, the QPs with work take turns to
 * add records to a batch, which the carrier is given in one call. Short payloads are copied into the batch,
 * and long ones stay where they are. A request is finished when the peer's poller acknowledges it. A send
 * into the runtime's buffers cannot be refused, so it is also finished once the carrier has delivered it.
 *
 * Sending never reports an event, so it can be done from anywhere. What it finishes waits for the next poll.
 */
#pragma once

#include <sys/uio.h>

#include "verbs/soft/record.h"
#include "verbs/soft/responder.h"

enum {
    STREAM_POLL_BYTES = 256 << 10, /* that a poll receives from one stream */
    STREAM_COPIED_BYTES = 2 << 10, /* a payload up to this long is copied into its batch */
    /* A batch ends on a whole offloaded segment, since a few bytes more would cost as much as another. */
    STREAM_SEGMENT_BYTES = 65152,
    STREAM_BATCH_BYTES = 4 * STREAM_SEGMENT_BYTES,      /* which is also the longest turn */
    STREAM_LONE_BATCH_BYTES = 8 * STREAM_SEGMENT_BYTES, /* for one that `is_lone` */
    STREAM_STAGE_BYTES = STREAM_BATCH_BYTES,            /* for a batch's headers and copied payloads */
    STREAM_BATCH_IOVS = 256,
    STREAM_BUFFERED_BYTES = 8 << 10, /* a payload up to this long is received into the stream's buffer */
    STREAM_AHEAD_BYTES = 64 << 10,   /* the most that is received without knowing where it goes */
    STREAM_BULK_BYTES = 32 << 10,    /* a read or a write from this length on may be left to a device */
    LONG_AGO_NS = 1,
};

struct stream;
struct stream_wqe;

/* What moves a stream's bytes. Nothing here may block, or report an event. */
struct stream_carrier {
    /* Each returns how many bytes it has moved, 0 if it can move none now, or a negative errno for good. */
    ssize_t (*send)(struct stream *stream, const struct iovec *iovs, uint32_t count);
    ssize_t (*receive)(struct stream *stream, const struct iovec *iovs, uint32_t count);
    /* Not all was sent. The carrier calls stream_has_room() when more can be. */
    void (*await_room)(struct stream *stream);
    /* The stream has failed, and so have its QPs. It is not used again. */
    void (*failed)(struct stream *stream);
    /* Optional. Whether the peer's host has all that send() took, whatever its poller has done. */
    bool (*has_delivered)(struct stream *stream);
    /* For a QP with `bulk_kinds`. Returns whether it takes the request; then it later calls
     * stream_qp_end_bulk(). */
    bool (*start_bulk)(struct stream *stream, const struct stream_wqe *wqe);
};

/* Records on their way to the carrier. Under the stream's `is_sending`. */
struct stream_batch {
    uint32_t first; /* of `iovs`, that is not wholly sent */
    uint32_t count;
    uint32_t staged;
    uint32_t bytes;
    bool is_lone; /* the last was long, of one QP, and taken in one call: nobody waits for longer ones */
    bool borrows; /* `iovs` point to memory other than the stream's */
    bool borrows_window;
    int refusal; /* why the carrier has failed to send, for good; or 0 */
    uint32_t hold_count;
    uint32_t holds[STREAM_BATCH_IOVS / 2]; /* the slots of the regions that replies are sent from */
    struct iovec iovs[STREAM_BATCH_IOVS];
};

/* It starts as zeroes, and then stream_init(). Its buffers are touched only as far as they are used. */
struct stream {
    const struct stream_carrier *carrier;
    struct streams *set;
    struct list node; /* in the set's `all` */
    struct list qps;
    int cause;              /* why it has failed, or 0 */
    int doom;               /* why it is to fail at the next poll, or 0 */
    _Atomic bool is_unused; /* it has no QP, and nothing to send; any thread may look */

    /* Receiving. */
    struct list reader; /* in the set's `readers` */
    bool may_receive;
    uint32_t start; /* of what is in `buffer` and not taken */
    uint32_t end;
    uint32_t ahead;
    uint32_t left; /* of the payload of `record` */
    uint32_t budget_bytes;
    struct stream_record record;

    /* Sending. */
    struct list sender;      /* in the set's `senders` */
    struct list turns;       /* QPs that have records to send */
    struct list short_turns; /* those that had none, and now have nothing long */
    bool turns_go_first;     /* the last batch was full before it reached them */
    struct list batched;     /* QPs that have requests in `batch` */
    bool lacks_room;
    uint32_t goodbye_count;
    uint32_t goodbye_capacity;
    struct stream_record *goodbyes;
    _Atomic bool is_sending; /* a lock, which another thread takes only for heartbeats */
    _Atomic bool has_sent;   /* since the last stream_beat() */
    struct stream_batch batch;

    uint8_t stage[STREAM_STAGE_BYTES];
    uint8_t buffer[STREAM_HEADER_MAX + STREAM_BUFFERED_BYTES + STREAM_AHEAD_BYTES];
    uint8_t spill[STREAM_LONE_BATCH_BYTES];
};

/* What finishes a request, once it is sent and those before it are finished. */
enum stream_awaits {
    AWAITS_NOTHING,  /* it has no record */
    AWAITS_DELIVERY, /* or else its acknowledgement */
    AWAITS_ACK,
};

struct stream_wqe {
    struct op op; /* with the peer's key in `remote`, and its address in `offset` */
    enum stream_awaits awaits;
    uint32_t sequence;       /* `acks_wanted`, when it was built */
    uint64_t device_address; /* this and the next: only if `is_bulk` */
    uint32_t device_key;
    bool is_bulk; /* for the device, once all before it have finished; and all after it wait */
};

/* The other end of a QP. */
struct stream_peer {
    struct runtime_id runtime;
    uint32_t address;
};

/* A connection's state. */
struct stream_qp {
    struct connection *connection;
    struct credit_words *words;
    struct stream *stream;              /* from which it takes records, or NULL */
    _Atomic(struct stream *) joined_to; /* `stream`, once the QP may send there; any thread may look */
    struct list node;                   /* in the stream's `qps` */
    struct list turn;                   /* in its `turns` or `short_turns` */
    struct list batched;                /* in its `batched` */
    struct list settling;               /* in the set's `settling` */
    struct list unconfirmed;            /* in its `unconfirmed` */
    struct list delayed;                /* in its `delayed` */
    struct stream_peer peer;            /* as it was bound */
    struct stream_peer expected;        /* from the handshake; read only once the QP has started */
    uint32_t receive_size;              /* of the runtime's buffers; 0 if the application posts them */
    bool peer_has_buffers;              /* and a send into those needs no acknowledgement */
    bool stamps;                        /* each message is reported alone, with its time */
    bool has_started;
    bool has_ended; /* it takes no record, and sends no request */
    bool has_stopped;
    int16_t fault; /* with which it is to end at the next poll, or 0 */

    /* The carrier's to set. */
    void *carrier_state;
    uint32_t bulk_kinds; /* a bit for each enum op_kind that its device can do */
    bool tells_delivery; /* both carriers move `delivered` on by themselves, so plain messages need no answer
                          */

    /* As the initiator. These number work requests: settled <= sent <= built <= sends.posted. */
    uint32_t settled;
    uint32_t sent;
    uint32_t built;
    uint32_t delivered; /* the carrier has delivered the requests before it */
    uint32_t acks_wanted;
    uint32_t acks_received;
    uint32_t reads_open;
    bool has_bulk; /* the device has, or has had, the request at `built` */
    uint32_t first_read;
    uint32_t reads[RESPONDER_DEPTH]; /* the numbers of the reads and atomics that are open */
    uint32_t unnumbered;             /* credit updates since the last doorbell */
    uint64_t bytes_built;            /* of the request at `built` */
    uint64_t bytes_filled;           /* of the oldest unanswered read */
    uint64_t position;

    /* As the target. */
    bool owes_status;
    bool has_asked;    /* it has sent a request since it last took a message */
    bool answers_next; /* replies and requests alternate */
    uint32_t forfeits;
    uint32_t acks_owed;
    uint32_t acks_sent;
    uint32_t reason; /* an enum close_reason, once a request was refused or the QP has stopped */
    struct responder responder;

    uint32_t mask;
    struct stream_wqe wqes[]; /* by number */
};

/* A poller's streams in one domain. A provider's source begins with this. */
struct streams {
    struct completion_source source;
    struct list all;
    struct list senders;     /* streams with something to send, and perhaps the room */
    struct list readers;     /* streams that may have something to take */
    struct list settling;    /* QPs that may have requests to finish, or a `fault` */
    struct list delayed;     /* QPs whose acknowledgements wait for an answer to ride on, until `ack_ns` */
    struct list unconfirmed; /* QPs with sends that the carrier is asked about at `confirm_ns` */
    int64_t ack_ns;          /* each is 0 until a poll has set it */
    int64_t confirm_ns;
    int64_t confirm_period_ns;
    struct stream *active; /* the last that sent or took a record; the carrier may clear it */
    bool is_urgent;        /* what the poll has taken calls for more than acknowledgements */
    bool reads_first;      /* the last poll ended before it came to the `readers` */
    uint32_t holders;      /* streams whose batches hold regions */
    /* Any thread may post here. A record that comes after a message was posted finds it run. */
    struct mailbox mail;
    const struct region_holds *holds;
    uint32_t slot_count;
    struct stream_slot {
        _Atomic(struct stream_qp *) qp;
        /* The last QP that stopped here: its address, its enum close_reason, and the requests that it had
         * finished. */
        uint32_t last_stopped;
        uint32_t last_reason;
        uint32_t last_acks;
    } * slots;
};

INLINE struct streams *streams_of(struct completion_source *source)
{
    return container_of(source, struct streams, source);
}

/* Pairs with QP in stream.c. */
INLINE struct stream_qp *streams_find(const struct streams *set, uint32_t address)
{
    const uint32_t slot = address & ADDRESS_SLOT_MASK;
    struct stream_qp *qp = likely(slot < set->slot_count) ? load_acquire(&set->slots[slot].qp) : NULL;

    return likely(qp && qp->connection->address == address) ? qp : NULL;
}

/* Such a QP has a stream to itself, so that no record for its predecessor can reach it. */
INLINE bool stream_qp_may_resume(const struct stream_qp *qp)
{
    return qp->responder.tally;
}

/* The nodes of the lists here are empty lists while they are in none. */
INLINE void stream_enlist(struct list *position, struct list *node)
{
    if (list_is_empty(node))
        list_append(position, node);
}

INLINE void stream_unlist(struct list *node)
{
    list_remove(node);
    list_init(node);
}

INLINE struct stream_wqe *stream_wqe_at(struct stream_qp *qp, uint32_t number)
{
    return &qp->wqes[number & qp->mask];
}

INLINE void stream_qp_will_settle(struct stream_qp *qp)
{
    stream_enlist(&streams_of(qp->connection->source)->settling, &qp->settling);
}

/* In stream_send.c. Gives the QP a turn, if it is joined and has anything that can be sent. */
void stream_qp_await_turn(struct stream_qp *qp);

/* Whether the request at `settled` is finished. */
INLINE bool stream_qp_may_settle(struct stream_qp *qp)
{
    const struct stream_wqe *wqe = stream_wqe_at(qp, qp->settled);

    return qp->settled != qp->sent &&
           ((int32_t)(qp->acks_received - wqe->sequence) > 0 || wqe->awaits == AWAITS_NOTHING ||
            (wqe->awaits == AWAITS_DELIVERY && (int32_t)(qp->delivered - qp->settled) > 0));
}

/* Moves `settled` past the requests that are finished, and returns whether there were any. */
INLINE bool stream_qp_settle(struct stream_qp *qp)
{
    const uint32_t before = qp->settled;

    while (stream_qp_may_settle(qp))
        qp->settled++;
    if ((int32_t)(qp->delivered - qp->settled) < 0)
        qp->delivered = qp->settled;
    if (qp->settled == qp->sent)
        stream_unlist(&qp->unconfirmed);
    if (qp->bulk_kinds && qp->settled == qp->built)
        stream_qp_await_turn(qp);
    return qp->settled != before;
}

INLINE void stream_qp_report(const struct stream_qp *qp, struct event event)
{
    qp->connection->source->report(qp->connection->source, qp->connection, &event);
}

/* The channel reads its position where a NIC would have written it. */
INLINE void stream_qp_learn_position(struct stream_qp *qp, uint32_t position)
{
    const int32_t gain = (int32_t)(position - (uint32_t)qp->position);

    qp->position += (uint32_t)MAX(gain, 0);
    store_relaxed(&qp->words->inbound.position, htole64(qp->position));
    store_relaxed(&qp->words->inbound.not_position, ~htole64(qp->position));
}

/* On a channel with traffic both ways, the acknowledgement is given time to ride on an answer. */
INLINE void stream_qp_took_message(struct stream_qp *qp)
{
    struct streams *set = streams_of(qp->connection->source);

    qp->acks_owed++;
    if (!list_is_empty(&qp->delayed))
        return;
    if (!qp->has_asked || list_is_empty(&set->delayed))
        set->ack_ns = qp->has_asked ? 0 : LONG_AGO_NS;
    qp->has_asked = false;
    list_append(&set->delayed, &qp->delayed);
}

/* Whether a record is a plain message for the runtime's buffers. */
INLINE bool stream_is_plain(const struct stream_qp *qp, const struct stream_record *record)
{
    return record->type == STREAM_SEND && record->flags == 0 && record->length <= qp->receive_size &&
           qp->receive_size > 0 && qp->has_started && !qp->has_ended && !qp->stamps &&
           qp->connection->receives.placed_bytes == 0;
}

/* Lists where `length` of an operation's bytes are, from `offset` on. Returns the count of `iovs`. */
INLINE uint32_t stream_list_sges(const struct op *op, uint64_t offset, uint64_t length, struct iovec *iovs)
{
    uint32_t count = 0;

    for (const struct sge *sge = op_sges(op); length > 0; sge++) {
        if (offset >= sge->length) {
            offset -= sge->length;
            continue;
        }
        iovs[count] = (struct iovec){sge->address + offset, MIN(length, sge->length - offset)};
        length -= iovs[count++].iov_len;
        offset = 0;
    }
    return count;
}

/* For the carrier: the next poll should try to receive. */
INLINE void stream_has_input(struct stream *stream)
{
    stream->may_receive = true;
    if (likely(!stream->cause))
        stream_enlist(&stream->set->readers, &stream->reader);
}

/* Has the stream fail in the next poll, from where no event may be reported. */
static inline void stream_doom(struct stream *stream, int cause)
{
    stream->doom = cause;
    stream_has_input(stream);
}

/* For the carrier: the next poll should try to send. */
INLINE void stream_has_room(struct stream *stream)
{
    stream->lacks_room = false;
    if (likely(!stream->cause))
        stream_enlist(&stream->set->senders, &stream->sender);
}

/* In stream.c. Off the poller. streams_close() may follow even a failure. */
int streams_open(struct streams *set, const struct source_setup *setup);
void streams_close(struct streams *set);
void stream_init(struct stream *stream, const struct stream_carrier *carrier, struct streams *set);
/* Once the stream has failed, or its poller has stopped. */
void stream_destroy(struct stream *stream);

/* On the poller. A stream is attached once, and failing it detaches it. Failing it again does nothing. */
void stream_attach(struct stream *stream);
RARE void stream_fail(struct stream *stream, int cause);
/*
 * Lets the QP at `address` take records from a stream; and send there too, if `is_joined`. Until then it may
 * be bound again. If it has gone, or has another peer, a join is answered with a goodbye.
 */
void stream_bind(struct stream *stream, uint32_t address, const struct stream_peer *peer, bool is_joined);
/* Ends the QP at `address`, unless it has gone or has been joined. */
RARE void streams_give_up(struct streams *set, uint32_t address, int cause);
/* Reports the requests that the QP has finished, and takes no more records for it. */
RARE void stream_qp_end(struct stream_qp *qp);
/* The same, and then reports that it has ended. */
RARE void stream_qp_fail(struct stream_qp *qp, int status);

/* For a provider's table. stream_connect() is the common part of its connect(). */
int stream_connection_open(struct connection *connection, const struct connection_setup *setup);
void stream_connection_publish(struct connection *connection);
void stream_connect(struct connection *connection, const struct endpoint *peer,
                    struct connection_limits *limits);
int stream_import(const struct domain *domain, const struct descriptor *descriptor, struct import *import);
void stream_start(struct connection *connection);
void stream_stop(struct connection *connection, int cause);
void stream_drained(struct connection *connection);
void stream_forget(struct connection *connection);
void stream_connection_close(struct connection *connection);

/* In stream_send.c. Asks the carrier whether the QP's sends are delivered. */
void stream_qp_confirm(struct stream_qp *qp);
/* Does what is due for the set's `delayed` and `unconfirmed`, or else all of it, and sets `due_ns`. */
void streams_keep_time(struct streams *set, bool does_all);
/* The device is done with the QP's bulk request. Unless it `has_moved` it, that is served. */
void stream_qp_end_bulk(struct stream_qp *qp, bool has_moved);
/* Gives the carrier what is left of the batch, or else a new batch. Returns whether it took anything. */
bool stream_transmit(struct stream *stream);
/* The same, once for each of the `senders`. */
bool streams_transmit(struct streams *set);
/* A provider's `transmit`. */
void streams_ring(struct completion_source *source);
/* Copies what is left of the batch, which then needs no operation's memory and holds no region. */
RARE void stream_spill(struct stream *stream);
/* Spills the batches that hold regions. */
RARE void streams_let_go(struct streams *set);
void stream_say_goodbye(struct stream *stream, struct stream_record goodbye);
/* Sets `is_unused`. */
void stream_note_use(struct stream *stream);
/* `is_sending`. The poller waits for it, and any other thread only tries. */
void stream_lock(struct stream *stream);
bool stream_try_lock(struct stream *stream);
void stream_unlock(struct stream *stream);
/* Any one thread, if the carrier can send from there. Sends something, unless the poller has done so. */
void stream_beat(struct stream *stream);

enum stream_step {
    STEP_IDLE,     /* there is nothing to take, or `budget_bytes` are spent */
    STEP_WAITED,   /* it took a heartbeat, or received bytes that are yet to be looked at */
    STEP_TOOK,     /* a record, or a part of one; it may have reported events */
    STEP_MESSAGES, /* the next record is a whole plain message for `*heard`, which has a receive */
};

/* In stream_receive.c. */
enum stream_step stream_step(struct stream *stream, struct stream_qp **heard);
