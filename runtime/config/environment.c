/* Reads PEAL_* variables, when the application asks. */
#include <peal/config.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/config/draft.h"
#include "runtime/config/key.h"
#include "verbs/base/error.h"

#define PREFIX "PEAL_"

/* The application, its scripts and its scheduler may use the prefix too, so only a near miss is a mistake. */
static int refuse_near_miss(struct span key)
{
    const struct setting *meant = key_near_miss(key);
    char nearest[64];
    struct writer writer = writer_of(nearest, sizeof nearest);

    if (!meant)
        return 0;
    for (const char *at = meant->key; *at; at++)
        writer_add(&writer, "%c", *at >= 'a' && *at <= 'z' ? *at - 'a' + 'A' : *at);
    return refuse(EINVAL, "the variable " PREFIX "%.*s names no key; the nearest is " PREFIX "%s",
                  SPAN_SHOWN(key), nearest);
}

static int take_variable(struct draft *draft, uint32_t index)
{
    struct span value = span_of(environ[index]);

    if (!span_skip(&value, PREFIX))
        return 0;

    const struct span key = {value.begin, span_find(value, "=")};
    value.begin = key.end;
    if (!span_skip(&value, "=") || span_length(span_trim(value)) == 0)
        return 0;

    const struct setting *setting = key_find(key);
    if (!setting)
        return refuse_near_miss(key);

    const uint32_t earlier = draft_claim(draft, setting, index + 1);
    if (earlier)
        return refuse(EINVAL, "the variable " PREFIX "%.*s repeats %s, which is set by %s", SPAN_SHOWN(key),
                      setting->key, environ[earlier - 1]);

    char origin[96];
    snprintf(origin, sizeof origin, "the variable " PREFIX "%.*s", SPAN_SHOWN(key));

    const int result = draft_set(draft, setting, value, origin);
    return result < 0 ? refuse(-result, "%s: %s", origin, peal_error()) : 0;
}

int peal_config_load_env(struct peal_config *config)
{
    struct draft draft;
    int result = draft_begin(&draft, config);

    for (uint32_t i = 0; result == 0 && environ && environ[i]; i++)
        result = take_variable(&draft, i);
    return result < 0 ? result : draft_commit(&draft);
}
