/* Groups that mpirun, srun or any other PMIx launcher starts. The pkg-config name is peal-pmix. */
#ifndef PEAL_PMIX_H
#define PEAL_PMIX_H

#include <peal.h>

/**
 * As peal_group_open(), for all the processes of the launcher's job, each of which calls it. The launcher
 * gives `rank`, `ranks` and the all-gather, so leave those and `hosts` out; `options` may be NULL.
 *
 * `timeout_ns` covers every call of PMIx, whatever the launcher makes of it. A thread of peal's makes those
 * calls, and stays after a timeout until the launcher answers. Otherwise PMIx is in use only during this
 * call. MPI may be using it too. Open a process's groups one at a time.
 *
 * Returns 0, or a negative errno: -ENOTCONN if no PMIx launcher started this process.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_pmix_group_open(struct peal_runtime *runtime, const struct peal_group_options *options,
                                  struct peal_group **group);

#endif
