/*
 * The table of ring pairs that a poller serves. It is replaced whole and published with liburcu, so a queue
 * can come or go without a word with any poller, even one that nobody is stepping.
 *
 * Only pollers read the table without the runtime's lock. A read section runs no handler or mailbox message.
 */
#pragma once

#include "pollers/state/poller.h"

struct queue_table {
    struct fifo_node node; /* once replaced */
    uint32_t count;
    struct ring_pair *pairs[];
};

/* Registers a thread that will step a poller with liburcu. Optional, and skipped where it is unsafe. */
void queue_table_register_thread(void);

/* A read section, in which the table and every ring pair that has been on it stay allocated. May nest. */
void queue_table_enter(struct poller *poller);
void queue_table_leave(struct poller *poller);
/* For another thread, between two calls of membarrier_all_threads(). Pairs with READER in queue_table.c. */
bool queue_table_is_entered(const struct poller *poller);

/*
 * Under the runtime's lock. Each returns 0 or -ENOMEM, and adds the old table to `replaced`. Removing a pair
 * that is not there does nothing.
 */
int queue_table_add(struct poller *poller, struct ring_pair *pair, struct fifo *replaced);
int queue_table_remove(struct poller *poller, const struct ring_pair *pair, struct fifo *replaced);

void queue_table_free_all(struct fifo *replaced);
