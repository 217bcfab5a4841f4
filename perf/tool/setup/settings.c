/* Sets, checks and encodes settings, as the table of options directs. */
#include "perf/tool/setup/settings.h"

#include <math.h>
#include <string.h>

_Static_assert(sizeof(enum op) == sizeof(unsigned), "a choice is stored as an unsigned");

static void *field_of(struct settings *settings, const struct option_spec *option)
{
    settings->given |= UINT64_C(1) << (option - option_specs);
    return (char *)settings + option->offset;
}

static const void *value_of(const struct settings *settings, const struct option_spec *option)
{
    return (const char *)settings + option->offset;
}

/* Gives "" past the last. */
static struct words choice_at(const struct option_spec *option, unsigned index)
{
    const char *cursor = option->argument;
    struct words choice;

    for (; index > 0 && *cursor; cursor++)
        index -= *cursor == '|';
    snprintf(choice.text, sizeof choice.text, "%.*s", (int)strcspn(cursor, "|"), cursor);
    return choice;
}

static enum status set_choice(struct settings *settings, const struct option_spec *option, const char *text)
{
    for (unsigned index = 0; choice_at(option, index).text[0]; index++) {
        if (strcmp(choice_at(option, index).text, text) == 0) {
            memcpy(field_of(settings, option), &index, sizeof index);
            return STATUS_OK;
        }
    }
    return refuse("--%s takes %s, not '%s'", option->name, option->argument, text);
}

enum status option_parse_number(const struct option_spec *option, const char *text, double *value)
{
    const bool whole = option->type == OPTION_WHOLE;

    if (!unit_parse(text, option->unit, value) || *value < option->min || *value > option->max ||
        (whole && *value != floor(*value)))
        return refuse("--%s takes a %s from %.10g to %.10g, not '%s'%s", option->name,
                      whole ? "whole number" : "number", option->min, option->max, text,
                      unit_advice(text, option->unit));
    return STATUS_OK;
}

void settings_set_number(struct settings *settings, const struct option_spec *option, double value)
{
    if (option->type == OPTION_WHOLE)
        *(uint64_t *)field_of(settings, option) = (uint64_t)round(value);
    else
        *(double *)field_of(settings, option) = value;
}

enum status settings_set(struct settings *settings, const struct option_spec *option, const char *text)
{
    double number;

    switch (option->type) {
    case OPTION_FLAG:
        *(bool *)field_of(settings, option) = true;
        break;
    case OPTION_CHOICE:
        return set_choice(settings, option, text);
    case OPTION_WHOLE:
    case OPTION_REAL:
        if (option_parse_number(option, text, &number))
            return STATUS_USAGE;
        settings_set_number(settings, option, number);
        break;
    case OPTION_TEXT:
        *(const char **)field_of(settings, option) = text;
        break;
    }
    return STATUS_OK;
}

struct settings settings_default(void)
{
    struct settings settings = {.file = PEAL_CONFIG_INIT};

    for (const struct option_spec *option = option_specs; option->name; option++) {
        if (option->initial)
            settings_set(&settings, option, option->initial);
    }
    settings.given = 0;
    return settings;
}

bool settings_given(const struct settings *settings, const char *name)
{
    return settings->given >> (option_named(name) - option_specs) & 1;
}

struct words settings_choice(const struct settings *settings, const char *name)
{
    const struct option_spec *option = option_named(name);
    unsigned index;

    memcpy(&index, value_of(settings, option), sizeof index);
    return choice_at(option, index);
}

bool address_is_shm(const char *address)
{
    return address && strncmp(address, "shm://", strlen("shm://")) == 0;
}

static enum status check_provider(const struct settings *settings)
{
    const bool wants_nic = settings->device || (settings->provider != PEAL_PROVIDER_AUTO &&
                                                settings->provider != PEAL_PROVIDER_SHM);
    const char *address = settings->address;

    if (settings->device && settings->provider == PEAL_PROVIDER_SHM)
        return refuse("--provider shm uses no device, so it cannot use %s", settings->device);
    if (!address)
        return STATUS_OK;
    if (!strstr(address, "://"))
        return refuse("'%s' is not an address such as shm://NAME, rdma://HOST:PORT or cm://HOST:PORT",
                      address);
    if (address_is_shm(address) && wants_nic)
        return refuse("%s does not go through a NIC; use rdma://HOST:PORT", address);
    if (!address_is_shm(address) && settings->provider == PEAL_PROVIDER_SHM)
        return refuse("--provider shm cannot reach %s; use shm://NAME", address);
    return STATUS_OK;
}

static enum status check_pacing(const struct settings *settings)
{
    const int loads = (settings->rate > 0) + settings->cold + settings->load_curve;

    for (const struct option_spec *option = option_specs; option->name; option++) {
        if (settings->test == TEST_RATE && (option->traits & OPTION_LATENCY) &&
            settings_given(settings, option->name))
            return refuse("--%s is for `latency`; `rate` goes as fast as it can and times nothing",
                          option->name);
    }
    if (settings_given(settings, "count") && settings_given(settings, "duration"))
        return refuse("give --count or --duration, not both");
    if (loads > 1)
        return refuse("--rate, --cold and --load-curve each set the load; give one");
    if (loads == 0 && (settings_given(settings, "arrivals") || settings_given(settings, "burst")))
        return refuse("--arrivals and --burst shape an open loop; give --rate too");
    if (loads == 0 && (settings_given(settings, "warm") || settings_given(settings, "evict")))
        return refuse("--warm and --evict fill an open loop's pauses; give --cold or --rate too");
    return STATUS_OK;
}

enum status settings_check(const struct settings *settings)
{
    if (check_provider(settings) || check_pacing(settings))
        return STATUS_USAGE;
    if (settings->op >= OP_FETCH_ADD && settings->size != sizeof(uint64_t))
        return refuse("--op %s works on 8 bytes; leave the size out", settings_choice(settings, "op").text);
    if (settings->mode == MODE_DIRECT && settings->pollers > 1)
        return refuse("--pollers is for ring mode; in direct mode each of --threads is a poller");
    if (settings->window && settings->window < settings->batch)
        return refuse("--window must have room for a whole --batch");
    if (settings->json && settings->csv)
        return refuse("give --json or --csv, not both");
    return STATUS_OK;
}

void settings_to_json(const struct settings *settings, enum option_traits trait, json_object *into)
{
    for (const struct option_spec *option = option_specs; option->name; option++) {
        const void *value = value_of(settings, option);

        if (!(option->traits & trait))
            continue;
        if (!option->initial && option->type != OPTION_FLAG && !settings_given(settings, option->name))
            continue;
        switch (option->type) {
        case OPTION_FLAG:
            json_add_flag(into, option->name, *(const bool *)value);
            break;
        case OPTION_CHOICE:
            json_add_text(into, option->name, settings_choice(settings, option->name).text);
            break;
        case OPTION_WHOLE:
            json_add_count(into, option->name, *(const uint64_t *)value);
            break;
        case OPTION_REAL:
            json_add_real(into, option->name, *(const double *)value);
            break;
        case OPTION_TEXT:
            json_add_text(into, option->name, *(const char *const *)value);
            break;
        }
    }
}

enum status settings_from_json(json_object *from, struct settings *settings)
{
    *settings = settings_default();
    if (!json_object_is_type(from, json_type_object))
        return refuse("the request describes no test");
    json_object_object_foreach(from, name, value)
    {
        const struct option_spec *option = option_named(name);

        if (!(option->traits & OPTION_SENT) || !value)
            return refuse("this peal-perf takes no such setting as '%.40s'", name);
        if (option->type == OPTION_FLAG && !json_flag(value, ""))
            continue;
        /* With an exponent, a rate of 1.125 cannot be taken for thousands. */
        char real[32];
        snprintf(real, sizeof real, "%.9e", json_real(value, ""));
        if (settings_set(settings, option,
                         option->type == OPTION_REAL ? real : json_object_get_string(value)))
            return STATUS_USAGE;
    }
    return settings_check(settings);
}
