/* Where a group's ranks listen, for as long as it is opening. Calls that fail set the message. */
#pragma once

#include <peal.h>

#include "runtime/connect/handshake/address.h"
#include "verbs/net/wire.h"

/* A rank has up to one listener of each kind. */
enum way {
    WAY_SHM,
    WAY_NIC,
    WAYS,
};

struct address_book {
    uint32_t ranks;
    uint64_t key;       /* tells one group from another; not a secret */
    uint64_t host;      /* equal where shm:// reaches; 0 if this rank keeps off shm, or cannot tell */
    int64_t timeout_ns; /* for each handshake */
    struct wire *wire;  /* scratch space for formats.h */
    const struct domains *domains;
    const char *scheme; /* of an address that names none */
    bool has_nic;       /* or uses tcp in place of one */
    bool prefers_shm;
    char (*addresses)[ADDRESS_TEXT_MAX];
    struct peal_listener *listeners[WAYS]; /* this rank's; either may be NULL */
};

/* Starts listening, and finds out where the others do. Close the book even if this fails. */
int address_book_open(struct address_book *book, struct peal_runtime *runtime,
                      const struct peal_group_options *options, struct wire *wire);
void address_book_stop_listening(struct address_book *book);
void address_book_close(struct address_book *book);

/* Writes the address at which a rank listens in that way. Returns false if this rank cannot go that way. */
bool address_book_look_up(const struct address_book *book, uint32_t rank, enum way way,
                          char address[ADDRESS_TEXT_MAX]);
