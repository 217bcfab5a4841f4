/*
 * Checks fairness and progress, on two fresh runtimes. One queue has channels that are stalled for good,
 * channels that stream long transfers, and one with a short operation at a time. On the director.
 */
#include "tests/stress/simulation/model.h"

#define SETTLED_NS (10 * PEAL_MILLISECOND)
#define PATIENCE_NS (30 * PEAL_SECOND)

enum {
    STALLED_MAX = 12,
    FLOWS_MAX = 4,
    WINDOW = 4, /* transfers that a stream keeps going; with the short one, all fit the smallest reserve */
    SHORT_OPS = 8,
    SHORT_BYTES = 4096,
    STALLED_TAG = FLOWS_MAX,
    PATIENCE_SWITCHES = 5000000,
};

/* A healthy channel. The first has the short operations. */
struct flow {
    struct peal_channel channel;
    struct peal_remote remote;
    uint32_t kind; /* of a stream's transfers */
    uint32_t open, finished;
    uint32_t overtaken; /* long transfers of other channels that have finished since its last operation did */
};

static struct {
    struct peal_runtime *runtimes[NODES];
    struct peal_queue *queues[NODES];
    struct peal_region regions[NODES];
    struct peal_channel stalled[STALLED_MAX];
    uint32_t credits[STALLED_MAX]; /* that each has yet to use */
    struct peal_channel slow;      /* has one credit, which comes back only when the director says so */
    struct peal_queue *slow_receiver;
    struct flow flows[FLOWS_MAX];
    uint32_t depth, stalled_count, flow_count, long_bytes;
    uint32_t waiting, passing; /* the stalled channels' sends in the queue: without credit, and with */
    uint32_t receiver_odds;    /* of being stepped: a slow receiver leaves the rings full */
    bool is_burst;             /* the stalled channels still have their credits when they fill the queue */
    bool has_room;             /* PEAL_ROOM has come */
    uint64_t last_switch;
} crowd;

static void open_side(int side)
{
    const bool is_direct = one_in(2);
    const enum peal_idle idle = ONE_OF(PEAL_IDLE_SPIN, PEAL_IDLE_ADAPTIVE);
    void *bytes;

    running->process = NODES + side;
    MUST(peal_open(PEAL_CONFIG(.provider = world.provider,
                               .device = world.provider == PEAL_PROVIDER_TCP ? "lo" : NULL,
                               .cpus = is_direct ? NULL : "0", .direct_pollers = is_direct, .idle = idle,
                               .spin_ns = 1, .queue_depth = crowd.depth,
                               .max_channels = STALLED_MAX + FLOWS_MAX + 1, .max_regions = 2 * FLOWS_MAX),
                   &crowd.runtimes[side]));
    MUST(peal_queue_open(crowd.runtimes[side], PEAL_QUEUE_OPTIONS(.flags = PEAL_NOTIFY_ROOM),
                         &crowd.queues[side]));
    MUST(peal_alloc(crowd.runtimes[side], crowd.long_bytes, PEAL_REMOTE_READ | PEAL_REMOTE_WRITE, &bytes,
                    &crowd.regions[side]));
}

/* Until `receiver` is reaped, these are all the credits that it gets. With 0 it posts no receive. */
static struct peal_channel connect_with(struct peal_queue *receiver, uint32_t credits)
{
    struct peal_channel channels[NODES];
    uint8_t endpoint[PEAL_ENDPOINT_MAX];
    int length;

    for (int side = 0; side < NODES; side++)
        MUST(peal_prepare(crowd.runtimes[side],
                          PEAL_CHANNEL_OPTIONS(.queue = side && credits ? receiver : NULL,
                                               .receive_depth = MAX(credits, 1), .send_depth = 8),
                          &channels[side]));
    for (int side = 0; side < NODES; side++) {
        MUST(length = peal_endpoint(crowd.runtimes[!side], channels[!side], endpoint, sizeof endpoint));
        MUST(peal_handshake(crowd.runtimes[side], channels[side], endpoint, (size_t)length));
    }
    return channels[0];
}

/* Steps both sides, each now and then, and says whether one of the sender's operations has completed. */
static bool step(struct peal_completion *completion)
{
    REQUIRE(switches < crowd.last_switch, "progress: work is stuck beside stalled channels");
    fiber_yield();
    if (one_in(crowd.receiver_odds))
        MUST(peal_reap(crowd.queues[1], NULL, 0, 0));
    if (peal_reap(crowd.queues[0], completion, 1, 0) != 1)
        return false;
    REQUIRE(completion->status == 0, "isolation: an operation in the crowd failed with %d",
            completion->status);
    trace_mix(completion->tag);
    note_progress();
    crowd.has_room |= completion->kind == PEAL_ROOM;
    return completion->kind != PEAL_ROOM;
}

/* Until the queue must know which channels have credit, and which operations wait. */
static void settle(void)
{
    struct peal_completion completion;

    for (note_progress(); clock_ns - progress_ns < SETTLED_NS;)
        step(&completion);
}

static void use_credit(struct peal_channel channel)
{
    struct peal_completion completion;

    MUST(peal_send_copy(crowd.queues[0], channel, "held", 4, STALLED_TAG, 0));
    while (!step(&completion))
        continue;
}

static void open_channels(void)
{
    uint8_t descriptor[PEAL_DESCRIPTOR_MAX];
    int length;

    MUST(length = peal_export(crowd.runtimes[1], crowd.regions[1], descriptor, sizeof descriptor));
    for (struct flow *flow = crowd.flows; flow < crowd.flows + crowd.flow_count; flow++) {
        flow->channel = connect_with(crowd.queues[1], 2 * SHORT_OPS);
        flow->kind = flow == crowd.flows || one_in(4) ? ONE_OF(PEAL_READ, PEAL_WRITE) : flow[-1].kind;
        MUST(peal_import(crowd.runtimes[0], flow->channel, descriptor, (size_t)length, &flow->remote));
    }
    for (uint32_t i = 0; i < crowd.stalled_count; i++) {
        uint32_t credits = below(3);
        crowd.stalled[i] = connect_with(crowd.queues[1], credits);
        for (; credits > 0 && !crowd.is_burst; credits--)
            use_credit(crowd.stalled[i]);
        crowd.credits[i] = credits;
    }
    MUST(peal_queue_open(crowd.runtimes[1], PEAL_QUEUE_OPTIONS(.flags = PEAL_WITH_RINGS),
                         &crowd.slow_receiver));
    crowd.slow = connect_with(crowd.slow_receiver, 1);
    use_credit(crowd.slow);
}

/* Each stalled channel takes all the room that it can get. */
static void press(void)
{
    static uint32_t waiting[STALLED_MAX];

    for (uint32_t i = 0; i < crowd.stalled_count; i++) {
        while (peal_send_copy(crowd.queues[0], crowd.stalled[i], "late", 4, STALLED_TAG,
                              crowd.credits[i] > 0 ? 0 : ONE_OF(0, PEAL_QUIET)) > 0) {
            if (crowd.credits[i] > 0) {
                crowd.credits[i]--;
                crowd.passing++;
                continue;
            }
            REQUIRE(++waiting[i] <= crowd.depth / 4 && ++crowd.waiting <= most_in_queue(crowd.depth),
                    "isolation: stalled channels have more than their share of a queue");
            census->stalled_sends++;
        }
    }
}

/* Sends that had credit may fill the whole reserve, but only until they are reaped. */
static bool is_full_for_now(void)
{
    uint32_t count = crowd.waiting + crowd.passing;

    for (uint32_t i = 0; i < crowd.flow_count; i++)
        count += crowd.flows[i].open;
    return crowd.passing > 0 && count >= most_in_queue(crowd.depth);
}

static void keep_going(uint32_t index)
{
    struct flow *flow = &crowd.flows[index];

    for (; index > 0 ? flow->open < WINDOW : flow->open == 0 && flow->finished < SHORT_OPS; flow->open++) {
        const struct peal_slice slice =
            peal_slice_of(crowd.regions[0], 0, index > 0 ? crowd.long_bytes : ONE_OF(8, 300, SHORT_BYTES));
        struct peal_op op = {index > 0 ? flow->kind : between(PEAL_SEND, PEAL_READ), .tag = index,
                             .slices = &slice, .slice_count = 1};

        if (op.kind == PEAL_SEND)
            op.channel = flow->channel;
        else
            op.remote = flow->remote;
        const int64_t result = peal_submit(crowd.queues[0], &op, 1, NULL);
        TRACE("flow %u submits kind %u, and gets %d", index, op.kind, (int)MIN(result, 0));
        if (result == -EAGAIN && (flow->open > 0 || is_full_for_now()))
            return;
        REQUIRE(result > 0, "fairness: an idle channel with credit was refused with %d, beside %u stalled",
                (int)result, crowd.stalled_count);
    }
}

/*
 * A short operation may find every stream's window finished already, and a few more transfers in the rings.
 * A long one may get turns an eighth as long as the others'. A NIC sets its own turns.
 */
static void take_finished(uint32_t index)
{
    const uint32_t limit = (crowd.flow_count - 1) * (WINDOW + 3) * (world.nic ? 8 : 1);

    crowd.flows[index].open--;
    crowd.flows[index].finished++;
    crowd.flows[index].overtaken = 0;
    for (uint32_t i = 0; i < crowd.flow_count && index > 0; i++) {
        struct flow *flow = &crowd.flows[i];
        flow->overtaken += i != index && flow->open > 0;
        REQUIRE(flow->overtaken <= (i > 0 ? 8 * limit : limit),
                "fairness: flow %u still waits after %u long transfers of other channels", i,
                flow->overtaken);
    }
    census->turns_among_streams += index == 0;
}

static bool all_have_had_turns(void)
{
    for (uint32_t i = 0; i < crowd.flow_count; i++)
        if (crowd.flows[i].finished < (i > 0 ? WINDOW : SHORT_OPS))
            return false;
    return true;
}

static bool slow_channel_is_refused(void)
{
    const int64_t result = peal_send_copy(crowd.queues[0], crowd.slow, "slow", 4, STALLED_TAG, 0);

    crowd.has_room = false;
    REQUIRE(result > 0 || result == -EAGAIN, "isolation: the slow channel was refused with %d", (int)result);
    return result < 0;
}

/* Only stalled sends are left in the queue, so no completion will say that the slow channel may go on. */
static void wake_slow_channel(void)
{
    struct peal_completion completion;

    settle();
    press();
    settle();
    if (!slow_channel_is_refused())
        return;
    while (peal_reap(crowd.slow_receiver, &completion, 1, 0) != 1)
        step(&completion);
    MUST(peal_release(crowd.slow_receiver, &completion));
    peal_flush(crowd.slow_receiver);
    for (const int64_t deadline_ns = clock_ns + PATIENCE_NS; !crowd.has_room || slow_channel_is_refused();) {
        REQUIRE(clock_ns < deadline_ns,
                "full or dead: a refused channel has credit again, and its queue was not told");
        step(&completion);
    }
    census->rooms_by_credit++;
}

void crowd_run(void)
{
    struct peal_completion completion;

    crowd.depth = ONE_OF(32, 64);
    crowd.stalled_count = ONE_OF(0, 3, 4, STALLED_MAX);
    crowd.flow_count = between(2, FLOWS_MAX);
    crowd.long_bytes = world.nic ? 32 << 10 : between(512 << 10, 1 << 20);
    crowd.receiver_odds = ONE_OF(1, 2, 8);
    crowd.is_burst = one_in(2);
    crowd.last_switch = switches + PATIENCE_SWITCHES;
    TRACE("a crowd of %u stalled and %u healthy channels, queue depth %u", crowd.stalled_count,
          crowd.flow_count, crowd.depth);

    running->is_progress = true;
    for (int side = 0; side < NODES; side++)
        open_side(side);
    open_channels();
    running->is_progress = false;
    settle();
    press();
    if (crowd.is_burst)
        census->bursts++;
    else
        settle();
    while (!all_have_had_turns()) {
        for (uint32_t i = crowd.flow_count; i-- > 0;)
            keep_going(i);
        if (!step(&completion))
            continue;
        if (completion.tag == STALLED_TAG)
            crowd.passing--;
        else
            take_finished((uint32_t)completion.tag);
        press();
    }
    wake_slow_channel();
}
