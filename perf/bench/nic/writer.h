/* Posts and polls 8-byte writes through peal or hand-written verbs, on one thread. `api` is a constant. */
#pragma once

#include "perf/bench/nic/loopback.h"
#include "perf/bench/nic/raw.h"

enum api {
    API_PEAL,
    API_POST_SEND,
    API_EXTENDED,
};

struct writer {
    uint64_t outstanding;
    struct loopback loopback; /* for API_PEAL */
    struct raw raw;           /* for the others */
};

static ALWAYS_INLINE void writer_post(struct writer *writer, enum api api, unsigned batch)
{
    if (api == API_PEAL) {
        if (!loopback_post(&writer->loopback, writer->loopback.remotes[0], batch, 0))
            die("%s", peal_error());
    } else {
        const int error =
            api == API_EXTENDED ? raw_post_extended(&writer->raw, batch) : raw_post(&writer->raw, batch);

        if (error)
            die("cannot post: %s", strerror(error));
    }
    writer->outstanding += batch;
}

/* Returns how many writes completed. */
static ALWAYS_INLINE uint64_t writer_poll(struct writer *writer, enum api api, unsigned batch)
{
    const int count = api == API_PEAL       ? loopback_poll(&writer->loopback, batch)
                      : api == API_EXTENDED ? raw_poll_extended(&writer->raw) * (int)batch
                                            : raw_poll(&writer->raw) * (int)batch;

    if (count < 0)
        die("a write failed");
    writer->outstanding -= (uint64_t)count;
    return (uint64_t)count;
}

/* One step of a stream: posts a batch if the window has room, and else polls. */
static ALWAYS_INLINE uint64_t writer_stream(struct writer *writer, enum api api, uint64_t window)
{
    if (writer->outstanding + BATCH > window)
        return writer_poll(writer, api, BATCH);
    writer_post(writer, api, BATCH);
    return 0;
}
