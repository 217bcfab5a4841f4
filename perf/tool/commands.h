/* peal-perf's commands, and the JSON that they print. Each command gets its own name as `argv[0]`. */
#pragma once

#include "perf/tool/client/run.h"

enum status command_test(int argc, char **argv);
enum status command_server(int argc, char **argv);
enum status command_draw(int argc, char **argv);
enum status command_check(int argc, char **argv);
enum status command_diff(int argc, char **argv);

/* `failure` is NULL if the run succeeded. */
json_object *result_make(const struct outcome *outcome, const char *failure);
/* What --json prints: the only result, or if there may be several, an object that holds them as "runs". */
json_object *result_document(json_object *results, bool several);
