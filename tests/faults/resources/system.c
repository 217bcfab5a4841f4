/* Wraps the C library's calls that take memory, a descriptor or a thread. */
#include "tests/faults/resources/ledger.h"
#include "tests/support/check.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker chooses the names. */
MAKES(void *, malloc, HELD_BLOCKS, ENOMEM, (size_t size), (size))
MAKES(void *, calloc, HELD_BLOCKS, ENOMEM, (size_t count, size_t size), (count, size))
MAKES(void *, aligned_alloc, HELD_BLOCKS, ENOMEM, (size_t alignment, size_t size), (alignment, size))

WRAP(void *, realloc, (void *block, size_t size))
{
    if (inject_strikes("realloc", ENOMEM, CALLER))
        return NULL;
    ledger_strike(block);
    return ledger_enter(HELD_BLOCKS, __real_realloc(block, size), "realloc", CALLER);
}

WRAP(void *, reallocarray, (void *block, size_t count, size_t size))
{
    if (inject_strikes("reallocarray", ENOMEM, CALLER))
        return NULL;
    ledger_strike(block);
    return ledger_enter(HELD_BLOCKS, __real_reallocarray(block, count, size), "reallocarray", CALLER);
}

WRAP(void, free, (void *block))
{
    ledger_strike(block);
    __real_free(block);
}

WRAP(int, getaddrinfo,
     (const char *host, const char *port, const struct addrinfo *hints, struct addrinfo **found))
{
    if (inject_strikes("getaddrinfo", ENOMEM, CALLER))
        return EAI_MEMORY;

    const int result = __real_getaddrinfo(host, port, hints, found);
    if (result == 0)
        ledger_enter(HELD_BLOCKS, *found, "getaddrinfo", CALLER);
    return result;
}

WRAP(void, freeaddrinfo, (struct addrinfo * found))
{
    ledger_strike(found);
    __real_freeaddrinfo(found);
}

static int64_t in_whole_pages(size_t length)
{
    const int64_t page = sysconf(_SC_PAGESIZE);

    return ((int64_t)length + page - 1) / page * page;
}

WRAP(void *, mmap, (void *hint, size_t length, int protection, int flags, int fd, off_t offset))
{
    void *address = inject_strikes("mmap", ENOMEM, CALLER)
                        ? MAP_FAILED
                        : __real_mmap(hint, length, protection, flags, fd, offset);

    if (address != MAP_FAILED)
        ledger_count_mapped(in_whole_pages(length));
    return address;
}

WRAP(int, munmap, (void *address, size_t length))
{
    ledger_count_mapped(-in_whole_pages(length));
    CHECK_EQ(__real_munmap(address, length), 0);
    return 0;
}

/* Only faulting pages in can run short. */
WRAP(int, madvise, (void *address, size_t length, int advice))
{
    const bool populates = length > 0 && (advice == MADV_POPULATE_READ || advice == MADV_POPULATE_WRITE);

    return populates && inject_strikes("madvise", ENOMEM, CALLER) ? -1
                                                                  : __real_madvise(address, length, advice);
}

FAILS(int, memfd_create, EMFILE, -1, (const char *name, unsigned flags), (name, flags))
FAILS(int, ftruncate, ENOMEM, -1, (int fd, off_t length), (fd, length))
FAILS(int, eventfd, EMFILE, -1, (unsigned count, int flags), (count, flags))
FAILS(int, timerfd_create, EMFILE, -1, (int clock, int flags), (clock, flags))
FAILS(int, epoll_create1, EMFILE, -1, (int flags), (flags))
FAILS(int, socket, EMFILE, -1, (int family, int type, int protocol), (family, type, protocol))
FAILS(int, bind, ENOMEM, -1, (int fd, const struct sockaddr *name, socklen_t length), (fd, name, length))
FAILS(int, listen, ENOMEM, -1, (int fd, int backlog), (fd, backlog))
FAILS(int, connect, ENOMEM, -1, (int fd, const struct sockaddr *name, socklen_t length), (fd, name, length))
FAILS(int, accept4, EMFILE, -1, (int fd, struct sockaddr *name, socklen_t *length, int flags),
      (fd, name, length, flags))
FAILS(ssize_t, sendmsg, ENOMEM, -1, (int fd, const struct msghdr *message, int flags), (fd, message, flags))
FAILS(FILE *, fopen, EMFILE, NULL, (const char *path, const char *mode), (path, mode))
/* The library creates no file, so there is never a mode. */
FAILS(int, open, EMFILE, -1, (const char *path, int flags), (path, flags))

WRAP(int, epoll_ctl, (int set, int operation, int fd, struct epoll_event *event))
{
    if (operation == EPOLL_CTL_ADD && inject_strikes("epoll_ctl", ENOMEM, CALLER))
        return -1;
    return __real_epoll_ctl(set, operation, fd, event);
}

WRAP(int, fcntl, (int fd, int command, long argument))
{
    if ((command == F_DUPFD_CLOEXEC || command == F_ADD_SEALS) && inject_strikes("fcntl", EMFILE, CALLER))
        return -1;
    return __real_fcntl(fd, command, argument);
}

/* With no descriptor free, the kernel delivers the bytes and drops the one that came with them. */
WRAP(ssize_t, recvmsg, (int fd, struct msghdr *message, int flags))
{
    const ssize_t count = __real_recvmsg(fd, message, flags);
    struct cmsghdr *passed = count > 0 ? CMSG_FIRSTHDR(message) : NULL;

    if (passed && inject_strikes("recvmsg", EMFILE, CALLER)) {
        close(*(int *)CMSG_DATA(passed));
        *passed = (struct cmsghdr){0};
        message->msg_controllen = 0;
        message->msg_flags |= MSG_CTRUNC;
    }
    return count;
}

/* An error path that closes a descriptor twice could close another thread's. */
WRAP(int, close, (int fd))
{
    const int result = __real_close(fd);

    CHECK(result == 0 || errno != EBADF);
    return result;
}

struct birth {
    void *(*run)(void *argument);
    void *argument;
    enum side side;
};

static void *take_side(void *argument)
{
    const struct birth birth = *(struct birth *)argument;

    __real_free(argument);
    thread_side = birth.side;
    return birth.run(birth.argument);
}

WRAP(int, pthread_create,
     (pthread_t * thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument))
{
    if (inject_strikes("pthread_create", EAGAIN, CALLER))
        return EAGAIN;

    struct birth *birth = __real_malloc(sizeof *birth);
    CHECK(birth != NULL);
    *birth = (struct birth){run, argument, thread_side};
    CHECK_EQ(__real_pthread_create(thread, attributes, take_side, birth), 0);
    return 0;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
