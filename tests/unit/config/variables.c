/* PEAL_* variables. */
#include "tests/unit/config/common.h"

static void set(const char *name, const char *value)
{
    CHECK_EQ(setenv(name, value, 1), 0);
}

Test(variables, they_override_only_what_they_name)
{
    struct peal_config config = config_of("port = 2\nsend_depth = 8\ncpus = 1\n");

    CHECK_EQ(clearenv(), 0);
    OK(peal_config_load_env(&config));
    set("PEAL_SEND_DEPTH", "1K");
    set("PEAL_DEVICE_KEY", "a=b #c");
    set("PEAL_CPUS", "");
    set("PEAL_TEST_PROVIDER", "mlx5");
    set("PEAL_NIC_MAX_SGE", "3");
    set("PEAL_BUILD", "build");
    set("PEALS", "x");
    set("APPEAL_PORT", "x");
    OK(peal_config_load_env(&config));
    CHECK_EQ(clearenv(), 0);
    CHECK_SAME_CONFIG(&config,
                      PEAL_CONFIG(.port = 2, .send_depth = 1024, .cpus = "1", .device_key = "a=b #c"));
}

Test(variables, unrelated_ones_are_ignored)
{
    static const char *const names[] = {"PEAL_HOME",
                                        "PEAL_VERSION",
                                        "PEAL_ROOT",
                                        "PEAL_HOST",
                                        "PEAL_PATH",
                                        "PEAL_DIR",
                                        "PEAL_CONFIG",
                                        "PEAL_LOG_LEVEL",
                                        "PEAL_SERVICE",
                                        "PEAL_DEBUG",
                                        "PEAL_",
                                        "PEAL_GATEWAY_SERVICE_HOST",
                                        "PEAL_GATEWAY_SERVICE_PORT",
                                        "PEAL_GATEWAY_PORT",
                                        "PEAL_GATEWAY_PORT_18515_TCP_ADDR",
                                        "PEAL_PORT_80_TCP",
                                        "PEAL_SERVICE_HOST",
                                        "PEAL_TEST_DEVICE"};
    struct peal_config config = PEAL_CONFIG_INIT;

    CHECK_EQ(clearenv(), 0);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        set(names[i], "1");
    set("PEAL_SEND_DEPTH", "8");
    OK(peal_config_load_env(&config));
    CHECK_SAME_CONFIG(&config, PEAL_CONFIG(.send_depth = 8));
}

Test(variables, a_mistake_is_named_and_changes_nothing)
{
    static const char *const cases[][3] = {
        {"PEAL_SEND_DEPHT", "4", "PEAL_SEND_DEPHT names no key; the nearest is PEAL_SEND_DEPTH"},
        {"PEAL_CPU", "4", "the nearest is PEAL_CPUS"},
        {"PEAL_DEVICES", "mlx5_0", "the nearest is PEAL_DEVICE"},
        {"PEAL_RECIEVE_DEPHT", "4", "the nearest is PEAL_RECEIVE_DEPTH"},
        {"PEAL_SECRETFILE", "secret", "the nearest is PEAL_SECRET_FILE"},
        {"PEAL_ACK_TIMEOUT_MS", "4", "the nearest is PEAL_ACK_TIMEOUT"},
        {"PEAL_MTU", "1024", "the nearest is PEAL_PATH_MTU"},
        {"PEAL_TOS", "104", "the nearest is PEAL_TRAFFIC_CLASS"},
        {"PEAL_RETRY_COUNT", "8", "PEAL_RETRY_COUNT: retry_count is 8, and must be from 0 to 7"},
        {"PEAL_port", "1", "repeats port, which is set by PEAL_PORT=2"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct peal_config config = PEAL_CONFIG_INIT;

        CHECK_EQ(clearenv(), 0);
        set("PEAL_PORT", "2");
        set(cases[i][0], cases[i][1]);
        CHECK_REFUSED(peal_config_load_env(&config), EINVAL, cases[i][2]);
        CHECK_EQ(config.port, 0);
    }
}

Test(variables, a_runtime_never_reads_them_unasked)
{
    struct peal_runtime_info info = {.size = sizeof info};
    struct peal_config config = *PEAL_CONFIG(.provider = PEAL_PROVIDER_SHM);
    struct peal_runtime *runtime;

    CHECK_EQ(clearenv(), 0);
    set("PEAL_DIRECT_POLLERS", "3");
    for (int asked = 0; asked < 2; asked++) {
        OK(peal_open(&config, &runtime));
        OK(peal_runtime_info(runtime, &info));
        CHECK_EQ(info.pollers, asked ? 3 : 1);
        peal_close(runtime);
        OK(peal_config_load_env(&config));
    }
}
