/*
 * Which sockets the tcp provider reads in a poll. The rest of its data path is that of any stream. Runs on
 * the poller.
 *
 * The socket that last had traffic is read directly, since asking epoll first would cost every message a
 * second system call. If it stays so, it leaves the epoll set, whose callback delays each packet. All others
 * are looked at through epoll, and so seldom that idle peers cost other work little, however many there are.
 */
#pragma once

#include "ring/base/clock.h"
#include "verbs/soft/stream_path.h"
#include "verbs/tcp/tcp.h"

enum {
    TCP_HOT_NS = 200000,
    TCP_STREAK_TO_UNWATCH = 64,
};

INLINE bool provider_is_ready(struct completion_source *base)
{
    const struct tcp_source *source = tcp_source_of(base);

    return source->hot || source->streams.active || streams_are_ready(&source->streams) ||
           (source->link_count > 0 && clock_now_ns() >= source->look_ns);
}

INLINE void tcp_find_work(struct tcp_source *source, enum poll_reach reach)
{
    const int64_t now_ns = clock_now_ns();

    if (source->streams.active) {
        struct tcp_link *link = tcp_link_of(source->streams.active);
        if (link != source->hot)
            tcp_source_set_hot(source, link);
        else if (link->is_watched && ++source->streak == TCP_STREAK_TO_UNWATCH)
            tcp_source_unwatch(link);
        source->cool_ns = now_ns + TCP_HOT_NS;
        source->streams.active = NULL;
    } else if (source->hot && now_ns >= source->cool_ns) {
        tcp_source_set_hot(source, NULL);
    }
    if (source->hot) {
        stream_has_input(&source->hot->stream);
        if (unlikely(source->hot->stream.lacks_room))
            stream_has_room(&source->hot->stream);
    }
    if ((now_ns >= source->look_ns || reach == POLL_EVERYTHING) && (!source->hot || source->link_count > 1))
        tcp_source_look(source);
}

INLINE bool provider_poll(struct completion_source *base, enum poll_reach reach, struct sink *sink)
{
    struct tcp_source *source = tcp_source_of(base);
    const bool had_mail = streams_take_mail(&source->streams, sink);

    if (source->link_count > 0)
        tcp_find_work(source, reach);
    return streams_poll(&source->streams, reach, sink) || had_mail;
}
