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
    return true;
}

static void give_source(struct op *op, uint32_t max_slices)
{
    op->contents = contents_for(op);
    if ((op->length <= PEAL_COPY_MAX && one_in(2)) || !give_buffer(op, max_slices))
        op->length = MIN(op->length, PEAL_COPY_MAX);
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
    give_source(op, PEAL_SLICES_MAX);
    op->offset = peek ? peek->offset : take_from(window, op->length);
    op->stream->peek = NULL;
    census->fenced_overwrites += peek != NULL;
}

/* It reads the stream's latest write, or else fresh bytes. */
static void compose_read(struct op *op, struct memory *window)
{
    const struct op *write = one_in(3) ? NULL : op->stream->last_write;

    op->length = write ? write->length : any_length(room_in(window));
    op->contents = write ? write->contents : contents_blank();
    if (!give_buffer(op, PEAL_SLICES_MAX))
        op->length = 0;
    op->offset = write ? write->offset : take_from(window, op->length);
    if (!write)
        op->stream->peek = op;
}

/* Every kind adds one to the stream's own counter, so each result shows how many went before. */
static void compose_atomic(struct op *op, const struct end *end)
{
    const bool masked = op->kind >= PEAL_MASKED_FETCH_ADD;

    op->length = masked ? ONE_OF(8, 16, 32) : 8;
    if (masked && !(end->info.masked_atomic_sizes & op->length)) {
        op->kind = PEAL_FETCH_ADD;
        op->length = 8;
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

static void compose_any(struct op *op, const struct end *end)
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

static void describe(const struct op *op, struct peal_op *request, struct peal_slice slices[2])
{
    const struct end *end = op->stream->end;

    *request =
        (struct peal_op){op->kind, op->flags, op->id, .immediate = op->flags & PEAL_IMMEDIATE ? op->id : 0};
    if (is_one_sided(op)) {
        request->remote = end->remote;
        request->offset = op->is_bad ? end->peer->window->size - op->length + 1 : op->offset;
    } else {
        request->channel = end->channel;
    }
    if (op->arena) {
        slices[0] = peal_slice_of(op->arena->region, op->buffer + op->rotation, op->length - op->rotation);
        slices[1] = peal_slice_of(op->arena->region, op->buffer, op->rotation);
        request->slices = slices;
        request->slice_count = op->rotation ? 2 : 1;
    } else if (op->kind == PEAL_READ) {
        slices[0] = (struct peal_slice){0};
        request->slices = slices;
        request->slice_count = 1;
    } else if (!is_atomic(op)) {
        request->data = op->contents;
        request->length = op->length;
    }
}

struct op *compose(struct stream *stream, struct peal_op *request, struct peal_slice slices[2],
                   struct peal_masked *masked)
{
    struct end *end = stream->end;
    struct op *op = &world.ops[world.op_count];

    REQUIRE(world.op_count + 1 < OPS_MAX, "simulator: too many operations");
    *op = (struct op){.id = world.op_count, .kind = PEAL_RECEIVE, .stream = stream};
    if (stream != &end->streams[RECEIVE_STREAM])
        compose_any(op, end);
    else if (!compose_receive(op, end))
        return NULL;
    world.op_count++;
    describe(op, request, slices);
    if (is_atomic(op))
        describe_atomic(op, request, masked);
    return op;
}
