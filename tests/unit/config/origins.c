/* What only opening a runtime can find wrong with `cpus` and `device` still names where it was written. */
#include "tests/unit/config/common.h"

Test(origins, what_the_host_lacks_is_refused_with_its_line)
{
    static const char *const files[] = {
        "provider = shm\ncpus = 1023\n", "provider = shm\ncpus = 0\nring_pollers = 2\n",
        "# none has it\ndevice = absent_9\n", "provider = shm\ndevice = mlx5_0\n"};

    for (size_t i = 0; i < COUNT_OF(files); i++) {
        const char *path = file_of(files[i], strlen(files[i]));
        struct peal_config config = PEAL_CONFIG_INIT;
        struct peal_runtime *runtime;
        char place[64];

        check_context = files[i];
        snprintf(place, sizeof place, "%s:2: ", path);
        OK(peal_config_load(&config, path));
        CHECK(peal_open(&config, &runtime) < 0);
        CHECK(strstr(peal_error(), place) == peal_error());
    }
}

Test(origins, a_value_that_replaces_the_files_is_not_laid_at_its_line)
{
    struct peal_config config = config_of("provider = shm\ncpus = 1023\n");
    struct peal_runtime *runtime;

    CHECK_EQ(clearenv() | setenv("PEAL_CPUS", "1023", 1), 0);
    OK(peal_config_load_env(&config));
    CHECK_REFUSED(peal_open(&config, &runtime), EINVAL, "the variable PEAL_CPUS: ");
    config.cpus = "1023";
    CHECK_REFUSED(peal_open(&config, &runtime), EINVAL, "1023");
    CHECK(!strstr(peal_error(), "PEAL_CPUS") && !strstr(peal_error(), "/proc/self/fd"));
}
