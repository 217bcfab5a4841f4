/* A UD QP's addresses: makes address handles off the poller, and reads a datagram's source on the poller. */
#include <endian.h>
#include <infiniband/mlx5dv.h>
#include <stdlib.h>

#include "verbs/nic/nic.h"

enum {
    IPV4_HEADER_BYTES = 20, /* RoCE v2 over IPv4 puts it at the end of the GRH's room */
    IPV4_FIRST_BYTE = 0x45,
};

static void close_handle(struct destination *destination)
{
    if (destination->ah)
        ibv_destroy_ah(destination->ah);
    destination->ah = NULL;
}

void nic_resolve(const struct connection *connection, const struct endpoint *local,
                 struct destination *destination)
{
    const struct domain *domain = connection->source->domain;
    struct endpoint peer = {.nic.lid = destination->lid};
    struct mlx5dv_ah direct = {0};

    close_handle(destination);
    memcpy(peer.nic.gid, destination->gid, sizeof peer.nic.gid);
    if (nic_check_peer(local, &peer) < 0 || (local->fabric == FABRIC_INFINIBAND && peer.nic.lid == 0))
        return;

    struct nic_path path = nic_path_between(connection, local, &peer);
    destination->ah = ibv_create_ah(domain->pd, &path.address);
    if (destination->ah && connection->provider->kind == PEAL_PROVIDER_MLX5 &&
        mlx5dv_init_obj(&(struct mlx5dv_obj){.ah = {destination->ah, &direct}}, MLX5DV_OBJ_AH) != 0)
        close_handle(destination);
    destination->vector = direct.av;
}

void nic_destinations_close(struct destinations *cache)
{
    if (!cache)
        return;
    close_handle(&cache->sought);
    for (size_t i = 0; i < ARRAY_LENGTH(cache->all); i++)
        close_handle(&cache->all[i]);
    free(cache);
}

/* The bytes before an IPv4 header are undefined, so they may look like IPv6. The checksum then decides. */
static bool has_ipv4_header(const uint8_t *grh)
{
    const uint8_t *header = grh + GRH_BYTES - IPV4_HEADER_BYTES;
    uint32_t sum = 0;

    if (grh[0] >> 4 != 6 || header[0] != IPV4_FIRST_BYTE)
        return grh[0] >> 4 != 6;
    for (size_t i = 0; i < IPV4_HEADER_BYTES; i += 2)
        sum += (uint32_t)header[i] << 8 | header[i + 1];
    return sum % UINT16_MAX == 0;
}

void nic_take_datagram(const struct connection *connection, struct event *event, uint32_t qp_number,
                       uint16_t lid, bool has_grh)
{
    const struct nic_qp *nic = connection->state;
    struct peal_datagram_address source = {
        .qp_number = qp_number, .qkey = connection->destinations->qkey, .lid = nic->is_roce ? 0 : lid};

    if (unlikely(!receive_is_posted(&connection->receives)))
        return;

    uint8_t *grh = receive_next(&connection->receives)->local.address;
    if (nic->is_roce || has_grh)
        grh_read_source(grh, nic->is_roce && has_ipv4_header(grh), source.gid);
    memcpy(datagram_source(grh + GRH_BYTES), &source, sizeof source);
    event->length -= MIN(event->length, GRH_BYTES);
    event->flags |= EVENT_DATAGRAM;
}
