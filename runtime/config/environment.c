/* Reads PEAL_* variables, when the application asks. */
#include <peal/config.h>
#include <unistd.h>

#include "runtime/config/draft.h"
#include "runtime/config/key.h"
#include "verbs/error.h"

#define PREFIX "PEAL_"

/* These steer peal's build and its tests. */
static bool is_not_a_setting(struct span key)
{
    return span_skip(&key, "TEST_") || span_skip(&key, "NIC_") || span_is(key, "build");
}

static int refuse_unknown(struct span key)
{
    char nearest[64];
    struct writer writer = writer_of(nearest, sizeof nearest);

    for (const char *at = key_nearest(key)->key; *at; at++)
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
    if (is_not_a_setting(key) || !span_skip(&value, "=") || span_length(span_trim(value)) == 0)
        return 0;

    const struct setting *setting = key_find(key);
    if (!setting)
        return refuse_unknown(key);

    const uint32_t earlier = draft_claim(draft, setting, index + 1);
    if (earlier)
        return refuse(EINVAL, "the variable " PREFIX "%.*s repeats %s, which is set by %s", SPAN_SHOWN(key),
                      setting->key, environ[earlier - 1]);

    const int result = draft_set(draft, setting, value);
    return result < 0 ? refuse(-result, "the variable " PREFIX "%.*s: %s", SPAN_SHOWN(key), peal_error()) : 0;
}

int peal_config_load_env(struct peal_config *config)
{
    struct draft draft;
    int result = draft_begin(&draft, config);

    for (uint32_t i = 0; result == 0 && environ && environ[i]; i++)
        result = take_variable(&draft, i);
    return result < 0 ? result : draft_commit(&draft);
}
