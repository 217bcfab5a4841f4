/* Both sides of the door. Visitors are heard on the control thread. */
#include "runtime/control/shm_listener.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "ring/base/clock.h"
#include "runtime/control/channel_control.h"
#include "verbs/base/error.h"
#include "verbs/net/socket.h"
#include "verbs/net/users.h"

static struct socket_address door_address(const struct runtime_id *id)
{
    char name[33];

    snprintf(name, sizeof name, "%016" PRIx64 "%016" PRIx64, id->words[0], id->words[1]);
    return socket_local_address("runtime", name);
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

struct door_visitor {
    struct visitor visitor;
    struct session session;
};

/* What a proof is bound to. Both ends are on one host, so they lay it out alike. */
struct door_place {
    uint64_t memfd_inode;
    struct sockaddr_un door;
};

enum side {
    AT_THE_DOOR,
    VISITING,
};

/* `memfd` is -1 unless there is an offer. */
static struct place place_of(int fd, enum side side, int memfd, struct door_place *bytes)
{
    socklen_t length = sizeof bytes->door;
    struct stat status = {0};

    *bytes = (struct door_place){0};
    if (side == VISITING)
        (void)getpeername(fd, (struct sockaddr *)&bytes->door, &length);
    else
        (void)getsockname(fd, (struct sockaddr *)&bytes->door, &length);
    if (memfd >= 0 && fstat(memfd, &status) == 0)
        bytes->memfd_inode = status.st_ino;
    return (struct place){bytes, sizeof bytes->memfd_inode + sizeof bytes->door};
}

/* Takes a packet that is a frame of any type. There may be a `memfd` even if it fails. */
static int read_frame(int fd, struct wire *wire, int *memfd)
{
    const int length = packet_read(fd, wire->bytes, memfd);

    return length < 0 ? length : wire_start_decoding(wire, WIRE_ANY, wire->bytes, (size_t)length);
}

static int send_key(int fd, struct wire *wire, struct session *session, uint64_t shm_key, int memfd)
{
    wire_start_encoding(wire, WIRE_MAP);
    wire_u64(wire, &shm_key);
    if (session->is_open)
        session_seal(session, wire);
    return frame_send(fd, wire, memfd);
}

static int open_key(const struct session *session, struct wire *wire)
{
    return session->is_open ? session_unseal(session, WIRE_MAP, wire) : wire_check_type(wire, WIRE_MAP);
}

/* The answer has no memfd if there is no such region. */
static void hand_over_region(struct peal_runtime *runtime, struct door_visitor *visitor, struct wire *wire)
{
    uint64_t shm_key = 0;

    if (open_key(&visitor->session, wire) < 0)
        return;
    wire_u64(wire, &shm_key);

    const struct region *region = region_at(&runtime->set.regions, shm_key);
    runtime_lock(runtime);
    const bool matches =
        shm_key != 0 && load_acquire(&region->shm_key) == shm_key && load_relaxed(&region->slot.open);
    (void)send_key(visitor->visitor.watch.fd, wire, &visitor->session, shm_key, matches ? region->memfd : -1);
    runtime_unlock(runtime);
}

/* It owns the socket. */
static void take_offer(struct peal_runtime *runtime, int fd, struct wire *wire, int memfd)
{
    const struct secret *secret = runtime->secret;
    struct link_offer offer = {0};
    struct door_place bytes;
    struct ucred peer;

    offer_fields(wire, &offer);
    if (wire->type != (secret ? WIRE_SIGNED_LINK : WIRE_LINK) || wire_finish_decoding(wire) < 0 ||
        (secret && !secret_verify(secret, place_of(fd, AT_THE_DOOR, memfd, &bytes), wire)) ||
        peer_identify(fd, &peer) < 0) {
        socket_close(fd);
        return;
    }
    offer.user = peer.uid;
    link_accept(runtime, &offer, memfd, fd);
}

/* Returns whether the visitor is to stay, as it does after its challenge. */
static bool take_request(struct peal_runtime *runtime, struct door_visitor *visitor, struct wire *wire)
{
    const int fd = visitor->visitor.watch.fd;
    struct door_place bytes;

    if (runtime->secret && !visitor->session.is_open)
        return session_answer(&visitor->session, runtime->secret, place_of(fd, AT_THE_DOOR, -1, &bytes),
                              wire) == 0 &&
               frame_send(fd, wire, -1) == 0;
    hand_over_region(runtime, visitor, wire);
    return false;
}

static void hear(struct visitor *visitor)
{
    struct peal_runtime *runtime = container_of(visitor->gate, struct peal_runtime, door);
    struct wire wire;
    int memfd;
    const int result = read_frame(visitor->watch.fd, &wire, &memfd);

    if (result == -EAGAIN)
        return;
    if (result == 0 && memfd != -1)
        take_offer(runtime, visitor_admit(visitor), &wire, memfd);
    else if (result < 0 || !take_request(runtime, container_of(visitor, struct door_visitor, visitor), &wire))
        visitor_dismiss(visitor);
    if (memfd >= 0)
        close(memfd);
}

static bool admits(struct gate *gate, int fd)
{
    struct peal_runtime *runtime = container_of(gate, struct peal_runtime, door);
    struct ucred peer;
    bool is_known = false;

    if (peer_identify(fd, &peer) < 0)
        return false;
    if (peer.uid == geteuid())
        return true;
    runtime_lock(runtime);
    list_for_each (node, &runtime->connections) {
        const struct connection *connection = container_of(node, struct connection, node);
        is_known |= connection->local.fabric == FABRIC_SHM && connection->peer_user == peer.uid;
    }
    runtime_unlock(runtime);
    return is_known;
}

int door_open(struct peal_runtime *runtime)
{
    const struct socket_address address = door_address(&runtime->id);
    const int result = users_survey_namespace();

    if (result < 0)
        return result;

    const int fd = socket_listen(&address, SOCK_SEQPACKET);
    if (fd < 0)
        return refuse_errno("cannot make the socket for shm peers");
    runtime->door = (struct gate){&runtime->control, runtime->config.connect_timeout_ns,
                                  sizeof(struct door_visitor), .hear = hear, .admits = admits};
    return gate_open(&runtime->door, fd);
}

/* A visitor sees the credentials of the last call of listen(). */
int door_follow_user(struct peal_runtime *runtime)
{
    return listen(runtime->door.watch.fd, SOMAXCONN) == 0 ? 0 : refuse_errno("cannot listen for shm peers");
}

int door_dial(const struct runtime_id *peer, uid_t user)
{
    const struct socket_address address = door_address(peer);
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

int door_offer(int fd, const struct secret *secret, const struct link_offer *offer, int memfd)
{
    struct link_offer fields = *offer;
    struct door_place bytes;
    struct wire wire;

    wire_start_encoding(&wire, secret ? WIRE_SIGNED_LINK : WIRE_LINK);
    offer_fields(&wire, &fields);
    if (secret)
        secret_sign(secret, place_of(fd, VISITING, memfd, &bytes), &wire);
    return frame_send(fd, &wire, memfd);
}

/* A visit to ask for a region. */
struct fetch {
    struct peal_runtime *runtime;
    int fd;
    int64_t deadline_ns;
    struct session session;
    int memfd; /* what came with the last frame, as packet_read() gives it */
};

static int await_frame(struct fetch *fetch, struct wire *wire)
{
    const int result = runtime_await(fetch->runtime, fetch->fd, POLLIN, fetch->deadline_ns);

    if (fetch->memfd >= 0)
        close(fetch->memfd);
    fetch->memfd = -1;
    return result < 0 ? result : read_frame(fetch->fd, wire, &fetch->memfd);
}

static int prove_secret(struct fetch *fetch, struct wire *wire)
{
    struct door_place bytes;
    int result = session_challenge(&fetch->session, wire);

    if (result < 0 || (result = frame_send(fetch->fd, wire, -1)) < 0 ||
        (result = await_frame(fetch, wire)) < 0)
        return result;
    return session_check_answer(&fetch->session, fetch->runtime->secret,
                                place_of(fetch->fd, VISITING, -1, &bytes), wire);
}

static int ask_for_region(struct fetch *fetch, uint64_t shm_key)
{
    struct wire wire;
    int result = fetch->runtime->secret ? prove_secret(fetch, &wire) : 0;

    if (result < 0 || (result = send_key(fetch->fd, &wire, &fetch->session, shm_key, -1)) < 0 ||
        (result = await_frame(fetch, &wire)) < 0 || (result = open_key(&fetch->session, &wire)) < 0)
        return result;
    if (fetch->memfd == -EMFILE) {
        errno = EMFILE;
        return refuse_errno("cannot take the peer's shared memory");
    }
    return fetch->memfd < 0 ? refuse(ESTALE, "the peer has deregistered that region") : 0;
}

int door_fetch_region(struct peal_runtime *runtime, const struct runtime_id *peer, uid_t user,
                      uint64_t shm_key)
{
    struct fetch fetch = {runtime, door_dial(peer, user), deadline_after(runtime->config.connect_timeout_ns),
                          .memfd = -1};

    if (fetch.fd < 0)
        return fetch.fd;

    const int result = ask_for_region(&fetch, shm_key);
    socket_close(fetch.fd);
    if (result < 0 && fetch.memfd >= 0)
        close(fetch.memfd);
    return result < 0 ? result : fetch.memfd;
}
