/* Keeps each thread's reason for its last failure. */
#include "perf/common/status.h"

#include <errno.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    LINE_PAIR_BYTES = 128, /* prefetchers fetch cache lines in pairs */
};

static _Thread_local char last_reason[REASON_BYTES];

void set_reason(const char *format, ...)
{
    char text[REASON_BYTES] = "";
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    memcpy(last_reason, text, sizeof text);
}

const char *reason(void)
{
    return last_reason;
}

int conclude(const char *program, enum status status)
{
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == STATUS_OK)
        status = fail("cannot write to standard output: %s", strerror(errno));
    if (status != STATUS_OK)
        fprintf(stderr, "%s: %s\n", program, last_reason);
    return (int)status;
}

enum status close_output(FILE *file, const char *path)
{
    const bool damaged = ferror(file);

    return fclose(file) != 0 || damaged ? fail("cannot write %s: %s", path, strerror(errno)) : STATUS_OK;
}

void *allocate(size_t count, size_t size)
{
    const size_t bytes = (count * size / LINE_PAIR_BYTES + 1) * LINE_PAIR_BYTES;
    void *memory = aligned_alloc(LINE_PAIR_BYTES, bytes);

    if (!memory) {
        fprintf(stderr, "%s: no memory for %zu bytes\n", program_invocation_short_name, bytes);
        exit(STATUS_FAILED);
    }
    return memset(memory, 0, bytes);
}
