/* Reads and resolves shm:// and rdma:// addresses, on the calling thread. Calls that fail set the message. */
#ifndef PEAL_RUNTIME_ADDRESS_H
#define PEAL_RUNTIME_ADDRESS_H

#include "runtime/socket.h"

enum {
    ADDRESS_TEXT_MAX = 288,
    ADDRESS_CHOICES_MAX = 8,
};

struct address {
    bool is_shm;
    char name[256]; /* or host */
    uint16_t port;
    uint32_t choice_count;
    struct socket_address choices[ADDRESS_CHOICES_MAX];
};

int address_parse(struct address *address, const char *text);
/* Fills in the choices. It may wait for the name service. */
int address_resolve(struct address *address);
/* Writes it as text, with the port that a socket is bound to. */
void address_describe(const struct address *address, int fd, char text[ADDRESS_TEXT_MAX]);

#endif
