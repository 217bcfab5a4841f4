/* Reads the application's option structs by the rows of table.c, on the calling thread. */
#include "runtime/config/options.h"

#include <string.h>

#include "runtime/config/table.h"
#include "runtime/config/value.h"
#include "verbs/base/error.h"
#include "verbs/device/domain.h"

enum {
    CHANNEL_FLAGS = PEAL_OWN_RECEIVES | PEAL_SAME_HOST | PEAL_SHARED_POOL | PEAL_PLAIN_PEER |
                    PEAL_UNRELIABLE | PEAL_DATAGRAMS,
};

static int copy_in(void *options, size_t size, const void *given, const char *type)
{
    const uint32_t own_size = (uint32_t)size;

    memset(options, 0, size);

    const int result = given ? sized_read(options, size, given, type) : 0;
    memcpy(options, &own_size, sizeof own_size);
    return result;
}

static void fill_in(const struct setting *setting, void *field)
{
    if (setting->kind == SETTING_TEXT) {
        /* As in a file, or else what is printed would read back differently. */
        if (setting_is_given(setting, field) && span_is(span_of(setting_text(field)), VALUE_AUTO))
            setting_clear(setting, field);
    } else if (setting->fallback > 0 && !setting_is_given(setting, field)) {
        setting_put_number(setting, field, setting->fallback);
    } else if (setting->fallback == 0 && setting_number(setting, field) == 0) {
        setting_clear(setting, field);
    }
}

static int read_options(void *options, size_t size, const void *given, const char *type,
                        const struct setting *table)
{
    int result = copy_in(options, size, given, type);

    for (const struct setting *setting = table; result == 0 && setting->key; setting++) {
        void *field = (uint8_t *)options + setting->offset;

        result = value_check(setting, field);
        fill_in(setting, field);
    }
    return result;
}

static int check_reserved(const struct peal_transport *transport)
{
    for (size_t i = 0; i < ARRAY_LENGTH(transport->reserved); i++)
        if (transport->reserved[i] != 0)
            return refuse(EINVAL, "transport.reserved[%zu] is set, and must be 0", i);
    return 0;
}

int config_read(struct peal_config *config, const struct peal_config *given)
{
    const int result = read_options(config, sizeof *config, given, "peal_config", config_settings);
    uint32_t known_flags = 0;

    if (result < 0)
        return result;
    for (each_setting(setting, config_settings))
        known_flags |= setting->bit;
    if (config->flags & ~known_flags)
        return refuse(EINVAL, "flags is %#x, and must have no bit outside %#x", config->flags, known_flags);
    if (config->reserved != 0)
        return refuse(EINVAL, "reserved is %u, and must be 0", config->reserved);
    if (config->flags & PEAL_TIMESTAMPS)
        config->flags |= PEAL_EXTENDED_CQ;
    return check_reserved(&config->transport);
}

int queue_options_read(struct peal_queue_options *options, const struct peal_queue_options *given)
{
    return read_options(options, sizeof *options, given, "peal_queue_options", queue_settings);
}

static int inherit(const struct setting *setting, struct peal_channel_options *options,
                   const struct peal_config *defaults)
{
    void *field = (uint8_t *)options + setting->channel_offset;

    if (setting_is_given(setting, field))
        return value_check(setting, field);
    memcpy(field, (const uint8_t *)defaults + setting->offset, setting_bytes(setting));
    return 0;
}

int channel_options_read(struct peal_channel_options *options, const struct peal_channel_options *given,
                         const struct peal_config *defaults)
{
    int result = copy_in(options, sizeof *options, given, "peal_channel_options");

    for (each_setting(setting, config_settings))
        if (result == 0 && setting->channel_offset != 0)
            result = inherit(setting, options, defaults);
    if (result < 0)
        return result;
    if (options->flags & ~(uint32_t)CHANNEL_FLAGS)
        return refuse(EINVAL, "flags is %#x, and must have no bit outside %#x", options->flags,
                      CHANNEL_FLAGS);
    if (options->timeout_ns == 0)
        options->timeout_ns = defaults->connect_timeout_ns;
    if (options->queue && options->handler)
        return refuse(EINVAL, "a channel's events go to a queue or to a handler, and both are named");
    if (options->reserved != 0 || options->reserved_end != 0)
        return refuse(EINVAL, "reserved is %u, and must be 0", options->reserved | options->reserved_end);
    if (options->qkey != 0 &&
        (!(options->flags & PEAL_DATAGRAMS) || setting_or(options->qkey, 0) > INT32_MAX))
        return refuse(EINVAL, "qkey is %#x: it needs PEAL_DATAGRAMS, and must be under 2^31", options->qkey);
    return check_reserved(&options->transport);
}
