/* Which links a runtime has. A link lasts until its peer ends, or neither side has a channel on it. */
#pragma once

#include "verbs/shm/listener.h"
#include "verbs/shm/shm.h"

/* The shm domain's state. `lock` guards `links`; the listener and the timer are the control thread's. */
struct link_table {
    struct shm_listener listener;
    const struct runtime_services *services;
    struct mailbox_flags changed; /* a link is new, or unused */
    struct timer retire_timer;
    pthread_mutex_t lock; /* never taken under the runtime's lock: making a link maps memory */
    struct list links;
};

static inline struct link_table *link_table_of(const struct domain *domain)
{
    return domain->state;
}

int link_table_open(struct domain *domain);
void link_table_close(struct domain *domain);

/* Off the poller. Puts a connection on the link between its poller and the peer's, making one if need be. */
int link_bind(struct connection *connection, const struct connection_ends *ends, struct link_entry **bound);
/* Holds the link between two other pollers of the runtimes that `other` joins. NULL if it cannot be made. */
struct shm_link *link_hold_beside(const struct link_entry *other, struct completion_source *source,
                                  uint32_t peer_poller, struct link_entry **held);
void link_release(struct link_entry *link);
