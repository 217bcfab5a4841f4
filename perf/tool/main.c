/* peal-perf: picks the command, and turns its status into the exit status. */
#include "perf/tool/commands.h"

#include <string.h>

static const struct command {
    const char *name;
    const char *arguments;
    const char *help;
    enum status (*run)(int argc, char **argv);
} commands[] = {
    {"latency", "[ADDRESS]", "time round trips, one at a time; an open loop with --rate", command_test},
    {"rate", "[ADDRESS]", "count operations, as fast as they go", command_test},
    {"server", "ADDRESS", "serve clients until signalled", command_server},
    {"report", "[-o PAGE] FILE...", "plot runs saved by --json as one HTML page; takes --budget",
     command_draw},
    {"plot", "[-o SVG] FILE...", "draw their percentile curves as one SVG; takes --title TEXT", command_draw},
    {"check", "FILE...", "fail if a saved run misses --budget LIMITS", command_check},
    {"diff", "BEFORE AFTER", "compare saved runs; takes --fail-on-regression", command_diff},
};

static void print_help(void)
{
    puts("Measures peal's latency and message rate.\n");
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        printf("  peal-perf %-7s %-18s %s\n", commands[i].name, commands[i].arguments, commands[i].help);
    puts("\nAn ADDRESS is shm://NAME, or HOST:PORT after tcp://, rdma:// or cm://. Without one, both ends "
         "run here.\n"
         "Options marked ... take a list or a doubling range, as in 8,64 or 8..4K, and sweep it.\n");
    options_print_help(option_specs);
    puts("\nExit status: 0 for success, 1 for a failed run or gate, 2 for bad usage or configuration.");
}

static enum status dispatch(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0) {
            print_help();
            return STATUS_OK;
        }
    }
    if (argc < 2)
        return refuse("give a command: latency, rate, server, report, plot, check or diff; see --help");
    if (strcmp(argv[1], "--version") == 0) {
        puts("peal-perf " PEAL_VERSION);
        return STATUS_OK;
    }
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(argv[1], commands[i].name) == 0)
            return commands[i].run(argc - 1, argv + 1);
    }
    return refuse("there is no command '%s'; see --help", argv[1]);
}

int main(int argc, char **argv)
{
    return conclude("peal-perf", dispatch(argc, argv));
}
