/* Lends a pool's buffers to its channels, on the poller. */
#include "pollers/state/pool.h"

#include <errno.h>

#include "verbs/soft/cpu.h"

enum {
    /* A channel may borrow while it has borrowed less than 1/SPARE_FRACTION of what is still spare. */
    SPARE_FRACTION = 4,
    /* A channel that uses up its window faster than this has it doubled. A slower channel has it halved. */
    BUSY_LAP_NS = 2000000,
};

INLINE bool put_back(struct pool *pool, uint32_t index)
{
    if (!pool->queue.srq) {
        pool->stack[pool->stacked++] = (uint16_t)index;
        return true;
    }
    if (unlikely(!pool->queue.domain->provider->srq_post(&pool->queue, pool->postings[index].name)))
        return false;
    pool->postings[index].order = ++pool->newest_posted;
    return true;
}

void pool_restore(struct poller *poller, const struct domain *domain, uint32_t buffer)
{
    struct pool *pool = load_acquire(&poller->pools[domain->index][(buffer >> 16) % POOL_KINDS]);

    if (pool && pool_note_reported(pool, buffer))
        (void)put_back(pool, srq_index(buffer));
}

void pool_doubt(struct pool *pool)
{
    pool->newest_doubted = pool->newest_posted;
    if (load_relaxed(&pool->search_due_ns) == NEVER) {
        pool->newest_overdue = 0;
        store_relaxed(&pool->search_due_ns, 0);
    }
}

void pool_search(struct pool *pool)
{
    const int64_t now_ns = clock_now_ns();
    bool is_whole = pool->newest_overdue == pool->newest_doubted;

    if (now_ns < load_relaxed(&pool->search_due_ns))
        return;
    for (uint32_t i = 0; i < pool->queue.count; i++) {
        struct posting *posting = &pool->postings[i];
        if (posting->order != 0 && posting->order <= pool->newest_overdue) {
            posting->name = (posting->name + (POOL_KINDS << 16)) & INT32_MAX;
            is_whole &= put_back(pool, i);
        }
    }
    pool->newest_overdue = MIN(pool->newest_reported, pool->newest_doubted);
    store_relaxed(&pool->search_due_ns, is_whole ? NEVER : deadline_from(now_ns, pool->patience_ns));
}

static void size_window(struct channel *channel)
{
    struct pool_share *pool_share = &channel->pool_share;
    const uint32_t received = channel->connection.receives.retired;

    if (received - pool_share->lap_start < pool_share->window || channel->pool->kind == POOL_PLAIN)
        return;

    const int64_t now_ns = clock_now_ns();
    pool_share->window = now_ns - pool_share->lap_start_ns < BUSY_LAP_NS
                             ? MIN(2 * pool_share->window, channel->receive_depth)
                             : MAX(pool_share->window / 2, 1);
    pool_share->lap_start = received;
    pool_share->lap_start_ns = now_ns;
}

static bool may_borrow(const struct pool *pool, const struct pool_share *pool_share)
{
    return pool_share->taken == 0 || (pool_share->taken - 1) * SPARE_FRACTION < pool->spare ||
           pool->kind == POOL_PLAIN;
}

bool pool_starves(const struct channel *channel)
{
    return channel->connection.receives.queued == channel->connection.receives.retired &&
           channel->pool_share.idle.first && !may_borrow(channel->pool, &channel->pool_share);
}

static bool borrow(struct pool *pool, struct pool_share *pool_share)
{
    if (!may_borrow(pool, pool_share))
        return false;
    pool->spare -= pool_share->taken++ > 0;
    return true;
}

static void repay(struct pool *pool, struct pool_share *pool_share)
{
    pool->spare += --pool_share->taken > 0;
}

void pool_lend(struct channel *channel)
{
    struct receive_queue *receives = &channel->connection.receives;
    struct pool_share *pool_share = &channel->pool_share;
    struct pool *pool = channel->pool;

    size_window(channel);
    while (receives->queued - receives->retired < pool_share->window && pool_share->idle.first &&
           borrow(pool, pool_share)) {
        struct request *request = request_in(fifo_pop(&pool_share->idle));
        if (!pool->queue.srq)
            pool_attach(pool, request, pool->stack[--pool->stacked]);
        receive_push(receives, &request->op);
    }
}

/* The request has no buffer any more. */
INLINE void lend_again(struct channel *channel, struct request *request)
{
    if (unlikely(channel->phase == PHASE_FINISHED)) {
        channel->returned++;
        channel_advance(channel);
        return;
    }
    fifo_push(&channel->pool_share.idle, &request->node);
    if (channel->phase >= PHASE_STOPPED)
        return;
    pool_lend(channel);
    if (channel_owes_credit(channel) || pool_starves(channel))
        channel_activate(channel->poller, channel);
}

static OUT_OF_LINE void take_back_and_lend(struct channel *channel, struct request *request)
{
    if (likely(put_back(channel->pool, request->op.local.key)))
        repay(channel->pool, &channel->pool_share);
    else if (channel->phase < PHASE_STOPPED)
        channel_fail(channel, -EIO);
    lend_again(channel, request);
}

static void send_stray_home(struct request *request)
{
    struct pool *pool = request->lender;

    request->op.kind = OP_RECEIVE;
    request->lender = NULL;
    mailbox_post(&pool->strays, &pool->stray_messages[request->op.local.key]);
    mailbox_flags_send(&pool->poller->mailbox, &pool->poller->strays, 1);
}

void pool_take_stray_back(struct channel *channel, struct request *request)
{
    send_stray_home(request);
    lend_again(channel, request);
}

static void take_strays(struct pool *pool)
{
    for (struct mailbox_message *stray = mailbox_take(&pool->strays), *next; stray; stray = next) {
        next = stray->next;
        if (!put_back(pool, (uint32_t)(stray - pool->stray_messages)))
            continue;
        if (pool->departed == 0) {
            pool->spare++;
        } else {
            pool->departed--;
            pool_leave(pool);
        }
    }
}

/* A pool whose domain is closing may be freed at any time once the poller has no source there. */
void pools_take_strays(struct mailbox_message *message)
{
    struct poller *poller = container_of(message, struct poller, strays.message);

    (void)mailbox_flags_read(&poller->strays);
    for (const struct completion_source *source = poller_sources(poller); source; source = source->next) {
        for (size_t kind = 0; kind < POOL_KINDS; kind++) {
            struct pool *pool = load_acquire(&poller->pools[source->domain->index][kind]);
            if (pool)
                take_strays(pool);
        }
    }
}

/* Most often the channel would repay a buffer only to borrow one again, so it keeps the loan. */
void pool_take_back(struct channel *channel, struct request *request)
{
    struct receive_queue *receives = &channel->connection.receives;
    const struct pool_share *share = &channel->pool_share;
    struct pool *pool = channel->pool;

    if (unlikely(!pool->queue.srq || channel->phase != PHASE_RUNNING) ||
        receives->queued - receives->retired >= share->window ||
        receives->retired - share->lap_start >= share->window ||
        share->taken * SPARE_FRACTION > pool->spare) {
        take_back_and_lend(channel, request);
        return;
    }
    *receive_at(receives, receives->queued++) = &request->op;
    if (unlikely(channel_owes_credit(channel)))
        channel_activate(channel->poller, channel);
    if (unlikely(!put_back(pool, request->op.local.key))) {
        pool->spare--; /* the loan will be repaid, and its buffer is lost */
        channel_fail(channel, -EIO);
    }
}

bool pool_copy_out(struct channel *channel, uint32_t index, uint64_t length)
{
    struct pool *pool = channel->pool;
    const struct op *receive = receive_next(&channel->connection.receives);
    const bool fits = length <= MIN(receive->length, pool->queue.size);

    if (fits)
        cpu_scatter(receive, 0, pool->queue.bytes + index * pool->queue.stride, length);
    if (likely(put_back(pool, index)))
        repay(pool, &channel->pool_share);
    if (channel->pool_share.idle.first)
        channel_activate(channel->poller, channel);
    return fits;
}

/* The application's receives keep their order, so it is the newest that lose their credits. */
static void reclaim_newest(struct channel *channel, uint32_t count)
{
    struct receive_queue *receives = &channel->connection.receives;

    count = MIN(count, receives->queued - receives->retired);
    for (uint32_t i = 1; i <= count; i++) {
        fifo_push_first(&channel->pool_share.idle,
                        &request_of(*receive_at(receives, receives->queued - i))->node);
        repay(channel->pool, &channel->pool_share);
    }
    receives->retired += count;
    for (uint32_t counter = receives->queued; counter-- != receives->retired;)
        *receive_at(receives, counter) = *receive_at(receives, counter - count);
}

void pool_reclaim(struct channel *channel, uint32_t count)
{
    struct pool *pool = channel->pool;

    channel->pool_share.window = 1;
    if (pool && load_relaxed(&channel->buffer_count) == 0) {
        reclaim_newest(channel, count);
        count = 0;
    }
    for (; count > 0 && pool && receive_is_posted(&channel->connection.receives); count--) {
        struct request *request = channel_pop_receive(channel);
        if (request->op.kind == OP_NOP) {
            send_stray_home(request);
        } else {
            if (!pool->queue.srq)
                (void)put_back(pool, request->op.local.key);
            repay(pool, &channel->pool_share);
        }
        channel->pool_share.voided++;
        fifo_push(&channel->pool_share.idle, &request->node);
    }
    channel->pool_share.lap_start = channel->connection.receives.retired;
    /* Credits that the peer has yet to hear of are forfeited the next time. */
    if (channel->phase < PHASE_STOPPED)
        channel_activate(channel->poller, channel);
}

void pool_reclaim_written(struct channel *channel)
{
    struct pool_share *pool_share = &channel->pool_share;
    const uint32_t before = pool_share->reclaimed;

    if (channel->outage && channel->outage->stage == OUTAGE_DETACHED)
        return;
    pool_share->reclaimed = newer_count(load_relaxed(&channel->words.inbound.forfeits), before);
    if (pool_share->reclaimed != before)
        pool_reclaim(channel, pool_share->reclaimed - before);
}

uint32_t pool_recall(struct channel *channel)
{
    uint32_t count = 0;

    pool_reclaim(channel, UINT32_MAX);
    while (load_relaxed(&channel->buffer_count) > 0 && fifo_pop(&channel->pool_share.idle))
        count++;
    return count;
}

static void mark_idle(const struct pool_share *share, enum op_kind kind)
{
    for (struct fifo_node *node = share->idle.first; node; node = node->next)
        request_in(node)->op.kind = (uint8_t)kind;
}

/* A channel without a connection has given no credit, so it keeps only the buffers of its messages. */
void pool_depart(struct channel *channel)
{
    struct receive_queue *receives = &channel->connection.receives;
    struct pool_share *share = &channel->pool_share;

    if (channel->outage) {
        pool_reclaim(channel, UINT32_MAX);
        receives->queued = receives->posted = receives->retired = share->lap_start = COUNTER_ORIGIN;
        share->voided = 0;
    }
    mark_idle(share, OP_SEND);
    move_mark_buffers_out(channel);
    mark_idle(share, OP_RECEIVE);
    if (share->taken > 0)
        channel->pool->departed++;
    else
        pool_leave(channel->pool);
    share->taken = 0;
}

/* The peer has a credit for each posted stray, so one is given up only for a buffer of the new pool. */
void pool_arrive(struct channel *channel)
{
    const struct receive_queue *receives = &channel->connection.receives;
    struct pool *pool = channel->pool;

    pool_raise_patience(pool, channel->terms.patience_ns);
    for (uint32_t i = 0; i < receives->queued - receives->retired && borrow(pool, &channel->pool_share);
         i++) {
        struct request *request = request_of(receives->ops[i]);
        send_stray_home(request);
        pool_attach(pool, request, pool->stack[--pool->stacked]);
    }
}
