/*
 * The efa provider: streams over SRD, which delivers each message of up to one MTU once, in any order.
 *
 * A device has only some hundreds of QPs, so a poller has one for all its peers. Each channel has a link over
 * that QP, with a stream and a window of its own, so that a stalled peer holds nothing that others need. The
 * poller owns everything here, but where marked.
 */
#pragma once

#include "verbs/efa/packet.h"
#include "verbs/soft/stream.h"

enum {
    EFA_MTU_MIN = 256,
    EFA_MTU_MAX = 16 << 10,
    EFA_RECEIVES = 256,
    EFA_SEND_DEPTH = 2048,
    EFA_LINK_DEPTH =
        64, /* packets, and likewise pieces of a read or a write, that a link has in the device */
    EFA_LOOSE_DEPTH = 16, /* of the send queue, for packets that belong to no link */
};

/* An address handle. The first channel to a host makes it, on any thread, and it lasts as the source does. */
struct efa_host {
    struct efa_host *next;
    struct ibv_ah *ah;
    uint16_t number; /* by which a CQE names it */
    uint8_t gid[16];
};

struct efa_source {
    struct streams streams;
    struct ibv_cq_ex *cq;
    struct ibv_qp_ex *qp;
    struct ibv_comp_channel *events; /* NULL if the poller spins, or the device has none */
    struct alarm alarm;              /* of `events`, or else of a timer; its fd is -1 if the poller spins */
    struct list posters;             /* links that have something to post, and wait for the send queue */
    struct list failing;             /* links that have an `error`, and a stream that has yet to hear of it */
    uint32_t room;                   /* in the send queue */
    _Atomic uint32_t loose;          /* requests in the send queue that belong to no link; any thread */
    bool is_broken;                  /* no CQE will come any more */

    /* Constant once it is open. */
    uint8_t *receives;
    struct ibv_mr *receives_mr;
    uint32_t mtu; /* the longest packet */
    uint32_t qkey;
    uint8_t gid[16];

    _Atomic(struct efa_host *) hosts;
};

/* Where a packet goes. */
struct efa_route {
    struct ibv_ah *ah;
    uint32_t qp_number;
    uint32_t qkey;
};

/* What the device reads of a link. A packet stays here until the device has delivered it. */
struct efa_outbox {
    uint8_t bytes[EFA_WINDOW_BYTES];
    struct efa_header headers[EFA_LINK_DEPTH];
};

struct efa_link {
    struct efa_source *source;
    struct stream_qp *qp;
    struct efa_outbox *outbox;
    struct ibv_mr *outbox_mr;
    uint64_t token;
    uint32_t mtu; /* the longest packet that this end wants */

    /* Set by connect(), on any thread. */
    _Atomic bool is_connected;
    struct efa_route route;
    uint32_t payload_bytes; /* of the longest packet */
    uint32_t peer_address;
    uint64_t peer_token;

    uint64_t caller;          /* efa_sender() of the only one whose packets it takes; 0 until one is known */
    struct list poster;       /* in the source's `posters` */
    struct list failure;      /* in its `failing` */
    uint32_t in_device;       /* requests of every kind that have yet to complete */
    int error;                /* why nothing more is sent, or 0 */
    bool is_failure_due;      /* all that came before `error` has been taken from the CQ */
    bool is_open;             /* its stream is bound */
    _Atomic bool is_stopping; /* any thread may look */
    bool has_heard;
    bool has_met_rnr; /* so only one request at a time tries the peer */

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

    /* A read or a write that the device has been given. */
    struct efa_bulk {
        const struct stream_wqe *wqe; /* NULL if there is none */
        uint64_t posted_bytes;
        uint32_t pieces; /* in the device */
        bool has_failed;
    } bulk;

    /* Receiving. These count bytes: taken <= ordered. */
    uint32_t taken;
    uint32_t ordered;
    uint32_t origin; /* of the byte at the start of `inbox` */
    uint32_t arrived;
    uint32_t early; /* packets that wait for an earlier one */
    uint32_t told_taken;
    uint32_t told_arrived;
    bool owes_ack;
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

/* In source.c. The first three are of struct provider. */
int efa_source_open(const struct source_setup *setup, struct completion_source **opened);
void efa_source_close(struct completion_source *base);
void efa_arm(struct completion_source *base);
/* Any thread but a poller. Finds or makes the address handle. */
int efa_find_host(struct efa_source *source, const uint8_t gid[16], const struct efa_host **found);

/* In send.c. The first three are of struct stream_carrier. */
ssize_t efa_send(struct stream *stream, const struct iovec *iovs, uint32_t count);
void efa_await_room(struct stream *stream);
void efa_start_bulk(struct stream *stream, const struct stream_wqe *wqe);
/* Posts what the link has, or else has it wait for the send queue. */
void efa_post(struct efa_link *link);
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

/* In receive.c. The first is of struct stream_carrier. */
ssize_t efa_receive(struct stream *stream, const struct iovec *iovs, uint32_t count);
/* Off the poller too, before the source is in use. Returns 0 or an errno. */
int efa_post_receives(struct efa_source *source, const uint32_t *indexes, uint32_t count);
/* Takes a bounded number of CQEs. Returns whether there were any. */
bool efa_poll(struct efa_source *source);
RARE void efa_source_fail(struct efa_source *source);

/* A work request's id: its link's address, which is that of a page; its kind; and its number. */
enum efa_work {
    EFA_WORK_NUMBER = 0xff,
    EFA_WORK_RECEIVE = 0 << 8,
    EFA_WORK_PACKET = 1 << 8,
    EFA_WORK_ACK = 2 << 8,
    EFA_WORK_BULK = 3 << 8,
    EFA_WORK_LOOSE = 4 << 8,
    EFA_WORK_KIND = 7 << 8,
};
