/* Encodes and checks the packets of mcast://. Any thread. A struct wire is too large for the data path. */
#include "verbs/mcast/packet.h"

#include <endian.h>
#include <string.h>

enum {
    KIND_AT = 4,
    FLAGS_AT = 5,
    PORT_AT = 6,
    RUN_AT = 8,
    NUMBER_AT = 16,
    SERIAL_AT = PACKET_HEADER_BYTES,
    WANTED_AT = 32,
    HISTORY_AT = 32,
    MESSAGE_SIZE_AT = 36,
    DATA_QP_AT = 40,
    BEAT_BYTES = 44,
    NUMBER_BITS = 62, /* so that no stamp of a ring wraps */
    QP_NUMBER_BITS = 24,
};

static const uint8_t magic[4] = {'p', 'm', PACKET_PLAIN, '1'};

INLINE void put(uint8_t *at, uint64_t value, size_t bytes)
{
    const uint64_t encoded = htobe64(value << (64 - 8 * bytes));

    memcpy(at, &encoded, bytes);
}

INLINE uint64_t get(const uint8_t *at, size_t bytes)
{
    uint64_t encoded = 0;

    memcpy(&encoded, at, bytes);
    return be64toh(encoded) >> (64 - 8 * bytes);
}

size_t packet_encode(const struct packet *packet, uint8_t *bytes)
{
    memcpy(bytes, magic, sizeof magic);
    bytes[KIND_AT] = (uint8_t)packet->kind;
    bytes[FLAGS_AT] = packet->flags;
    put(bytes + PORT_AT, packet->port, 2);
    put(bytes + RUN_AT, packet->run, 8);
    put(bytes + NUMBER_AT, packet->number, 8);
    if (packet->kind == PACKET_MESSAGE)
        return PACKET_HEADER_BYTES + packet->length;
    if (packet->kind == PACKET_LEAVE)
        return PACKET_HEADER_BYTES;
    put(bytes + SERIAL_AT, packet->serial, 8);
    if (packet->kind == PACKET_REQUEST) {
        memcpy(bytes + WANTED_AT, packet->wanted, sizeof packet->wanted);
        return PACKET_CONTROL_BYTES;
    }
    put(bytes + HISTORY_AT, packet->history, 4);
    put(bytes + MESSAGE_SIZE_AT, packet->message_size, 4);
    put(bytes + DATA_QP_AT, packet->data_qp, 4);
    return BEAT_BYTES;
}

static bool decode_beat(struct packet *packet, const uint8_t *bytes)
{
    packet->serial = get(bytes + SERIAL_AT, 8);
    packet->history = (uint32_t)get(bytes + HISTORY_AT, 4);
    packet->message_size = (uint32_t)get(bytes + MESSAGE_SIZE_AT, 4);
    packet->data_qp = (uint32_t)get(bytes + DATA_QP_AT, 4);
    return packet->history >= 1 && packet->history <= PACKET_HISTORY_MAX && packet->message_size >= 1 &&
           packet->message_size <= PACKET_MAX_BYTES - PACKET_HEADER_BYTES &&
           packet->data_qp >> QP_NUMBER_BITS == 0;
}

bool packet_looks_like_beat(const uint8_t *bytes, size_t length, uint16_t port)
{
    return length >= BEAT_BYTES &&
           (memcmp(bytes, magic, sizeof magic) == 0 || memcmp(bytes, "pms1", sizeof magic) == 0) &&
           bytes[KIND_AT] == PACKET_BEAT && !(bytes[FLAGS_AT] & PACKET_HAS_ENDED) &&
           get(bytes + PORT_AT, 2) == port;
}

bool packet_decode(struct packet *packet, const uint8_t *bytes, size_t length)
{
    if (length < PACKET_HEADER_BYTES || length > PACKET_MAX_BYTES || memcmp(bytes, magic, sizeof magic) != 0)
        return false;
    *packet = (struct packet){.kind = bytes[KIND_AT],
                              .flags = bytes[FLAGS_AT],
                              .port = (uint16_t)get(bytes + PORT_AT, 2),
                              .run = get(bytes + RUN_AT, 8),
                              .number = get(bytes + NUMBER_AT, 8)};
    if (packet->number >> NUMBER_BITS)
        return false;
    switch (packet->kind) {
    case PACKET_MESSAGE:
        packet->message = bytes + PACKET_HEADER_BYTES;
        packet->length = (uint32_t)(length - PACKET_HEADER_BYTES);
        return packet->number > 0;
    case PACKET_BEAT:
    case PACKET_ANSWER:
        return length >= BEAT_BYTES && decode_beat(packet, bytes);
    case PACKET_REQUEST:
        if (length < PACKET_CONTROL_BYTES)
            return false;
        packet->serial = get(bytes + SERIAL_AT, 8);
        memcpy(packet->wanted, bytes + WANTED_AT, sizeof packet->wanted);
        return packet->number > 0;
    case PACKET_LEAVE:
        return true;
    default:
        return false;
    }
}
