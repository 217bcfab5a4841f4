/* Reads and resolves addresses, on the calling thread. Calls that fail set the error text. */
#pragma once

#include <peal/connect.h>

#include "verbs/net/socket.h"

enum {
    ADDRESS_TEXT_MAX = 288,
    ADDRESS_CHOICES_MAX = 8,
};

enum scheme {
    SCHEME_SHM,
    SCHEME_RDMA,
    SCHEME_CM,
    SCHEME_TCP,
};

struct address {
    enum scheme scheme;
    char name[256]; /* a shm:// name, or a host */
    uint16_t port;
    uid_t user; /* shm: whose names to look among; this process's user after parsing */
    uint32_t choice_count;
    struct socket_address choices[ADDRESS_CHOICES_MAX];
};

int address_parse(struct address *address, const char *text);
/* Its scheme as text, such as "rdma://". */
const char *address_prefix(const struct address *address);
/* Fills in the choices. May wait for the name service. */
int address_resolve(struct address *address);
/* Writes the address as text. `bound` gives the port. */
void address_describe(const struct address *address, const struct sockaddr *bound,
                      char text[ADDRESS_TEXT_MAX]);
/* Writes an IP address and port as an address of this scheme. */
void address_describe_peer(enum scheme scheme, const struct sockaddr *peer, char text[PEAL_PEER_BYTES]);
