/* The library's configuration, in layers: the --config file, then the options, then what a test needs. */
#pragma once

#include "perf/tool/setup/layout.h"

/* Reads the --config file into the settings, if they name one, and warns of keys that will have no effect. */
enum status configuration_load(struct settings *settings);

/* For the control connection to `address`, which may be NULL. It takes the same path as the test does. */
struct peal_config configuration_for_control(const struct settings *settings, const char *address);

/*
 * Opens the runtime that one end is measured through: with that many direct pollers or, if there are none,
 * a ring poller on each of the placement's cores. Adds every key, with its value in effect, to `record`.
 */
enum status configuration_open(const struct settings *settings, const struct workload *workload,
                               const struct placement *placement, uint64_t direct_pollers,
                               json_object *record, struct peal_runtime **runtime);
