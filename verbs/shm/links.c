/*
 * Pairs up the two halves of each shm link, fails its channels when the peer goes, and retires it if unused.
 *
 * Both ends of a channel must be on one link, so the two sides retire a link together, in one shared word.
 * The side whose area holds the word leads. A side takes a step only while it has no channel on the link:
 *
 *     leader   PROPOSED
 *     other    AGREED     after reading all that the leader's channels wrote
 *     leader   RETIRED    after reading all that the other's channels wrote
 *
 * Binding a channel undoes the first two steps. RETIRED is final: both sides then put channels on a new link.
 * The reading is for a prepared channel, whose peer may have sent and closed before its own handshake.
 */
#include "verbs/shm/links.h"

#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "runtime/control/channel_control.h"
#include "verbs/base/error.h"
#include "verbs/net/socket.h"
#include "verbs/shm/listener.h"

enum {
    /* The bits of shm_area.retirement. Those from ONE_BIND up count binds. */
    PROPOSED = 1 << 0,
    AGREED = 1 << 1,
    RETIRED = 1 << 2,
    ONE_BIND = 1 << 3,
    /* Between a side's steps, and so the least that an unused link waits for another channel. */
    RETIRE_STEP_NS = 100000000,
};

/* Under the runtime's link lock, but for the transport and what is atomic. */
struct link {
    struct shm_link transport;
    struct list node;
    struct peal_runtime *runtime;
    struct poller *poller;
    struct completion_source *source;
    struct runtime_id peer;
    uint32_t peer_poller;
    uid_t peer_user;     /* part of its name, so that no user can pose as the runtime of another */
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
    struct mailbox_message attach;
    struct mailbox_message detach;
    struct mailbox_flags retire_step;
    _Atomic uint32_t seen_unused; /* the retirement word, at a moment when this side had no channel */
};

static void link_free(struct link *link)
{
    list_remove(&link->node);
    shm_link_close(&link->transport);
    free(link);
}

static bool is_unused(const struct link *link)
{
    return link->accepted && !link->ended && link->references == 1;
}

static void retire_if_unused(const struct link *link)
{
    if (is_unused(link))
        mailbox_flags_send(&link->runtime->loop.mailbox, &link->runtime->link_unused, 1);
}

void link_unrefer(struct link *link)
{
    pthread_mutex_t *lock = &link->runtime->link_lock;

    pthread_mutex_lock(lock);
    if (--link->references == 0)
        link_free(link);
    else
        retire_if_unused(link);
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

/* Those of an accepted link are ended by its poller, which first reads all that the peer sent. */
static void close_channels(const struct link *link)
{
    struct peal_runtime *runtime = link->runtime;

    runtime_lock(runtime);
    list_for_each (node, &runtime->channels) {
        struct channel_control *control = container_of(node, struct channel_control, node);
        if (control->link == link && link->accepted)
            channel_control_refuse_operations(control);
        else if (control->link == link)
            channel_control_fail(control, cause_of_end(link));
    }
    runtime_unlock(runtime);
}

static void detached(struct mailbox_message *message)
{
    link_unrefer(container_of(message, struct link, detach));
}

/* These two run on the poller. */
static void attach(struct mailbox_message *message)
{
    struct link *link = container_of(message, struct link, attach);

    shm_link_attach(link->source, &link->transport);
}

static void detach(struct mailbox_message *message)
{
    struct link *link = container_of(message, struct link, detach);

    poller_drain_source(link->poller, link->source);
    shm_link_detach(link->source, &link->transport);
    shm_link_fail_qps(link->source, &link->transport, cause_of_end(link));
    message->run = detached;
    mailbox_post(&link->runtime->loop.mailbox, message);
}

static void end(struct link *link)
{
    struct peal_runtime *runtime = link->runtime;

    if (link->ended)
        return;
    /* The peer may have dialed, sent and left before we answered. What it sent is still to be delivered. */
    if (!link->accepted)
        acceptor_catch_up(&runtime->shm_listener);
    pthread_mutex_lock(&runtime->link_lock);
    link->ended = true;
    loop_unwatch(&runtime->loop, &link->dialed_watch);
    loop_unwatch(&runtime->loop, &link->accepted_watch);
    shm_link_hang_up(&link->transport);
    pthread_mutex_unlock(&runtime->link_lock);
    if (link->accepted)
        mailbox_post(&link->poller->mailbox, &link->detach);
    close_channels(link);
    if (!link->accepted)
        link_unrefer(link);
}

static void broke(struct mailbox_message *message)
{
    end(container_of(message, struct link, transport.breakage));
}

static void dialed_hung_up(struct watch *watch)
{
    end(container_of(watch, struct link, dialed_watch));
}

static void accepted_hung_up(struct watch *watch)
{
    end(container_of(watch, struct link, accepted_watch));
}

/* Positive on the side that leads, negative on the other, and 0 on a poller's link to itself. */
static int seniority(const struct link *link)
{
    const int order = memcmp(&link->runtime->id, &link->peer, sizeof link->peer);

    return order ? order
                 : (link->poller->index > link->peer_poller) - (link->poller->index < link->peer_poller);
}

/* Of an accepted link. */
static _Atomic uint32_t *retirement(const struct link *link)
{
    return &(seniority(link) > 0 ? link->transport.out_area : link->transport.in_area)->retirement;
}

static bool is_retired(const struct link *link)
{
    return link->accepted && atomic_load(retirement(link)) & RETIRED;
}

/* Returns the step that this side may take next, or 0 if it is the peer's turn. */
static uint32_t next_step(const struct link *link, uint32_t word)
{
    if ((word & (PROPOSED | AGREED)) == PROPOSED)
        return seniority(link) <= 0 ? AGREED : 0;
    return seniority(link) < 0 ? 0 : word & AGREED ? RETIRED : PROPOSED;
}

/* On the poller. The exchange fails if either side has bound a channel since the word was seen. */
static void take_retire_step(struct mailbox_message *message)
{
    struct link *link = container_of(message, struct link, retire_step.message);

    mailbox_flags_read(&link->retire_step);

    uint32_t word = atomic_load(&link->seen_unused);
    poller_drain_source(link->poller, link->source);
    if (link->transport.farewell_count == 0)
        atomic_compare_exchange_strong(retirement(link), &word, word | next_step(link, word));
}

/* Afterwards the link is either retired already, or safe until this side has no channel on it. */
static void cancel_retirement(const struct link *link)
{
    if (!link->accepted)
        return;
    atomic_fetch_add(retirement(link), ONE_BIND);
    atomic_fetch_and(retirement(link), ~(uint32_t)(PROPOSED | AGREED));
}

/* Ending a link takes the lock and may change the list, so each search starts afresh. */
static void end_each(struct peal_runtime *runtime, bool (*is_due)(const struct link *link))
{
    for (;;) {
        struct link *due = NULL;

        pthread_mutex_lock(&runtime->link_lock);
        list_for_each (node, &runtime->links) {
            struct link *link = container_of(node, struct link, node);
            if (!due && !link->ended && is_due(link))
                due = link;
        }
        pthread_mutex_unlock(&runtime->link_lock);
        if (!due)
            return;
        end(due);
    }
}

/* On the control thread, for as long as any link is unused on this side. */
static void retire_unused(struct timer *timer)
{
    struct peal_runtime *runtime = container_of(timer, struct peal_runtime, retire_timer);

    end_each(runtime, is_retired);
    pthread_mutex_lock(&runtime->link_lock);
    list_for_each (node, &runtime->links) {
        struct link *link = container_of(node, struct link, node);
        if (!is_unused(link))
            continue;

        const uint32_t word = atomic_load(retirement(link));
        if (next_step(link, word)) {
            atomic_store(&link->seen_unused, word);
            mailbox_flags_send(&link->poller->mailbox, &link->retire_step, 1);
        }
        if (!timer->expire)
            timer_start(&runtime->loop, timer, RETIRE_STEP_NS, retire_unused);
    }
    pthread_mutex_unlock(&runtime->link_lock);
}

static void start_retiring(struct mailbox_message *message)
{
    struct peal_runtime *runtime = container_of(message, struct peal_runtime, link_unused.message);

    mailbox_flags_read(&runtime->link_unused);
    if (!runtime->retire_timer.expire)
        timer_start(&runtime->loop, &runtime->retire_timer, RETIRE_STEP_NS, retire_unused);
}

void links_init(struct peal_runtime *runtime)
{
    list_init(&runtime->links);
    runtime->link_unused.message.run = start_retiring;
}

/* One that has met a shortage is about to end, and would pass that on to channels which come after it. */
static struct link *find(const struct peal_runtime *runtime, const struct poller *poller,
                         const struct link_offer *peer)
{
    list_for_each (node, &runtime->links) {
        struct link *link = container_of(node, struct link, node);
        if (!link->ended && !link->shortage && link->poller == poller &&
            link->peer_poller == peer->from_poller && runtime_id_equal(&link->peer, &peer->from) &&
            link->peer_user == peer->user && !is_retired(link))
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
                                     .peer_timeout_ns = (uint64_t)runtime->config.peer_timeout_ns};
    const int fd = shm_listener_dial(&link->peer, link->peer_user);

    if (fd < 0)
        return fd;
    link->transport.dialed_fd = fd;

    const int result = shm_listener_offer(fd, runtime->secret, &offer, memfd);
    if (result < 0)
        return result;
    link->dialed_watch.fd = fd;
    return loop_watch(&runtime->loop, &link->dialed_watch, EPOLLRDHUP);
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
                          .peer_user = peer->user,
                          .references = 1,
                          .dialed_watch = {-1, dialed_hung_up},
                          .accepted_watch = {-1, accepted_hung_up},
                          .attach.run = attach,
                          .detach.run = detach,
                          .retire_step.message.run = take_retire_step};
    shm_link_init(&link->transport);
    link->transport.owner = &runtime->loop.mailbox;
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

int link_bind(struct channel_control *control, const struct endpoint *peer)
{
    struct peal_runtime *runtime = control->runtime;
    struct channel *channel = control->channel;
    const struct link_offer far_end = {.from = peer->runtime,
                                       .from_poller = peer->shm.poller,
                                       .may_sleep = peer->shm.may_sleep,
                                       .user = control->peer_user};

    pthread_mutex_lock(&runtime->link_lock);
    struct link *link = find(runtime, channel->poller, &far_end);
    if (link)
        cancel_retirement(link);
    const int result = link && !is_retired(link) ? 0 : make(runtime, channel->poller, &far_end, -1, &link);
    if (result == 0) {
        link->references++;
        link->has_prepared_channel |= !control->has_address;
        shm_qp_bind(&channel->connection, &link->transport, peer->shm.address, peer->receive_size > 0);
        runtime_lock(runtime);
        control->link = link;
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
    struct link *link = find(runtime, poller, offer);

    if (link ? link->accepted : make(runtime, poller, offer, socket_fd, &link) < 0)
        return false;
    runtime_lock(runtime);
    heartbeat_keep_up_with(runtime, offer->peer_timeout_ns);
    runtime_unlock(runtime);
    link->accepted_watch.fd = socket_fd;

    int result = memfd < 0 ? memfd : loop_watch(&runtime->loop, &link->accepted_watch, EPOLLRDHUP);
    if (result == 0)
        result = shm_link_accept(&link->transport, memfd, socket_fd, poller->epoll_fd);
    if (result == 0) {
        hand_to_poller(link);
        retire_if_unused(link);
        return true;
    }
    if (error_is_shortage(-result))
        link->shortage = result;
    loop_unwatch(&runtime->loop, &link->accepted_watch);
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

static bool is_silent(const struct link *link)
{
    return link->is_silent;
}

/*
 * A peer cannot beat before its half of the link is here, and one that is making many links takes its time:
 * each is a megabyte to fault in. Until then its handshakes' own deadlines judge it. When one of those
 * succeeds, that half is at the shm listener.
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
        if (!heartbeat_is_stuck(runtime, link->poller))
            store_relaxed(own, load_relaxed(own) + 1);

        const uint32_t beats = link->accepted ? load_relaxed(&link->transport.in_area->beats) : 0;
        if (!link->ended)
            link->is_silent = silence_is_fatal(runtime, &link->silent_ns,
                                               beats != link->beats_heard || is_in_handshake(link));
        link->beats_heard = beats;
    }
    pthread_mutex_unlock(&runtime->link_lock);
    end_each(runtime, is_silent);
}

void links_free_all(struct peal_runtime *runtime)
{
    list_for_each (node, &runtime->links)
        link_free(container_of(node, struct link, node));
}
