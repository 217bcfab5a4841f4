/* Keeps the reason for each thread's last failure, and ends the program with one. */
#include "perf/common/status.h"

#include <errno.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum {
    LINE_PAIR_BYTES = 128, /* prefetchers fetch cache lines in pairs */
};

static _Thread_local char last_reason[REASON_BYTES];
void (*exit_hook)(void);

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

void exit_failed(void)
{
    if (exit_hook)
        exit_hook();
    exit(conclude(program_invocation_short_name, STATUS_FAILED));
}

enum status status_of_setup(int result)
{
    const bool misconfigured = result == -EINVAL || result == -ENODEV || result == -EOPNOTSUPP ||
                               result == -EAFNOSUPPORT || result == -EPROTONOSUPPORT ||
                               result == -ENAMETOOLONG || result == -ENODATA || result == -ENOENT;

    return result >= 0 ? STATUS_OK : misconfigured ? refuse("%s", peal_error()) : fail_as_peal_did();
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

    if (!memory)
        die("no memory for %zu bytes", bytes);
    return memset(memory, 0, bytes);
}
