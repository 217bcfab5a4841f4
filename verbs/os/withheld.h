/*
 * Mappings that a forked child must not read: any access there faults. Leaving them out of the child is not
 * enough, since its next mapping could take their addresses, so the child reserves those as it starts.
 */
#pragma once

#include <stddef.h>

/* Returns 0, or -ENOMEM with the error text set. */
int withheld_add(void *address, size_t length);
/* Before a mapping is unmapped. Does nothing for a mapping that was never added. */
void withheld_remove(void *address);
