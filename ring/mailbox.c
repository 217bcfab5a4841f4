/* A mailbox is a stack that senders push onto, and that the owner takes whole and reverses. */
#include "ring/mailbox.h"

#include "ring/base/sanitizer.h"

void mailbox_post(struct mailbox *mailbox, struct note *note)
{
    struct sleeper *owner = mailbox->owner;

    sanitizer_order();
    note->next = load_relaxed(&mailbox->newest);
    /* MAIL: all that the sender did before is visible to `run`. Pairs with mailbox_take(). */
    while (!atomic_compare_exchange_weak_explicit(&mailbox->newest, &note->next, note, memory_order_release,
                                                  memory_order_relaxed))
        continue;
    if (owner)
        sleeper_wake(owner);
}

struct note *mailbox_take(struct mailbox *mailbox)
{
    /* Pairs with MAIL. */
    struct note *note = atomic_exchange_explicit(&mailbox->newest, NULL, memory_order_acquire);
    struct note *oldest = NULL;

    if (note)
        sanitizer_order();
    for (struct note *older; note; note = older) {
        older = note->next;
        note->next = oldest;
        oldest = note;
    }
    return oldest;
}

void notes_run(struct note *chain)
{
    for (struct note *newer; chain; chain = newer) {
        newer = chain->next;
        chain->run(chain);
    }
}

/*
 * The sender that finds no bits posts the note. Both sides acquire and release: the reader must see what
 * came before each bit, and that sender must see that the note has left the mailbox.
 */
void bulletin_send(struct mailbox *mailbox, struct bulletin *bulletin, uint32_t bits)
{
    if (atomic_fetch_or_explicit(&bulletin->bits, bits, memory_order_acq_rel) == 0)
        mailbox_post(mailbox, &bulletin->note);
}

uint32_t bulletin_read(struct bulletin *bulletin)
{
    return atomic_exchange_explicit(&bulletin->bits, 0, memory_order_acq_rel);
}
