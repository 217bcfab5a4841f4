/* How the larger examples start, and give up. */
#ifndef COMMON_H
#define COMMON_H

#include <err.h>
#include <peal.h>

/* Passes on the result of a call to peal, or exits with its reason for failing. */
static inline int64_t check(int64_t result)
{
    if (result < 0)
        errx(1, "%s", peal_error());
    return result;
}

/* Variables such as PEAL_DEVICE and PEAL_CPUS add to the program's own settings, which may be NULL. */
static inline struct peal_runtime *open_runtime(const struct peal_config *settings)
{
    struct peal_config config = PEAL_CONFIG_INIT;
    struct peal_runtime *runtime;

    if (settings)
        config = *settings;
    check(peal_config_load_env(&config));
    check(peal_open(&config, &runtime));
    return runtime;
}

#endif
