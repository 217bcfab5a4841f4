/*
 * The fields of all that ranks tell each other, in their order on the wire. Any thread. A struct wire takes
 * half of the stack that a public call may use, so no function here is inlined into its caller.
 */
#include "runtime/group/formats.h"

#include <string.h>

#include "verbs/net/wire.h"

/* Its last character is the version of all these formats. */
#define MAGIC "pealgrp1"

static bool wire_magic(struct wire *wire)
{
    char magic[sizeof MAGIC - 1] = MAGIC;

    wire_bytes(wire, magic, sizeof magic);
    return memcmp(magic, MAGIC, sizeof magic) == 0;
}

static bool wire_hello(struct wire *wire, struct hello *hello)
{
    if (!wire_magic(wire))
        return false;
    wire_u8(wire, &hello->purpose);
    wire_u8(wire, &hello->objection);
    wire_u16(wire, &hello->ranks);
    wire_u16(wire, &hello->rank);
    wire_u16(wire, &hello->callee);
    wire_u64(wire, &hello->key);
    wire_u64(wire, &hello->host);
    return !wire->overrun;
}

OUT_OF_LINE struct hello_bytes hello_encode(struct hello hello)
{
    struct hello_bytes encoded;
    struct wire wire;

    wire_start_encoding_bare(&wire);
    wire_hello(&wire, &hello);
    memcpy(&encoded, wire.bytes, sizeof encoded);
    return encoded;
}

OUT_OF_LINE bool hello_decode(struct hello *hello, const void *bytes, size_t length)
{
    struct wire wire;

    wire_start_decoding_bare(&wire, bytes, length);
    return wire_hello(&wire, hello);
}

static bool wire_card(struct wire *wire, struct card *card)
{
    if (!wire_magic(wire))
        return false;
    wire_u32(wire, &card->rank);
    wire_u32(wire, &card->ranks);
    wire_u64(wire, &card->nonce);
    wire_u64(wire, &card->host);
    wire_bytes(wire, card->address, sizeof card->address);
    return memchr(card->address, '\0', sizeof card->address) != NULL;
}

OUT_OF_LINE void card_encode(struct card card, struct card_bytes *encoded)
{
    struct wire wire;

    wire_start_encoding_bare(&wire);
    wire_card(&wire, &card);
    memcpy(encoded, wire.bytes, sizeof *encoded);
}

OUT_OF_LINE bool card_decode(struct card *card, const struct card_bytes *encoded)
{
    struct wire wire;

    wire_start_decoding_bare(&wire, encoded, sizeof *encoded);
    return wire_card(&wire, card);
}

static bool wire_signal(struct wire *wire, struct signal *signal)
{
    wire_u16(wire, &signal->kind);
    wire_u16(wire, &signal->index);
    wire_u32(wire, &signal->value);
    wire_u64(wire, &signal->key);
    wire_u64(wire, &signal->epoch);
    return !wire->overrun;
}

OUT_OF_LINE void signal_encode(struct signal signal, uint8_t bytes[SIGNAL_BYTES])
{
    struct wire wire;

    wire_start_encoding_bare(&wire);
    wire_signal(&wire, &signal);
    memcpy(bytes, wire.bytes, SIGNAL_BYTES);
}

OUT_OF_LINE bool signal_decode(struct signal *signal, const void *bytes, size_t length)
{
    struct wire wire;

    wire_start_decoding_bare(&wire, bytes, MIN(length, SIGNAL_BYTES));
    return wire_signal(&wire, signal);
}
