/* Both sides of the door. Visitors are heard on the control thread. */
#include "runtime/door.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "pollers/clock.h"
#include "runtime/connection.h"
#include "runtime/socket.h"
#include "runtime/users.h"
#include "verbs/error.h"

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

static int send_key(int fd, uint64_t shm_key, int memfd)
{
    struct wire wire;

    wire_start_encoding(&wire, WIRE_MAP);
    wire_u64(&wire, &shm_key);
    return frame_send(fd, &wire, memfd);
}

/* The answer has no memfd if there is no such region. */
static void hand_over_region(struct peal_runtime *runtime, int fd, uint64_t shm_key)
{
    const struct region *region = region_at(&runtime->set.regions, shm_key);

    runtime_lock(runtime);
    const bool matches =
        shm_key != 0 && load_acquire(&region->shm_key) == shm_key && load_relaxed(&region->slot.open);
    (void)send_key(fd, shm_key, matches ? region->memfd : -1);
    runtime_unlock(runtime);
}

static void hear(struct visitor *visitor)
{
    struct peal_runtime *runtime = container_of(visitor->gate, struct peal_runtime, door);
    uint8_t packet[WIRE_MAX_BYTES];
    struct link_offer offer = {0};
    struct wire wire;
    struct ucred peer;
    uint64_t shm_key = 0;
    int memfd;
    const int length = packet_read(visitor->watch.fd, packet, &memfd);

    if (length == -EAGAIN)
        return;

    const int fd = visitor_admit(visitor);
    if (length > 0 &&
        wire_start_decoding(&wire, memfd != -1 ? WIRE_LINK : WIRE_MAP, packet, (size_t)length) == 0) {
        if (memfd != -1)
            offer_fields(&wire, &offer);
        else
            wire_u64(&wire, &shm_key);
        if (memfd == -1)
            hand_over_region(runtime, fd, shm_key);
    }
    if (offer.format != 0 && wire_finish_decoding(&wire) == 0 && peer_identify(fd, &peer) == 0) {
        offer.user = peer.uid;
        link_accept(runtime, &offer, memfd, fd);
    } else {
        socket_close(fd);
    }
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
                                  sizeof(struct visitor), .hear = hear, .admits = admits};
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

int door_offer(int fd, const struct link_offer *offer, int memfd)
{
    struct link_offer fields = *offer;
    struct wire wire;

    wire_start_encoding(&wire, WIRE_LINK);
    offer_fields(&wire, &fields);
    return frame_send(fd, &wire, memfd);
}

int door_fetch_region(struct peal_runtime *runtime, const struct runtime_id *peer, uid_t user,
                      uint64_t shm_key)
{
    const int64_t deadline_ns = deadline_after(runtime->config.connect_timeout_ns);
    const int fd = door_dial(peer, user);
    uint8_t packet[WIRE_MAX_BYTES];
    int memfd = -1;

    if (fd < 0)
        return fd;

    int result = send_key(fd, shm_key, -1);
    if (result == 0)
        result = runtime_await(runtime, fd, POLLIN, deadline_ns);
    if (result == 0)
        result = packet_read(fd, packet, &memfd);
    socket_close(fd);
    if (memfd >= 0)
        return memfd;
    if (memfd == -EMFILE) {
        errno = EMFILE;
        return refuse_errno("cannot take the peer's shared memory");
    }
    return result < 0 ? result : refuse(ESTALE, "the peer has deregistered that region");
}
