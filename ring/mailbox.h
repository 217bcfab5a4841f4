/*
 * Control messages, from any thread to a mailbox's owner. A note lives in the object that it is about, so
 * posting cannot fail. An owner with no mail pays one load; operations never travel this way.
 */
#ifndef PEAL_RING_MAILBOX_H
#define PEAL_RING_MAILBOX_H

#include "ring/wake.h"

/* It may be posted again once `run` has started. */
struct note {
    struct note *next;
    void (*run)(struct note *note);
};

struct mailbox {
    _Atomic(struct note *) newest;
    struct sleeper *owner; /* NULL if the sender has another way to call attention to it */
};

void mailbox_post(struct mailbox *mailbox, struct note *note);

/* Returns the chain of notes that are there now, oldest first. */
struct note *mailbox_take(struct mailbox *mailbox);
void notes_run(struct note *chain);

static inline void mailbox_run(struct mailbox *mailbox)
{
    notes_run(mailbox_take(mailbox));
}

INLINE bool mailbox_has_mail(const struct mailbox *mailbox)
{
    return load_relaxed(&mailbox->newest) != NULL;
}

/* A note that carries bits. Bits sent before it has run are merged, so it can be sent at any time. */
struct bulletin {
    struct note note;
    _Atomic uint32_t bits;
};

void bulletin_send(struct mailbox *mailbox, struct bulletin *bulletin, uint32_t bits);

/* The first thing that the note's `run` does. */
uint32_t bulletin_read(struct bulletin *bulletin);

#endif
