/* The hash by which ranks name a group, a host or a set of ranks to each other: 64-bit FNV-1a. */
#pragma once

#include <endian.h>
#include <stdint.h>
#include <string.h>

#define DIGEST_START UINT64_C(0xcbf29ce484222325)

static inline uint64_t digest_bytes(uint64_t digest, const void *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        digest = (digest ^ ((const uint8_t *)bytes)[i]) * UINT64_C(0x100000001b3);
    return digest;
}

static inline uint64_t digest_text(uint64_t digest, const char *text)
{
    return digest_bytes(digest, text, strlen(text) + 1);
}

static inline uint64_t digest_number(uint64_t digest, uint64_t number)
{
    const uint64_t encoded = htobe64(number);

    return digest_bytes(digest, &encoded, sizeof encoded);
}
