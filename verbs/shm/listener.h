/*
 * A runtime's shm listener: the local socket, named after its ID, through which shm peers pass memfds. A
 * visit is one packet. It offers half of a link, or asks for a shared region and gets one packet back.
 *
 * It is open to this process's user, and to the users that the runtime has channels with. With a
 * secret, a region is asked for after the challenges of secret.h. An offer cannot wait for those, since its
 * sender may send and exit. It is signed for this shm listener and the memfd that it brings, and is good with
 * no other.
 */
#ifndef PEAL_VERBS_SHM_LISTENER_H
#define PEAL_VERBS_SHM_LISTENER_H

#include "verbs/net/secret.h"
#include "verbs/shm/links.h"

int shm_listener_open(struct peal_runtime *runtime);
/* Makes the shm listener that of the process's present user, who may have changed since. Any thread. */
int shm_listener_follow_user(struct peal_runtime *runtime);

/* Returns a socket to a peer's shm listener, which must be that user's. */
int shm_listener_dial(const struct runtime_id *peer, uid_t user);
/* `secret` may be NULL. */
int shm_listener_offer(int fd, const struct secret *secret, const struct link_offer *offer, int memfd);

/* Waits for a peer to hand over the memfd of a shared region, and returns it. */
int shm_listener_fetch_region(struct peal_runtime *runtime, const struct runtime_id *peer, uid_t user,
                              uint64_t shm_key);

#endif
