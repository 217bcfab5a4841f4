/*
 * A runtime's door: the local socket, named after its ID, through which shm peers pass memfds. A visit is one
 * packet. It offers half of a link, or asks for a shared region and gets one packet back.
 */
#ifndef PEAL_RUNTIME_DOOR_H
#define PEAL_RUNTIME_DOOR_H

#include "runtime/links.h"

int door_open(struct peal_runtime *runtime);

/* Returns a socket to a peer's door. */
int door_dial(const struct runtime_id *peer);
int door_offer(int fd, const struct link_offer *offer, int memfd);

/* Waits for a peer to hand over the memfd of a shared region, and returns it. */
int door_fetch_region(struct peal_runtime *runtime, const struct runtime_id *peer, uint64_t shm_key);

#endif
