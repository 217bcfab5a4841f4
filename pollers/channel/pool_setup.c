/* Makes and frees pools, and hands their reservations out. Runs on the threads that make and end channels. */
#include "pollers/state/pool.h"
#include "verbs/base/error.h"
#include "verbs/os/pages.h"

enum {
    DEFAULT_BUFFERS = 4096,
};

static void pool_close(struct pool *pool)
{
    if (pool->queue.domain->provider->srq_close)
        pool->queue.domain->provider->srq_close(&pool->queue);
    if (!pool->queue.is_stuck)
        pages_free(pool, pool->memory_bytes);
}

static int count_buffers(const struct poller_set *set, const struct domain *domain)
{
    const uint32_t most = domain->max_pool_buffers;

    if (most == 0)
        return refuse(EOPNOTSUPP, "PEAL_SHARED_POOL needs a shared receive queue, and %s has none",
                      domain_name(domain));
    if (set->pool_buffers > most)
        return refuse(EINVAL, "pool_buffers is %u, and a shared receive queue of %s holds at most %u",
                      set->pool_buffers, domain_name(domain), most);
    return (int)(set->pool_buffers ? set->pool_buffers : MIN(DEFAULT_BUFFERS, most));
}

static int pool_open(struct poller *poller, const struct domain *domain)
{
    int result = count_buffers(poller->set, domain);

    if (result < 0)
        return result;

    const uint32_t count = (uint32_t)result;
    const struct buffer_shape shape = poller->set->pool_shape;
    const uint32_t reservations = poller->set->pool_channels ? poller->set->pool_channels : (count + 1) / 2;
    if (reservations > count)
        return refuse(EINVAL, "pool_channels is %u, and must be at most pool_buffers, %u", reservations,
                      count);

    const size_t postings = round_up(sizeof(struct pool) + count * sizeof(uint16_t), CACHE_LINE_BYTES);
    const uint32_t posted = domain->provider->srq_open ? count : 0;
    struct layout layout = {.bytes = round_up(postings + posted * sizeof(struct posting), page_bytes())};
    const uintptr_t start = (uintptr_t)layout_take_buffers(&layout, count, shape);
    const size_t memory_bytes = layout.bytes;
    struct pool *pool =
        pages_alloc_for_messages(memory_bytes, "a shared pool (pool_buffers times receive_size)");
    if (!pool)
        return -ENOMEM;
    *pool =
        (struct pool){.queue = {domain, (uint8_t *)pool + start, buffer_stride(shape), shape.size, .count = count},
                      .memory_bytes = memory_bytes,
                      .reservations = reservations,
                      .search_due_ns = NEVER,
                      .postings = (void *)((uint8_t *)pool + postings),
                      .spare = count - reservations};
    for (; pool->newest_posted < posted; pool->newest_posted++)
        pool->postings[pool->newest_posted].order = pool->newest_posted + 1;
    for (; !domain->provider->srq_open && pool->stacked < count; pool->stacked++)
        pool->stack[pool->stacked] = (uint16_t)pool->stacked;
    if (domain->provider->srq_open && (result = domain->provider->srq_open(&pool->queue)) < 0) {
        pool_close(pool);
        return result;
    }
    /* POOL: the pool is built before the poller can find it. Pairs with pool_restore(). */
    store_release(&poller->pools[domain->index], pool);
    return 0;
}

int pool_join(struct poller *poller, const struct domain *domain, struct buffer_shape wanted, struct pool **joined)
{
    const struct buffer_shape shape = poller->set->pool_shape;

    if (wanted.size == 0)
        return refuse(EINVAL, "PEAL_SHARED_POOL needs a queue or a handler, and excludes PEAL_OWN_RECEIVES");
    if (wanted.size > shape.size)
        return refuse(EINVAL, "receive_size is %u, and a shared pool's buffers have the runtime's, %u",
                      wanted.size, shape.size);
    if (wanted.alignment != shape.alignment || wanted.header != shape.header)
        return refuse(EINVAL,
                      "receive_alignment is %u and receive_header %u, and a shared pool's buffers have the "
                      "runtime's, %u and %u",
                      wanted.alignment, wanted.header, shape.alignment, shape.header);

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
