/* Makes and ends the shm provider's sources and QPs, and tells peers when the poller sleeps. */
#include "verbs/shm/shm.h"

#include <stdlib.h>

#include "ring/base/lines.h"
#include "verbs/base/error.h"
#include "verbs/memory/pages.h"

enum {
    /* The first may stop after one batch. */
    DRAIN_POLLS = SHM_RING_BYTES / SHM_BYTES_PER_POLL + 1,
};

static size_t source_bytes(uint32_t slot_count)
{
    return sizeof(struct shm_source) + slot_count * (sizeof(void *) + sizeof(uint32_t));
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
    source->source.drain_polls = DRAIN_POLLS;
    source->epoll_fd = setup->epoll_fd;
    source->holds = setup->holds;
    source->slot_count = setup->max_channels + 1;
    source->closed_in_order = (uint32_t *)(void *)&source->qps[source->slot_count];
    *opened = &source->source;
    return 0;
}

static void source_close(struct completion_source *base)
{
    pages_free(shm_source_of(base), source_bytes(shm_source_of(base)->slot_count));
}

static _Atomic(struct shm_qp *) *entry_of(const struct connection *connection)
{
    return &shm_source_of(connection->source)->qps[connection->address & SHM_ADDRESS_MASK];
}

static int connection_open(struct connection *connection, const struct connection_setup *setup)
{
    const uint32_t depth = power_of_two_from(setup->send_depth);
    struct shm_qp *shm = lines_alloc(sizeof *shm + depth * sizeof shm->awaited[0]);

    if (!shm)
        return refuse(ENOMEM, "no memory for a channel's state");
    *shm = (struct shm_qp){
        .connection = connection,
        .address = connection->address,
        .acks_wanted = COUNTER_ORIGIN,
        .acks_received = COUNTER_ORIGIN,
        .receive_size = MIN(setup->receive_size, SHM_SHORT_BYTES),
        .access = setup->access,
        .acks_owed = COUNTER_ORIGIN,
        .acks_sent = COUNTER_ORIGIN,
        .awaited_mask = depth - 1,
    };
    list_init(&shm->turn);
    connection->state = shm;
    return 0;
}

/* QP: the channel is built before a record can find it. Pairs with shm_qp_in_slot(). */
static void connection_publish(struct connection *connection)
{
    store_release(entry_of(connection), connection->state);
}

static _Atomic uint64_t *position_word(const struct connection *connection, const struct shm_link *link)
{
    return shm_area_position(link->out_area, link->out_position_lines,
                             connection->address & SHM_ADDRESS_MASK);
}

static uint64_t position(const struct connection *connection)
{
    const struct shm_link *link = atomic_load(&((const struct shm_qp *)connection->state)->link);

    return link ? position_in(load_relaxed(position_word(connection, link)), connection->address) : 0;
}

void shm_qp_bind(struct connection *connection, struct shm_link *link, uint32_t peer_address,
                 bool peer_has_pool)
{
    struct shm_qp *shm = connection->state;

    shm->peer_address = peer_address;
    shm->peer_has_pool = peer_has_pool;
    if (link)
        store_relaxed(position_word(connection, link), 0);
    /* BOUND: the channel may stop at any moment, and then tells its peer. Pairs with stop(). */
    store_release(&shm->link, link);
}

/* Only a channel that has started keeps its link mapped, and the hello shows that the peer's half is there.
 */
void shm_share_position(const struct shm_qp *shm)
{
    const struct shm_link *link = shm->has_started ? load_relaxed(&shm->link) : NULL;

    if (!link || shm->ended || shm->caller_link == 0 || shm->caller_link != link->number ||
        load_relaxed(&shm->connection->handed->shared_word))
        return;

    _Atomic uint64_t *word =
        shm_area_position(link->in_area, link->in_position_lines, shm->peer_address & SHM_ADDRESS_MASK);
    if (word)
        handed_share(shm->connection->handed, word, shm->peer_address);
}

static void start(struct connection *connection)
{
    struct shm_qp *shm = connection->state;
    struct shm_link *link = load_relaxed(&shm->link);

    shm->has_started = true;
    shm_share_position(shm);
    shm->messages_out = shm->peer_has_pool ? link : NULL;
    shm->messages_in = shm->receive_size > 0 && connection->receives.placed_bytes == 0 ? link : NULL;
    /* Ahead of its first requests, if there is room. */
    shm->owes_hello = true;
    if (shm_send_hello(shm, link))
        shm_link_publish(link);
    if (shm_owes_answers(shm))
        shm_await_turn(shm);
}

static struct shm_link *link_numbered(const struct shm_source *source, uint64_t number)
{
    struct shm_link *link = source->likeliest;

    for (uint32_t left = source->link_count; left > 0; left--, link = shm_link_after(link))
        if (link->number == number)
            return link;
    return NULL;
}

static void stop(struct connection *connection, int cause)
{
    struct shm_qp *shm = connection->state;
    /* Pairs with BOUND. */
    struct shm_link *link = load_acquire(&shm->link);

    shm_end(shm);
    store_relaxed(&connection->handed->shared_word, NULL);
    shm->owes_hello = false;
    shm_leave_turns(shm);
    if (link) {
        /* The rest of the batch goes out with the farewell: it is other channels', or is over already. */
        connection->sends.posted = connection->sends.queued - shm_withdraw(shm, link);
        (void)shm_answer(shm, link);
    }

    struct farewell farewell = {link ? shm->peer_address : shm->caller_address, shm->acks_owed, shm->reason,
                                connection->receives.retired - COUNTER_ORIGIN};
    if (shm->reply_count > 0) {
        /* The next unfinished request is then an innocent one. */
        farewell.acks = shm->replies[shm->first_reply % SHM_READ_DEPTH].acks_before;
        farewell.reason = 0;
    }
    if (!farewell.reason)
        farewell.reason = cause == 0 ? CLOSE_ORDERLY : CLOSE_FAILED;
    if (!link)
        link = link_numbered(shm_source_of(connection->source), shm->caller_link);
    shm->stopped_unknown = !link;
    shm->reason = farewell.reason;
    if (farewell.reason == CLOSE_ORDERLY)
        shm_source_of(connection->source)->closed_in_order[shm->address & SHM_ADDRESS_MASK] = shm->address;
    if (link)
        shm_say_farewell(link, farewell);
}

static void forget(struct connection *connection)
{
    const struct shm_qp *shm = connection->state;
    /* The order to finish comes after any handshake. */
    struct shm_link *link = load_relaxed(&shm->link);

    /* Its handshake overtook its end. The peer's HELLO would be answered, but only in some later pass. */
    if (shm->stopped_unknown && link)
        shm_say_farewell(link, (struct farewell){shm->peer_address, COUNTER_ORIGIN, shm->reason, 0});
    store_relaxed(entry_of(connection), NULL);
}

static void arm(struct completion_source *base)
{
    const struct shm_source *source = shm_source_of(base);
    struct shm_link *link = source->likeliest;

    for (uint32_t left = source->link_count; left > 0; left--, link = shm_link_after(link))
        sleep_flag_raise(&link->in_area->reader_asleep);
}

static void disarm(struct completion_source *base)
{
    const struct shm_source *source = shm_source_of(base);
    struct shm_link *link = source->likeliest;

    for (uint32_t left = source->link_count; left > 0; left--, link = shm_link_after(link))
        sleep_flag_lower(&link->in_area->reader_asleep);
}

static void wake_peer(const struct connection *connection)
{
    shm_link_signal(load_relaxed(&((const struct shm_qp *)connection->state)->link));
}

const struct provider shm_provider = {
    .kind = PEAL_PROVIDER_SHM,
    .arm = arm,
    .disarm = disarm,
    .start = start,
    .wake_peer = wake_peer,
    .stop = stop,
    .forget = forget,
    .position = position,
    .source_open = source_open,
    .source_close = source_close,
    .connection_open = connection_open,
    .connection_publish = connection_publish,
};
