/* What a rank gives to the application's all-gather, when a group starts from one. */
#ifndef PEAL_RUNTIME_GROUP_CARD_H
#define PEAL_RUNTIME_GROUP_CARD_H

#include <endian.h>

#include "runtime/connect/handshake/address.h"
#include "runtime/group/hello.h"

struct card {
    char magic[sizeof GROUP_MAGIC - 1];
    uint32_t rank;
    uint32_t ranks;
    uint64_t nonce; /* so that no two groups have one key */
    uint64_t host;
    char address[ADDRESS_TEXT_MAX]; /* empty if it cannot listen */
};

/* To the wire's byte order, or back. */
static inline struct card card_swapped(struct card card)
{
    card.rank = htobe32(card.rank);
    card.ranks = htobe32(card.ranks);
    card.nonce = htobe64(card.nonce);
    card.host = htobe64(card.host);
    return card;
}

#endif
