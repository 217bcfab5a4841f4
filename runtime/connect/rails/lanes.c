/*
 * Makes and ends the lanes of a channel with rails, on the control thread. Their frames go over the channel's
 * control socket, sealed with keys that come from the tokens of its first handshake:
 *
 *     dialer    OFFER    a lane's endpoint, and the listener's rail that it is to reach
 *     listener  ANSWER   its own, once it can receive
 *     dialer    READY    once it can too; each end then proves the lane with a credit update
 *     either    STOPPED  its lane is destroyed, or was never made; the other ends its own, and says so too
 *
 * Lanes last no longer than the channel's connection. Each end destroys them before it greets again.
 */
#include "ring/base/clock.h"
#include "runtime/connect/rails/railing.h"
#include "verbs/base/error.h"

enum {
    LANE_SEND_DEPTH = PIECES_MAX + 2,
    SHORTEST_PAUSE_NS = 10000000, /* before the dialer offers a dropped rail again */
    LONGEST_PAUSE_NS = 1000000000,
};

enum frame_kind {
    FRAME_OFFER = 1,
    FRAME_ANSWER,
    FRAME_READY,
    FRAME_STOPPED,
};

struct frame {
    uint8_t kind;
    uint8_t from; /* the sender's domain */
    uint8_t to;
    uint32_t speed_mbps;
    uint32_t length;
    uint8_t endpoint[PEAL_ENDPOINT_MAX];
};

static void frame_fields(struct wire *wire, struct frame *frame)
{
    wire_u8(wire, &frame->kind);
    wire_u8(wire, &frame->from);
    wire_u8(wire, &frame->to);
    wire_u32(wire, &frame->speed_mbps);
    wire_blob(wire, frame->endpoint, &frame->length, sizeof frame->endpoint);
}

static uint32_t index_of(const struct lane *lane)
{
    return (uint32_t)(lane - lane->railing->lanes);
}

static struct rail *rail_under(const struct lane *lane)
{
    return &lane->railing->control->channel->rails->each[index_of(lane)];
}

/* Without a control socket the channel is about to be interrupted, or to end. */
static void say(const struct lane *lane, enum frame_kind kind)
{
    struct railing *railing = lane->railing;
    struct frame frame = {(uint8_t)kind, (uint8_t)(index_of(lane) + 1), .to = (uint8_t)lane->peer_domain};
    uint8_t box[LANE_FRAME_BYTES];
    struct wire wire;

    if (!railing->is_open || !railing->control->carrier)
        return;
    if (kind <= FRAME_ANSWER) {
        frame.speed_mbps = domain_speed_mbps(railing_domain(railing, index_of(lane)));
        frame.length =
            (uint32_t)endpoint_encode(&lane->control->local, frame.endpoint, sizeof frame.endpoint);
    }
    wire_start_encoding(&wire, WIRE_LANE);
    frame_fields(&wire, &frame);
    if (session_box(&railing->session, railing->frames_said++, &wire, box, sizeof box) == 0)
        railing->control->carrier->relay(railing->control, box, sizeof box);
}

static void stop_waiting(struct timer *timer)
{
    struct channel_control *control = container_of(timer, struct railing, patience)->control;

    timer_cancel(timer);
    store_relaxed(&control->channel->rails->joining, JOINING_NONE);
    channel_control_lock_and_command(control, COMMAND_RAILS);
}

static void start_waiting(struct railing *railing, enum joining joining)
{
    struct peal_runtime *runtime = railing->control->runtime;

    store_relaxed(&railing->control->channel->rails->joining, joining);
    timer_start(&runtime->loop, &railing->patience, runtime->config.peer_timeout_ns / 4, stop_waiting);
}

void lanes_note_proof(struct railing *railing, uint32_t index)
{
    railing->proven_pairs |= 1U << index;
    railing->failed_ns[index] = 0;
}

void lanes_note_failure(struct railing *railing, uint32_t index)
{
    uint8_t *previous = NULL;

    railing->failed_ns[index] = clock_now_ns();
    railing->failed_pairs |= 1U << index;
    for (uint32_t i = 0; i < railing->count; i++)
        if (!(railing->proven_pairs & 1U << i) &&
            (!(railing->failed_pairs & 1U << i) || (railing->is_open && railing->lanes[i].peer_domain)))
            return;
    railing->failed_pairs = 0;
    for (uint32_t i = 0; i < railing->count; i++) {
        if (railing->proven_pairs & 1U << i)
            continue;
        if (previous) {
            const uint8_t partner = *previous;
            *previous = railing->partners[i];
            railing->partners[i] = partner;
        }
        previous = &railing->partners[i];
    }
}

static void offer_all(struct timer *timer);

static void note_drop(struct railing *railing, uint32_t index)
{
    if (load_relaxed(&railing->control->channel->rails->joining) == JOINING_FIRST)
        stop_waiting(&railing->patience);
    if (!railing->dials)
        return;
    lanes_note_failure(railing, index);
    if (!railing->retry.expire) {
        railing->pause_ns = MIN(MAX(2 * railing->pause_ns, SHORTEST_PAUSE_NS), LONGEST_PAUSE_NS);
        timer_start(&railing->control->runtime->loop, &railing->retry, railing->pause_ns, offer_all);
    }
}

/* STOPS: nothing of the lane can land any more. Pairs with is_under_way() in pollers/rails/stripe.c. */
static void count_stop(struct lane *lane)
{
    store_release(&rail_under(lane)->stops, load_relaxed(&rail_under(lane)->stops) + 1);
    *lane = (struct lane){.railing = lane->railing};
}

static void free_rail_if_stopped(struct lane *lane)
{
    if (lane->control || !lane->is_stopped_there)
        return;
    count_stop(lane);
    channel_control_lock_and_command(lane->railing->control, COMMAND_RAILS);
    note_drop(lane->railing, index_of(lane));
}

static bool has_lanes(const struct railing *railing)
{
    for (uint32_t i = 0; i < railing->count; i++)
        if (railing->lanes[i].control)
            return true;
    return false;
}

static void forget(struct channel_control *control)
{
    struct lane *lane = container_of(control->rail_keeper, struct lane, keeper);
    struct railing *railing = lane->railing;

    lane->control = NULL;
    if (railing->is_open) {
        say(lane, FRAME_STOPPED);
        free_rail_if_stopped(lane);
    } else if (!has_lanes(railing)) {
        railing->pins_channel = false;
        channel_control_unpin(railing->control);
    }
}

/* Short operations belong on the fastest rail. The listener may be closed for good, so the pauses only grow.
 */
static void consider_changing(struct timer *timer)
{
    struct railing *railing = container_of(timer, struct railing, change);
    struct channel_control *control = railing->control;

    for (uint32_t i = 0; i < railing->count; i++) {
        if (railing->lanes[i].is_proven &&
            railing_speed_mbps(railing, i) > railing_speed_mbps(railing, control->local.domain - 1)) {
            railing->change_pause_ns = MAX(2 * railing->change_pause_ns, SHORTEST_PAUSE_NS);
            timer_start(&control->runtime->loop, timer, railing->change_pause_ns, consider_changing);
            control->resumer->replace(control, INT64_MAX);
            return;
        }
    }
}

static void heed(struct channel_control *control, uint32_t events)
{
    struct lane *lane = container_of(control->rail_keeper, struct lane, keeper);
    struct railing *railing = lane->railing;
    bool are_all_up = true;

    if (events & CONTROL_STOPPED && lane->is_proven && railing->is_open) {
        lane->is_proven = false;
        start_waiting(railing, JOINING_AGAIN);
    }
    if ((events & (CONTROL_RESUMED | CONTROL_STOPPED)) != CONTROL_RESUMED || !railing->is_open)
        return;
    lane->is_proven = true;
    lanes_note_proof(railing, index_of(lane));
    for (uint32_t i = 0; i < railing->count; i++)
        are_all_up &= railing->lanes[i].is_proven;
    if (are_all_up) {
        railing->pause_ns = 0;
        stop_waiting(&railing->patience);
    }
    railing->change_pause_ns = 0;
    if (railing->dials && !railing->params->options.domain)
        timer_start(&control->runtime->loop, &railing->change, 0, consider_changing);
}

static void leave(struct handshake *handshake, int result)
{
    if (result == 0)
        channel_control_lock_and_command(handshake->control, COMMAND_TELL);
}

/* The lane has the channel's settings, so its QP grants the peer the same rights. */
static bool open_lane(struct lane *lane)
{
    const struct channel_control *channel = lane->railing->control;
    const struct domain *domain = railing_domain(lane->railing, index_of(lane));
    struct peal_channel_options options = {.size = sizeof options,
                                           .poller = channel->channel->poller->index + 1,
                                           .send_depth = LANE_SEND_DEPTH,
                                           .receive_depth = 1,
                                           .timeout_ns = channel->timeout_ns,
                                           .transport = lane->railing->params->options.transport};

    options.transport.resume_timeout_ns = -1;
    if (domain->provider->is_down(domain) ||
        channel_control_open(channel->runtime, &(struct channel_request){&options, .domain = domain},
                             &lane->control) < 0)
        return false;
    lane->keeper = (struct rail_keeper){.heed = heed, .forget = forget};
    lane->handshake = (struct handshake){.leave = leave};
    runtime_lock(channel->runtime);
    lane->control->rail_keeper = &lane->keeper;
    lane->control->channel->rail = rail_under(lane);
    runtime_unlock(channel->runtime);
    handshake_begin(&lane->handshake, lane->control, channel->timeout_ns);
    channel_control_unpin(lane->control);
    return true;
}

static void offer_all(struct timer *timer)
{
    struct railing *railing = container_of(timer, struct railing, retry);
    uint32_t unopened = 0;

    for (uint32_t i = 0; i < railing->count; i++) {
        struct lane *lane = &railing->lanes[i];

        if (lane->peer_domain)
            continue;
        if (open_lane(lane)) {
            lane->peer_domain = railing->partners[i] + 1U;
            say(lane, FRAME_OFFER);
        } else {
            unopened |= 1U << i;
        }
    }
    for (; unopened; unopened &= unopened - 1)
        note_drop(railing, (uint32_t)__builtin_ctz(unopened));
}

static void connected(struct handshake *handshake, int result)
{
    struct lane *lane = container_of(handshake, struct lane, handshake);

    if (result == 0) {
        channel_agree(lane->control, &lane->peer, true);
        say(lane, lane->railing->dials ? FRAME_READY : FRAME_ANSWER);
    }
    if (result < 0 || lane->railing->dials)
        handshake_end(handshake, result);
}

static void take_endpoint(struct lane *lane, const struct frame *frame)
{
    struct railing *railing = lane->railing;
    const uint32_t own_mbps = domain_speed_mbps(railing_domain(railing, index_of(lane)));
    int result = endpoint_decode(&lane->peer, frame->endpoint, frame->length);

    lane->has_peers_endpoint = true;
    railing->peer_speeds_mbps[frame->from - 1] = frame->speed_mbps;
    rail_under(lane)->peer_domain = frame->from;
    rail_under(lane)->speed_mbps = MAX(MIN(own_mbps, frame->speed_mbps), 1);
    if (result == 0 && (result = channel_check_peer(lane->control, &lane->peer)) == 0)
        result = handshake_connect(&lane->handshake, lane->control, &lane->peer, true, connected);
    if (result != -EINPROGRESS)
        connected(&lane->handshake, result);
}

/* Returns false for a frame that is out of turn. One for a lane that is ending here is dropped. */
static bool take_frame(struct railing *railing, const struct frame *frame)
{
    if (frame->to - 1U >= railing->count || frame->from - 1U >= railing->count)
        return false;

    struct lane *lane = &railing->lanes[frame->to - 1];
    if (frame->kind == FRAME_OFFER && !railing->dials && !lane->peer_domain) {
        lane->peer_domain = frame->from;
        if (open_lane(lane))
            take_endpoint(lane, frame);
        else
            say(lane, FRAME_STOPPED);
        return true;
    }
    if (lane->peer_domain != frame->from || lane->is_stopped_there)
        return false;
    if (frame->kind == FRAME_STOPPED) {
        lane->is_stopped_there = true;
        if (lane->control)
            channel_control_lock_and_fail(lane->control, -ECONNRESET);
        free_rail_if_stopped(lane);
    } else if (!lane->control || !lane->control->handshake) {
        return true;
    } else if (frame->kind == FRAME_ANSWER && !lane->has_peers_endpoint) {
        take_endpoint(lane, frame);
    } else if (frame->kind == FRAME_READY && lane->control->joined) {
        handshake_end(&lane->handshake, 0);
    } else {
        return false;
    }
    return true;
}

static bool unseal(struct railing *railing, struct frame *frame)
{
    struct wire wire;

    if (session_unbox(&railing->session, railing->frames_heard++, WIRE_LANE, railing->heard,
                      sizeof railing->heard, &wire) < 0)
        return false;
    frame_fields(&wire, frame);
    return !wire.overrun;
}

void lanes_hear(struct channel_control *control, uint32_t word)
{
    struct railing *railing = container_of(control->rail_keeper, struct railing, keeper);
    const uint32_t bytes = htobe32(word);
    struct frame frame = {0};

    if (!railing->is_open)
        return;
    memcpy(railing->heard + railing->heard_bytes, &bytes, sizeof bytes);
    railing->heard_bytes = (railing->heard_bytes + sizeof bytes) % sizeof railing->heard;
    if (railing->heard_bytes == 0 && !(unseal(railing, &frame) && take_frame(railing, &frame)))
        channel_control_lock_and_fail(control, -EPROTO);
}

void lanes_open(struct railing *railing, enum joining joining)
{
    struct peal_runtime *runtime = railing->control->runtime;

    for (uint32_t i = 0; i < railing->count; i++) {
        railing->lanes[i].railing = railing;
        count_stop(&railing->lanes[i]);
    }
    railing->is_open = true;
    railing->frames_said = railing->frames_heard = 0;
    railing->heard_bytes = 0;
    start_waiting(railing, joining);
    if (railing->dials)
        timer_start(&runtime->loop, &railing->retry, 0, offer_all);
}

void lanes_close(struct railing *railing)
{
    struct channel_control *control = railing->control;

    railing->is_open = false;
    timer_cancel(&railing->patience);
    timer_cancel(&railing->retry);
    timer_cancel(&railing->change);
    if (railing->pins_channel || !has_lanes(railing))
        return;
    railing->pins_channel = true;
    runtime_lock(control->runtime);
    control->pins++;
    for (uint32_t i = 0; i < railing->count; i++)
        if (railing->lanes[i].control)
            channel_control_fail(railing->lanes[i].control, -ECONNABORTED);
    runtime_unlock(control->runtime);
}
