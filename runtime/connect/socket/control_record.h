/* The records on a control socket, which have the version of the frames that came before them. Any thread. */
#ifndef PEAL_RUNTIME_CONNECT_SOCKET_CONTROL_RECORD_H
#define PEAL_RUNTIME_CONNECT_SOCKET_CONTROL_RECORD_H

#include <endian.h>
#include <stdint.h>

enum control_record_kind {
    CONTROL_RECORD_BEAT = 1,
    CONTROL_RECORD_JOIN,
    CONTROL_RECORD_GOODBYE,
    CONTROL_RECORD_FAILED,
};

/* Channels are named by their endpoints' addresses. */
struct control_record {
    uint32_t kind; /* an enum control_record_kind, or one that a later release adds */
    uint32_t to;
    uint32_t from;
};

struct control_record_bytes {
    uint32_t words[3];
};

static inline struct control_record_bytes control_record_encode(enum control_record_kind kind, uint32_t to,
                                                                uint32_t from)
{
    return (struct control_record_bytes){{htobe32(kind), htobe32(to), htobe32(from)}};
}

static inline struct control_record control_record_decode(struct control_record_bytes bytes)
{
    return (struct control_record){be32toh(bytes.words[0]), be32toh(bytes.words[1]), be32toh(bytes.words[2])};
}

#endif
