/* Takes a DC connection from opening to closing. Runs on the threads that make and end channels. */
#include <stdlib.h>

#include "ring/base/lines.h"
#include "verbs/base/error.h"
#include "verbs/dc/dc.h"
#include "verbs/os/random.h"

#define SETTING(key, field)                                                                    \
    {                                                                                          \
#key, offsetof(struct peal_transport, field), sizeof((struct peal_transport){0}.field) \
    }

/* What a device keeps in the target or in an initiator, and not in a WQE. */
static const struct shared_setting {
    const char *key;
    size_t offset;
    size_t bytes;
} shared_settings[] = {
    SETTING(gid_index, gid_index),         SETTING(path_mtu, path_mtu),
    SETTING(retry_count, retry_count),     SETTING(rnr_retry_count, rnr_retry_count),
    SETTING(read_depth, read_depth),       SETTING(pkey_index, pkey_index),
    SETTING(service_level, service_level), SETTING(traffic_class, traffic_class),
    SETTING(ack_timeout, ack_timeout_ns),  SETTING(min_rnr_timer, min_rnr_timer_ns),
};

static int check_transport(const struct peal_transport *transport, const struct domain *domain)
{
    if (transport->send_psn || transport->receive_psn || transport->responder_depth)
        return refuse(EINVAL, "qp_type dc has no send_psn, receive_psn or responder_depth: leave them unset");
    if (~setting_or(transport->access, REMOTE_RIGHTS) & REMOTE_RIGHTS)
        return refuse(EINVAL, "with qp_type dc, access must be all, since a poller's channels share one "
                              "target; withhold rights from the regions instead");
    return nic_check_transport(transport, domain);
}

static int check_shared(const struct dc_source *source, const struct peal_transport *transport)
{
    for (const struct shared_setting *setting = shared_settings;
         setting < shared_settings + ARRAY_LENGTH(shared_settings); setting++)
        if (memcmp((const uint8_t *)transport + setting->offset,
                   (const uint8_t *)&source->transport + setting->offset, setting->bytes) != 0)
            return refuse(EINVAL,
                          "%s differs from that of poller %u's first channel with qp_type dc, whose queue "
                          "pairs this one would share; set it for the runtime",
                          setting->key, source->cq.nic.source.poller_index + 1);
    return 0;
}

static int connection_open(struct connection *connection, const struct connection_setup *setup)
{
    if (setup->srq->size < sizeof(uint32_t))
        return refuse(EINVAL, "with qp_type dc the runtime's receive_size must be at least 4");

    struct dc_connection *dc = lines_alloc(sizeof *dc);
    if (!dc)
        return refuse(ENOMEM, "no memory for a connection's state");
    connection->state = dc;
    dc->connection = connection;
    dc->source = dc_source_of(connection->source);
    dc->srq = setup->srq;
    dc->turn_end = connection->sends.queued;
    dc->signals_all = setup->transport->signal == PEAL_SIGNAL_ALL;
    dc->brackets_sends = setup->tally != NULL;
    if (!dc->signals_all && !dc->brackets_sends && connection->max_inline > DC_NAME_BYTES)
        dc->short_inline = MIN(connection->max_inline, UINT8_MAX) - DC_NAME_BYTES;
    dc->staged_end = &dc->staged;
    dc->words = setup->words;
    list_init(&dc->node);

    const int result = queue_pair_adopt(connection, setup);
    return result < 0 ? result : dc_fence_open(dc);
}

/* The first connection's settings become those of the target and of every initiator. */
static int open_target(const struct dc_connection *dc, const struct endpoint *local)
{
    struct dc_source *source = dc->source;
    const struct nic_path path = nic_path_between(dc->connection, local, local);

    source->transport = dc->nic.transport;
    source->attr = nic_attributes(dc->connection, &path, local->nic.mtu);
    source->attr.port_num = path.address.port_num;
    source->attr.qp_access_flags = nic_rights(dc->connection, REMOTE_RIGHTS);
    source->attr.max_rd_atomic = (uint8_t)nic_initiator_depth(dc->connection);
    return dc_open_target(source, dc->srq);
}

/* Under the lock. A connection adds an initiator, until the pool is whole. */
static int join(struct dc_connection *dc, struct endpoint *local)
{
    struct dc_source *source = dc->source;
    struct nic_qp *nic = &dc->nic;
    int result = source->target ? check_shared(source, &nic->transport) : 0;

    if (source->target) {
        nic->transport.path_mtu = UINT32_C(128) << source->attr.path_mtu;
        nic->transport.gid_index = PEAL_EXACTLY(source->gid_index);
    }
    if (result < 0 || (result = nic_describe(dc->connection, local)) < 0)
        return result;
    /* A target has one P_Key, so it takes the one that reaches more peers. */
    nic->pkey_indexes[0] = nic->pkey_indexes[1];
    local->nic.offers.pkeys[0] = local->nic.offers.pkeys[1];
    source->gid_index = load_relaxed(&dc->connection->gid_index);
    if (!source->target && (result = open_target(dc, local)) < 0)
        return result;
    if (load_relaxed(&source->initiator_count) < MIN(source->connection_count + 1, DC_INITIATORS) &&
        (result = dc_add_initiator(source)) < 0)
        return result;

    while (le64toh(dc->name) <= source->slot_mask)
        dc->name = htole64((random_u64() & ~(DC_WRITTEN | source->slot_mask)) |
                           (dc->connection->address & UINT16_MAX));
    source->connection_count++;
    nic->qp = source->target;
    dc->connection->blueflame = source->initiators[0]->qp.blueflame_units > 0;
    return 0;
}

static int describe(struct connection *connection, struct endpoint *local)
{
    struct dc_connection *dc = connection->state;

    pthread_mutex_lock(&dc->source->lock);
    const int result = join(dc, local);
    pthread_mutex_unlock(&dc->source->lock);
    if (result < 0)
        return result;
    local->is_dc = true;
    local->masked_sizes &= connection->source->domain->can.dc_atomic_sizes;
    local->nic.qp_number = dc->nic.qp->qp_num;
    local->nic.dc =
        (struct dc_endpoint){dc->source->key, le64toh(dc->name), dc->source->retry_ns, dc->closing_mr->rkey};
    return 0;
}

static _Atomic(struct dc_connection *) *slot_of(const struct dc_connection *dc)
{
    return &dc->source->slots[le64toh(dc->name) & dc->source->slot_mask];
}

static void connection_publish(struct connection *connection)
{
    struct dc_connection *dc = connection->state;

    /* NAME: the connection is built before a message can find it. Pairs with dc_find(). */
    store_release(slot_of(dc), dc);
}

static int check_peer(const struct endpoint *local, const struct endpoint *peer)
{
    const int result = nic_check_peer(local, peer);

    if (result == 0 && local->nic.mtu != peer->nic.mtu)
        return refuse(EINVAL,
                      "qp_type dc needs one MTU, and the two ends have %u and %u; set path_mtu at both",
                      local->nic.mtu, peer->nic.mtu);
    return result;
}

/* Only the handle's address vector is kept, since a WQE holds all of that. */
static int connection_connect(struct connection *connection, const struct connection_ends *ends,
                              struct connection_limits *limits)
{
    const struct domain *domain = connection->source->domain;
    const struct nic_endpoint *peer = &ends->peer->nic;
    struct dc_connection *dc = connection->state;
    struct mlx5dv_ah direct = {0};
    int result = check_peer(ends->local, ends->peer);

    if (result < 0)
        return result;

    struct nic_path path = nic_path_between(connection, ends->local, ends->peer);
    struct ibv_ah *ah = ibv_create_ah(domain->pd, &path.address);
    if (!ah && errno == ETIMEDOUT && dc->nic.is_roce)
        return -EAGAIN;
    if (!ah || (errno = mlx5dv_init_obj(&(struct mlx5dv_obj){.ah = {ah, &direct}}, MLX5DV_OBJ_AH)))
        result =
            refuse_errno("%s cannot make an address handle for the peer (is there a route between the two "
                         "GIDs?)",
                         domain_name(domain));
    else
        dc->vector = *direct.av;
    if (ah)
        ibv_destroy_ah(ah);
    dc->vector.key.dc_key = htobe64(peer->dc.key);
    dc->vector.dqp_dct |= htobe32(peer->qp_number | MLX5_EXTENDED_UD_AV);
    dc->words->peer_name = dc->peer_name = htole64(peer->dc.name & ~DC_WRITTEN);
    dc_fence_aim(dc, peer);
    limits->mtu = ends->local->nic.mtu;
    limits->read_depth = dc->source->attr.max_rd_atomic;
    return result;
}

static void connection_halt(struct connection *connection)
{
    const struct dc_connection *dc = connection->state;
    const struct dc_initiator *doomed = load_acquire(&dc->doomed);

    /* If the device refuses, no flush comes, and the channel ends by its deadline. */
    if (doomed)
        (void)ibv_modify_qp(doomed->qp.nic.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
    dc_bar(connection);
    /* The target reports every buffer that it takes, whatever becomes of the connection. */
    connection->source->domain->services->tell(connection, (struct async_event){ASYNC_LAST_WQE, 0});
}

static void connection_destroy(struct connection *connection)
{
    const struct dc_connection *dc = connection->state;

    if (dc->initiator)
        dc_reset(dc->source, dc->initiator);
    dc_bar(connection);
}

static void forget(struct connection *connection)
{
    struct dc_connection *dc = connection->state;

    if (dc->parting)
        dc->parting->qp.connection = NULL;
    dc->parting = NULL;
    if (dc->name && load_relaxed(slot_of(dc)) == dc)
        store_relaxed(slot_of(dc), NULL);
}

static void connection_close(struct connection *connection)
{
    struct dc_connection *dc = connection->state;

    pthread_mutex_lock(&dc->source->lock);
    dc->source->connection_count -= dc->name != 0;
    pthread_mutex_unlock(&dc->source->lock);
    connection->is_stuck |= !mr_close(connection->source->domain, dc->closing_mr);
    nic_qp_close(connection);
}

const struct provider dc_provider = {
    .kind = PEAL_PROVIDER_MLX5,
    .variant = PROVIDER_MLX5_DC,
    .setting = "qp_type dc",
    .writes_credits = true,
    .flushes = true,
    .wide_results_big_endian = true,
    .pool_trailer = DC_NAME_BYTES,
    .check_transport = check_transport,
    .source_open = dc_source_open,
    .source_close = dc_source_close,
    .connection_open = connection_open,
    .describe = describe,
    .connection_publish = connection_publish,
    .check_peer = check_peer,
    .connect = connection_connect,
    .agree = nic_qp_agree,
    .tend = dc_tend,
    .connection_halt = connection_halt,
    .connection_destroy = connection_destroy,
    .fence = dc_fence,
    .connection_close = connection_close,
    .post_receives = count_receives,
    .arm = mlx5_arm,
    .stop = dc_stop,
    .drained = dc_drained,
    .forget = forget,
};
