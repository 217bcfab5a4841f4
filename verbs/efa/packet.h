/*
 * What the efa provider sends in one SRD message: this header, and then some bytes of a channel's stream.
 * Numbers are little-endian. Any change here raises EFA_FORMAT. Any thread.
 *
 * A packet without bytes has no number, and its `offset` is an enum efa_notice. One whose `source_address` is
 * 0 is a reset: it says that there is no channel with the `token` that the reader has been sending.
 */
#pragma once

#include <endian.h>

#include "ring/base/compiler.h"

enum {
    EFA_FORMAT = 1,
    /* How far a writer may be ahead of `taken` and of `arrived`. */
    EFA_WINDOW_BYTES = 64 << 10,
    EFA_WINDOW_PACKETS = 256,
};

/* Each also acknowledges. A bulk QP's Q_Key is efa_qkey_from() the `token` of its end. */
enum efa_notice {
    EFA_ACK,
    EFA_ASK,     /* for the reader's bulk QP. Exactly one of the next two answers it */
    EFA_OFFER,   /* `number` is that QP's */
    EFA_DECLINE, /* there is none to be had for now */
};

struct efa_header {
    uint64_t token;          /* from the reader's endpoint: random, and new for each channel */
    uint32_t address;        /* of the channel at the reader */
    uint32_t source_address; /* this and the next say where a reset goes */
    uint32_t source_qkey;
    uint32_t taken;   /* bytes of the reader's stream that the writer has made room for again */
    uint32_t arrived; /* the reader's packets that have come to the writer, with no gap */
    uint16_t number;  /* this and the next count from 0, modulo 2^16 */
    uint16_t offset;  /* of its first byte in the stream */
};

_Static_assert(sizeof(struct efa_header) == 32, "an acknowledgement fits a WQE");
_Static_assert(EFA_WINDOW_BYTES == UINT16_MAX + 1, "an offset names one byte of the window");

/* From the host's order to the wire's, or back. */
INLINE struct efa_header efa_header_order(struct efa_header header)
{
    return (struct efa_header){htole64(header.token),          htole32(header.address),
                               htole32(header.source_address), htole32(header.source_qkey),
                               htole32(header.taken),          htole32(header.arrived),
                               htole16(header.number),         htole16(header.offset)};
}
