/* What the tools ask of the operating system: files, threads, limits, and facts about the machine. */
#pragma once

#include "perf/common/json.h"
#include "perf/common/text.h"

#include <pthread.h>

/* The rest of a file's first line that begins with `prefix`, without leading blanks; "" if there is none. */
struct text read_line(const char *path, const char *prefix);

/* Returns 0, or an errno: EFBIG beyond `most_bytes`. The caller frees `*bytes` in either case. */
int read_to_end(int descriptor, size_t most_bytes, char **bytes, size_t *length);

enum status spawn_thread(pthread_t *thread, void *(*body)(void *argument), void *argument);

/* Raises the soft limit on descriptors, since each channel or runtime may hold some. */
void allow_all_descriptors(void);

/* Adds the name, kernel, architecture, processor and number of cores. */
void host_describe(json_object *into);
/* The same for all processes under one running kernel, and so on the same cores. */
struct text host_boot_id(void);
