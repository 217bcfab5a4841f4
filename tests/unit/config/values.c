/* The spellings of values, and what reaches the struct and the printed text. */
#include "tests/unit/config/common.h"

Test(values, each_kind_reaches_its_field)
{
    const struct peal_config config = config_of("provider = standard\n device = mlx5_0,mlx5_1\n idle = spin\n"
                                                "blueflame = off\n gpu_direct = on\n receive_size = 64K\n"
                                                "access = read,atomic\n ack_timeout = 1.5s\n send_psn = 0\n"
                                                "signal = all\n direct_pollers = 0\n");

    CHECK_EQ(config.provider, PEAL_PROVIDER_VERBS);
    CHECK_TEXT(config.device, "mlx5_0,mlx5_1");
    CHECK_EQ(config.idle, PEAL_IDLE_SPIN);
    CHECK_EQ(config.flags, PEAL_NO_BLUEFLAME | PEAL_GPU_DIRECT);
    CHECK_EQ(config.receive_size, 65536);
    CHECK_EQ(config.transport.access, PEAL_REMOTE_READ | PEAL_REMOTE_ATOMIC);
    CHECK_EQ(config.transport.ack_timeout_ns, 1500000000);
    CHECK_EQ(config.transport.send_psn, PEAL_ZERO);
    CHECK_EQ(config.transport.signal, PEAL_SIGNAL_ALL);
    CHECK_EQ(config.direct_pollers, 0);
    for (enum peal_provider provider = 0; provider <= PEAL_PROVIDER_MLX5; provider++)
        CHECK_TEXT(entry_of(PEAL_CONFIG(.provider = provider), "provider").value,
                   peal_provider_name(provider));
}

Test(values, every_spelling_is_printed_as_the_plain_one)
{
    /* clang-format off */
    static const struct {
        const char *key, *plain, *spellings[12];
    } cases[] = {
        {"receive_size", "4096", {"4K", "4k", "4 KiB", "4kB", "0x1000", "0X1000", "04096", "+4096",
                                  "4096 B", "'4K'"}},
        {"receive_size", "4096", {"4096.0", "4096.000", "4.096e3", "4.096E+03", "40960e-1", "4.000K"}},
        {"receive_size", "1572864", {"1.5M", "1536K", " 1.50 MiB "}},
        {"traffic_class", "27", {"0x1B", "0x1b", "027"}},
        {"retry_count", "0", {"0", "00", "0x0", "-0"}},
        {"spin", "1.5s", {"1.5 s", "1500ms", "1500 MS", "1500000us", "1500000000ns", "1.5 seconds",
                          ".025min"}},
        {"spin", "10us", {"10 usec", "10\xc2\xb5s", "10\xc2\xa0\xce\xbcs", "0.01ms", "\"10 us\""}},
        {"spin", "9223372036.854775807s", {"9223372036854775807ns"}},
        {"ack_timeout", "67.108864ms", {"67108864ns"}},
        {"min_rnr_timer", "640us", {"auto"}},
        {"resume_timeout", "0", {"0", "none"}},
        {"rails", "8", {"8"}},
        {"settle", "0", {"0", "0ms", "0.0 s", "none", "OFF"}},
        {"timestamps", "on", {"ON", "yes", "True", "1", "enabled", "\xe2\x80\x9con\xe2\x80\x9d"}},
        {"blueflame", "off", {"Off", "no", "FALSE", "0"}},
        {"provider", "verbs", {"standard", "Verbs"}},
        {"access", "read,write", {"write,read", "Read, Write", "read|write", "read + write", "read write"}},
        {"access", "all", {"read,write,atomic", "auto"}},
        {"access", "none", {"None"}},
        {"device", "mlx5_*", {"\"mlx5_*\"", "'mlx5_*'", "  mlx5_*\n"}},
        {"device", "auto", {"AUTO", "\"auto\""}},
    };
    /* clang-format on */

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        for (const char *const *spelling = cases[i].spellings; *spelling; spelling++) {
            struct peal_config config = PEAL_CONFIG_INIT;

            check_context = *spelling;
            OK(peal_config_set(&config, cases[i].key, *spelling));
            CHECK_TEXT(entry_of(&config, cases[i].key).value, cases[i].plain);
        }
    }
}

Test(values, one_that_could_be_misread_is_refused_with_the_cause)
{
    static const struct {
        const char *key, *value, *cause;
    } cases[] = {
        {"ack_timeout", "14", "ambiguous"},
        {"spin", "0.5", "ambiguous"},
        {"spin", "1,5 s", "a number and a unit"},
        {"spin", "5m", "a number and a unit"},
        {"spin", "ms", "a number and a unit"},
        {"spin", "1.5ns", "whole nanoseconds"},
        {"spin", "9223372036854775808ns", "must be"},
        {"spin", "3000000h", "must be"},
        {"resume_timeout", "-1ns", "0 or more"},
        {"rails", "9", "1 to 8"},
        {"settle", "-1ns", "0 or more"},
        {"queue_depth", "1.000", "whole number"},
        {"queue_depth", "1,000", "whole number"},
        {"queue_depth", "1 000", "whole number"},
        {"queue_depth", "1e-3", "whole number"},
        {"queue_depth", "e3", "whole number"},
        {"queue_depth", "1e999", "from 1 to"},
        {"queue_depth", "1.1K", "whole number"},
        {"queue_depth", "0x", "whole number"},
        {"queue_depth", "+-1", "whole number"},
        {"queue_depth", "10ms", "whole number"},
        {"queue_depth", "", "empty"},
        {"queue_depth", "4294967297", "from 1 to"},
        {"queue_depth", "18446744073709551617", "from 1 to"},
        {"queue_depth", "340282366920938463463374607431768211457", "from 1 to"},
        {"retry_count", "4294967295", "from 0 to 7"},
        {"path_mtu", "1500", "a power of two from 256 to 4096"},
        {"provider", "ucx", "shm, verbs, mlx5, tcp or efa"},
        {"blueflame", "maybe", "on or off"},
        {"access", "read,none", "a list of"},
        {"access", ",", "a list of"},
        {"access", "read;write", "a list of"},
        {"device", "", "empty"},
        {"device", "\"mlx5_0", "quote"},
        {"device", "\"mlx5_0\",\"mlx5_1\"", "quote"},
        {"device", "mlx5_0\nport = 2", "control character"},
        {"mtu", "1024", "nearest is path_mtu"},
        {"timeout", "14", "nearest is ack_timeout"},
        {"spin_ns", "14", "nearest is spin"},
        {"ToS", "104", "nearest is traffic_class"},
        {"recv_depth", "4", "nearest is receive_depth"},
        {"", "4", "not a key"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct peal_config config = PEAL_CONFIG_INIT;

        check_context = cases[i].value;
        CHECK_REFUSED(peal_config_set(&config, cases[i].key, cases[i].value), EINVAL, cases[i].cause);
        CHECK(strstr(peal_error(), cases[i].key) != NULL);
        CHECK_FILLED(&config.flags, sizeof config - sizeof config.size, 0);
    }
}

Test(values, the_defaults_are_safe_and_those_of_the_device_are_auto)
{
    static const char *const defaults[][2] = {
        {"retry_count", "6"}, {"min_rnr_timer", "640us"}, {"ack_timeout", "auto"}, {"signal", "batch"},
        {"access", "all"},    {"receive_size", "4096"},   {"settle", "0"},         {"blueflame", "on"},
        {"path_mtu", "auto"}, {"send_psn", "auto"},       {"read_depth", "auto"},  {"cq_entries", "auto"},
    };

    for (size_t i = 0; i < COUNT_OF(defaults); i++)
        CHECK_TEXT(entry_of(NULL, defaults[i][0]).value, defaults[i][1]);
}

Test(values, any_short_text_reads_back_as_printed)
{
    static const char *const pieces[] = {"", "a", " ", "#", ";", "\"", "'", "=", "\xe2\x80\x9c", "\xc2\xa0"};
    const size_t count = COUNT_OF(pieces);
    static char text[16];

    check_context = text;
    for (size_t i = 0; i < count * count * count; i++) {
        snprintf(text, sizeof text, "%s%s%s", pieces[i % count], pieces[i / count % count],
                 pieces[i / count / count]);
        const struct peal_config config = config_of(printed(PEAL_CONFIG(.device_key = text)));
        CHECK_TEXT(config.device_key, text);
    }
}

Test(values, text_of_the_greatest_length_reads_back_and_a_byte_more_is_refused)
{
    struct peal_config config = PEAL_CONFIG_INIT;
    char text[1002] = "";

    memset(text, '"', 1000);
    config = config_of(printed(PEAL_CONFIG(.device_key = text)));
    CHECK_TEXT(config.device_key, text);
    memset(text, 'x', 1001);
    CHECK_REFUSED(peal_config_set(&config, "device_key", text), EINVAL, "1000 bytes");
    CHECK_REFUSED(peal_config_print(PEAL_CONFIG(.device_key = text), NULL, 0), EINVAL, "1000 bytes");
}

Test(values, text_outlives_its_source_and_is_kept_once)
{
    struct peal_config config = PEAL_CONFIG_INIT;
    char name[] = "mlx5_7";

    OK(peal_config_set(&config, "device", name));
    const struct peal_config copy = config;
    name[0] = 'x';
    OK(peal_config_set(&config, "device", "other"));
    CHECK_TEXT(copy.device, "mlx5_7");
    OK(peal_config_set(&config, "device", "mlx5_7"));
    CHECK(config.device == copy.device);

    const char *loaded = config_of("device = mlx5_7").device;
    CHECK(config_of("device = mlx5_7").device == loaded);
}

Test(values, printing_into_too_little_room_gives_the_whole_length_and_a_terminated_start)
{
    const char *whole_text = printed(NULL);
    const size_t length = strlen(whole_text);
    const size_t capacities[] = {1, 2, 100, length, length + 1};
    char *buffer = malloc(length + 2);

    CHECK_EQ(peal_config_print(NULL, NULL, 0), length);
    for (size_t i = 0; i < COUNT_OF(capacities); i++) {
        memset(buffer, 0x55, length + 2);
        CHECK_EQ(peal_config_print(NULL, buffer, capacities[i]), length);
        CHECK_EQ(strlen(buffer), capacities[i] - 1);
        CHECK(strncmp(buffer, whole_text, capacities[i] - 1) == 0);
        CHECK_EQ(buffer[capacities[i]], 0x55);
    }
    free(buffer);
    CHECK(strstr(whole_text, entry_of(NULL, "port").help) != NULL);
}

Test(values, an_older_programs_struct_is_written_only_up_to_its_size)
{
    const size_t size = offsetof(struct peal_config, transport);
    struct peal_config config = {.size = size};

    memset(&config.transport, 0xee, sizeof config.transport);
    OK(load_text(&config, "send_depth = 8\n path_mtu = auto\n"));
    CHECK_REFUSED(peal_config_set(&config, "path_mtu", "1024"), EINVAL, "newer than this program");
    CHECK_EQ(config.size, size);
    CHECK_EQ(config.send_depth, 8);
    CHECK_FILLED(&config.transport, sizeof config.transport, 0xee);
}

Test(values, missing_arguments_are_refused)
{
    struct peal_config config = PEAL_CONFIG_INIT;

    CHECK_REFUSED(peal_config_set(NULL, "port", "1"), EINVAL, "NULL");
    CHECK_REFUSED(peal_config_set(&config, NULL, "1"), EINVAL, "NULL");
    CHECK_REFUSED(peal_config_set(&config, "port", NULL), EINVAL, "NULL");
    CHECK_REFUSED(peal_config_load(&config, NULL), EINVAL, "NULL");
    CHECK_REFUSED(peal_config_load_env(NULL), EINVAL, "NULL");
    CHECK_REFUSED(peal_config_print(&config, NULL, 1), EINVAL, "NULL");
    CHECK_REFUSED(peal_config_entry(&config, 0, NULL), EINVAL, "size");
    CHECK_REFUSED(peal_config_set(&(struct peal_config){0}, "port", "1"), EINVAL, "size");
}
