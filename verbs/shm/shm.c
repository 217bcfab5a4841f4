/* Makes and ends the shm provider's engines and pairs, and tells peers when the poller sleeps. */
#include "verbs/shm/shm.h"

#include <stdlib.h>

#include "ring/lines.h"
#include "verbs/error.h"
#include "verbs/pages.h"

static size_t engine_bytes(uint32_t slot_count)
{
    return sizeof(struct shm_engine) + slot_count * sizeof(void *);
}

static int engine_open(const struct engine_setup *setup, struct engine **opened)
{
    struct shm_engine *engine =
        pages_reserve(engine_bytes(setup->max_channels + 1), "a poller's shm channels");

    if (!engine)
        return -ENOMEM;
    engine->engine.provider = &shm_provider;
    engine->engine.domain = setup->domain;
    engine->engine.capacity = UINT32_MAX; /* events are made as they are asked for, so none can overrun */
    engine->engine.drain_polls = 1;
    list_init(&engine->links);
    list_init(&engine->answering);
    engine->epoll_fd = setup->epoll_fd;
    engine->holds = setup->holds;
    engine->wide_locks = setup->wide_locks;
    engine->slot_count = setup->max_channels + 1;
    *opened = &engine->engine;
    return 0;
}

static void engine_close(struct engine *base)
{
    pages_free(shm_engine_of(base), engine_bytes(shm_engine_of(base)->slot_count));
}

static _Atomic(struct shm_pair *) *entry_of(const struct pair *pair)
{
    return &shm_engine_of(pair->engine)->pairs[pair->address & SHM_ADDRESS_MASK];
}

static int pair_open(struct pair *pair, const struct pair_setup *setup)
{
    struct shm_pair *shm = lines_alloc(sizeof *shm);

    if (!shm)
        return refuse(ENOMEM, "no memory for a channel's state");
    *shm = (struct shm_pair){
        .pair = pair,
        .address = pair->address,
        .settled = COUNTER_ORIGIN,
        .acks_wanted = COUNTER_ORIGIN,
        .acks_used = COUNTER_ORIGIN,
        .acks_received = COUNTER_ORIGIN,
        .has_pool = setup->has_pool,
        .access = setup->access,
        .next_receive = COUNTER_ORIGIN,
        .acks_owed = COUNTER_ORIGIN,
        .acks_sent = COUNTER_ORIGIN,
    };
    list_init(&shm->answering);
    pair->state = shm;
    return 0;
}

/* PAIR: the channel is built before a record can find it. Pairs with shm_pair_named(). */
static void pair_publish(struct pair *pair)
{
    store_release(entry_of(pair), pair->state);
}

void shm_pair_bind(struct pair *pair, struct shm_link *link, uint32_t peer_address, bool peer_has_pool)
{
    struct shm_pair *shm = pair->state;

    shm->peer_address = peer_address;
    shm->peer_has_pool = peer_has_pool;
    /* BOUND: the poller may owe this peer an answer already. Pairs with pay_debts() and shm_stop(). */
    store_release(&shm->link, link);
}

static void forget(struct pair *pair)
{
    const struct shm_pair *shm = pair->state;
    /* The order to finish comes after any handshake. */
    struct shm_link *link = load_relaxed(&shm->link);

    /* Its handshake overtook its end. The peer's HELLO would be answered, but only in some later pass. */
    if (shm->stopped_unknown && link)
        shm_say_farewell(shm_engine_of(pair->engine), link,
                         (struct farewell){shm->peer_address, COUNTER_ORIGIN, CLOSE_ORDERLY});
    store_relaxed(entry_of(pair), NULL);
}

static void arm(struct engine *base)
{
    list_for_each (node, &shm_engine_of(base)->links)
        sleep_flag_raise(&container_of(node, struct shm_link, node)->in_area->reader_asleep);
}

static void disarm(struct engine *base)
{
    list_for_each (node, &shm_engine_of(base)->links)
        sleep_flag_lower(&container_of(node, struct shm_link, node)->in_area->reader_asleep);
}

const struct provider shm_provider = {
    .kind = PEAL_PROVIDER_SHM,
    .post_sends = shm_post_sends,
    .poll = shm_poll,
    .arm = arm,
    .disarm = disarm,
    .start = shm_start,
    .stop = shm_stop,
    .forget = forget,
    .engine_open = engine_open,
    .engine_close = engine_close,
    .pair_open = pair_open,
    .pair_publish = pair_publish,
};
