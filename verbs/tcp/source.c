/*
 * A poller's sockets, and every system call that it makes on them. All but opening and closing runs on the
 * poller. The calls are made directly, since the C library's are cancellation points.
 */
#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ring/base/clock.h"
#include "ring/base/lines.h"
#include "verbs/base/error.h"
#include "verbs/tcp/tcp.h"

enum {
    LOOK_NS = 2000, /* between two looks that find nothing */
    EVENTS_PER_LOOK = 64,
    DRAIN_POLLS = 128, /* of STREAM_POLL_BYTES each: more than Linux keeps for a socket */
};

static int fd_of(struct stream *stream)
{
    return tcp_link_of(stream)->watch.fd;
}

static struct tcp_source *source_of(const struct stream *stream)
{
    return tcp_source_of(&stream->set->source);
}

static ssize_t result_of_failure(void)
{
    if (errno == EAGAIN || errno == EINTR || error_is_shortage(errno))
        return 0;
    return errno == ECONNRESET || errno == EPIPE ? -ECONNRESET : errno == EFAULT ? -EFAULT : -ETIMEDOUT;
}

/* The control thread's heartbeats come here too. */
static ssize_t send_bytes(struct stream *stream, const struct iovec *iovs, uint32_t count)
{
    const struct msghdr message = {.msg_iov = (struct iovec *)iovs, .msg_iovlen = count};
    const long sent =
        count == 1 ? syscall(SYS_sendto, fd_of(stream), iovs->iov_base, iovs->iov_len, MSG_NOSIGNAL, NULL, 0)
                   : syscall(SYS_sendmsg, fd_of(stream), &message, MSG_NOSIGNAL);

    return likely(sent >= 0) ? sent : result_of_failure();
}

static void wake_only_for(struct tcp_link *link, int bytes)
{
    (void)setsockopt(link->watch.fd, SOL_SOCKET, SO_RCVLOWAT, &bytes, sizeof bytes);
}

static size_t count_beats(const uint8_t *bytes, size_t length)
{
    size_t count = 0;

    while (count < length && bytes[count] == STREAM_BEAT)
        count++;
    return count;
}

/* The stream has taken all before `bytes`, which have just come. */
static RARE void park_if_only_beats(struct stream *stream, const uint8_t *bytes, size_t length)
{
    if (count_beats(bytes, length) < length)
        return;
    wake_only_for(tcp_link_of(stream), STREAM_HEADER_BYTES);
    /* PARKED: the poller has finished reading. Pairs with tcp_take_beats(). */
    store_release(&tcp_link_of(stream)->is_parked, true);
}

static RARE void unpark(struct tcp_link *link)
{
    stream_lock(&link->stream);
    store_relaxed(&link->is_parked, false);
    stream_unlock(&link->stream);
    wake_only_for(link, 1);
}

bool tcp_take_beats(struct tcp_link *link)
{
    uint8_t bytes[STREAM_HEADER_BYTES];

    if (!load_relaxed(&link->is_parked) || !stream_try_lock(&link->stream))
        return false;
    /* Pairs with PARKED. */
    const ssize_t length =
        load_acquire(&link->is_parked) ? recv(link->watch.fd, bytes, sizeof bytes, MSG_PEEK) : 0;
    const size_t beats = count_beats(bytes, (size_t)MAX(length, 0));

    if (beats > 0)
        (void)recv(link->watch.fd, bytes, beats, 0);
    /* A record has begun. The poller must take that much, or a peer that stops there would seem alive. */
    if ((ssize_t)beats < length)
        wake_only_for(link, 1);
    stream_unlock(&link->stream);
    return beats > 0;
}

static ssize_t receive_bytes(struct stream *stream, const struct iovec *iovs, uint32_t count)
{
    if (unlikely(load_relaxed(&tcp_link_of(stream)->is_parked)))
        unpark(tcp_link_of(stream));
    struct msghdr message = {.msg_iov = (struct iovec *)iovs, .msg_iovlen = count};
    const long received =
        count == 1 ? syscall(SYS_recvfrom, fd_of(stream), iovs->iov_base, iovs->iov_len, 0, NULL, NULL)
                   : syscall(SYS_recvmsg, fd_of(stream), &message, 0);

    /* The peer may have hung up only because this end has given it up. */
    if (received == 0)
        return tcp_link_of(stream)->cause ? tcp_link_of(stream)->cause : -ECONNRESET;
    if (received < 0)
        return result_of_failure();
    store_relaxed(&tcp_link_of(stream)->has_heard, true);
    if (unlikely(received < STREAM_HEADER_BYTES) && stream->start == stream->end && stream->left == 0)
        park_if_only_beats(stream, iovs->iov_base, (size_t)received);
    return received;
}

static int watch(struct tcp_link *link, int operation, bool awaits_room)
{
    struct epoll_event event = {.events = awaits_room ? EPOLLIN | EPOLLOUT : EPOLLIN, .data.ptr = link};

    link->awaits_room = awaits_room;
    link->is_watched = operation != EPOLL_CTL_DEL;
    return epoll_ctl(source_of(&link->stream)->alarm.fd, operation, link->watch.fd, &event);
}

/* The watch stays until it has told of room that nobody needs, so a long transfer sets it only once. */
static void await_room(struct stream *stream)
{
    if (tcp_link_of(stream)->is_watched && !tcp_link_of(stream)->awaits_room)
        (void)watch(tcp_link_of(stream), EPOLL_CTL_MOD, true);
}

void tcp_source_unwatch(struct tcp_link *link)
{
    if (link->is_watched)
        (void)watch(link, EPOLL_CTL_DEL, false);
}

void tcp_source_set_hot(struct tcp_source *source, struct tcp_link *link)
{
    struct tcp_link *old = source->hot;

    source->streak = 0;
    if (old && !old->is_watched && watch(old, EPOLL_CTL_ADD, old->stream.lacks_room) != 0)
        stream_doom(&old->stream, -ENOMEM);
    source->hot = link;
}

static void failed(struct stream *stream)
{
    struct tcp_source *source = source_of(stream);
    struct tcp_link *link = tcp_link_of(stream);

    tcp_source_unwatch(link);
    source->link_count--;
    if (source->hot == link)
        source->hot = NULL;
    mailbox_post(&stream->set->source.domain->services->loop->mailbox, &link->failure);
}

static bool has_delivered(struct stream *stream)
{
    /* The end of the stream counts as a byte. */
    const int ends = atomic_load(&tcp_link_of(stream)->is_shut);
    int unacknowledged = 0;

    return ioctl(fd_of(stream), SIOCOUTQ, &unacknowledged) == 0 && unacknowledged <= ends;
}

const struct stream_carrier tcp_carrier = {send_bytes, receive_bytes, await_room, failed,
                                           .has_delivered = has_delivered};

void tcp_source_attach(struct tcp_link *link)
{
    link->is_attached = true;
    source_of(&link->stream)->link_count++;
    stream_attach(&link->stream);
    if (watch(link, EPOLL_CTL_ADD, false) != 0)
        stream_fail(&link->stream, -ENOMEM);
    stream_has_input(&link->stream);
}

void tcp_source_look(struct tcp_source *source)
{
    struct epoll_event events[EVENTS_PER_LOOK];
    const long count = syscall(SYS_epoll_pwait, source->alarm.fd, events, EVENTS_PER_LOOK, 0, NULL, 0);
    bool has_found = false;

    for (long i = 0; i < count; i++) {
        struct tcp_link *link = events[i].data.ptr;
        if (events[i].events & ~(uint32_t)EPOLLOUT)
            stream_has_input(&link->stream);
        if (events[i].events & EPOLLOUT && link->stream.lacks_room)
            stream_has_room(&link->stream);
        else if (events[i].events & EPOLLOUT && list_is_empty(&link->stream.sender))
            (void)watch(link, EPOLL_CTL_MOD, false);
        has_found |= link != source->hot;
    }
    source->look_ns = has_found ? 0 : clock_now_ns() + LOOK_NS;
}

void tcp_source_look_soon(struct completion_source *base)
{
    struct tcp_source *source = tcp_source_of(base);

    source->look_ns = 0;
    tcp_source_set_hot(source, NULL);
}

static void wake(struct alarm *alarm)
{
    tcp_source_look_soon(&container_of(alarm, struct tcp_source, alarm)->streams.source);
}

void tcp_source_close(struct completion_source *base)
{
    struct tcp_source *source = tcp_source_of(base);

    if (source->alarm.fd >= 0)
        close(source->alarm.fd);
    streams_close(&source->streams);
    free(source);
}

int tcp_source_open(const struct source_setup *setup, struct completion_source **opened)
{
    struct tcp_source *source = lines_alloc(sizeof *source);

    if (!source)
        return refuse(ENOMEM, "no memory for a poller's tcp links");
    *source = (struct tcp_source){.streams.source.drain_polls = DRAIN_POLLS, .alarm = {-1, wake}};

    int result = streams_open(&source->streams, setup);
    if (result == 0 && (source->alarm.fd = epoll_create1(EPOLL_CLOEXEC)) < 0)
        result = refuse_errno("cannot make an epoll set for a poller's tcp links");
    if (result == 0 && setup->epoll_fd >= 0)
        result = alarm_watch(setup->epoll_fd, &source->alarm);
    if (result < 0) {
        tcp_source_close(&source->streams.source);
        return result;
    }
    *opened = &source->streams.source;
    return 0;
}
