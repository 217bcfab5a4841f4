/* The rows of every option struct. Each table ends with a row whose key is NULL. */
#pragma once

#include "runtime/config/setting.h"

#define CONFIG_SECTION "peal"

enum {
    CONFIG_KEYS_MAX = 64,
};

/* Of struct peal_config, and so the keys of a file. Some serve struct peal_channel_options too. */
extern const struct setting config_settings[];
extern const struct setting queue_settings[];

#define each_setting(setting, table)         \
    const struct setting *setting = (table); \
    (setting)->key;                          \
    (setting)++
