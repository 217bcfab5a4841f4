/* Copies the public API's size-prefixed structs in and out. Calls that fail set the error text. */
#pragma once

#include <stddef.h>

/* A caller from an older release gives fewer bytes, and one from a newer release more, which must be zero. */
int sized_read(void *ours, size_t size, const void *theirs, const char *type);
/* Fills in as much as the caller's struct has room for, and zeroes what this release does not know. */
int sized_write(void *theirs, const void *ours, size_t size, const char *type);
