/*
 * What the library gets in place of threads, locks, clocks and randomness, by the linker's --wrap.
 * Descriptors are real, but are only ever polled, so the kernel makes no choice that a run could depend on.
 */
#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <sys/un.h>
#include <unistd.h>

#include "tests/stress/simulation/machine/chance.h"
#include "tests/stress/simulation/machine/fibers.h"

#define LONG_LOCK_WAIT_NS 10000000

/* The makefile finds the names to wrap by this macro. */
#define WRAP(type, name, ...)        \
    type __real_##name(__VA_ARGS__); \
    type __wrap_##name(__VA_ARGS__); \
    type __wrap_##name(__VA_ARGS__)

enum {
    DESCRIPTORS_MAX = 1024,
    TICKS_PER_POLL = 8,
};

struct poller;

static struct descriptor {
    bool is_socket;
    bool is_network; /* a local socket that stands in for a TCP connection */
    in_port_t port;  /* that such a socket was given, when it asked for any */
    int process;
    int64_t expiry_ns; /* of a timer that is set */
} descriptors[DESCRIPTORS_MAX];
static int descriptor_limit;

static int64_t nanoseconds(const struct timespec *time)
{
    return time->tv_sec * 1000000000 + time->tv_nsec;
}

static struct fiber *fiber_of(pthread_t thread)
{
    return (struct fiber *)thread;
}

/* Threads. */

WRAP(int, pthread_create, pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
     void *argument)
{
    struct fiber *fiber = fiber_spawn("thread", run, argument);

    *thread = (pthread_t)fiber;
    return attributes ? pthread_attr_getaffinity_np(attributes, sizeof fiber->cpus, &fiber->cpus) : 0;
}

WRAP(int, pthread_join, pthread_t thread, void **result)
{
    REQUIRE(!result, "simulator: a fiber has no result");
    while (!fiber_of(thread)->done)
        fiber_yield();
    fiber_of(thread)->joined = true;
    return 0;
}

WRAP(pthread_t, pthread_self, void)
{
    return (pthread_t)running;
}

WRAP(int, pthread_setname_np, pthread_t thread, const char *name)
{
    snprintf(fiber_of(thread)->name, sizeof running->name, "%s", name);
    return 0;
}

WRAP(int, pthread_getaffinity_np, pthread_t thread, size_t bytes, cpu_set_t *cpus)
{
    *cpus = fiber_of(thread)->cpus;
    return bytes == sizeof *cpus ? 0 : EINVAL;
}

/* There is one real mask, and the run's time limit must get through it. */
WRAP(int, pthread_sigmask, int how, const sigset_t *set, sigset_t *before)
{
    (void)set;
    return __real_pthread_sigmask(how, NULL, before);
}

WRAP(int, sched_yield, void)
{
    fiber_yield();
    return 0;
}

WRAP(bool, poller_step, struct poller *poller)
{
    const bool moved = __real_poller_step(poller);

    if (moved)
        note_progress();
    if (moved ? one_in(2) : ++running->idle_passes % schedule.idle_passes == 0)
        fiber_yield();
    return moved;
}

/* Locks. */

WRAP(int, pthread_mutex_trylock, pthread_mutex_t *mutex)
{
    fiber_may_preempt();
    const int result = __real_pthread_mutex_trylock(mutex);
    running->locks += result == 0;
    return result;
}

/* A holder can be preempted hundreds of times. A racing clock would make seconds of that, and time channels
 * out. */
WRAP(int, pthread_mutex_lock, pthread_mutex_t *mutex)
{
    for (const int64_t start_ns = clock_ns; __wrap_pthread_mutex_trylock(mutex) != 0; fiber_yield())
        if (clock_ns - start_ns > LONG_LOCK_WAIT_NS)
            note_progress();
    return 0;
}

WRAP(int, pthread_mutex_unlock, pthread_mutex_t *mutex)
{
    const int result = __real_pthread_mutex_unlock(mutex);

    running->locks--;
    fiber_may_preempt();
    return result;
}

WRAP(int, sem_wait, sem_t *semaphore)
{
    while (sem_trywait(semaphore) != 0)
        fiber_yield();
    return 0;
}

WRAP(void, queue_table_enter, struct poller *poller)
{
    running->read_depth++;
    __real_queue_table_enter(poller);
}

WRAP(void, queue_table_leave, struct poller *poller)
{
    __real_queue_table_leave(poller);
    running->read_depth--;
}

/* To liburcu all fibers would be one reader. Unregistered, each poller counts its own read sections. */
WRAP(void, queue_table_register_thread, void)
{
}

/* A waiter watches the word, so there is nobody to wake. */
static long futex(const _Atomic uint32_t *word, int operation, uint32_t seen, const struct timespec *timeout)
{
    const int64_t start_ns = clock_ns;

    while (operation == FUTEX_WAIT_PRIVATE && *word == seen &&
           (!timeout || clock_ns - start_ns < nanoseconds(timeout)))
        fiber_yield();
    return 0;
}

/* Now and then a socket moves only some of the bytes that it could, or none. */
static long move_bytes(bool sends, int fd, const struct iovec *iovs, size_t count)
{
    struct iovec cut[IOV_MAX];
    struct msghdr message = {.msg_iov = cut};
    size_t left = one_in(schedule.short_io_odds) ? below(ONE_OF(2, 30, 100, 10000, 300000)) : SIZE_MAX;

    fiber_may_preempt();
    for (; message.msg_iovlen < count && left > 0; iovs++) {
        cut[message.msg_iovlen++] = (struct iovec){iovs->iov_base, MIN(iovs->iov_len, left)};
        left -= MIN(iovs->iov_len, left);
    }
    errno = EAGAIN;
    if (message.msg_iovlen == 0)
        return -1;

    const long moved = sends ? sendmsg(fd, &message, MSG_NOSIGNAL) : recvmsg(fd, &message, 0);
    const int error = errno;
    fiber_may_preempt();
    errno = error;
    return moved;
}

/* Fibers see each other's stores at once, so a barrier has nothing to do. */
WRAP(long, syscall, long number, ...)
{
    long words[6];
    va_list arguments;

    if (number == SYS_membarrier)
        return 0;
    va_start(arguments, number);
    for (size_t i = 0; i < ARRAY_LENGTH(words); i++)
        words[i] = va_arg(arguments, long);
    va_end(arguments);
    if (number == SYS_futex)
        return futex((void *)words[0], (int)words[1], (uint32_t)words[2], (void *)words[3]);
    if (number == SYS_sendto || number == SYS_recvfrom)
        return move_bytes(number == SYS_sendto, (int)words[0], &(struct iovec){(void *)words[1], words[2]},
                          1);
    if (number == SYS_sendmsg || number == SYS_recvmsg)
        return move_bytes(number == SYS_sendmsg, (int)words[0], ((struct msghdr *)words[1])->msg_iov,
                          ((struct msghdr *)words[1])->msg_iovlen);
    return __real_syscall(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}

/* Time and chance. */

WRAP(int, clock_gettime, clockid_t clock, struct timespec *now)
{
    (void)clock;
    fiber_yield();
    *now = (struct timespec){clock_ns / 1000000000, clock_ns % 1000000000};
    return 0;
}

WRAP(int, nanosleep, const struct timespec *duration, struct timespec *left)
{
    (void)left;
    fiber_sleep(nanoseconds(duration));
    return 0;
}

WRAP(ssize_t, getrandom, void *buffer, size_t bytes, unsigned flags)
{
    (void)flags;
    for (size_t i = 0; i < bytes; i++)
        ((uint8_t *)buffer)[i] = (uint8_t)chance_next();
    return (ssize_t)bytes;
}

/* Descriptors. */

static int remember(int fd, bool is_socket)
{
    REQUIRE(fd < DESCRIPTORS_MAX, "simulator: too many descriptors");
    if (fd >= 0)
        descriptors[fd] = (struct descriptor){is_socket, .process = running->process};
    descriptor_limit = MAX(descriptor_limit, fd + 1);
    return fd;
}

WRAP(int, close, int fd)
{
    if (fd >= 0 && fd < descriptor_limit)
        descriptors[fd] = (struct descriptor){0};
    return __real_close(fd);
}

WRAP(int, timerfd_create, int clock, int flags)
{
    (void)clock;
    return remember(eventfd(0, flags), false);
}

WRAP(int, timerfd_settime, int fd, int flags, const struct itimerspec *setting, struct itimerspec *old)
{
    const int64_t delay_ns = nanoseconds(&setting->it_value);

    REQUIRE(!flags && !old && !nanoseconds(&setting->it_interval),
            "simulator: only a plain timer is modelled");
    descriptors[fd].expiry_ns = delay_ns ? clock_ns + delay_ns : 0;
    return 0;
}

static void wait_between_polls(void)
{
    fiber_sleep(TICKS_PER_POLL * schedule.tick_ns);
    for (int fd = 0; fd < descriptor_limit; fd++) {
        if (descriptors[fd].expiry_ns && descriptors[fd].expiry_ns <= clock_ns) {
            descriptors[fd].expiry_ns = 0;
            eventfd_write(fd, 1);
        }
    }
}

WRAP(int, epoll_ctl, int fd, int operation, int watched, struct epoll_event *event)
{
    fiber_yield();
    return __real_epoll_ctl(fd, operation, watched, event);
}

WRAP(int, epoll_wait, int fd, struct epoll_event *events, int capacity, int timeout_ms)
{
    const int64_t deadline_ns = timeout_ms < 0 ? INT64_MAX : clock_ns + timeout_ms * INT64_C(1000000);

    for (fiber_may_preempt();; wait_between_polls()) {
        const int count = __real_epoll_wait(fd, events, capacity, 0);
        if (count != 0 || clock_ns >= deadline_ns)
            return count;
    }
}

WRAP(int, ppoll, struct pollfd *watched, nfds_t length, const struct timespec *timeout, const sigset_t *mask)
{
    const int64_t deadline_ns = timeout ? clock_ns + nanoseconds(timeout) : INT64_MAX;

    for (fiber_may_preempt();; wait_between_polls()) {
        const int count = __real_ppoll(watched, length, &(struct timespec){0}, mask);
        if (count != 0 || clock_ns >= deadline_ns)
            return count;
    }
}

bool system_poll(int fd)
{
    wait_between_polls();
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) == 1;
}

/* A small buffer keeps a stream waiting for room. */
static void join_network(int fd)
{
    descriptors[fd].is_network = true;
    if (schedule.socket_bytes)
        setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &schedule.socket_bytes, sizeof schedule.socket_bytes);
    note_progress();
}

WRAP(int, socket, int family, int type, int protocol)
{
    /* A network would not replay. Choosing a GID binds a datagram socket, which carries nothing. */
    const bool is_network = family != AF_UNIX && (type & ~SOCK_CLOEXEC) != SOCK_DGRAM;
    const int fd = remember(__real_socket(is_network ? AF_UNIX : family, type, protocol), true);

    if (fd >= 0 && is_network)
        join_network(fd);
    return fd;
}

WRAP(int, accept4, int fd, struct sockaddr *address, socklen_t *length, int flags)
{
    const int accepted = remember(__real_accept4(fd, address, length, flags), true);

    if (accepted >= 0 && descriptors[fd].is_network)
        join_network(accepted);
    return accepted;
}

WRAP(int, getsockname, int fd, struct sockaddr *address, socklen_t *length)
{
    if (!descriptors[fd].port)
        return __real_getsockname(fd, address, length);
    *(struct sockaddr_in *)address =
        (struct sockaddr_in){AF_INET, descriptors[fd].port, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    *length = sizeof(struct sockaddr_in);
    return 0;
}

bool system_cut_socket(void)
{
    int chosen = -1;
    uint32_t seen = 0;

    for (int fd = 0; fd < descriptor_limit; fd++) {
        int is_listening = 1;
        if (descriptors[fd].is_network)
            getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &is_listening, &(socklen_t){sizeof is_listening});
        if (!is_listening && one_in(++seen))
            chosen = fd;
    }
    TRACE("the socket %d is cut", chosen);
    return chosen >= 0 && shutdown(chosen, SHUT_RDWR) == 0;
}

void system_hang_up(int process)
{
    for (int fd = 0; fd < descriptor_limit; fd++)
        if (descriptors[fd].is_socket && descriptors[fd].process == process)
            shutdown(fd, SHUT_RDWR);
}

/* Two runs of one seed would otherwise draw the same abstract names. */
static int with_own_name(int (*call)(int, const struct sockaddr *, socklen_t), int fd,
                         const struct sockaddr *address, socklen_t length)
{
    const char *name = ((const struct sockaddr_un *)address)->sun_path + 1;
    struct sockaddr_un own = {.sun_family = AF_UNIX};

    if (descriptors[fd].is_network)
        snprintf(own.sun_path + 1, sizeof own.sun_path - 1, "%d/port/%u", getpid(),
                 ntohs(((const struct sockaddr_in *)address)->sin_port));
    else
        snprintf(own.sun_path + 1, sizeof own.sun_path - 1, "%d/%.*s", getpid(),
                 (int)(length - offsetof(struct sockaddr_un, sun_path) - 1), name);
    return call(fd, (const struct sockaddr *)&own, sizeof own);
}

WRAP(int, bind, int fd, const struct sockaddr *address, socklen_t length)
{
    static uint16_t ephemeral = 49152;
    struct sockaddr_in chosen = {.sin_family = AF_INET};

    if (!descriptors[fd].is_network || ((const struct sockaddr_in *)address)->sin_port)
        return with_own_name(__real_bind, fd, address, length);
    chosen.sin_port = descriptors[fd].port = htons(ephemeral++);
    return with_own_name(__real_bind, fd, (const struct sockaddr *)&chosen, sizeof chosen);
}

WRAP(int, connect, int fd, const struct sockaddr *address, socklen_t length)
{
    return with_own_name(__real_connect, fd, address, length);
}
