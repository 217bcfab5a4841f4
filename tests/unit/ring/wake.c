/* The sleep flag and its descriptor. */
#include "ring/wake.h"

#include <fcntl.h>
#include <poll.h>

#include "tests/support/concurrent.h"
#include "tests/support/suite.h"

enum {
    VOLLEYS = 5000,
};

static bool is_signalled(const struct sleeper *sleeper)
{
    return poll(&(struct pollfd){.fd = sleeper->fd, .events = POLLIN}, 1, 0) == 1;
}

Test(wake, only_a_raised_flag_costs_a_signal_and_only_one)
{
    struct sleeper sleeper;

    CHECK_EQ(sleeper_open(&sleeper, true), 0);
    CHECK(fcntl(sleeper.fd, F_GETFD) & FD_CLOEXEC);
    sleeper_wake(&sleeper);
    CHECK(!is_signalled(&sleeper));

    sleep_flag_raise(&sleeper.asleep);
    sleep_flag_lower(&sleeper.asleep);
    sleeper_wake(&sleeper);
    CHECK(!is_signalled(&sleeper));

    sleep_flag_raise(&sleeper.asleep);
    sleeper_wake(&sleeper);
    CHECK(is_signalled(&sleeper));
    sleep_on(sleeper.fd, PEAL_FOREVER);
    sleeper_clear(&sleeper);
    sleeper_wake(&sleeper);
    CHECK(!is_signalled(&sleeper));
    sleeper_clear(&sleeper);
    sleeper_close(&sleeper);
}

Test(wake, a_party_that_spins_has_no_descriptor_and_its_flag_is_left_alone)
{
    struct sleeper sleeper;

    CHECK_EQ(sleeper_open(&sleeper, false), 0);
    CHECK(!sleeper_may_sleep(&sleeper));
    sleep_flag_raise(&sleeper.asleep);
    sleeper_wake(&sleeper);
    CHECK_EQ(load_relaxed(&sleeper.asleep), 1);
    sleeper_close(&sleeper);
}

Test(wake, a_sleep_with_no_signal_lasts_its_whole_timeout)
{
    struct sleeper sleeper;
    const int64_t start_ns = test_now_ns();

    CHECK_EQ(sleeper_open(&sleeper, true), 0);
    sleep_on(sleeper.fd, GLANCE_NS);
    CHECK(test_now_ns() - start_ns >= GLANCE_NS);
    sleeper_close(&sleeper);
}

static struct sleeper players[2];
static _Atomic uint32_t turn;

static void play(void *argument)
{
    struct sleeper *self = argument;
    const uint32_t side = self - players;

    for (uint32_t mine = side; mine < VOLLEYS; mine += 2) {
        for (sleep_flag_raise(&self->asleep); load_acquire(&turn) != mine; sleep_flag_raise(&self->asleep)) {
            sleep_on(self->fd, PATIENCE_NS);
            CHECK(is_signalled(self));
            sleeper_clear(self);
        }
        sleep_flag_lower(&self->asleep);
        store_release(&turn, mine + 1);
        sleeper_wake(&players[!side]);
    }
}

Test(wake, two_threads_that_never_spin_always_wake_each_other)
{
    struct worker other;

    CHECK_EQ(sleeper_open(&players[0], true), 0);
    CHECK_EQ(sleeper_open(&players[1], true), 0);
    worker_start(&other, play, &players[1]);
    play(&players[0]);
    worker_join(&other, NULL);
    CHECK_EQ(load_relaxed(&turn), VOLLEYS);
}
