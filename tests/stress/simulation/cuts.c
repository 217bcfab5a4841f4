/*
 * For runs with --cuts: channels that can resume, and a thread that breaks their QPs and sockets. It runs
 * between any two steps of the others, so it also cuts attempts to resume, and both ends at once. No cut is
 * an excuse for anything but an atomic's -ENOLINK.
 */
#include <stdio.h>

#include "tests/stress/simulation/model.h"

enum {
    QPS_MAX = 8 * CHANNELS_MAX,
    FIRST_PORT = 7000,
    /* With these a request takes effect, or half does, and its sender never hears. */
    HOLDS = NIC_HOLD_WORK | NIC_HOLD_READS | NIC_HOLD_RESPONSES | NIC_HOLD_SEND_CQES,
};

static bool is_connecting; /* a first handshake does not outlive a cut */

static const char *address_of(const struct node *node)
{
    static char addresses[NODES][32];

    snprintf(addresses[node->index], sizeof *addresses, "%s://127.0.0.1:%d", world.nic ? "rdma" : "tcp",
             FIRST_PORT + node->index);
    return addresses[node->index];
}

static void await_handshake(struct end *end)
{
    end->info.size = sizeof end->info;
    do {
        fiber_yield();
        MUST(peal_channel_info(end->node->runtime, end->channel, &end->info));
    } while (end->info.state == PEAL_CHANNEL_PREPARED);
}

/* Returns how many of the two ends have a channel. Closing ones may have all the slots, or a whole pool. */
static int dial(struct end ends[2], const struct peal_channel_options options[2])
{
    struct peal_request request = {.size = sizeof request};
    struct node *server = ends[1].node;
    int result;

    running->process = server->index;
    if (!server->listener)
        MUST(peal_listen(server->runtime, address_of(server), NULL, &server->listener));
    running->process = ends[0].node->index;
    ends[0].stage = STAGE_LIVE;
    ends[0].has_dialed = true;
    if ((result = peal_connect_async(ends[0].node->runtime, address_of(server), &options[0],
                                     &ends[0].channel)) == -ENOSPC)
        return 0;
    MUST(result);
    running->process = server->index;
    MUST(peal_next_request(server->listener, &request, 10 * PEAL_SECOND));
    ends[1].stage = STAGE_LIVE;
    if ((result = peal_accept(server->listener, &request, &options[1], &ends[1].channel)) == -ENOSPC) {
        ends[0].excuses |= EXCUSE_REJECTED;
        MUST(peal_reject(server->listener, &request, NULL, 0));
        return 1;
    }
    MUST(result);
    return 2;
}

bool cuts_connect(struct end ends[2], const struct peal_channel_options options[2])
{
    is_connecting = true;

    const int count = dial(ends, options);
    for (int i = 0; i < 2; i++)
        if (i >= count)
            ends[i].stage = STAGE_ENDED;
        else if (count == 2)
            await_handshake(&ends[i]);
    is_connecting = false;
    return count == 2;
}

/* Only a dialer's goodbye can be lost, and only on a connection that it took to be sound. */
static void take_close(struct end *end, int status)
{
    struct peal_channel_info info = {.size = sizeof info};

    end->final_status = status;
    end->must_be_heard = status == 0 && (!end->has_dialed ||
                                         (end->is_interrupted &&
                                          peal_channel_info(end->node->runtime, end->channel, &info) == 0 &&
                                          info.resumes == end->resumes));
}

void cuts_audit(const struct end *end)
{
    if (!end->must_be_heard || !end->is_ready || end->node->is_dead || end->peer->excuses ||
        excuses_of(end) & ~(unsigned)(EXCUSE_CLOSED | EXCUSE_DRAINING))
        return;
    REQUIRE(end->peer->final_status == -ESHUTDOWN || end->peer->final_status == -EPIPE,
            "closing: end %u closed in order, and its peer ended with %d", end->id, end->peer->final_status);
    census->heard_closes++;
}

void cuts_take_event(struct end *end, const struct peal_completion *event)
{
    const bool is_interruption = event->kind == PEAL_INTERRUPTED;

    if (event->kind == PEAL_CLOSED) {
        take_close(end, event->status);
        return;
    }
    TRACE("end %u %s", end->id, is_interruption ? "is interrupted" : "has resumed");
    REQUIRE((is_interruption || event->kind == PEAL_RESUMED) && end->is_interrupted != is_interruption &&
                (event->status < 0) == is_interruption,
            "resuming: end %u has an event of kind %u out of turn, or with the status %d", end->id,
            event->kind, event->status);
    end->is_interrupted = is_interruption;
    end->resumes += !is_interruption;
    census->resumes += !is_interruption;
    if (is_interruption && end->is_ready && world.phase == PHASE_CHAOS &&
        world.arrivals_wanted + world.is_dense == 0 && one_in(end->receiver ? 8 : 3))
        end_disconnect(end, one_in(2) ? EXCUSE_CLOSED : EXCUSE_DRAINING);
}

void cuts_consume(struct op *write)
{
    struct memory *window = write->stream->end->peer->window;

    if (!world.has_cuts || write->kind != PEAL_WRITE || write->fate == FATE_REFUSED || write->is_read ||
        window->stage != STAGE_LIVE)
        return;
    memset(window->bytes + write->offset, POISON, write->length);
    write->is_consumed = true;
    census->consumed_writes++;
}

static uint32_t any_qp(void)
{
    uint32_t numbers[QPS_MAX];
    const size_t count = MIN(world.nic->list_qps(numbers, QPS_MAX), QPS_MAX);

    return count > 0 ? numbers[below((uint32_t)count)] : 0;
}

static bool may_cut(void)
{
    return !is_connecting && world.phase == PHASE_CHAOS;
}

/* A DC target has no error state, and an initiator no peer of its own. */
static void break_qp(uint32_t number)
{
    struct nic_qp_info info;

    if (number == 0 || !may_cut() || world.nic->describe_qp(number, &info) != 0 || info.is_dct)
        return;
    TRACE("the queue pair %#x is cut", number);
    if (!info.is_dci && one_in(2) && info.attr.qp_state == IBV_QPS_RTS) {
        world.nic->raise_event(info.attr.dest_qp_num, IBV_EVENT_QP_FATAL);
        census->cuts_at_both_ends++;
    }
    world.nic->raise_event(number, IBV_EVENT_QP_FATAL);
}

static void cut_on_nic(void)
{
    const uint32_t number = any_qp();
    const unsigned holds = one_in(2) ? 0 : HOLDS & 1U << below(4);

    if (number == 0)
        return;
    if (one_in(4)) {
        world.nic->fail_request(number, between(1, 8), MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR);
        return;
    }
    world.nic->hold(number, holds | (one_in(16) && !is_dc ? NIC_HOLD_FLUSH | NIC_HOLD_LAST_WQE : 0U));
    fiber_sleep(holds ? between(1, 200) * schedule.tick_ns : 0);
    break_qp(number);
    world.nic->release(number, holds);
}

/* A poller's channels share its QP, so any of them may be struck. */
static void cut_on_efa(void)
{
    const unsigned holds = ONE_OF(0, NIC_HOLD_WORK, NIC_HOLD_READS, NIC_HOLD_SEND_CQES);

    world.nic->hold(NIC_ALL, holds);
    fiber_sleep(holds ? between(1, 200) * schedule.tick_ns : 0);
    if (may_cut())
        world.nic->fail_request(NIC_ALL, between(1, 8), NIC_EFA_UNRESPONSIVE);
    world.nic->release(NIC_ALL, holds);
}

/* One rail at a time, so that a channel always has somewhere to go. */
static void take_rail_down(void)
{
    const uint32_t device = below(2);

    TRACE("mlx5_%u goes down", device);
    world.nic_settings.down_ports[device] = 1;
    REQUIRE(world.nic->set_settings(&world.nic_settings) == 0, "simulator: the NIC refused its settings");
    for (uint32_t left = between(1, 50); left > 0 && world.phase == PHASE_CHAOS; left--)
        fiber_sleep(100 * schedule.tick_ns);
    world.nic_settings.down_ports[device] = 0;
    REQUIRE(world.nic->set_settings(&world.nic_settings) == 0, "simulator: the NIC refused its settings");
    census->rails_taken_down++;
}

void cuts_note_qps(void)
{
    static size_t known;
    const size_t count = world.nic->list_qps(NULL, 0);

    if (count != known)
        note_progress();
    known = count;
}

void cuts_note_success(const struct op *op)
{
    struct end *end = op->stream->end;
    struct peal_channel_info info = {.size = sizeof info};

    if (!has_rails || peal_channel_info(end->node->runtime, end->channel, &info) < 0)
        return;
    census->long_ops_on_two_rails +=
        op->length > world.nic_settings.max_msg_sz && info.rails == (PEAL_DOMAIN_BIT(1) | PEAL_DOMAIN_BIT(2));
    census->changes_of_rail += info.domain != end->info.domain;
    end->info.domain = info.domain;
}

static bool any_is_interrupted(void)
{
    for (EACH_END(end))
        if (end->is_interrupted && end->stage == STAGE_LIVE)
            return true;
    return false;
}

void *cuts_run(void *unused)
{
    const uint32_t longest_ticks = ONE_OF(1000, 3000, 10000) * (has_rails ? 3 : 1);

    while (world.phase == PHASE_CHAOS) {
        fiber_sleep(between(1, one_in(3) ? 300 : longest_ticks) * schedule.tick_ns);
        /* A long run must get somewhere. */
        if (!may_cut() || (world.arrivals_wanted + world.is_dense > 0 && any_is_interrupted() && !one_in(4)))
            continue;
        census->cuts_while_resuming += any_is_interrupted();
        if (has_rails && one_in(4))
            take_rail_down();
        else if (world.nic && !one_in(3))
            (world.nic_settings.efa ? cut_on_efa : cut_on_nic)();
        else
            census->cut_sockets += system_cut_socket();
    }
    return unused;
}
