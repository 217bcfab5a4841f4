/* A setting that the device cannot honour is refused with its key, its value and the device's limit. */
#include "tests/unit/config/nic/effects.h"

static const struct {
    const char *key, *most, *beyond;
    bool per_channel;
} limits[] = {
    {"send_depth", "256", "257", true},    {"receive_depth", "256", "257", true},
    {"send_sge", "3", "4", true},          {"receive_sge", "3", "4", true},
    {"inline_size", "96", "97", true},     {"path_mtu", "1024", "2048", true},
    {"read_depth", "8", "9", true},        {"responder_depth", "4", "5", true},
    {"cq_entries", "1023", "1024", false}, {"port", "2", "3", false},
};

static void shrink_device(void)
{
    CONFIGURE(max_qp_wr, 256);
    CONFIGURE(max_sge, 3);
    CONFIGURE(max_inline, 96);
    CONFIGURE(mtu_bytes, 1024);
    CONFIGURE(max_qp_init_rd_atom, 8);
    CONFIGURE(max_qp_rd_atom, 4);
    CONFIGURE(max_cqe, 1023);
}

static const char *line_of(const char *key, const char *value)
{
    static char line[64];

    snprintf(line, sizeof line, "%s = %s", key, value);
    return line;
}

static void check_names(int result, const char *key, const char *value, const char *limit)
{
    if (result >= 0)
        FAIL("%s = %s was accepted", key, value);
    if (!strstr(peal_error(), key) || !strstr(peal_error(), value) || !strstr(peal_error(), limit))
        FAIL("\"%s\" does not name %s, %s and %s", peal_error(), key, value, limit);
}

static int open_with(const char *text)
{
    const struct peal_config config = test_config(config_of(text));
    struct peal_runtime *runtime;
    const int result = peal_open(&config, &runtime);

    if (result == 0)
        peal_close(runtime);
    return result;
}

static int prepare_with(struct end *end, const char *text)
{
    const struct peal_channel_options options = channel_options_of(text);
    struct peal_channel channel;

    return peal_prepare(end->runtime, &options, &channel);
}

NIC_TEST(limits, a_default_at_the_limit_works_and_one_beyond_it_is_refused_at_open)
{
    shrink_device();
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        check_names(open_with(line_of(limits[i].key, limits[i].beyond)), limits[i].key, limits[i].beyond,
                    limits[i].most);
        reopen_with(pair, AS_RUNTIME_DEFAULT, line_of(limits[i].key, limits[i].most));
        CHECK_DELIVERS(a);
    }
}

NIC_TEST(limits, an_override_at_the_limit_works_and_one_beyond_it_is_refused_for_that_channel)
{
    shrink_device();
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        if (!limits[i].per_channel)
            continue;
        reopen_with(pair, AS_CHANNEL_OVERRIDE, line_of(limits[i].key, limits[i].most));
        check_names(prepare_with(a, line_of(limits[i].key, limits[i].beyond)), limits[i].key,
                    limits[i].beyond, limits[i].most);
        CHECK_DELIVERS(a);
    }
}

NIC_TEST(limits, a_listener_is_refused_at_once_and_not_at_each_connection)
{
    shrink_device();
    pair_open(pair, DIRECT, NULL);
    check_names(peal_listen(a->runtime, test_address(),
                            PEAL_CHANNEL_OPTIONS(.queue = a->queue, .transport.read_depth = 9), NULL),
                "read_depth", "9", "8");
}

NIC_TEST(limits, an_index_past_its_table_or_at_an_empty_entry_is_refused)
{
    static const char *const cases[][3] = {
        {"gid_index", "32", "31"},
        {"gid_index", "9", "hole"},
        {"pkey_index", "4", "3"},
        {"pkey_index", "3", "empty"},
    };

    pair_open(pair, DIRECT, NULL);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        check_names(open_with(line_of(cases[i][0], cases[i][1])), cases[i][0], cases[i][1], cases[i][2]);
        check_names(prepare_with(a, line_of(cases[i][0], cases[i][1])), cases[i][0], cases[i][1],
                    cases[i][2]);
    }
    CHECK_DELIVERS(a);
}

NIC_TEST(limits, a_channel_on_shm_is_not_held_to_the_nics_limits)
{
    const struct peal_channel_options options = {
        .flags = PEAL_SAME_HOST, .transport = {.path_mtu = 4096, .gid_index = 9, .read_depth = 99}};

    shrink_device();
    pair_open(pair, DIRECT, PAIR_OPTIONS(.a = options, .b = options));
    CHECK_DELIVERS(a);
}
