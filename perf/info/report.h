/* The report is one JSON object, which each part adds to. The text is made from it, so the two agree. */
#ifndef PERF_INFO_REPORT_H
#define PERF_INFO_REPORT_H

#include <peal.h>

#include "perf/common/json.h"
#include "perf/common/status.h"

/* Each adds the member of its name. What cannot be asked has an "error" in its place. */
enum status add_devices(json_object *report);
void add_shm(json_object *report);
void add_topology(json_object *report);
enum status add_choice(json_object *report, const struct peal_config *config);
void add_configuration(json_object *report, const struct peal_config *config);
/* Reads /proc and /sys under `root`, which is "" for this host. `cpus` is the pollers' list, or NULL. */
void add_checks(json_object *report, const char *root, const char *cpus);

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

#endif
