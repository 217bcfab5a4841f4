/* Runs a command if the provider under test can drive the device under test, and otherwise says why once. */
#include "tests/support/pair.h"

#include <stdio.h>
#include <unistd.h>

enum {
    CANNOT_RUN = 77
};

static bool is_efa(const char *device)
{
    struct peal_capabilities can = {.size = sizeof can};

    return peal_capabilities(device, PEAL_PROVIDER_EFA, &can) == 0;
}

int main(int argc, char **argv)
{
    const struct peal_config config = test_config((struct peal_config){0});
    struct peal_runtime *runtime;

    if (argc < 2) {
        fprintf(stderr, "usage: %s COMMAND [ARGUMENT]...\n", argv[0]);
        return 2;
    }
    const int result = peal_open(&config, &runtime);
    if (result < 0) {
        fprintf(stderr, "%s\n", peal_error());
        /* Only an EFA can do without verbs, and a device that is absent or down fails the run. */
        return result == -EOPNOTSUPP && (config.provider != PEAL_PROVIDER_VERBS || is_efa(config.device))
                   ? CANNOT_RUN
                   : 1;
    }
    peal_close(runtime);
    execvp(argv[1], argv + 1);
    perror(argv[1]);
    return 1;
}
