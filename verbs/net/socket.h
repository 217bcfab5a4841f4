/* Sockets, and the frames that travel on them. Nothing here blocks. Failures set the error text. */
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include "verbs/net/wire.h"

struct socket_address {
    union {
        struct sockaddr_storage storage;
        struct sockaddr any;
    };
    socklen_t length;
};

/* In the abstract namespace: it leaves no file behind, and goes when its process does. */
struct socket_address socket_abstract_address(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* A socket's own address, or its peer's. All zeroes if it has none. */
struct socket_address socket_name(int fd, bool of_peer);

/* Each returns a descriptor, or a negative errno with no error text. Dialing may still be in progress. */
int socket_listen(const struct socket_address *address, int type);
int socket_dial(const struct socket_address *address, int type);
int socket_accept(int listening_fd);

/* Ends the connection even if a child that has just been forked still holds the socket. `fd` may be -1. */
void socket_close(int fd);
bool socket_has_hung_up(int fd);

/* An IP address as a RoCE GID; socket_route() uses the socket's own address. False for a Unix socket. */
bool socket_address_as_gid(const struct sockaddr *address, struct in6_addr *gid);
bool socket_route(int fd, struct in6_addr *route);
struct socket_address socket_address_of_gid(const uint8_t gid[16], uint16_t port);
uint16_t socket_address_port(const struct sockaddr *address);
bool socket_address_is_wildcard(const struct sockaddr *address);

/* Finishes and sends a frame, with `passed_fd` unless that is -1. A frame is small enough to go at once. */
int frame_send(int fd, struct wire *wire, int passed_fd);

/* Collects a frame from a stream. It starts as zeroes. */
struct frame_reader {
    uint8_t bytes[WIRE_MAX_BYTES];
    size_t length;
};

/* Returns 0 with `wire` ready to decode, -EAGAIN, or another negative errno. Stops at the frame's end. */
int frame_read(int fd, struct frame_reader *reader, enum wire_type type, struct wire *wire);

/*
 * Takes one packet, and the descriptor with it: -1 for none, or -EMFILE if the process had no room for it.
 * Returns 0 with `wire` ready to decode a frame of any type, -EAGAIN, or another negative errno.
 */
int packet_read(int fd, struct wire *wire, int *passed_fd);
