/* Changes to a configuration, which are applied together or not at all. Calls that fail set the message. */
#pragma once

#include <peal/runtime.h>

#include "runtime/config/table.h"

struct draft {
    struct peal_config config;
    struct peal_config *target;
    uint32_t places[CONFIG_KEYS_MAX]; /* for each key, the line or variable that set it, counted from 1 */
};

int draft_begin(struct draft *draft, struct peal_config *target);
int draft_set(struct draft *draft, const struct setting *setting, struct span value, const char *origin);
int draft_commit(const struct draft *draft);

/* Notes that `place` sets this key. Returns the place that has already done so, or 0. */
uint32_t draft_claim(struct draft *draft, const struct setting *setting, uint32_t place);
