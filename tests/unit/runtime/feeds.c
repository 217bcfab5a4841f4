/* Feeds against a peer that breaks the rules. The tests play that peer, on a socket or a ring of their own.
 */
#include "tests/support/concurrent.h"
#include "tests/support/suite.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "runtime/connect/handshake/greeting.h"
#include "runtime/feed/joining.h"
#include "runtime/feed/places.h"
#include "verbs/os/pages.h"

static char text[32];
static struct socket_address address;
static struct end end;
static struct wire wire;

static void set_up(void)
{
    uid_t user;

    end = END(.direct_pollers = 1);
    snprintf(text, sizeof text, "shm://unit-feed-%d", getpid());
    OK(feed_address_read(text, NULL, &address, &user));
}

static void tear_down(void)
{
    peal_close(end.runtime);
}

TestSuite(feeds, .init = set_up, .fini = tear_down);

static void await_readable(int fd)
{
    CHECK_EQ(poll(&(struct pollfd){fd, POLLIN, 0}, 1, PATIENCE_NS / PEAL_MILLISECOND), 1);
}

/* Leaves the answer in `wire`. */
static int ask(enum wire_type type, uint32_t format, int *memfd)
{
    const int fd = OK(socket_dial(&address, SOCK_SEQPACKET));

    wire_start_encoding(&wire, type);
    if (format)
        join_request_fields(&wire, &(struct join_request){format, .may_sleep = 1});
    OK(frame_send(fd, &wire, -1));
    await_readable(fd);
    OK(packet_read(fd, &wire, memfd));
    return fd;
}

Test(feeds, a_bad_request_gets_a_reason_and_no_ring)
{
    static const struct {
        enum wire_type type;
        uint32_t format;
        int error;
        const char *cause;
    } cases[] = {{WIRE_SUBSCRIBE, FEED_FORMAT + 1, EPROTONOSUPPORT, "format 2"},
                 {WIRE_SUBSCRIBE, 0, ECONNREFUSED, "damaged"},
                 {WIRE_HELLO, FEED_FORMAT, ECONNREFUSED, "not a peal"}};
    struct private_data none;
    struct peal_feed *feed;
    int memfd;

    OK(peal_feed_open(end.runtime, text, NULL, &feed));
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        close(ask(cases[i].type, cases[i].format, &memfd));
        CHECK(wire.type == WIRE_WELCOME && memfd == -1);
        CHECK_REFUSED(greeting_decode(&wire, NULL, &none), cases[i].error, cases[i].cause);
    }
    CHECK_EQ(peal_feed_subscribers(feed), 0);
}

Test(feeds, a_subscriber_cannot_change_the_ring_and_is_dropped_if_it_speaks)
{
    struct peal_feed *feed;
    int memfd;

    OK(peal_feed_open(end.runtime, text, NULL, &feed));
    const int fd = ask(WIRE_SUBSCRIBE, FEED_FORMAT, &memfd);
    CHECK(wire.type == WIRE_FEED && memfd >= 0);
    CHECK(mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0) == MAP_FAILED);
    CHECK(write(memfd, "x", 1) == -1 && ftruncate(memfd, 0) == -1);
    CHECK_EQ(peal_feed_subscribers(feed), 1);
    CHECK_EQ(send(fd, "x", 1, 0), 1);
    AWAIT(peal_feed_subscribers(feed) == 0, continue);
    close(fd);
    close(memfd);
}

/* The last socket asks, so its answer shows that all have been accepted. */
static void dial_and_stay_silent(void *count)
{
    struct rlimit limit;
    int memfd;

    OK(getrlimit(RLIMIT_NOFILE, &limit));
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max}));
    for (rlim_t left = *(const rlim_t *)count; left > 0; left--)
        AWAIT(socket_dial(&address, SOCK_SEQPACKET) >= 0, continue);
    ask(WIRE_SUBSCRIBE, FEED_FORMAT, &memfd);
    test_sleep(3 * PATIENCE_NS);
}

Test(feeds, sockets_that_never_ask_leave_the_publisher_descriptors_and_keep_nobody_out)
{
    struct peal_runtime *runtime = RUNTIME(.direct_pollers = 1, .connect_timeout_ns = 3 * PATIENCE_NS);
    struct peal_feed *feed;
    struct rlimit limit;

    OK(peal_feed_open(runtime, text, NULL, &feed));
    OK(getrlimit(RLIMIT_NOFILE, &limit));
    limit.rlim_cur = 100;
    OK(setrlimit(RLIMIT_NOFILE, &limit));

    const pid_t child = child_start(dial_and_stay_silent, &limit.rlim_cur);
    AWAIT(peal_feed_subscribers(feed) == 1, continue);
    for (int i = 0; i < 10; i++)
        OK(dup(STDERR_FILENO));
    kill(child, SIGKILL);
    CHECK_EQ(child_join(child), -SIGKILL);
    peal_close(runtime);
}

enum {
    STRANGER = 61234,
    FEW_DESCRIPTORS = 200,
};

/* Each socket speaks once it has been answered, and so gives its place back. */
static void leave_rings_unread(void *unused)
{
    int fds[FEW_DESCRIPTORS / 12 + 1], memfd;
    struct private_data none;

    (void)unused;
    OK(setuid(STRANGER));
    for (size_t i = 0; i < COUNT_OF(fds); i++) {
        fds[i] = OK(socket_dial(&address, SOCK_SEQPACKET));
        wire_start_encoding(&wire, WIRE_SUBSCRIBE);
        join_request_fields(&wire, &(struct join_request){.format = FEED_FORMAT});
        OK(frame_send(fds[i], &wire, -1));
        await_readable(fds[i]);
        CHECK_EQ(send(fds[i], "x", 1, 0), 1);
        CHECK_EQ(poll(&(struct pollfd){fds[i], POLLRDHUP, 0}, 1, PATIENCE_NS / PEAL_MILLISECOND), 1);
    }
    ask(WIRE_SUBSCRIBE, FEED_FORMAT, &memfd);
    CHECK_EQ(memfd, -1);
    CHECK_REFUSED(greeting_decode(&wire, NULL, &none), ECONNREFUSED, "have not read");
    socket_close(fds[0]);
    ask(WIRE_SUBSCRIBE, FEED_FORMAT, &memfd);
    CHECK(memfd >= 0);
}

Test(feeds, another_user_can_keep_only_so_many_descriptors_in_flight)
{
    struct peal_feed *feed;
    struct rlimit limit;

    if (geteuid() != 0)
        cr_skip_test("only root can become another user");
    OK(getrlimit(RLIMIT_NOFILE, &limit));
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){FEW_DESCRIPTORS, limit.rlim_max}));
    OK(peal_feed_open(end.runtime, text, PEAL_FEED_OPTIONS(.admit_users = "61234"), &feed));
    CHECK_EQ(child_join(child_start(leave_rings_unread, NULL)), 0);
}

Test(feeds, places_are_shared_among_users_and_then_among_their_processes)
{
    static struct place all[32];
    struct place *next = all, *given_up;
    struct list places;

    list_init(&places);
#define ASK(uid, pid)                                         \
    (*next = (struct place){.user = (uid), .process = (pid)}, \
     places_make_room(&places, 6, next, &given_up) &&         \
         (given_up ? list_remove(&given_up->node) : (void)0, places_take(&places, next++), true))
    /* Many processes gain a user nothing. The one that holds the most loses its newest. */
    CHECK(ASK(7, 3) && ASK(7, 1) && ASK(7, 2) && ASK(7, 1) && ASK(7, 4) && ASK(7, 5) && !given_up);
    CHECK(!ASK(7, 2));
    CHECK(ASK(5, 1) && given_up == &all[3]);
    CHECK(!ASK(7, 6));
    CHECK(ASK(5, 1) && given_up->user == 7 && ASK(5, 1) && given_up->user == 7 && !ASK(5, 1));
    CHECK(ASK(5, 2) && given_up == &all[8] && !ASK(5, 2) && !ASK(7, 6));
    CHECK(ASK(6, 1) && ASK(6, 1) && !ASK(6, 1) && !ASK(5, 1) && !ASK(7, 1));
}

/* A publisher whose ring the test writes. */
static struct {
    int listening_fd, fd, memfd;
    int hang_ups; /* on so many subscribers, before it answers one */
    struct feed_shape shape;
    struct broadcast_cursor writer;
} mock;

static void answer(void *unused)
{
    struct wire reply;

    (void)unused;
    for (;; socket_close(mock.fd)) {
        await_readable(mock.listening_fd);
        mock.fd = OK(socket_accept(mock.listening_fd));
        if (mock.hang_ups-- == 0)
            break;
    }
    wire_start_encoding(&reply, WIRE_FEED);
    feed_shape_fields(&reply, &mock.shape);
    OK(frame_send(mock.fd, &reply, mock.memfd));
}

/* The ring is made for four messages of eight bytes, whatever shape is claimed. */
static int subscribe_to_mock(struct feed_shape claimed, int hang_ups)
{
    const struct feed_shape shape = {4, 8};
    struct worker worker;
    void *memory;

    mock.shape = claimed;
    mock.hang_ups = hang_ups;
    mock.memfd = OK(pages_share(feed_bytes(shape), false, &memory));
    mock.writer = feed_cursor(memory, shape);
    mock.listening_fd = OK(socket_listen(&address, SOCK_SEQPACKET));
    worker_start(&worker, answer, NULL);

    const int result = peal_subscribe(
        end.runtime, text, PEAL_SUBSCRIPTION_OPTIONS(.flags = PEAL_AWAIT_PUBLISHER, .queue = end.queue),
        &end.channel);
    worker_join(&worker, NULL);
    socket_close(mock.listening_fd);
    return result;
}

Test(feeds, a_shape_that_the_memory_lacks_is_refused)
{
    CHECK_REFUSED(subscribe_to_mock((struct feed_shape){0, 8}, 0), EPROTO, "describes no feed");
    CHECK_REFUSED(subscribe_to_mock((struct feed_shape){4, UINT32_MAX}, 0), EPROTO, "describes no feed");
    CHECK_REFUSED(subscribe_to_mock((struct feed_shape){4000, 8}, 0), EPROTO, "sealed memfd");
}

Test(feeds, a_length_beyond_the_message_size_ends_the_subscription)
{
    OK(subscribe_to_mock((struct feed_shape){4, 8}, 0));
    broadcast_write(&mock.writer, "one", 3);

    struct broadcast_slot *slot = broadcast_slot(&mock.writer);
    broadcast_write(&mock.writer, "two", 3);
    store_relaxed(&slot->length, UINT64_C(1) << 32);
    EXPECT(&end, PEAL_MESSAGE, 0);
    CHECK_EQ(EXPECT(&end, PEAL_CLOSED, -EPROTO).position, 1);
}

Test(feeds, a_death_delivers_what_was_stamped_and_nothing_half_written)
{
    OK(subscribe_to_mock((struct feed_shape){4, 8}, 0));
    broadcast_write(&mock.writer, "one", 3);
    store_relaxed(&mock.writer.ring->newest, 0);
    store_relaxed(&broadcast_slot(&mock.writer)->length, 3);
    socket_close(mock.fd);
    test_sleep(GLANCE_NS);
    CHECK_EQ(EXPECT(&end, PEAL_MESSAGE, 0).number, 1);
    CHECK_EQ(EXPECT(&end, PEAL_CLOSED, -ECONNRESET).position, 1);
}

Test(feeds, stamps_that_lap_for_ever_do_not_hide_a_death)
{
    OK(subscribe_to_mock((struct feed_shape){4, 8}, 0));
    for (int i = 0; i < 5; i++, broadcast_advance(&mock.writer))
        store_relaxed(&broadcast_slot(&mock.writer)->stamp, UINT64_MAX);
    socket_close(mock.fd);
    CHECK_EQ(EXPECT(&end, PEAL_CLOSED, -ECONNRESET).position, 0);
}

Test(feeds, waiting_for_a_publisher_outlasts_one_that_is_dying)
{
    OK(subscribe_to_mock((struct feed_shape){4, 8}, 2));
    broadcast_write(&mock.writer, "one", 3);
    EXPECT(&end, PEAL_MESSAGE, 0);
}
