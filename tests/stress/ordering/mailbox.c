/* Mailbox messages and flags, and an owner that sleeps between its looks. */
#include "ring/mailbox.h"
#include "tests/stress/ordering/model/model.h"

#include <poll.h>

struct letter {
    struct mailbox_message message;
    int text;
    int times_run;
};

static struct mailbox mailbox;
static struct sleeper owner;
static struct letter letters[3];
static int letters_run;

static void read_letter(struct mailbox_message *message)
{
    struct letter *letter = container_of(message, struct letter, message);

    CHECK_EQ(letter->text, letter - letters + 1);
    /* One sender posts both of these. */
    CHECK(letter != &letters[1] || letters[0].times_run == 1);
    letter->times_run++;
    letters_run++;
}

static void post(int index)
{
    letters[index].message.run = read_letter;
    letters[index].text = index + 1;
    mailbox_post(&mailbox, &letters[index].message);
}

static void post_two(void)
{
    post(0);
    post(1);
}

static void post_one(void)
{
    post(2);
}

static void look(void)
{
    if (mailbox_has_mail(&mailbox))
        mailbox_run(&mailbox);
}

static void look_twice(void)
{
    look();
    look();
}

static void read_the_rest(void)
{
    model_outcome(letters_run);
    look();
    for (size_t i = 0; i < COUNT_OF(letters); i++)
        CHECK_EQ(letters[i].times_run, 1);
}

SCENARIO(mailbox_runs_each_message_once_and_in_order, .threads = {post_two, post_one, look_twice},
         .finish = read_the_rest, .outcomes = OUTCOMES(0, 3));

static struct mailbox_flags flags;
static int news[2];
static uint32_t bits_read;
static int flags_run;

static void read_flags(struct mailbox_message *message)
{
    const uint32_t bits = mailbox_flags_read(container_of(message, struct mailbox_flags, message));

    CHECK(bits != 0 && !(bits & bits_read));
    for (int i = 0; i < 2; i++)
        CHECK(!(bits >> i & 1) || news[i] == 1);
    bits_read |= bits;
    flags_run++;
}

static void open_flags(void)
{
    flags.message.run = read_flags;
}

static void send_first_bit(void)
{
    news[0] = 1;
    mailbox_flags_send(&mailbox, &flags, 1);
}

static void send_second_bit(void)
{
    news[1] = 1;
    mailbox_flags_send(&mailbox, &flags, 2);
}

static void read_the_last_bits(void)
{
    look();
    CHECK_EQ(bits_read, 3);
    model_outcome(flags_run);
}

SCENARIO(mailbox_flags_merge_and_none_is_lost, .set_up = open_flags,
         .threads = {send_first_bit, send_second_bit, look_twice}, .finish = read_the_last_bits,
         .outcomes = OUTCOMES(1, 2));

static bool sleeps;

static void open_owner(void)
{
    OK(sleeper_open(&owner, true));
    mailbox.owner = &owner;
}

/* It stops at its first sleep. */
static void look_until_asleep(void)
{
    for (;; look()) {
        sleep_flag_raise(&owner.asleep);
        sleeps = !mailbox_has_mail(&mailbox);
        if (sleeps)
            return;
        sleep_flag_lower(&owner.asleep);
    }
}

static void post_first(void)
{
    post(0);
}

static void check_mail_wakes(void)
{
    const bool is_woken = poll(&(struct pollfd){.fd = owner.fd, .events = POLLIN}, 1, 0) == 1;

    CHECK(sleeps);
    CHECK(is_woken || !mailbox_has_mail(&mailbox));
    model_outcome(is_woken);
}

static void clear_owner(void)
{
    sleeper_clear(&owner);
}

SCENARIO(mailbox_wakes_its_owner, .set_up = open_owner, .threads = {post_first, post_one, look_until_asleep},
         .finish = check_mail_wakes, .tidy = clear_owner, .outcomes = OUTCOMES(0, 1));
