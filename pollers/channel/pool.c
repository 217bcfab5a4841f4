/* Lends a pool's buffers to its channels, on the poller. */
#include "pollers/channel/pool.h"

#include <errno.h>

enum {
    /* A channel may borrow while it has less than this fraction of what is still spare. */
    SPARE_FRACTION = 4,
    /* One that uses up its credits faster than this could use more. A slower one does with fewer. */
    BUSY_LAP_NS = 2000000,
};

void pool_attach(const struct pool *pool, struct request *request, uint32_t buffer)
{
    request->op.local.address = pool->queue.bytes + buffer * pool->queue.stride;
    request->op.local.key = buffer; /* no provider posts this SGE, so it needs no key */
    request->record.data = request->op.local.address;
}

static bool put_back(struct pool *pool, uint32_t buffer)
{
    if (pool->queue.srq)
        return pool->queue.domain->provider->shared_post(&pool->queue, buffer);
    pool->stack[pool->stacked++] = (uint16_t)buffer;
    return true;
}

void pool_restore(struct poller *poller, const struct domain *domain, uint32_t buffer)
{
    struct pool *pool = load_acquire(&poller->pools[domain->index]);

    if (pool && buffer < pool->queue.count)
        (void)put_back(pool, buffer);
}

static void size_window(struct channel *channel)
{
    struct loan *loan = &channel->loan;
    const uint32_t received = channel->qp.receives.retired;

    if (received - loan->lap_start < loan->window)
        return;

    const int64_t now_ns = clock_now_ns();
    loan->window = now_ns - loan->lap_start_ns < BUSY_LAP_NS ? MIN(2 * loan->window, channel->receive_depth)
                                                             : MAX(loan->window / 2, 1);
    loan->lap_start = received;
    loan->lap_start_ns = now_ns;
}

static bool may_borrow(const struct pool *pool, const struct loan *loan)
{
    return loan->taken == 0 || (loan->taken - 1) * SPARE_FRACTION < pool->spare;
}

bool pool_starves(const struct channel *channel)
{
    return channel->qp.receives.queued == channel->qp.receives.retired && channel->loan.idle.first &&
           !may_borrow(channel->pool, &channel->loan);
}

static bool borrow(struct pool *pool, struct loan *loan)
{
    if (!may_borrow(pool, loan))
        return false;
    pool->spare -= loan->taken++ > 0;
    return true;
}

static void repay(struct pool *pool, struct loan *loan)
{
    pool->spare += --loan->taken > 0;
}

void pool_lend(struct channel *channel)
{
    struct receive_queue *receives = &channel->qp.receives;
    struct loan *loan = &channel->loan;
    struct pool *pool = channel->pool;

    size_window(channel);
    while (receives->queued - receives->retired < loan->window && loan->idle.first && borrow(pool, loan)) {
        struct request *request = request_in(fifo_pop(&loan->idle));
        if (!pool->queue.srq)
            pool_attach(pool, request, pool->stack[--pool->stacked]);
        receive_push(receives, &request->op);
    }
}

void pool_take_back(struct channel *channel, struct request *request)
{
    if (likely(put_back(channel->pool, request->op.local.key)))
        repay(channel->pool, &channel->loan);
    else if (channel->phase < PHASE_STOPPED)
        channel_fail(channel, -EIO);

    if (unlikely(channel->phase == PHASE_FINISHED)) {
        channel->returned++;
        channel_advance(channel);
        return;
    }
    fifo_push(&channel->loan.idle, &request->node);
    if (channel->phase >= PHASE_STOPPED)
        return;
    pool_lend(channel);
    if (channel_owes_credit(channel) || pool_starves(channel))
        channel_activate(channel->poller, channel);
}

void pool_reclaim(struct channel *channel, uint32_t count)
{
    struct pool *pool = channel->pool;

    channel->loan.window = 1;
    for (; count > 0 && pool && receive_is_posted(&channel->qp.receives); count--) {
        struct request *request = channel_pop_receive(channel);
        if (!pool->queue.srq)
            (void)put_back(pool, request->op.local.key);
        repay(pool, &channel->loan);
        fifo_push(&channel->loan.idle, &request->node);
    }
    channel->loan.lap_start = channel->qp.receives.retired;
    /* Those that it has yet to be told of are forfeited the next time. */
    if (channel->phase < PHASE_STOPPED)
        channel_activate(channel->poller, channel);
}

void pool_reclaim_written(struct channel *channel)
{
    struct loan *loan = &channel->loan;
    const uint32_t before = loan->reclaimed;

    loan->reclaimed = newer_count(load_relaxed(&channel->words.inbound.forfeits), before);
    if (loan->reclaimed != before)
        pool_reclaim(channel, loan->reclaimed - before);
}

uint32_t pool_recall(struct channel *channel)
{
    uint32_t count = 0;

    pool_reclaim(channel, UINT32_MAX);
    while (fifo_pop(&channel->loan.idle))
        count++;
    return count;
}
