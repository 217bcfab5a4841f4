/* The records on a trunk, which have the version of the frames that came before them. Any thread. */
#ifndef PEAL_RUNTIME_CONNECT_SOCKET_CONTROL_RECORD_H
#define PEAL_RUNTIME_CONNECT_SOCKET_CONTROL_RECORD_H

#include <endian.h>
#include <stdint.h>

enum trunk_kind {
    TRUNK_BEAT = 1,
    TRUNK_JOIN,
    TRUNK_GOODBYE,
    TRUNK_FAILED,
};

/* Channels are named by their endpoints' addresses. */
struct trunk_record {
    uint32_t kind; /* an enum trunk_kind, or one that a later release adds */
    uint32_t to;
    uint32_t from;
};

struct trunk_bytes {
    uint32_t words[3];
};

static inline struct trunk_bytes trunk_record_encode(enum trunk_kind kind, uint32_t to, uint32_t from)
{
    return (struct trunk_bytes){{htobe32(kind), htobe32(to), htobe32(from)}};
}

static inline struct trunk_record trunk_record_decode(struct trunk_bytes bytes)
{
    return (struct trunk_record){be32toh(bytes.words[0]), be32toh(bytes.words[1]), be32toh(bytes.words[2])};
}

#endif
