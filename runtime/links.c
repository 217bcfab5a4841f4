/* Pairs up the two halves of each shm link, and fails its channels when the peer goes. */
#include "runtime/links.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "runtime/connection.h"
#include "runtime/door.h"
#include "runtime/socket.h"
#include "verbs/error.h"

/* Under the runtime's lock, but for the transport. */
struct link {
    struct shm_link transport;
    struct list node;
    struct peal_runtime *runtime;
    struct poller *poller;
    struct engine *engine;
    struct runtime_id peer;
    uint32_t peer_poller;
    uint32_t references; /* its channels, and one more until it has ended and the poller has let go */
    bool accepted;
    bool ended;
    struct watch dialed_watch;
    struct watch accepted_watch;
    struct note attach;
    struct note detach;
};

struct shm_link *link_transport(struct link *link)
{
    return &link->transport;
}

static void link_free(struct link *link)
{
    list_remove(&link->node);
    shm_link_close(&link->transport);
    free(link);
}

void link_unrefer(struct link *link)
{
    if (--link->references == 0)
        link_free(link);
}

/* These two run on the poller. */
static void attach(struct note *note)
{
    struct link *link = container_of(note, struct link, attach);

    shm_link_attach(link->engine, &link->transport);
}

static void detached(struct note *note);

static void detach(struct note *note)
{
    struct link *link = container_of(note, struct link, detach);

    shm_link_detach(link->engine, &link->transport);
    note->run = detached;
    mailbox_post(&link->runtime->control.mailbox, note);
}

static void detached(struct note *note)
{
    struct link *link = container_of(note, struct link, detach);
    struct peal_runtime *runtime = link->runtime;

    runtime_lock(runtime);
    link_unrefer(link);
    runtime_unlock(runtime);
}

static void end(struct link *link)
{
    struct peal_runtime *runtime = link->runtime;

    /* The peer may have dialed, sent and left before we answered. What it sent is still to be delivered. */
    gate_catch_up(&runtime->door);

    runtime_lock(runtime);
    link->ended = true;
    control_unwatch(&runtime->control, &link->dialed_watch);
    control_unwatch(&runtime->control, &link->accepted_watch);
    list_for_each (node, &runtime->connections) {
        struct connection *connection = container_of(node, struct connection, node);
        if (connection->link == link)
            connection_fail(connection, load_relaxed(&link->transport.broken) ? -EPROTO : -ECONNRESET);
    }
    /* This follows those orders, each of which first reads the link to its end. */
    if (link->accepted)
        mailbox_post(&link->poller->mailbox, &link->detach);
    else
        link_unrefer(link);
    runtime_unlock(runtime);
}

static void dialed_hung_up(struct watch *watch)
{
    end(container_of(watch, struct link, dialed_watch));
}

static void accepted_hung_up(struct watch *watch)
{
    end(container_of(watch, struct link, accepted_watch));
}

static int find_or_make(struct peal_runtime *runtime, struct poller *poller, const struct runtime_id *peer,
                        uint32_t peer_poller, struct link **found)
{
    struct engine *engine;

    list_for_each (node, &runtime->links) {
        struct link *link = *found = container_of(node, struct link, node);
        if (!link->ended && link->poller == poller && link->peer_poller == peer_poller &&
            runtime_id_equal(&link->peer, peer))
            return 0;
    }

    const int result = poller_reserve(poller, &runtime->crew.domains.all[DOMAIN_SHM], 0, &engine);
    if (result < 0)
        return result;
    struct link *link = *found = aligned_alloc(_Alignof(struct link), sizeof *link);
    if (!link)
        return refuse(ENOMEM, "no memory for a link to a peer");
    *link = (struct link){.runtime = runtime,
                          .poller = poller,
                          .engine = engine,
                          .peer = *peer,
                          .peer_poller = peer_poller,
                          .references = 1,
                          .dialed_watch = {-1, dialed_hung_up},
                          .accepted_watch = {-1, accepted_hung_up},
                          .attach.run = attach,
                          .detach.run = detach};
    shm_link_init(&link->transport);
    list_append(&runtime->links, &link->node);
    return 0;
}

static void hand_to_poller(struct link *link)
{
    link->accepted = true;
    mailbox_post(&link->poller->mailbox, &link->attach);
}

static int loop_back(struct link *link)
{
    const int memfd = shm_link_make_outbound(&link->transport);

    if (memfd < 0)
        return memfd;
    close(memfd);
    shm_link_dialed(&link->transport, -1, false);
    shm_link_loop_back(&link->transport);
    hand_to_poller(link);
    return 0;
}

static int dial(struct link *link, bool peer_may_sleep)
{
    struct peal_runtime *runtime = link->runtime;
    const struct link_offer offer = {SHM_FORMAT, runtime->id, link->poller->index, link->peer_poller};
    const int fd = door_dial(&link->peer);

    if (fd < 0)
        return fd;

    const int memfd = shm_link_make_outbound(&link->transport);
    link->dialed_watch.fd = fd;
    const int result = memfd < 0 ? memfd : control_watch(&runtime->control, &link->dialed_watch, EPOLLRDHUP);
    if (result < 0) {
        link->dialed_watch.fd = -1;
        socket_close(fd);
    } else {
        shm_link_dialed(&link->transport, fd, peer_may_sleep);
        /* If the offer cannot go, the link ends as it would had the peer died just now. */
        if (door_offer(fd, &offer, memfd) < 0)
            shutdown(fd, SHUT_RDWR);
    }
    if (memfd >= 0)
        close(memfd);
    return result;
}

static bool is_unused(const struct link *link)
{
    return !link->accepted && link->dialed_watch.fd < 0;
}

int link_refer(struct peal_runtime *runtime, struct poller *poller, const struct endpoint *peer,
               struct link **referred)
{
    struct link *link = NULL;
    int result = find_or_make(runtime, poller, &peer->runtime, peer->shm.poller, &link);

    if (result < 0)
        return result;
    if (!load_relaxed(&link->transport.dialed)) {
        const bool is_self =
            runtime_id_equal(&peer->runtime, &runtime->id) && peer->shm.poller == poller->index;
        result = is_self ? loop_back(link) : dial(link, peer->shm.may_sleep);
    }
    if (result == 0) {
        link->references++;
        *referred = link;
    } else if (is_unused(link)) {
        link_free(link);
    }
    return result;
}

void link_accept(struct peal_runtime *runtime, const struct link_offer *offer, int memfd, int socket_fd)
{
    struct link *link = NULL;

    runtime_lock(runtime);
    if (offer->format != SHM_FORMAT || offer->to_poller >= runtime->crew.poller_count ||
        find_or_make(runtime, &runtime->crew.pollers[offer->to_poller], &offer->from, offer->from_poller,
                     &link) < 0 ||
        link->accepted) {
        socket_close(socket_fd);
    } else {
        link->accepted_watch.fd = socket_fd;
        if (control_watch(&runtime->control, &link->accepted_watch, EPOLLRDHUP) == 0 &&
            shm_link_accept(&link->transport, memfd, socket_fd, link->poller->epoll_fd) == 0) {
            hand_to_poller(link);
        } else {
            control_unwatch(&runtime->control, &link->accepted_watch);
            link->accepted_watch.fd = -1;
            socket_close(socket_fd);
            if (is_unused(link))
                link_free(link);
        }
    }
    runtime_unlock(runtime);
}

void links_free_all(struct peal_runtime *runtime)
{
    list_for_each (node, &runtime->links)
        link_free(container_of(node, struct link, node));
}
