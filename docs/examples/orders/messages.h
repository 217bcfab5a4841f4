/* What the gateway and its clients say to each other. All hosts have the same byte order. */
#ifndef MESSAGES_H
#define MESSAGES_H

#include <stdint.h>

enum {
    MESSAGE_BYTES = 64
};

struct order {
    uint64_t id; /* From 1. */
    int64_t price;
    int64_t quantity;
    char symbol[40];
};
_Static_assert(sizeof(struct order) == MESSAGE_BYTES, "an order fills one cache line");

struct answer {
    uint64_t order_id;
};

/* Market data: the last trade. Its feed numbers it. */
struct tick {
    int64_t price;
    int64_t quantity;
};

#endif
