/* The server: a command of its own, or a child process when no address is given. */
#ifndef PERF_TOOL_SERVER_SERVER_H
#define PERF_TOOL_SERVER_SERVER_H

#include "perf/tool/setup/settings.h"

#include <sys/types.h>

enum {
    SERVER_ADDRESS_BYTES = 128,
};

/* Serves at the settings' address until told to stop. */
enum status server_run(const struct settings *settings);

struct own_server {
    pid_t process;
    char address[SERVER_ADDRESS_BYTES];
};

/* Forks, so call it before this process has a runtime or a thread. */
enum status own_server_start(const struct settings *settings, struct own_server *server);
void own_server_stop(const struct own_server *server);

#endif
