/* How a step ended, and why. The values are the exit statuses, so a failure travels up to main() as it is. */
#ifndef PERF_COMMON_STATUS_H
#define PERF_COMMON_STATUS_H

#include <stdio.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF_LIKE(format_at) __attribute__((format(printf, (format_at), (format_at) + 1)))

enum status {
    STATUS_OK,
    STATUS_FAILED,
    STATUS_USAGE, /* bad usage or configuration */
};

enum {
    REASON_BYTES = 512,
};

/* Sets this thread's reason. The arguments may include the last one, to put it in context. */
PRINTF_LIKE(1) void set_reason(const char *format, ...);
const char *reason(void);

/* Macros, so that static analysis sees the status. */
#define fail(...) (set_reason(__VA_ARGS__), STATUS_FAILED)
#define refuse(...) (set_reason(__VA_ARGS__), STATUS_USAGE)

/* Prints the reason for anything but STATUS_OK, and returns the exit status. */
int conclude(const char *program, enum status status);

/* Fails if anything that was written to the file has been lost. */
enum status close_output(FILE *file, const char *path);

/* Zeroed memory that shares no cache line and will not fault. Ends the program if there is none. */
__attribute__((returns_nonnull, malloc)) void *allocate(size_t count, size_t size);

#endif
