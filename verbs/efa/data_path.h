/* How the efa provider polls. The rest of its data path is that of any stream. Runs on the poller. */
#pragma once

#include "verbs/efa/efa.h"
#include "verbs/soft/stream_path.h"

/* libefa has no way to look at a CQ without polling it. */
INLINE bool provider_is_ready(struct completion_source *source)
{
    (void)source;
    return true;
}

INLINE bool provider_poll(struct completion_source *base, enum poll_reach reach, struct sink *sink)
{
    struct efa_source *source = efa_source_of(base);
    bool moved = efa_poll(source);

    if (moved)
        after_reports(base, sink);
    moved |= streams_poll(&source->streams, reach, sink);
    while (source->room > 0 && !list_is_empty(&source->posters)) {
        struct efa_link *link = container_of(source->posters.next, struct efa_link, poster);
        stream_unlist(&link->poster);
        efa_post(link);
    }
    return moved || !list_is_empty(&source->failing);
}
