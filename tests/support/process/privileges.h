/* Makes this process an ordinary user's. There is no way back, so do it in a child. */
#ifndef PEAL_TESTS_SUPPORT_PROCESS_PRIVILEGES_H
#define PEAL_TESTS_SUPPORT_PROCESS_PRIVILEGES_H

#include "tests/support/check.h"

#include <grp.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    NOBODY = 65534,
    USUAL_LIMIT_BYTES = 8 << 20, /* the kernel's default for locked memory */
};

static inline void set_limit(rlim_t bytes)
{
    struct rlimit limit;

    CHECK_EQ(getrlimit(RLIMIT_MEMLOCK, &limit), 0);
    limit.rlim_cur = bytes < limit.rlim_max ? bytes : limit.rlim_max;
    CHECK_EQ(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
}

static inline void lose_privileges(rlim_t limit_bytes)
{
    set_limit(limit_bytes);
    if (geteuid() == 0)
        CHECK(setgroups(0, NULL) == 0 && setgid(NOBODY) == 0 && setuid(NOBODY) == 0);
}

#endif
