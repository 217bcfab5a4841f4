/* peal-info's report is one JSON object. The text is made from it, so the two agree. */
#pragma once

#include "perf/common/host.h"

/* Each adds the member that it is named after. A part that cannot be queried gets an "error" instead. */
enum status add_devices(json_object *report);
void add_deviceless(json_object *report, const struct peal_config *config); /* shm and tcp */
void add_topology(json_object *report);
enum status add_choice(json_object *report, const struct peal_config *config);
void add_configuration(json_object *report, const struct peal_config *config);
/* Reads /proc and /sys under `root`, which is "" for this host. `cpus` is the pollers' list, or NULL. */
void add_checks(json_object *report, const char *root, const char *cpus);

/* The limit that control groups put on this process's CPU time. */
struct quota {
    bool known;
    double cpus; /* 0 without a limit */
    double period_us;
    struct text file; /* the one that sets the limit */
};

/* The tightest from the process's own group upwards, in cgroup version 1 or 2. */
struct quota quota_read(const char *root);

void print_report(json_object *report);

/* A node of -1 becomes null. */
static inline void add_node(json_object *parent, int32_t numa_node)
{
    json_add(parent, "numa_node", numa_node >= 0 ? json_object_new_int(numa_node) : NULL);
}

/* Passes on the result of a peal call, and notes why it failed if it did. */
static inline int note_error(json_object *parent, int result)
{
    if (result < 0)
        json_add_text(parent, "error", peal_error());
    return result;
}
