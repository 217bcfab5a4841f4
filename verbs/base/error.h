/* The per-thread error text, which peal_error() returns. Any thread. */
#pragma once

#include <errno.h>
#include <stdbool.h>

#include "ring/base/compiler.h"

enum {
    ERRNO_MAX = 4095,
};

RARE void error_format(int append_errno, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Sets error text that needs no formatting, for refusals that are part of normal running. */
void error_set(const char *static_text);

/* After dlopen(), a thread's first use of its error text may allocate. This gets that done in advance. */
void error_prepare(void);

/* Sets the error text, and yields the negative errno to return. */
#define refuse(code, ...) (error_format(0, __VA_ARGS__), -(code))
/* As refuse(), with the code and the system's text taken from `errno`. */
#define refuse_errno(...) (error_format(errno ? errno : EIO, __VA_ARGS__), error_last_errno())

/* A call that fails for one of these says nothing about what the host or its device has. */
static inline bool error_is_shortage(int code)
{
    return code == ENOMEM || code == ENOBUFS || code == EMFILE || code == ENFILE;
}

static inline int error_last_errno(void)
{
    const int code = errno;

    return code > 0 ? -code : -EIO;
}
