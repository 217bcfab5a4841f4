/* What scenarios do to the library's insides, whose headers cannot share a file with the fixture's. */
#ifndef PEAL_TESTS_ORDERING_INSIDE_H
#define PEAL_TESTS_ORDERING_INSIDE_H

#include <peal.h>
#include <stdbool.h>

/* Whether a direct poller has all of its shm channel's link. */
bool inside_is_linked(struct peal_queue *local, struct peal_channel channel);
/* Makes a queue's descriptor unreadable, and changes nothing in memory. */
void inside_clear_signals(struct peal_queue *queue);
/* Ends the control thread, and leaves each direct poller to be stepped only through its own queue. */
void inside_hold_still(struct peal_runtime *runtime);

/* Each pair takes a running shm channel back to before a step of its making, and takes that step again. */
void inside_unpublish(struct peal_queue *local, struct peal_channel channel);
void inside_publish(void);
void inside_unbind(struct peal_queue *local, struct peal_channel channel);
void inside_bind(void);
/* Has the provider stop that channel. */
void inside_stop(void);

#endif
