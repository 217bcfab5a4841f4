/* Sockets, and the frames that travel on them. None of these blocks. Calls that fail set the message. */
#ifndef PEAL_VERBS_NET_SOCKET_H
#define PEAL_VERBS_NET_SOCKET_H

#include <netinet/in.h>
#include <sys/socket.h>

#include "verbs/net/wire.h"

struct socket_address {
    struct sockaddr_storage storage;
    socklen_t length;
};

/* In the abstract namespace: it leaves no file behind, and goes when its process does. */
struct socket_address socket_local_address(const char *kind, const char *name);

/* Each returns a descriptor, or a negative errno with no message. A connection may still be in progress. */
int socket_listen(const struct socket_address *address, int type);
int socket_dial(const struct socket_address *address, int type);
int socket_accept(int listening_fd);

/* Ends the connection even if a child holds it too, as one does until it has started. `fd` may be -1. */
void socket_close(int fd);
bool socket_has_hung_up(int fd);

/* An IP address as a GID would hold it; the second takes this end's. False for a local socket's. */
bool socket_address_as_gid(const struct sockaddr *address, struct in6_addr *gid);
bool socket_route(int fd, struct in6_addr *route);

/* Seals and sends a frame, with a descriptor unless that is -1. It is small enough to go at once. */
int frame_send(int fd, struct wire *wire, int passed_fd);

/* Collects a frame from a stream. All zeroes is an empty one. */
struct frame_reader {
    uint8_t bytes[WIRE_MAX_BYTES];
    size_t length;
};

/* Returns 0 with `wire` ready to decode, -EAGAIN, or another negative errno. It stops at the frame's end. */
int frame_read(int fd, struct frame_reader *reader, enum wire_type type, struct wire *wire);

/*
 * Takes one packet, and the descriptor with it: -1 for none, or -EMFILE if the process had no room for it.
 * Returns its length, -EAGAIN, or another negative errno.
 */
int packet_read(int fd, uint8_t bytes[WIRE_MAX_BYTES], int *passed_fd);

#endif
