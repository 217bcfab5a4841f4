/*
 * Carries packets between queue pairs, within a pass: by a call inside the process, and otherwise over Unix
 * sockets in the launcher's directory. Each connection runs one way, and no transfer ever blocks.
 */
#include "tests/lab/nic/model/model.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    READ_BYTES = 1 << 18,
    EVENTS_PER_PASS = 64,
};

struct link {
    struct link *next;
    int fd;
    uint32_t node; /* where an outgoing link leads; 0 for an incoming one */
    bool broken;
    uint8_t *buffer; /* not from the heap, which tests take for the measure of what a process has kept */
    size_t start, end, capacity;
};

static int claim_fd = -1, listener_fd = -1, epoll_fd = -1, directory_fd = -1;
static struct link *links;

static bool node_address(uint32_t node, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(address->sun_path, sizeof address->sun_path, "%s/node.%u", lab_directory(), node);
    return (size_t)length < sizeof address->sun_path;
}

/* A file lock goes with its process, however that ends. Starting from the PID makes early reuse unlikely. */
static int claim_node(void)
{
    for (uint32_t attempt = 0; attempt < NODE_COUNT - 1; attempt++) {
        uint32_t node = 1 + ((uint32_t)getpid() + attempt) % (NODE_COUNT - 1);
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/node.%u.lock", lab_directory(), node);
        claim_fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
        if (claim_fd < 0)
            return errno;
        if (flock(claim_fd, LOCK_EX | LOCK_NB) == 0) {
            nic.node = node;
            return 0;
        }
        close(claim_fd);
        claim_fd = -1;
    }
    return EUSERS;
}

static int watch(int fd, struct link *link)
{
    return epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN, .data.ptr = link});
}

static int listen_for_peers(void)
{
    struct sockaddr_un address;
    if (!node_address(nic.node, &address))
        return ENAMETOOLONG;
    unlink(address.sun_path);

    epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    listener_fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (epoll_fd < 0 || listener_fd < 0 ||
        bind(listener_fd, (struct sockaddr *)&address, sizeof address) != 0 ||
        listen(listener_fd, NODE_COUNT) != 0 || watch(listener_fd, NULL) != 0)
        return errno;
    return 0;
}

int fabric_join(void)
{
    int error = claim_node();
    if (!error)
        error = listen_for_peers();
    if (!error) {
        directory_fd = open(lab_directory(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        error = directory_fd < 0 ? errno : 0;
    }
    if (error)
        fabric_leave();
    return error;
}

static struct link *add_link(int fd, uint32_t node)
{
    struct link *link = allocate(sizeof *link);
    *link = (struct link){.next = links, .fd = fd, .node = node};
    link->broken = watch(fd, link) != 0;
    links = link;
    return link;
}

static void remove_link(struct link **position)
{
    struct link *link = *position;
    *position = link->next;
    close(link->fd);
    if (link->buffer)
        munmap(link->buffer, link->capacity);
    free(link);
}

/* Only closes descriptors, so that a forked child can call it without disturbing its parent. */
void fabric_leave(void)
{
    if (!nic.node)
        return;
    while (links)
        remove_link(&links);
    close(listener_fd);
    close(epoll_fd);
    close(claim_fd);
    close(directory_fd);
    claim_fd = listener_fd = epoll_fd = directory_fd = -1;
    nic.node = 0;
}

static struct link *link_to(uint32_t node)
{
    for (struct link *link = links; link && node; link = link->next)
        if (link->node == node && !link->broken)
            return link;

    struct sockaddr_un address;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return NULL;
    if (node_address(node, &address) && connect(fd, (struct sockaddr *)&address, sizeof address) == 0)
        return add_link(fd, node);
    close(fd);
    return NULL;
}

static uint8_t *make_room(struct link *link, size_t bytes)
{
    if (link->capacity - link->end < bytes && link->start) {
        memmove(link->buffer, link->buffer + link->start, link->end - link->start);
        link->end -= link->start;
        link->start = 0;
    }
    if (link->capacity - link->end < bytes) {
        const size_t capacity = MAX(2 * link->capacity, link->end + bytes);
        link->buffer = link->buffer
                           ? mremap(link->buffer, link->capacity, capacity, MREMAP_MAYMOVE)
                           : mmap(NULL, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (link->buffer == MAP_FAILED)
            abort();
        link->capacity = capacity;
    }
    return link->buffer + link->end;
}

static void deliver(const struct packet *packet, const uint8_t *payload)
{
    if (nic.settings.efa)
        efa_deliver(packet, payload);
    else if (packet->is_answer)
        requester_take_answer(packet, payload);
    else
        responder_take_request(packet, payload);
}

/* False if no process holds the destination. */
bool fabric_send(const struct packet *packet, const uint8_t *payload)
{
    uint32_t node = packet->destination_qp >> NODE_SHIFT;
    if (node == nic.node) {
        deliver(packet, payload);
        return true;
    }

    struct link *link = link_to(node);
    if (!link)
        return false;
    uint8_t *room = make_room(link, sizeof *packet + packet->payload_bytes);
    memcpy(room, packet, sizeof *packet);
    if (packet->payload_bytes)
        memcpy(room + sizeof *packet, payload, packet->payload_bytes);
    link->end += sizeof *packet + packet->payload_bytes;
    return true;
}

void fabric_answer(const struct packet *request, struct packet reply, const void *payload)
{
    if (is_unreliable(request->type))
        return;

    /* An RC packet does not name its sender. A responder that is connected to another QP answers that one. */
    const struct qp *responder = qp_find(request->destination_qp);
    if (responder && responder->type == IBV_QPT_RC && responder->attr.qp_state >= IBV_QPS_RTR &&
        responder->attr.dest_qp_num != request->source_qp)
        reply = (struct packet){.syndrome = SYNDROME(TRANSPORT_RETRY_EXC_ERR)};
    reply.is_answer = true;
    reply.serial = request->serial;
    reply.source_qp = request->destination_qp;
    reply.destination_qp = request->source_qp;
    fabric_send(&reply, payload);
}

void fabric_acknowledge(const struct packet *request, const void *response)
{
    fabric_answer(request, (struct packet){.payload_bytes = response ? request->length : 0}, response);
}

bool fabric_flush(void)
{
    bool moved = false;
    for (struct link *link = links; link; link = link->next) {
        if (!link->node || link->start == link->end)
            continue;
        /* A failure shows up as a hang-up in the next pass. */
        ssize_t sent = send(link->fd, link->buffer + link->start, link->end - link->start, MSG_NOSIGNAL);
        if (sent > 0) {
            link->start += (size_t)sent;
            moved = true;
        }
    }
    return moved;
}

static bool read_link(struct link *link)
{
    ssize_t received = recv(link->fd, make_room(link, READ_BYTES), READ_BYTES, 0);
    if (received <= 0) {
        link->broken |= received == 0 || errno != EAGAIN;
        return false;
    }
    link->end += (size_t)received;

    struct packet packet;
    while (link->end - link->start >= sizeof packet) {
        memcpy(&packet, link->buffer + link->start, sizeof packet);
        if (link->end - link->start < sizeof packet + packet.payload_bytes)
            break;
        deliver(&packet, link->buffer + link->start + sizeof packet);
        link->start += sizeof packet + packet.payload_bytes;
    }
    return true;
}

static void accept_peers(void)
{
    for (int fd; (fd = accept4(listener_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0;)
        add_link(fd, 0);
}

/* What a peer acknowledged before it died has succeeded, so its last words are read before it is given up. */
static void bury_broken_links(void)
{
    accept_peers();
    for (struct link *link = links; link; link = link->next)
        for (bool more = !link->node; more;)
            more = read_link(link);

    for (struct link **position = &links; *position;) {
        struct link *link = *position;
        if (!link->broken) {
            position = &link->next;
            continue;
        }
        if (link->node)
            (nic.settings.efa ? efa_lose_node : requester_lose_node)(link->node);
        /* Closing is not enough while a child that is between fork and exec shares the socket. */
        epoll_ctl(epoll_fd, EPOLL_CTL_DEL, link->fd, NULL);
        remove_link(position);
    }
}

bool fabric_receive(void)
{
    struct epoll_event events[EVENTS_PER_PASS];
    int count = epoll_wait(epoll_fd, events, EVENTS_PER_PASS, 0);
    bool any_broken = false;

    /* An outgoing link wakes only to hang up. That comes first: its node may have a new owner to answer. */
    for (int i = 0; i < count; i++) {
        struct link *link = events[i].data.ptr;
        if (link && link->node)
            link->broken = true;
    }
    for (int i = 0; i < count; i++) {
        struct link *link = events[i].data.ptr;
        if (!link) {
            accept_peers();
            continue;
        }
        read_link(link);
        any_broken |= link->broken;
    }
    if (any_broken)
        bury_broken_links();
    return count > 0;
}

/* Excludes every other process on the fabric. */
void fabric_lock(void)
{
    while (flock(directory_fd, LOCK_EX) != 0 && errno == EINTR)
        continue;
}

void fabric_unlock(void)
{
    flock(directory_fd, LOCK_UN);
}

void fabric_wait(uint64_t timeout_ns)
{
    ppoll(&(struct pollfd){.fd = epoll_fd, .events = POLLIN}, 1,
          &(struct timespec){.tv_nsec = (long)timeout_ns}, NULL);
}
