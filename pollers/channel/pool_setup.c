/* Makes and frees pools, and hands their reservations out. Runs on the threads that make and end channels. */
#include "pollers/state/layout.h"
#include "pollers/state/pool.h"
#include "verbs/base/error.h"
#include "verbs/memory/pages.h"
#include "verbs/nic/queue_pair.h"

enum {
    DEFAULT_BUFFERS = 4096,
};

static void pool_close(struct pool *pool)
{
    srq_destroy(&pool->queue);
    if (pool->mr)
        ibv_dereg_mr(pool->mr);
    pages_free(pool, pool->memory_bytes);
}

static int open_srq(struct pool *pool)
{
    struct srq *queue = &pool->queue;
    const struct provider *provider = queue->domain->provider;
    const struct range bytes = range_of(queue->bytes, queue->count * queue->stride);
    int result = range_register(&bytes, queue->domain, 0, &pool->mr);

    if (result < 0 || (result = provider->shared_open(queue)) < 0)
        return result;
    queue->key = pool->mr->lkey;
    for (uint32_t i = 0; i < queue->count; i++)
        if (!provider->shared_post(queue, i))
            return refuse(EIO, "%s refused the buffers of a shared receive queue",
                          domain_name(queue->domain));
    return 0;
}

static int count_buffers(const struct poller_set *set, const struct domain *domain)
{
    const int most = !domain->context             ? INT32_MAX
                     : domain->device.max_srq > 0 ? domain->device.max_srq_wr
                                                  : 0;

    if (most == 0)
        return refuse(EOPNOTSUPP, "PEAL_SHARED_POOL needs a shared receive queue, and %s has none",
                      domain_name(domain));
    if (set->pool_buffers > (uint32_t)most)
        return refuse(EINVAL, "pool_buffers is %u, and a shared receive queue of %s holds at most %d",
                      set->pool_buffers, domain_name(domain), most);
    return set->pool_buffers ? (int)set->pool_buffers : MIN(DEFAULT_BUFFERS, most);
}

static int pool_open(struct poller *poller, const struct domain *domain)
{
    int result = count_buffers(poller->set, domain);

    if (result < 0)
        return result;

    const uint32_t count = (uint32_t)result;
    const uint32_t size = poller->set->pool_buffer_size;
    const uint32_t reservations = poller->set->pool_channels ? poller->set->pool_channels : (count + 1) / 2;
    if (reservations > count)
        return refuse(EINVAL, "pool_channels is %u, and must be at most pool_buffers, %u", reservations,
                      count);

    const size_t start = round_up(sizeof(struct pool) + count * sizeof(uint16_t), page_bytes());
    const size_t memory_bytes = start + count * buffer_stride(size);
    struct pool *pool =
        pages_alloc_for_messages(memory_bytes, "a shared pool (pool_buffers times receive_size)");
    if (!pool)
        return -ENOMEM;
    *pool =
        (struct pool){.queue = {domain, (uint8_t *)pool + start, buffer_stride(size), size, .count = count},
                      .memory_bytes = memory_bytes,
                      .reservations = reservations,
                      .spare = count - reservations};
    for (; !domain->context && pool->stacked < count; pool->stacked++)
        pool->stack[pool->stacked] = (uint16_t)pool->stacked;
    if (domain->context && (result = open_srq(pool)) < 0) {
        pool_close(pool);
        return result;
    }
    /* POOL: it is built before the poller can find it. */
    store_release(&poller->pools[domain->index], pool);
    return 0;
}

int pool_join(struct poller *poller, const struct domain *domain, uint32_t receive_size, struct pool **joined)
{
    if (receive_size == 0)
        return refuse(EINVAL, "PEAL_SHARED_POOL needs a queue or a handler, and excludes PEAL_OWN_RECEIVES");
    if (receive_size > poller->set->pool_buffer_size)
        return refuse(EINVAL, "receive_size is %u, and a shared pool's buffers have the runtime's, %u",
                      receive_size, poller->set->pool_buffer_size);

    pthread_mutex_lock(&poller->pool_lock);
    int result = load_relaxed(&poller->pools[domain->index]) ? 0 : pool_open(poller, domain);
    struct pool *pool = load_relaxed(&poller->pools[domain->index]);
    if (result == 0 && load_acquire(&pool->reservations_taken) == pool->reservations)
        result = refuse(
            ENOSPC, "the shared pool of poller %u has its %u channels; raise pool_channels or pool_buffers",
            poller->index + 1, pool->reservations);
    if (result == 0) {
        atomic_fetch_add(&pool->reservations_taken, 1);
        *joined = pool;
    }
    pthread_mutex_unlock(&poller->pool_lock);
    return result;
}

void pool_leave(struct pool *pool)
{
    atomic_fetch_sub(&pool->reservations_taken, 1);
}

void pools_close(struct poller *poller)
{
    for (size_t i = 0; i < DOMAINS_MAX; i++)
        if (load_relaxed(&poller->pools[i]))
            pool_close(load_relaxed(&poller->pools[i]));
}
