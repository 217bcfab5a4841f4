/* Checks settings against each other, and turns them into JSON and back. On the main thread. */
#include "perf/tool/setup/settings.h"

#include <string.h>

struct settings settings_default(void)
{
    struct settings settings = {.file = PEAL_CONFIG_INIT};

    options_set_initial(option_specs, &settings);
    return settings;
}

struct text settings_choice(const struct settings *settings, const char *name)
{
    const struct option_spec *option = option_named(option_specs, name);
    unsigned index;

    memcpy(&index, (const char *)settings + option->offset, sizeof index);
    return option_choice(option, index);
}

bool address_is_shm(const char *address)
{
    return address && strncmp(address, "shm://", strlen("shm://")) == 0;
}

enum peal_provider address_provider(const char *address)
{
    return address_is_shm(address)                                        ? PEAL_PROVIDER_SHM
           : address && strncmp(address, "tcp://", strlen("tcp://")) == 0 ? PEAL_PROVIDER_TCP
                                                                          : PEAL_PROVIDER_AUTO;
}

static enum status check_provider(const struct settings *settings)
{
    const enum peal_provider provider = settings->provider, implied = address_provider(settings->address);
    const bool is_nicless = provider_is_nicless(provider);
    const char *address = settings->address, *name = peal_provider_name(provider);

    if (settings->device && is_nicless)
        return refuse("--provider %s uses no device, so it cannot use %s", name, settings->device);
    if (!address)
        return STATUS_OK;
    if (!strstr(address, "://"))
        return refuse(
            "'%s' is not an address such as shm://NAME, tcp://HOST:PORT, rdma://HOST:PORT or cm://HOST:PORT",
            address);
    if (is_nicless && implied != provider)
        return refuse("--provider %s cannot reach %s; use %s://%s", name, address, name,
                      provider == PEAL_PROVIDER_SHM ? "NAME" : "HOST:PORT");
    if (implied && !is_nicless && (provider || settings->device))
        return refuse("%s does not go through a NIC; use rdma://HOST:PORT", address);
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

static enum status check_publishing(const struct settings *settings)
{
    if (settings->op != OP_PUBLISH)
        return settings->subscribers ? refuse("--subscribers is for --op publish") : STATUS_OK;
    if (settings->threads > 1 || settings->channels > 1)
        return refuse("a feed has one publisher, so --op publish takes no more --threads or --channels");
    if (settings->breakdown || settings->served || settings->warm_s > 0)
        return refuse("--breakdown, --served and --warm are for channels, not for --op publish");
    return STATUS_OK;
}

enum status settings_check(const struct settings *settings)
{
    if (check_publishing(settings) || check_provider(settings) || check_pacing(settings))
        return STATUS_USAGE;
    if (op_is_atomic(settings->op) && (settings->size != sizeof(uint64_t) || settings->mix))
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
        const void *value = (const char *)settings + option->offset;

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
    json_object_object_foreach (from, name, value) {
        const struct option_spec *option = option_named(option_specs, name);

        if (!(option->traits & OPTION_SENT) || !value)
            return refuse("this peal-perf takes no such setting as '%.40s'", name);
        if (option->type == OPTION_FLAG && !json_flag(value, ""))
            continue;
        /* With an exponent, a rate of 1.125 cannot be taken for thousands. */
        const struct text real = text_of("%.9e", json_real(value, ""));

        if (settings_set(settings, name,
                         option->type == OPTION_REAL ? real.text : json_object_get_string(value)))
            return STATUS_USAGE;
    }
    return settings_check(settings);
}
