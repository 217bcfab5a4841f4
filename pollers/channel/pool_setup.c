/* Makes and frees pools, and hands their reservations out. Runs on the threads that make and end channels. */
#include "pollers/state/pool.h"
#include "verbs/base/error.h"
#include "verbs/os/pages.h"

enum {
    DEFAULT_BUFFERS = 4096,
    PLAIN_FRACTION = 4, /* one plain peer may hold 1/PLAIN_FRACTION of its pool */
};

static void pool_close(struct pool *pool)
{
    if (pool->queue.domain->provider->srq_close)
        pool->queue.domain->provider->srq_close(&pool->queue);
    if (!pool->queue.is_stuck)
        pages_free(pool, pool->memory_bytes);
}

uint32_t pool_buffer_count(const struct poller_set *set, const struct domain *domain)
{
    return set->pool_buffers ? set->pool_buffers : MIN(DEFAULT_BUFFERS, domain->max_pool_buffers);
}

static int check_for_plain_peer(const struct poller_set *set, const struct domain *domain,
                                const struct channel_setup *setup)
{
    const uint32_t count = pool_buffer_count(set, domain);

    if (setup->buffers.size != set->pool_shape.size)
        return refuse(EINVAL, "receive_size is %u, and a plain peer can fill a pool's buffer, which has %u",
                      setup->buffers.size, set->pool_shape.size);
    if (setup->receive_depth > count / PLAIN_FRACTION)
        return refuse(
            EINVAL, "receive_depth is %u, and one plain peer may hold at most a quarter of pool_buffers, %u",
            setup->receive_depth, count);
    return 0;
}

int pool_check(const struct poller_set *set, const struct domain *domain, const struct channel_setup *setup)
{
    const struct buffer_shape wanted = setup->buffers;
    const struct buffer_shape shape = set->pool_shape;
    const uint32_t count = pool_buffer_count(set, domain);

    if (setup->pool_kind == POOL_PLAIN && !setup->provider->is_verbs)
        return refuse(EOPNOTSUPP,
                      "PEAL_PLAIN_PEER on a shared pool needs a queue pair of an InfiniBand or RoCE NIC: %s "
                      "has no plain peers",
                      provider_title(setup->provider, domain));
    if (domain->max_pool_buffers == 0)
        return refuse(EOPNOTSUPP, "PEAL_SHARED_POOL needs a shared receive queue, and %s has none",
                      domain_name(domain));
    if (count > domain->max_pool_buffers)
        return refuse(EINVAL, "pool_buffers is %u, and a shared receive queue of %s holds at most %u", count,
                      domain_name(domain), domain->max_pool_buffers);
    if (wanted.size > shape.size)
        return refuse(EINVAL, "receive_size is %u, and a shared pool's buffers have the runtime's, %u",
                      wanted.size, shape.size);
    if (wanted.alignment != shape.alignment || wanted.header != shape.header)
        return refuse(EINVAL,
                      "receive_alignment is %u and receive_header %u, and a shared pool's buffers have the "
                      "runtime's, %u and %u",
                      wanted.alignment, wanted.header, shape.alignment, shape.header);
    if (setup->pool_kind != POOL_PLAIN && set->pool_channels > count)
        return refuse(EINVAL, "pool_channels is %u, and must be at most pool_buffers, %u", set->pool_channels,
                      count);
    return setup->pool_kind == POOL_PLAIN && wanted.size > 0 ? check_for_plain_peer(set, domain, setup) : 0;
}

static int pool_open(struct poller *poller, const struct domain *domain, enum pool_kind kind,
                     uint32_t trailer)
{
    const struct buffer_shape shape = poller->set->pool_shape;
    const struct buffer_shape whole = {shape.size + trailer, shape.alignment, shape.header};
    const uint32_t count = pool_buffer_count(poller->set, domain);
    const uint32_t reservations = kind == POOL_PLAIN           ? 0
                                  : poller->set->pool_channels ? poller->set->pool_channels
                                                               : (count + 1) / 2;
    int result;

    const size_t postings = round_up(sizeof(struct pool) + count * sizeof(uint16_t), CACHE_LINE_BYTES);
    const uint32_t posted = domain->provider->srq_open ? count : 0;
    const size_t strays = postings + posted * sizeof(struct posting);
    struct layout layout = {.bytes = round_up(strays + count * sizeof(struct mailbox_message), page_bytes())};
    const uintptr_t start = (uintptr_t)layout_take_buffers(&layout, count, whole);
    const size_t memory_bytes = layout.bytes;
    struct pool *pool =
        pages_alloc_for_messages(memory_bytes, "a shared pool (pool_buffers times receive_size)");
    if (!pool)
        return -ENOMEM;
    *pool = (struct pool){.queue = {domain, (uint8_t *)pool + start, buffer_stride(whole), shape.size,
                                    .count = count, .trailer = trailer},
                          .kind = kind,
                          .memory_bytes = memory_bytes,
                          .reservations = reservations,
                          .search_due_ns = NEVER,
                          .postings = (void *)((uint8_t *)pool + postings),
                          .spare = count - reservations};
    pool->poller = poller;
    pool->stray_messages = (void *)((uint8_t *)pool + strays);
    pool->queue.first_name = (uint32_t)kind << 16;
    for (uint32_t i = 0; i < posted; i++)
        pool->postings[i] = (struct posting){++pool->newest_posted, pool->queue.first_name + i};
    for (; !domain->provider->srq_open && pool->stacked < count; pool->stacked++)
        pool->stack[pool->stacked] = (uint16_t)pool->stacked;
    if (domain->provider->srq_open && (result = domain->provider->srq_open(&pool->queue)) < 0) {
        pool_close(pool);
        return result;
    }
    /* POOL: the pool is built before the poller can find it. Pairs with pool_restore(). */
    store_release(&poller->pools[domain->index][kind], pool);
    return 0;
}

int pool_join(struct poller *poller, const struct completion_source *source, enum pool_kind kind,
              struct pool **joined)
{
    const struct domain *domain = source->domain;
    _Atomic(struct pool *) *place = &poller->pools[domain->index][kind];

    pthread_mutex_lock(&poller->pool_lock);
    int result = load_relaxed(place) ? 0 : pool_open(poller, domain, kind, source->provider->pool_trailer);
    struct pool *pool = load_relaxed(place);
    if (result == 0 && kind != POOL_PLAIN && load_acquire(&pool->reservations_taken) == pool->reservations)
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

void pools_close(struct poller *poller, uint32_t domains)
{
    for (uint32_t i = 0; i < DOMAINS_MAX; i++) {
        for (size_t kind = 0; domains & 1U << i && kind < POOL_KINDS; kind++) {
            struct pool *pool = atomic_exchange(&poller->pools[i][kind], NULL);
            if (pool)
                pool_close(pool);
        }
    }
}
