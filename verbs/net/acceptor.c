/* Accepts sockets, and closes those that stay pending too long. Runs on the control thread. */
#include "verbs/net/acceptor.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "verbs/base/error.h"
#include "verbs/net/socket.h"
#include "verbs/net/users.h"
#include "verbs/os/process.h"

enum {
    PENDING_MAX = 256,
    PAUSE_NS = 100000000,
};

int pending_socket_take(struct pending_socket *pending)
{
    const int fd = pending->watch.fd;

    loop_unwatch(pending->acceptor->loop, &pending->watch);
    timer_cancel(&pending->timer);
    timer_cancel(&pending->pause);
    list_remove(&pending->node);
    pending->acceptor->pending_count--;
    free(pending);
    return fd;
}

void pending_socket_close(struct pending_socket *pending)
{
    socket_close(pending_socket_take(pending));
}

static void hear(struct watch *watch)
{
    struct pending_socket *pending = container_of(watch, struct pending_socket, watch);

    pending->acceptor->hear(pending);
}

static void time_out(struct timer *timer)
{
    pending_socket_close(container_of(timer, struct pending_socket, timer));
}

static void start_watching(struct timer *timer)
{
    struct pending_socket *pending = container_of(timer, struct pending_socket, pause);

    if (loop_watch(pending->acceptor->loop, &pending->watch, EPOLLIN) < 0)
        timer_start(pending->acceptor->loop, timer, PAUSE_NS, start_watching);
    pending->acceptor->hear(pending);
}

static void greet(struct acceptor *acceptor, struct pending_socket *pending, int fd)
{
    if (acceptor->admits ? !acceptor->admits(acceptor, fd) : peer_check_user(fd, geteuid()) < 0) {
        socket_close(fd);
        free(pending);
        return;
    }
    /* A real client speaks at once, so the oldest pending socket is the least likely to be one. */
    if (acceptor->pending_count == PENDING_MAX)
        pending_socket_close(container_of(acceptor->pending_sockets.next, struct pending_socket, node));
    pending->watch = (struct watch){fd, hear};
    pending->acceptor = acceptor;
    list_append(&acceptor->pending_sockets, &pending->node);
    acceptor->pending_count++;
    timer_start(acceptor->loop, &pending->timer, acceptor->timeout_ns, time_out);
    start_watching(&pending->pause);
}

static void resume(struct timer *timer)
{
    struct acceptor *acceptor = container_of(timer, struct acceptor, pause);

    if (loop_watch(acceptor->loop, &acceptor->watch, EPOLLIN) < 0 && errno != EEXIST)
        timer_start(acceptor->loop, timer, PAUSE_NS, resume);
}

/* A shortage is waited out, since a client that is dropped cannot be told why. */
static bool accept_one(struct acceptor *acceptor)
{
    struct pending_socket *pending = calloc(1, acceptor->pending_bytes);

    process_fill_standard_descriptors();
    const int fd = pending ? socket_accept(acceptor->watch.fd) : -1;

    if (fd >= 0) {
        greet(acceptor, pending, fd);
        return true;
    }
    if (!pending || error_is_shortage(errno)) {
        /* The client stays in the listen backlog, and would keep this thread spinning. */
        loop_unwatch(acceptor->loop, &acceptor->watch);
        timer_start(acceptor->loop, &acceptor->pause, PAUSE_NS, resume);
    }
    free(pending);
    return false;
}

static void accept_next(struct watch *watch)
{
    accept_one(container_of(watch, struct acceptor, watch));
}

void acceptor_catch_up(struct acceptor *acceptor)
{
    list_for_each_of (struct pending_socket, pending, &acceptor->pending_sockets, node)
        acceptor->hear(pending);
    for (int left = SOMAXCONN; left > 0 && accept_one(acceptor); left--)
        continue;
}

int acceptor_open(struct acceptor *acceptor, int listening_fd)
{
    acceptor->watch = (struct watch){listening_fd, accept_next};
    list_init(&acceptor->pending_sockets);

    const int result = loop_watch(acceptor->loop, &acceptor->watch, EPOLLIN);
    if (result < 0) {
        close(listening_fd);
        acceptor->loop = NULL;
    }
    return result;
}

void acceptor_close(struct acceptor *acceptor)
{
    if (!acceptor->loop)
        return;
    list_for_each_of (struct pending_socket, pending, &acceptor->pending_sockets, node)
        pending_socket_close(pending);
    timer_cancel(&acceptor->pause);
    loop_unwatch(acceptor->loop, &acceptor->watch);
    socket_close(acceptor->watch.fd);
    acceptor->loop = NULL;
}
