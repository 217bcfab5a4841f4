/* Pairs up the two halves of each shm link, and fails its channels when the peer goes. */
#include "runtime/links.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "pollers/stages.h"
#include "runtime/connection.h"
#include "runtime/door.h"
#include "runtime/socket.h"
#include "verbs/error.h"

/* Under the runtime's link lock, but for the transport. */
struct link {
    struct shm_link transport;
    struct list node;
    struct peal_runtime *runtime;
    struct poller *poller;
    struct completion_source *source;
    struct runtime_id peer;
    uint32_t peer_poller;
    uint32_t references; /* its channels, and one more until it has ended and the poller has let go */
    bool accepted;
    bool ended;
    bool is_silent;
    bool has_prepared_channel; /* whose handshake has no deadline of its own */
    int shortage;              /* why this side could not take the peer's half, or 0 */
    uint32_t beats_heard;
    int64_t silent_ns;
    struct watch dialed_watch;
    struct watch accepted_watch;
    struct note attach;
    struct note detach;
};

static void link_free(struct link *link)
{
    list_remove(&link->node);
    shm_link_close(&link->transport);
    free(link);
}

void link_unrefer(struct link *link)
{
    pthread_mutex_t *lock = &link->runtime->link_lock;

    pthread_mutex_lock(lock);
    if (--link->references == 0)
        link_free(link);
    pthread_mutex_unlock(lock);
}

static int cause_of_end(const struct link *link)
{
    if (link->shortage)
        return link->shortage;
    if (load_relaxed(&link->transport.broken))
        return -EPROTO;
    return link->is_silent ? -EHOSTDOWN : -ECONNRESET;
}

/* On the control thread, once all that the peer sent has been read. */
static void fail_channels(struct note *note)
{
    struct link *link = container_of(note, struct link, detach);
    struct peal_runtime *runtime = link->runtime;

    runtime_lock(runtime);
    list_for_each (node, &runtime->connections) {
        struct connection *connection = container_of(node, struct connection, node);
        if (connection->link == link)
            connection_fail(connection, cause_of_end(link));
    }
    runtime_unlock(runtime);
    link_unrefer(link);
}

/* These two run on the poller. */
static void attach(struct note *note)
{
    struct link *link = container_of(note, struct link, attach);

    shm_link_attach(link->source, &link->transport);
}

static void detach(struct note *note)
{
    struct link *link = container_of(note, struct link, detach);

    poller_drain_source(link->poller, link->source);
    shm_link_detach(link->source, &link->transport);
    note->run = fail_channels;
    mailbox_post(&link->runtime->control.mailbox, note);
}

static void end(struct link *link)
{
    struct peal_runtime *runtime = link->runtime;

    if (link->ended)
        return;
    /* The peer may have dialed, sent and left before we answered. What it sent is still to be delivered. */
    if (!link->accepted)
        gate_catch_up(&runtime->door);
    pthread_mutex_lock(&runtime->link_lock);
    link->ended = true;
    control_unwatch(&runtime->control, &link->dialed_watch);
    control_unwatch(&runtime->control, &link->accepted_watch);
    shm_link_hang_up(&link->transport);
    pthread_mutex_unlock(&runtime->link_lock);
    if (link->accepted)
        mailbox_post(&link->poller->mailbox, &link->detach);
    else
        fail_channels(&link->detach);
}

static void broke(struct note *note)
{
    end(container_of(note, struct link, transport.breakage));
}

static void dialed_hung_up(struct watch *watch)
{
    end(container_of(watch, struct link, dialed_watch));
}

static void accepted_hung_up(struct watch *watch)
{
    end(container_of(watch, struct link, accepted_watch));
}

/* One that has met a shortage is about to end, and would pass that on to channels which come after it. */
static struct link *find(const struct peal_runtime *runtime, const struct poller *poller,
                         const struct runtime_id *peer, uint32_t peer_poller)
{
    list_for_each (node, &runtime->links) {
        struct link *link = container_of(node, struct link, node);
        if (!link->ended && !link->shortage && link->poller == poller && link->peer_poller == peer_poller &&
            runtime_id_equal(&link->peer, peer))
            return link;
    }
    return NULL;
}

static void hand_to_poller(struct link *link)
{
    link->accepted = true;
    link->silent_ns = 0;
    mailbox_post(&link->poller->mailbox, &link->attach);
}

static int dial(struct link *link, int memfd)
{
    struct peal_runtime *runtime = link->runtime;
    const struct link_offer offer = {SHM_FORMAT,
                                     runtime->id,
                                     link->poller->index,
                                     link->peer_poller,
                                     runtime->set.may_sleep,
                                     (uint64_t)runtime->config.peer_timeout_ns};
    const int fd = door_dial(&link->peer);

    if (fd < 0)
        return fd;
    link->transport.dialed_fd = fd;

    const int result = door_offer(fd, &offer, memfd);
    if (result < 0)
        return result;
    link->dialed_watch.fd = fd;
    return control_watch(&runtime->control, &link->dialed_watch, EPOLLRDHUP);
}

/*
 * Makes a link with its outbound half. One that the peer has begun, on `their_fd`, is wanted even if that
 * peer has left. It is then not dialed: a peer that lives would take that for a new link, and dial back in
 * turn.
 */
static int make(struct peal_runtime *runtime, struct poller *poller, const struct link_offer *peer,
                int their_fd, struct link **made)
{
    const bool peer_began = their_fd >= 0;
    struct link *link = aligned_alloc(_Alignof(struct link), sizeof *link);

    if (!link)
        return refuse(ENOMEM, "no memory for a link to a peer");
    *link = (struct link){.runtime = runtime,
                          .poller = poller,
                          .peer = peer->from,
                          .peer_poller = peer->from_poller,
                          .references = 1,
                          .dialed_watch = {-1, dialed_hung_up},
                          .accepted_watch = {-1, accepted_hung_up},
                          .attach.run = attach,
                          .detach.run = detach};
    shm_link_init(&link->transport);
    link->transport.owner = &runtime->control.mailbox;
    link->transport.breakage.run = broke;
    list_append(&runtime->links, &link->node);
    runtime_lock(runtime);
    int result = poller_reserve(poller, &runtime->set.domains.all[DOMAIN_SHM], 0, &link->source);
    runtime_unlock(runtime);

    const int memfd =
        result < 0 ? result : shm_link_make_outbound(&link->transport, runtime->config.max_channels);
    result = MIN(memfd, 0);
    if (result == 0 && !peer_began && runtime_id_equal(&peer->from, &runtime->id) &&
        peer->from_poller == poller->index) {
        shm_link_loop_back(&link->transport);
        hand_to_poller(link);
    } else if (result == 0 && !(peer_began && socket_has_hung_up(their_fd))) {
        link->transport.peer_may_sleep = peer->may_sleep;
        result = dial(link, memfd);
        if (peer_began && (result == -ECONNREFUSED || result == -ECONNRESET))
            result = 0;
    }
    if (memfd >= 0)
        close(memfd);
    if (result < 0)
        link_free(link);
    else
        *made = link;
    return result;
}

int link_bind(struct connection *connection, const struct endpoint *peer)
{
    struct peal_runtime *runtime = connection->runtime;
    struct channel *channel = connection->channel;
    const struct link_offer far_end = {
        .from = peer->runtime, .from_poller = peer->shm.poller, .may_sleep = peer->shm.may_sleep};

    pthread_mutex_lock(&runtime->link_lock);
    struct link *link = find(runtime, channel->poller, &peer->runtime, peer->shm.poller);
    const int result = link ? 0 : make(runtime, channel->poller, &far_end, -1, &link);
    if (result == 0) {
        link->references++;
        link->has_prepared_channel |= !connection->has_address;
        shm_qp_bind(&channel->qp, &link->transport, peer->shm.address, peer->receive_size > 0);
        runtime_lock(runtime);
        connection->link = link;
        runtime_unlock(runtime);
    }
    pthread_mutex_unlock(&runtime->link_lock);
    return result;
}

/* Returns whether the link has taken the socket. */
static bool take_inbound(struct peal_runtime *runtime, const struct link_offer *offer, int memfd,
                         int socket_fd)
{
    struct poller *poller = &runtime->set.pollers[offer->to_poller];
    struct link *link = find(runtime, poller, &offer->from, offer->from_poller);

    if (link ? link->accepted : make(runtime, poller, offer, socket_fd, &link) < 0)
        return false;
    runtime_lock(runtime);
    heartbeat_keep_up_with(runtime, offer->peer_timeout_ns);
    runtime_unlock(runtime);
    link->accepted_watch.fd = socket_fd;

    int result = memfd < 0 ? memfd : control_watch(&runtime->control, &link->accepted_watch, EPOLLRDHUP);
    if (result == 0)
        result = shm_link_accept(&link->transport, memfd, socket_fd, poller->epoll_fd);
    if (result == 0) {
        hand_to_poller(link);
        return true;
    }
    if (error_is_shortage(-result))
        link->shortage = result;
    control_unwatch(&runtime->control, &link->accepted_watch);
    link->accepted_watch.fd = -1;
    /* The link then ends as it would had the peer died just now. */
    if (link->dialed_watch.fd >= 0)
        shutdown(link->dialed_watch.fd, SHUT_RDWR);
    else if (link->references == 1)
        link_free(link);
    return false;
}

void link_accept(struct peal_runtime *runtime, const struct link_offer *offer, int memfd, int socket_fd)
{
    pthread_mutex_lock(&runtime->link_lock);
    if (offer->format != SHM_FORMAT || offer->to_poller >= runtime->set.poller_count ||
        !take_inbound(runtime, offer, memfd, socket_fd))
        socket_close(socket_fd);
    pthread_mutex_unlock(&runtime->link_lock);
}

static struct link *find_silent(struct peal_runtime *runtime)
{
    struct link *silent = NULL;

    pthread_mutex_lock(&runtime->link_lock);
    list_for_each (node, &runtime->links)
        if (container_of(node, struct link, node)->is_silent && !container_of(node, struct link, node)->ended)
            silent = container_of(node, struct link, node);
    pthread_mutex_unlock(&runtime->link_lock);
    return silent;
}

/*
 * A peer cannot beat before its half of the link is here, and one that is making many links takes its time:
 * each is a megabyte to fault in. Until then its handshakes' own deadlines judge it. When one of those
 * succeeds, that half is at the door.
 */
static bool is_in_handshake(const struct link *link)
{
    return !link->accepted && link->references > 1 && !link->has_prepared_channel;
}

void links_beat(struct peal_runtime *runtime)
{
    pthread_mutex_lock(&runtime->link_lock);
    list_for_each (node, &runtime->links) {
        struct link *link = container_of(node, struct link, node);
        _Atomic uint32_t *own = &link->transport.out_area->beats;
        store_relaxed(own, load_relaxed(own) + 1);

        const uint32_t beats = link->accepted ? load_relaxed(&link->transport.in_area->beats) : 0;
        if (!link->ended)
            link->is_silent = silence_is_fatal(runtime, &link->silent_ns,
                                               beats != link->beats_heard || is_in_handshake(link));
        link->beats_heard = beats;
    }
    pthread_mutex_unlock(&runtime->link_lock);
    /* Ending one takes the lock, and may change the list. */
    for (struct link *link; (link = find_silent(runtime));)
        end(link);
}

void links_free_all(struct peal_runtime *runtime)
{
    list_for_each (node, &runtime->links)
        link_free(container_of(node, struct link, node));
}
