/*
 * The life of links, and the messages that put QPs on them. Runs on the control thread, but where marked.
 *
 * An end that has no channel on a link retires it at a heartbeat, by closing its half. The ends need not
 * agree on that: a join that offers the link meanwhile is told to make a new one.
 */
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

#include "ring/base/clock.h"
#include "verbs/base/error.h"
#include "verbs/net/socket.h"
#include "verbs/os/pages.h"
#include "verbs/tcp/tcp.h"

enum {
    /* What the kernel may keep unsent, and so how much of long transfers a short message waits behind. */
    UNSENT_BYTES = 64 << 10,
    LINGER_STEP_NS = 200000,
};

static struct completion_source *source_of(const struct tcp_link *link)
{
    return &link->stream.set->source;
}

static struct tcp_domain *domain_of(const struct completion_source *source)
{
    return source->domain->state;
}

/* On the poller. */
static void mail_back(const struct completion_source *source, struct mailbox_message *message,
                      void (*run)(struct mailbox_message *message))
{
    message->run = run;
    mailbox_post(&source->domain->services->loop->mailbox, message);
}

static void link_free(struct tcp_link *link)
{
    list_remove(&link->node);
    socket_close(link->watch.fd);
    stream_destroy(&link->stream);
    pages_free(link, sizeof *link);
}

void tcp_link_release(struct tcp_link *link)
{
    if (--link->references == 0)
        link_free(link);
}

static void detached(struct mailbox_message *message)
{
    tcp_link_release(container_of(message, struct tcp_link, detach));
}

/* On the poller. All that the peer sent is taken first. One that has hung up can add nothing to that. */
static void detach(struct mailbox_message *message)
{
    struct tcp_link *link = container_of(message, struct tcp_link, detach);
    struct completion_source *source = source_of(link);

    mailbox_run(&link->stream.set->mail);
    while (link->cause == -ECONNRESET && !link->stream.cause) {
        stream_has_input(&link->stream);
        source->drain(source);
    }
    stream_fail(&link->stream, link->cause);
    mail_back(source, message, detached);
}

static struct async_event end_of_link(const struct connection *connection, void *argument)
{
    const struct tcp_link *link = argument;
    const bool is_on_link =
        load_relaxed(&((struct stream_qp *)connection->state)->joined_to) == &link->stream;

    return (struct async_event){is_on_link ? ASYNC_DOOMED : ASYNC_NONE, link->cause};
}

static void shut(struct tcp_link *link)
{
    if (shutdown(link->watch.fd, SHUT_WR) == 0)
        atomic_store(&link->is_shut, true);
}

static void end(struct tcp_link *link, int cause)
{
    const struct domain *domain = source_of(link)->domain;

    if (link->cause)
        return;
    link->is_retiring = true;
    link->cause = cause;
    list_remove(&link->peer.node);
    loop_unwatch(domain->services->loop, &link->watch);
    shut(link);
    domain->services->tell_each(domain, end_of_link, link);
    mailbox_post(source_of(link)->mailbox, &link->detach);
}

static void hung_up(struct watch *watch)
{
    end(container_of(watch, struct tcp_link, watch), -ECONNRESET);
}

static void failed(struct mailbox_message *message)
{
    struct tcp_link *link = container_of(message, struct tcp_link, failure);

    end(link, link->stream.cause);
}

/* It is not the peer's fault if the poller has not been reading. */
static bool has_beaten(struct peer *peer)
{
    struct tcp_link *link = container_of(peer, struct tcp_link, peer);
    int unread = 0;

    /* A peer that has been sent the end of the stream is to hang up, and cannot keep the link by talking. */
    if (link->is_retiring && tcp_carrier.has_delivered(&link->stream))
        return false;
    const bool has_beats = tcp_take_beats(link);
    return atomic_exchange(&link->has_heard, false) || has_beats ||
           (ioctl(link->watch.fd, SIOCINQ, &unread) == 0 && unread > 0);
}

static void beat(struct peer *peer)
{
    struct tcp_link *link = container_of(peer, struct tcp_link, peer);

    if (link->is_retiring)
        return;
    /* A binding keeps its reference until the poller has had it, and has set `is_unused`. */
    link->is_retiring = link->references == 1 && load_relaxed(&link->stream.is_unused);
    if (link->is_retiring)
        shut(link);
    else
        stream_beat(&link->stream);
}

static void give_up(struct peer *peer)
{
    end(container_of(peer, struct tcp_link, peer), -EHOSTDOWN);
}

int tcp_link_open(struct completion_source *source, const struct tcp_end *peer, int fd,
                  const uint8_t key[TCP_KEY_BYTES], bool was_dialed, struct tcp_link **opened)
{
    const struct runtime_services *services = source->domain->services;
    struct tcp_link *link = pages_reserve(sizeof *link, "a tcp link");
    const int unsent_bytes = UNSENT_BYTES;

    if (!link)
        return -ENOMEM;
    link->watch = (struct watch){fd, hung_up};

    const int result = loop_watch(services->loop, &link->watch, EPOLLRDHUP);
    if (result < 0) {
        pages_free(link, sizeof *link);
        return result;
    }
    (void)setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &unsent_bytes, sizeof unsent_bytes);
    link->peer =
        (struct peer){has_beaten, beat, give_up, peer->channel.runtime, .poller = source->poller_index};
    link->peer_poller = peer->poller;
    memcpy(link->key, key, sizeof link->key);
    link->was_dialed = was_dialed;
    link->references = 1;
    link->detach.run = detach;
    link->failure.run = failed;
    stream_init(&link->stream, &tcp_carrier, streams_of(source));
    list_append(&domain_of(source)->links, &link->node);
    services->watch_peer(source->domain, &link->peer);
    *opened = link;
    return 0;
}

struct tcp_link *tcp_link_next(struct completion_source *source, const struct tcp_end *peer,
                               const struct tcp_link *link)
{
    const struct list *links = &domain_of(source)->links;

    for (struct list *node = link ? link->node.next : links->next; node != links; node = node->next) {
        struct tcp_link *next = container_of(node, struct tcp_link, node);
        if (!next->is_retiring && !next->is_private && source_of(next) == source &&
            next->peer_poller == peer->poller && runtime_id_equal(&next->peer.id, &peer->channel.runtime))
            return next;
    }
    return NULL;
}

/*
 * A socket that is closed answers whatever comes with a reset, and drops what it has yet to deliver. Returns
 * whether there is nothing of that kind, or nobody to deliver it to.
 */
static bool may_close(struct tcp_link *link)
{
    struct stream *stream = &link->stream;

    if (link->cause || stream->cause || stream->batch.refusal || socket_has_hung_up(link->watch.fd))
        return true;
    /* The peer may be closing too, and waiting for room likewise. */
    (void)recv(link->watch.fd, NULL, INT32_MAX, MSG_DONTWAIT | MSG_TRUNC);
    (void)stream_transmit(stream);
    if (stream->lacks_room || stream->goodbye_count > 0)
        return false;
    shut(link);
    return tcp_carrier.has_delivered(stream);
}

void tcp_links_close(struct tcp_domain *tcp)
{
    const int64_t deadline_ns = deadline_after(tcp->domain->services->close_timeout_ns);

    for (bool is_waiting = true; is_waiting && clock_now_ns() <= deadline_ns;) {
        is_waiting = false;
        list_for_each_of (struct tcp_link, link, &tcp->links, node)
            is_waiting |= !may_close(link);
        if (is_waiting)
            (void)ppoll(NULL, 0, &(struct timespec){.tv_nsec = LINGER_STEP_NS}, NULL);
    }
    list_for_each_of (struct tcp_binding, binding, &tcp->bindings, node)
        free(binding);
    list_for_each_of (struct tcp_link, link, &tcp->links, node)
        link_free(link);
}

struct tcp_binding *tcp_binding_make(struct completion_source *source, uint32_t address)
{
    struct tcp_binding *binding = malloc(sizeof *binding);

    if (binding)
        *binding = (struct tcp_binding){.source = source, .address = address};
    return binding;
}

static void binding_is_done(struct mailbox_message *message)
{
    struct tcp_binding *binding = container_of(message, struct tcp_binding, message);

    if (binding->link)
        tcp_link_release(binding->link);
    list_remove(&binding->node);
    free(binding);
}

/* On the poller. */
static void take_binding(struct mailbox_message *message)
{
    const struct tcp_binding *binding = container_of(message, struct tcp_binding, message);
    struct stream *stream = binding->link ? &binding->link->stream : NULL;

    if (stream && !binding->link->is_attached)
        tcp_source_attach(binding->link);
    if (stream && binding->verdict.cause == 0)
        stream_bind(stream, binding->address, &binding->peer, binding->verdict.is_joined);
    else
        streams_give_up(streams_of(binding->source), binding->address, binding->verdict.cause);
    if (stream && binding->verdict.cause != 0)
        stream_say_goodbye(stream, stream_goodbye(binding->peer.address, CLOSE_FAILED));
    mail_back(binding->source, message, binding_is_done);
}

void tcp_binding_send(struct tcp_binding *binding, struct tcp_link *link, const struct stream_peer *peer,
                      struct tcp_verdict verdict)
{
    struct mailbox *mail = &streams_of(binding->source)->mail;

    if (link)
        link->references++;
    binding->link = link;
    binding->peer = *peer;
    binding->verdict = verdict;
    binding->message.run = take_binding;
    list_append(&domain_of(binding->source)->bindings, &binding->node);
    mail->owner = binding->source->mailbox->owner;
    mailbox_post(mail, &binding->message);
}
