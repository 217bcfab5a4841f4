/* Finds, pins and describes channels by their handles. Any thread. */
#include "runtime/control/channel_control.h"

#include <inttypes.h>

#include "pollers/state/subscription.h"
#include "verbs/base/error.h"

static int refuse_unknown(struct peal_channel handle)
{
    return refuse(ENOTCONN, "channel %#" PRIx64 " %s", handle.id, why_no_channel(handle.id));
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
    if (control->is_interrupted)
        return PEAL_CHANNEL_INTERRUPTED;
    return control->connected ? PEAL_CHANNEL_CONNECTED : PEAL_CHANNEL_PREPARED;
}

static uint32_t moving_to(const struct channel *channel)
{
    const struct channel_control *control = channel->owner;

    return control && control->mover ? control->mover->to + 1 : 0;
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
            .blueflame = load_relaxed(&channel->connection.blueflame),
            .mtu = channel->terms.mtu,
            .read_depth = channel->terms.read_depth,
            .max_inline = channel->connection.max_inline,
            .max_slices = load_relaxed(&channel->max_slices[0]),
            .max_receive_slices = load_relaxed(&channel->max_slices[1]),
            .domain = load_relaxed(&channel->source_domain),
            .gid_index = load_relaxed(&channel->connection.gid_index),
            .masked_atomic_sizes = channel->terms.masked_sizes,
            .max_send = load_relaxed(&channel->max_datagram) ? load_relaxed(&channel->max_datagram)
                                                             : load_relaxed(&channel->max_send),
            .work_requests = load_relaxed(&channel->counters.work_requests),
            .doorbells = load_relaxed(&channel->counters.doorbells),
            .cqes = load_relaxed(&channel->counters.cqes),
            .position = channel_position(channel, false),
            .vendor_syndrome = load_relaxed(&channel->vendor_syndrome),
            .moving_to = moving_to(channel),
            .resumes = load_relaxed(&channel->resumes),
            .rails = load_relaxed(&channel->rails_up),
        };
    runtime_unlock(runtime);
    return info.state ? sized_write(given, &info, sizeof info, "peal_channel_info") : refuse_unknown(handle);
}

int peal_channel_flow(struct peal_runtime *runtime, struct peal_channel handle, struct peal_flow *flow)
{
    const int result = flow ? runtime_check(runtime) : refuse(EINVAL, "the place for the flow is NULL");

    if (result < 0)
        return result;
    return channel_read_flow(channel_at(&runtime->set, handle.id), handle.id, flow) ? 0
                                                                                    : refuse_unknown(handle);
}
