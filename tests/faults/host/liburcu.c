/* The host uses liburcu too: the flavour that peal does, whose state they then share, and another. */
#include "tests/faults/host/traffic.h"

#include <urcu/urcu-bp.h>
#include <urcu/urcu-memb.h>

struct flavour {
    void (*enter)(void);
    void (*leave)(void);
    void (*synchronize)(void);
    void (*register_thread)(void);
    void (*unregister_thread)(void);
};

struct host {
    const struct flavour *flavour;
    _Atomic(atomic_bool *) published; /* true until it is freed */
    atomic_bool stop;
};

static void read_often(void *argument)
{
    struct host *host = argument;

    host->flavour->register_thread();
    while (!host->stop) {
        host->flavour->enter();
        const atomic_bool *is_live = host->published;
        test_sleep(PEAL_MILLISECOND / 4);
        CHECK(!is_live || *is_live);
        host->flavour->leave();
    }
    host->flavour->unregister_thread();
}

/* The host's grace periods end, and protect its readers, while peal's pollers read and its tables change. */
static void update_beside_traffic(const struct flavour *flavour)
{
    struct host host = {.flavour = flavour};
    atomic_bool versions[8];
    struct traffic traffic;
    struct worker reader;

    TRAFFIC_START(&traffic);
    worker_start(&reader, read_often, &host);
    for (size_t i = 0; i < COUNT_OF(versions); i++) {
        versions[i] = true;
        atomic_bool *old = atomic_exchange(&host.published, &versions[i]);
        flavour->synchronize();
        if (old)
            *old = false;
        visit(traffic.runtime, traffic.server.address);
    }
    traffic_stop(&traffic);
    /* peal has gone, and has taken nothing of the host's with it. */
    flavour->synchronize();
    host.stop = true;
    worker_join(&reader, NULL);
}

static void leave_registered(void)
{
}

Test(liburcu, the_host_updates_with_the_same_flavour)
{
    update_beside_traffic(&(struct flavour){urcu_bp_read_lock, urcu_bp_read_unlock, urcu_bp_synchronize_rcu,
                                            urcu_bp_register_thread, leave_registered});
}

Test(liburcu, the_host_updates_with_another_flavour)
{
    update_beside_traffic(&(struct flavour){urcu_memb_read_lock, urcu_memb_read_unlock,
                                            urcu_memb_synchronize_rcu, urcu_memb_register_thread,
                                            urcu_memb_unregister_thread});
}
