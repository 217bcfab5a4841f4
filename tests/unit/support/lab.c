/* Gives each provider a fresh software NIC, and checks what it leaves behind. */
#include "tests/unit/support/lab.h"

#include <limits.h>
#include <stdlib.h>

const struct nic_control *nic;

__attribute__((constructor)) static void find_nic(void)
{
    nic = nic_control();
}

static void close_if_open(struct pair *pair)
{
    nic->on_arm(NULL, NULL);
    nic->release(NIC_ALL, UINT_MAX);
    nic->resume();
    pair_close(pair);
    *pair = (struct pair){0};
}

static void check_nic_is_clean(void)
{
    const struct nic_counters left = nic_counters_of(NIC_ALL);
    char violation[NIC_VIOLATION_BYTES];

    if (nic->take_violation(violation))
        FAIL("the NIC reports: %s", violation);
    CHECK_EQ(left.live_qps, 0);
    CHECK_EQ(left.live_cqs, 0);
    CHECK_EQ(left.live_mrs, 0);
    CHECK_EQ(left.live_pds, 0);
    CHECK_EQ(left.live_contexts, 0);
}

void run_on_providers(enum peal_provider first, enum peal_provider last, pair_test *body)
{
    struct nic_settings initial;

    if (!nic)
        FAIL("this test needs the software NIC: run it under tests/lab/nic/run");
    nic->get_settings(&initial);
    for (enum peal_provider provider = first; provider <= last; provider++) {
        struct pair pair = {0};
        check_context = peal_provider_name(provider);
        CHECK_EQ(setenv("PEAL_TEST_PROVIDER", check_context, 1), 0);
        body(&pair, &pair.a, &pair.b);
        close_if_open(&pair);
        check_nic_is_clean();
        CHECK_EQ(nic->set_settings(&initial), 0);
    }
}

void trap_doorbells(void)
{
    struct nic_settings settings;

    nic->get_settings(&settings);
    settings.trap = true;
    if (nic->set_settings(&settings) != 0)
        cr_skip_test("the software NIC cannot trap doorbells on this architecture");
}

void pair_reopen(struct pair *pair, struct variant variant, const struct pair_options *options)
{
    close_if_open(pair);
    pair_open(pair, variant, options);
}

void end_settle(struct end *end)
{
    for (bool moved = true; moved;) {
        moved = false;
        /* Twice, since reading a credit that has just landed is the first sign of it. */
        for (int round = 0; round < 2; round++) {
            moved |= inside_step(end->queue);
            moved |= inside_step(end->peer->queue);
            moved |= nic && nic->step(UINT_MAX);
        }
    }
}

struct end end_with_rings(const struct end *end)
{
    struct end other = *end;

    OK(peal_queue_open(end->runtime, NULL, &other.queue));
    CHECK(!inside_is_local(other.queue));
    return other;
}

uint32_t qp_of(const struct end *end)
{
    struct peal_verbs_endpoint endpoint = {.size = sizeof endpoint};

    OK(peal_endpoint_verbs(end->runtime, end->channel, &endpoint));
    return endpoint.qp_number;
}

struct nic_qp_info qp_info_of(const struct end *end)
{
    struct nic_qp_info info;

    CHECK_EQ(nic->describe_qp(qp_of(end), &info), 0);
    return info;
}

struct nic_counters nic_counters_of(uint32_t qp_number)
{
    struct nic_counters counters;

    CHECK_EQ(nic->counters(qp_number, &counters), 0);
    return counters;
}

bool qp_exists(uint32_t qp_number)
{
    return nic->describe_qp(qp_number, &(struct nic_qp_info){0}) == 0;
}

struct nic_mr_info mr_info_of(const struct end *end, struct peal_region region)
{
    struct nic_mr_info info;

    CHECK_EQ(nic->describe_mr(inside_region_key(end->queue, region), &info), 0);
    return info;
}
