/* Makes up a stream's next operation, and works out what it must do. On a worker or in a handler. */
#include "tests/stress/simulation/model.h"

static uint32_t any_length(uint32_t most)
{
    const uint32_t usual =
        one_in(world.long_odds) ? ONE_OF(5000, 5000, world.longest) : ONE_OF(8, 48, 48, 300);

    return below(MIN(usual, most) + 1);
}

static uint32_t room_in(const struct memory *memory)
{
    return memory->size - memory->used;
}

static uint32_t take_from(struct memory *memory, uint32_t length)
{
    memory->used += length;
    return memory->used - length;
}

/* An arena that is ending is named now and then, but its bytes are left alone once that must be refused. */
static bool give_buffer(struct op *op, uint32_t max_slices)
{
    struct memory *arena = op->stream->end->node->arena;

    if (op->length == 0 || room_in(arena) < op->length || (arena->stage != STAGE_LIVE && !one_in(4)))
        return false;
    op->arena = arena;
    op->buffer = arena->stage < STAGE_REFUSING ? take_from(arena, op->length) : 0;
    op->rotation = max_slices > 1 && one_in(4) ? below(op->length) : 0;
    if (op->kind == PEAL_SEND && max_slices > 1 && !op->rotation && one_in(3))
        op->header = below(MIN(op->length, PEAL_COPY_MAX + 1));
    if (is_one_sided(op) && one_in(8))
        op->cuts = below(MIN(max_slices, PEAL_SLICES_MAX * (world.channel_cap + 1)) - 1);
    op->places = (op->cuts + (op->rotation > 0)) / PEAL_SLICES_MAX + 1;
    return true;
}

static void give_source(struct op *op, uint32_t max_slices)
{
    /* The smallest copy space takes a send of 8 KiB. */
    const uint32_t longest_copy = op->kind == PEAL_SEND ? 8 << 10 : PEAL_COPY_MAX;

    op->contents = contents_for(op);
    if ((op->length <= longest_copy && one_in(2)) || !give_buffer(op, max_slices))
        op->length = MIN(op->length, longest_copy);
    else if (op->arena->stage < STAGE_REFUSING)
        buffer_fill(op);
}

static void compose_send(struct op *op, const struct end *end)
{
    op->length = any_length(end->peer->receive_size);
    /* The receiver must be able to tell the stream: one that says nothing is taken for the first. */
    if (one_in(4) || (op->length == 0 && op->stream != end->streams))
        op->flags |= PEAL_IMMEDIATE;
    give_source(op, end->info.max_slices);
}

static void compose_write(struct op *op, struct memory *window)
{
    const struct op *peek = op->stream->peek;

    op->length = peek ? peek->length : any_length(room_in(window));
    op->flags |= (one_in(4) ? PEAL_IMMEDIATE : 0U) | (peek ? PEAL_FENCE : 0U);
    give_source(op, PEAL_TRANSFER_SLICES_MAX);
    op->offset = peek ? peek->offset : take_from(window, op->length);
    op->stream->peek = NULL;
    census->fenced_overwrites += peek != NULL;
}

/* It reads the stream's latest write, or else fresh bytes. */
static void compose_read(struct op *op, struct memory *window)
{
    struct op *write = one_in(3) ? NULL : op->stream->last_write;

    if (write && write->is_consumed)
        write = NULL;
    else if (write)
        write->is_read = true;
    op->length = write ? write->length : any_length(room_in(window));
    op->contents = write ? write->contents : contents_blank();
    if (!give_buffer(op, PEAL_TRANSFER_SLICES_MAX))
        op->length = 0;
    op->offset = write ? write->offset : take_from(window, op->length);
    if (!write)
        op->stream->peek = op;
}

/*
 * Every kind adds one to the stream's own counter, so each result shows how many went before. Where a cut can
 * leave that unknown, each has a fresh word.
 */
static void compose_atomic(struct op *op, const struct end *end)
{
    const bool masked = op->kind >= PEAL_MASKED_FETCH_ADD;

    op->length = masked ? ONE_OF(8, 16, 32) : 8;
    if (masked && !(end->info.masked_atomic_sizes & op->length)) {
        op->kind = PEAL_FETCH_ADD;
        op->length = 8;
    }
    op->has_own_word = world.has_cuts && world.nic && !world.nic_settings.efa;
    if (op->has_own_word) {
        take_from(end->peer->window, -end->peer->window->used % COUNTER_BYTES);
        op->offset = take_from(end->peer->window, COUNTER_BYTES);
        return;
    }
    op->offset = (uint32_t)(op->stream - end->streams) * COUNTER_BYTES;
    op->value = op->stream->atomics++;
}

static bool compose_receive(struct op *op, struct end *end)
{
    const bool is_short = world.phase == PHASE_CHAOS && one_in(world.fault_odds);

    op->length = is_short ? between(1, end->receive_size) : end->receive_size;
    end->excuses |= is_short ? EXCUSE_SHORT_RECEIVE : 0U;
    return give_buffer(op, end->info.max_receive_slices);
}

/* Only such sends share a record on shm, and reach a handler in one buffer. */
static void compose_streamed(struct op *op)
{
    op->kind = PEAL_SEND;
    op->flags = PEAL_QUIET;
    op->length = world.stream_length;
    op->contents = contents_for(op);
}

static bool counts(const struct op *op)
{
    return op && op->fate != FATE_REFUSED;
}

static struct op *opening_of(struct end *end)
{
    while (end->opening && !counts(end->opening))
        end->opening = end->opening->earlier_opening;
    return end->opening;
}

/* Whether the model is sure that an operation has taken effect: a later message of its stream has arrived. */
static bool has_acted(const struct op *op)
{
    const struct op *newest = op->stream->last_arrived;

    return op->fate == FATE_SUCCEEDED ||
           (op->fate == FATE_PENDING && newest->arrived && newest->id >= op->id);
}

/* Whether the peer is done with an opening, so that the end may close the lens or open it anew. */
static bool is_finished(const struct op *opening)
{
    if (counts(opening->closer))
        return has_acted(counts(opening->second_closer) ? opening->second_closer : opening->closer);
    return has_acted(opening) && (!counts(opening->writer) || has_acted(opening->writer));
}

static bool compose_for_own_lens(struct op *op, struct end *end)
{
    struct op *opening = opening_of(end);

    if (!end->lens.channel.id || room_in(end->window) == 0 || (opening && !is_finished(opening)))
        return false;
    if (opening && !counts(opening->second_closer) && one_in(3)) {
        op->kind = PEAL_WINDOW_CLOSE;
        op->token = opening->token;
        *(counts(opening->closer) ? &opening->second_closer : &opening->closer) = op;
        return true;
    }
    op->kind = PEAL_WINDOW_OPEN;
    op->length = 1 + any_length(room_in(end->window) - 1);
    op->offset = take_from(end->window, op->length);
    op->token = opening ? opening->token : end->lens.token;
    op->earlier_opening = opening;
    end->opening = op;
    census->reopened_windows += opening && !counts(opening->closer);
    return true;
}

static void doom(struct op *op)
{
    op->doomed = true;
    op->stream->end->peer->excuses |= EXCUSE_REVOKED;
    census->bad_keys++;
}

/* The peer's lens gets one write, now and then after it has closed, and then a send that closes it. */
static bool compose_for_peers_lens(struct op *op, const struct end *end)
{
    struct op *opening = opening_of(end->peer);

    if (!opening || opening->fate == FATE_SUBMITTING || !has_acted(opening))
        return false;
    op->token = opening->token;
    if (!counts(opening->writer) &&
        (!counts(opening->closer) || (has_acted(opening->closer) && one_in(world.fault_odds / 10)))) {
        op->kind = PEAL_WRITE;
        op->has_token = true;
        op->offset = opening->offset;
        op->length = opening->length;
        give_source(op, PEAL_TRANSFER_SLICES_MAX);
        if (opening->writer)
            opening->writer->length =
                0; /* it was refused, and the audit must not take these bytes for its own */
        opening->writer = op;
        census->writes_by_window++;
        if (counts(opening->closer))
            doom(op);
        return true;
    }
    if (counts(opening->closer) || opening->writer->stream != op->stream ||
        opening->writer->fate == FATE_SUBMITTING)
        return false;
    op->kind = PEAL_SEND;
    op->flags = (op->flags & PEAL_QUIET) | PEAL_INVALIDATE;
    op->length = 1 + any_length(end->peer->receive_size - 1);
    give_source(op, end->info.max_slices);
    opening->closer = op;
    return true;
}

static void use_token(struct op *op, const struct memory *window)
{
    op->has_token = true;
    op->token = window->token;
    op->token.address += op->offset;
    census->writes_by_token += op->kind == PEAL_WRITE;
    if (op->kind == PEAL_WRITE && op->length > 0 && one_in(world.fault_odds)) {
        op->token.address ^= UINT64_C(1) << 50;
        doom(op);
    }
}

static void compose_any(struct op *op, struct end *end, bool is_lone)
{
    if (world.stream_length > 0 && !one_in(8)) {
        compose_streamed(op);
        return;
    }
    do
        op->kind = ONE_OF(PEAL_SEND, PEAL_SEND, PEAL_SEND, PEAL_WRITE, PEAL_WRITE, PEAL_READ,
                          between(PEAL_FETCH_ADD, PEAL_MASKED_COMPARE_SWAP));
    while (!(world.kinds & 1U << op->kind));
    op->flags = one_in(world.quiet_odds) ? PEAL_QUIET : 0;
    op->flags |= one_in(32) ? PEAL_FENCE : 0U;

    if (world.kinds & 1U << PEAL_WINDOW_OPEN && is_lone && one_in(3) &&
        (one_in(3) ? compose_for_own_lens(op, end) : compose_for_peers_lens(op, end)))
        return;
    op->token = (struct peal_token){0};
    if (is_atomic(op) && world.has_cuts && room_in(end->peer->window) < COUNTER_BYTES)
        op->kind = PEAL_SEND;
    if (op->kind == PEAL_SEND)
        compose_send(op, end);
    else if (op->kind == PEAL_WRITE)
        compose_write(op, end->peer->window);
    else if (op->kind == PEAL_READ)
        compose_read(op, end->peer->window);
    else
        compose_atomic(op, end);
    op->is_bad = is_one_sided(op) && one_in(200);
    op->doomed = is_one_sided(op) && op->length > 0 && end->peer->window->stage == STAGE_ENDED;
    if (is_one_sided(op) && !op->is_bad && !end->peer->window->grant.id && !has_rails && one_in(3))
        use_token(op, end->peer->window);
}

static void describe_atomic(const struct op *op, struct peal_op *request, struct peal_masked *masked)
{
    const bool adds = op->kind == PEAL_FETCH_ADD || op->kind == PEAL_MASKED_FETCH_ADD;
    const uint64_t operand = adds ? 1 : op->value + 1, expected = adds ? 0 : op->value;
    const uint64_t mask = adds ? 0 : UINT64_MAX;

    if (op->kind < PEAL_MASKED_FETCH_ADD) {
        request->operand = operand;
        request->expected = expected;
        return;
    }
    *masked = (struct peal_masked){{operand}, {mask}, {expected}, {mask}};
    request->masked = masked;
    request->length = op->length;
}

/* The first part of the buffer is cut evenly, which in a short one leaves empty slices. */
static uint32_t describe_buffer(const struct op *op, struct peal_slice *slices)
{
    const uint64_t length = op->length - op->rotation - op->header;
    const uint32_t count = op->cuts + 1;

    for (uint32_t i = 0; i < count; i++)
        slices[i] =
            peal_slice_of(op->arena->region, op->buffer + op->rotation + op->header + length * i / count,
                          length * (i + 1) / count - length * i / count);
    if (op->rotation)
        slices[count] = peal_slice_of(op->arena->region, op->buffer, op->rotation);
    return count + (op->rotation > 0);
}

static void describe(const struct op *op, struct peal_op *request, struct peal_slice *slices)
{
    const struct end *end = op->stream->end;

    *request =
        (struct peal_op){op->kind, op->flags, op->id, .immediate = op->flags & PEAL_IMMEDIATE ? op->id : 0};
    if (op->flags & PEAL_INVALIDATE)
        request->immediate = op->token.key;
    if (op->has_token) {
        request->remote = peal_remote_of(end->channel, op->token.key);
        request->offset = op->token.address;
    } else if (is_one_sided(op)) {
        request->remote = end->remote;
        request->offset = op->is_bad ? end->peer->window->size - op->length + 1 : op->offset;
    } else {
        request->channel = end->channel;
    }
    if (op->arena) {
        request->slices = slices;
        request->slice_count = describe_buffer(op, slices);
        request->data = op->header ? op->contents : NULL;
        request->length = op->header;
    } else if (op->kind == PEAL_READ) {
        slices[0] = (struct peal_slice){0};
        request->slices = slices;
        request->slice_count = 1;
    } else if (!is_atomic(op)) {
        request->data = op->contents;
        request->length = op->length;
    }
}

struct op *compose(struct stream *stream, bool is_lone, struct peal_op *request, struct peal_slice *slices,
                   struct peal_masked *masked)
{
    struct end *end = stream->end;
    struct op *op = &world.ops[world.op_count];

    REQUIRE(world.op_count + 1 < OPS_MAX, "simulator: too many operations");
    *op = (struct op){.id = world.op_count, .kind = PEAL_RECEIVE, .stream = stream, .places = 1};
    if (stream != &end->streams[RECEIVE_STREAM])
        compose_any(op, end, is_lone);
    else if (!compose_receive(op, end))
        return NULL;
    world.op_count++;
    describe(op, request, slices);
    if (is_atomic(op))
        describe_atomic(op, request, masked);
    return op;
}
