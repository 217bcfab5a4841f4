/* Makes and ends the shm provider's engines and pairs, and tells peers when the poller sleeps. */
#include "verbs/shm/shm.h"

#include <stdlib.h>

#include "ring/lines.h"
#include "verbs/error.h"
#include "verbs/pages.h"

static size_t source_bytes(uint32_t slot_count)
{
    return sizeof(struct shm_source) + slot_count * sizeof(void *);
}

static int source_open(const struct source_setup *setup, struct completion_source **opened)
{
    struct shm_source *source =
        pages_reserve(source_bytes(setup->max_channels + 1), "a poller's shm channels");

    if (!source)
        return -ENOMEM;
    source->source.provider = &shm_provider;
    source->source.domain = setup->domain;
    source->source.capacity = UINT32_MAX; /* events are made as they are asked for, so none can overrun */
    source->source.drain_polls = 1;
    list_init(&source->links);
    list_init(&source->answering);
    source->epoll_fd = setup->epoll_fd;
    source->holds = setup->holds;
    source->wide_locks = setup->wide_locks;
    source->slot_count = setup->max_channels + 1;
    *opened = &source->source;
    return 0;
}

static void source_close(struct completion_source *base)
{
    pages_free(shm_source_of(base), source_bytes(shm_source_of(base)->slot_count));
}

static _Atomic(struct shm_qp *) *entry_of(const struct qp *qp)
{
    return &shm_source_of(qp->source)->qps[qp->address & SHM_ADDRESS_MASK];
}

static int qp_open(struct qp *qp, const struct qp_setup *setup)
{
    struct shm_qp *shm = lines_alloc(sizeof *shm);

    if (!shm)
        return refuse(ENOMEM, "no memory for a channel's state");
    *shm = (struct shm_qp){
        .qp = qp,
        .address = qp->address,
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
    qp->state = shm;
    return 0;
}

/* PAIR: the channel is built before a record can find it. Pairs with shm_pair_named(). */
static void qp_publish(struct qp *qp)
{
    store_release(entry_of(qp), qp->state);
}

void shm_qp_bind(struct qp *qp, struct shm_link *link, uint32_t peer_address, bool peer_has_pool)
{
    struct shm_qp *shm = qp->state;

    shm->peer_address = peer_address;
    shm->peer_has_pool = peer_has_pool;
    /* BOUND: the poller may owe this peer an answer already. Pairs with pay_debts() and shm_stop(). */
    store_release(&shm->link, link);
}

static void forget(struct qp *qp)
{
    const struct shm_qp *shm = qp->state;
    /* The order to finish comes after any handshake. */
    struct shm_link *link = load_relaxed(&shm->link);

    /* Its handshake overtook its end. The peer's HELLO would be answered, but only in some later pass. */
    if (shm->stopped_unknown && link)
        shm_say_farewell(shm_source_of(qp->source), link,
                         (struct farewell){shm->peer_address, COUNTER_ORIGIN, CLOSE_ORDERLY});
    store_relaxed(entry_of(qp), NULL);
}

static void arm(struct completion_source *base)
{
    list_for_each (node, &shm_source_of(base)->links)
        sleep_flag_raise(&container_of(node, struct shm_link, node)->in_area->reader_asleep);
}

static void disarm(struct completion_source *base)
{
    list_for_each (node, &shm_source_of(base)->links)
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
    .source_open = source_open,
    .source_close = source_close,
    .qp_open = qp_open,
    .qp_publish = qp_publish,
};
