/* The course of one run: chaos, healing with one thread frozen and in full, closing, the audit, a crowd. */
#include <unistd.h>

#include "tests/stress/simulation/model.h"

#define PATIENCE_NS (30 * PEAL_SECOND)
#define CALM_NS (200 * PEAL_MILLISECOND)

enum {
    PATIENCE_SWITCHES = 5000000,
    CROWD_EVERY = 3,
    UNBURIED_CONNECTIONS_MAX = 6, /* their windows must fit the table of regions */
};

static const struct worker *frozen;
static const struct end *laggard; /* why the latest condition did not hold */

static bool is_over(const struct end *end)
{
    return end->stage == STAGE_ENDED && end->peer->stage == STAGE_ENDED;
}

static void look_after(struct end *end)
{
    struct peal_channel_info info = {.size = sizeof info};

    if (end->stage == STAGE_ENDED)
        return;
    if (end->is_muted &&
        (peal_channel_info(end->node->runtime, end->channel, &info) < 0 || info.state == PEAL_CHANNEL_CLOSED))
        end->stage = STAGE_ENDED;
    else if (world.nic && !world.has_cuts && end->peer->stage == STAGE_ENDED && !end->disconnects)
        end_disconnect(end, EXCUSE_BEREAVED);
}

static bool is_spent(const struct memory *memory)
{
    return memory->stage != STAGE_LIVE ||
           (memory->owner ? is_over(memory->owner) : memory != memory->node->arena);
}

/* What any application has to do in the background. */
static void keep_house(void)
{
    for (EACH_END(end))
        look_after(end);
    if (!frozen)
        moves_hold_clock();
    for (EACH_MEMORY(memory))
        if (!memory->node->is_dead && is_spent(memory))
            memory_end(memory, 0);
}

static bool wants_connection(void)
{
    uint32_t live = 0, unburied = 0;

    for (EACH_END(end)) {
        live += end->stage < STAGE_REFUSING || end->peer->stage < STAGE_REFUSING;
        unburied += end->window && !end->window->freed && !end->node->is_dead;
    }
    return live < 2 * world.connections && unburied < 2 * UNBURIED_CONNECTIONS_MAX;
}

/* Time must not race ahead while these long calls are being preempted. */
static void set_up(void (*step)(void))
{
    running->is_progress = true;
    step();
    running->is_progress = false;
}

static void make_chaos(void)
{
    while (world.actions_left > 0) {
        if (wants_connection())
            set_up(world_connect);
        world.actions_left -= world.actions_left > 0;
        fault_from_without();
        keep_house();
        fiber_sleep(between(1, 100) * schedule.tick_ns);
    }
    world.phase = PHASE_HEALING;
    faults_heal();
}

static bool needs_frozen(const struct end *end)
{
    return frozen && end->node == frozen->node &&
           (end->receiver == frozen || end->poller == frozen->poller || end->is_moving);
}

static bool is_settled(const struct end *end)
{
    if (end->node->is_dead || needs_frozen(end) || needs_frozen(end->peer))
        return true;
    if (end->stage != STAGE_ENDED && (end->stage >= STAGE_REFUSING || end->peer->stage == STAGE_ENDED))
        return false;
    for (uint32_t i = 0; i < STREAMS; i++) {
        const struct stream *stream = &end->streams[i];
        const bool is_owed = stream->awaited > 0 && (i != RECEIVE_STREAM || end->stage == STAGE_ENDED);
        const bool is_frozen = frozen && frozen->node == end->node && frozen->index == i;
        if (!is_frozen && (is_owed || (stream->unarrived > 0 && !excuses_of(end))))
            return false;
    }
    return true;
}

static bool all_are_settled(void)
{
    for (EACH_END(end))
        if (!is_settled(laggard = end))
            return false;
    laggard = NULL;
    return true;
}

static bool all_are_over(void)
{
    for (EACH_END(end))
        if (!is_over(laggard = end))
            return false;
    return all_are_settled();
}

static bool all_is_freed(void)
{
    for (EACH_MEMORY(memory))
        if (!memory->freed && !memory->node->is_dead && is_spent(memory))
            return false;
    return true;
}

static bool is_calm(void)
{
    return clock_ns - progress_ns > CALM_NS;
}

static void demand(bool (*condition)(void), const char *complaint)
{
    const int64_t deadline_ns = clock_ns + PATIENCE_NS;
    const uint64_t last_switch = switches + PATIENCE_SWITCHES;

    for (; !condition(); fiber_sleep(20 * schedule.tick_ns + (clock_ns - progress_ns) / 8)) {
        REQUIRE(clock_ns < deadline_ns && switches < last_switch, "%s (end %d)", complaint,
                laggard ? (int)laggard->id : -1);
        keep_house();
    }
}

/* A peer that dies cannot say so, and a cut can take the goodbye of one that has dialed. */
static bool any_waits_in_vain(void)
{
    for (EACH_END(end))
        if (end->peer->node->is_dead || (end->is_interrupted && end->stage != STAGE_ENDED &&
                                         end->peer->stage >= STAGE_ENDING && end->peer->has_dialed))
            return true;
    return false;
}

/* It stops wherever it is, unless that is under the runtime's lock, or where a grace period waits for it. */
static void heal_around_frozen_worker(void)
{
    const struct node *node = &world.nodes[below(NODES)];
    const struct worker *worker = &node->workers[below(node->worker_count)];

    if (node->is_dead || worker->fiber->locks > 0 || worker->fiber->read_depth > 0)
        return;
    TRACE("worker %u of node %d freezes", worker->index, node->index);
    frozen = worker;
    /* It stays frozen until channels that wait in vain have timed out, and its own may time out too. */
    for (EACH_END(end))
        if (world.has_cuts && end->node == node && (end->poller == worker->poller || end->is_moving) &&
            any_waits_in_vain())
            end->excuses |= EXCUSE_DEATH;
    /* A poller that stands in a handler misses its heartbeats, and an idle clock can race that far. */
    for (EACH_END(end))
        if (end->node == node && (end->poller == worker->poller || (world.has_cuts && end->is_moving)))
            end->overdue_ns = clock_ns + node->config.peer_timeout_ns;
    worker->fiber->frozen = true;
    demand(all_are_settled, "isolation: a frozen thread holds up work that is not its own");
    worker->fiber->frozen = false;
    frozen = NULL;
    for (EACH_END(end))
        if (clock_ns < end->overdue_ns)
            end->overdue_ns = 0;
    /* The run is not calm until this thread has had time to catch up. */
    note_progress();
    census->frozen_threads++;
}

/* A buffer or an event that never went back would keep its channel's slot for good. */
static bool all_slots_are_free(void)
{
    static uint32_t taken[NODES];
    struct peal_channel channel;

    for (const struct node *node = world.nodes; node < world.nodes + NODES; node++)
        for (; taken[node->index] < node->config.max_channels && !node->is_dead; taken[node->index]++)
            if (peal_prepare(node->runtime,
                             PEAL_CHANNEL_OPTIONS(.send_depth = 1, .receive_depth = 1,
                                                  .transport.resume_timeout_ns = -1, .transport.rails = 1,
                                                  .transport.qp_type = PEAL_QP_RC),
                             &channel) < 0)
                return false;
    return true;
}

static void close_all(void)
{
    TRACE("all is settled");
    for (EACH_END(end))
        if (end->stage < STAGE_REFUSING && !end->peer->disconnects)
            end_disconnect(end, EXCUSE_DRAINING);
    demand(all_are_over, "progress: a channel does not close");
    demand(all_is_freed, "progress: a region that nothing uses cannot be ended");
    demand(all_slots_are_free, "closing: a channel has ended, and its slot is not free");
    demand(is_calm, "progress: work goes on with no channel left");

    world.phase = PHASE_OVER;
    for (const struct node *node = world.nodes; node < world.nodes + NODES; node++)
        for (uint32_t i = 0; i < node->worker_count && !node->is_dead; i++)
            while (!node->workers[i].fiber->done)
                fiber_yield();
    world_close();
}

static void *direct(void *unused)
{
    running->weight = 16;
    set_up(world_open);
    make_chaos();
    TRACE("the faults are healed");
    heal_around_frozen_worker();
    demand(all_are_settled, "progress: work is stuck, though every fault is healed");
    demand(tasks_are_over, "progress: a task is not called, or cannot be stopped");
    demand(moves_are_over, "progress: a move does not end");
    close_all();
    audit();
    if (world.seed % CROWD_EVERY == 0 && !world.has_cuts && !is_dc)
        crowd_run();
    census->switches += switches;
    census->trace_hash = trace_hash();
    _exit(0);
    return unused;
}

void simulate(enum peal_provider provider, uint64_t seed, bool has_cuts, bool is_dense)
{
    chance_seed(seed);
    world.seed = seed;
    world.has_cuts = has_cuts;
    /* An interruption also ends each lane, in steps that no application sees. */
    schedule.calm_halvings = has_rails ? 3 : 0;
    world.is_dense = is_dense;
    world.provider = provider;
    schedule.tick_ns = ONE_OF(200, 1000, 4000);
    schedule.slice = ONE_OF(12, 60, 60, 400, 10000);
    schedule.idle_passes = ONE_OF(1, 8, 64);
    if (provider == PEAL_PROVIDER_TCP) {
        schedule.short_io_odds = ONE_OF(0, 2, 10);
        schedule.socket_bytes = ONE_OF(4096, 100000);
    }
    fibers_start("director", direct);
}
