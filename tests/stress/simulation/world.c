/* Draws a run's shape from its seed, and makes its runtimes and connections. On the director. */
#include <stdlib.h>

#include "tests/stress/simulation/model.h"
#include "verbs/endpoint.h"

enum {
    REGIONS_MAX = 48, /* few, like the channels, so that stale handles meet reused slots */
    POOL_BUFFER_BYTES = 4096,
    STREAM_EVERY = 4,
    LONG_RUN_EVERY = 10,
    MARATHON_EVERY = 1000,
};

struct world world;

/* One connection lasts until the library's counters wrap, and in a marathon the hardware's 16 bits too. */
static void lengthen(void)
{
    const bool is_marathon = world.seed % MARATHON_EVERY == 0;

    schedule.slice = is_marathon ? 10000 : MAX(schedule.slice, 400);
    world.arrivals_wanted = is_marathon ? 70000 : 2 * STEPS_TO_WRAP;
    world.actions_left = is_marathon ? 1000000 : 20000;
    world.kinds |= 1U << PEAL_SEND;
    world.submit_share = 20;
    world.fault_odds = 0;
    world.connections = 1;
    world.long_odds = 0;
    world.channel_cap = 32;
    world.queue_depth = 2 * CHANNELS_MAX * world.channel_cap;
}

/* Few threads, which seldom idle, and deep queues. The only faults are the cuts. */
static void condense(void)
{
    schedule.slice = ONE_OF(200, 600);
    schedule.idle_passes = 1;
    world.actions_left = 100000;
    world.kinds |= 1U << PEAL_SEND | 1U << PEAL_WRITE;
    world.submit_share = 50;
    world.fault_odds = world.long_odds = world.stream_length = world.arrivals_wanted = 0;
    world.connections = 2;
    world.channel_cap = 64;
    world.is_roomy = true;
    world.queue_depth = 2 * CHANNELS_MAX * world.channel_cap;
}

/* Leaving things out of a run lets the rest go deeper. */
static void draw_temper(void)
{
    world.actions_left = ONE_OF(300, 1000, 3000);
    world.connections = between(1, LIVE_CONNECTIONS_MAX);
    world.fault_odds = ONE_OF(0, 20, 60, 60, 200, 1000);
    world.long_odds = ONE_OF(0, 0, 3, 20, 20);
    /* Only long operations are striped, or left to an EFA. */
    if ((has_rails || (world.provider == PEAL_PROVIDER_EFA && world.has_cuts)) && world.long_odds == 0)
        world.long_odds = 6;
    world.longest = world.long_odds == 3 ? LONGEST_OP : world.provider == PEAL_PROVIDER_EFA ? 130000 : 40000;
    world.quiet_odds = ONE_OF(0, 2, 8);
    world.pool_odds = has_rails ? 0 : ONE_OF(0, 1, 2);
    world.submit_share = ONE_OF(10, 30, 60);
    world.kinds = one_in(2) ? UINT32_MAX : (uint32_t)chance_next() | 1U << between(PEAL_SEND, PEAL_FETCH_ADD);
    world.channel_cap = ONE_OF(1, 3, 8, 32, 64);
    world.is_roomy = !one_in(3);
    world.queue_depth = world.channel_cap * (world.is_roomy ? 2 * CHANNELS_MAX : between(1, 3));
    world.queue_depth = MAX(world.queue_depth, 4);
    if (world.has_cuts)
        world.kinds &= ~(1U << PEAL_WINDOW_OPEN);
    if (has_moves) {
        world.move_odds = ONE_OF(4, 16, 64) * (world.has_cuts ? 4 : 1);
        world.spares_cuts = world.seed % 2 == 0;
        /* A move searches whole queues, and with short slices the clock would race meanwhile. */
        schedule.slice = MAX(schedule.slice, world.queue_depth / 8);
    }
    if (world.seed % STREAM_EVERY == 0)
        world.stream_length = ONE_OF(1, 8, 8, 13, 20);
    if (world.seed % LONG_RUN_EVERY == 0)
        lengthen();
    if (world.is_dense)
        condense();
    TRACE("%u actions, %u connections, fault odds %u, queue depth %u, channel cap %u, slice %u",
          world.actions_left, world.connections, world.fault_odds, world.queue_depth, world.channel_cap,
          schedule.slice);
}

static void open_nic(void)
{
    struct nic_settings *settings = &world.nic_settings;

    world.nic = nic_control();
    REQUIRE(world.nic, "simulator: run this provider through tests/lab/nic/run");
    world.nic->pause();
    world.nic->get_settings(settings);
    settings->reuse_qp_numbers = !one_in(4);
    settings->late_placement = one_in(2);
    settings->overtake_reads = one_in(2);
    /* What is longer than the port's limit is striped. */
    settings->max_msg_sz = has_rails ? 4096 : ONE_OF(4096, 1 << 30);
    if (has_rails)
        settings->speed_gbps[below(2)] = ONE_OF(25, 100, 100);
    if (settings->efa) {
        settings->disorder = one_in(8) ? 0 : between(1, 1000000);
        settings->efa_reads = !one_in(6);
        settings->efa_writes = settings->efa_reads && !one_in(6);
        settings->efa_events = !one_in(6);
        settings->efa_rdma_bytes = ONE_OF(5000, 1 << 30);
        settings->efa_timeout_ms = UINT32_MAX;
    }
    REQUIRE(world.nic->set_settings(settings) == 0, "simulator: the NIC refused its settings");
    /* libmlx5 prints every error CQE. */
    setenv("MLX5_DEBUG_FILE", "/dev/null", 0);
    fiber_spawn("nic", nic_run, NULL);
}

static void open_node(struct node *node)
{
    static const char *const cpus[] = {NULL, "0", "0-1"};
    const uint32_t direct_pollers = below(world.is_dense ? 2 : 3);

    node->ring_pollers = world.is_dense ? !direct_pollers : between(direct_pollers == 0, 2);
    node->ring_pollers += has_moves && node->ring_pollers + direct_pollers == 1;
    node->pollers = node->ring_pollers + direct_pollers;
    node->worker_count = world.is_dense ? 1 : between(MAX(direct_pollers, 1), WORKERS);
    node->config = (struct peal_config){sizeof node->config,
                                        .provider = world.provider,
                                        .device = world.provider == PEAL_PROVIDER_TCP ? "lo" : NULL,
                                        .cpus = cpus[node->ring_pollers],
                                        .direct_pollers = direct_pollers,
                                        .queue_depth = world.queue_depth,
                                        .max_channels = CHANNELS_MAX,
                                        .max_regions = REGIONS_MAX,
                                        .spin_ns = 1,
                                        .peer_timeout_ns = 4 * PEAL_SECOND};
    node->config.idle = one_in(2) ? PEAL_IDLE_SPIN : PEAL_IDLE_ADAPTIVE;
    node->config.close_timeout_ns = ONE_OF(100, 5000) * schedule.tick_ns;
    node->config.transport.resume_timeout_ns = world.has_cuts ? 10 * PEAL_SECOND : 0;
    if (has_rails) {
        node->config.transport.rails = 2;
        node->config.max_channels = 3 * CHANNELS_MAX;
        node->config.device = one_in(4) ? "mlx5_1,mlx5_0" : "mlx5_0,mlx5_1";
    }
    node->config.receive_size = POOL_BUFFER_BYTES;
    node->config.pool_channels = ONE_OF(2, CHANNELS_MAX);
    node->config.pool_buffers = node->config.pool_channels + ONE_OF(0, 1, 6, 40);
    node->config.transport.qp_type = is_dc ? PEAL_QP_DC : PEAL_QP_RC;
    node->config.cq_entries = has_rails ? 127 : world.nic ? ONE_OF(0, 127) : 0;
    TRACE("node %d: %u ring and %u direct pollers, %u workers, idle %d", node->index, node->ring_pollers,
          direct_pollers, node->worker_count, node->config.idle);

    running->process = node->index;
    MUST(peal_open(&node->config, &node->runtime));
    arena_renew(node);
    for (uint32_t poller = 1; poller <= node->ring_pollers; poller++)
        node->locals[poller] = (struct queue){.depth = world.queue_depth, .cap = (world.queue_depth + 3) / 4};
    for (uint32_t i = 0; i < node->worker_count; i++) {
        struct worker *worker = &node->workers[i];
        char name[] = {'w', 'o', 'r', 'k', 'e', 'r', '-', (char)('0' + i), 0};
        *worker = (struct worker){node, i, .poller = i < direct_pollers ? node->ring_pollers + 1 + i : 0};
        worker->fiber = fiber_spawn(name, worker_run, worker);
        /* A queue that names no poller would take a direct one that is still free. */
        while (worker->poller && !worker->queue)
            fiber_yield();
    }
    running->process = NO_PROCESS;
}

void world_open(void)
{
    world.ops = calloc(OPS_MAX, sizeof *world.ops);
    REQUIRE(world.ops, "simulator: out of memory");
    draw_temper();
    contents_init();
    if (runs_on_nic(world.provider))
        open_nic();

    for (int i = 0; i < NODES; i++) {
        world.nodes[i].index = i;
        open_node(&world.nodes[i]);
    }
    if (world.has_cuts && !world.spares_cuts)
        fiber_spawn("cuts", cuts_run, NULL);
}

static struct peal_channel_options draw_options(struct end *end)
{
    struct peal_channel_options options = {sizeof options, .tag = end->id};
    struct worker *worker = &end->node->workers[below(end->node->worker_count)];

    end->delivery = worker->queue ? below(world.is_roomy ? 3 : 2) : TO_HANDLER;
    options.poller = end->poller = between(1, end->node->pollers);
    options.send_depth = world.arrivals_wanted || world.is_dense ? ONE_OF(16, 64) : ONE_OF(1, 2, 5, 16, 64);
    options.receive_depth = end->receive_depth = world.is_dense          ? 32
                                                 : world.arrivals_wanted ? ONE_OF(5, 32)
                                                                         : ONE_OF(1, 2, 5, 16, 32);
    options.receive_size = end->receive_size =
        world.long_odds ? ONE_OF(300, 4096, world.nic ? 4096 : 40000) : ONE_OF(32, 300);
    if (end->delivery == TO_HANDLER) {
        options.handler = handle;
        options.context = end;
    } else {
        end->receiver = worker;
        worker->is_being_named = true;
        options.queue = worker->queue->handle;
        options.flags = end->delivery == TO_OWN_RECEIVES ? PEAL_OWN_RECEIVES : 0;
    }
    end->shares_pool = end->delivery != TO_OWN_RECEIVES && end->receive_size <= POOL_BUFFER_BYTES &&
                       (is_dc || one_in(world.pool_odds));
    if (end->delivery != TO_OWN_RECEIVES && !end->shares_pool && one_in(4)) {
        options.receive_alignment = end->alignment = ONE_OF(512, 4096);
        options.receive_header = end->header = ONE_OF(0, 16);
    }
    options.flags |= end->shares_pool ? PEAL_SHARED_POOL : 0U;
    TRACE("end %u: node %d, poller %u, delivery %d to worker %u, depths %u and %u, size %u%s", end->id,
          end->node->index, end->poller, end->delivery, worker->index, options.send_depth, end->receive_depth,
          end->receive_size, end->shares_pool ? ", pooled" : "");
    return options;
}

/* The end's poller has one DC target, or one SRD QP, for all its channels. */
static void note_target(struct end *end)
{
    uint8_t bytes[PEAL_ENDPOINT_MAX];
    struct endpoint endpoint;
    int length;

    MUST(length = peal_endpoint(end->node->runtime, end->channel, bytes, sizeof bytes));
    MUST(endpoint_decode(&endpoint, bytes, (size_t)length));
    end->qp_number = world.nic_settings.efa ? NIC_EFA_QP + endpoint.efa.qp_number : endpoint.nic.qp_number;
}

static void note_qp_number(struct end *end)
{
    struct peal_verbs_endpoint endpoint = {.size = sizeof endpoint};

    MUST(peal_endpoint_verbs(end->node->runtime, end->channel, &endpoint));
    for (EACH_END(other)) {
        if (other->qp_number == endpoint.qp_number) {
            other->qp_number = 0;
            census->reused_qp_numbers++;
        }
    }
    end->qp_number = endpoint.qp_number;
}

/* Channels that are closing may have all the slots, or all of a pool's reservations. */
static bool prepare(struct end *end)
{
    const struct peal_channel_options options = draw_options(end);
    struct peal_channel channel;

    running->process = end->node->index;
    const int result = peal_prepare(end->node->runtime, &options, &channel);
    if (result == -ENOSPC)
        return false;
    MUST(result);
    end->channel = channel;
    end->stage = STAGE_LIVE;
    return true;
}

static void introduce(struct end *end)
{
    uint8_t endpoint[PEAL_ENDPOINT_MAX];
    int length;

    MUST(length = peal_endpoint(end->peer->node->runtime, end->peer->channel, endpoint, sizeof endpoint));
    running->process = end->node->index;
    MUST(peal_handshake(end->node->runtime, end->channel, endpoint, (size_t)length));
    end->info.size = sizeof end->info;
    MUST(peal_channel_info(end->node->runtime, end->channel, &end->info));
}

static void share_window(struct end *end)
{
    uint8_t descriptor[PEAL_DESCRIPTOR_MAX];
    struct end *peer = end->peer;
    int length;

    running->process = end->node->index;
    end->window = window_open(end, descriptor, &length);
    running->process = peer->node->index;
    MUST(peal_import(peer->node->runtime, peer->channel, descriptor, (size_t)length, &peer->remote));
}

static struct node *living(uint32_t index)
{
    return &world.nodes[world.nodes[index].is_dead ? !index : index];
}

static void join(struct end ends[2])
{
    for (int i = 0; i < 2 && world.nic; i++)
        (is_dc || world.nic_settings.efa ? note_target : note_qp_number)(&ends[i]);
    for (int i = 0; i < 2; i++)
        introduce(&ends[i]);
}

static void share_windows(struct end ends[2])
{
    for (int i = 0; i < 2; i++)
        share_window(&ends[i]);
    ends[0].is_ready = ends[1].is_ready = true;
}

void world_connect(void)
{
    struct end *ends = &world.ends[world.end_count];
    const uint32_t first = below(NODES), second = one_in(5) ? first : !first;

    if (world.end_count + 2 > ENDS_MAX)
        return;
    ends[0] = (struct end){world.end_count, living(first), &ends[1], .stage = STAGE_ENDED};
    ends[1] = (struct end){world.end_count + 1, living(second), &ends[0], .stage = STAGE_ENDED};
    world.end_count += 2;
    /* The new ends have no excuse for a failure that is still to strike. */
    if (world.nic_settings.efa)
        world.nic->fail_request(NIC_ALL, 0, 0);
    if (world.has_cuts) {
        struct peal_channel_options options[2];
        for (int i = 0; i < 2; i++)
            options[i] = draw_options(&ends[i]);
        if (cuts_connect(ends, options))
            share_windows(ends);
    } else if (prepare(&ends[0]) && prepare(&ends[1])) {
        join(ends);
        share_windows(ends);
    } else if (ends[0].stage == STAGE_LIVE) {
        end_disconnect(&ends[0], EXCUSE_CLOSED);
    }
    for (int i = 0; i < 2; i++)
        if (ends[i].receiver)
            ends[i].receiver->is_being_named = false;
    running->process = NO_PROCESS;
}

void world_close(void)
{
    struct nic_counters left;

    for (struct node *node = world.nodes; node < world.nodes + NODES; node++) {
        running->process = node->index;
        if (!node->is_dead)
            peal_close(node->runtime);
    }
    if (!world.nic)
        return;
    world.nic->counters(NIC_ALL, &left);
    census->error_cqes += left.error_cqes;
    census->overtakes += left.efa_overtakes;
    census->device_reads += left.efa_reads;
    census->stale_packets += left.stale_packets;
    REQUIRE(world.nodes[0].is_dead || world.nodes[1].is_dead || left.live_contexts == 0,
            "closing: a device is still open");
}
