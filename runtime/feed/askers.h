/*
 * What a feed on mcast:// knows of its subscribers and their hosts. The feed's own thread has it.
 *
 * Nobody is refused for want of a place. A subscriber that loses its place still hears the group, and its
 * next request gives it another.
 */
#pragma once

#include <pthread.h>

#include "ring/base/list.h"
#include "verbs/mcast/packet.h"
#include "verbs/mcast/ud.h"

enum {
    ASKER_BUCKETS = 256,
};

/* What has been sent to a subscriber or a host in one round. */
struct ration {
    uint64_t round;
    int64_t bytes;
};

/* A port of the fabric. Its subscribers share one address handle. */
struct host {
    struct list node;
    struct list askers; /* those that have left come first, and then the longest silent */
    uint32_t asker_count;
    int64_t empty_beats;

    struct list in_turn; /* linked to itself while it is in no list */
    struct list asking;  /* its subscribers whose turns go round */
    struct ration ration;

    struct ud_peer path;
    bool has_path;
    bool doubts_path;       /* its address may have moved to another NIC */
    struct ud_peer retired; /* the path before, which a send may still be using */
    int64_t next_lookup_ns;

    /* Making a handle can take a second, so another thread does that. */
    struct list in_lookups; /* linked to itself while there is no such thread */
    pthread_t thread;
    const struct ud *ud;
    struct ud_peer sought;
    int result;
    _Atomic bool is_looked_up;
};

struct asker {
    struct list in_bucket;
    struct list in_host;
    struct list in_turn; /* linked to itself unless a request is being answered */
    struct host *host;
    uint32_t qp_number;
    struct packet request;
    uint32_t next_bit;
    struct ration ration;
    int64_t silent_beats;
    bool has_left; /* it is kept for a while, as its requests may be late */
};

struct askers {
    /* Set before askers_open(). */
    const struct ud *ud;
    uint32_t places;
    int64_t patience; /* in beats */

    _Atomic uint32_t subscriber_count; /* any thread reads it */
    uint32_t count;                    /* with those that have just left */
    struct list buckets[ASKER_BUCKETS];
    struct list hosts;
    uint32_t host_count;
    struct list lookups;
    uint32_t lookup_count;
};

void askers_open(struct askers *askers);
/* Waits for the lookups that are under way. */
void askers_close(struct askers *askers);

/* Notes a REQUEST or a LEAVE. Returns the subscriber if it now has a request to be answered, or NULL. */
struct asker *askers_hear(struct askers *askers, const struct ud_source *source, const struct packet *packet);
/* Takes the address handles that have been made since the last call. */
void askers_take_paths(struct askers *askers);
/* Once for each beat. Forgets those that have been silent for too long. */
void askers_sweep(struct askers *askers);

static inline void leave_list(struct list *node)
{
    list_remove(node);
    list_init(node);
}
