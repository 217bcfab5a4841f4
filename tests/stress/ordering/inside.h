/* What scenarios do to the library's insides, whose headers cannot share a file with the fixture's. */
#pragma once

#include <peal.h>
#include <stdbool.h>

/* Whether a direct poller has all of its shm channel's link. */
bool inside_is_linked(struct peal_queue *local, struct peal_channel channel);
/* These three are about that link: its outbound ring, its inbound one if full of lone lines, and its QPs. */
uint32_t inside_bytes_before_overhang(struct peal_queue *local, struct peal_channel channel);
bool inside_next_poll_returns_room(struct peal_queue *local, struct peal_channel channel);
uint32_t inside_count_turns(struct peal_queue *local, struct peal_channel channel);

/* Of a queue's newest submit ring: whether it is too crowded for the longest copy, and whether overfull. */
bool inside_submits_by_reference(struct peal_queue *queue);
bool inside_has_overrun(struct peal_queue *queue);
/* For any thread: what deregistration asks of that ring, and how many operations a poller has taken in. */
bool inside_has_untaken(struct peal_queue *queue);
uint64_t inside_count_operations(struct peal_queue *local);
/* Takes from a queue its ring pair to the poller of `local`, and adds it again as if it were new. */
void inside_unjoin(struct peal_queue *queue, struct peal_queue *local);
void inside_join(void);
bool inside_is_joined(void);

/* Makes a queue's descriptor unreadable, and changes nothing in memory. */
void inside_clear_signals(struct peal_queue *queue);
/* Ends the control thread, and leaves each direct poller to be stepped only through its own queue. */
void inside_hold_still(struct peal_runtime *runtime);

/* Each pair takes a running shm channel back to before a step of its making, and takes that step again. */
void inside_hide_source(struct peal_queue *local);
void inside_show_source(void);
void inside_unpublish(struct peal_queue *local, struct peal_channel channel);
void inside_publish(void);
void inside_unbind(struct peal_queue *local, struct peal_channel channel);
void inside_bind(void);
uint64_t inside_position(void);
/* Binds, and then has the poller start the QP, as a handshake does. */
void inside_bind_and_start(void);
/* Has the provider stop that channel. */
void inside_stop(void);

/* A timeout that lets a wait spin for so many turns. With a shorter one than a turn, it only polls. */
int64_t inside_ns_of_turns(uint32_t turns);
