/* peal-perf's commands. Each gets its own name as `argv[0]`. */
#ifndef PERF_TOOL_COMMANDS_H
#define PERF_TOOL_COMMANDS_H

#include "perf/common/status.h"

enum status command_test(int argc, char **argv);
enum status command_server(int argc, char **argv);
enum status command_report(int argc, char **argv);
enum status command_plot(int argc, char **argv);
enum status command_diff(int argc, char **argv);

#endif
