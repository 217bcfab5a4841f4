/* The initiator of a checked flow: it plays the script on one channel, and checks every completion. */
#pragma once

#include "tests/support/rig/script.h"

#define ENDLESS UINT64_MAX

struct stream {
    struct end end;
    struct memory buffers;
    struct peal_remote remote; /* from the target's first message */
    int import_error;
    uint32_t longest;
    uint64_t limit; /* operations to play, which the test raises */
    uint64_t staged;
    struct account account;
    int64_t tickets[WINDOW];
    uint64_t completed;
    uint64_t answered;
    enum outcome_kind worst; /* no outcome is better than one before it */
    _Atomic uint64_t interruptions;
    uint64_t resumes;
    bool closed;
    int cause;
    uint64_t position;   /* the final one */
    struct stream *next; /* of its flow queue */
};

void stream_open(struct stream *stream, struct end end, uint32_t longest);
void stream_close(struct stream *stream);
/* Fills the buffers of as many operations as the window and the limit allow. */
void stream_stage(struct stream *stream);
/* Submits what is staged, and does little else, so that a tracer can step through it. */
void stream_submit(struct stream *stream);
void stream_take(struct stream *stream, const struct peal_completion *completion);

/* Whether everything up to its limit has succeeded and been checked by the target. */
static inline bool stream_is_done(const struct stream *stream)
{
    return stream->remote.id && stream->worst == SUCCEEDED && stream->completed == stream->limit &&
           stream->answered == stream->limit;
}

static inline bool stream_has_ended(const struct stream *stream)
{
    return stream->closed && stream->completed == stream->account.submitted;
}
