/* The server: a command of its own, or a child process when a test is given no address. */
#pragma once

#include "perf/tool/setup/settings.h"

#include <sys/types.h>

/* Serves at the settings' address until a signal stops it. */
enum status server_run(const struct settings *settings);

/* Forks, so the process must have no runtime or thread yet. Call child_server_stop() even on failure. */
enum status child_server_start(const struct settings *settings, pid_t *process,
                               char address[static REASON_BYTES]);
/* Does nothing unless `process` is above 0. */
void child_server_stop(pid_t process);
