/* Both ends of the socket for memfds. The listening end runs on the control thread. */
#include "verbs/shm/listener.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "ring/base/clock.h"
#include "verbs/base/error.h"
#include "verbs/net/socket.h"
#include "verbs/net/users.h"

static struct socket_address shm_listener_address(const struct runtime_id *id)
{
    return socket_abstract_address("peal/runtime/%016" PRIx64 "%016" PRIx64, id->words[0], id->words[1]);
}

static void offer_fields(struct wire *wire, struct link_offer *offer)
{
    wire_u32(wire, &offer->format);
    wire_u64(wire, &offer->from.words[0]);
    wire_u64(wire, &offer->from.words[1]);
    wire_u32(wire, &offer->from_poller);
    wire_u32(wire, &offer->to_poller);
    wire_u32(wire, &offer->may_sleep);
    wire_u64(wire, &offer->peer_timeout_ns);
}

struct shm_client {
    struct pending_socket pending;
    struct session session;
};

/* What a proof is bound to. Both ends are on one host, so they lay it out alike. */
struct shm_binding {
    uint64_t memfd_inode;
    struct sockaddr_un address;
};

enum side {
    LISTENING,
    DIALING,
};

/* `memfd` is -1 unless there is an offer. */
static struct binding binding_of(int fd, enum side side, int memfd, struct shm_binding *bytes)
{
    const struct socket_address name = socket_name(fd, side == DIALING);
    struct stat status = {0};

    *bytes = (struct shm_binding){0};
    memcpy(&bytes->address, &name.storage, sizeof bytes->address);
    if (memfd >= 0 && fstat(memfd, &status) == 0)
        bytes->memfd_inode = status.st_ino;
    return (struct binding){bytes, sizeof bytes->memfd_inode + sizeof bytes->address};
}

/* A request for a region, which its answer repeats. */
struct region_key {
    uint64_t shm_key;
    uint32_t part;
};

static void key_fields(struct wire *wire, struct region_key *key)
{
    wire_u64(wire, &key->shm_key);
    if (wire->decoding ? wire->position < wire->end : key->part != PART_BYTES)
        wire_u32(wire, &key->part);
}

static int send_key(int fd, struct wire *wire, struct session *session, struct region_key key, int memfd)
{
    wire_start_encoding(wire, WIRE_MAP);
    key_fields(wire, &key);
    return session_send(fd, session, wire, memfd);
}

/* The answer has no memfd if there is no such region. */
static void hand_over_region(const struct runtime_services *services, struct shm_client *client,
                             struct wire *wire)
{
    struct region_key key = {0};

    if (session_take(&client->session, WIRE_MAP, wire) < 0)
        return;
    key_fields(wire, &key);

    const struct region *region = region_at(services->regions, key.shm_key);
    pthread_mutex_lock(services->regions_lock);
    const bool matches =
        key.shm_key != 0 && load_acquire(&region->shm_key) == key.shm_key && load_relaxed(&region->slot.open);
    const int memfd = !matches ? -1 : key.part == PART_TRAILER ? region->trailer_fd : region->memfd;
    (void)send_key(client->pending.watch.fd, wire, &client->session, key, memfd);
    pthread_mutex_unlock(services->regions_lock);
}

/* Closes `fd`, or passes it on. */
static void take_offer(struct shm_listener *listener, int fd, struct wire *wire, int memfd)
{
    const struct secret *secret = listener->domain->services->secret;
    struct link_offer offer = {0};
    struct shm_binding bytes;
    struct ucred peer;

    offer_fields(wire, &offer);
    if (wire->type != (secret ? WIRE_SIGNED_LINK : WIRE_LINK) || wire_finish_decoding(wire) < 0 ||
        (secret && !secret_verify(secret, binding_of(fd, LISTENING, memfd, &bytes), wire)) ||
        peer_identify(fd, &peer) < 0) {
        socket_close(fd);
        return;
    }
    offer.user = peer.uid;
    listener->take_offer(listener, &offer, memfd, fd);
}

/* Returns whether the client is to stay, which it does once its challenge is answered. */
static bool take_request(const struct runtime_services *services, struct shm_client *client,
                         struct wire *wire)
{
    const int fd = client->pending.watch.fd;
    struct shm_binding bytes;

    if (services->secret && !client->session.is_open)
        return session_send_answer(fd, &client->session, services->secret,
                                   binding_of(fd, LISTENING, -1, &bytes), wire) == -EAGAIN;
    hand_over_region(services, client, wire);
    return false;
}

static void hear(struct pending_socket *pending)
{
    struct shm_listener *listener = container_of(pending->acceptor, struct shm_listener, acceptor);
    struct wire wire;
    int memfd;
    const int result = packet_read(pending->watch.fd, &wire, &memfd);

    if (result == -EAGAIN)
        return;
    if (result == 0 && memfd != -1)
        take_offer(listener, pending_socket_take(pending), &wire, memfd);
    else if (result < 0 || !take_request(listener->domain->services,
                                         container_of(pending, struct shm_client, pending), &wire))
        pending_socket_close(pending);
    if (memfd >= 0)
        close(memfd);
}

struct user_search {
    uid_t user;
    bool is_known;
};

static struct async_event look_for_user(const struct connection *connection, void *argument)
{
    struct user_search *search = argument;

    search->is_known |= connection->peer_user == search->user;
    return (struct async_event){ASYNC_NONE, 0};
}

static bool admits(struct acceptor *acceptor, int fd)
{
    const struct domain *domain = container_of(acceptor, struct shm_listener, acceptor)->domain;
    struct ucred peer;

    if (peer_identify(fd, &peer) < 0)
        return false;

    struct user_search search = {peer.uid, peer.uid == geteuid()};
    if (!search.is_known)
        domain->services->tell_each(domain, look_for_user, &search);
    return search.is_known;
}

int shm_listener_open(struct shm_listener *listener)
{
    const struct runtime_services *services = listener->domain->services;
    const struct socket_address address = shm_listener_address(&services->id);
    const int result = users_survey_namespace();

    if (result < 0)
        return result;

    const int fd = socket_listen(&address, SOCK_SEQPACKET);
    if (fd < 0)
        return refuse_errno("cannot make the socket for shm peers");
    listener->acceptor = (struct acceptor){services->loop, services->connect_timeout_ns,
                                           sizeof(struct shm_client), .hear = hear, .admits = admits};
    return acceptor_open(&listener->acceptor, fd);
}

/* A client sees the credentials of the last call of listen(). */
int shm_listener_follow_user(const struct shm_listener *listener)
{
    return listen(listener->acceptor.watch.fd, SOMAXCONN) == 0 ? 0
                                                               : refuse_errno("cannot listen for shm peers");
}

int shm_listener_dial(const struct runtime_id *peer, uid_t user)
{
    const struct socket_address address = shm_listener_address(peer);
    const int fd = socket_dial(&address, SOCK_SEQPACKET);

    if (fd == -ECONNREFUSED)
        return refuse(ECONNREFUSED, "the peer's runtime is closed, or is on another host or in another "
                                    "network namespace, which shm cannot reach");
    if (fd < 0)
        return refuse_errno("cannot reach the peer's runtime");

    const int result = peer_check_user(fd, user);
    if (result < 0)
        socket_close(fd);
    return result < 0 ? result : fd;
}

int shm_listener_offer(int fd, const struct secret *secret, const struct link_offer *offer, int memfd)
{
    struct link_offer fields = *offer;
    struct shm_binding bytes;
    struct wire wire;

    wire_start_encoding(&wire, secret ? WIRE_SIGNED_LINK : WIRE_LINK);
    offer_fields(&wire, &fields);
    if (secret)
        secret_sign(secret, binding_of(fd, DIALING, memfd, &bytes), &wire);
    return frame_send(fd, &wire, memfd);
}

/* A request for a region. */
struct fetch {
    const struct domain *domain;
    int fd;
    int64_t deadline_ns;
    struct session session;
    int memfd; /* what came with the last frame, as packet_read() gives it */
};

static int await_frame(struct fetch *fetch, struct wire *wire)
{
    const int result = fetch->domain->services->await(fetch->domain, fetch->fd, fetch->deadline_ns);

    if (fetch->memfd >= 0)
        close(fetch->memfd);
    fetch->memfd = -1;
    return result < 0 ? result : packet_read(fetch->fd, wire, &fetch->memfd);
}

static int prove_secret(struct fetch *fetch, struct wire *wire)
{
    struct shm_binding bytes;
    int result = session_challenge(&fetch->session, wire);

    if (result < 0 || (result = frame_send(fetch->fd, wire, -1)) < 0 ||
        (result = await_frame(fetch, wire)) < 0)
        return result;
    return session_check_answer(&fetch->session, fetch->domain->services->secret,
                                binding_of(fetch->fd, DIALING, -1, &bytes), wire);
}

static int ask_for_region(struct fetch *fetch, struct region_key key)
{
    struct wire wire;
    int result = fetch->domain->services->secret ? prove_secret(fetch, &wire) : 0;

    if (result < 0 || (result = send_key(fetch->fd, &wire, &fetch->session, key, -1)) < 0 ||
        (result = await_frame(fetch, &wire)) < 0 ||
        (result = session_take(&fetch->session, WIRE_MAP, &wire)) < 0)
        return result;
    if (fetch->memfd == -EMFILE) {
        errno = EMFILE;
        return refuse_errno("cannot take the peer's shared memory");
    }
    return fetch->memfd < 0 ? refuse(ESTALE, "the peer has deregistered that region") : 0;
}

int shm_listener_fetch_region(const struct domain *domain, const struct runtime_id *peer, uid_t user,
                              uint64_t shm_key, enum region_part part)
{
    struct fetch fetch = {domain, shm_listener_dial(peer, user),
                          deadline_after(domain->services->connect_timeout_ns), .memfd = -1};

    if (fetch.fd < 0)
        return fetch.fd;

    const int result = ask_for_region(&fetch, (struct region_key){shm_key, part});
    socket_close(fetch.fd);
    if (result < 0 && fetch.memfd >= 0)
        close(fetch.memfd);
    return result < 0 ? result : fetch.memfd;
}
