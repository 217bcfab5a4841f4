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
 * Each side reads first because a prepared channel's peer may have sent and closed before that channel's
 * handshake.
 */
#include "verbs/shm/link_table.h"

#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "verbs/base/error.h"
#include "verbs/net/socket.h"

enum {
    /* The bits of shm_area.retirement. Those from ONE_BIND up count binds. */
    PROPOSED = 1 << 0,
    AGREED = 1 << 1,
    RETIRED = 1 << 2,
    ONE_BIND = 1 << 3,
    /* Between a side's steps, and so the least time that an unused link waits for another channel. */
    RETIRE_STEP_NS = 100000000,
};

/* Under the table's lock, but for `transport`, which is the poller's, and for what is atomic or marked. */
struct link_entry {
    struct shm_link transport;
    struct list node;
    struct link_table *table;
    struct completion_source *source;
    struct peer peer; /* the control thread's, as are `is_silent` and `beats_heard` */
    uint32_t peer_poller;
    uid_t peer_user;     /* part of the link's key, so that no user can pose as the runtime of another */
    uint32_t references; /* one for each channel, and one until the link has ended and is detached */
    bool accepted;
    bool ended;
    bool is_silent;
    bool has_prepared_channel; /* whose handshake has no deadline of its own */
    int shortage;              /* why this side could not take the peer's half, or 0 */
    uint32_t beats_heard;
    struct watch dialed_watch;
    struct watch accepted_watch;
    struct mailbox_message attach;
    struct mailbox_message detach;
    struct mailbox_flags retire_step;
    _Atomic uint32_t seen_unused; /* the retirement word, at a moment when this side had no channel */
};

static void link_free(struct link_entry *link)
{
    list_remove(&link->node);
    shm_link_close(&link->transport);
    free(link);
}

static bool is_unused(const struct link_entry *link)
{
    return link->accepted && !link->ended && link->references == 1;
}

static void retire_if_unused(const struct link_entry *link)
{
    if (is_unused(link))
        mailbox_flags_send(&link->table->services->loop->mailbox, &link->table->changed, 1);
}

void link_release(struct link_entry *link)
{
    pthread_mutex_t *lock = &link->table->lock;

    pthread_mutex_lock(lock);
    if (--link->references == 0)
        link_free(link);
    else
        retire_if_unused(link);
    pthread_mutex_unlock(lock);
}

static int cause_of_end(const struct link_entry *link)
{
    if (link->shortage)
        return link->shortage;
    if (load_relaxed(&link->transport.broken))
        return -EPROTO;
    return link->is_silent ? -EHOSTDOWN : -ECONNRESET;
}

/* The channels of an accepted link are ended by its poller, which first reads all that the peer sent. */
static struct async_event end_of_link(const struct connection *connection, void *argument)
{
    const struct link_entry *link = argument;

    if (load_relaxed(&((const struct shm_qp *)connection->state)->link) != &link->transport)
        return (struct async_event){ASYNC_NONE, 0};
    return (struct async_event){link->accepted ? ASYNC_DOOMED : ASYNC_FAILED, cause_of_end(link)};
}

static void detached(struct mailbox_message *message)
{
    link_release(container_of(message, struct link_entry, detach));
}

/* attach() and detach() run on the poller. */
static void attach(struct mailbox_message *message)
{
    struct link_entry *link = container_of(message, struct link_entry, attach);

    shm_link_attach(link->source, &link->transport);
}

static void detach(struct mailbox_message *message)
{
    struct link_entry *link = container_of(message, struct link_entry, detach);

    link->source->drain(link->source);
    shm_link_detach(link->source, &link->transport);
    shm_link_fail_qps(link->source, &link->transport, cause_of_end(link));
    message->run = detached;
    mailbox_post(&link->table->services->loop->mailbox, message);
}

/* On the control thread. It may free the link. */
static void end(struct link_entry *link)
{
    struct link_table *table = link->table;

    if (link->ended)
        return;
    /* The peer may have dialed, sent and left before we answered. Its messages must still arrive. */
    if (!link->accepted)
        acceptor_catch_up(&table->listener.acceptor);
    pthread_mutex_lock(&table->lock);
    link->ended = true;
    store_relaxed(&link->transport.state, LINK_ENDED);
    list_remove(&link->peer.node);
    loop_unwatch(table->services->loop, &link->dialed_watch);
    loop_unwatch(table->services->loop, &link->accepted_watch);
    shm_link_hang_up(&link->transport);
    pthread_mutex_unlock(&table->lock);
    if (link->accepted)
        mailbox_post(link->source->mailbox, &link->detach);
    table->services->tell_each(link->source->domain, end_of_link, link);
    if (!link->accepted)
        link_release(link);
}

static void broke(struct mailbox_message *message)
{
    end(container_of(message, struct link_entry, transport.breakage));
}

static void dialed_hung_up(struct watch *watch)
{
    end(container_of(watch, struct link_entry, dialed_watch));
}

static void accepted_hung_up(struct watch *watch)
{
    end(container_of(watch, struct link_entry, accepted_watch));
}

/* Positive on the side that leads, negative on the other, and 0 on a poller's link to itself. */
static int compare_sides(const struct link_entry *link)
{
    const int order = memcmp(&link->table->services->id, &link->peer.id, sizeof link->peer.id);

    return order ? order
                 : (link->source->poller_index > link->peer_poller) -
                       (link->source->poller_index < link->peer_poller);
}

/* The word in the leader's area. The link must be accepted. */
static _Atomic uint32_t *retirement(const struct link_entry *link)
{
    return &(compare_sides(link) > 0 ? link->transport.out_area : link->transport.in_area)->retirement;
}

static bool is_retired(const struct link_entry *link)
{
    return link->accepted && atomic_load(retirement(link)) & RETIRED;
}

/* Returns the step that this side may take next, or 0 if it is the peer's turn. */
static uint32_t next_step(const struct link_entry *link, uint32_t word)
{
    if ((word & (PROPOSED | AGREED)) == PROPOSED)
        return compare_sides(link) <= 0 ? AGREED : 0;
    return compare_sides(link) < 0 ? 0 : word & AGREED ? RETIRED : PROPOSED;
}

/* On the poller. The exchange fails if either side has bound a channel since the word was seen. */
static void take_retire_step(struct mailbox_message *message)
{
    struct link_entry *link = container_of(message, struct link_entry, retire_step.message);

    mailbox_flags_read(&link->retire_step);

    uint32_t word = atomic_load(&link->seen_unused);
    link->source->drain(link->source);
    if (link->transport.goodbye_count == 0)
        atomic_compare_exchange_strong(retirement(link), &word, word | next_step(link, word));
}

/* Afterwards the link is either retired already, or safe until this side has no channel on it. */
static void cancel_retirement(const struct link_entry *link)
{
    if (!link->accepted)
        return;
    atomic_fetch_add(retirement(link), ONE_BIND);
    atomic_fetch_and(retirement(link), ~(uint32_t)(PROPOSED | AGREED));
}

/* Ending a link takes the lock and may change the list, so each search starts afresh. */
static void end_retired(struct link_table *table)
{
    for (;;) {
        struct link_entry *due = NULL;

        pthread_mutex_lock(&table->lock);
        list_for_each_of (struct link_entry, link, &table->links, node)
            if (!due && !link->ended && is_retired(link))
                due = link;
        pthread_mutex_unlock(&table->lock);
        if (!due)
            return;
        end(due);
    }
}

/* On the control thread, for as long as any link is unused on this side. */
static void retire_unused(struct timer *timer)
{
    struct link_table *table = container_of(timer, struct link_table, retire_timer);

    end_retired(table);
    pthread_mutex_lock(&table->lock);
    list_for_each_of (struct link_entry, link, &table->links, node) {
        if (!is_unused(link))
            continue;

        const uint32_t word = atomic_load(retirement(link));
        if (next_step(link, word)) {
            atomic_store(&link->seen_unused, word);
            mailbox_flags_send(link->source->mailbox, &link->retire_step, 1);
        }
        if (!timer->expire)
            timer_start(table->services->loop, timer, RETIRE_STEP_NS, retire_unused);
    }
    pthread_mutex_unlock(&table->lock);
}

/*
 * A peer cannot beat before its half of the link is here, and one that is making many links takes its time:
 * each is a megabyte to fault in. Until then the handshakes' own deadlines judge the peer. By the time a
 * handshake succeeds, the peer's half is waiting at the shm socket.
 */
static bool has_beaten(struct peer *peer)
{
    struct link_entry *link = container_of(peer, struct link_entry, peer);

    /*
     * Only this thread accepts a link that is watched, so a round of beats does not wait for each new link.
     */
    if (link->accepted) {
        const uint32_t before = link->beats_heard;
        link->beats_heard = load_relaxed(&link->transport.in_area->beats);
        return link->beats_heard != before;
    }
    pthread_mutex_lock(&link->table->lock);
    const bool is_in_handshake = link->references > 1 && !link->has_prepared_channel;
    pthread_mutex_unlock(&link->table->lock);
    return is_in_handshake;
}

static void beat(struct peer *peer)
{
    _Atomic uint32_t *beats = &container_of(peer, struct link_entry, peer)->transport.out_area->beats;

    store_relaxed(beats, load_relaxed(beats) + 1);
}

static void give_up(struct peer *peer)
{
    struct link_entry *link = container_of(peer, struct link_entry, peer);

    link->is_silent = true;
    end(link);
}

/* On the control thread, under the table's lock. */
static void start_heartbeats(struct link_entry *link)
{
    if (!link->ended && list_is_empty(&link->peer.node))
        link->table->services->watch_peer(link->source->domain, &link->peer);
}

/* On the control thread. */
static void take_changes(struct mailbox_message *message)
{
    struct link_table *table = container_of(message, struct link_table, changed.message);
    bool has_unused = false;

    mailbox_flags_read(&table->changed);
    pthread_mutex_lock(&table->lock);
    list_for_each_of (struct link_entry, link, &table->links, node) {
        start_heartbeats(link);
        has_unused |= is_unused(link);
    }
    pthread_mutex_unlock(&table->lock);
    if (has_unused && !table->retire_timer.expire)
        timer_start(table->services->loop, &table->retire_timer, RETIRE_STEP_NS, retire_unused);
}

/* Skips a link that has met a shortage: it is about to end, and would take new channels with it. */
static struct link_entry *find(const struct link_table *table, const struct completion_source *source,
                               const struct link_offer *peer)
{
    list_for_each_of (struct link_entry, link, &table->links, node)
        if (!link->ended && !link->shortage && link->source == source &&
            link->peer_poller == peer->from_poller && runtime_id_equal(&link->peer.id, &peer->from) &&
            link->peer_user == peer->user && !is_retired(link))
            return link;
    return NULL;
}

static void hand_to_poller(struct link_entry *link)
{
    link->accepted = true;
    link->peer.silent_ns = 0;
    mailbox_post(link->source->mailbox, &link->attach);
    /* WHOLE: mail that is sent by one who has seen this comes after the attach. Pairs with move.c. */
    store_release(&link->transport.state, LINK_WHOLE);
}

static int dial(struct link_entry *link, int memfd)
{
    struct link_table *table = link->table;
    const struct link_offer offer = {SHM_FORMAT,
                                     table->services->id,
                                     link->source->poller_index,
                                     link->peer_poller,
                                     table->services->may_sleep,
                                     .peer_timeout_ns = (uint64_t)table->services->peer_timeout_ns};
    const int fd = shm_listener_dial(&link->peer.id, link->peer_user);

    if (fd < 0)
        return fd;
    link->transport.dialed_fd = fd;

    const int result = shm_listener_offer(fd, table->services->secret, &offer, memfd);
    if (result < 0)
        return result;
    link->dialed_watch.fd = fd;
    return loop_watch(table->services->loop, &link->dialed_watch, EPOLLRDHUP);
}

/*
 * Makes a link with its outbound half. A link that the peer has begun, on `their_fd`, is wanted even if the
 * peer has hung up since. The peer is then not dialed: if it lives, it would take that for a new link, and
 * dial back in turn.
 */
static int make(struct link_table *table, struct completion_source *source, const struct link_offer *peer,
                int their_fd, struct link_entry **made)
{
    const bool peer_began = their_fd >= 0;
    struct link_entry *link = aligned_alloc(_Alignof(struct link_entry), sizeof *link);

    if (!link)
        return refuse(ENOMEM, "no memory for a link to a peer");
    *link =
        (struct link_entry){.table = table,
                            .source = source,
                            .peer = {has_beaten, beat, give_up, peer->from, .poller = source->poller_index},
                            .peer_poller = peer->from_poller,
                            .peer_user = peer->user,
                            .references = 1,
                            .dialed_watch = {-1, dialed_hung_up},
                            .accepted_watch = {-1, accepted_hung_up},
                            .attach.run = attach,
                            .detach.run = detach,
                            .retire_step.message.run = take_retire_step};
    list_init(&link->peer.node);
    shm_link_init(&link->transport);
    link->transport.owner = &table->services->loop->mailbox;
    link->transport.breakage.run = broke;
    list_append(&table->links, &link->node);

    const int memfd = shm_link_make_outbound(&link->transport, table->services->max_channels);
    int result = MIN(memfd, 0);
    if (result == 0 && !peer_began && runtime_id_equal(&peer->from, &table->services->id) &&
        peer->from_poller == source->poller_index) {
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
    if (result < 0) {
        link_free(link);
        return result;
    }
    mailbox_flags_send(&table->services->loop->mailbox, &table->changed, 1);
    *made = link;
    return 0;
}

/* Under the lock. */
static int hold(struct link_table *table, struct completion_source *source, const struct link_offer *far_end,
                struct link_entry **held)
{
    struct link_entry *link = find(table, source, far_end);

    if (link)
        cancel_retirement(link);

    const int result = link && !is_retired(link) ? 0 : make(table, source, far_end, -1, &link);
    if (result == 0) {
        link->references++;
        *held = link;
    }
    return result;
}

struct shm_link *link_hold_beside(const struct link_entry *other, struct completion_source *source,
                                  uint32_t peer_poller, struct link_entry **held)
{
    const bool is_own = runtime_id_equal(&other->peer.id, &other->table->services->id);
    const struct link_offer far_end = {.from = other->peer.id,
                                       .from_poller = peer_poller,
                                       .may_sleep = is_own ? other->table->services->may_sleep
                                                           : other->transport.peer_may_sleep,
                                       .user = other->peer_user};

    *held = NULL;
    pthread_mutex_lock(&other->table->lock);
    const int result = hold(other->table, source, &far_end, held);
    pthread_mutex_unlock(&other->table->lock);
    return result < 0 ? NULL : &(*held)->transport;
}

int link_bind(struct connection *connection, const struct connection_ends *ends, struct link_entry **bound)
{
    struct link_table *table = link_table_of(connection->source->domain);
    const struct endpoint *peer = ends->peer;
    const struct link_offer far_end = {.from = peer->runtime,
                                       .from_poller = peer->shm.poller,
                                       .may_sleep = peer->shm.may_sleep,
                                       .user = connection->peer_user};

    pthread_mutex_lock(&table->lock);
    const int result = hold(table, connection->source, &far_end, bound);
    if (result == 0) {
        (*bound)->has_prepared_channel |= connection->is_prepared;
        shm_qp_bind(connection, &(*bound)->transport, peer->address, peer->receive_size > 0);
    }
    pthread_mutex_unlock(&table->lock);
    return result;
}

/* Returns whether the link has taken the socket. */
static bool take_inbound(struct link_table *table, const struct link_offer *offer, int memfd, int socket_fd)
{
    const struct domain *domain = table->listener.domain;
    struct completion_source *source = NULL;

    if (table->services->find_source(domain, offer->to_poller, &source) < 0)
        return false;

    struct link_entry *link = find(table, source, offer);
    if (link ? link->accepted : make(table, source, offer, socket_fd, &link) < 0)
        return false;
    table->services->keep_up_with(domain, offer->peer_timeout_ns);
    link->accepted_watch.fd = socket_fd;

    int result = memfd < 0 ? memfd : loop_watch(table->services->loop, &link->accepted_watch, EPOLLRDHUP);
    if (result == 0)
        result = shm_link_accept(&link->transport, memfd, socket_fd, shm_source_of(source)->epoll_fd);
    if (result == 0) {
        /* The peer awaits beats from now on, and take_changes() may be far back in the mailbox. */
        start_heartbeats(link);
        hand_to_poller(link);
        retire_if_unused(link);
        return true;
    }
    if (error_is_shortage(-result))
        link->shortage = result;
    loop_unwatch(table->services->loop, &link->accepted_watch);
    link->accepted_watch.fd = -1;
    /* The link then ends as if the peer had died just now. */
    if (link->dialed_watch.fd >= 0)
        shutdown(link->dialed_watch.fd, SHUT_RDWR);
    else if (link->references == 1)
        link_free(link);
    return false;
}

static void take_offer(struct shm_listener *listener, const struct link_offer *offer, int memfd,
                       int socket_fd)
{
    struct link_table *table = container_of(listener, struct link_table, listener);

    pthread_mutex_lock(&table->lock);
    if (offer->format != SHM_FORMAT || !take_inbound(table, offer, memfd, socket_fd))
        socket_close(socket_fd);
    pthread_mutex_unlock(&table->lock);
}

int link_table_open(struct domain *domain)
{
    if (*domain->interface)
        return refuse(EINVAL, "the shm provider uses no device, yet %s is named", domain->interface);
    struct link_table *table = malloc(sizeof *table);

    if (!table)
        return refuse(ENOMEM, "no memory for the shm provider's state");
    *table = (struct link_table){.listener = {domain, .take_offer = take_offer},
                                 .services = domain->services,
                                 .changed.message.run = take_changes};
    pthread_mutex_init(&table->lock, NULL);
    list_init(&table->links);
    domain->state = table;
    return shm_listener_open(&table->listener);
}

void link_table_close(struct domain *domain)
{
    struct link_table *table = link_table_of(domain);

    acceptor_close(&table->listener.acceptor);
    timer_cancel(&table->retire_timer);
    list_for_each_of (struct link_entry, link, &table->links, node)
        link_free(link);
    pthread_mutex_destroy(&table->lock);
    free(table);
}
