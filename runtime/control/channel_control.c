/* Places and builds channels, on the calling thread or, if a listener accepts all, the control thread. */
#include "runtime/control/channel_control.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "verbs/base/error.h"
#include "verbs/device/host/placement.h"
#include "verbs/nic/nic.h"
#include "verbs/shm/listener.h"

enum {
    DEFAULT_SEND_DEPTH = 128,
    DEFAULT_RECEIVE_DEPTH = 64,
};

struct poller *runtime_my_poller(const struct peal_runtime *runtime)
{
    for (uint32_t i = runtime->set.first_direct; i < runtime->set.poller_count; i++)
        if (poller_is_mine(&runtime->set.pollers[i]))
            return &runtime->set.pollers[i];
    return NULL;
}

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
    /* Nobody may be stepping a direct poller, so one is chosen only when there is no other kind. */
    for (uint32_t i = 1; i < (set->first_direct ? set->first_direct : set->poller_count); i++)
        if (runtime->load[i] < runtime->load[best])
            best = i;
    return &set->pollers[best];
}

int channel_control_check_options(const struct peal_runtime *runtime,
                                  const struct peal_channel_options *options, const struct domain *domain)
{
    struct poller *named;

    if (MAX(options->send_depth, options->receive_depth) > domain->max_depth)
        return refuse(EINVAL, "send_depth is %u and receive_depth %u, and %s allows each at most %u",
                      options->send_depth, options->receive_depth, domain_name(domain), domain->max_depth);

    const int result = options->poller ? runtime_poller(runtime, options->poller, &named) : 0;
    return result < 0 ? result : transport_check(&options->transport, domain);
}

int channel_control_domain(const struct peal_runtime *runtime, const struct peal_channel_options *options,
                           bool on_shm, const struct domain **domain)
{
    *domain = on_shm ? &runtime->set.domains.all[DOMAIN_SHM] : runtime_default_domain(runtime);
    return options->domain && !on_shm ? runtime_domain(runtime, options->domain, domain) : 0;
}

static struct channel_setup setup_of(const struct channel_request *request)
{
    const struct peal_channel_options *options = request->options;
    const uint32_t max_depth = request->domain->max_depth;
    const bool has_pool = (options->queue || options->handler) && !(options->flags & PEAL_OWN_RECEIVES);

    return (struct channel_setup){
        .queue = options->queue,
        .handler = options->handler,
        .context = options->context,
        .tag = options->tag,
        .tentative = request->tentative,
        .opening = request->opening,
        .shares_pool = options->flags & PEAL_SHARED_POOL,
        .send_depth = options->send_depth ? options->send_depth : MIN(DEFAULT_SEND_DEPTH, max_depth),
        .receive_depth =
            options->receive_depth ? options->receive_depth : MIN(DEFAULT_RECEIVE_DEPTH, max_depth),
        .receive_size = has_pool ? options->receive_size : 0,
        .transport = &options->transport,
    };
}

/* Takes what a channel has of its runtime: a slot, a poller, room for its completions, and its queue. */
static int reserve(struct channel_control *control, const struct channel_request *request,
                   struct channel_setup *setup)
{
    struct peal_runtime *runtime = control->runtime;
    const uint32_t completions = setup->send_depth + setup->receive_depth;
    int result = setup->queue ? queue_refer(runtime, setup->queue) : 0;

    if (result < 0)
        return result;
    setup->poller = place(runtime, request);
    result = poller_reserve(setup->poller, request->domain, completions, &setup->source);
    if (result >= 0 && !(control->channel = table_take(&runtime->set.channels))) {
        setup->source->reserved -= completions;
        result = refuse(ENOSPC,
                        "this runtime has its %u channels, counting those that are closing or whose buffers "
                        "are held; raise max_channels",
                        runtime->config.max_channels);
    }
    if (result < 0) {
        if (setup->queue)
            queue_unrefer(runtime, setup->queue);
        return result;
    }
    control->handle.id = load_relaxed(&control->channel->slot.id);
    runtime->load[setup->poller->index]++;
    return 0;
}

static int describe_local_end(struct channel_control *control, const struct channel_setup *setup)
{
    struct channel *channel = control->channel;
    struct endpoint *local = &control->local;

    *local = (struct endpoint){.runtime = control->runtime->id,
                               .fabric = FABRIC_SHM,
                               .peer_timeout_ns = (uint64_t)control->runtime->config.peer_timeout_ns,
                               .domain = channel->domain,
                               .credits = channel->connection.advertised - COUNTER_ORIGIN,
                               .receive_size = setup->receive_size,
                               .features = channel->pool ? FEATURE_POOL : 0,
                               .access = setting_or(setup->transport->access, REMOTE_RIGHTS),
                               .masked_sizes = setup->source->domain->served_masked_sizes};
    if (channel->domain == DOMAIN_SHM) {
        local->shm = (struct shm_endpoint){setup->poller->index, channel->connection.address,
                                           control->runtime->set.may_sleep, SHM_FORMAT};
        control->peer_user = geteuid();
        return shm_listener_follow_user(control->runtime);
    }
    local->features |= FEATURE_SPLIT_LENGTHS;
    local->nic.credit_key = channel->words_mr->rkey;
    local->nic.credit_address = (uintptr_t)&channel->words.inbound;

    const int result = nic_qp_prepare(&channel->connection, setup->transport, local);
    store_relaxed(&channel->max_send, local->nic.max_message);
    return result;
}

static int build(struct peal_runtime *runtime, const struct channel_request *request,
                 struct channel_control **opened)
{
    struct channel_setup setup = setup_of(request);
    int result = channel_control_check_options(runtime, request->options, request->domain);

    if (result < 0)
        return result;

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
    runtime_lock(runtime);
    result = reserve(control, request, &setup);
    runtime_unlock(runtime);
    if (result < 0) {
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

    channel->control_events.message.run = channel_control_take_control_events;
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
    struct memory_policy policy;

    placement_prefer(request->domain->numa_node, &policy);
    const int result = build(runtime, request, opened);
    placement_restore(&policy);
    return result;
}

bool channel_control_is_slow_to_open(struct peal_runtime *runtime, const struct channel_request *request)
{
    const struct channel_setup setup = setup_of(request);

    if (!setup.shares_pool)
        return (uint64_t)setup.receive_depth * setup.receive_size >= JOB_MIN_BYTES;
    runtime_lock(runtime);
    const struct poller *poller = place(runtime, request);
    runtime_unlock(runtime);
    return !load_relaxed(&poller->pools[request->domain->index]);
}

static void unlist(struct channel_control *control)
{
    runtime_lock(control->runtime);
    list_remove(&control->node);
    control->channel->owner = NULL;
    runtime_unlock(control->runtime);
    remotes_free_all(control);
}

static void close_channel(struct job *job)
{
    channel_close(container_of(job, struct channel_control, freeing)->channel);
}

/* Undoes reserve(). */
static void give_back(struct job *job)
{
    struct channel_control *control = container_of(job, struct channel_control, freeing);
    struct peal_runtime *runtime = control->runtime;
    struct channel *channel = control->channel;

    if (control->link)
        link_unrefer(control->link);

    runtime_lock(runtime);
    channel->connection.source->reserved -= channel->send_depth + channel->receive_depth;
    runtime->load[channel->poller->index]--;
    if (control->queue)
        queue_unrefer(runtime, control->queue);
    table_return(&runtime->set.channels, &channel->slot);
    runtime_unlock(runtime);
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

static int refuse_unknown(struct peal_channel handle)
{
    return refuse(ENOTCONN, "channel %#" PRIx64 " has ended, or is not this runtime's", handle.id);
}

struct channel_control *channel_control_find(struct peal_runtime *runtime, struct peal_channel handle)
{
    const struct channel *channel = channel_at(&runtime->set, handle.id);

    if (slot_is_open(&channel->slot, handle.id))
        return channel->owner;
    (void)refuse_unknown(handle);
    return NULL;
}

struct channel_control *channel_control_at(struct peal_runtime *runtime, uint32_t address)
{
    const struct channel *channel = channel_at(&runtime->set, address & UINT16_MAX);

    runtime_lock(runtime);
    struct channel_control *control =
        address_of(load_relaxed(&channel->slot.id)) == address ? channel->owner : NULL;
    runtime_unlock(runtime);
    return control;
}

int channel_control_pin(struct peal_runtime *runtime, struct peal_channel handle,
                        struct channel_control **control)
{
    const int result = runtime_check(runtime);

    if (result < 0)
        return result;
    runtime_lock(runtime);
    *control = channel_control_find(runtime, handle);
    if (*control)
        (*control)->pins++;
    runtime_unlock(runtime);
    return *control ? 0 : -ENOTCONN;
}

void channel_control_unpin(struct channel_control *control)
{
    struct peal_runtime *runtime = control->runtime;

    runtime_lock(runtime);
    if (--control->pins == 0 && control->postponed)
        mailbox_flags_send(&runtime->loop.mailbox, &control->channel->control_events, CONTROL_AGAIN);
    runtime_unlock(runtime);
}

static enum peal_channel_state state_of(const struct channel *channel)
{
    const struct channel_control *control = channel->owner;

    if (!control || control->destroyed)
        return PEAL_CHANNEL_CLOSED;
    if (!load_relaxed(&channel->slot.open))
        return PEAL_CHANNEL_CLOSING;
    return control->connected ? PEAL_CHANNEL_CONNECTED : PEAL_CHANNEL_PREPARED;
}

int peal_channel_info(struct peal_runtime *runtime, struct peal_channel handle,
                      struct peal_channel_info *given)
{
    struct peal_channel_info info = {0};
    const int result = runtime_check(runtime);

    if (result < 0)
        return result;

    struct channel *channel = channel_at(&runtime->set, handle.id);
    runtime_lock(runtime);
    if (load_relaxed(&channel->slot.id) == handle.id)
        info = (struct peal_channel_info){
            .state = state_of(channel),
            .status = load_relaxed(&channel->cause),
            .provider = channel->connection.provider->kind,
            .poller = channel->poller->index + 1,
            .blueflame = channel->connection.blueflame,
            .mtu = channel->terms.mtu,
            .read_depth = channel->terms.read_depth,
            .max_inline = channel->connection.max_inline,
            .max_slices = load_relaxed(&channel->max_slices[0]),
            .max_receive_slices = load_relaxed(&channel->max_slices[1]),
            .domain = channel->domain,
            .gid_index = channel->connection.gid_index,
            .masked_atomic_sizes = channel->terms.masked_sizes,
            .max_send = load_relaxed(&channel->max_send),
            .work_requests = load_relaxed(&channel->counters.work_requests),
            .doorbells = load_relaxed(&channel->counters.doorbells),
            .cqes = load_relaxed(&channel->counters.cqes),
            .position = channel_position(channel, false),
        };
    runtime_unlock(runtime);
    return info.state ? sized_write(given, &info, sizeof info, "peal_channel_info") : refuse_unknown(handle);
}
