/* Several protection domains and devices in one runtime, and the application's own verbs objects. */
#include <stdlib.h>
#include <string.h>

#include "tests/unit/support/lab.h"

struct link {
    struct end near, far;
};

static struct peal_domain_info domain_info_of(const struct end *end, uint32_t domain)
{
    struct peal_domain_info info = {.size = sizeof info};

    OK(peal_domain_info(end->runtime, domain, &info));
    return info;
}

static struct memory alloc_in(struct end *end, uint32_t domains)
{
    return end_open_region(end,
                           PEAL_REGION_OPTIONS(.flags = REMOTE_ALL, .domains = domains, .allocate = 600));
}

/* The ends of the link point at each other, so it must not move. */
static void link_open(struct link *link, struct pair *pair, uint32_t near_domain, uint32_t far_domain)
{
    pair_add_channel(pair, PAIR_OPTIONS(.listened = true, .a.domain = near_domain, .b.domain = far_domain),
                     &link->near, &link->far);
    CHECK_EQ(end_info(&link->near).domain, near_domain);
    CHECK_EQ(end_info(&link->far).domain, far_domain);
    CHECK_EQ(qp_info_of(&link->near).pd_handle, domain_info_of(&link->near, near_domain).pd->handle);
}

/* Long copies and atomics go through the queue's own memory, which each domain must have registered. */
static void check_every_operation(struct end *end, struct memory local, struct memory target)
{
    const struct peal_remote remote = end_import(end, target);
    const uint64_t seed = test_now_ns();
    uint8_t bytes[PEAL_COPY_MAX];

    pattern_fill(bytes, sizeof bytes, seed);
    DONE(end, peal_write_copy(end->queue, remote, 0, bytes, sizeof bytes, 0, 0));
    DONE(end, peal_read(end->queue, remote, 0, slice(local, 0, sizeof bytes), 0, 0));
    DONE(end, peal_send(end->queue, end->channel, slice(local, 0, sizeof bytes), 0, 0));
    const struct peal_completion message = EXPECT(end->peer, PEAL_MESSAGE, 0);
    CHECK_PATTERN(message.data, sizeof bytes, seed);
    OK(peal_release(end->peer->queue, &message));
    CHECK_EQ(DONE(end, peal_fetch_add(end->queue, remote, 0, 1, 0, 0)).value & 0xff, bytes[0]);
}

static int try_import(struct end *end, struct memory memory)
{
    uint8_t descriptor[PEAL_DESCRIPTOR_MAX];
    const size_t length = OK(peal_export(end->peer->runtime, memory.region, descriptor, sizeof descriptor));
    struct peal_remote remote;

    return peal_import(end->runtime, end->channel, descriptor, length, &remote);
}

NIC_TEST(domains, a_region_of_another_is_refused_at_submit_and_at_import)
{
    struct link link;

    pair_open(pair, DIRECT, PAIR_OPTIONS(.a.flags = PEAL_OWN_RECEIVES));
    CHECK_EQ(peal_domain_open(a->runtime, NULL), 2);
    CHECK_EQ(peal_domain_open(b->runtime, NULL), 2);
    CHECK(domain_info_of(a, 1).pd != domain_info_of(a, 2).pd);
    link_open(&link, pair, 2, 2);
    const struct memory first = end_alloc(a, 600, 0);
    const struct memory second = alloc_in(a, PEAL_DOMAIN_BIT(2));
    const struct memory target = alloc_in(b, PEAL_DOMAIN_BIT(2));

    CHECK_REFUSED(peal_send(a->queue, link.near.channel, whole(first), 0, 0), EXDEV, "domain, 2");
    CHECK_EQ(peal_write(a->queue, end_import(&link.near, target), 0, whole(first), 0, 0), -EXDEV);
    CHECK_REFUSED(peal_send(a->queue, a->channel, whole(second), 0, 0), EXDEV, "domain, 1");
    CHECK_EQ(peal_receive(a->queue, a->channel, whole(second), 0, 0), -EXDEV);
    CHECK_REFUSED(try_import(a, target), EXDEV, "domain");
    CHECK_REFUSED(try_import(&link.near, end_alloc(b, 8, REMOTE_ALL)), EXDEV, "domain");
    check_every_operation(&link.near, second, target);
    CHECK_DELIVERS(a);
}

NIC_TEST(domains, queues_from_before_and_after_reach_a_new_one_and_a_region_may_be_in_both)
{
    const struct variant variants[] = {DIRECT, RING};
    const uint32_t both = PEAL_DOMAIN_BIT(1) | PEAL_DOMAIN_BIT(2);

    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        struct link link;

        pair_reopen(pair, variants[i], NULL);
        struct peal_queue *queues[3] = {a->queue, end_with_rings(a).queue};
        OK(peal_domain_open(a->runtime, NULL));
        queues[2] = end_with_rings(a).queue;
        link_open(&link, pair, 2, 1);
        const struct memory shared = alloc_in(a, both);
        const struct memory target = end_alloc(b, 600, REMOTE_ALL);

        for (size_t j = 0; j < COUNT_OF(queues); j++) {
            struct end user = link.near;

            user.queue = queues[j];
            check_every_operation(&user, shared, target);
        }
        check_every_operation(a, shared, target);
        check_every_operation(b, target, shared);
        check_every_operation(&link.far, target, shared);
    }
}

NIC_TEST(domains, each_lists_its_own_regions_and_no_grant)
{
    struct peal_region listed[3] = {0};

    pair_open(pair, DIRECT, NULL);
    OK(peal_domain_open(b->runtime, NULL));
    const struct memory first = end_alloc(b, 8, 0);
    const struct memory both = alloc_in(b, PEAL_DOMAIN_BIT(1) | PEAL_DOMAIN_BIT(2));

    end_import_grant(a, whole(both), REMOTE_ALL);
    CHECK_EQ(peal_domain_regions(b->runtime, 1, NULL, 0), 2);
    CHECK_EQ(peal_domain_regions(b->runtime, 1, listed, 1), 2);
    CHECK_EQ(listed[1].id, 0);
    CHECK_EQ(peal_domain_regions(b->runtime, 1, listed, 3), 2);
    CHECK(listed[0].id == first.region.id && listed[1].id == both.region.id);
    CHECK_EQ(peal_domain_regions(b->runtime, 2, listed, 3), 1);
    CHECK_EQ(listed[0].id, both.region.id);
    end_deregister(b, first.region);
    CHECK_EQ(peal_domain_regions(b->runtime, 1, NULL, 0), 1);
}

NIC_TEST(domains, a_number_that_names_none_and_one_too_many_are_refused)
{
    struct peal_domain_info info = {.size = sizeof info};
    struct peal_region region;
    struct peal_channel channel;
    struct link link;

    pair_open(pair, DIRECT, NULL);
    CHECK_EQ(peal_domain_info(a->runtime, 0, &info), -EINVAL);
    CHECK_REFUSED(peal_domain_info(a->runtime, 2, &info), EINVAL, "has 1");
    CHECK_EQ(peal_domain_regions(a->runtime, 2, NULL, 0), -EINVAL);
    CHECK_REFUSED(peal_prepare(a->runtime, PEAL_CHANNEL_OPTIONS(.domain = 2), &channel), EINVAL, "domain");
    CHECK_REFUSED(peal_region_open(
                      a->runtime, PEAL_REGION_OPTIONS(.domains = PEAL_DOMAIN_BIT(2), .allocate = 8), &region),
                  EINVAL, "domains");
    CHECK_REFUSED(peal_domain_open(a->runtime, PEAL_DOMAIN_OPTIONS(.device = "mlx5_9")), ENODEV, "mlx5_9");
    CHECK_REFUSED(peal_domain_open(a->runtime, PEAL_DOMAIN_OPTIONS(.provider = PEAL_PROVIDER_SHM)), EINVAL,
                  "provider");

    /* One that fails half way, as its queues are being registered, takes no number. */
    CONFIGURE(max_locked_bytes, nic_counters_of(NIC_ALL).locked_bytes + 1);
    CHECK_EQ(peal_domain_open(a->runtime, NULL), -ENOMEM);
    CONFIGURE(max_locked_bytes, 0);
    for (int domain = 2; domain <= PEAL_DOMAINS_MAX; domain++)
        CHECK_EQ(peal_domain_open(a->runtime, NULL), domain);
    CHECK_REFUSED(peal_domain_open(a->runtime, NULL), ENOSPC, "16 domains");
    link_open(&link, pair, PEAL_DOMAINS_MAX, 1);
    check_every_operation(&link.far, end_alloc(b, 600, 0),
                          alloc_in(a, PEAL_DOMAIN_BIT(PEAL_DOMAINS_MAX + 1) - 2));
}

/* The application registers a page of its own, and the peer writes there over peal's channel. */
static void check_own_registration(struct end *end, struct ibv_pd *pd)
{
    uint8_t *page = test_map(8);
    struct ibv_mr *mr = ibv_reg_mr(pd, page, 8, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    struct peal_remote remote;

    CHECK(mr);
    OK(peal_import_verbs(end->runtime, end->channel, (uintptr_t)page, 8, mr->rkey, &remote));
    DONE(end, peal_write_copy(end->queue, remote, 0, "raw", 4, 0, 0));
    CHECK(strcmp((char *)page, "raw") == 0);
    CHECK_EQ(ibv_dereg_mr(mr), 0);
}

NIC_TEST(domains, the_raw_context_and_protection_domain_are_the_channels_own)
{
    pair_open(pair, DIRECT, NULL);
    const struct peal_domain_info info = domain_info_of(b, 1);

    CHECK(info.provider == test_provider() && info.port == 1 && *info.reason);
    CHECK(info.pd->context == info.context);
    CHECK(strcmp(info.device, ibv_get_device_name(info.context->device)) == 0);
    check_own_registration(a, info.pd);
}

NIC_TEST(domains, the_applications_protection_domain_is_used_and_left_open)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *context = ibv_open_device(devices[0]);
    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct link link;

    ibv_free_device_list(devices);
    pair_open(pair, DIRECT_ADAPTIVE, NULL);
    CHECK_REFUSED(peal_domain_open(b->runtime, PEAL_DOMAIN_OPTIONS(.pd = pd, .device = "mlx5_0")), EINVAL,
                  "both");
    CHECK_EQ(peal_domain_open(b->runtime, PEAL_DOMAIN_OPTIONS(.pd = pd)), 2);
    CHECK(domain_info_of(b, 2).pd == pd && domain_info_of(b, 2).context == context);
    link_open(&link, pair, 1, 2);
    check_own_registration(&link.near, pd);
    check_every_operation(&link.far, alloc_in(b, PEAL_DOMAIN_BIT(2)), end_alloc(a, 600, REMOTE_ALL));

    pair_close(pair);
    *pair = (struct pair){0};
    CHECK_EQ(nic_counters_of(NIC_ALL).live_contexts, 1);
    CHECK_EQ(ibv_dealloc_pd(pd), 0);
    CHECK_EQ(ibv_close_device(context), 0);
}

static void link_close(struct link *link)
{
    OK(peal_disconnect(link->near.runtime, link->near.channel, 0));
    EXPECT(&link->near, PEAL_CLOSED, 0);
    EXPECT(&link->far, PEAL_CLOSED, -ESHUTDOWN);
}

/* The NIC lets neither go while anything made in them is left. */
NIC_TEST(domains, closing_one_gives_the_application_its_protection_domain_back_empty)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *context = ibv_open_device(devices[0]);
    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct link links[3];

    ibv_free_device_list(devices);
    /* Each channel takes a CQ of its own. */
    pair_open(pair, RING, PAIR_OPTIONS(.config.cq_entries = 255));
    const uint64_t locked_bytes = nic_counters_of(NIC_ALL).locked_bytes;
    CHECK_EQ(peal_domain_open(b->runtime, PEAL_DOMAIN_OPTIONS(.pd = pd)), 2);
    CHECK(nic_counters_of(NIC_ALL).locked_bytes > locked_bytes);
    for (size_t i = 0; i < COUNT_OF(links); i++)
        pair_add_channel(pair, PAIR_OPTIONS(.listened = true, .b = {.domain = 2, .flags = PEAL_SHARED_POOL}),
                         &links[i].near, &links[i].far);
    for (size_t i = 0; i < COUNT_OF(links); i++)
        link_close(&links[i]);
    OK(peal_domain_close(b->runtime, 2, PATIENCE_NS));
    CHECK_EQ(ibv_dealloc_pd(pd), 0);
    CHECK_EQ(ibv_close_device(context), 0);
    CHECK_DELIVERS(a);
}

static void need_two_devices(void)
{
    struct nic_settings settings;

    CHECK(nic);
    nic->get_settings(&settings);
    if (settings.devices < 2)
        FAIL("this test needs a second device: run it under tests/lab/nic/run --devices=2");
}

TestSuite(devices, .init = need_two_devices);

NIC_TEST(devices, a_list_becomes_domains_in_its_order_and_a_region_serves_them_all)
{
    const struct variant variants[] = {DIRECT, RING};

    CHECK_EQ(setenv("PEAL_TEST_DEVICE", "mlx5_1, nic:mlx5_0", 1), 0);
    CONFIGURE(global_atomics, true);
    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        struct link links[4];

        pair_reopen(pair, variants[i], NULL);
        const struct memory local = end_alloc(a, 600, 0);
        const struct memory target = end_alloc(b, 600, REMOTE_ALL);

        CHECK(strcmp(domain_info_of(a, 1).device, "mlx5_1") == 0);
        CHECK(strcmp(domain_info_of(a, 2).device, "mlx5_0") == 0);
        for (uint32_t j = 0; j < COUNT_OF(links); j++)
            link_open(&links[j], pair, 1 + j / 2, 1 + j % 2);
        for (uint32_t j = 0; j < COUNT_OF(links); j++) {
            CHECK_EQ(qp_info_of(&links[j].near).device, 1 - j / 2);
            CHECK_EQ(qp_info_of(&links[j].far).device, 1 - j % 2);
            /* Long enough for a ring poller to sleep, so that either device has to wake it. */
            end_idle(a, PEAL_MILLISECOND);
            check_every_operation(&links[j].near, local, target);
        }
    }
}

NIC_TEST(devices, a_listed_one_that_is_closed_is_left_out_of_later_regions_even_if_its_number_returns)
{
    CHECK_EQ(setenv("PEAL_TEST_DEVICE", "mlx5_0,mlx5_1", 1), 0);
    pair_open(pair, DIRECT, NULL);
    const uint64_t contexts = nic_counters_of(NIC_ALL).live_contexts;

    OK(peal_domain_close(a->runtime, 2, 0));
    CHECK_EQ(nic_counters_of(NIC_ALL).live_contexts, contexts - 1);
    CHECK_EQ(peal_domain_open(a->runtime, NULL), 2);
    CHECK_EQ(end_region_info(a, end_alloc(a, 8, 0).region).domains, PEAL_DOMAIN_BIT(0) | PEAL_DOMAIN_BIT(1));
}

NIC_TEST(devices, a_feature_is_refused_in_the_name_of_the_one_that_lacks_it)
{
    struct peal_region region;

    CHECK_EQ(setenv("PEAL_TEST_DEVICE", "mlx5_0", 1), 0);
    pair_open(pair, DIRECT, NULL);
    CONFIGURE(odp, false);
    CHECK_EQ(peal_domain_open(a->runtime, PEAL_DOMAIN_OPTIONS(.device = "mlx5_1")), 2);
    CONFIGURE(odp, true);
    CHECK_EQ(mr_info_of(a, alloc_in(a, PEAL_DOMAIN_BIT(2)).region).device, 1);
    CHECK_EQ(mr_info_of(a, end_alloc(a, 8, PEAL_ON_DEMAND).region).device, 0);
    CHECK_REFUSED(peal_region_open(a->runtime,
                                   PEAL_REGION_OPTIONS(.flags = PEAL_ON_DEMAND,
                                                       .domains = PEAL_DOMAIN_BIT(1) | PEAL_DOMAIN_BIT(2),
                                                       .allocate = 8),
                                   &region),
                  EOPNOTSUPP, "mlx5_1 lacks on-demand paging");
}

/* Opens a region in b's domains 1 and 2, on mlx5_0, and 3, on mlx5_1. Each link leads to one of them. */
static struct memory open_across_devices(struct pair *pair, struct link links[3])
{
    CHECK_EQ(setenv("PEAL_TEST_DEVICE", "mlx5_0", 1), 0);
    pair_reopen(pair, DIRECT, NULL);
    CHECK_EQ(peal_domain_open(pair->b.runtime, NULL), 2);
    CHECK_EQ(peal_domain_open(pair->b.runtime, PEAL_DOMAIN_OPTIONS(.device = "mlx5_1")), 3);
    for (uint32_t i = 0; i < 3; i++)
        link_open(&links[i], pair, 1, i + 1);
    return alloc_in(&pair->b, PEAL_DOMAIN_BIT(1) | PEAL_DOMAIN_BIT(2) | PEAL_DOMAIN_BIT(3));
}

static size_t count_atomic_mrs(uint32_t device)
{
    uint32_t keys[64];
    size_t count = 0;

    for (size_t left = nic->list_mrs(keys, COUNT_OF(keys)); left > 0; left--) {
        struct nic_mr_info mr;
        OK(nic->describe_mr(keys[left - 1], &mr));
        count += mr.device == device && mr.access & IBV_ACCESS_REMOTE_ATOMIC;
    }
    return count;
}

NIC_TEST(devices, only_one_takes_a_regions_atomics)
{
    struct link links[3];
    const struct memory target = open_across_devices(pair, links);
    struct end *other = &links[2].near;
    const struct peal_remote remotes[] = {end_import(other, target),
                                          end_import_grant(other, whole(target), REMOTE_ALL).remote};

    for (size_t i = 0; i < COUNT_OF(remotes); i++) {
        CHECK_EQ(DONE(a, peal_fetch_add(a->queue, end_import(&links[i].near, target), 0, 1, 0, 0)).value, i);
        CHECK_REFUSED(peal_fetch_add(a->queue, remotes[i], 0, 1, 0, 0), EOPNOTSUPP, "IBV_ATOMIC_GLOB");
        DONE(a, peal_write_copy(a->queue, remotes[i], 8, "x", 1, 0, 0));
    }
    /* A peer of release 0.1 does not know, so the device must refuse too. */
    CHECK_EQ(count_atomic_mrs(1), 0);
    DONE(a, peal_fetch_add(a->queue, end_import(other, alloc_in(b, PEAL_DOMAIN_BIT(3))), 0, 1, 0, 0));
}

NIC_TEST(devices, all_take_a_regions_atomics_if_all_are_atomic_against_each_other)
{
    struct link links[3];

    CONFIGURE(global_atomics, true);
    const struct memory target = open_across_devices(pair, links);
    for (size_t i = 0; i < COUNT_OF(links); i++)
        CHECK_EQ(DONE(a, peal_fetch_add(a->queue, end_import(&links[i].near, target), 0, 1, 0, 0)).value, i);

    CONFIGURE(global_atomics, false);
    CHECK_EQ(peal_domain_open(b->runtime, PEAL_DOMAIN_OPTIONS(.device = "mlx5_1")), 4);
    alloc_in(b, PEAL_DOMAIN_BIT(1) | PEAL_DOMAIN_BIT(4));
    CHECK_EQ(count_atomic_mrs(1), 1);
}
