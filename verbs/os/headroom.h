/* How much more memory this process can fault in before the kernel would kill something to find it. */
#pragma once

#include "ring/base/compiler.h"

/*
 * Returns 0, or -ENOMEM with error text that names the limit: the host's memory, or a cgroup's. Page cache
 * and free swap count as room, and a limit that cannot be read as none. Less than a megabyte always passes.
 */
int headroom_check(uint64_t bytes, const char *purpose);
/* As headroom_check(), for the anonymous pages of a page-aligned range that are not resident yet. */
int headroom_check_range(const void *start, size_t length, const char *purpose);
