/* The command line of `latency`, `rate` and `server`: settings, and the lists of values to sweep. */
#pragma once

#include "perf/tool/setup/settings.h"

enum {
    SWEEP_MAX_AXES = 9,
    SWEEP_MAX_VALUES = 64,
    SWEEP_MAX_POINTS = 10000,
};

struct axis {
    const struct option_spec *option;
    double values[SWEEP_MAX_VALUES];
    size_t count;
};

/* Every combination of its axes' values. The last axis changes fastest. */
struct sweep {
    struct settings base; /* first, so that the sweep can stand for it while options are parsed */
    struct axis axes[SWEEP_MAX_AXES];
    size_t axis_count;
};

/* `argv[0]` is the command. For a test, every point of the sweep has been checked on return. */
enum status arguments_parse(int argc, char **argv, struct sweep *sweep);

size_t sweep_size(const struct sweep *sweep);
/* `name` gets what sets the point apart from the others, as in "size 64, batch 16". */
struct settings sweep_point(const struct sweep *sweep, size_t index, struct text *name);
