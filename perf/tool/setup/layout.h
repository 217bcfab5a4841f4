/* Fits the busy threads of both ends to the cores that they have. */
#ifndef PERF_TOOL_SETUP_LAYOUT_H
#define PERF_TOOL_SETUP_LAYOUT_H

#include "perf/common/cores.h"
#include "perf/tool/setup/workload.h"

/* What one end has to offer. */
struct resources {
    cpu_set_t cores;
    bool emulated;       /* its device is software, which needs a core of its own */
    bool taken;          /* another test is using those cores */
    enum peal_idle idle; /* a server's own choice, which overrides its client's */
};

enum server_place {
    SERVER_ELSEWHERE,
    SERVER_SAME_HOST,
    SERVER_OWN, /* started by this program, and so free to be folded into it */
};

/* How one end runs. */
struct placement {
    cpu_set_t cores; /* a poller on each; for a direct initiator, unused */
    bool fits;       /* every busy thread has a core to itself */
    bool spins;
};

struct layout {
    bool one_process;       /* the initiator's pollers serve both ends */
    cpu_set_t thread_cores; /* for the application's threads; empty if they are left to the scheduler */
    struct placement initiator;
    struct placement target;
};

enum status layout_plan(const struct settings *settings, const struct workload *workload,
                        const struct resources *here, const struct resources *there, enum server_place place,
                        struct layout *layout);

/* One sentence on how the ends were placed. */
void layout_describe(const struct layout *layout, enum mode mode, char *text, size_t capacity);

#endif
