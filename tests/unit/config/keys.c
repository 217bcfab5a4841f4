/* What holds for every key. The library's table drives these, so a new key is tested unasked. */
#include "tests/unit/config/common.h"

#include <ctype.h>
#include <inttypes.h>

#include "runtime/config/options.h"
#include "runtime/config/table.h"

static const char *text_of(const struct setting *setting, int64_t number)
{
    static char text[32];

    for (const struct word *word = setting->words; word && word->text; word++)
        if (word->value == number)
            return word->text;
    snprintf(text, sizeof text, "%" PRId64 "%s", number, setting->kind == SETTING_DURATION ? "ns" : "");
    return text;
}

static int64_t unusual_number(const struct setting *setting)
{
    return setting->maximum == setting->fallback ? setting->minimum : setting->maximum;
}

static const char *unusual_text(const struct setting *setting)
{
    return setting->kind == SETTING_TEXT ? "12" : text_of(setting, unusual_number(setting));
}

static void *field_of(void *options, size_t offset)
{
    return (uint8_t *)options + offset;
}

static void check_round_trip(const struct peal_config *config)
{
    const struct peal_config again = config_of(printed(config));
    struct peal_config effective[2];

    OK(config_read(&effective[0], config));
    OK(config_read(&effective[1], &again));
    /* These two are kept for each place that they were read from. */
    CHECK_SAME_CONFIG(&effective[0], &effective[1]);
    effective[0].device = effective[1].device;
    effective[0].cpus = effective[1].cpus;
    CHECK(memcmp((uint8_t *)&effective[0], (uint8_t *)&effective[1], sizeof *effective) == 0);
}

Test(keys, every_byte_of_the_struct_belongs_to_one_key_or_is_reserved)
{
    struct peal_config unowned;
    const struct setting *first_switch = NULL;

    memset(&unowned, 1, sizeof unowned);
    unowned.size = unowned.reserved = 0;
    memset(unowned.transport.reserved, 0, sizeof unowned.transport.reserved);
    for (each_setting(setting, config_settings)) {
        check_context = setting->key;
        if (setting->kind == SETTING_SWITCH && first_switch)
            continue;
        first_switch = setting->kind == SETTING_SWITCH ? setting : first_switch;
        CHECK_FILLED(field_of(&unowned, setting->offset), setting_bytes(setting), 1);
        memset(field_of(&unowned, setting->offset), 0, setting_bytes(setting));
    }
    check_context = NULL;
    CHECK_FILLED(&unowned, sizeof unowned, 0);
}

Test(keys, each_reads_back_as_printed_at_both_ends_of_its_range)
{
    struct peal_config all = PEAL_CONFIG_INIT;

    check_round_trip(NULL);
    for (each_setting(setting, config_settings)) {
        check_context = setting->key;
        OK(peal_config_set(&all, setting->key, unusual_text(setting)));
        check_round_trip(&all);
        for (int end = 0; end < 2 && setting->kind != SETTING_TEXT; end++) {
            const int64_t number = end ? setting->maximum : setting->minimum;
            struct peal_config config = PEAL_CONFIG_INIT;

            OK(peal_config_set(&config, setting->key, text_of(setting, number)));
            if (!setting_is_automatic(setting, field_of(&config, setting->offset)))
                CHECK_EQ(setting_number(setting, field_of(&config, setting->offset)), number);
            check_round_trip(&config);
        }
    }
}

Test(keys, each_changes_only_itself_and_auto_restores_it)
{
    for (each_setting(setting, config_settings)) {
        struct peal_config config = PEAL_CONFIG_INIT;
        struct peal_config_entry entry;

        check_context = setting->key;
        OK(peal_config_set(&config, setting->key, unusual_text(setting)));
        for (uint32_t i = 0; entry_at(&config, i, &entry); i++) {
            const bool implied = setting->bit == PEAL_TIMESTAMPS && strcmp(entry.key, "extended_cq") == 0;
            CHECK_EQ(entry.is_default, strcmp(entry.key, setting->key) != 0 && !implied);
        }
        OK(peal_config_set(&config, setting->key, "Auto"));
        CHECK_FILLED(&config.flags, sizeof config - sizeof config.size, 0);
    }
}

Test(keys, each_is_the_same_from_a_call_a_file_and_a_variable)
{
    for (each_setting(setting, config_settings)) {
        struct peal_config called = PEAL_CONFIG_INIT, inherited = PEAL_CONFIG_INIT;
        char text[128];

        check_context = setting->key;
        OK(peal_config_set(&called, setting->key, unusual_text(setting)));
        snprintf(text, sizeof text, "%s = %s\n", setting->key, unusual_text(setting));
        const struct peal_config loaded = config_of(text);
        CHECK_SAME_CONFIG(&loaded, &called);

        snprintf(text, sizeof text, "peal_%s", setting->key);
        for (char *at = text; *at; at++)
            *at = (char)toupper(*at);
        CHECK_EQ(clearenv() | setenv(text, unusual_text(setting), 1), 0);
        OK(peal_config_load_env(&inherited));
        CHECK_SAME_CONFIG(&inherited, &called);
    }
}

static void check_refusal(const struct setting *setting, int result, const char *value)
{
    char message[512];

    CHECK_REFUSED(result, EINVAL, setting->key);
    snprintf(message, sizeof message, "%s", peal_error());
    if (!strstr(message, value) || !strstr(message, entry_of(NULL, setting->key).range))
        FAIL("\"%s\" lacks the value %s, or the range", message, value);
}

Test(keys, one_past_either_end_is_refused_with_the_key_the_value_and_the_range)
{
    for (each_setting(setting, config_settings)) {
        check_context = setting->key;
        for (int end = 0; end < 2 && setting->kind != SETTING_TEXT; end++) {
            if (end && setting->maximum == INT64_MAX)
                continue;

            const char *text = text_of(setting, end ? setting->maximum + 1 : setting->minimum - 1);
            struct peal_config config = PEAL_CONFIG_INIT;
            check_refusal(setting, peal_config_set(&config, setting->key, text), text);
        }
    }
}

Test(keys, a_field_out_of_range_is_refused_in_a_runtime_and_in_a_channel)
{
    struct peal_runtime *runtime, *refused;
    struct peal_channel channel;

    OK(peal_open(PEAL_CONFIG(.provider = PEAL_PROVIDER_SHM, .direct_pollers = 1), &runtime));
    for (each_setting(setting, config_settings)) {
        const bool timer = setting->kind == SETTING_DURATION;
        const int64_t number = timer ? -5 : setting->maximum + 1;
        struct peal_config config = PEAL_CONFIG_INIT;
        struct peal_channel_options options = {.size = sizeof options};

        if (setting->kind == SETTING_TEXT || setting->kind == SETTING_SWITCH)
            continue;
        check_context = setting->key;
        setting_put_number(setting, field_of(&config, setting->offset), number);
        check_refusal(setting, peal_open(&config, &refused), text_of(setting, number));
        CHECK_REFUSED(peal_config_print(&config, NULL, 0), EINVAL, setting->field_name);
        if (!setting->channel_offset)
            continue;
        setting_put_number(setting, field_of(&options, setting->channel_offset), number);
        check_refusal(setting, peal_prepare(runtime, &options, &channel), text_of(setting, number));
    }
    check_context = NULL;
    CHECK_REFUSED(peal_open(PEAL_CONFIG(.transport.reserved[1] = 1), &refused), EINVAL, "reserved[1]");
    CHECK_REFUSED(peal_open(PEAL_CONFIG(.transport.path_mtu = 1500), &refused), EINVAL, "power of two");
    CHECK_REFUSED(peal_open(PEAL_CONFIG(.transport.ack_timeout_ns = 14), &refused), EINVAL, "is 14ns");
    CHECK_REFUSED(peal_open(PEAL_CONFIG(.reserved = 1), &refused), EINVAL, "reserved");
    CHECK_REFUSED(peal_prepare(runtime, PEAL_CHANNEL_OPTIONS(.reserved = 1), &channel), EINVAL, "reserved");
    CHECK_REFUSED(peal_prepare(runtime, PEAL_CHANNEL_OPTIONS(.transport.reserved[0] = 1), &channel), EINVAL,
                  "reserved[0]");
    peal_close(runtime);
}

Test(keys, a_channel_inherits_what_it_leaves_unset_and_overrides_the_rest)
{
    for (each_setting(setting, config_settings)) {
        struct peal_config given = PEAL_CONFIG_INIT, other = PEAL_CONFIG_INIT, defaults;
        struct peal_channel_options own = {.size = sizeof own}, options;

        check_context = setting->key;
        CHECK_EQ(entry_of(NULL, setting->key).per_channel,
                 setting->offset >= offsetof(struct peal_config, send_depth) &&
                     (setting->offset < offsetof(struct peal_config, secret_file) ||
                      setting->offset >= offsetof(struct peal_config, receive_alignment)));
        if (!setting->channel_offset)
            continue;
        OK(peal_config_set(&given, setting->key, text_of(setting, setting->maximum)));
        OK(config_read(&defaults, &given));
        OK(channel_options_read(&options, NULL, &defaults));
        CHECK_EQ(setting_number(setting, field_of(&options, setting->channel_offset)), setting->maximum);

        OK(peal_config_set(&other, setting->key, text_of(setting, setting->minimum)));
        memcpy(field_of(&own, setting->channel_offset), field_of(&other, setting->offset),
               setting_bytes(setting));
        OK(channel_options_read(&options, &own, &defaults));
        CHECK_EQ(setting_number(setting, field_of(&options, setting->channel_offset)), setting->minimum);
    }
}

Test(keys, a_slip_in_any_name_is_answered_with_that_name)
{
    for (each_setting(setting, config_settings)) {
        struct peal_config config = PEAL_CONFIG_INIT;
        char slip[64], advice[64];

        snprintf(advice, sizeof advice, "the nearest is %s", setting->key);
        for (size_t i = 0; i + 1 < strlen(setting->key); i++) {
            check_context = slip;
            snprintf(slip, sizeof slip, "%s", setting->key);
            slip[i] = '?';
            CHECK_REFUSED(peal_config_set(&config, slip, "auto"), EINVAL, advice);
        }
    }
}

Test(keys, the_reference_has_a_row_for_each_and_no_other)
{
    FILE *reference = fopen("docs/configuration.md", "r");
    struct peal_config_entry entry;
    char line[512], row[PEAL_CONFIG_VALUE_MAX + 512];
    uint32_t index = 0;

    if (!reference)
        FAIL("there is no docs/configuration.md: run this from the repository's root");
    while (fgets(line, sizeof line, reference) && strcmp(line, "## Keys\n") != 0)
        continue;
    while (fgets(line, sizeof line, reference) && strncmp(line, "## ", 3) != 0) {
        if (strncmp(line, "| `", 3) != 0)
            continue;
        if (!entry_at(NULL, index++, &entry))
            FAIL("docs/configuration.md has a row too many: %s", line);
        snprintf(row, sizeof row, "| `%s` | %s | %s | %s | %s |\n", entry.key, entry.value, entry.range,
                 entry.per_channel ? "yes" : "", entry.help);
        if (strcmp(line, row) != 0)
            FAIL("docs/configuration.md has\n%swhere it needs\n%s", line, row);
    }
    fclose(reference);
    if (entry_at(NULL, index, &entry))
        FAIL("docs/configuration.md has no row for %s", entry.key);
}
