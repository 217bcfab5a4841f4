/* Orders ports by how well they suit a place. It asks no device, and so works for any host's topology. */
#pragma once

#include "verbs/device/host/topology.h"

struct candidate {
    struct peal_device_info device;
    uint32_t port;
    uint32_t speed_mbps;
    bool active;
    bool hardware;

    /* What ranking finds. */
    struct distance distance;
    uint64_t lot; /* orders ties */
    struct peal_device_choice choice;
};

/*
 * Only efa drives an EFA, and it drives nothing else. Drops the candidates of the wrong kind, and returns how
 * many are left. If all are wrong, all stay, for device_choose_provider() to say why.
 */
size_t keep_candidates_for(enum peal_provider provider, struct candidate *candidates, size_t count);

/*
 * Sorts the candidates, best first, and fills in each one's `choice`. Without a topology all are equally
 * near. `key` may be NULL. Refuses with -ENOENT if a named place is not in the topology.
 */
int rank_candidates(hwloc_topology_t topology, const struct place *place, const char *key,
                    struct candidate *candidates, size_t count);
