/* The private data with which a rank asks another for a channel, and with which it is turned away. */
#ifndef PEAL_RUNTIME_GROUP_HELLO_H
#define PEAL_RUNTIME_GROUP_HELLO_H

#include <peal.h>

#include "ring/base/compiler.h"

/* Its last character is the version of all that ranks tell each other. */
#define GROUP_MAGIC "pealgrp1"

enum purpose {
    PURPOSE_CONTROL,
    PURPOSE_APPLICATION,
};

enum objection {
    OBJECTION_NONE,
    OBJECTION_STRANGER, /* no rank of this version of peal */
    OBJECTION_SIZE,
    OBJECTION_GROUP,
    OBJECTION_MISDIALED,
    OBJECTION_TAKEN,
    /* The caller tries again after these. */
    OBJECTION_SAME_HOST,
    OBJECTION_NOT_YET,
};

static inline bool objection_is_final(enum objection objection)
{
    return objection != OBJECTION_NONE && objection < OBJECTION_SAME_HOST;
}

/* It describes its sender. */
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

struct hello_bytes hello_encode(struct hello hello);
/* Returns false if the bytes are not a hello of this version. */
bool hello_decode(struct hello *hello, const void *bytes, size_t length);
/* Whether the caller belongs to the callee's group, and has come to the right place. */
enum objection hello_judge(const struct hello *caller, const struct hello *callee);
/* Ends a sentence about a caller that was turned away. */
const char *objection_text(enum objection objection);

#endif
