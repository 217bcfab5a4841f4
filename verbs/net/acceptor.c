/* Accepts connections, and ends those that outstay their time. Runs on the control thread. */
#include "verbs/net/acceptor.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "verbs/base/error.h"
#include "verbs/base/process.h"
#include "verbs/net/socket.h"
#include "verbs/net/users.h"

enum {
    VISITORS_MAX = 256,
    PAUSE_NS = 100000000,
};

int visitor_admit(struct visitor *visitor)
{
    const int fd = visitor->watch.fd;

    control_unwatch(visitor->gate->control, &visitor->watch);
    timer_cancel(&visitor->timer);
    timer_cancel(&visitor->pause);
    list_remove(&visitor->node);
    visitor->gate->visitor_count--;
    free(visitor);
    return fd;
}

void visitor_dismiss(struct visitor *visitor)
{
    socket_close(visitor_admit(visitor));
}

static struct visitor *visitor_in(struct list *node)
{
    return container_of(node, struct visitor, node);
}

static void hear(struct watch *watch)
{
    struct visitor *visitor = container_of(watch, struct visitor, watch);

    visitor->gate->hear(visitor);
}

static void outstayed(struct timer *timer)
{
    visitor_dismiss(container_of(timer, struct visitor, timer));
}

static void start_watching(struct timer *timer)
{
    struct visitor *visitor = container_of(timer, struct visitor, pause);

    if (control_watch(visitor->gate->control, &visitor->watch, EPOLLIN) < 0)
        timer_start(visitor->gate->control, timer, PAUSE_NS, start_watching);
    visitor->gate->hear(visitor);
}

static void greet(struct gate *gate, struct visitor *visitor, int fd)
{
    if (gate->admits ? !gate->admits(gate, fd) : peer_check_user(fd, geteuid()) < 0) {
        socket_close(fd);
        free(visitor);
        return;
    }
    /* An honest visitor is done in moments, so the oldest is the least likely to be one. */
    if (gate->visitor_count == VISITORS_MAX)
        visitor_dismiss(visitor_in(gate->visitors.next));
    visitor->watch = (struct watch){fd, hear};
    visitor->gate = gate;
    list_append(&gate->visitors, &visitor->node);
    gate->visitor_count++;
    timer_start(gate->control, &visitor->timer, gate->timeout_ns, outstayed);
    start_watching(&visitor->pause);
}

static void resume(struct timer *timer)
{
    struct gate *gate = container_of(timer, struct gate, pause);

    if (control_watch(gate->control, &gate->watch, EPOLLIN) < 0 && errno != EEXIST)
        timer_start(gate->control, timer, PAUSE_NS, resume);
}

/* A shortage is waited out, since a caller who is dropped cannot be told why. */
static bool accept_one(struct gate *gate)
{
    struct visitor *visitor = calloc(1, gate->visitor_bytes);

    process_fill_standard_descriptors();
    const int fd = visitor ? socket_accept(gate->watch.fd) : -1;

    if (fd >= 0) {
        greet(gate, visitor, fd);
        return true;
    }
    if (!visitor || error_is_shortage(errno)) {
        /* The caller stays in the backlog, and would keep this thread spinning. */
        control_unwatch(gate->control, &gate->watch);
        timer_start(gate->control, &gate->pause, PAUSE_NS, resume);
    }
    free(visitor);
    return false;
}

static void knock(struct watch *watch)
{
    accept_one(container_of(watch, struct gate, watch));
}

void gate_catch_up(struct gate *gate)
{
    list_for_each (node, &gate->visitors)
        gate->hear(visitor_in(node));
    for (int left = SOMAXCONN; left > 0 && accept_one(gate); left--)
        continue;
}

int gate_open(struct gate *gate, int listening_fd)
{
    gate->watch = (struct watch){listening_fd, knock};
    list_init(&gate->visitors);

    const int result = control_watch(gate->control, &gate->watch, EPOLLIN);
    if (result < 0) {
        close(listening_fd);
        gate->control = NULL;
    }
    return result;
}

void gate_close(struct gate *gate)
{
    if (!gate->control)
        return;
    list_for_each (node, &gate->visitors)
        visitor_dismiss(visitor_in(node));
    timer_cancel(&gate->pause);
    control_unwatch(gate->control, &gate->watch);
    socket_close(gate->watch.fd);
    gate->control = NULL;
}
