/* Every public call runs on a fibre's stack of 16 KiB. stacks.sh checks that none is left out here. */
#include "tests/support/concurrent.h"
#include "tests/support/device.h"
#include "tests/support/process/fibre.h"
#include "tests/support/secret.h"
#include "tests/support/suite.h"

#include <peal/config.h>
#include <peal/device.h>
#include <peal/expose.h>
#include <peal/group.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define SIZED(type) (&(struct type){.size = sizeof(struct type)})

/* What is large is static, so that the stack is the library's. */
static struct pair pair;
static struct end *const a = &pair.a, *const b = &pair.b;
static uint8_t bytes[8192];
static struct peal_completion completion;

/* Runs the calls on a new pair in each variant, since a direct poller works on its caller's stack. */
static void with_pairs(void (*calls)(void), const struct pair_options *options)
{
    for (each_variant(variant)) {
        pair_open(&pair, *variant, options);
        on_a_fibre(calls);
        pair_close(&pair);
    }
}

static void configure(void)
{
    static struct peal_config config = {.size = sizeof config};
    static struct peal_config_entry entry = {.size = sizeof entry};
    static char path[32];
    const int fd = memfd_create("peal.ini", MFD_CLOEXEC);

    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    CHECK(write(fd, "receive_size = 8K\n", 18) > 0);
    OK(peal_config_load(&config, path));
    CHECK(write(fd, "recieve_depth = 8\n", 18) > 0);
    CHECK_REFUSED(peal_config_load(&config, path), EINVAL, "receive_depth");
    close(fd);
    OK(peal_config_load_env(&config));
    OK(peal_config_set(&config, "cpus", "0"));
    CHECK_REFUSED(peal_config_set(&config, "recieve_size", "8K"), EINVAL, "receive_size");
    OK(peal_config_print(&config, (char *)bytes, sizeof bytes));
    OK(peal_config_entry(&config, 0, &entry));
    CHECK_REFUSED(peal_set_error(-EIO, peal_status_text(-EIO)), EIO, "device");
    CHECK(peal_error() && peal_provider_name(PEAL_PROVIDER_SHM));
}

Test(stacks, configuring)
{
    on_a_fibre(configure);
}

static void query_devices(void)
{
    static struct peal_device_info device = {.size = sizeof device};
    static struct peal_device_attributes attributes = {.size = sizeof attributes};
    static struct peal_port_attributes port = {.size = sizeof port};
    static struct peal_gid_entry entry = {.size = sizeof entry};
    static struct peal_gid_choice gid_choice = {.size = sizeof gid_choice};
    static struct peal_capabilities capabilities = {.size = sizeof capabilities};
    static struct peal_device_choice choice = {.size = sizeof choice};
    static struct peal_gpu_info gpu = {.size = sizeof gpu};
    struct peal_gid gid;

    OK(peal_gpu_list(&gpu, 1));
    if (OK(peal_device_list(&device, 1)) == 0 || !test_on_nic())
        return;
    OK(peal_device_attributes(device.name, &attributes));
    OK(peal_port_attributes(device.name, 1, &port));
    OK(peal_gid(device.name, 1, 0, &gid));
    OK(peal_gid_type(device.name, 1, 0));
    OK(peal_gid_entry(device.name, 1, 0, &entry));
    OK(peal_gid_table(device.name, 1, &entry, 1));
    OK(peal_gid_choose(device.name, 1, NULL, &gid_choice));
    OK(peal_capabilities(device.name, test_provider(), &capabilities));
    OK(peal_device_find(SIZED(peal_device_query), &choice, 1));
}

Test(stacks, querying_devices)
{
    on_a_fibre(query_devices);
}

static int note_call(struct peal_queue *local, void *has_run)
{
    (void)local;
    *(atomic_bool *)has_run = true;
    return 0;
}

static void run_a_task(void)
{
    static atomic_bool has_run;
    struct peal_task task;

    has_run = false;
    OK(peal_task_start(a->runtime,
                       PEAL_TASK_OPTIONS(.function = note_call, .context = &has_run, .period_ns = GLANCE_NS),
                       &task));
    AWAIT(has_run, end_step(a));
    OK(peal_task_stop(a->runtime, task, PATIENCE_NS));
}

static void follow_a_feed(void)
{
    static char address[32];
    struct peal_channel subscription;
    struct peal_feed *feed;

    snprintf(address, sizeof address, "shm://stacks-%d", getpid());
    CHECK_REFUSED(
        peal_subscribe(b->runtime, address, PEAL_SUBSCRIPTION_OPTIONS(.queue = b->queue), &subscription),
        ECONNREFUSED, "nobody");
    OK(peal_feed_open(a->runtime, address, PEAL_FEED_OPTIONS(.admit_users = "root"), &feed));
    OK(peal_subscribe(b->runtime, address, PEAL_SUBSCRIPTION_OPTIONS(.queue = b->queue), &subscription));
    CHECK_EQ(peal_feed_subscribers(feed), 1);
    OK(peal_feed_claim(feed, 1, &(void *){NULL}));
    CHECK_EQ(peal_feed_commit(feed, 2), -EMSGSIZE);
    OK(peal_publish(feed, "x", 1));
    OK(peal_skip(b->queue, subscription));
    EXPECT(b, PEAL_MESSAGE, 0);
    OK(peal_unsubscribe(b->runtime, subscription));
    peal_feed_close(feed);
}

Test(stacks, following_a_feed)
{
    with_pairs(follow_a_feed, NULL);
    with_pairs(follow_a_feed, PAIR_OPTIONS(.config.secret_file = secret_file_with(SECRET)));
}

Test(stacks, running_a_task)
{
    with_pairs(run_a_task, NULL);
}

static struct peal_config runtime_config;

static void open_and_close(void)
{
    static struct peal_runtime_info runtime_info = {.size = sizeof runtime_info};
    static struct peal_poller_info poller_info = {.size = sizeof poller_info};
    static struct peal_domain_info domain_info = {.size = sizeof domain_info};
    struct peal_runtime *runtime;
    struct peal_queue *queue;
    uint64_t now_ns;

    OK(peal_open(&runtime_config, &runtime));
    OK(peal_queue_open(runtime, NULL, &queue));
    OK(peal_queue_fd(queue));
    OK(peal_queue_arm(queue));
    OK(peal_runtime_info(runtime, &runtime_info));
    OK(peal_poller_info(runtime, 1, &poller_info));
    OK(peal_expose(runtime, NULL));
    if (test_on_nic()) {
        const uint32_t domain = OK(peal_domain_open(runtime, NULL));
        OK(peal_domain_info(runtime, domain, &domain_info));
        OK(peal_domain_regions(runtime, domain, NULL, 0));
        CHECK_EQ(peal_domain_clock(runtime, domain, &now_ns), -EOPNOTSUPP);
        OK(peal_domain_close(runtime, domain, PATIENCE_NS));
    }
    peal_queue_close(queue);
    peal_close(runtime);
    OK(peal_open(&runtime_config, &runtime));
    OK(peal_shutdown(runtime, PATIENCE_NS));
}

Test(stacks, opening_and_closing)
{
    runtime_config = test_config((struct peal_config){0});
    on_a_fibre(open_and_close);
}

static void shake_hands(void)
{
    static struct peal_channel_info info = {.size = sizeof info};
    static struct peal_verbs_endpoint plain = {.size = sizeof plain};
    static const struct peal_channel_options options = {.size = sizeof options};
    struct peal_channel channel;
    struct peal_remote remote;

    for (struct end *end = a; end; end = end == a ? b : NULL) {
        const size_t length = OK(peal_endpoint(end->peer->runtime, end->peer->channel, bytes, sizeof bytes));
        CHECK_EQ(peal_handshake(end->runtime, end->channel, bytes, length - 1), -EBADMSG);
        OK(peal_handshake(end->runtime, end->channel, bytes, length));
    }
    OK(peal_channel_info(a->runtime, a->channel, &info));
    OK(peal_disconnect(a->runtime, a->channel, 0));

    OK(peal_prepare(a->runtime, &options, &channel));
    OK(peal_abandon(a->queue, OK(peal_claim(a->queue, channel, 1 << 17, &(void *){NULL}))));
    CHECK_EQ(peal_endpoint_verbs(a->runtime, channel, &plain) < 0, !test_has_own_qp());
    CHECK_EQ(peal_handshake_verbs(a->runtime, channel, &plain) < 0, !test_has_own_qp());
    CHECK_EQ(peal_import_verbs(a->runtime, channel, 4096, 8, 1, &remote) < 0, !test_has_own_qp());
}

Test(stacks, shaking_hands)
{
    with_pairs(shake_hands, PAIR_OPTIONS(.prepared = true));
}

static void move_channel(void)
{
    const int result = peal_move(a->runtime, a->channel, 2);

    CHECK_EQ(result, test_provider() == PEAL_PROVIDER_SHM ? 0 : -EOPNOTSUPP);
}

Test(stacks, moving)
{
    pair_open(&pair, (struct variant){.direct = true, .one_runtime = true}, NULL);
    on_a_fibre(move_channel);
    pair_close(&pair);
}

static void connect_and_accept(void)
{
    static struct peal_channel_options dialing, listening;
    static struct peal_request request = {.size = sizeof request};
    struct peal_listener *listener;
    struct peal_channel channel;

    dialing = (struct peal_channel_options){.size = sizeof dialing, .queue = a->queue};
    listening = (struct peal_channel_options){.size = sizeof listening, .queue = b->queue};
    OK(peal_listen(b->runtime, test_address(), NULL, &listener));
    OK(peal_listener_fd(listener));
    OK(peal_listener_status(listener));
    OK(peal_connect_async(a->runtime, peal_listener_address(listener), &dialing, &channel));
    AWAIT(peal_next_request(listener, &request, 0) == 0, end_step(a));
    OK(peal_reject(listener, &request, "no", 2));
    OK(peal_connect_async(a->runtime, peal_listener_address(listener), &dialing, &channel));
    AWAIT(peal_next_request(listener, &request, 0) == 0, end_step(a));
    OK(peal_accept(listener, &request, &listening, &channel));
    OK(peal_private_data(b->runtime, channel, bytes, sizeof bytes));
    peal_listener_close(listener);

    listening.queue = a->queue;
    OK(peal_listen(a->runtime, test_address(), &listening, &listener));
    OK(peal_connect(a->runtime, peal_listener_address(listener), &dialing, &channel));
    peal_listener_close(listener);
}

Test(stacks, connecting)
{
    with_pairs(connect_and_accept, NULL);
}

static void manage_memory(void)
{
    static struct peal_region_info region_info = {.size = sizeof region_info};
    static struct peal_remote_info remote_info = {.size = sizeof remote_info};
    static uint8_t own[2 << 20];
    struct peal_region region;
    struct peal_remote remote;
    struct peal_grant grant;
    void *address;

    CHECK_EQ(peal_alloc(b->runtime, (size_t)1 << 56, 0, &address, &region), -ENOMEM);
    OK(peal_register(b->runtime, own, sizeof own, 0, &region));
    OK(peal_region_open(b->runtime, PEAL_REGION_OPTIONS(.allocate = 8), &region));
    CHECK_EQ(peal_prefetch(b->runtime, peal_slice_of(region, 0, 8)), -EINVAL);
    CHECK_EQ(peal_grant(b->runtime, peal_slice_of(region, 0, 8), PEAL_REMOTE_READ, bytes, 1, &grant),
             -ENOSPC);
    OK(peal_grant(b->runtime, peal_slice_of(region, 0, 8), PEAL_REMOTE_READ, bytes, sizeof bytes, &grant));
    OK(peal_revoke(b->runtime, grant, PATIENCE_NS));
    OK(peal_deregister(b->runtime, region, PATIENCE_NS));

    OK(peal_alloc(b->runtime, sizeof own, REMOTE_ALL | PEAL_SHARED, &address, &region));
    OK(peal_region_info(b->runtime, region, &region_info));
    const size_t length = OK(peal_export(b->runtime, region, bytes, sizeof bytes));
    CHECK_EQ(peal_import(a->runtime, a->channel, bytes, length - 1, &remote), -EBADMSG);
    OK(peal_import(a->runtime, a->channel, bytes, length, &remote));
    OK(peal_remote_info(a->runtime, remote, &remote_info));
    if (peal_map(a->runtime, remote, PEAL_REMOTE_READ, &address, &(size_t){0}) != -EOPNOTSUPP)
        OK(peal_unmap(a->runtime, address));
    OK(peal_unimport(a->runtime, remote));

    const int file = memfd_create("file", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    CHECK_EQ(ftruncate(file, 8), 0);
    OK(peal_region_open(b->runtime, PEAL_REGION_OPTIONS(.flags = REMOTE_ALL | PEAL_SHARED, .file_fd = file),
                        &region));
    close(file);
}

Test(stacks, managing_memory)
{
    with_pairs(manage_memory, NULL);
}

Test(stacks, proving_a_secret)
{
    static char path[32];
    const int fd = memfd_create("secret", MFD_CLOEXEC);

    CHECK(fchmod(fd, 0600) == 0 && write(fd, "0123456789abcdef0123456789abcdef", 32) == 32);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    runtime_config = test_config((struct peal_config){.secret_file = path});
    on_a_fibre(open_and_close);
    with_pairs(shake_hands, PAIR_OPTIONS(.config.secret_file = path, .prepared = true));
    with_pairs(connect_and_accept, PAIR_OPTIONS(.config.secret_file = path));
    with_pairs(manage_memory, PAIR_OPTIONS(.config.secret_file = path));
    close(fd);
}

static void use_keys(struct memory target)
{
    const struct peal_slice local = whole(end_alloc(a, 8, PEAL_WINDOWS));
    struct peal_window window;
    struct peal_token token;

    OK(peal_export_token(b->runtime, b->channel, whole(target), &token));
    OK(peal_write(a->queue, peal_remote_of(a->channel, token.key), token.address, local, 0, PEAL_QUIET));
    if (!test_has_windows())
        return;
    OK(peal_window_alloc(a->runtime, a->channel, &window, 1));
    OK(peal_window_open(a->queue, &window, local, PEAL_REMOTE_READ, 0, PEAL_QUIET));
    OK(peal_window_close(a->queue, &window, 0, PEAL_QUIET));
}

static void operate(void)
{
    static const struct peal_masked ones = {.operand = {1, 1, 1, 1}};
    static struct peal_op send;
    const struct peal_slice local = whole(end_alloc(a, 32, 0));
    const struct memory target = end_alloc(b, 32, REMOTE_ALL);
    const bool lacks_masked = test_provider() == PEAL_PROVIDER_VERBS;
    struct peal_remote remote;
    int64_t ticket;

    send = (struct peal_op){PEAL_SEND, PEAL_QUIET, .channel = a->channel, .data = "x", .length = 1};
    OK(peal_import(a->runtime, a->channel, bytes,
                   OK(peal_export(b->runtime, target.region, bytes, sizeof bytes)), &remote));
    OK(peal_warm(a->queue, a->channel, 8));
    OK(peal_commit(a->queue, peal_claim(a->queue, a->channel, 300, &(void *){NULL}), 300, 0, PEAL_WARM));
    OK(peal_commit_to(a->queue, peal_claim(a->queue, a->channel, 8, &(void *){NULL}), NULL, 8, 0, PEAL_WARM));
    OK(peal_channel_flow(a->runtime, a->channel, &(struct peal_flow){0}));
    use_keys(target);
    CHECK_EQ(peal_receive(a->queue, a->channel, local, 0, 0), -EINVAL);
    OK(peal_abandon(a->queue, OK(peal_send_copy(a->queue, a->channel, "x", 1, 0, 0))));
    OK(peal_send(a->queue, a->channel, local, 0, PEAL_QUIET));
    OK(peal_submit(a->queue, &send, 1, NULL));
    OK(peal_submit_each(a->queue, &send, 1, &ticket));
    OK(peal_multicast(a->queue, &send, &a->channel, 1, &ticket));
    OK(peal_write_copy(a->queue, remote, 0, "x", 1, 0, PEAL_QUIET));
    OK(peal_write(a->queue, remote, 0, local, 0, PEAL_QUIET));
    OK(peal_read(a->queue, remote, 0, local, 0, PEAL_QUIET));
    OK(peal_fetch_add(a->queue, remote, 0, 1, 0, PEAL_QUIET));
    CHECK_EQ(peal_masked_fetch_add(a->queue, remote, 0, &ones, 32, 0, PEAL_QUIET) < 0, lacks_masked);
    CHECK_EQ(peal_masked_compare_swap(a->queue, remote, 0, &ones, 32, 0, PEAL_QUIET) < 0, lacks_masked);
    ticket = OK(peal_compare_swap(a->queue, remote, 0, 0, 1, 0, 0));
    peal_flush(a->queue);
    OK(peal_wait_all(a->queue, &ticket, 1, &completion, PATIENCE_NS));
    CHECK_EQ(peal_wait(a->queue, ticket, NULL, 0), -ENOENT);
    CHECK_EQ(peal_reap(b->queue, &completion, 1, PATIENCE_NS), 1);
    CHECK_EQ(peal_keep(b->queue, &completion), -EINVAL);
    CHECK(peal_postpone(b->queue, &completion) < 0);
    OK(peal_release(b->queue, &completion));
}

/* In one runtime, a call that waits steps both ends. */
Test(stacks, operating)
{
    for (int direct = 0; direct < 2; direct++) {
        pair_open(&pair, (struct variant){.direct = direct, .one_runtime = true}, NULL);
        on_a_fibre(operate);
        pair_close(&pair);
    }
}

static pthread_barrier_t both_ranks;
static _Thread_local uint32_t own_rank;

static int allgather(const void *mine, void *all, size_t length, int64_t timeout_ns, void *context)
{
    (void)context, (void)timeout_ns;
    CHECK(2 * length <= sizeof bytes);
    memcpy(bytes + own_rank * length, mine, length);
    pthread_barrier_wait(&both_ranks);
    memcpy(all, bytes, 2 * length);
    pthread_barrier_wait(&both_ranks);
    return 0;
}

static void take_part(void)
{
    static struct peal_group_options options[2];
    static char addresses[2][96];
    struct end *end = own_rank ? b : a;
    const struct memory shared = end_alloc(end, 8, REMOTE_ALL | PEAL_SHARED);
    struct peal_remote remotes[2];
    struct peal_group *group;
    uint32_t ranks[2];

    snprintf(addresses[own_rank], sizeof addresses[0],
             test_provider() == PEAL_PROVIDER_SHM ? "shm://peal-stacks-%d-%u" : test_address(), (int)getpid(),
             own_rank);
    options[own_rank] = (struct peal_group_options){
        sizeof options[0],        own_rank, 2, .allgather = allgather, .address = addresses[own_rank],
        .timeout_ns = PATIENCE_NS};
    OK(peal_group_open(end->runtime, &options[own_rank], &group));
    CHECK(peal_group_rank(group) == own_rank && peal_group_ranks(group) == 2);
    CHECK(peal_group_channel(group, !own_rank).id != 0);
    OK(peal_group_allgather(group, &own_rank, ranks, sizeof own_rank, PATIENCE_NS));
    OK(peal_group_share(group, shared.region, remotes, PATIENCE_NS));
    OK(peal_group_status(group, !own_rank));
    CHECK(peal_group_culprit(group) < 0);
    OK(peal_group_barrier(group, NULL, 0, PATIENCE_NS));
    peal_group_close(group);
}

static void be_rank_1(void *argument)
{
    (void)argument;
    own_rank = 1;
    on_a_fibre(take_part);
}

Test(stacks, working_in_a_group)
{
    struct worker other;

    CHECK_EQ(pthread_barrier_init(&both_ranks, NULL, 2), 0);
    pair_open(&pair, (struct variant){0}, NULL);
    worker_start(&other, be_rank_1, NULL);
    on_a_fibre(take_part);
    worker_join(&other, NULL);
    pair_close(&pair);
}
