/* A runtime's state, and what its blocking calls share. */
#pragma once

#include <semaphore.h>

#include "pollers/state/queue.h"
#include "runtime/config/options.h"
#include "runtime/control/grace.h"

enum {
    FREEABLE_QUEUES_MAX = 4,  /* with so many closed queues yet to be freed, opening another waits */
    SWEEP_WAIT_NS = 50000000, /* for no longer than this */
};

/* A poller, as the last heartbeat found it. */
struct poller_progress {
    uint64_t passes;
    bool was_handling;
    int64_t stuck_ns;
};

/* The control thread's, but where marked. */
struct heartbeat {
    struct timer timer;
    struct mailbox_flags restart;
    int64_t period_ns; /* of the timer that is running */
    struct list peers;
    struct poller_progress progress[POLLERS_MAX];
    /* Under the runtime's lock. The least peer_timeout of this runtime and its peers; 0 before any peer. */
    int64_t shortest_timeout_ns;
};

struct peal_runtime {
    /* Set as the runtime opens. */
    struct poller_set set;
    struct peal_config config; /* without its strings */
    struct runtime_id id;
    struct secret *secret; /* NULL without a secret_file */
    uint32_t pollers_opened;
    _Atomic uint32_t
        configured_nics; /* a bit for each domain that the configuration names, until it closes */
    struct event_loop loop;
    struct heartbeat heartbeat;
    struct runtime_services services;

    /* The control thread's. */
    struct list control_sockets;
    struct list jobs;
    struct list feeds;
    struct list feed_places;             /* of the subscribers of all its feeds on shm */
    struct list feed_unread;             /* those of other users that may not have read their ring */
    struct cm_context *cm;               /* NULL until cm:// is used */
    struct mailbox_flags remote_lingers; /* starts the timer that looks at unimported remotes again */
    struct timer linger_timer;
    struct timer sweep_timer;
    int64_t sweep_ns;
    struct list kept_farewells; /* oldest first: see connect/resume/farewell.h */
    uint32_t kept_farewell_count;
    struct list farewell_deliveries;
    struct mailbox_flags sweep;
    struct grace grace; /* after which the two lists below can be freed */
    struct fifo condemned_queue_tables;
    struct list condemned_queues;

    /* For threads that open queues. */
    _Atomic int32_t freeable_queues; /* closed, and not known to wait for an operation or a channel */
    _Atomic bool sweep_is_stuck;     /* a wait for the sweep ran out, and no queue has been freed since */

    /* Taken before `lock`, to change the domains or `queues`: each queue is registered in each domain. */
    pthread_mutex_t domain_lock;
    _Atomic uint32_t domain_keepers; /* calls inside KEEP_DOMAINS(); and DOMAINS_CHANGING */

    /*
     * Guards what follows, the tables' free slots, and the control side of every object. No operation takes
     * it, and no slow call is made under it.
     */
    pthread_mutex_t lock;
    struct list channels;
    struct list hand_overs; /* a struct move for each channel that is between pollers */
    struct list listeners;
    bool is_closing;
    /*
     * Set by connect/listen.c, and called under the lock. Stops the listeners that report to a closing queue.
     */
    void (*stop_listeners_of)(struct peal_runtime *runtime, const struct peal_queue *queue);
    struct list attachments;
    struct list senders;          /* of feeds on mcast://, open or lingering */
    uint32_t closing_domains;     /* a bit for each that a thread is in peal_domain_close() for */
    struct list pointed_mappings; /* peers' regions that the application has pointers to */
    struct list queues;
    struct fifo replaced_queue_tables;
    struct kept_data *private_data; /* what peers sent, by channel slot */
    uint32_t standing;              /* channels whose queue pair is not yet destroyed, jobs, and farewells */
    uint32_t lossy_ends;            /* channels that were destroyed with operations unfinished */
    uint32_t load[POLLERS_MAX];     /* channels, by poller */
};

static inline void runtime_lock(struct peal_runtime *runtime)
{
    pthread_mutex_lock(&runtime->lock);
}

static inline void runtime_unlock(struct peal_runtime *runtime)
{
    pthread_mutex_unlock(&runtime->lock);
}

/* The domain of rdma:// and prepared channels: one chosen by name, the first configured NIC's, or else shm.
 */
static inline const struct domain *runtime_default_domain(const struct peal_runtime *runtime)
{
    const struct domains *domains = &runtime->set.domains;
    return domains->chosen ? domains->chosen : &domains->all[load_relaxed(&runtime->configured_nics) != 0];
}

/* In lookup.c. Finds a poller by the number that users know it by. */
int runtime_poller(const struct peal_runtime *runtime, uint32_t number, struct poller **poller);
/* The direct poller that this thread steps, or NULL. */
struct poller *runtime_my_poller(const struct peal_runtime *runtime);
/* Finds or makes a poller's source with room for `demand`. Not under the lock. */
int runtime_reserve_source(struct peal_runtime *runtime, struct poller *poller, const struct domain *domain,
                           struct cq_demand demand, struct completion_source **source);

/* In services.c. Fills in `services`, before any domain is opened. */
void services_init(struct peal_runtime *runtime);

/* In blocking.c. Refuses a NULL runtime, and a forked child. */
int runtime_check(const struct peal_runtime *runtime);
/* Also refuses a call from a handler. */
int runtime_check_may_wait(const struct peal_runtime *runtime);
/* As runtime_check_may_wait(), and also makes it safe to open descriptors. */
int runtime_check_may_block(const struct peal_runtime *runtime);
/* These wait, and meanwhile step this thread's direct pollers. runtime_await() returns 0 or -ETIMEDOUT. */
void runtime_pause(struct peal_runtime *runtime, int64_t waited_ns);
void runtime_await_progress(struct peal_runtime *runtime, uint32_t seen, int64_t deadline_ns);
int runtime_await(struct peal_runtime *runtime, int fd, short events, int64_t deadline_ns);
void runtime_await_post(struct peal_runtime *runtime, sem_t *semaphore);

/* In private_data.c. */
int private_data_open(struct peal_runtime *runtime);

/* In domains.c. */
int domains_open_configured(struct peal_runtime *runtime);
void domains_close_all(struct peal_runtime *runtime);
/* Finds a NIC's open domain by its number. */
int runtime_domain(const struct peal_runtime *runtime, uint32_t number, const struct domain **domain);

/* Set only under the runtime's lock, and only in place of 0, while a domain may be closed to new users. */
#define DOMAINS_CHANGING (UINT32_C(1) << 31)

struct peal_runtime *domains_keep(struct peal_runtime *runtime);
void domains_let_go(struct peal_runtime *const *runtime);

/*
 * No open domain closes until the end of the block. An application's call needs this from when it picks a
 * domain until a listed channel, a listener or a region stands for its use. Not under the lock. `runtime` may
 * be NULL.
 */
#define KEEP_DOMAINS(runtime)                                                                  \
    struct peal_runtime *const kept_runtime __attribute__((cleanup(domains_let_go), unused)) = \
        domains_keep(runtime)
