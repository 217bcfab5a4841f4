/* One use of everything that a group has, for every way of starting one. */
#pragma once

#include "tests/support/check.h"

/* The group's channels deliver to `queue`, with tags from `tag_base`. */
void tour(struct peal_runtime *runtime, struct peal_queue *queue, struct peal_group *group,
          uint64_t tag_base);
enum peal_provider provider_to(struct peal_runtime *runtime, const struct peal_group *group, uint32_t rank);
