/* Turns the text of a file into the fixture's options. */
#include "tests/unit/config/nic/effects.h"

struct peal_channel_options channel_options_of(const char *text)
{
    const struct peal_config config = config_of(text);

    return *PEAL_CHANNEL_OPTIONS(.send_depth = config.send_depth, .receive_depth = config.receive_depth,
                                 .receive_size = config.receive_size, .transport = config.transport);
}

struct pair_options pair_options_of(enum scope scope, const char *text)
{
    if (scope == AS_RUNTIME_DEFAULT)
        return (struct pair_options){.config = config_of(text)};
    return (struct pair_options){.a = channel_options_of(text), .b = channel_options_of(text)};
}

void reopen_with(struct pair *pair, enum scope scope, const char *text)
{
    const struct pair_options options = pair_options_of(scope, text);

    pair_reopen(pair, DIRECT, &options);
}
