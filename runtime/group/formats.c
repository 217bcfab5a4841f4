/* The fields of all that ranks tell each other, in their order on the wire. Any thread. */
#include "runtime/group/formats.h"

#include <string.h>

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

struct hello_bytes hello_encode(struct wire *wire, struct hello hello)
{
    struct hello_bytes encoded;

    wire_start_encoding_bare(wire);
    wire_hello(wire, &hello);
    memcpy(&encoded, wire->bytes, sizeof encoded);
    return encoded;
}

bool hello_decode(struct wire *wire, struct hello *hello, const void *bytes, size_t length)
{
    wire_start_decoding_bare(wire, bytes, length);
    return wire_hello(wire, hello);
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

void card_encode(struct wire *wire, struct card card, struct card_bytes *encoded)
{
    wire_start_encoding_bare(wire);
    wire_card(wire, &card);
    memcpy(encoded, wire->bytes, sizeof *encoded);
}

bool card_decode(struct wire *wire, struct card *card, const struct card_bytes *encoded)
{
    wire_start_decoding_bare(wire, encoded, sizeof *encoded);
    return wire_card(wire, card);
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

void signal_encode(struct wire *wire, struct signal signal, uint8_t bytes[SIGNAL_BYTES])
{
    wire_start_encoding_bare(wire);
    wire_signal(wire, &signal);
    memcpy(bytes, wire->bytes, SIGNAL_BYTES);
}

bool signal_decode(struct wire *wire, struct signal *signal, const void *bytes, size_t length)
{
    wire_start_decoding_bare(wire, bytes, MIN(length, SIGNAL_BYTES));
    return wire_signal(wire, signal);
}
