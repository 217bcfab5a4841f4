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
    bool moved = streams_take_mail(&source->streams, sink);

    if (efa_poll(source)) {
        moved = true;
        after_reports(base, sink);
    }
    moved |= !list_is_empty(&source->movers) && efa_bulk_poll(source);
    moved |= streams_poll(&source->streams, reach, sink);
    if (!list_is_empty(&source->posters))
        efa_post_waiting(source);
    return moved || !list_is_empty(&source->failing);
}
