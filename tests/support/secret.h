/* Secret files for tests. */
#pragma once

#include "tests/support/end.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define SECRET "k3Jx9QvT2mWp7LcZ"
#define OTHER_SECRET "k3Jx9QvT2mWp7LcY"

/* Gives the path of a file with this text, or NULL for none. The path lasts until the next call. */
static inline const char *secret_file_with(const char *text)
{
    static char path[32];

    if (!text)
        return NULL;

    const int fd = memfd_create("secret", MFD_CLOEXEC);
    CHECK_EQ(write(fd, text, strlen(text)), strlen(text));
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return path;
}

/* A runtime on the provider under test, and a queue. */
static inline struct end end_with_secret(const char *text)
{
    return END(.secret_file = secret_file_with(text));
}
