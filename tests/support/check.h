/*
 * Checks and deadlines that work anywhere: in a Criterion test, on a second thread, in a forked child and in
 * a plain program. A failed check does not return.
 */
#pragma once

#include <peal.h>
#include <stdbool.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* How long to wait for what must happen. It is long enough for an emulated guest on a busy host. */
#define PATIENCE_NS (20 * PEAL_SECOND)
/* How long to watch for what must not happen. */
#define GLANCE_NS (20 * PEAL_MILLISECOND)

#define FAIL(...) check_failed(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s is false", #condition))
#define CHECK_EQ(actual, expected) \
    check_equal(__FILE__, __LINE__, #actual, (int64_t)(actual), (int64_t)(expected))
/* Gives the result of a peal call, which must not be negative. */
#define OK(call) check_succeeded(__FILE__, __LINE__, #call, (call))
/* The call must fail with -error, and peal_error() must then mention `cause`, in any case. */
#define CHECK_REFUSED(call, error, cause) check_refused(__FILE__, __LINE__, #call, (call), (error), (cause))

/* Runs `step` and yields until `condition` holds. */
#define AWAIT(condition, step)                                                        \
    for (const int64_t await_deadline_ns = test_now_ns() + PATIENCE_NS; !(condition); \
         check_deadline(__FILE__, __LINE__, #condition, await_deadline_ns))           \
    step

_Noreturn void check_failed(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void check_equal(const char *file, int line, const char *text, int64_t actual, int64_t expected);
int64_t check_succeeded(const char *file, int line, const char *text, int64_t result);
void check_refused(const char *file, int line, const char *text, int64_t result, int error,
                   const char *cause);
/*
 * Fails once the deadline has passed. Otherwise it yields, since what is awaited may need this core. Once a
 * wait has grown long it naps instead, which leaves the core to other tests.
 */
void check_deadline(const char *file, int line, const char *text, int64_t deadline_ns);

int64_t test_now_ns(void);
void test_sleep(int64_t duration_ns);

/* Printed before each failure, if set. */
extern const char *check_context;
/* Offered each failure first. If it returns, the text is printed and the process ends with status 1. */
extern void (*check_reporter)(const char *text);
