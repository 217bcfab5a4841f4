/*
 * Shares a long read or write out among a channel's lanes, by their speeds. Runs on the poller.
 *
 * Order holds only within one QP, so the operation stays at the head of the backlog: it starts when all
 * before it are over, and ends before the next starts. A NIC may acknowledge a write that is not yet in
 * memory, where another NIC could overtake it. So each QP *reads back* a byte of the peer's after its writes.
 *
 * A share that a lane has lost is shared out again, once that lane is destroyed at both ends.
 */
#include "pollers/channel/split.h"
#include "pollers/channel/trace.h"

enum {
    SHARE_ALIGNMENT = 64,
};

/* Reads from the peer's credit words, which need no right of any region. */
static struct op read_back_on(struct channel *channel, uint16_t flags)
{
    const bool may_pass = channel->connection.source->domain->can.passes_writes;

    return (struct op){OP_READ,
                       1,
                       (uint16_t)(flags | (may_pass ? OP_FENCE : 0)),
                       .length = 1,
                       .extent = channel->credit.op.extent,
                       .local = {&channel->words.read_back, 1, channel->credit.op.local.key, 0}};
}

static uint64_t own_requests(const struct channel *channel)
{
    const struct send_queue *sends = &channel->connection.sends;

    return load_relaxed(&channel->counters.work_requests) + (sends->queued - sends->posted);
}

/* Returns true if it has put a read at the head of the backlog. */
static bool read_back_own_requests(struct channel *channel, struct request *whole)
{
    struct rails *rails = channel->rails;

    if (rails->has_read_back || own_requests(channel) == rails->placed_requests || !split_has_piece(channel))
        return false;

    const struct op read = read_back_on(channel, OP_PIECE);
    rails->has_read_back = true;
    (void)split_push_piece(channel, whole, &read);
    return true;
}

static bool can_carry(const struct rail *rail, const struct op *op)
{
    return rail->lane && rail->lane->phase == PHASE_RUNNING && terms_let_read(&rail->lane->terms) &&
           !(op_is_atomic(op->kind) && extent_on_rail(op->extent, rail->peer_domain)->takes_no_atomics);
}

/* Pairs with STOPS in runtime/connect/rails/lanes.c. */
static bool is_under_way(struct rails *rails)
{
    for (struct rail *rail = rails->each; rail < rails->each + rails->count; rail++)
        if (rail->unfinished > 0 || (rail->is_lost && load_acquire(&rail->stops) == rail->stops_before))
            return true;
    return false;
}

/* Leaves to be shared out what lies from the first lost share to the last. */
static void gather_lost(struct rails *rails)
{
    for (struct rail *rail = rails->each; rail < rails->each + rails->count; rail++) {
        if (rail->is_lost) {
            rails->begin = MIN(rails->begin, rail->begin);
            rails->end = MAX(rails->end, rail->end);
        }
        rail->is_lost = false;
    }
}

static void hand_to_lane(struct rail *rail, struct request *request, uint8_t duties)
{
    request->route = ROUTE_RAIL;
    request->duties = duties;
    rail->unfinished++;
    channel_push_backlog(rail->lane, request);
}

/* The lane cuts its share further, as it would any operation over several extents. */
static void describe_share(const struct channel *channel, const struct request *whole, struct rail *rail)
{
    struct op *op = &rail->share.op;
    uint64_t skip = rail->begin;

    *op = (struct op){whole->op.kind, 0, OP_LISTED | OP_SPREAD, .offset = whole->op.offset + rail->begin,
                      .list = rail->sges};
    for (const struct sge *sge = op_sges(&whole->op); op->length < rail->end - rail->begin; sge++) {
        if (skip >= sge->length) {
            skip -= sge->length;
            continue;
        }

        const uint64_t length = MIN(sge->length - skip, rail->end - rail->begin - op->length);
        op->list[op->sge_count++] =
            (struct sge){sge->address + skip, length,
                         rails_local_key(channel, whole, sge, rail->lane->domain), sge->region};
        op->length += length;
        skip = 0;
    }
}

static void post_share(const struct channel *channel, const struct request *whole, struct rail *rail)
{
    struct request *share = &rail->share;

    rail->stops_before = load_relaxed(&rail->stops);
    if (op_is_atomic(whole->op.kind)) {
        share->op = whole->op;
        share->op.flags = 0;
        share->op.local.key = whole->extras->keys[rail->lane->domain];
    } else {
        describe_share(channel, whole, rail);
    }
    share->op.extent = extent_on_rail(whole->op.extent, rail->peer_domain);
    hand_to_lane(rail, share, whole->duties & DUTY_UNRESOLVED);
    if (whole->op.kind == OP_WRITE) {
        rail->read_back.op = read_back_on(rail->lane, 0);
        hand_to_lane(rail, &rail->read_back, 0);
    }
}

/* An atomic is shorter than a share, so the first rail that can carry it gets it whole. */
static void share_out(struct channel *channel, struct request *whole, uint64_t total_mbps)
{
    struct rails *rails = channel->rails;
    const uint64_t length = rails->end - rails->begin;
    uint64_t mbps = 0;
    uint64_t shared = 0;

    for (struct rail *rail = rails->each; shared < length; rail++) {
        if (!can_carry(rail, &whole->op))
            continue;
        mbps += rail->speed_mbps;

        const uint64_t exact = length / total_mbps * mbps + length % total_mbps * mbps / total_mbps;
        rail->begin = rails->begin + shared;
        shared = MIN(round_up(MAX(exact, 1), SHARE_ALIGNMENT), length);
        rail->end = rails->begin + shared;
        if (rail->end > rail->begin)
            post_share(channel, whole, rail);
    }
    rails->whole = whole;
    rails->begin = UINT64_MAX;
    rails->end = 0;
    rails->placed_requests = own_requests(channel);
    rails->has_read_back = false;
    if (op_is_atomic(whole->op.kind))
        whole->op.flags |= OP_UNREADY; /* it is never posted again, whatever rail the channel goes to */
    whole->duties |= DUTY_DOOMED;
    whole->outcome = outcome_of_failure(-ECANCELED, true);
    if (whole->duties & DUTY_TRACE && whole->extras->posted_ticks == 0)
        whole->extras->posted_ticks = ticks_now();
}

/* The last byte of a write with immediate data goes over the channel's own connection, as its last piece. */
static uint64_t bytes_to_share(const struct op *op)
{
    return op->length - (op->flags & OP_IMMEDIATE ? 1 : 0);
}

static bool fail_atomic(struct channel *channel, bool was_sent)
{
    channel->rails->has_read_back = false;
    request_fail(channel, channel_pop_backlog(channel), outcome_of_failure(-ENOLINK, was_sent));
    return true;
}

/* Every share has succeeded; or an atomic is lost, and must not be repeated. */
static bool end_stripe(struct channel *channel, struct request *whole)
{
    channel->rails->whole = NULL;
    if (channel->rails->end > 0)
        return fail_atomic(channel, true);
    if (whole->op.flags & OP_IMMEDIATE)
        channel->split_bytes = bytes_to_share(&whole->op);
    else
        request_finish(channel, channel_pop_backlog(channel), (struct outcome){0});
    return true;
}

bool rails_take_head(struct channel *channel, struct request *whole)
{
    struct rails *rails = channel->rails;
    const bool is_atomic = op_is_atomic(whole->op.kind);
    uint64_t total_mbps = 0;
    uint32_t lanes = 0;

    if (!is_atomic &&
        (channel->split_bytes > 0 || channel->has_told_length || !terms_let_read(&channel->terms)))
        return split_next_piece(channel, whole);
    if (is_under_way(rails))
        return false;
    if (rails->whole) {
        gather_lost(rails);
        if (rails->end == 0 || is_atomic)
            return end_stripe(channel, whole);
    } else {
        rails->begin = 0;
        rails->end = bytes_to_share(&whole->op);
    }
    for (const struct rail *rail = rails->each; rail < rails->each + rails->count; rail++) {
        lanes += can_carry(rail, &whole->op);
        total_mbps += can_carry(rail, &whole->op) ? rail->speed_mbps : 0;
    }

    const uint32_t joining = load_relaxed(&rails->joining);
    if (is_atomic && lanes == 0)
        return joining == JOINING_NONE && !channel_has_in_flight(channel) && fail_atomic(channel, false);
    if (!is_atomic && lanes < rails->count && joining == JOINING_FIRST)
        return false;
    if (!is_atomic && lanes < 2) {
        rails->whole = NULL;
        rails->has_read_back = false;
        return split_next_piece(channel, whole);
    }
    if (read_back_own_requests(channel, whole))
        return true;
    if (!channel_has_in_flight(channel))
        share_out(channel, whole, total_mbps);
    return false;
}

/* Returns how much it has added. */
static uint64_t pass_on(_Atomic uint64_t *channels, const _Atomic uint64_t *lanes, uint64_t *counted)
{
    const uint64_t added = load_relaxed(lanes) - *counted;

    counter_add(channels, added);
    *counted += added;
    return added;
}

/* The channel's counters include its lanes'. */
static void count_share(struct channel *channel, const struct channel *lane)
{
    uint64_t *counted = lane->rail->counted;

    channel->rails->placed_requests +=
        pass_on(&channel->counters.work_requests, &lane->counters.work_requests, &counted[0]);
    (void)pass_on(&channel->counters.doorbells, &lane->counters.doorbells, &counted[1]);
    (void)pass_on(&channel->counters.cqes, &lane->counters.cqes, &counted[2]);
}

void rail_take_back(struct channel *lane, int16_t status)
{
    struct rail *rail = lane->rail;
    struct channel *channel = rail->all->channel;

    count_share(channel, lane);
    rail->is_lost |= status < 0;
    if (status < 0 && !cause_is_of_rail(status) && channel->phase < PHASE_STOPPED) {
        store_relaxed(&channel->vendor_syndrome, load_relaxed(&lane->vendor_syndrome));
        request_doom(rail->all->whole, status);
        channel_fail(channel, status);
    }
    if (--rail->unfinished == 0)
        channel_activate(channel->poller, channel);
}

void rail_take_proof(struct channel *lane)
{
    struct channel *channel = lane->rail->all->channel;

    if (lane->rail->lane || lane->phase != PHASE_RUNNING)
        return;
    lane->rail->lane = lane;
    memset(lane->rail->counted, 0, sizeof lane->rail->counted);
    store_relaxed(&channel->rails_up, load_relaxed(&channel->rails_up) | 1U << lane->domain);
    channel_activate(channel->poller, channel);
    channel_tell_control(lane, CONTROL_RESUMED);
}

void rail_forget(struct channel *lane)
{
    struct channel *channel = lane->rail->all->channel;

    lane->rail->lane = NULL;
    store_relaxed(&channel->rails_up, load_relaxed(&channel->rails_up) & ~(1U << lane->domain));
}
