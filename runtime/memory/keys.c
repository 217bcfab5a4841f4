/* Gives out tokens and windows, with which a peer needs no import. Runs on the calling thread. */
#include <stdlib.h>

#include "pollers/queue/checks.h"
#include "ring/base/cancel.h"
#include "runtime/control/channel_control.h"
#include "verbs/soft/responder.h"

/* Under the lock. */
static int make_token(const struct poller_set *set, const struct channel *channel, struct peal_slice slice,
                      struct peal_token *token)
{
    const struct region *region = region_at(&set->regions, slice.region.id);
    const int extents = slice.length > 0 ? check_slice(set, channel, slice, PEAL_SEND) : 0;

    if (channel->rails)
        return refuse_right(WITHHELD_BY_RAILS, 0);
    if (extents < 0)
        return extents;
    if (extents != 1)
        return refuse(EINVAL, "a token needs at least one byte, and all of them in one extent of the region");
    if (!(load_relaxed(&region->flags) & REMOTE_RIGHTS))
        return refuse(EACCES, "the region has no remote rights: register it with PEAL_REMOTE_READ, _WRITE or "
                              "_ATOMIC, or use a window");

    const struct extent *extent = region_extent_at(region, slice.offset);
    if (!channel->connection.provider->cpu_moves_bytes && !extent->registration.mrs[channel->domain])
        return refuse(ENODEV, "the channel's device had failed when the region was made");
    *token = channel->connection.provider->cpu_moves_bytes
                 ? responder_token(region, slice.offset)
                 : (struct peal_token){range_iova(&extent->range) + slice.offset - extent->start,
                                       extent->registration.mrs[channel->domain]->rkey, 0};
    return 0;
}

int peal_export_token(struct peal_runtime *runtime, struct peal_channel handle, struct peal_slice slice,
                      struct peal_token *token)
{
    PUT_OFF_CANCELLATION();
    int result = token ? runtime_check(runtime) : refuse(EINVAL, "the place for the token is NULL");

    if (result < 0)
        return result;
    runtime_lock(runtime);
    const struct channel_control *control = channel_control_find(runtime, handle);
    result = control ? make_token(&runtime->set, control->channel, slice, token) : -ENOTCONN;
    runtime_unlock(runtime);
    return result;
}

/* The channel is pinned. */
static int add_windows(struct channel *channel, struct peal_window *given, uint32_t count)
{
    struct connection *connection = &channel->connection;
    const struct domain *domain = connection->source->domain;
    struct windows *earlier = NULL;

    if (connection->type != CONNECTION_RC)
        return refuse(EOPNOTSUPP, "a channel with PEAL_UNRELIABLE or PEAL_DATAGRAMS has no windows");
    if (channel->outage)
        return refuse(EOPNOTSUPP, "a window ends with its connection, so a channel with a resume_timeout or "
                                  "rails has none; use peal_grant()");
    if (!domain->can.windows || !connection->provider->windows_open)
        return refuse(EOPNOTSUPP, "%s lacks memory windows of type 2; use peal_grant()",
                      provider_title(connection->provider, domain));

    struct windows *windows = calloc(1, sizeof *windows + count * sizeof *windows->all +
                                            channel->send_depth * sizeof *windows->unclosed);
    if (!windows)
        return refuse(ENOMEM, "no memory for a channel's windows");
    windows->count = count;
    windows->unclosed = (uint32_t *)(void *)&windows->all[count];

    int result = domain->provider->windows_open(domain, windows);
    /* WINDOWS: they are built before the poller can find them. Pairs with connection_windows(). */
    if (result == 0 && !atomic_compare_exchange_strong(&connection->windows, &earlier, windows)) {
        if (domain->provider->windows_close)
            domain->provider->windows_close(windows);
        result = refuse(EEXIST, "this channel has its %u windows already", earlier->count);
    }
    if (result < 0) {
        free(windows);
        return result;
    }
    for (uint32_t i = 0; i < count; i++)
        given[i] = (struct peal_window){{load_relaxed(&channel->slot.id)}, {.key = windows->all[i].key}};
    store_relaxed(&channel->window_turn_mask, windows->turn_mask);
    return 0;
}

int peal_window_alloc(struct peal_runtime *runtime, struct peal_channel handle, struct peal_window *windows,
                      size_t count)
{
    PUT_OFF_CANCELLATION();
    struct channel_control *control = NULL;
    int result = runtime_check_may_block(runtime);

    if (result < 0)
        return result;
    if (!windows || count - 1 >= PEAL_WINDOWS_MAX)
        return refuse(EINVAL,
                      "count is %zu: a channel takes 1 to %d windows, and their place may not be NULL", count,
                      PEAL_WINDOWS_MAX);
    if ((result = channel_control_pin(runtime, handle, &control)) < 0)
        return result;
    result = add_windows(control->channel, windows, (uint32_t)count);
    channel_control_unpin(control);
    return result;
}
