/* What each file here compiles, together with one provider's data_path.h. */
#ifndef PEAL_POLLERS_PROVIDERS_PATH_H
#define PEAL_POLLERS_PROVIDERS_PATH_H

#include "pollers/channel/events.h"
#include "pollers/channel/post.h"

static bool poll_source(struct completion_source *source, enum poll_reach reach)
{
    return provider_poll(source, reach);
}

static bool is_ready(struct completion_source *source)
{
    return provider_is_ready(source);
}

/* clang-format off */
#define PATH {post_send_copy, post_write_copy, post, flush, poll_source, is_ready, report}
/* clang-format on */

#endif
