/* Which shm links a runtime has. One lasts until its peer ends, or neither side has a channel on it. */
#ifndef PEAL_VERBS_SHM_LINKS_H
#define PEAL_VERBS_SHM_LINKS_H

#include "runtime/control/state.h"
#include "verbs/shm/link.h"

struct channel_control;
struct link;

/* How a dialing poller names itself and the poller that it wants. */
struct link_offer {
    uint32_t format;
    struct runtime_id from;
    uint32_t from_poller;
    uint32_t to_poller;
    uint32_t may_sleep;
    uint64_t peer_timeout_ns; /* as in struct endpoint */
    uid_t user;               /* not sent: the kernel tells it */
};

void links_init(struct peal_runtime *runtime);

/* Puts a pinned connection on the link between its poller and its peer's, dialing if there is none. */
int link_bind(struct channel_control *control, const struct endpoint *peer);
void link_unrefer(struct link *link);

/*
 * On the control thread. Takes a peer's half of a link, and owns the socket whether or not it can. `memfd` is
 * a negative errno if it was lost on the way in.
 */
void link_accept(struct peal_runtime *runtime, const struct link_offer *offer, int memfd, int socket_fd);

/* On the control thread. Beats on every link, and ends those whose peer has been silent too long. */
void links_beat(struct peal_runtime *runtime);

void links_free_all(struct peal_runtime *runtime);

#endif
