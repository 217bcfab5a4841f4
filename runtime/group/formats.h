/* The three records that the ranks of a group exchange: cards, hellos and signals. Any thread. */
#pragma once

#include <peal.h>

#include "runtime/connect/handshake/address.h"
#include "verbs/net/wire.h"

/* What a rank gives to the application's all-gather, when a group starts from one. */
struct card {
    uint32_t rank;
    uint32_t ranks;
    uint64_t nonce; /* so that no two groups have the same key */
    uint64_t host;
    char address[ADDRESS_TEXT_MAX]; /* empty if the rank cannot listen */
};

struct card_bytes {
    uint8_t bytes[32 + ADDRESS_TEXT_MAX];
};

enum purpose {
    PURPOSE_CONTROL,
    PURPOSE_APPLICATION,
};

enum objection {
    OBJECTION_NONE,
    OBJECTION_STRANGER, /* the caller is no rank of this version of peal */
    OBJECTION_SIZE,
    OBJECTION_GROUP,
    OBJECTION_MISDIALED,
    OBJECTION_TAKEN,
    /* The caller tries again after these. */
    OBJECTION_SAME_HOST,
    OBJECTION_NOT_YET,
};

/* The private data of a request for a channel, and of the answer. A hello describes its sender. */
struct hello {
    uint8_t purpose;
    uint8_t objection; /* in a rejection */
    uint16_t ranks;
    uint16_t rank;
    uint16_t callee;
    uint64_t key;
    uint64_t host;
};

struct hello_bytes {
    uint8_t bytes[PEAL_PRIVATE_MAX];
};

enum signal_kind {
    SIGNAL_ROUND = 1, /* of a barrier. `index` is the round */
    SIGNAL_PIECE,     /* of a contribution, whose next bytes follow. `value` is the contribution's length */
    SIGNAL_BROKEN,    /* `index` is the lost rank, and `value` the errno */
};

/* The header of each message on a group's control channel. */
struct signal {
    uint16_t kind;
    uint16_t index;
    uint32_t value;
    uint64_t key;
    uint64_t epoch;
};

enum {
    SIGNAL_BYTES = 24,
    PIECE_BYTES = PEAL_COPY_MAX - SIGNAL_BYTES,
};

/*
 * `wire` is scratch space, and too large for a fibre's stack. Each decoder returns false if the bytes are not
 * such a record, in this version of peal.
 */
void card_encode(struct wire *wire, struct card card, struct card_bytes *encoded);
bool card_decode(struct wire *wire, struct card *card, const struct card_bytes *encoded);
struct hello_bytes hello_encode(struct wire *wire, struct hello hello);
bool hello_decode(struct wire *wire, struct hello *hello, const void *bytes, size_t length);
void signal_encode(struct wire *wire, struct signal signal, uint8_t bytes[SIGNAL_BYTES]);
bool signal_decode(struct wire *wire, struct signal *signal, const void *bytes, size_t length);
