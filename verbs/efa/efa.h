/*
 * The efa provider: streams over SRD, which delivers each message of up to one MTU once, in any order.
 *
 * A device has only some hundreds of QPs, so a poller has one for the packets of all its peers. Each channel
 * has a link over that QP, with a stream and a window of its own, so that a stalled peer holds nothing that
 * others need. The poller owns everything here, but where marked.
 */
#pragma once

#include "verbs/efa/packet.h"
#include "verbs/efa/qp.h"
#include "verbs/soft/stream.h"

enum {
    EFA_MTU_MIN = 256,
    EFA_MTU_MAX = 16 << 10,
    EFA_RECEIVES = 256,
    EFA_SEND_DEPTH = 2048,
    EFA_LINK_DEPTH = 64,  /* the packets of a link in the device, and likewise the pieces of a bulk request */
    EFA_LOOSE_DEPTH = 16, /* of the send queue, for packets that belong to no link */
    EFA_BULK_QPS = 16,    /* the most that a poller keeps */
};

/* An address handle. The first channel to a host makes it, on any thread, and it lasts as the source does. */
struct efa_host {
    struct efa_host *next;
    struct ibv_ah *ah;
    uint16_t number; /* by which a CQE names it */
    uint8_t gid[16];

    /* The poller's. A host may take half of the room that the others leave, so a silent one starves none. */
    uint32_t in_device;
    struct list posters; /* links that wait for a CQE of this host's */
};

/* A request in the send queue. Its id is its index in the source's `requests`. */
struct efa_request {
    struct efa_link *link; /* NULL once its channel has gone */
    struct efa_host *host;
    bool has_bytes;
    uint8_t number; /* the place in the link's `packets`, or else an enum efa_notice */
};

struct efa_source {
    struct streams streams;
    struct efa_qp srd;
    struct alarm alarm;     /* of `events`, or else of a timer; its fd is -1 if the poller spins */
    struct list posters;    /* links that have something to post, and wait for the send queue */
    struct list failing;    /* links that have an `error`, and a stream that has yet to hear of it */
    struct list holders;    /* links whose bulk QP is ready, the one used last at the end */
    struct list movers;     /* those of them that have a request there */
    uint32_t bulk_qps;      /* that are ready, or being made */
    int64_t bulk_retry_ns;  /* no other is made before then */
    uint32_t room;          /* in the send queue */
    _Atomic uint32_t loose; /* requests in the send queue that belong to no link; any thread */
    bool is_broken;         /* no CQE will come any more */

    /* Constant once it is open. */
    struct ibv_comp_channel *events; /* NULL if the poller spins, or the device has none */
    uint32_t vector;
    uint8_t gid[16];

    _Atomic(struct efa_host *) hosts;

    uint16_t free_requests[EFA_SEND_DEPTH]; /* `room` of them */
    struct efa_request requests[EFA_SEND_DEPTH];
};

/* A link's reads and writes by the device. */
struct efa_bulk {
    enum efa_bulk_stage {
        EFA_BULK_NONE,
        EFA_BULK_MAKING, /* in this stage and the next, the control thread has `srd` and `ah` */
        EFA_BULK_DROPPING,
        EFA_BULK_READY,
        EFA_BULK_ENDED, /* and in this one */
    } stage;
    struct efa_qp srd;
    struct ibv_ah *ah;
    struct mailbox_message tended;
    struct list holder; /* in the source's `holders` */
    struct list mover;  /* in its `movers` */
    uint16_t qp_number; /* of the last QP that was ready */
    bool is_asked;      /* the peer waits to be offered it */

    enum {
        EFA_PEER_UNKNOWN,
        EFA_PEER_ASKED,
        EFA_PEER_KNOWN,
    } peer;
    uint16_t peer_qp_number;
    int64_t ask_ns; /* a peer that has declined is not asked before then */

    const struct stream_wqe *wqe; /* that is under way, or NULL */
    uint64_t posted_bytes;
    uint32_t pieces; /* in the device */
    bool has_failed;
};

/*
 * What the device reads of a link. A packet stays here until the device has delivered it, or the channel is
 * freed. The MR has a random iova, so a request that outlives it fails even if another MR gets its key.
 */
struct efa_outbox {
    uint8_t bytes[EFA_WINDOW_BYTES];
    struct efa_header headers[EFA_LINK_DEPTH];
};

struct efa_link {
    struct efa_source *source;
    struct stream_qp *qp;
    struct efa_outbox *outbox;
    struct ibv_mr *outbox_mr;
    uint64_t iova_offset; /* of `outbox_mr` */
    uint64_t token;
    uint32_t mtu; /* the longest packet that this end wants */

    /* Set by connect(), on any thread. */
    _Atomic bool is_connected;
    struct efa_host *host;
    struct efa_route route;
    uint32_t payload_bytes; /* of the longest packet */
    uint32_t peer_address;
    uint64_t peer_token;
    struct efa_contact *contact; /* NULL unless the channel is prepared */
    uint32_t beats;              /* the contact's count when the control thread last looked */

    uint64_t caller;          /* efa_sender() of the only one whose packets it takes; 0 until one is known */
    struct list poster;       /* in the `posters` of the source or of the host */
    struct list failure;      /* in its `failing` */
    uint32_t in_device;       /* its requests in the source's send queue */
    int error;                /* why nothing more is sent, or 0 */
    bool is_failure_due;      /* all that came before `error` has been taken from the CQ */
    bool is_open;             /* its stream is bound */
    _Atomic bool is_stopping; /* any thread may look */
    _Atomic bool has_heard;   /* likewise */
    bool awaits_device;       /* it has stopped, and its last packets may yet reach the peer */
    bool has_met_rnr;         /* so only one request at a time tries the peer */

    /* Sending. These count packets: completed <= numbered, and acked <= numbered. */
    uint32_t numbered;
    uint32_t completed; /* the device has delivered all before it */
    uint32_t acked;
    uint32_t written; /* these two count bytes */
    uint32_t freed;
    uint64_t unposted; /* these two have a bit for each packet from `completed` on */
    uint64_t done;
    struct efa_packet {
        uint32_t offset;
        uint32_t length;
        uint32_t sent_before; /* the stream QP's `sent` when the packet was made */
    } packets[EFA_LINK_DEPTH];

    uint32_t owed; /* a bit for each enum efa_notice that is to be sent */

    struct efa_bulk bulk;

    /* Receiving. These count bytes: taken <= ordered. */
    uint32_t taken;
    uint32_t ordered;
    uint32_t origin; /* of the byte at the start of `inbox` */
    uint32_t arrived;
    uint32_t early; /* packets that wait for an earlier one */
    uint32_t told_taken;
    uint32_t told_arrived;
    uint16_t lengths[EFA_WINDOW_PACKETS]; /* of the early packets, by number */

    uint8_t inbox[EFA_WINDOW_BYTES];
    struct stream stream;
};

INLINE struct efa_source *efa_source_of(struct completion_source *source)
{
    return container_of(source, struct efa_source, streams.source);
}

INLINE struct efa_link *efa_link_of(struct stream *stream)
{
    return container_of(stream, struct efa_link, stream);
}

INLINE struct efa_link *efa_link_of_connection(const struct connection *connection)
{
    return ((const struct stream_qp *)connection->state)->carrier_state;
}

INLINE uint64_t efa_sender(uint32_t qkey, uint32_t address)
{
    return (uint64_t)qkey << 32 | address;
}

/* The notice waits for the poll's end, and an acknowledgement may then ride on a packet. */
INLINE void efa_link_owe(struct efa_link *link, enum efa_notice notice)
{
    link->owed |= 1U << notice;
    stream_enlist(&link->source->posters, &link->poster);
}

/* In source.c. The first three are of struct provider. */
int efa_source_open(const struct source_setup *setup, struct completion_source **opened);
void efa_source_close(struct completion_source *base);
void efa_arm(struct completion_source *base);
/* Any thread but a poller. Finds or makes the address handle. */
int efa_find_host(struct efa_source *source, const uint8_t gid[16], struct efa_host **found);

/* In send.c. The first two are of struct stream_carrier. */
ssize_t efa_send(struct stream *stream, const struct iovec *iovs, uint32_t count);
void efa_await_room(struct stream *stream);
/* Posts what the link has, or else has it wait for the send queue. */
void efa_post(struct efa_link *link);
/* Gives the room in the send queue to the source's `posters`. */
void efa_post_waiting(struct efa_source *source);
/* Any thread. Sends a packet without bytes, if there is room for one, and forgets it. */
void efa_post_loose(struct efa_source *source, struct efa_route route, struct efa_header header);
/* Any thread, once the link is connected. A header that acknowledges nothing. */
struct efa_header efa_greeting(const struct efa_link *link);
/* Takes the CQE of anything but a receive. */
void efa_take_completion(struct efa_source *source, const struct ibv_wc *wc);
/* Takes what a header of the peer's acknowledges. */
void efa_take_acks(struct efa_link *link, const struct efa_header *header);
/* Sends no more. The stream fails once it has taken what the peer had sent before. */
RARE void efa_link_fail(struct efa_link *link, int error);
/* If the link has stopped, has its channel look whether it is flushed. */
RARE void efa_link_nudge(const struct efa_link *link);
/* The link is about to be freed, whatever the device still has of it. */
RARE void efa_link_disown_requests(const struct efa_link *link);

/* In receive.c. The first is of struct stream_carrier. */
ssize_t efa_receive(struct stream *stream, const struct iovec *iovs, uint32_t count);
/* Takes a bounded number of CQEs. Returns whether there were any. */
bool efa_poll(struct efa_source *source);
/* Reports EVENT_HEARD once the link is open and has had a packet, whichever comes last. */
RARE void efa_link_tell_if_heard(const struct efa_link *link);
RARE void efa_source_fail(struct efa_source *source);

/* In bulk.c. The first is of struct stream_carrier. */
bool efa_start_bulk(struct stream *stream, const struct stream_wqe *wqe);
/* Polls the CQs of the `movers`. Returns whether they had anything. */
bool efa_bulk_poll(struct efa_source *source);
/* Takes a notice other than EFA_ACK. */
RARE void efa_bulk_take_notice(struct efa_link *link, const struct efa_header *header);
/* Answers the peer if it has asked, and the link is open. */
RARE void efa_bulk_answer(struct efa_link *link);
/* The poller leaves the bulk QP alone from here on. */
RARE void efa_bulk_stop(struct efa_link *link);
/* These two on the control thread. The first makes the bulk QP, or else destroys it, and tells the poller. */
void efa_bulk_tend(const struct connection *connection);
void efa_bulk_destroy(struct efa_link *link);
