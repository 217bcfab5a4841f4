/* Once everything has closed, compares what each operation was said to have done with what it did. */
#include <inttypes.h>

#include "tests/stress/simulation/model.h"

/* Whatever the sender does, a receiver that is left alone gets all that its transport took. */
static bool is_lossless(const struct end *sender)
{
    return !(sender->excuses & (EXCUSE_REVOKED | EXCUSE_SHORT_RECEIVE | EXCUSE_INJECTED)) &&
           !(sender->peer->excuses & ~(unsigned)EXCUSE_BEREAVED);
}

static bool write_is_untouched(const struct op *op)
{
    return is_all(op->stream->end->peer->window->bytes + op->offset, op->length, 0);
}

static void audit_op(const struct op *op)
{
    const bool left_no_trace = !op->arrived && (op->kind != PEAL_WRITE || write_is_untouched(op));

    if (op->fate == FATE_REFUSED || op->fate == FATE_NEVER_SENT)
        REQUIRE(left_no_trace, "never sent: op %u reached the peer", op->id);
    if (op->doomed)
        REQUIRE(op->fate != FATE_SUCCEEDED && left_no_trace, "grants: op %u got through to an ended window",
                op->id);
    if (op->fate == FATE_SUCCEEDED) {
        REQUIRE(op->kind != PEAL_WRITE || write_is_whole(op),
                "exactly once: op %u succeeded, and its write is not whole", op->id);
        REQUIRE(!notifies(op) || op->arrived || !is_lossless(op->stream->end),
                "exactly once: op %u succeeded, and never arrived", op->id);
    }
    if (op->has_own_word) {
        uint64_t word;
        memcpy(&word, op->stream->end->peer->window->bytes + op->offset, sizeof word);
        REQUIRE(word >= (op->fate == FATE_SUCCEEDED) &&
                    word <= (op->fate != FATE_REFUSED && op->fate != FATE_NEVER_SENT),
                "exactly once: the atomic op %u was applied %" PRIu64 " times", op->id, word);
    }
    if (op->arena && op->fate >= FATE_SUCCEEDED)
        REQUIRE(is_all(op->arena->bytes + op->buffer, op->length, POISON),
                "not early: the buffer of op %u was written after it completed", op->id);
}

static void audit_counter(const struct stream *stream)
{
    uint64_t least = 0, most = 0, counter;

    for (const struct op *op = stream->head.next; op; op = op->next) {
        least += is_atomic(op) && !op->has_own_word && op->fate == FATE_SUCCEEDED;
        most += is_atomic(op) && !op->has_own_word && op->fate != FATE_REFUSED &&
                op->fate != FATE_NEVER_SENT && !op->doomed;
    }
    memcpy(&counter, stream->end->peer->window->bytes + (stream - stream->end->streams) * COUNTER_BYTES,
           sizeof counter);
    REQUIRE(counter >= least && counter <= most,
            "exactly once: end %u made %" PRIu64 " atomics, and not %" PRIu64 " to %" PRIu64, stream->end->id,
            counter, least, most);
}

/* Successes come first, then what may have arrived, then what was never sent. */
static void audit_stream(const struct stream *stream)
{
    const struct op *previous = &stream->head;

    for (struct op *op = stream->head.next; op; op = op->next) {
        if (op->fate == FATE_PENDING && !stream->end->node->is_dead) {
            REQUIRE(!is_awaited(op), "exactly once: op %u never completed", op->id);
            op_resolve(op, op->abandoned ? FATE_UNKNOWN : FATE_SUCCEEDED);
        }
        audit_op(op);
        if (op->fate < FATE_SUCCEEDED || op->fate == FATE_UNKNOWN)
            continue;
        REQUIRE(op->fate >= previous->fate, "order: op %u got further than op %u before it", op->id,
                previous->id);
        previous = op;
    }
    audit_counter(stream);
}

static void audit_memory(const struct memory *memory)
{
    const ptrdiff_t id = memory - world.memories;

    if (memory->last_seen)
        REQUIRE(memory->owner ? memcmp(memory->bytes, memory->last_seen, memory->size) == 0
                              : is_all(memory->bytes, memory->used, POISON),
                "grants: region %td was written after it had ended", id);
    REQUIRE(is_all(memory->bytes + memory->used, memory->size - memory->used, 0),
            "data: region %td was written where no operation points", id);
    if (memory->owner && !memory->is_shared)
        REQUIRE(is_all(memory->bytes - GUARD_BYTES, GUARD_BYTES, 0) &&
                    is_all(memory->bytes + memory->size, GUARD_BYTES, 0),
                "grants: region %td was written beyond its bounds", id);
}

void audit(void)
{
    for (EACH_END(end))
        for (const struct stream *stream = end->streams; stream < end->streams + STREAMS; stream++)
            if (stream->queue)
                audit_stream(stream);
    for (EACH_END(end))
        cuts_audit(end);
    for (EACH_MEMORY(memory))
        audit_memory(memory);
}
