/* Scenes of one runtime: opening it and its parts, and asking about devices. */
#include "tests/faults/resources/scenes.h"

#include "tests/support/process/census.h"

#include <string.h>

static void set_nothing(void)
{
}

static int open_runtime(void)
{
    struct peal_config config = stage_config();

    config.ring_pollers = config.direct_pollers = 1;
    config.flags = test_provider() == PEAL_PROVIDER_SHM ? 0 : PEAL_TIMESTAMPS;
    return peal_open(&config, &stage.runtime);
}

/* A shortage must not pass for the lack of a NIC, or of one of its features. */
static int open_automatic(void)
{
    static struct peal_runtime_info usual;
    struct peal_runtime_info info = {.size = sizeof info};
    struct peal_config config = stage_config();

    config.provider = PEAL_PROVIDER_AUTO;

    const int result = peal_open(&config, &stage.runtime);
    if (result < 0)
        return result;
    OK(peal_runtime_info(stage.runtime, &info));
    if (!usual.size)
        usual = info;
    CHECK_EQ(info.provider, usual.provider);
    return 0;
}

static int open_domain(void)
{
    const int domain = peal_domain_open(stage.runtime, NULL);

    CHECK(domain < 0 || domain == 2);
    return domain < 0 ? domain : 0;
}

static void set_used_domain(void)
{
    struct peal_channel channel;

    stage_open();
    OK(peal_prepare(stage.runtime, PEAL_CHANNEL_OPTIONS(.domain = OK(peal_domain_open(stage.runtime, NULL))),
                    &channel));
    OK(peal_disconnect(stage.runtime, channel, 0));
    OK(peal_domain_close(stage.runtime, 2, PATIENCE_NS));
}

/* Closing takes nothing, so it succeeds whatever is short. */
static int reopen_domain(void)
{
    const int result = open_domain();

    if (result == 0)
        OK(peal_domain_close(stage.runtime, 2, PATIENCE_NS));
    return result;
}

static int open_queue(void)
{
    struct peal_queue *queue;
    const int result = peal_queue_open(stage.runtime, NULL, &queue);

    if (result == 0)
        OK(peal_queue_fd(queue));
    return result;
}

/* A queue gets rings only to pollers that have channels. */
static void set_busy_poller(void)
{
    struct peal_channel channel;

    stage_open();
    OK(peal_prepare(stage.runtime, NULL, &channel));
}

/* The control thread frees it, and has to keep trying. */
static int close_queue(void)
{
    const int64_t descriptors = census_descriptors();

    peal_queue_close(stage.queue);
    stage.queue = NULL;
    AWAIT(census_descriptors() < descriptors, test_sleep(PEAL_MILLISECOND));
    return 0;
}

static int expose(void)
{
    return peal_expose(stage.runtime, NULL);
}

static int load_configuration(void)
{
    struct peal_config config = PEAL_CONFIG_INIT;
    const int result = peal_config_load(&config, "tests/release/package/samples/peal.conf");

    CHECK(result < 0 || config.queue_depth != 0);
    return result;
}

static int query_devices(void)
{
    static struct peal_capabilities usual;
    struct peal_capabilities can = {.size = sizeof can};
    struct peal_device_info device = {.size = sizeof device};
    struct peal_gid_choice gid = {.size = sizeof gid};
    struct peal_port_attributes port = {.size = sizeof port};
    int result = peal_device_list(&device, 1);

    CHECK(result != 0);
    if (result < 0 || (result = peal_port_attributes(device.name, 1, &port)) < 0 ||
        (result = peal_gid_choose(device.name, 1, "127.0.0.1", &gid)) < 0 ||
        (result = peal_capabilities(device.name, test_provider(), &can)) < 0)
        return result;
    if (!usual.size)
        memcpy(&usual, &can, sizeof can);
    CHECK_EQ(memcmp(&usual, &can, sizeof can), 0);
    return 0;
}

const struct scene opening_scenes[] = {
    {"open", set_nothing, open_runtime, .on_shm = "pthread_create", .on_nic = "ibv_alloc_pd",
     .on_efa = "ibv_alloc_pd"},
    {"open with any provider", set_nothing, open_automatic, .on_nic = "ibv_get_device_list"},
    {"open a domain", stage_open, open_domain, .on_nic = "ibv_alloc_pd"},
    {"reopen and close a domain", set_used_domain, reopen_domain, .on_nic = "ibv_alloc_pd",
     .on_efa = "ibv_alloc_pd"},
    {"open a queue", stage_open, open_queue, .on_shm = "eventfd", .on_nic = "ibv_reg_mr_iova2"},
    {"open a queue with rings", set_busy_poller, open_queue, .on_shm = "malloc", .on_nic = "malloc"},
    {"close a queue", set_busy_poller, close_queue, .on_shm = "malloc", .on_nic = "malloc"},
    {"expose", stage_open, expose, .on_shm = "socket"},
    {"load a configuration", set_nothing, load_configuration, .on_shm = "malloc"},
    {"query devices", set_nothing, query_devices, .on_nic = "ibv_open_device",
     .on_efa = "efadv_query_device"},
    {0},
};
