/*
 * Control messages, from any thread to a mailbox's owner. A message lives in the object that it is about, so
 * posting cannot fail. An owner with no mail pays one load; operations never travel this way.
 */
#ifndef PEAL_RING_MAILBOX_H
#define PEAL_RING_MAILBOX_H

#include "ring/wake.h"

/* It may be posted again once `run` has started. */
struct mailbox_message {
    struct mailbox_message *next;
    void (*run)(struct mailbox_message *message);
};

struct mailbox {
    _Atomic(struct mailbox_message *) newest;
    struct sleeper *owner; /* NULL if the sender has another way to call attention to it */
};

void mailbox_post(struct mailbox *mailbox, struct mailbox_message *message);

/* Returns the chain of messages that are there now, oldest first. */
struct mailbox_message *mailbox_take(struct mailbox *mailbox);
void mailbox_run_chain(struct mailbox_message *chain);

static inline void mailbox_run(struct mailbox *mailbox)
{
    mailbox_run_chain(mailbox_take(mailbox));
}

INLINE bool mailbox_has_mail(const struct mailbox *mailbox)
{
    return load_relaxed(&mailbox->newest) != NULL;
}

/* A message that carries bits. Bits sent before it has run are merged, so it can be sent at any time. */
struct mailbox_flags {
    struct mailbox_message message;
    _Atomic uint32_t bits;
};

void mailbox_flags_send(struct mailbox *mailbox, struct mailbox_flags *flags, uint32_t bits);

/* The first thing that the message's `run` does. */
uint32_t mailbox_flags_read(struct mailbox_flags *flags);

#endif
