/* What goes wrong: what an application may do to its own channels, and what the machine does to it. */
#include "tests/stress/simulation/model.h"

#define AMPLE_DRAIN_NS (3 * PEAL_SECOND)

enum {
    ALL_HOLDS = NIC_HOLD_WORK | NIC_HOLD_READS | NIC_HOLD_RESPONSES | NIC_HOLD_SEND_CQES | NIC_HOLD_FLUSH |
                NIC_HOLD_LAST_WQE | NIC_HOLD_ARRIVAL,
    LONGEST_STALL_TICKS = 2000,
    SHARED_QPS_MAX = 64,
};

/* Of any node, for NULL. */
static struct end *any_live_end(const struct node *node)
{
    struct end *chosen = NULL;
    uint32_t seen = 0;

    for (EACH_END(end))
        if ((!node || end->node == node) && end->is_ready && end->stage != STAGE_ENDED && one_in(++seen))
            chosen = end;
    return chosen;
}

void end_disconnect(struct end *end, enum excuse excuse)
{
    const int64_t drain_ns =
        excuse == EXCUSE_DRAINING ? AMPLE_DRAIN_NS : ONE_OF(0, 0, 20, 500) * schedule.tick_ns;
    const bool had_ended = end->stage >= STAGE_REFUSING, had_excuse = excuses_of(end);

    TRACE("end %u is disconnected, with %d us to drain", end->id, (int)(drain_ns / 1000));
    if (!end->drain_deadline_ns)
        end->drain_deadline_ns = clock_ns + drain_ns;
    end->excuses |= excuse;
    advance(&end->stage, STAGE_ENDING);
    note_races(end->node, NULL, end, false);

    const uint32_t calls = ++end->disconnects;
    const int result = peal_disconnect(end->node->runtime, end->channel, drain_ns);
    REQUIRE(result == 0 ? !had_ended
                        : result == -ENOTCONN && (had_excuse || end->disconnects > calls ||
                                                  end->peer->excuses || end->excuses != excuse),
            "stale handles: disconnecting end %u gave %d", end->id, result);
    advance(&end->stage, STAGE_REFUSING);
}

static void unimport(struct end *end)
{
    if (end->remote_stage != STAGE_LIVE)
        return;
    TRACE("end %u gives up its remote", end->id);
    end->remote_stage = STAGE_ENDING;
    note_races(end->node, NULL, end, true);

    const int result = peal_unimport(end->node->runtime, end->remote);
    REQUIRE(result == 0 || (result == -ESTALE && excuses_of(end)), "stale handles: unimporting gave %d",
            result);
    end->remote_stage = STAGE_ENDED;
}

static void replace_queue(struct worker *worker)
{
    struct queue *queue = worker->queue;

    if (worker->poller || worker->is_being_named)
        return;
    TRACE("the queue is closed");
    peal_flush(queue->handle);
    if (worker->is_being_named)
        return;
    worker->queue = NULL;
    worker->held_count = 0;
    for (EACH_END(end)) {
        if (end->receiver == worker && end->stage != STAGE_ENDED) {
            end->is_muted = true;
            end->excuses |= EXCUSE_CLOSED;
        }
        for (struct stream *stream = end->streams; stream < end->streams + STREAMS; stream++)
            for (struct op *op = stream->queue == queue ? stream->last_reaped->next : NULL; op; op = op->next)
                if (op->fate == FATE_PENDING)
                    op_abandon(op);
    }
    peal_queue_close(queue->handle);
    census->closed_queues++;
    worker_open_queue(worker);
}

void fault_from_within(struct worker *worker)
{
    struct end *end = any_live_end(worker->node);
    const int64_t timeout_ns = ONE_OF(0, 50, 500) * schedule.tick_ns;
    const uint32_t lot = below(12);

    if (lot < 4)
        memory_end(worker->node->arena, timeout_ns);
    else if (lot == 4)
        replace_queue(worker);
    else if (end && lot == 5)
        unimport(end);
    else if (end && lot < 8)
        memory_end(end->window, timeout_ns);
    else if (end)
        end_disconnect(end, one_in(2) ? EXCUSE_CLOSED : EXCUSE_DRAINING);
}

/* Its threads stop wherever they are. One that is only frozen keeps its sockets and its queue pairs. */
static void kill_node(struct node *node)
{
    const bool only_frozen = one_in(4);

    if (world.nodes[0].is_dead || world.nodes[1].is_dead)
        return;
    TRACE("node %d %s", node->index, only_frozen ? "freezes for good" : "dies");
    node->is_dead = true;
    for (uint32_t i = 0; i < fiber_count; i++)
        fibers[i].frozen |= fibers[i].process == node->index;
    for (EACH_END(end)) {
        /* On tcp the goodbye of an end that has closed may still be waiting for room. */
        if (end->node != node || (end->stage == STAGE_ENDED && world.provider != PEAL_PROVIDER_TCP))
            continue;
        end->excuses |= EXCUSE_DEATH;
        end->stage = STAGE_ENDED;
        if (world.nic && !only_frozen && end->qp_number)
            world.nic->raise_event(end->qp_number, IBV_EVENT_QP_FATAL);
    }
    if (!only_frozen)
        system_hang_up(node->index);
    census->deaths++;
}

/* A shared buffer is lost if the device still has it when `close_timeout_ns` is over. */
static unsigned holds_for(const struct end *end)
{
    const bool outlasts_stall =
        end->node->config.close_timeout_ns > 2 * LONGEST_STALL_TICKS * schedule.tick_ns;

    return outlasts_stall ? ALL_HOLDS : ALL_HOLDS & ~(unsigned)NIC_HOLD_ARRIVAL;
}

static void fault_in_nic(struct end *end)
{
    const uint32_t number = end->qp_number;
    struct nic_qp_info info;

    if (world.nic->describe_qp(number, &info) != 0)
        return;
    switch (below(8)) {
    case 0:
    case 1:
        TRACE("a request of end %u is to fail", end->id);
        end->excuses |= EXCUSE_INJECTED;
        world.nic->fail_request(
            number, between(1, 8),
            (uint8_t)ONE_OF(MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR, MLX5_CQE_SYNDROME_REMOTE_OP_ERR,
                            MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR, MLX5_CQE_SYNDROME_LOCAL_PROT_ERR));
        break;
    case 2:
        TRACE("the queue pair of end %u fails", end->id);
        end->excuses |= EXCUSE_INJECTED;
        world.nic->raise_event(number, IBV_EVENT_QP_FATAL);
        break;
    case 3:
        world.nic->inject_packet(number, NIC_STALE_REPLY, info.next_send_psn + between(1, 1000));
        break;
    default: {
        const unsigned holds = holds_for(end) & 1U << below(8);
        TRACE("end %u is held by %#x", end->id, holds);
        world.nic->release(number, ALL_HOLDS);
        world.nic->hold(number, holds);
    }
    }
}

/* Nothing says which channel an initiator will serve next, so it is only held. Forged keys and deaths fail
 * it. */
static void hold_shared_qp(void)
{
    uint32_t numbers[SHARED_QPS_MAX];
    const uint32_t count = (uint32_t)world.nic->list_qps(numbers, SHARED_QPS_MAX);
    const uint32_t number = numbers[below(count)];
    const unsigned holds = ALL_HOLDS & 1U << below(8);

    TRACE("a shared queue pair is held by %#x", holds);
    world.nic->release(number, ALL_HOLDS);
    world.nic->hold(number, holds);
}

/* A poller's channels share its QP, so any of them may be struck. RNR harms none. */
static void fault_in_efa(void)
{
    const uint32_t lot = below(8);

    if (lot == 0) {
        TRACE("a request is to fail");
        for (EACH_END(end))
            end->excuses |= end->stage == STAGE_ENDED ? 0U : EXCUSE_INJECTED;
        world.nic->fail_request(NIC_ALL, between(1, 8),
                                (uint8_t)ONE_OF(NIC_EFA_UNRESPONSIVE, NIC_EFA_BAD_QP, NIC_EFA_UNKNOWN_PEER,
                                                NIC_EFA_BAD_LKEY, NIC_EFA_BAD_AH));
    } else if (lot < 4) {
        world.nic->fail_request(NIC_ALL, between(1, 8), NIC_EFA_RNR);
    } else {
        world.nic->release(NIC_ALL, ALL_HOLDS);
        world.nic->hold(NIC_ALL, ONE_OF(0, 0, NIC_HOLD_WORK, NIC_HOLD_READS, NIC_HOLD_SEND_CQES));
    }
}

void fault_from_without(void)
{
    struct fiber *fiber = &fibers[below(fiber_count)];
    struct end *end = any_live_end(NULL);

    if (one_in(4) && fiber != running)
        fiber->wake_ns =
            MAX(fiber->wake_ns, clock_ns + ONE_OF(30, 300, LONGEST_STALL_TICKS) * schedule.tick_ns);
    if (!one_in(world.fault_odds / 6))
        return;
    if (one_in(20))
        kill_node(&world.nodes[below(NODES)]);
    else if (world.nic_settings.efa)
        fault_in_efa();
    else if (is_dc && end)
        hold_shared_qp();
    else if (world.nic && end && end->qp_number)
        fault_in_nic(end);
}

/* A flush that is withheld stays so: a channel must close without it. */
void faults_heal(void)
{
    for (uint32_t i = 0; i < fiber_count; i++)
        fibers[i].wake_ns = 0;

    uint32_t shared[SHARED_QPS_MAX];
    for (size_t i = is_dc ? world.nic->list_qps(shared, SHARED_QPS_MAX) : 0; i > 0; i--)
        world.nic->release(shared[i - 1], ALL_HOLDS & ~(unsigned)NIC_HOLD_FLUSH);
    if (world.nic_settings.efa) {
        world.nic->release(NIC_ALL, ALL_HOLDS);
        world.nic->fail_request(NIC_ALL, 0, 0);
    }
    for (EACH_END(end))
        if (world.nic && end->qp_number)
            world.nic->release(end->qp_number, ALL_HOLDS & ~(unsigned)(NIC_HOLD_FLUSH | NIC_HOLD_LAST_WQE));
}

void *nic_run(void *unused)
{
    char violation[NIC_VIOLATION_BYTES];

    for (;; fiber_yield()) {
        if (world.nic->step(ONE_OF(1, 1, 4, 64)))
            note_progress();
        if (has_rails)
            cuts_note_qps();
        REQUIRE(!world.nic->take_violation(violation), "the device: %s", violation);
    }
    return unused;
}
