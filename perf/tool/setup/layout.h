/* Fits the busy threads of the client (the initiator) and the server (the target) to their cores. */
#pragma once

#include "perf/common/cores.h"
#include "perf/tool/setup/workload.h"

/* What one end has to offer. */
struct resources {
    cpu_set_t cores;
    bool emulated;       /* its device is software, which needs a core of its own */
    bool taken;          /* another test is using those cores */
    enum peal_idle idle; /* the server's own choice, which overrides the client's */
};

enum server_place {
    SERVER_ELSEWHERE,
    SERVER_SAME_HOST,
    SERVER_OWN, /* started by this program, and so free to be embedded in it */
};

/* How one end runs. */
struct placement {
    cpu_set_t cores; /* one for each poller; unused for an initiator in direct mode */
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
struct text layout_describe(const struct layout *layout, enum mode mode);
