/* Runs another project's own benchmark as a trial: its server on the upper core, and its client on the lower.
 */
#pragma once

#include "perf/common/text.h"

struct program {
    const char *path;           /* or a name to look for in PATH */
    struct text server, client; /* their arguments, with spaces between them */
    const char *marker;         /* the result is in the client's last line that has this */
};

/*
 * In a trial's process, which first moves to a network of its own: such a server takes a fixed port, and may
 * listen on every address. Returns the line of the result, from the marker on.
 */
struct text program_run(const struct program *program);
