/* How far apart things are in a host, as hwloc sees it. Calls that fail set the message. */
#pragma once

#include <hwloc.h>

#include "verbs/device/host/target.h"

/* Nearest first. */
enum proximity {
    PROXIMITY_DEVICE,
    PROXIMITY_SWITCH,
    PROXIMITY_HOST_BRIDGE,
    PROXIMITY_NODE,
    PROXIMITY_PACKAGE,
    PROXIMITY_UNKNOWN, /* it may be near, so it beats what is known to be far */
    PROXIMITY_REMOTE,
};

struct distance {
    enum proximity proximity;
    uint64_t steps; /* within a proximity: PCI bridges crossed, or the firmware's NUMA distance */
};

/* Loads this host's, PCI tree and all, or `xml_path`'s. Slow. End it by hwloc_topology_destroy(). */
int topology_load(const char *xml_path, hwloc_topology_t *topology);

/* Gives NULL for a place that is not there, and refuses with -ENOENT if that was named. */
int topology_find_place(hwloc_topology_t topology, const struct place *place, hwloc_obj_t *object);
/* A device's PCI function, or failing that its node, or NULL. */
hwloc_obj_t topology_find_device(hwloc_topology_t topology, const struct peal_device_info *device);

/* Either object may be NULL. */
struct distance topology_distance(hwloc_topology_t topology, hwloc_obj_t from, hwloc_obj_t to);

/* Describes as many GPUs as there is room for, and returns how many there are. */
size_t topology_list_gpus(hwloc_topology_t topology, struct peal_gpu_info *gpus, size_t capacity);
