/* How a step ended, and why. A status is also the exit status, so it travels up to main() unchanged. */
#pragma once

#include <peal.h>
#include <stdio.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF_LIKE(format_at) __attribute__((format(printf, (format_at), (format_at) + 1)))
#define ALWAYS_INLINE inline __attribute__((always_inline))
#define UNLIKELY(condition) __builtin_expect((condition), 0)

enum status {
    STATUS_OK,
    STATUS_FAILED,
    STATUS_USAGE, /* bad usage or configuration */
};

enum {
    REASON_BYTES = 512,
};

/* Sets the reason for this thread's last failure. The arguments may include reason(), to add context. */
PRINTF_LIKE(1) void set_reason(const char *format, ...);
const char *reason(void);

/* Macros, so that static analysis sees the status. */
#define fail(...) (set_reason(__VA_ARGS__), STATUS_FAILED)
#define refuse(...) (set_reason(__VA_ARGS__), STATUS_USAGE)
#define fail_as_peal_did() fail("%s", peal_error())
/* For a process that has nothing to clean up or to report after a failure. */
#define die(...) (set_reason(__VA_ARGS__), exit_failed())

/* Prints the reason and exits. If `exit_hook` is set, it is called first, and may end the process itself. */
__attribute__((cold)) _Noreturn void exit_failed(void);
extern void (*exit_hook)(void);

/* Passes on the result of a peal call, or dies with peal's message. */
static ALWAYS_INLINE int64_t must(int64_t result)
{
    if (UNLIKELY(result < 0))
        die("%s", peal_error());
    return result;
}

/* For the result of opening a runtime, listening or connecting: STATUS_USAGE if the user chose wrongly. */
enum status status_of_setup(int result);

/* Prints the reason for anything but STATUS_OK, and returns the exit status. */
int conclude(const char *program, enum status status);

/* Fails if anything that was written to the file has been lost. */
enum status close_output(FILE *file, const char *path);

/* Zeroed memory that shares no cache line and will not fault. Dies if there is none. */
__attribute__((returns_nonnull, malloc)) void *allocate(size_t count, size_t size);
