/*
 * Closes a domain, on the calling thread. The control thread finds that nothing uses the domain, and closes
 * it to new users. Each poller then sheds its CQs there, and the caller frees the rest. The caller sleeps on
 * the poller set's `progress`, where the end of each channel, job and KEEP_DOMAINS() block is announced.
 */
#include "pollers/state/pool.h"
#include "ring/base/cancel.h"
#include "runtime/connect/cm/context.h"
#include "runtime/connect/cm/service.h"
#include "runtime/connect/handshake/listener.h"
#include "runtime/control/queues.h"
#include "verbs/base/error.h"

/* The longest wait for ended channels to be given back, whatever the timeout: the caller may have them. */
#define RELEASE_WAIT_NS PEAL_SECOND

struct domain_uses {
    uint32_t channels;
    uint32_t listeners;
    uint32_t regions;
    uint32_t guests; /* channels of other domains whose cm:// heartbeats pass through this one */
    uint32_t ending_channels;
    uint32_t ended_channels; /* not yet freed, as when the application has their messages */
};

struct domain_closing {
    struct peal_runtime *runtime;
    struct domain *domain;
    struct domain_uses uses;
};

static bool is_open(const struct domain_closing *closing)
{
    return open_domains(&closing->runtime->set.domains) & 1U << closing->domain->index;
}

static bool is_in_use(const struct domain_uses *uses)
{
    return uses->channels + uses->listeners + uses->regions + uses->guests > 0;
}

/* On the control thread, under the lock. */
static struct domain_uses count_uses(const struct peal_runtime *runtime, const struct domain *domain)
{
    struct domain_uses uses = {
        .guests = runtime->cm ? cm_services_count_channels(&runtime->cm->services, domain) : 0};

    list_for_each_of (const struct channel_control, control, &runtime->channels, node) {
        const struct channel *channel = control->channel;
        /* A lane's channel counts for it, and outlives it. */
        if (channel->rail)
            continue;
        if (channel->rails ? domain->index <= channel->rails->count : channel->domain == domain->index)
            ++*(load_relaxed(&control->channel->slot.open) ? &uses.channels
                : control->destroyed                       ? &uses.ended_channels
                                                           : &uses.ending_channels);
    }
    list_for_each_of (struct peal_listener, listener, &runtime->listeners, node) {
        const struct connect_params *params = &listener->params;
        uses.listeners +=
            params->domain == domain || (params->address.scheme == SCHEME_RDMA &&
                                         domain->index <= rails_asked(&params->options.transport));
    }
    for (uint32_t index = 1; index < runtime->set.regions.used; index++) {
        const struct region *region = region_at(&runtime->set.regions, index);
        const bool exists = load_acquire(&region->slot.open) || region->ending.stage != REGION_IN_USE;
        uses.regions += exists && !region->parent && region->domains & 1U << domain->index;
    }
    return uses;
}

/* On the control thread. A job may be making or freeing a channel that is not listed. */
static void try_to_shut(void *argument)
{
    struct domain_closing *closing = argument;
    struct peal_runtime *runtime = closing->runtime;
    const uint32_t others = ~(1U << closing->domain->index);

    runtime_lock(runtime);
    const bool is_alone =
        list_is_empty(&runtime->jobs) &&
        atomic_compare_exchange_strong(&runtime->domain_keepers, &(uint32_t){0}, DOMAINS_CHANGING);
    closing->uses = count_uses(runtime, closing->domain);
    if (is_alone && !is_in_use(&closing->uses) &&
        closing->uses.ending_channels + closing->uses.ended_channels == 0) {
        atomic_fetch_and(&runtime->set.domains.open, others);
        atomic_fetch_and(&runtime->configured_nics, others);
    }
    atomic_fetch_and(&runtime->domain_keepers, ~DOMAINS_CHANGING);
    runtime_unlock(runtime);
    if (is_open(closing))
        return;
    if (runtime->cm)
        cm_services_close(&runtime->cm->services, closing->domain);
    domain_stop(closing->domain);
}

static int shut(struct domain_closing *closing, int64_t deadline_ns)
{
    const struct domain_uses *uses = &closing->uses;
    const uint32_t number = closing->domain->index;

    for (int64_t released_by_ns = NEVER;;) {
        const uint32_t seen = event_count_read(&closing->runtime->set.progress);
        const int64_t now_ns = clock_now_ns();
        loop_call(&closing->runtime->loop, try_to_shut, closing);
        if (!is_open(closing))
            return 0;
        if (is_in_use(uses))
            return refuse(
                EBUSY,
                "domain %u has %u channels, %u listeners and %u regions, and carries the heartbeats of "
                "%u channels of other domains; end them first",
                number, uses->channels, uses->listeners, uses->regions, uses->guests);
        if (uses->ending_channels > 0 || uses->ended_channels == 0)
            released_by_ns = NEVER;
        else if (released_by_ns == NEVER)
            released_by_ns = now_ns + RELEASE_WAIT_NS;
        if (now_ns >= released_by_ns)
            return refuse(
                EBUSY,
                "domain %u has %u ended channels that are not yet free; reap their PEAL_CLOSED, release "
                "their messages and flush, and call again",
                number, uses->ended_channels);
        if (now_ns >= deadline_ns)
            return refuse(
                ETIME,
                "domain %u has %u channels that are ending, or another thread is making a channel or a "
                "region; call again",
                number, uses->ending_channels + uses->ended_channels);
        runtime_await_progress(closing->runtime, seen, MIN(released_by_ns, deadline_ns));
    }
}

/* On the poller, which must not wait for a lock. If one is held, the closing thread asks again. */
static void take_shed(struct mailbox_message *message)
{
    struct poller *poller = container_of(message, struct poller, shed.message);
    struct peal_runtime *runtime = container_of(poller->set, struct peal_runtime, set);

    (void)mailbox_flags_read(&poller->shed);
    if (pthread_mutex_trylock(&poller->source_lock) == 0) {
        if (pthread_mutex_trylock(&runtime->lock) == 0) {
            poller_shed_sources(poller);
            runtime_unlock(runtime);
        }
        pthread_mutex_unlock(&poller->source_lock);
    }
    event_count_announce(&runtime->set.progress);
}

/* Closes what the poller has shed. Returns false, and asks the poller, if it still has a source in the
 * domain. */
static bool close_sources(struct peal_runtime *runtime, struct poller *poller, const struct domain *domain)
{
    bool has_source = false;

    pthread_mutex_lock(&poller->source_lock);
    runtime_lock(runtime);
    /* A direct poller changes hands under the lock. */
    if (poller_is_direct(poller) && (!load_relaxed(&poller->owner) || poller_is_mine(poller)))
        poller_shed_sources(poller);
    if (!poller->shed.message.run)
        poller->shed.message.run = take_shed;
    runtime_unlock(runtime);
    for (const struct completion_source *source = poller_sources(poller); source; source = source->next)
        has_source |= source->domain == domain;
    /* Under the source lock, since they may be of another domain, whose closer must not go on before this. */
    sources_close(poller->shed_sources);
    poller->shed_sources = NULL;
    pthread_mutex_unlock(&poller->source_lock);
    if (has_source)
        mailbox_flags_send(&poller->mailbox, &poller->shed, 1);
    return !has_source;
}

static int close_all_sources(const struct domain_closing *closing, int64_t deadline_ns)
{
    struct peal_runtime *runtime = closing->runtime;

    for (;;) {
        const uint32_t seen = event_count_read(&runtime->set.progress);
        const int64_t now_ns = clock_now_ns();
        uint32_t slow_poller = 0;
        for (uint32_t i = 0; i < runtime->set.poller_count; i++)
            if (!close_sources(runtime, &runtime->set.pollers[i], closing->domain))
                slow_poller = i + 1;
        if (slow_poller == 0)
            return 0;
        if (now_ns >= deadline_ns)
            return refuse(ETIME,
                          "poller %u has yet to make a pass and give up its CQs in domain %u; call again",
                          slow_poller, closing->domain->index);
        runtime_await_progress(runtime, seen, deadline_ns);
    }
}

static void leave_condemned_queues(void *argument)
{
    const struct domain_closing *closing = argument;

    queues_remove_domain_from_condemned(closing->runtime, closing->domain);
}

static void free_domain(struct domain_closing *closing)
{
    struct peal_runtime *runtime = closing->runtime;

    for (uint32_t i = 0; i < runtime->set.poller_count; i++)
        pools_close(&runtime->set.pollers[i], 1U << closing->domain->index);
    pthread_mutex_lock(&runtime->domain_lock);
    queues_remove_domain(runtime, closing->domain);
    loop_call(&runtime->loop, leave_condemned_queues, closing);
    domain_close(closing->domain);
    pthread_mutex_unlock(&runtime->domain_lock);
}

/* A domain that an earlier call left half closed is not open, but its number is not free either. */
static int claim(struct peal_runtime *runtime, uint32_t number)
{
    const struct domain *domain = NULL;
    int result = 0;

    pthread_mutex_lock(&runtime->domain_lock);
    runtime_lock(runtime);
    if (number == DOMAIN_SHM || number >= DOMAINS_MAX || !runtime->set.domains.all[number].provider)
        result = runtime_domain(runtime, number, &domain);
    else if (&runtime->set.domains.all[number] == runtime_default_domain(runtime))
        result = refuse(EBUSY, "domain 1 is the default of this runtime's channels, and closes only with it");
    else if (runtime->closing_domains & 1U << number)
        result = refuse(EBUSY, "another thread is closing domain %u", number);
    else
        runtime->closing_domains |= 1U << number;
    runtime_unlock(runtime);
    pthread_mutex_unlock(&runtime->domain_lock);
    return result;
}

int peal_domain_close(struct peal_runtime *runtime, uint32_t number, int64_t timeout_ns)
{
    PUT_OFF_CANCELLATION();
    int result = runtime_check_may_block(runtime);

    if (result < 0 || (result = claim(runtime, number)) < 0)
        return result;

    const int64_t deadline_ns = deadline_after(timeout_ns);
    struct domain_closing closing = {runtime, .domain = &runtime->set.domains.all[number]};
    if (is_open(&closing))
        result = shut(&closing, deadline_ns);
    if (result == 0 && (result = close_all_sources(&closing, deadline_ns)) == 0)
        free_domain(&closing);
    runtime_lock(runtime);
    runtime->closing_domains &= ~(1U << number);
    runtime_unlock(runtime);
    return result;
}
