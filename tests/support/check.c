/* Reports failed checks. */
#include "tests/support/check.h"

#include <inttypes.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
    EAGER_NS = 5000000,
    NAP_NS = 100000,
};

const char *check_context;
void (*check_reporter)(const char *text);

void check_failed(const char *file, int line, const char *format, ...)
{
    char reason[1024];
    char text[1280];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    if (check_context)
        snprintf(text, sizeof text, "%s:%d: [%s] %s", file, line, check_context, reason);
    else
        snprintf(text, sizeof text, "%s:%d: %s", file, line, reason);

    if (check_reporter)
        check_reporter(text);
    fprintf(stderr, "%s\n", text);
    _exit(1);
}

/* Negative numbers in these tests are nearly always errnos. */
static const char *errno_name(int64_t value)
{
    const char *name = value < 0 && value > -4096 ? strerrorname_np((int)-value) : NULL;
    return name ? name : "";
}

void check_equal(const char *file, int line, const char *text, int64_t actual, int64_t expected)
{
    if (actual != expected)
        check_failed(file, line, "%s is %" PRId64 "%s, not %" PRId64 "%s (last error: %s)", text, actual,
                     errno_name(actual), expected, errno_name(expected), peal_error());
}

int64_t check_succeeded(const char *file, int line, const char *text, int64_t result)
{
    if (result < 0)
        check_failed(file, line, "%s gave %s: %s", text, errno_name(result), peal_error());
    return result;
}

void check_refused(const char *file, int line, const char *text, int64_t result, int error, const char *cause)
{
    check_equal(file, line, text, result, -error);
    if (!*peal_error() || !strcasestr(peal_error(), cause))
        check_failed(file, line, "%s: the error \"%s\" does not mention \"%s\"", text, peal_error(), cause);
}

void check_deadline(const char *file, int line, const char *text, int64_t deadline_ns)
{
    const int64_t left_ns = deadline_ns - test_now_ns();

    if (left_ns < 0)
        check_failed(file, line, "gave up waiting until %s", text);
    if (left_ns > PATIENCE_NS - EAGER_NS)
        sched_yield();
    else
        test_sleep(NAP_NS);
}

int64_t test_now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * PEAL_SECOND + now.tv_nsec;
}

void test_sleep(int64_t duration_ns)
{
    const struct timespec duration = {duration_ns / PEAL_SECOND, duration_ns % PEAL_SECOND};

    nanosleep(&duration, NULL);
}
