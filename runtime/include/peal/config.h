/*
 * A configuration as text: files, the environment and single keys. Include <peal.h>. docs/configuration.md
 * lists the keys.
 *
 * Start from PEAL_CONFIG_INIT. Each call changes only the keys that it names, so the last one wins, and one
 * that fails changes nothing. Strings that these calls store last as long as the process: copy the struct
 * freely, and free nothing.
 */
#ifndef PEAL_CONFIG_H
#define PEAL_CONFIG_H

#include <peal/runtime.h>

/** No configuration file may have more bytes. */
#define PEAL_CONFIG_FILE_MAX 65536
/** Room for the longest value and its terminator. */
#define PEAL_CONFIG_VALUE_MAX 2048

/**
 * Reads an INI file of `key = value` lines.
 *
 * Returns 0, or a negative errno: -EINVAL for a bad line, which peal_error() then names, or -EFBIG.
 *
 * Threads: any but a handler, one at a time for each `config`.
 */
PEAL_API int peal_config_load(struct peal_config *config, const char *path);

/**
 * Reads variables such as PEAL_PATH_MTU, which peal never does unasked. An empty one counts as unset. One
 * that names no key is ignored, unless it is a near miss of a key, which is an error. As for getenv(), no
 * other thread may be changing the environment.
 *
 * Returns 0, or a negative errno.
 *
 * Threads: any but a handler, one at a time for each `config`.
 */
PEAL_API int peal_config_load_env(struct peal_config *config);

/**
 * Sets one key, spelled as in a file. `auto` restores its default. Returns 0, or a negative errno.
 *
 * Threads: any but a handler, one at a time for each `config`.
 */
PEAL_API int peal_config_set(struct peal_config *config, const char *key, const char *value);

/**
 * Writes every key with its help and its value in effect, as a file that reads back the same. A default that
 * depends on the device or the peer is written as `auto`. `config` may be NULL, for the defaults.
 *
 * As snprintf() does, it returns the length of the whole text, and writes at most `capacity` bytes with the
 * terminator. Returns a negative errno if the configuration is not valid.
 *
 * Threads: any.
 */
PEAL_API int peal_config_print(const struct peal_config *config, char *buffer, size_t capacity);

/** One key of a configuration. Its pointers are to static text. */
struct peal_config_entry {
    uint32_t size;
    uint32_t is_default;  /**< 1 if the value in effect is the default. */
    uint32_t per_channel; /**< 1 if struct peal_channel_options can override it. */
    uint32_t reserved;
    const char *key;
    const char *help;
    char range[128];                   /**< The values that it takes, in words. */
    char value[PEAL_CONFIG_VALUE_MAX]; /**< In effect, as peal_config_set() takes it. */
};

/**
 * Describes the key at `index`, counted from 0. `config` may be NULL, for the defaults.
 *
 * Returns 0, -ENOENT past the last key, or -EINVAL.
 *
 * Threads: any.
 */
PEAL_API int peal_config_entry(const struct peal_config *config, uint32_t index,
                               struct peal_config_entry *entry);

#endif
