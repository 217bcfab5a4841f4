/* Every numeric option's default and range, declared once. */
#include "runtime/options.h"

#include <inttypes.h>
#include <string.h>

#include "pollers/queue.h"
#include "verbs/error.h"

enum {
    STRUCT_BYTES_MAX = 4096,
};

struct setting {
    const char *name;
    size_t offset;
    size_t bytes;
    int64_t fallback; /* for 0; itself 0 where the default depends on something else */
    int64_t minimum;
    int64_t maximum;
};

/* clang-format off */
#define SETTING(type, field, ...) {#field, offsetof(struct type, field), sizeof(((struct type *)0)->field), __VA_ARGS__}

static const struct setting config_settings[] = {
    SETTING(peal_config, flags,              0,                     0, PEAL_NO_BLUEFLAME),
    SETTING(peal_config, provider,           0,                     0, PEAL_PROVIDER_MLX5),
    SETTING(peal_config, idle,               PEAL_IDLE_ADAPTIVE,    0, PEAL_IDLE_SPIN),
    SETTING(peal_config, ring_pollers,       0,                     0, POLLERS_MAX),
    SETTING(peal_config, direct_pollers,     0,                     0, POLLERS_MAX),
    SETTING(peal_config, queue_depth,        1024,                  1, QUEUE_DEPTH_MAX),
    SETTING(peal_config, max_channels,       8192,                  1, UINT16_MAX),
    SETTING(peal_config, max_regions,        16384,                 1, 1 << 24),
    SETTING(peal_config, reserved,           0,                     0, 0),
    SETTING(peal_config, spin_ns,            50 * PEAL_MICROSECOND, 1, INT64_MAX),
    SETTING(peal_config, connect_timeout_ns, 10 * PEAL_SECOND,      1, INT64_MAX),
    SETTING(peal_config, close_timeout_ns,   PEAL_SECOND,           1, INT64_MAX),
};

static const struct setting queue_settings[] = {
    SETTING(peal_queue_options, flags,       0, 0, PEAL_NOTIFY_ROOM),
    SETTING(peal_queue_options, depth,       0, 0, QUEUE_DEPTH_MAX),
    SETTING(peal_queue_options, channel_cap, 0, 0, QUEUE_DEPTH_MAX),
    SETTING(peal_queue_options, idle,        0, 0, PEAL_IDLE_SPIN),
};

static const struct setting channel_settings[] = {
    SETTING(peal_channel_options, flags,         0,    0, PEAL_OWN_RECEIVES | PEAL_SAME_HOST),
    SETTING(peal_channel_options, send_depth,    0,    0, 32768),
    SETTING(peal_channel_options, receive_depth, 0,    0, 32768),
    SETTING(peal_channel_options, receive_size,  4096, 1, 1 << 30),
};
/* clang-format on */

static int settle(uint8_t *options, const struct setting *setting)
{
    uint8_t *field = options + setting->offset;
    uint32_t narrow = 0;
    int64_t value = 0;

    memcpy(setting->bytes == sizeof narrow ? (void *)&narrow : (void *)&value, field, setting->bytes);
    value |= narrow;
    if (value == 0)
        value = setting->fallback;
    if (value < setting->minimum || value > setting->maximum)
        return refuse(EINVAL, "%s is %" PRId64 ", and must be from %" PRId64 " to %" PRId64, setting->name,
                      value, setting->minimum, setting->maximum);
    narrow = (uint32_t)value;
    memcpy(field, setting->bytes == sizeof narrow ? (void *)&narrow : (void *)&value, setting->bytes);
    return 0;
}

static int read_options(void *options, size_t size, const void *given, const char *type,
                        const struct setting *settings, size_t count)
{
    uint8_t copy[STRUCT_BYTES_MAX] = {0};
    int result = given ? sized_read(copy, size, given, type) : 0;

    for (size_t i = 0; result == 0 && i < count; i++)
        result = settle(copy, &settings[i]);
    memcpy(options, copy, size);
    return result;
}

int config_read(struct peal_config *config, const struct peal_config *given)
{
    return read_options(config, sizeof *config, given, "peal_config", config_settings,
                        ARRAY_LENGTH(config_settings));
}

int queue_options_read(struct peal_queue_options *options, const struct peal_queue_options *given)
{
    return read_options(options, sizeof *options, given, "peal_queue_options", queue_settings,
                        ARRAY_LENGTH(queue_settings));
}

int channel_options_read(struct peal_channel_options *options, const struct peal_channel_options *given)
{
    const int result = read_options(options, sizeof *options, given, "peal_channel_options", channel_settings,
                                    ARRAY_LENGTH(channel_settings));

    if (result == 0 && options->queue && options->handler)
        return refuse(EINVAL, "a channel's events go to a queue or to a handler, and both are named");
    return result;
}
