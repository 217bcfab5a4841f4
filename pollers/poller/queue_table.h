/*
 * The table of ring pairs that a poller serves. It is replaced whole and published with liburcu, so a queue
 * can come or go without a word with any poller, even one that nobody is stepping.
 *
 * Only pollers read it without the runtime's lock. No handler or note is run from inside a read section.
 */
#ifndef PEAL_POLLERS_POLLER_QUEUE_TABLE_H
#define PEAL_POLLERS_POLLER_QUEUE_TABLE_H

#include "pollers/poller/poller.h"

struct queue_table {
    struct fifo_node node; /* once replaced */
    uint32_t count;
    struct ring_pair *pairs[];
};

/* Registers this thread with liburcu now, which would otherwise map memory during its first pass. */
void queue_table_register_thread(void);

/* Between these, the table and every ring pair that has been on it stay allocated. */
void queue_table_enter(void);
void queue_table_leave(void);

/*
 * Under the runtime's lock. Each returns 0 or -ENOMEM, and adds the old table to `replaced`. Removing a pair
 * that is not there does nothing.
 */
int queue_table_add(struct poller *poller, struct ring_pair *pair, struct fifo *replaced);
int queue_table_remove(struct poller *poller, const struct ring_pair *pair, struct fifo *replaced);

/* False in a child that was forked after peal had used liburcu. */
bool queue_table_can_synchronize(void);
/* Waits out a grace period, which interrupts every core of the process, and waits for the host too. */
void queue_table_synchronize(void);
void queue_table_free_all(struct fifo *replaced);

#endif
