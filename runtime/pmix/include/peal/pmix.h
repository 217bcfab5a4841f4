/* Groups that mpirun, srun or any other PMIx launcher starts. The pkg-config name is peal-pmix. */
#ifndef PEAL_PMIX_H
#define PEAL_PMIX_H

#include <peal.h>

/**
 * As peal_group_open(), for all the processes of the launcher's job, each of which calls it. The launcher
 * gives `rank`, `ranks` and the all-gather, so leave those and `hosts` out; `options` may be NULL.
 *
 * PMIx is in use only during the call, and MPI may be using it too. Open a process's groups one at a time.
 *
 * Returns 0, or a negative errno: -ENOTCONN if no PMIx launcher started this process.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_pmix_group_open(struct peal_runtime *runtime, const struct peal_group_options *options,
                                  struct peal_group **group);

#endif
