/* Masked atomics worked out one bit at a time, to compare a provider's with. */
#pragma once

#include "tests/support/pair.h"

/*
 * Submits `count` masked atomics on one target, of both kinds in no pattern and all in flight together. Each
 * reply, and the target in the end, must be as the reference has it. `target` is the peer's memory.
 */
#define CHECK_MASKED(end, remote, offset, target, length, count) \
    check_masked(__FILE__, __LINE__, (end), (remote), (offset), (target), (length), (count))
void check_masked(const char *file, int line, struct end *end, struct peal_remote remote, uint64_t offset,
                  void *target, size_t length, size_t count);
