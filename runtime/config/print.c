/* Describes a configuration as it takes effect: key by key, or as a file. */
#include <peal/config.h>
#include <string.h>

#include "runtime/config/options.h"
#include "runtime/config/table.h"
#include "runtime/config/value.h"
#include "verbs/base/error.h"

static void describe(const struct peal_config *config, const struct setting *setting,
                     struct peal_config_entry *entry)
{
    static const struct peal_config unset;
    char usual[64];

    *entry = (struct peal_config_entry){
        .per_channel = setting->channel_offset != 0, .key = setting->key, .help = setting->help};

    struct writer writer = writer_of(entry->range, sizeof entry->range);
    value_write_range(&writer, setting);
    writer = writer_of(entry->value, sizeof entry->value);
    value_write(&writer, setting, (const uint8_t *)config + setting->offset);
    writer = writer_of(usual, sizeof usual);
    value_write(&writer, setting, (const uint8_t *)&unset + setting->offset);
    entry->is_default = strcmp(entry->value, usual) == 0;
}

int peal_config_entry(const struct peal_config *given, uint32_t index, struct peal_config_entry *theirs)
{
    struct peal_config config;
    struct peal_config_entry entry;
    const int result = config_read(&config, given);
    uint32_t count = 0;

    if (result < 0)
        return result;
    while (config_settings[count].key)
        count++;
    if (index >= count)
        return refuse(ENOENT, "index is %u, and there are %u keys", index, count);
    describe(&config, &config_settings[index], &entry);
    return sized_write(theirs, &entry, sizeof entry, "peal_config_entry");
}

int peal_config_print(const struct peal_config *given, char *buffer, size_t capacity)
{
    if (!buffer && capacity > 0)
        return refuse(EINVAL, "the buffer is NULL, and its capacity is not 0");

    struct writer writer = writer_of(buffer, capacity);
    struct peal_config config;
    const int result = config_read(&config, given);

    if (result < 0)
        return result;
    writer_add(&writer, "[" CONFIG_SECTION "]\n");
    for (each_setting(setting, config_settings)) {
        struct peal_config_entry entry;

        describe(&config, setting, &entry);
        writer_add(&writer, "\n# %s\n%s = %s\n", entry.help, entry.key, entry.value);
    }
    return (int)writer.length;
}
