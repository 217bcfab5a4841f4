/* Builds and frees a channel, off its poller: all its memory is mapped, faulted in and registered here. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "pollers/state/pool.h"
#include "pollers/state/queue.h"
#include "verbs/base/error.h"
#include "verbs/device/loss.h"
#include "verbs/os/pages.h"

#define LIST_PATH(kind, name) [kind] = &name##_path,

const struct path *resumable_path_of(const struct provider *provider)
{
    static const struct path *const paths[] = {FOR_EACH_RESUMABLE(LIST_PATH)};

    return provider_number(provider) < ARRAY_LENGTH(paths) ? paths[provider_number(provider)] : NULL;
}

static uint8_t *lay_out(struct channel *channel, const struct channel_setup *setup, struct layout *layout)
{
    const uint32_t buffers = load_relaxed(&channel->buffer_count);
    struct connection *connection = &channel->connection;

    connection->receives.ops = layout_take(layout, connection->receives.mask + 1, sizeof(void *));
    channel->requests = layout_take(layout, buffers + EVENT_SLOTS, sizeof(struct request));
    channel->pieces = layout_take(layout, PIECES_MAX, sizeof(struct request));
    channel->piece_sges = layout_take(layout, (size_t)PIECES_MAX * channel->max_sges, sizeof(struct sge));
    channel->outage = setup->resumes ? layout_take(layout, 1, sizeof *channel->outage) : NULL;
    channel->rails = setup->rails ? layout_take(layout, 1, sizeof *channel->rails) : NULL;
    return layout_take_buffers(layout, channel->pool ? 0 : buffers, setup->buffers);
}

static void reset(struct channel *channel, const struct channel_setup *setup)
{
    const struct domain *domain = setup->source->domain;
    const struct provider *provider = setup->source->provider;

    /* All but the atomic fields, which submitters with stale handles may be reading. */
    memset(&channel->connection, 0, sizeof *channel - offsetof(struct channel, connection));
    /* OWNER: a submitter that reads these new values sees its old handle closed. Pairs with check_op(). */
    store_release(&channel->poller_index, setup->poller->index);
    store_release(
        &channel->place,
        setup->poller->index << PLACE_POLLER_SHIFT | (setup->type == CONNECTION_RC ? 0U : PLACE_UNRELIABLE) |
            (domain->can.lacks_send_with_invalidate || !provider->windows_open ? PLACE_NO_INVALIDATE : 0U) |
            (setup->resumes ? PLACE_RESUMABLE : 0U) |
            (setup->shares_pool && setup->buffers.size == 0 ? PLACE_FILLS_RECEIVES : 0U) |
            provider_number(provider));
    store_relaxed(&channel->domain_bit,
                  setup->rails
                      ? bit_of_rails(setup->rails)
                      : UINT64_C(1) << (domain->index + (setup->type == CONNECTION_UC ? PINNED_SHIFT : 0)));
    store_relaxed(&channel->max_slices[0],
                  (uint16_t)setting_or(setup->transport->send_sge, domain->can.max_sges));
    store_relaxed(
        &channel->max_slices[1],
        (uint16_t)setting_or(setup->transport->receive_sge, setup->buffers.size ? 1 : domain->can.max_sges));
    store_relaxed(&channel->buffer_count, setup->buffers.size ? setup->receive_depth : 0);
    store_relaxed(&channel->max_send, UINT32_MAX);
    store_relaxed(&channel->max_datagram, 0);
    store_relaxed(&channel->key_rights, 0);
    store_relaxed(&channel->copy_remote_bits, 0);
    store_relaxed(&channel->window_turn_mask, 0);
    channel->connection = (struct connection){
        .sends = {COUNTER_ORIGIN, COUNTER_ORIGIN, COUNTER_ORIGIN},
        .receives = {COUNTER_ORIGIN, COUNTER_ORIGIN, COUNTER_ORIGIN,
                     power_of_two_from(setup->receive_depth) - 1,
                     .is_stack = domain->provider->cpu_moves_bytes && setup->buffers.size > 0},
        .type = (uint8_t)setup->type,
        .is_prepared = !setup->tentative && !setup->opening,
        .has_buffers = setup->buffers.size > 0 && setup->type != CONNECTION_UD &&
                       !(setup->shares_pool && domain->provider->srq_open),
        .provider = provider,
        .handed = &channel->handed,
        .source = setup->source,
        .address = address_of(load_relaxed(&channel->slot.id)),
        .max_inline = MIN(setting_or(setup->transport->inline_size, UINT32_MAX), domain->can.max_inline),
        .peer_user = geteuid(),
    };
    channel->poller = setup->poller;
    channel->domain = domain->index;
    store_relaxed(&channel->source_domain, domain->index);
    channel->send_link = &channel->oldest_send;
    channel->send_end = channel->used_before_forfeits = channel->used_after_forfeits = COUNTER_ORIGIN;
    channel->local_share = &setup->poller->local->shares[id_index(load_relaxed(&channel->slot.id))];
    channel->straight_route = ROUTE_RING;
    channel->path = setup->resumes ? resumable_path_of(provider) : setup->source->path;
    store_relaxed(&channel->words.inbound.credits, 0);
    memset(&channel->words.inbound.position, 0,
           sizeof channel->words - offsetof(struct credit_words, inbound.position));
    store_relaxed(&channel->send_room, 0);
    store_relaxed(&channel->credit_limit, COUNTER_ORIGIN);
    store_relaxed(&channel->credits_used, COUNTER_ORIGIN);
    channel->takes_plainly = !setup->shares_pool;
    channel->is_tentative = setup->tentative;
    channel->starts_itself = setup->opening != 0;
    channel->has_opening = setup->opening && (setup->handler || setup->queue);
    channel->is_unannounced = setup->tentative || channel->has_opening;
    channel->returned = !channel->has_opening + (uint32_t)(EVENT_SLOTS - EVENT_INTERRUPTED_SLOT);
    channel->max_sges = load_relaxed(&channel->max_slices[0]);
    channel->handler = setup->handler;
    channel->context = setup->context;
    channel->handlers_route = setup->handler ? ROUTE_HANDLER : ROUTE_LOCAL;
    channel->send_depth = setup->send_depth;
    channel->receive_depth = setup->receive_depth;
    channel->has_events = setup->handler || setup->queue;
    channel->credit.route = ROUTE_CREDIT;
    channel->pool_share = (struct pool_share){
        .window = setup->pool_kind == POOL_PLAIN ? setup->receive_depth : 1, .lap_start = COUNTER_ORIGIN};
    channel->commands.message.run = channel_take_commands;
}

static struct request *make_event(struct channel *channel, const struct channel_setup *setup, uint32_t index,
                                  enum peal_kind kind)
{
    struct request *request = &channel->requests[index];
    const struct peal_queue *queue = setup->queue;

    request->record = (struct record){.tag = setup->tag,
                                      .channel = load_relaxed(&channel->slot.id),
                                      .kind = (uint16_t)kind,
                                      .state = RECORD_PENDING};
    request->route = ROUTE_HANDLER;
    request->ring_pair = NULL;
    if (queue)
        request_route_to_queue(request, setup->poller, queue);
    return request;
}

static int register_buffers(struct channel *channel, struct range buffers)
{
    const struct domains *domains = &channel->poller->set->domains;
    int result = range_register(&buffers, channel->connection.source->domain, 0, &channel->buffers_mr);

    for (uint32_t i = 1; result == 0 && channel->rails && i <= channel->rails->count; i++)
        if (i != channel->domain && !domain_is_lost(&domains->all[i]))
            result = range_register(&buffers, &domains->all[i], 0, &rail_of(channel->rails, i)->buffers_mr);
    return result;
}

/* Returns whether the buffers may be freed. */
static bool deregister_buffers(struct channel *channel)
{
    const struct domains *domains = &channel->poller->set->domains;
    bool are_free = mr_close(channel->connection.source->domain, channel->buffers_mr);

    for (uint32_t i = 1; channel->memory && channel->rails && i <= channel->rails->count; i++)
        are_free &= mr_close(&domains->all[i], rail_of(channel->rails, i)->buffers_mr);
    return are_free;
}

static int open_buffers(struct channel *channel, const struct channel_setup *setup, uint8_t *bytes)
{
    const uint32_t count = load_relaxed(&channel->buffer_count);
    const size_t stride = buffer_stride(setup->buffers);
    struct pool_share *share = &channel->pool_share;

    if (count > 0 && !channel->pool) {
        const int result = register_buffers(channel, range_of(bytes, count * stride));
        if (result < 0)
            return result;
    }
    for (uint32_t i = 0; i < count; i++, bytes += channel->pool ? 0 : stride) {
        struct request *request = make_event(channel, setup, i, PEAL_MESSAGE);
        request->record.data = bytes + (setup->type == CONNECTION_UD ? GRH_BYTES : 0);
        request->record.buffer = i;
        request->op = (struct op){OP_RECEIVE, 1, .length = setup->buffers.size,
                                  .local = {bytes, setup->buffers.size, local_key(channel->buffers_mr), 0}};
        if (channel->pool)
            fifo_push(&share->idle, &request->node);
        else
            receive_push(&channel->connection.receives, &request->op);
    }
    /*
     * With an SRQ the first window is only a count, so it is taken here. Without one, the poller lends its
     * buffer later.
     */
    for (; channel->pool && channel->pool->queue.srq && count > 0 && share->taken < share->window;
         share->taken++)
        receive_push(&channel->connection.receives, &request_in(fifo_pop(&share->idle))->op);
    /* The endpoint carries this first count. */
    channel->connection.advertised = channel->connection.receives.queued;
    make_event(channel, setup, count + EVENT_OPENING_SLOT, setup->opening);
    make_event(channel, setup, count + EVENT_CLOSED_SLOT, PEAL_CLOSED);
    make_event(channel, setup, count + EVENT_INTERRUPTED_SLOT, PEAL_INTERRUPTED);
    make_event(channel, setup, count + EVENT_RESUMED_SLOT, PEAL_RESUMED);
    return 0;
}

int channel_open(struct channel *channel, const struct channel_setup *setup)
{
    const struct provider *provider = setup->source->provider;
    struct layout layout = {0};

    reset(channel, setup);
    int result = setup->queue ? setup->poller->set->join(setup->queue, setup->poller) : 0;
    if (result == 0 && setup->shares_pool)
        result = pool_join(setup->poller, setup->source, setup->pool_kind, &channel->pool);
    if (result < 0)
        return result;
    lay_out(channel, setup, &layout);
    channel->memory_bytes = layout.bytes;
    channel->memory = pages_alloc_for_messages(layout.bytes, "a channel");
    if (!channel->memory)
        return -ENOMEM;
    layout = (struct layout){.base = (uintptr_t)channel->memory};

    uint8_t *buffers = lay_out(channel, setup, &layout);
    if (channel->rails)
        rails_init(channel->rails, channel, setup->rails);
    result = open_buffers(channel, setup, buffers);

    const struct connection_setup connection = {
        .send_depth = setup->send_depth,
        .receive_depth = setup->receive_depth,
        .send_sges = channel->max_sges,
        .receive_sges = load_relaxed(&channel->max_slices[1]),
        .receive_size = setup->buffers.size,
        .access = setting_or(setup->transport->access, REMOTE_RIGHTS),
        .transport = setup->transport,
        .qkey = setup->qkey,
        .srq = channel->pool && channel->pool->queue.srq ? &channel->pool->queue : NULL,
        .words = &channel->words,
        .tally = channel->outage ? &channel->outage->own : NULL,
        .credit_op = &channel->credit.op};
    if (channel->outage) {
        channel->outage->transport = *setup->transport;
        channel->outage->setup = connection;
        channel->outage->setup.transport = &channel->outage->transport;
    }
    return result < 0 ? result : provider->connection_open(&channel->connection, &connection);
}

bool channel_close_connection(struct channel *channel)
{
    struct connection *connection = &channel->connection;

    if (connection->state)
        connection->provider->connection_close(connection);
    connection->state = NULL;
    return !connection->is_stuck;
}

/* An attempt that has failed may have left the peer's counts in the credit words. */
int channel_reopen_connection(struct channel *channel)
{
    struct credit_words *words = &channel->words;

    store_relaxed(&words->inbound.credits, 0);
    store_relaxed(&words->inbound.length_taken, 0);
    store_relaxed(&words->inbound.forfeits, 0);
    store_relaxed(&words->inbound_length.receive, 0);
    return channel->connection.provider->connection_open(&channel->connection, &channel->outage->setup);
}

int channel_post_buffers(struct channel *channel)
{
    struct connection *connection = &channel->connection;

    if (connection->provider->post_receives && !connection->provider->post_receives(connection))
        return refuse(EIO, "%s refused a channel's first receives", domain_name(connection->source->domain));
    return 0;
}

void channel_publish(struct channel *channel)
{
    slot_publish(&channel->slot);
    if (channel->connection.provider->connection_publish)
        channel->connection.provider->connection_publish(&channel->connection);
}

void channel_close(struct channel *channel)
{
    struct connection *connection = &channel->connection;

    channel_await_flow_readers(channel);
    if (connection->state && channel->phase != PHASE_FINISHED) {
        if (connection->provider->connection_destroy)
            connection->provider->connection_destroy(connection);
        if (connection->provider->forget)
            connection->provider->forget(connection);
    }
    (void)channel_close_connection(channel);
    free(connection_windows(connection));
    if (channel->pool)
        pool_leave(channel->pool);
    if (deregister_buffers(channel))
        pages_free(channel->memory, channel->memory_bytes);
}
