/* How the larger examples give up. */
#ifndef CHECK_H
#define CHECK_H

#include <err.h>
#include <peal.h>

/* Passes on the result of a call to peal, or exits with its reason for failing. */
static inline int64_t check(int64_t result)
{
    if (result < 0)
        errx(1, "%s", peal_error());
    return result;
}

#endif
