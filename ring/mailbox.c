/* A mailbox is a stack that senders push onto, and that the owner takes whole and reverses. */
#include "ring/mailbox.h"

#include "ring/base/sanitizer.h"

void mailbox_post(struct mailbox *mailbox, struct mailbox_message *message)
{
    struct sleeper *owner = mailbox->owner;

    sanitizer_order();
    message->next = load_relaxed(&mailbox->newest);
    /* MAIL: all that the sender did before is visible to `run`. Pairs with mailbox_take(). */
    while (!atomic_compare_exchange_weak_explicit(&mailbox->newest, &message->next, message,
                                                  memory_order_release, memory_order_relaxed))
        continue;
    if (owner)
        sleeper_wake(owner);
}

struct mailbox_message *mailbox_take(struct mailbox *mailbox)
{
    /* Pairs with MAIL. */
    struct mailbox_message *message = atomic_exchange_explicit(&mailbox->newest, NULL, memory_order_acquire);
    struct mailbox_message *oldest = NULL;

    if (message)
        sanitizer_order();
    for (struct mailbox_message *older; message; message = older) {
        older = message->next;
        message->next = oldest;
        oldest = message;
    }
    return oldest;
}

void mailbox_run_chain(struct mailbox_message *chain)
{
    for (struct mailbox_message *newer; chain; chain = newer) {
        newer = chain->next;
        chain->run(chain);
    }
}

/*
 * Only the sender that finds no bits set posts the message. Pairs with mailbox_flags_read(), and both acquire
 * and release: the reader must see what was written before each bit, and the posting sender must see that the
 * message has left the mailbox.
 */
void mailbox_flags_send(struct mailbox *mailbox, struct mailbox_flags *flags, uint32_t bits)
{
    if (atomic_fetch_or_explicit(&flags->bits, bits, memory_order_acq_rel) == 0)
        mailbox_post(mailbox, &flags->message);
}

uint32_t mailbox_flags_read(struct mailbox_flags *flags)
{
    return atomic_exchange_explicit(&flags->bits, 0, memory_order_acq_rel);
}
