/* Copies short payloads without a call, last line first, as ring_claim() asks. Any thread. */
#pragma once

#include <string.h>

#include "ring/base/sanitizer.h"

enum {
    COPY_SHORT_MAX = 256,
    COPY_PIECE_BYTES = 2048,
};

#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
#define copy_long memcpy
#else
/*
 * glibc's own copy, by a name that ThreadSanitizer does not intercept. A poller stands in for a NIC, whose
 * accesses a program may order by means that no sanitizer sees.
 */
void *copy_long(void *to, const void *from, size_t length) __asm__("__mempcpy");
#endif

/* Two moves that may overlap cover every length from one unit to two. */
INLINE void copy_ends(uint8_t *to, const uint8_t *from, size_t length, size_t unit)
{
    memcpy(to + length - unit, from + length - unit, unit);
    memcpy(to, from, unit);
}

/* For at most COPY_SHORT_MAX bytes. */
INLINE void copy_short(void *destination, const void *source, size_t length)
{
    uint8_t *to = destination;
    const uint8_t *from = source;

    if (length == 8) {
        /* One store, so that a word which its reader polls and resets is not written twice. */
        memcpy(to, from, 8);
    } else if (length > 64) {
        do {
            length -= 64;
            memcpy(to + length, from + length, 64);
        } while (length > 64);
        memcpy(to, from, 64);
    } else if (length > 32) {
        copy_ends(to, from, length, 32);
    } else if (length > 16) {
        copy_ends(to, from, length, 16);
    } else if (length > 8) {
        copy_ends(to, from, length, 8);
    } else if (length >= 4) {
        copy_ends(to, from, length, 4);
    } else if (length > 0) {
        copy_ends(to, from, length, 1);
        to[length / 2] = from[length / 2];
    }
}

INLINE void copy_bytes(void *destination, const void *source, size_t length)
{
    if (likely(length <= COPY_SHORT_MAX))
        copy_short(destination, source, length);
    else
        copy_long(destination, source, length);
}

/* glibc copies over 2 KiB with a string instruction, which is slow to fetch lines from another core. */
static OUT_OF_LINE __attribute__((unused)) void copy_in_pieces(uint8_t *to, const uint8_t *from,
                                                               size_t length)
{
    for (size_t done = 0; done < length; done += COPY_PIECE_BYTES)
        copy_long(to + done, from + done, MIN(length - done, COPY_PIECE_BYTES));
}

/* For bytes that another core has just written. */
INLINE void copy_from_peer(void *destination, const void *source, size_t length)
{
    if (likely(length <= COPY_SHORT_MAX))
        copy_short(destination, source, length);
    else
        copy_in_pieces(destination, source, length);
}
