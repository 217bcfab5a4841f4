/* Plays the script, on the thread that holds the stream's queue. */
#include "tests/support/rig/stream.h"

#include <string.h>

enum {
    /* Written over a buffer as its operation completes, so that any later use of it by the device shows. */
    SPENT = 0xee,
};

static const uint16_t kinds[ROUND] = {
    [SHORT_SEND] = PEAL_SEND,           [LONG_WRITE] = PEAL_WRITE,     [LONG_READ] = PEAL_READ,
    [FETCH_ADD] = PEAL_FETCH_ADD,       [LONG_SEND] = PEAL_SEND,       [SHORT_WRITE] = PEAL_WRITE,
    [COMPARE_SWAP] = PEAL_COMPARE_SWAP, [NOTIFYING_WRITE] = PEAL_WRITE};

static uint8_t *buffer_of(const struct stream *stream, uint64_t number)
{
    return stream->buffers.bytes + number % WINDOW * (stream->buffers.length / WINDOW);
}

static void check_still_spent(const struct stream *stream, uint64_t number)
{
    if (act_of(number) == LONG_READ)
        CHECK_FILLED(buffer_of(stream, number), script_length(number, stream->longest), SPENT);
}

void stream_open(struct stream *stream, struct end end, uint32_t longest)
{
    *stream = (struct stream){.end = end, .longest = longest};
    stream->buffers = end_alloc(&stream->end, (size_t)WINDOW * longest, 0);
}

void stream_close(struct stream *stream)
{
    CHECK(stream_has_ended(stream));
    for (uint64_t number = stream->staged > WINDOW ? stream->staged - WINDOW : 0; number < stream->completed;
         number++)
        check_still_spent(stream, number);
    OK(peal_deregister(stream->end.runtime, stream->buffers.region, PATIENCE_NS));
}

void stream_stage(struct stream *stream)
{
    const uint64_t settled = stream->completed < stream->answered ? stream->completed : stream->answered;

    for (; stream->remote.id && stream->staged < stream->limit && stream->staged < settled + WINDOW;
         stream->staged++) {
        const uint64_t number = stream->staged;

        if (number >= WINDOW)
            check_still_spent(stream, number - WINDOW);
        if (act_of(number) == LONG_READ)
            memset(buffer_of(stream, number), 0, script_length(number, stream->longest));
        else
            pattern_fill(buffer_of(stream, number), script_length(number, stream->longest), number);
    }
}

static int64_t submit(const struct stream *stream, uint64_t number)
{
    struct peal_queue *queue = stream->end.queue;
    const struct peal_remote remote = stream->remote;
    const uint8_t *bytes = buffer_of(stream, number);
    const struct peal_slice local =
        slice(stream->buffers, bytes - stream->buffers.bytes, script_length(number, stream->longest));
    const uint64_t offset = offsetof(struct ledger, slots) + number % WINDOW * SLOT_BYTES;
    const uint64_t round = number / ROUND;

    switch (act_of(number)) {
    case SHORT_SEND:
        return peal_send_copy(queue, stream->end.channel, bytes, local.length, number, 0);
    case LONG_WRITE:
        return peal_write(queue, remote, offset, local, number, 0);
    case LONG_READ:
        return peal_read(queue, remote, offset, local, number, 0);
    case FETCH_ADD:
        return peal_fetch_add(queue, remote, offsetof(struct ledger, added), 1, number, 0);
    case LONG_SEND:
        return peal_send(queue, stream->end.channel, local, number, 0);
    case SHORT_WRITE:
        return peal_write_copy(queue, remote, offset, bytes, local.length, number, 0);
    case COMPARE_SWAP:
        return peal_compare_swap(queue, remote, offsetof(struct ledger, swapped), round, round + 1, number,
                                 0);
    default:
        return peal_submit(queue,
                           &(struct peal_op){PEAL_WRITE, PEAL_IMMEDIATE, number, .remote = remote,
                                             .offset = offset, .slices = &local, .slice_count = 1,
                                             .immediate = (uint32_t)number},
                           1, NULL);
    }
}

void stream_submit(struct stream *stream)
{
    for (uint64_t *number = &stream->account.submitted; *number < stream->staged; ++*number) {
        const int64_t ticket = submit(stream, *number);

        if (ticket == -EAGAIN || ticket == -ENOTCONN || ticket == -ESTALE)
            return;
        stream->tickets[*number % WINDOW] = OK(ticket);
    }
}

static enum outcome_kind outcome_of(const struct peal_completion *completion)
{
    const unsigned flags = completion->flags & (PEAL_NEVER_SENT | PEAL_MAY_ARRIVE);

    CHECK(completion->status == 0 ? flags == 0 : flags == PEAL_NEVER_SENT || flags == PEAL_MAY_ARRIVE);
    return flags == 0 ? SUCCEEDED : flags == PEAL_MAY_ARRIVE ? MAY_ARRIVE : NEVER_SENT;
}

static void complete(struct stream *stream, const struct peal_completion *completion)
{
    const uint64_t number = stream->completed++;
    const enum act act = act_of(number);
    const size_t length = script_length(number, stream->longest);
    const bool is_atomic = act == FETCH_ADD || act == COMPARE_SWAP;
    const bool is_unknown = is_atomic && completion->status == -ENOLINK;
    const enum outcome_kind outcome = is_unknown ? stream->worst : outcome_of(completion);
    const uint64_t unknown = stream->account.unknown_atomics += is_unknown;

    CHECK(number < stream->account.submitted);
    CHECK_EQ(completion->tag, number);
    CHECK_EQ(completion->ticket, stream->tickets[number % WINDOW]);
    CHECK_EQ(completion->kind, kinds[act]);
    CHECK(outcome >= stream->worst);
    stream->account.outcomes[number % WINDOW] = stream->worst = outcome;

    if (outcome == SUCCEEDED)
        CHECK_EQ(completion->length, length);
    /* Once a compare-and-swap has been lost, no later one finds what it expects. */
    if (outcome == SUCCEEDED && is_atomic && !is_unknown)
        CHECK(completion->value <= number / ROUND &&
              (completion->value + unknown >= number / ROUND || (act == COMPARE_SWAP && unknown > 0)));
    if (outcome == SUCCEEDED && act == LONG_READ)
        CHECK_PATTERN(buffer_of(stream, number), length, number % WINDOW);
    if (outcome == NEVER_SENT && act == LONG_READ)
        CHECK_FILLED(buffer_of(stream, number), length, 0);
    memset(buffer_of(stream, number), SPENT, length);
}

static void import(struct stream *stream, const struct peal_completion *message)
{
    const struct end *end = &stream->end;
    const int result =
        peal_import(end->runtime, end->channel, message->data, message->length, &stream->remote);

    /* A target that has gone is no fault of the stream's. A damaged descriptor is. */
    if (result < 0) {
        CHECK(result != -EINVAL && result != -EPROTO && result != -EBADMSG);
        stream->import_error = result;
        peal_disconnect(end->runtime, end->channel, 0);
    }
}

static void hear(struct stream *stream, const struct peal_completion *message)
{
    CHECK(!stream->closed);
    CHECK_EQ(message->status, 0);
    if (stream->remote.id) {
        stream->answered += ROUND;
        CHECK_EQ(message->length, sizeof stream->answered);
        CHECK_EQ(*(const uint64_t *)message->data, stream->answered);
    } else {
        import(stream, message);
    }
    OK(peal_release(stream->end.queue, message));
}

void stream_take(struct stream *stream, const struct peal_completion *completion)
{
    if (completion->kind == PEAL_MESSAGE) {
        hear(stream, completion);
    } else if (completion->kind == PEAL_CLOSED) {
        CHECK(!stream->closed);
        stream->closed = true;
        stream->cause = completion->status;
        stream->position = completion->position;
    } else if (completion->kind == PEAL_INTERRUPTED) {
        CHECK_EQ(stream->interruptions++, stream->resumes);
    } else if (completion->kind == PEAL_RESUMED) {
        CHECK_EQ(++stream->resumes, stream->interruptions);
    } else if (completion->kind != PEAL_CONNECTED) {
        complete(stream, completion);
    }
}
