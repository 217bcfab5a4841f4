/* Places, builds and frees channels: on the calling thread, on the control thread, or in a job. */
#include <stdlib.h>

#include "pollers/state/pool.h"
#include "runtime/control/channel_control.h"
#include "runtime/control/queues.h"
#include "verbs/base/error.h"
#include "verbs/device/host/placement.h"

enum {
    DEFAULT_SEND_DEPTH = 128,
    DEFAULT_RECEIVE_DEPTH = 64,
    DEFAULT_QKEY = 0x01234567,
};

static struct poller *place(const struct peal_runtime *runtime, const struct channel_request *request)
{
    const struct poller_set *set = &runtime->set;
    const struct peal_channel_options *options = request->options;
    uint32_t best = 0;

    if (options->poller)
        return &set->pollers[options->poller - 1];
    if (options->queue && options->queue->local)
        return options->queue->local;
    if (request->preferred)
        return request->preferred;
    /* A direct poller may have no thread stepping it, so it is chosen only if there is no ring poller. */
    for (uint32_t i = 1; i < (set->first_direct ? set->first_direct : set->poller_count); i++)
        if (runtime->load[i] < runtime->load[best])
            best = i;
    return &set->pollers[best];
}

static enum connection_type type_of(const struct peal_channel_options *options)
{
    return options->flags & PEAL_DATAGRAMS    ? CONNECTION_UD
           : options->flags & PEAL_UNRELIABLE ? CONNECTION_UC
                                              : CONNECTION_RC;
}

const struct provider *channel_control_provider(const struct peal_channel_options *options,
                                                const struct domain *domain)
{
    return domain_provider_for(domain, &options->transport, type_of(options));
}

static struct channel_setup setup_of(const struct channel_request *request)
{
    const struct peal_channel_options *options = request->options;
    const struct provider *provider = channel_control_provider(options, request->domain);
    const uint32_t max_depth = request->domain->max_depth;
    const bool has_buffers = (options->queue || options->handler) && !(options->flags & PEAL_OWN_RECEIVES);
    struct buffer_shape buffers = {has_buffers ? options->receive_size : 0, options->receive_alignment,
                                   setting_or(options->receive_header, 0)};

    /* A datagram that overran its buffer would end the QP, and anybody may send one. */
    if (options->flags & PEAL_DATAGRAMS) {
        buffers.size = MAX(buffers.size, DATAGRAM_BYTES_MAX) + GRH_BYTES;
        buffers.header += GRH_BYTES;
    }
    return (struct channel_setup){
        .provider = provider,
        .type = type_of(options),
        .qkey = setting_or(options->qkey, DEFAULT_QKEY),
        .queue = options->queue,
        .handler = options->handler,
        .context = options->context,
        .tag = options->tag,
        .tentative = request->tentative,
        .opening = request->opening,
        .shares_pool = options->flags & PEAL_SHARED_POOL || provider->pool_trailer,
        .pool_kind = options->flags & PEAL_PLAIN_PEER ? POOL_PLAIN
                     : provider->pool_trailer         ? POOL_TRAILED
                                                      : POOL_CREDITED,
        .send_depth = options->send_depth ? options->send_depth : MIN(DEFAULT_SEND_DEPTH, max_depth),
        .receive_depth =
            options->receive_depth ? options->receive_depth : MIN(DEFAULT_RECEIVE_DEPTH, max_depth),
        .buffers = buffers,
        .transport = &options->transport,
        .resumes = options_ask_to_resume(options, request->domain),
        .rails = options_ask_to_resume(options, request->domain) ? rails_asked(&options->transport) : 0,
    };
}

int channel_control_check_options(const struct peal_runtime *runtime,
                                  const struct peal_channel_options *options, const struct domain *domain)
{
    const struct channel_setup setup = setup_of(&(struct channel_request){options, .domain = domain});
    struct poller *named;

    if (MAX(options->send_depth, options->receive_depth) > domain->max_depth)
        return refuse(EINVAL, "send_depth is %u and receive_depth %u, and %s allows each at most %u",
                      options->send_depth, options->receive_depth, domain_name(domain), domain->max_depth);

    if (setup.resumes && !resumable_path_of(setup.provider))
        return refuse(EOPNOTSUPP, "resume_timeout is set, and a channel of the %s provider cannot resume",
                      peal_provider_name(domain->provider->kind));
    if (setup.resumes && (options->transport.send_psn || options->transport.receive_psn))
        return refuse(EINVAL, "resume_timeout excludes send_psn and receive_psn, with which a new QP could "
                              "take a late packet of the old");

    int result = options->poller ? runtime_poller(runtime, options->poller, &named) : 0;
    if (result == 0 && setup.shares_pool)
        result = pool_check(&runtime->set, domain, &setup);
    return result < 0 ? result : domain_check_transport(domain, &options->transport);
}

int channel_control_domain(const struct peal_runtime *runtime, const struct peal_channel_options *options,
                           bool on_shm, const struct domain **domain)
{
    *domain = on_shm ? &runtime->set.domains.all[DOMAIN_SHM] : runtime_default_domain(runtime);
    return options->domain && !on_shm ? runtime_domain(runtime, options->domain, domain) : 0;
}

/* Under the lock. Undoes reserve(), but for the room in the source. */
static void unreserve(struct channel_control *control, const struct poller *poller)
{
    struct peal_runtime *runtime = control->runtime;

    runtime->load[poller->index]--;
    if (control->queue)
        queue_unrefer(runtime, control->queue);
    /* The credit words lie in the slot. */
    if (control->channel && !control->channel->connection.is_stuck)
        table_return(&runtime->set.channels, &control->channel->slot);
}

/* Takes what a channel has of its runtime: its queue, a poller, room for its completions, and a slot. */
static int reserve(struct channel_control *control, const struct channel_request *request,
                   struct channel_setup *setup)
{
    struct peal_runtime *runtime = control->runtime;
    const bool has_plain_pool = setup->shares_pool && setup->pool_kind == POOL_PLAIN;
    const struct cq_demand demand = {cq_entries_for(setup->send_depth, setup->receive_depth),
                                     has_plain_pool ? pool_buffer_count(&runtime->set, request->domain) : 0,
                                     setup->provider};

    runtime_lock(runtime);
    int result = setup->queue ? queue_refer(runtime, setup->queue) : 0;
    setup->poller = place(runtime, request);
    runtime->load[setup->poller->index] += result >= 0;
    runtime_unlock(runtime);
    if (result < 0)
        return result;
    result = runtime_reserve_source(runtime, setup->poller, request->domain, demand, &setup->source);

    runtime_lock(runtime);
    if (result >= 0 && !(control->channel = table_take(&runtime->set.channels))) {
        atomic_fetch_sub(&setup->source->reserved, demand.own);
        result = refuse(ENOSPC,
                        "this runtime has its %u channels, counting those that are closing or whose buffers "
                        "are held; raise max_channels",
                        runtime->config.max_channels);
    }
    if (result < 0)
        unreserve(control, setup->poller);
    else
        control->handle.id = load_relaxed(&control->channel->slot.id);
    runtime_unlock(runtime);
    return result;
}

static int describe_local_end(struct channel_control *control, const struct channel_setup *setup)
{
    struct channel *channel = control->channel;
    const uint32_t pool_size = channel->pool ? channel->pool->queue.size : 0;

    control->local = (struct endpoint){.runtime = control->runtime->id,
                                       .peer_timeout_ns = (uint64_t)control->runtime->config.peer_timeout_ns,
                                       .domain = channel->domain,
                                       .address = channel->connection.address,
                                       .credits = channel->connection.advertised - COUNTER_ORIGIN,
                                       .receive_size = setup->buffers.size ? setup->buffers.size : pool_size,
                                       .features = channel->pool ? FEATURE_POOL : 0,
                                       .access = setting_or(setup->transport->access, REMOTE_RIGHTS),
                                       .masked_sizes = setup->source->domain->served_masked_sizes};

    const int result = channel->connection.provider->describe(&channel->connection, &control->local);
    store_relaxed(&channel->max_send, MIN(control->local.max_message, UINT32_MAX));
    return result;
}

static int build(struct peal_runtime *runtime, const struct channel_request *request,
                 struct channel_control **opened)
{
    struct channel_setup setup = setup_of(request);
    int result = channel_control_check_options(runtime, request->options, request->domain);

    if (result < 0)
        return result;
    if (request->options->flags & PEAL_SHARED_POOL && setup.buffers.size == 0)
        return refuse(EINVAL, "PEAL_SHARED_POOL needs a queue or a handler, and excludes PEAL_OWN_RECEIVES");

    struct channel_control *control = malloc(sizeof *control);
    if (!control)
        return refuse(ENOMEM, "no memory for a channel");
    *control = (struct channel_control){.runtime = runtime,
                                        .queue = setup.queue,
                                        .has_address = request->tentative || request->opening,
                                        .settle_ns = setup.transport->settle_ns,
                                        .timeout_ns = request->options->timeout_ns,
                                        .pins = 1};
    list_init(&control->node);
    list_init(&control->remotes);
    if ((result = reserve(control, request, &setup)) < 0) {
        free(control);
        return result;
    }

    struct channel *channel = control->channel;
    result = channel_open(channel, &setup);
    if (result == 0)
        result = queues_join_all(runtime, setup.poller);
    if (result == 0)
        result = describe_local_end(control, &setup);
    if (result == 0)
        result = channel_post_buffers(channel);
    if (result < 0) {
        channel_control_free(control);
        return result;
    }

    channel->control_events.message.run = channel_control_take_events;
    runtime_lock(runtime);
    channel->owner = control;
    list_append(&runtime->channels, &control->node);
    runtime->standing++;
    channel_publish(channel);
    runtime_unlock(runtime);
    *opened = control;
    return 0;
}

int channel_control_open(struct peal_runtime *runtime, const struct channel_request *request,
                         struct channel_control **opened)
{
    const bool is_preferring = placement_prefer(request->domain->numa_node);
    const int result = build(runtime, request, opened);
    placement_restore(is_preferring);
    return result;
}

bool channel_control_is_slow_to_open(struct peal_runtime *runtime, const struct channel_request *request)
{
    const struct channel_setup setup = setup_of(request);

    if (!setup.shares_pool)
        return setup.receive_depth * round_up(setup.buffers.size, setup.buffers.alignment) >= JOB_MIN_BYTES;
    runtime_lock(runtime);
    const struct poller *poller = place(runtime, request);
    runtime_unlock(runtime);
    return !load_relaxed(&poller->pools[request->domain->index][setup.pool_kind]);
}

static void unlist(struct channel_control *control)
{
    timer_cancel(&control->introduction.pause);
    if (control->rail_keeper)
        control->rail_keeper->forget(control);
    list_for_each_of (struct remote, remote, &control->remotes, node)
        remote->when_unused(&remote->message);
    runtime_lock(control->runtime);
    list_remove(&control->node);
    control->channel->owner = NULL;
    runtime_unlock(control->runtime);
    event_count_announce(&control->runtime->set.progress);
}

static void close_channel(struct job *job)
{
    channel_close(container_of(job, struct channel_control, freeing)->channel);
}

static void give_back(struct job *job)
{
    struct channel_control *control = container_of(job, struct channel_control, freeing);
    const struct channel *channel = control->channel;

    atomic_fetch_sub(&channel->connection.source->reserved, channel_cq_entries(channel));
    runtime_lock(control->runtime);
    unreserve(control, channel->poller);
    runtime_unlock(control->runtime);
    free(control->resumer);
    free(control);
}

void channel_control_free(struct channel_control *control)
{
    unlist(control);
    close_channel(&control->freeing);
    give_back(&control->freeing);
}

void channel_control_free_soon(struct channel_control *control)
{
    if (control->channel->memory_bytes < JOB_MIN_BYTES) {
        channel_control_free(control);
        return;
    }
    unlist(control);
    control->freeing = (struct job){.work = close_channel, .finish = give_back};
    job_start(control->runtime, &control->freeing);
}
