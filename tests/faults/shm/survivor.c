/* Sets a survivor up, and looks at what victims have left behind in it. */
#include "tests/faults/shm/survivor.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    /* What the C library keeps with the stacks of threads that have ended counts as in use. */
    HEAP_SLACK_BYTES = 64 << 10,
    DC_INITIATORS = 32,
    WARMING_ROUNDS =
        16, /* these have operations of every kind and size, so what is made at first use is there */
};

/* A poller keeps the DC initiator that it makes with each of its first channels, and that is no leak. */
static void make_all_initiators(struct survivor *survivor)
{
    struct peal_runtime *runtime = survivor->flows.end.runtime;
    struct peal_channel_info info = {.size = sizeof info};
    struct peal_channel channels[DC_INITIATORS];

    for (size_t i = 0; i < COUNT_OF(channels); i++)
        OK(peal_prepare(runtime, NULL, &channels[i]));
    for (size_t i = 0; i < COUNT_OF(channels); i++)
        OK(peal_disconnect(runtime, channels[i], 0));
    for (size_t i = 0; i < COUNT_OF(channels); i++)
        UNTIL(peal_channel_info(runtime, channels[i], &info) < 0 || info.state == PEAL_CHANNEL_CLOSED,
              survivor_serve(survivor));
}

void survivor_open(struct survivor *survivor, struct peal_config config, uint32_t longest)
{
    char address[96];

    snprintf(address, sizeof address, "%s%s", test_address(),
             test_provider() == PEAL_PROVIDER_SHM ? "-neighbour" : "");
    config.receive_size = MESSAGE_BYTES;
    flow_queue_open(&survivor->flows, test_runtime(config), longest);
    flow_queue_open(&survivor->neighbour, RUNTIME(.direct_pollers = 1, .receive_size = MESSAGE_BYTES),
                    longest);
    survivor->listener = flow_queue_listen(&survivor->flows, test_address());
    OK(flow_queue_connect(&survivor->flows,
                          peal_listener_address(flow_queue_listen(&survivor->neighbour, address)),
                          &survivor->to_neighbour));
    if (test_is_dc())
        make_all_initiators(survivor);
    flow_queue_play(&survivor->flows, &survivor->to_neighbour, WARMING_ROUNDS, &survivor->neighbour);
    survivor->at_start = census_take();
}

static void await_at_most(struct survivor *survivor, enum holding holding, int64_t slack)
{
    const int64_t deadline_ns = test_now_ns() + PATIENCE_NS;

    for (int64_t held; (held = census_take().of[holding]) > survivor->at_start.of[holding] + slack;) {
        if (test_now_ns() > deadline_ns)
            FAIL("%s grew from %" PRId64 " to %" PRId64, holding_names[holding],
                 survivor->at_start.of[holding], held);
        survivor_serve(survivor);
    }
}

void survivor_close(struct survivor *survivor)
{
    UNTIL(!survivor->flows.targets, survivor_serve(survivor));
    await_at_most(survivor, DESCRIPTORS, 0);
    await_at_most(survivor, SHARED_MAPPINGS, 0);
    await_at_most(survivor, HEAP_BYTES, HEAP_SLACK_BYTES);
    flow_queue_close(&survivor->flows);
    flow_queue_close(&survivor->neighbour);
    peal_close(survivor->flows.end.runtime);
    peal_close(survivor->neighbour.end.runtime);
}

void survivor_serve(struct survivor *survivor)
{
    flow_queue_play(&survivor->flows, &survivor->to_neighbour, 1, &survivor->neighbour);
}

struct victim survivor_victim(struct survivor *survivor, struct plan plan)
{
    plan.longest = survivor->flows.longest;
    snprintf(plan.address, sizeof plan.address, "%s", peal_listener_address(survivor->listener));
    return victim_start(plan);
}

/* A NIC may find that the peer's QP is gone before the peer's control socket is closed. */
static void check_cause_of_death(int cause)
{
    CHECK_EQ(test_on_nic() && cause == -ETIMEDOUT ? -ECONNRESET : cause, -ECONNRESET);
}

struct verdict survivor_mourn(struct survivor *survivor, struct victim victim, struct stream *stream)
{
    struct verdict verdict = {0};

    if (victim.board->plan.role == INITIATOR) {
        UNTIL(!survivor->flows.targets, survivor_serve(survivor));
        check_cause_of_death(survivor->flows.last_cause);
    } else {
        UNTIL(stream_has_ended(stream), survivor_serve(survivor));
        check_cause_of_death(stream->cause);
        flow_queue_drop(&survivor->flows, stream);
        if (!victim.board->plan.shares)
            verdict = ledger_judge(&victim.board->ledger, &stream->account, false);
    }
    victim_forget(victim);
    return verdict;
}
