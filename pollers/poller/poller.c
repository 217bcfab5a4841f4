/* Opens, starts, stops and closes a poller, on other threads; and the loop of a ring poller's thread. */
#include <stdio.h>
#include <stdlib.h>

#include "pollers/poller/pass.h"
#include "pollers/poller/queue_table.h"
#include "pollers/poller/tasks.h"
#include "pollers/state/queue.h"
#include "verbs/base/error.h"
#include "verbs/os/pages.h"
#include "verbs/os/thread.h"

enum {
    FIRST_CQ_ENTRIES = 4096,
    LAST_PASSES = 1000,
};

#define LIST_PATH(kind, name) [kind] = &name##_path,
static const struct path *const paths[] = {FOR_EACH_PROVIDER(LIST_PATH)};

static size_t holds_bytes(const struct poller *poller)
{
    return poller->set->regions.capacity * sizeof *poller->holds.counts;
}

static void take_sync(struct mailbox_message *message)
{
    struct poller *poller = container_of(message, struct poller, sync.message);

    mailbox_flags_read(&poller->sync);
    /* SYNC: pairs with have_all_passed() in runtime/control/grace.c. */
    store_release(&poller->syncs_done, load_acquire(&poller->syncs_asked));
    event_count_announce(&poller->set->progress);
}

uint64_t poller_ask_sync(struct poller *poller)
{
    const uint64_t number = atomic_fetch_add(&poller->syncs_asked, 1) + 1;

    mailbox_flags_send(&poller->mailbox, &poller->sync, 1);
    return number;
}

static void take_stop(struct mailbox_message *message)
{
    container_of(message, struct poller, stop)->stopping = true;
}

int poller_open(struct poller *poller, struct poller_set *set, int32_t cpu)
{
    poller->set = set;
    poller->index = (uint32_t)(poller - set->pollers);
    poller->cpu = cpu;
    poller->epoch = epoch_now();
    poller->mailbox.owner = &poller->sleeper;
    poller->sync.message.run = take_sync;
    poller->stop.run = take_stop;
    list_init(&poller->unsignalled_channels);
    pthread_mutex_init(&poller->source_lock, NULL);
    pthread_mutex_init(&poller->pool_lock, NULL);
    poller->strays.message.run = pools_take_strays;

    const int result = poller_idle_open(poller, set->may_sleep);
    if (result < 0)
        return result;
    poller->holds.regions = &set->regions;
    poller->holds.progress = &set->progress;
    poller->holds.counts = pages_alloc(holds_bytes(poller), "a poller's region counts");
    return poller->holds.counts ? 0 : -ENOMEM;
}

/* Every channel has ended by now, but handlers may have yet to get PEAL_CLOSED. */
static void finish_work(struct poller *poller)
{
    poller->stopping = true;
    poller_look_at_stalled(poller, UINT32_MAX);
    for (uint32_t left = LAST_PASSES; left > 0 && (poller_step(poller) || poller->calls.first); left--)
        continue;
}

static void *run(void *argument)
{
    struct poller *poller = argument;
    const struct poller_set *set = poller->set;
    int64_t idle_since_ns = 0;

    store_relaxed(&poller->owner, this_thread());
    queue_table_register_thread();
    error_prepare();
    while (likely(!poller->stopping)) {
        if (poller_pass(poller, TURNS_PER_PASS, &(struct sink){0}) ||
            (set->may_sleep && has_spun_enough(set, &idle_since_ns, clock_now_ns()) &&
             !poller_sleep(poller, PEAL_FOREVER)))
            idle_since_ns = 0;
    }
    finish_work(poller);
    return NULL;
}

int poller_start(struct poller *poller)
{
    char name[16];
    cpu_set_t wanted;
    cpu_set_t actual;

    snprintf(name, sizeof name, "peal-poller-%u", (poller->index + 1) % 1000);
    CPU_ZERO(&wanted);
    CPU_SET((size_t)poller->cpu, &wanted);
    const int result = thread_start(&poller->thread, name, &wanted, run, poller);
    if (result < 0 && result != -EINVAL)
        return result;
    if (result == 0) {
        poller->has_thread = true;
        if (pthread_getaffinity_np(poller->thread, sizeof actual, &actual) == 0 &&
            CPU_EQUAL(&wanted, &actual))
            return 0;
    }
    return refuse(EINVAL,
                  "cannot pin a poller to CPU %d: it is absent, offline, or outside this process's cpuset",
                  poller->cpu);
}

void poller_stop(struct poller *poller)
{
    if (poller->has_thread) {
        mailbox_post(&poller->mailbox, &poller->stop);
        pthread_join(poller->thread, NULL);
        poller->has_thread = false;
    } else if (poller->local) {
        finish_work(poller);
    }
}

void sources_close(struct completion_source *newest)
{
    for (struct completion_source *source = newest, *older; source; source = older) {
        older = source->next;
        source->provider->source_close(source);
    }
}

void poller_shed_sources(struct poller *poller)
{
    const uint32_t open = open_domains(&poller->set->domains);
    struct completion_source *kept = NULL;
    struct completion_source **kept_end = &kept;
    struct completion_source **shed_end = &poller->shed_sources;

    while (*shed_end)
        shed_end = &(*shed_end)->next;
    for (struct completion_source *source = poller_sources(poller); source; source = source->next) {
        const bool stays = open & 1U << source->domain->index;
        struct completion_source ***end = stays ? &kept_end : &shed_end;
        **end = source;
        *end = &source->next;
        if (!stays && source->alarm)
            alarm_unwatch(poller->epoll_fd, source->alarm);
    }
    *kept_end = *shed_end = NULL;
    store_release(&poller->sources, kept);
    poller->first_source = NULL;
    poller_find_lone_source(poller);
}

void poller_close(struct poller *poller)
{
    sources_close(load_relaxed(&poller->sources));
    sources_close(poller->shed_sources);
    tasks_close(poller);
    pools_close(poller, UINT32_MAX);
    pthread_mutex_destroy(&poller->source_lock);
    pthread_mutex_destroy(&poller->pool_lock);
    free(load_relaxed(&poller->queue_table));
    pages_free((void *)poller->holds.counts, holds_bytes(poller));
    poller_idle_close(poller);
}

/* A CQ is never resized. When all its entries are reserved, the poller gets another of twice the size. */
static int reserve(struct poller *poller, const struct domain *domain, struct cq_demand demand,
                   struct completion_source **source)
{
    const uint32_t completions = demand.own + demand.pooled;
    const struct provider *provider = demand.provider ? demand.provider : domain->provider;
    struct source_setup setup = {.domain = domain,
                                 .capacity = FIRST_CQ_ENTRIES,
                                 .max_channels = poller->set->channels.capacity - 1,
                                 .epoll_fd = poller->epoll_fd,
                                 .holds = &poller->holds,
                                 .poller_index = poller->index,
                                 .provider = provider,
                                 .pool_buffers = pool_buffer_count(poller->set, domain)};

    for (*source = load_relaxed(&poller->sources); *source; *source = (*source)->next) {
        if ((*source)->domain != domain || (*source)->provider != provider)
            continue;
        const uint32_t more = (*source)->pooled ? demand.own : completions;
        if (load_relaxed(&(*source)->cause) == 0 &&
            more <= (*source)->capacity - load_relaxed(&(*source)->reserved)) {
            atomic_fetch_add(&(*source)->reserved, more);
            (*source)->pooled += more - demand.own;
            return 0;
        }
        setup.sibling = *source;
        setup.capacity = MAX(setup.capacity, 2 * ((*source)->capacity + 1));
    }

    /* Devices keep one entry spare, and round up to a power of two. */
    setup.capacity = MAX(setup.capacity, power_of_two_from(completions + 1)) - 1;
    if (domain->max_cq_entries)
        setup.capacity =
            poller->set->cq_entries ? poller->set->cq_entries : MIN(setup.capacity, domain->max_cq_entries);
    if (setup.capacity < completions)
        return refuse(EINVAL,
                      "%ssend_depth and receive_depth add up to %u, and a completion queue of %s holds %u; "
                      "see cq_entries",
                      demand.pooled ? "pool_buffers, " : "", completions, domain_name(domain),
                      setup.capacity);

    const int result = provider->source_open(&setup, source);
    if (result < 0)
        return result;
    store_relaxed(&(*source)->reserved, completions);
    (*source)->pooled = demand.pooled;
    (*source)->poller = poller;
    (*source)->poller_index = poller->index;
    (*source)->mailbox = &poller->mailbox;
    (*source)->drain = poller_drain_source;
    (*source)->path = paths[provider_number(provider)];
    (*source)->connection_at = poller_find_connection;
    (*source)->report = poller_take_event;
    (*source)->next = load_relaxed(&poller->sources);
    sanitizer_order();
    /* SOURCE: the source is built before the poller can find it. Pairs with poller_sources(). */
    store_release(&poller->sources, *source);
    return 0;
}

int poller_reserve(struct poller *poller, const struct domain *domain, struct cq_demand demand,
                   struct completion_source **source)
{
    pthread_mutex_lock(&poller->source_lock);
    const int result = reserve(poller, domain, demand, source);
    pthread_mutex_unlock(&poller->source_lock);
    return result;
}

void poller_find_lone_source(struct poller *poller)
{
    struct completion_source *source = poller_sources(poller);
    const bool has_rings = load_relaxed(&poller->queue_table) || load_relaxed(&poller->local->newest_pair);

    /*
     * Pairs with the loads in peal_reap() and poller_pass(). The lone source's reap has no ThreadSanitizer
     * annotations, so it is not used under the sanitizer.
     */
    store_release(&poller->local->lone_source,
                  source && !source->next && !has_rings && !sanitizer_is_outside() ? source : NULL);
}

bool poller_set_in_handler(const struct poller_set *set)
{
    for (uint32_t i = 0; i < set->poller_count; i++)
        if (poller_is_mine(&set->pollers[i]) && set->pollers[i].local->handler_mask)
            return true;
    return false;
}

bool poller_set_step_mine(const struct poller_set *set, const struct poller *except)
{
    bool any = false;

    for (uint32_t i = set->first_direct; i < set->poller_count; i++) {
        struct poller *poller = &set->pollers[i];
        if (poller != except && poller_is_mine(poller)) {
            poller_step(poller);
            any = true;
        }
    }
    return any;
}
