/*
 * Encrypts and authenticates the packets of a feed whose runtime has a secret. One thread uses a seal at a
 * time.
 *
 *     "pms1"   kind (1)   flags (1)   port (2)   the rest of the packet, encrypted   nonce (24)   tag (16)
 *
 * The tag also covers the sender's GID and QP number, so a recorded packet is no use from any other QP.
 */
#pragma once

#include "verbs/mcast/ud.h"
#include "verbs/net/secret.h"

enum {
    SEAL_BYTES = 40, /* that it adds to a packet */
};

/* A QP's. With no secret it is all zeroes, and leaves packets as they are. */
struct seal {
    bool is_on;
    struct ud_source self;
    uint64_t count; /* of packets sealed */
    struct packet_keys keys;
};

/* `secret` may be NULL. Sets the error text if it fails. */
int seal_make(struct seal *seal, const struct secret *secret, const struct membership *membership,
              const struct ud *ud);
size_t seal_encrypt(struct seal *seal, uint8_t *bytes, size_t length);
bool seal_decrypt(const struct seal *seal, struct ud_datagram *datagram);

/* Seals an encoded packet in its buffer, and returns its new length. */
INLINE size_t seal_packet(struct seal *seal, uint8_t *bytes, size_t length)
{
    return unlikely(seal->is_on) ? seal_encrypt(seal, bytes, length) : length;
}

/* Undoes that. False unless a holder of the secret sealed it for this feed, and sent it from its source. */
INLINE bool unseal_packet(const struct seal *seal, struct ud_datagram *datagram)
{
    return likely(!seal->is_on) || seal_decrypt(seal, datagram);
}
