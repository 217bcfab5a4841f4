/* Every call whose header keeps it from handlers is refused in one, and does nothing. */
#include "tests/conformance/common.h"

#include <stdio.h>
#include <unistd.h>

/* What the calls are made on. */
struct objects {
    struct peal_runtime *runtime;
    struct peal_queue *queue;
    struct peal_channel channel;
    struct peal_region region;
    struct peal_listener *listener;
    struct peal_group *group;
};

struct trial {
    struct objects own;   /* of the handler's runtime */
    struct objects other; /* of another */
    atomic_bool is_done;
};

#define REFUSED(call)                                \
    do {                                             \
        peal_set_error(0, "nothing");                \
        CHECK_REFUSED((call), EDEADLK, "a handler"); \
    } while (0)
#define IGNORED(call) REFUSED(((call), -EDEADLK))

static const char *fresh_address(void)
{
    static char address[64];
    static unsigned count;

    snprintf(address, sizeof address, "shm://peal-test-%d-%u", getpid(), count++);
    return address;
}

static void try_calls_without_a_runtime(void)
{
    struct peal_config config = PEAL_CONFIG_INIT;
    struct peal_runtime *runtime;
    struct peal_gid gid;

    REFUSED(peal_open(&config, &runtime));
    REFUSED(peal_config_load(&config, "/dev/null"));
    REFUSED(peal_config_load_env(&config));
    REFUSED(peal_config_set(&config, "port", "1"));
    REFUSED(peal_device_list(NULL, 0));
    REFUSED(peal_device_find(NULL, NULL, 0));
    REFUSED(peal_device_attributes("any", NULL));
    REFUSED(peal_port_attributes("any", 1, NULL));
    REFUSED(peal_capabilities("any", PEAL_PROVIDER_AUTO, NULL));
    REFUSED(peal_gid("any", 1, 0, &gid));
    REFUSED(peal_gid_type("any", 1, 0));
    REFUSED(peal_gid_entry("any", 1, 0, NULL));
    REFUSED(peal_gid_table("any", 1, NULL, 0));
    REFUSED(peal_gid_choose("any", 1, NULL, NULL));
    REFUSED(peal_gpu_list(NULL, 0));
}

static void try_calls_on(const struct objects *on)
{
    static uint8_t bytes[PEAL_DESCRIPTOR_MAX];
    const struct peal_slice slice = peal_slice_of(on->region, 0, 8);
    struct peal_request request = {.size = sizeof request};
    struct peal_listener *listener;
    struct peal_channel channel;
    struct peal_region region;
    struct peal_remote remote;
    struct peal_grant grant = {0};
    struct peal_queue *queue;
    struct peal_group *group;
    void *address;

    REFUSED(peal_queue_open(on->runtime, NULL, &queue));
    REFUSED(peal_domain_open(on->runtime, NULL));
    REFUSED(peal_domain_close(on->runtime, 2, 0));
    REFUSED(peal_expose(on->runtime, "never"));
    REFUSED(peal_prepare(on->runtime, NULL, &channel));
    REFUSED(peal_handshake(on->runtime, on->channel, bytes, sizeof bytes));
    REFUSED(peal_handshake_verbs(on->runtime, on->channel, NULL));
    REFUSED(peal_connect(on->runtime, peal_listener_address(on->listener), NULL, &channel));
    REFUSED(peal_connect_async(on->runtime, peal_listener_address(on->listener), NULL, &channel));
    REFUSED(peal_listen(on->runtime, peal_listener_address(on->listener), NULL, &listener));
    REFUSED(peal_next_request(on->listener, &request, 1));
    REFUSED(peal_accept(on->listener, &request, NULL, &channel));
    REFUSED(peal_reject(on->listener, &request, NULL, 0));
    REFUSED(peal_alloc(on->runtime, 8, 0, &address, &region));
    REFUSED(peal_register(on->runtime, bytes, 8, 0, &region));
    REFUSED(peal_region_open(on->runtime, PEAL_REGION_OPTIONS(.flags = 0), &region));
    REFUSED(peal_prefetch(on->runtime, slice));
    REFUSED(peal_grant(on->runtime, slice, PEAL_REMOTE_READ, bytes, sizeof bytes, &grant));
    REFUSED(peal_window_alloc(on->runtime, on->channel, &(struct peal_window){0}, 1));
    REFUSED(peal_revoke(on->runtime, grant, 0));
    REFUSED(peal_move(on->runtime, on->channel, 1));
    REFUSED(peal_unmap(on->runtime, NULL));
    REFUSED(peal_deregister(on->runtime, on->region, 0));
    REFUSED(peal_import(on->runtime, on->channel, bytes, sizeof bytes, &remote));
    REFUSED(peal_import_verbs(on->runtime, on->channel, 0, 8, 1, &remote));
    REFUSED(peal_group_open(on->runtime, NULL, &group));
    REFUSED(peal_group_barrier(on->group, NULL, 0, 0));
    REFUSED(peal_group_allgather(on->group, NULL, NULL, 0, 0));
    REFUSED(peal_group_share(on->group, on->region, &remote, 0));
    REFUSED(peal_group_culprit(on->group));
    REFUSED(peal_group_status(on->group, 0));
    REFUSED(peal_shutdown(on->runtime, 0));
    IGNORED(peal_group_close(on->group));
    IGNORED(peal_listener_close(on->listener));
    IGNORED(peal_queue_close(on->queue));
    IGNORED(peal_close(on->runtime));
}

static void try_to_wait(struct peal_queue *queue, struct peal_channel channel)
{
    const int64_t ticket = OK(peal_receive(queue, channel, (struct peal_slice){0}, 0, 0));
    struct peal_completion completion;

    REFUSED(peal_wait(queue, ticket, NULL, PEAL_FOREVER));
    REFUSED(peal_wait_all(queue, &ticket, 1, NULL, PEAL_FOREVER));
    REFUSED(peal_reap(queue, &completion, 1, PEAL_FOREVER));
    REFUSED(peal_queue_fd(queue));
    REFUSED(peal_queue_arm(queue));
    IGNORED(peal_queue_close(queue));
    OK(peal_abandon(queue, ticket));
}

static void try_everything(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    struct trial *trial = context;

    if (event->kind != PEAL_MESSAGE)
        return;
    try_calls_without_a_runtime();
    try_calls_on(&trial->own);
    try_calls_on(&trial->other);
    try_to_wait(local, trial->own.channel);
    try_to_wait(trial->own.queue, trial->own.channel);
    try_to_wait(trial->other.queue, trial->other.channel);
    trial->is_done = true;
}

static int gather_alone(const void *mine, void *all, size_t length, int64_t timeout_ns, void *context)
{
    (void)timeout_ns;
    (void)context;
    memcpy(all, mine, length);
    return 0;
}

static struct objects objects_of(struct end *end)
{
    struct objects objects = {end->runtime, with_new_queue(end).queue, end->channel,
                              .region = end_alloc(end, 8, 0).region};

    OK(peal_listen(end->runtime, fresh_address(), NULL, &objects.listener));
    OK(peal_group_open(end->runtime,
                       PEAL_GROUP_OPTIONS(.ranks = 1, .allgather = gather_alone, .address = fresh_address()),
                       &objects.group));
    return objects;
}

static void check_intact(struct end *end, const struct objects *objects)
{
    OK(peal_listener_status(objects->listener));
    OK(peal_group_barrier(objects->group, NULL, 0, PATIENCE_NS));
    OK(peal_reap(objects->queue, NULL, 0, 0));
    end_deregister(end, objects->region);
}

PAIR_TEST(slow_calls, each_is_refused_in_a_handler, .no_events = true)
{
    static struct trial trial;
    struct end near, far;

    trial = (struct trial){.own = objects_of(b), .other = objects_of(a)};
    pair_add_channel(pair, PAIR_OPTIONS(.b = {.handler = try_everything, .context = &trial}), &near, &far);
    DONE(&near, send_number(&near, 0, 0));
    AWAIT(trial.is_done, end_step(&near));
    check_intact(b, &trial.own);
    check_intact(a, &trial.other);
}
