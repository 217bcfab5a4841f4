/*
 * The credit words: where a provider with `writes_credits` leaves a peer's counts, by an RDMA write.
 * Submitting threads read them without a lock, so they lie in the channel's slot, which is never freed.
 */
#pragma once

#include <endian.h>

#include "ring/base/compiler.h"

/* Written by the peer's NIC, little-endian. Each count is beside its complement, so a torn read shows. */
struct credit_update {
    _Atomic uint64_t credits;
    _Atomic uint64_t position;
    _Atomic uint64_t not_position;
    _Atomic uint64_t length_taken; /* the `receive` of the last struct split_length that the writer used */
    _Atomic uint64_t forfeits;     /* credits that the writer has given back, as by credit_word_of(); or 0 */
};

/* Goes before a split write with immediate data, whose CQE will have only the last piece's length. */
struct split_length {
    _Atomic uint64_t receive; /* the count of receives used after that write, as by credit_word_of() */
    union {
        _Atomic uint64_t length;
        _Atomic uint64_t outlet; /* to an end that takes no writes: see nic/credit_qp.c */
    };
};

struct credit_words {
    _Alignas(64) struct credit_update inbound;
    struct split_length inbound_length;
    _Atomic uint8_t is_bracketed; /* see verbs/dc/fence.c */
    _Alignas(64) struct credit_update outbound;
    struct split_length outbound_length;
    union {
        uint8_t read_back;  /* takes a byte that nobody looks at: see pollers/rails/stripe.c */
        uint64_t peer_name; /* the end of each message: see verbs/dc/dc.h */
    };
};

INLINE uint64_t credit_word_of(uint32_t count)
{
    return htole64((uint64_t)~count << 32 | count);
}

/* A NIC may place a word a byte at a time, so one that does not match its complement is ignored. */
INLINE uint32_t newer_count(uint64_t word, uint32_t known)
{
    const uint32_t count = (uint32_t)le64toh(word);

    return word == credit_word_of(count) && (int32_t)(count - known) > 0 ? count : known;
}
