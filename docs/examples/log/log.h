/*
 * The log as it lies in a replica's memory, and what a leader says to get at it. All hosts have the same byte
 * order.
 */
#ifndef LOG_H
#define LOG_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    LOG_ENTRIES = 1024,
    TEXT_BYTES = 112
};

struct header {
    uint64_t checksum; /* Of this entry and all before it, so equal checksums mean equal logs up to here. */
    uint32_t term;     /* Of the leader that made the entry, from 1. */
    uint32_t length;
};

struct entry {
    struct header header;
    char text[TEXT_BYTES];
};

struct log {
    struct entry entries[LOG_ENTRIES];
};

/*
 * A leader's private data when it connects. The replica's first message is then the descriptor of its log,
 * and each later one is a uint32_t: how many entries it has stored. A reader gives no private data.
 */
struct claim {
    uint32_t term;
    uint32_t nonce; /* Tells a leader that reconnects from another that was given the same term. */
};

/* FNV-1a. */
static inline uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ ((const uint8_t *)bytes)[i]) * UINT64_C(0x100000001b3);
    return hash;
}

static inline uint64_t checksum_of(const struct log *log, uint32_t index, const char *text)
{
    const struct header *header = &log->entries[index].header;
    uint64_t hash = index ? log->entries[index - 1].header.checksum : UINT64_C(0xcbf29ce484222325);

    hash = hash_bytes(hash, &header->term, sizeof header->term);
    hash = hash_bytes(hash, &header->length, sizeof header->length);
    return hash_bytes(hash, text, header->length);
}

static inline bool is_sound(const struct log *log, uint32_t index)
{
    const struct entry *entry = &log->entries[index];

    return entry->header.length <= TEXT_BYTES &&
           entry->header.checksum == checksum_of(log, index, entry->text);
}

/* A log ends at the first entry that is empty, torn by a write, or left over from another history. */
static inline uint32_t length_of(const struct log *log)
{
    uint32_t length = 0;

    while (length < LOG_ENTRIES && is_sound(log, length))
        length++;
    return length;
}

#endif
