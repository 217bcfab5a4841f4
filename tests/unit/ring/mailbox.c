/* Mailbox messages and flags, from one thread and from several. */
#include "ring/mailbox.h"

#include "tests/support/concurrent.h"
#include "tests/support/suite.h"

enum {
    SENDERS = 3,
    LETTERS = 5000,
};

struct letter {
    struct mailbox_message message;
    uint32_t sender;
    uint32_t number;
};

static struct mailbox mailbox;
static struct letter letters[SENDERS][LETTERS];
static uint32_t read_from[SENDERS];
static uint32_t runs;

static void read_letter(struct mailbox_message *message)
{
    const struct letter *letter = container_of(message, struct letter, message);

    CHECK_EQ(letter->number, read_from[letter->sender]++);
    runs++;
}

static void post_letters(void *argument)
{
    const uint32_t sender = (uintptr_t)argument;

    for (uint32_t i = 0; i < LETTERS; i++) {
        letters[sender][i] = (struct letter){{.run = read_letter}, sender, i};
        mailbox_post(&mailbox, &letters[sender][i].message);
    }
}

Test(mailbox, each_senders_messages_run_once_and_in_order)
{
    struct worker senders[SENDERS];

    for (uintptr_t i = 0; i < SENDERS; i++)
        worker_start(&senders[i], post_letters, (void *)i);
    AWAIT(runs == SENDERS * LETTERS, mailbox_run(&mailbox));
    for (size_t i = 0; i < SENDERS; i++)
        worker_join(&senders[i], NULL);
    CHECK(!mailbox_has_mail(&mailbox));
}

static void post_again(struct mailbox_message *message)
{
    runs++;
    mailbox_post(&mailbox, message);
}

Test(mailbox, a_message_that_posts_itself_waits_for_the_next_run)
{
    static struct mailbox_message messages[2] = {{.run = post_again}, {.run = post_again}};

    mailbox_post(&mailbox, &messages[0]);
    mailbox_post(&mailbox, &messages[1]);
    for (uint32_t round = 1; round <= 3; round++) {
        CHECK(mailbox_has_mail(&mailbox));
        mailbox_run(&mailbox);
        CHECK_EQ(runs, 2 * round);
    }
}

Test(mailbox, posting_wakes_a_sleeping_owner)
{
    static struct sleeper owner;
    static struct mailbox_message message;

    CHECK_EQ(sleeper_open(&owner, true), 0);
    mailbox.owner = &owner;
    sleep_flag_raise(&owner.asleep);
    mailbox_post(&mailbox, &message);
    sleep_on(owner.fd, PEAL_FOREVER);
    CHECK(mailbox_take(&mailbox) == &message);
}

static uint32_t bits_read;

static void read_bits(struct mailbox_message *message)
{
    bits_read = mailbox_flags_read(container_of(message, struct mailbox_flags, message));
    runs++;
}

Test(mailbox, flags_merge_the_bits_sent_before_they_run)
{
    static struct mailbox_flags flags = {.message.run = read_bits};

    mailbox_flags_send(&mailbox, &flags, 1);
    mailbox_flags_send(&mailbox, &flags, 4);
    struct mailbox_message *taken = mailbox_take(&mailbox);
    mailbox_flags_send(&mailbox, &flags, 8);
    CHECK(!mailbox_has_mail(&mailbox));
    mailbox_run_chain(taken);
    CHECK_EQ(bits_read, 1 | 4 | 8);

    mailbox_flags_send(&mailbox, &flags, 2);
    mailbox_run(&mailbox);
    CHECK_EQ(bits_read, 2);
    CHECK_EQ(runs, 2);
}
