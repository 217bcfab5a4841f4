/* The table of options, and the help that is printed from it. */
#include "perf/tool/setup/settings.h"

#include <string.h>

#define AT(field) offsetof(struct settings, field)

enum {
    SHAPING = OPTION_SENT | OPTION_RECORDED,
    PACING = OPTION_RECORDED | OPTION_LATENCY,
    PLACING = OPTION_RECORDED | OPTION_SERVER,
};

/* clang-format off */
const struct option_spec option_specs[] = {
    {"test", 0, OPTION_CHOICE, AT(test), SHAPING, .argument = "latency|rate"},
    {"op", 0, OPTION_CHOICE, AT(op), SHAPING, "send|write|read|fadd|cas",
     "the operation", .initial = "send"},
    {"size", 's', OPTION_WHOLE, AT(size), SHAPING | OPTION_SWEPT, "BYTES",
     "of each operation, as in 64, 4K or 8M", "8", UNIT_BYTES, 0, 0x1p30},
    {"all", 'a', OPTION_FLAG, AT(all_sizes), .help = "sweep the sizes from 2 to 8M"},
    {"mode", 0, OPTION_CHOICE, AT(mode), SHAPING | OPTION_SERVER, "ring|direct",
     "through a poller's rings, or stepping the poller", .initial = "ring"},
    {"batch", 0, OPTION_WHOLE, AT(batch), SHAPING | OPTION_SWEPT, "N",
     "operations per flush", "1", UNIT_COUNT, 1, 4096},
    {"threads", 0, OPTION_WHOLE, AT(threads), SHAPING | OPTION_SWEPT, "N",
     "application threads", "1", UNIT_COUNT, 1, 256},
    {"channels", 'q', OPTION_WHOLE, AT(channels), SHAPING | OPTION_SWEPT, "N",
     "with fewer than threads, they are shared (one per thread)", NULL, UNIT_COUNT, 1, 4096},
    {"pollers", 0, OPTION_WHOLE, AT(pollers), SHAPING | OPTION_SWEPT, "N",
     "at each end, in ring mode", "1", UNIT_COUNT, 1, 256},
    {"window", 0, OPTION_WHOLE, AT(window), SHAPING | OPTION_SWEPT, "N",
     "most operations that a thread has outstanding on a channel", NULL, UNIT_COUNT, 1, 65536},
    {"served", 0, OPTION_FLAG, AT(served), SHAPING,
     .help = "shm: have the target serve one-sided operations, not map its region"},
    {"verify", 0, OPTION_FLAG, AT(verify), SHAPING, .help = "check every byte and value, which costs time"},
    {"breakdown", 0, OPTION_FLAG, AT(breakdown), PACING,
     .help = "time each operation's ring wait, post, device and delivery too"},

    {"count", 'n', OPTION_WHOLE, AT(count), OPTION_RECORDED, "N",
     "measured operations, over all threads", NULL, UNIT_COUNT, 1, 1e15},
    {"duration", 'D', OPTION_REAL, AT(duration_s), OPTION_RECORDED, "SECONDS",
     "how long to measure, without --count", "2", UNIT_SECONDS, 1e-3, 1e7},
    {"warmup", 0, OPTION_WHOLE, AT(warmup), OPTION_RECORDED, "N",
     "unmeasured operations first (up to 10k, for up to 0.1 s)", NULL, UNIT_COUNT, 0, 1e15},
    {"rate", 0, OPTION_REAL, AT(rate), PACING | OPTION_SENT | OPTION_SWEPT, "PER_SECOND",
     "open loop: time each operation from when it was due", NULL, UNIT_COUNT, 1e-2, 1e9},
    {"arrivals", 0, OPTION_CHOICE, AT(arrivals), PACING, "steady|poisson",
     "how an open loop is spaced", .initial = "steady"},
    {"burst", 0, OPTION_WHOLE, AT(burst), PACING | OPTION_SWEPT, "N",
     "operations of an open loop that fall due together", "1", UNIT_COUNT, 1, 1e6},
    {"cold", 0, OPTION_FLAG, AT(cold), PACING, .help = "two operations a second, by default for 20 s"},
    {"warm", 0, OPTION_REAL, AT(warm_s), PACING, "INTERVAL",
     "between an open loop's operations, rehearse one this often", NULL, UNIT_SECONDS, 1e-6, 1e3},
    {"evict", 0, OPTION_WHOLE, AT(evict_bytes), PACING, "BYTES",
     "between them, walk this much memory, as other work would", NULL, UNIT_BYTES, 4096, 0x1p30},
    {"load-curve", 0, OPTION_FLAG, AT(load_curve), PACING,
     .help = "find the highest rate, then sweep shares of it"},
    {"load-share", 0, OPTION_REAL, AT(load_share), PACING, .help = NULL},
    {"repeat", 0, OPTION_WHOLE, AT(repeat), 0, "N",
     "run everything N times, so that diff knows the spread", "1", UNIT_COUNT, 1, 1000},

    {"config", 0, OPTION_TEXT, AT(config), PLACING, "FILE",
     .help = "the library's configuration, which these options override"},
    {"provider", 0, OPTION_CHOICE, AT(provider), PLACING, "auto|shm|verbs|mlx5",
     "what carries the operations", .initial = "auto"},
    {"device", 'd', OPTION_TEXT, AT(device), PLACING, "NAME",
     .help = "the NIC (the first with an active port)"},
    {"ib-port", 'i', OPTION_WHOLE, AT(port), PLACING, "N",
     "the NIC's port (the first that is active)", NULL, UNIT_COUNT, 1, 255},
    {"gid-index", 'x', OPTION_WHOLE, AT(gid_index), PLACING, "N",
     "the source GID (the one most likely to reach the peer)", NULL, UNIT_COUNT, 0, 255},
    {"mtu", 'm', OPTION_WHOLE, AT(mtu_bytes), PLACING, "BYTES",
     "of a packet; the smaller end's is used (the port's)", NULL, UNIT_BYTES, 256, 4096},
    {"data-port", 0, OPTION_WHOLE, AT(data_port), OPTION_SERVER, "PORT",
     "server: the first of 32 on which tests' channels connect (any)", NULL, UNIT_COUNT, 1, 65504},
    {"cpus", 0, OPTION_TEXT, AT(cpus), PLACING, "LIST",
     .help = "the cores to use, as in 2-5,8 (all that are allowed)"},
    {"idle", 0, OPTION_CHOICE, AT(idle), PLACING, "auto|adaptive|spin",
     "auto spins if every busy thread has a core", .initial = "auto"},
    {"clock", 0, OPTION_CHOICE, AT(clock), OPTION_RECORDED, "auto|monotonic",
     "auto takes the processor's counter if it is steady", .initial = "auto"},
    {"timeout", 0, OPTION_REAL, AT(timeout_s), 0, "SECONDS",
     "fail if nothing completes for this long", "60", UNIT_SECONDS, 0.1, 1e6},

    {"json", 0, OPTION_FLAG, AT(json), .help = "print one JSON object"},
    {"csv", 0, OPTION_FLAG, AT(csv), .help = "print a header, and a row for each run"},
    {"save", 0, OPTION_TEXT, AT(save), 0, "FILE", .help = "write that JSON to a file, whatever is printed"},
    {"hgrm", 0, OPTION_TEXT, AT(hgrm), OPTION_LATENCY, "FILE",
     .help = "save the distribution in HdrHistogram's format, in microseconds"},
    {"label", 0, OPTION_TEXT, AT(label), 0, "TEXT", .help = "a name for the results"},
    {"budget", 0, OPTION_TEXT, AT(budget), 0, "LIMITS",
     .help = "fail if a limit is missed, as in p99.9=20us,ops_per_s=1M"},
    {"expose", 0, OPTION_TEXT, AT(expose), PLACING, "NAME",
     .help = "show the measured runtime's counters to peal-info --watch NAME"},
    {0},
};
/* clang-format on */

_Static_assert(COUNT_OF(option_specs) <= 64, "`given` has one bit for each option");

const struct option_spec *option_named(const char *name)
{
    const struct option_spec *option = option_specs;

    while (option->name && strcmp(option->name, name) != 0)
        option++;
    return option;
}

void options_print_help(FILE *file)
{
    enum {
        HELP_COLUMN = 36,
    };

    for (const struct option_spec *option = option_specs; option->name; option++) {
        if (!option->help)
            continue;
        int width = option->letter ? fprintf(file, "  -%c, ", option->letter) : fprintf(file, "      ");

        width += fprintf(file, "--%s %s%s", option->name, option->argument ? option->argument : "",
                         option->traits & OPTION_SWEPT ? "..." : "");
        fprintf(file, "%*s %s", HELP_COLUMN - width, "", option->help);
        if (option->initial)
            fprintf(file, " (%s)", option->initial);
        fputc('\n', file);
    }
}
