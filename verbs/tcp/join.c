/*
 * Puts both ends of a channel on one link, over a socket of their own. Runs on the control thread, but where
 * marked. That socket is the handshake's; or for prepared channels, one that the greater end dials.
 *
 *     dialer     JOIN     the other end's ticket, a new key, and the proof of a link that the pollers have
 *     acceptor   JOINED   its own proof of that link; or none, and the socket becomes a link with the new key
 *
 * With a secret, both are sealed. An end is bound to a link before it lets the other end send there.
 */
#include "verbs/tcp/join.h"

#include <stdlib.h>
#include <sys/epoll.h>

#include "verbs/base/error.h"

enum {
    DIALS_PER_PEER = 16, /* at a time, so that many prepared channels do not flood the peer's listener */
};

enum role {
    ROLE_DIALER,
    ROLE_ACCEPTOR, /* on a handshake's socket */
    ROLE_WAITER,   /* for the dial of a prepared channel's peer, which comes to the listener */
};

struct join {
    struct list node;
    struct mailbox_message message;
    struct timer deadline;
    int64_t timeout_ns;
    enum role role;
    struct completion_source *source;
    struct tcp_end peer;
    struct tcp_place place; /* of a prepared channel's peer */
    struct tcp_request request;
    struct taken_socket *taken; /* NULL for a prepared channel, and once the handshake has ended */
    struct watch watch;
    struct session session;
    struct frame_reader *reader; /* NULL until the join has begun */
    bool has_asked;
    bool is_private; /* its socket is to be a link of its own */
    struct tcp_link *offered;
    struct tcp_binding *tentative;
    struct tcp_binding *final;
};

static struct tcp_domain *domain_of(const struct join *join)
{
    return join->source->domain->state;
}

static struct event_loop *loop_of(const struct join *join)
{
    return join->source->domain->services->loop;
}

static void join_free(struct join *join)
{
    list_remove(&join->node);
    timer_cancel(&join->deadline);
    loop_unwatch(loop_of(join), &join->watch);
    socket_close(join->watch.fd);
    if (join->offered)
        tcp_link_release(join->offered);
    free(join->tentative);
    free(join->final);
    free(join->reader);
    free(join);
}

/* The error text of a failure is set. */
static void conclude(struct join *join, int result)
{
    struct taken_socket *taken = join->taken;
    const struct tcp_end peer = join->peer;
    struct tcp_binding *failure = result < 0 ? join->final : NULL;
    struct tcp_link *offered = join->offered;

    join->final = failure ? NULL : join->final;
    join->offered = NULL;
    /* First, so that a peer which reads the request late sees that it was given up. */
    join_free(join);
    if (failure)
        tcp_binding_send(failure, offered, &peer.channel, (struct tcp_verdict){.cause = result});
    if (offered)
        tcp_link_release(offered);
    if (taken) {
        taken->state = NULL;
        taken->done(taken, result);
    }
}

static void begin_next(struct completion_source *source, const struct tcp_end *peer);

static void finish(struct join *join, int result)
{
    struct completion_source *source = join->source;
    const struct tcp_end peer = join->peer;
    const bool was_dialing = join->role == ROLE_DIALER && join->reader;

    conclude(join, result);
    if (was_dialing)
        begin_next(source, &peer);
}

static void time_out(struct timer *timer)
{
    finish(container_of(timer, struct join, deadline), -ETIMEDOUT);
}

static int await(struct join *join, uint32_t events, void (*ready)(struct watch *watch))
{
    loop_unwatch(loop_of(join), &join->watch);
    join->watch.ready = ready;
    return loop_watch(loop_of(join), &join->watch, events);
}

static void hear_too_late(struct watch *watch)
{
    finish(container_of(watch, struct join, watch), -ETIMEDOUT);
}

/*
 * The acceptor may be about to bind its end to the offered link, and would skip a goodbye that came before
 * that. So only the channel ends now. The goodbye waits until the acceptor has answered or hung up.
 */
static void stop_waiting(struct timer *timer)
{
    struct join *join = container_of(timer, struct join, deadline);
    struct tcp_binding *failure =
        join->offered ? tcp_binding_make(join->source, join->request.from.channel.address) : NULL;

    if (!failure) {
        time_out(timer);
        return;
    }
    (void)shutdown(join->watch.fd, SHUT_WR);
    join->watch.ready = hear_too_late;
    tcp_binding_send(failure, NULL, &join->peer.channel, (struct tcp_verdict){.cause = -ETIMEDOUT});
    timer_start(loop_of(join), timer, join->source->domain->services->connect_timeout_ns, time_out);
}

static int take_answer(struct join *join, const struct tcp_answer *answer)
{
    struct tcp_link *link = join->offered;

    if (answer->has_link && !(link && tcp_is_proved(link, PROOF_OF_JOINED, &join->request, answer->proof)))
        return refuse(EACCES, "the peer has not proved that it is at the other end of the connection in use");
    if (!answer->has_link) {
        loop_unwatch(loop_of(join), &join->watch);

        const int result =
            tcp_link_open(join->source, &join->peer, join->watch.fd, join->request.key, true, &link);
        if (result < 0)
            return result;
        join->watch.fd = -1;
        link->is_private = join->is_private;
    }
    tcp_binding_send(join->final, link, &join->peer.channel, (struct tcp_verdict){.is_joined = true});
    join->final = NULL;
    return 0;
}

static void hear_answer(struct watch *watch)
{
    struct join *join = container_of(watch, struct join, watch);
    struct tcp_answer answer = {0};
    struct wire wire;
    int result = frame_read(watch->fd, join->reader, WIRE_ANY, &wire);

    if (result == 0 && (result = session_take(&join->session, WIRE_JOINED, &wire)) == 0)
        tcp_answer_fields(&wire, &answer);
    if (result == 0 && (result = wire_finish_decoding(&wire)) == 0)
        result = take_answer(join, &answer);
    if (result != -EAGAIN)
        finish(join, result);
}

static int ask(struct join *join)
{
    struct tcp_link *link = join->offered =
        join->is_private ? NULL : tcp_link_next(join->source, &join->peer, NULL);
    struct wire wire;

    tcp_make_key(join->request.key);
    if (link) {
        link->references++;
        tcp_prove(link, PROOF_OF_JOIN, link->was_dialed, &join->request, join->request.proof);
        tcp_binding_send(join->tentative, link, &join->peer.channel, (struct tcp_verdict){0});
        join->tentative = NULL;
    }
    join->has_asked = true;
    wire_start_encoding(&wire, WIRE_JOIN);
    tcp_request_fields(&wire, &join->request);

    const int result = session_send(join->watch.fd, &join->session, &wire, -1);
    return result < 0 ? result : await(join, EPOLLIN, hear_answer);
}

static void hear_proof(struct watch *watch)
{
    struct join *join = container_of(watch, struct join, watch);
    const struct secret *secret = join->source->domain->services->secret;
    struct wire wire;
    int result = frame_read(watch->fd, join->reader, WIRE_CHALLENGE, &wire);

    if (result == 0 && (result = session_check_answer(&join->session, secret, JOIN_BINDING, &wire)) == 0)
        result = ask(join);
    if (result < 0 && result != -EAGAIN)
        finish(join, result);
}

static int challenge(struct join *join)
{
    struct wire wire;
    int result = session_challenge(&join->session, &wire);

    if (result == 0)
        result = frame_send(join->watch.fd, &wire, -1);
    return result < 0 ? result : await(join, EPOLLIN, hear_proof);
}

/* The listener lasts as long as the peer's runtime. */
static int cause_of_unreached(int result)
{
    return result == -ECONNREFUSED ? -ECONNRESET : result;
}

static void reached(struct watch *watch)
{
    struct join *join = container_of(watch, struct join, watch);
    const int result = join->source->domain->services->secret ? challenge(join) : ask(join);

    if (result < 0)
        finish(join, cause_of_unreached(result));
}

static int begin(struct join *join)
{
    if (!(join->reader = calloc(1, sizeof *join->reader)))
        return refuse(ENOMEM, "no memory for a handshake");
    if (join->watch.fd >= 0)
        return ask(join);

    const struct socket_address address = socket_address_of_gid(join->place.ip, join->place.port);
    const int fd = socket_dial(&address, SOCK_STREAM);
    if (fd < 0)
        return cause_of_unreached(fd);
    join->watch.fd = fd;
    return await(join, EPOLLOUT, reached);
}

/* The first join to a peer makes the link, and the others wait to be able to offer that, unless private. */
static struct join *next_due(struct completion_source *source, const struct tcp_end *peer)
{
    const struct tcp_domain *tcp = source->domain->state;
    uint32_t room = tcp_link_next(source, peer, NULL) ? DIALS_PER_PEER : 1;

    list_for_each_of (struct join, join, &tcp->joins, node) {
        if (join->role != ROLE_DIALER || join->source != source || join->peer.poller != peer->poller ||
            !runtime_id_equal(&join->peer.channel.runtime, &peer->channel.runtime))
            continue;
        if (!join->reader && (room > 0 || join->is_private))
            return join;
        room -= room > 0 && !join->is_private;
    }
    return NULL;
}

static void begin_next(struct completion_source *source, const struct tcp_end *peer)
{
    for (struct join *join; (join = next_due(source, peer));) {
        const int result = begin(join);
        if (result < 0)
            conclude(join, result);
    }
}

static void hear_request(struct watch *watch)
{
    struct join *join = container_of(watch, struct join, watch);
    struct tcp_request request;
    const int fd = watch->fd;
    int result = tcp_read_request(fd, &join->session, join->reader, domain_of(join), &request);

    if (result == -EAGAIN)
        return;
    if (result == 0 && request.to_address != join->request.from.channel.address)
        result = refuse(EPROTO, "the client names another channel than the one that it was given");
    if (result == 0) {
        loop_unwatch(loop_of(join), watch);
        watch->fd = -1;
        result = tcp_answer_request(join->source, fd, &join->session, &request, join->is_private);
    }
    finish(join, result);
}

/* Any thread. */
static int join_make(const struct connection *connection, const struct endpoint *peer, enum role role,
                     struct join **made)
{
    struct completion_source *source = connection->source;
    const struct runtime_services *services = source->domain->services;
    struct join *join = *made = malloc(sizeof *join);

    if (!join)
        return refuse(ENOMEM, "no memory for a handshake");
    *join = (struct join){.role = role,
                          .source = source,
                          .peer = {{peer->runtime, peer->address}, peer->tcp.poller},
                          .place = peer->tcp.place,
                          .is_private = stream_qp_may_resume(connection->state),
                          .request = {.to_poller = peer->tcp.poller,
                                      .to_address = peer->address,
                                      .from = {{services->id, connection->address}, source->poller_index},
                                      .peer_timeout_ns = (uint64_t)services->peer_timeout_ns},
                          .watch.fd = -1,
                          .tentative = tcp_binding_make(source, connection->address),
                          .final = tcp_binding_make(source, connection->address)};
    memcpy(join->request.ticket, peer->tcp.ticket, TCP_KEY_BYTES);
    list_init(&join->node);
    if (join->tentative && join->final)
        return 0;
    join_free(join);
    return refuse(ENOMEM, "no memory for a handshake");
}

/* Joins begin in order, and no caller is told of a failure before it has returned. */
static void take_turn(struct timer *timer)
{
    struct join *join = container_of(timer, struct join, deadline);
    const struct tcp_end peer = join->peer;

    timer_start(loop_of(join), timer, join->timeout_ns, stop_waiting);
    list_append(&domain_of(join)->joins, &join->node);
    if (join->role == ROLE_DIALER)
        begin_next(join->source, &peer);
}

static void take_prepared(struct mailbox_message *message)
{
    take_turn(&container_of(message, struct join, message)->deadline);
}

static bool is_greater(const struct endpoint *a, const struct endpoint *b)
{
    for (size_t i = 0; i < ARRAY_LENGTH(a->runtime.words); i++)
        if (a->runtime.words[i] != b->runtime.words[i])
            return a->runtime.words[i] > b->runtime.words[i];
    return a->address > b->address;
}

int tcp_join_prepared(struct connection *connection, const struct connection_ends *ends)
{
    const enum role role = is_greater(ends->local, ends->peer) ? ROLE_DIALER : ROLE_WAITER;
    struct join *join = NULL;

    if (role == ROLE_WAITER && ends->timeout_ns < 0)
        return 0;

    const int result = join_make(connection, ends->peer, role, &join);
    if (result < 0)
        return result;
    join->timeout_ns = ends->timeout_ns;
    join->message.run = take_prepared;
    mailbox_post(&loop_of(join)->mailbox, &join->message);
    return 0;
}

static void catch_up(struct taken_socket *taken)
{
    struct join *join = taken->state;

    if (join->reader)
        join->watch.ready(&join->watch);
}

/* A peer that has its channel, or is about to, is still to hear how this end has closed. */
static void abandon(struct taken_socket *taken, int cause)
{
    struct join *join = taken->state;

    join->taken = NULL;
    if (!taken->is_for_resuming && (join->role == ROLE_DIALER ? join->has_asked : cause == -ECANCELED))
        timer_start(loop_of(join), &join->deadline, join->source->domain->services->connect_timeout_ns,
                    time_out);
    else
        join_free(join);
}

int tcp_take_socket(struct connection *connection, const struct endpoint *peer, struct taken_socket *taken)
{
    struct join *join = NULL;
    int result = join_make(connection, peer, taken->is_dialer ? ROLE_DIALER : ROLE_ACCEPTOR, &join);

    if (result < 0)
        return result;
    join->watch.fd = taken->fd;
    if (!taken->is_dialer)
        result = (join->reader = calloc(1, sizeof *join->reader))
                     ? await(join, EPOLLIN, hear_request)
                     : refuse(ENOMEM, "no memory for a handshake");
    if (result < 0) {
        join->watch.fd = -1;
        join_free(join);
        return result;
    }
    join->session = *taken->session;
    join->taken = taken;
    join->timeout_ns = -1; /* the handshake has its own deadline */
    taken->state = join;
    taken->catch_up = catch_up;
    taken->abandon = abandon;
    if (taken->is_dialer)
        timer_start(loop_of(join), &join->deadline, 0, take_turn);
    else
        list_append(&domain_of(join)->joins, &join->node);
    return 0;
}

void tcp_joins_stop_waiting(const struct tcp_domain *tcp, uint32_t address)
{
    list_for_each_of (struct join, join, &tcp->joins, node)
        if (join->role == ROLE_WAITER && join->request.from.channel.address == address)
            join_free(join);
}

void tcp_joins_close(struct tcp_domain *tcp)
{
    acceptor_close(&tcp->acceptor);
    list_for_each_of (struct join, join, &tcp->joins, node)
        join_free(join);
}
