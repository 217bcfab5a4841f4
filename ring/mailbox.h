/*
 * Carries control work from any thread to the one thread that owns a mailbox. A mailbox message is embedded
 * in the object that it concerns, so posting cannot fail. An empty mailbox costs its owner one load.
 * Operations never travel this way.
 */
#pragma once

#include "ring/wake.h"

/* The mailbox owns a posted message until `run` starts. From then on the message may be posted again. */
struct mailbox_message {
    struct mailbox_message *next;
    void (*run)(struct mailbox_message *message);
};

struct mailbox {
    _Atomic(struct mailbox_message *) newest;
    struct sleeper *owner; /* woken by each post; NULL if the sender alerts the owner some other way */
};

void mailbox_post(struct mailbox *mailbox, struct mailbox_message *message);

/* Empties the mailbox, and returns its messages as a chain, oldest first. On the owner's thread. */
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

/*
 * A mailbox message that carries bits. Bits sent before it runs are merged, so any thread may send at any
 * time.
 */
struct mailbox_flags {
    struct mailbox_message message;
    _Atomic uint32_t bits;
};

void mailbox_flags_send(struct mailbox *mailbox, struct mailbox_flags *flags, uint32_t bits);

/* Returns the bits and clears them. The message's `run` must call this first. */
uint32_t mailbox_flags_read(struct mailbox_flags *flags);
