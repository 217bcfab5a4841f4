/* Adds and removes the descriptors that end a poller's sleep. Any thread. */
#include <sys/epoll.h>

#include "verbs/base/error.h"
#include "verbs/source.h"

int alarm_watch(int epoll_fd, struct alarm *alarm)
{
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = alarm};

    if (epoll_ctl(epoll_fd, EPOLL_CTL_ADD, alarm->fd, &event) != 0)
        return refuse_errno("cannot add a descriptor to a poller's epoll set");
    return 0;
}

void alarm_unwatch(int epoll_fd, const struct alarm *alarm)
{
    (void)epoll_ctl(epoll_fd, EPOLL_CTL_DEL, alarm->fd, NULL);
}
