/* Showing a runtime's counters to other processes. Include <peal.h>. */
#ifndef PEAL_EXPOSE_H
#define PEAL_EXPOSE_H

#include <peal/runtime.h>

/** No exposed runtime has a longer name. */
#define PEAL_EXPOSE_NAME_MAX 64
/** For printf: the abstract Unix socket of an exposed runtime, from its effective user ID and its name. */
#define PEAL_EXPOSE_SOCKET "peal/watch/%u/%s"
/** Of the snapshot that the socket gives. Keys may be added within a version. */
#define PEAL_EXPOSE_VERSION 1

/**
 * Lets this user's other processes read the counters of peal_poller_info(), as `peal-info --watch NAME` does,
 * until peal_close(). The control thread answers them. They can change nothing, and are never waited for.
 * `name` is printable ASCII without spaces; NULL stands for the program's name and its process ID.
 *
 * Returns 0, or a negative errno: -EADDRINUSE if the name is taken.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_expose(struct peal_runtime *runtime, const char *name);

#endif
