/* Gathers changes in a copy of the application's struct. */
#include "runtime/config/draft.h"

#include <peal/config.h>

#include "runtime/config/key.h"
#include "runtime/config/value.h"
#include "verbs/base/error.h"
#include "verbs/base/handlers.h"
#include "verbs/base/sized.h"

int draft_begin(struct draft *draft, struct peal_config *target)
{
    *draft = (struct draft){.target = target};
    if (check_outside_handler() < 0)
        return -EDEADLK;
    if (!target)
        return refuse(EINVAL, "the configuration to change is NULL");
    return sized_read(&draft->config, sizeof draft->config, target, "peal_config");
}

int draft_set(struct draft *draft, const struct setting *setting, struct span value, const char *origin)
{
    uint8_t *field = (uint8_t *)&draft->config + setting->offset;
    const int result = value_read(setting, value, origin, field);

    if (result == 0 && setting->offset + setting_bytes(setting) > draft->config.size &&
        setting_is_given(setting, field))
        return refuse(EINVAL, "%s is newer than this program, whose struct peal_config has a size of %u",
                      setting->key, draft->config.size);
    return result;
}

int draft_commit(const struct draft *draft)
{
    return sized_write(draft->target, &draft->config, sizeof draft->config, "peal_config");
}

uint32_t draft_claim(struct draft *draft, const struct setting *setting, uint32_t place)
{
    uint32_t *slot = &draft->places[setting - config_settings];
    const uint32_t earlier = *slot;

    *slot = place;
    return earlier;
}

int peal_config_set(struct peal_config *config, const char *key, const char *value)
{
    const struct setting *setting = NULL;
    struct draft draft;
    int result = key && value ? draft_begin(&draft, config) : refuse(EINVAL, "the key or its value is NULL");

    if (result < 0 || (result = key_require(span_trim(span_of(key)), &setting)) < 0 ||
        (result = draft_set(&draft, setting, span_of(value), "")) < 0)
        return result;
    return draft_commit(&draft);
}
