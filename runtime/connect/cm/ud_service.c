/* Addresses and sorts a UD service's datagrams, and beats to its UD peers. Runs on the control thread. */
#include "runtime/connect/cm/ud_service.h"

#include <stdlib.h>

#include "runtime/connect/cm/ud_qp.h"
#include "runtime/control/heartbeat.h"
#include "verbs/base/error.h"

struct ud_service {
    struct ud_qp port;
    struct list node;
    struct peal_runtime *runtime;
    ud_receiver *hear;
    struct list ud_peers;
};

struct ud_peer {
    struct peer peer;
    struct list node;
    struct ud_service *service;
    struct ibv_ah *address;
    uint32_t qp_number;
    bool was_heard; /* since the last beat */
};

static void send_to(const struct ud_peer *ud_peer, struct datagram *datagram)
{
    struct ud_service *service = ud_peer->service;
    struct wire wire;

    datagram->to = ud_peer->peer.id;
    datagram->message.from = service->runtime->id;
    datagram->from_qp = service->port.qp->qp_num;

    const size_t length = datagram_encode(&wire, datagram);
    ud_qp_send(&service->port, ud_peer->address, ud_peer->qp_number, wire.bytes, MIN(length, DATAGRAM_BYTES));
}

void ud_peer_tell(struct ud_peer *ud_peer, const struct channel_control *control, enum ud_message_kind kind)
{
    struct datagram datagram = {.to_address = control->peer_address,
                                .message = {kind, .from_address = control->local.address}};

    if (kind == UD_READY)
        datagram.message.endpoint = control->local;
    send_to(ud_peer, &datagram);
}

static struct ud_peer *ud_peer_find(const struct ud_service *service, const struct runtime_id *id,
                                    uint32_t qp_number)
{
    list_for_each (node, &service->ud_peers) {
        struct ud_peer *ud_peer = container_of(node, struct ud_peer, node);
        if (ud_peer->qp_number == qp_number && runtime_id_equal(&ud_peer->peer.id, id))
            return ud_peer;
    }
    return NULL;
}

static void ud_peer_free(struct ud_peer *ud_peer)
{
    list_remove(&ud_peer->node);
    list_remove(&ud_peer->peer.node);
    ibv_destroy_ah(ud_peer->address);
    free(ud_peer);
}

static bool has_beaten(struct peer *peer)
{
    struct ud_peer *ud_peer = container_of(peer, struct ud_peer, peer);

    /* This also makes room for the next send, however many peers there are. */
    ud_service_catch_up(ud_peer->service);

    const bool was_heard = ud_peer->was_heard;
    ud_peer->was_heard = false;
    return was_heard;
}

/* A peer without channels is freed once no send can still need its address handle. */
static void beat(struct peer *peer)
{
    struct ud_peer *ud_peer = container_of(peer, struct ud_peer, peer);

    if (!list_is_empty(&peer->channels))
        send_to(ud_peer, &(struct datagram){.message.kind = UD_BEAT});
    else if (ud_qp_is_idle(&ud_peer->service->port))
        ud_peer_free(ud_peer);
}

static void give_up(struct peer *peer)
{
    list_for_each (node, &peer->channels)
        channel_control_lose_peer(container_of(node, struct channel_control, among_peers), -EHOSTDOWN);
    if (list_is_empty(&peer->channels))
        ud_peer_free(container_of(peer, struct ud_peer, peer));
}

static int ud_peer_make(struct ud_service *service, const struct nic_path *path, const struct endpoint *peer,
                        struct ud_peer **made)
{
    struct ibv_ah_attr address = path->address;
    struct ud_peer *ud_peer = malloc(sizeof *ud_peer);

    if (!ud_peer)
        return refuse(ENOMEM, "no memory to keep track of a peer");
    *ud_peer =
        (struct ud_peer){.peer = {has_beaten, beat, give_up, peer->runtime, .poller = PEER_ON_ANY_POLLER},
                         .service = service,
                         .address = ibv_create_ah(service->port.domain->pd, &address),
                         .qp_number = peer->nic.datagram_qp};
    if (!ud_peer->address) {
        free(ud_peer);
        return domain_refuse(service->port.domain, "an address handle");
    }
    list_append(&service->ud_peers, &ud_peer->node);
    heartbeat_watch(service->runtime, &ud_peer->peer);
    *made = ud_peer;
    return 0;
}

int ud_peer_join(struct ud_service *service, struct channel_control *control, const struct nic_path *path,
                 const struct endpoint *peer, struct ud_peer **joined)
{
    struct ud_peer *ud_peer = ud_peer_find(service, &peer->runtime, peer->nic.datagram_qp);
    const int result = ud_peer ? 0 : ud_peer_make(service, path, peer, &ud_peer);

    if (!ud_peer)
        return result;
    ud_peer->was_heard = true;
    list_append(&ud_peer->peer.channels, &control->among_peers);
    *joined = ud_peer;
    return 0;
}

void ud_peer_leave(struct channel_control *control)
{
    list_remove(&control->among_peers);
}

static void hear(struct ud_qp *port, const uint8_t *bytes, size_t length)
{
    struct ud_service *service = container_of(port, struct ud_service, port);
    struct datagram datagram = {0};

    if (!datagram_decode(&datagram, bytes, length) || !runtime_id_equal(&datagram.to, &service->runtime->id))
        return;

    struct ud_peer *ud_peer = ud_peer_find(service, &datagram.message.from, datagram.from_qp);
    if (ud_peer)
        ud_peer->was_heard = true;

    struct channel_control *control =
        datagram.message.kind == UD_BEAT ? NULL : channel_control_at(service->runtime, datagram.to_address);
    if (control)
        service->hear(control, &datagram.message);
}

static struct ud_service *ud_service_find(const struct list *services, const struct ud_qp *like)
{
    list_for_each (node, services) {
        struct ud_service *service = container_of(node, struct ud_service, node);
        if (service->port.domain == like->domain && service->port.pkey_index == like->pkey_index)
            return service;
    }
    return NULL;
}

static int ud_service_open(const struct ud_service *model, struct list *services, struct ud_service **opened)
{
    struct ud_service *service = malloc(sizeof *service);

    if (!service)
        return refuse(ENOMEM, "no memory for heartbeats");
    *service = *model;
    list_init(&service->ud_peers);

    const int result = ud_qp_open(&service->port);
    if (result < 0) {
        ud_qp_close(&service->port);
        free(service);
        return result;
    }
    list_append(services, &service->node);
    *opened = service;
    return 0;
}

int ud_service_take(struct list *services, struct channel_control *control, const struct nic_path *path,
                    ud_receiver *receiver, struct ud_service **taken)
{
    struct peal_runtime *runtime = control->runtime;
    const struct ud_service model = {
        .port = {&runtime->loop, control->channel->connection.source->domain, path->pkey_index, .hear = hear},
        .runtime = runtime,
        .hear = receiver};
    struct ud_service *service = ud_service_find(services, &model.port);
    const int result = service ? 0 : ud_service_open(&model, services, &service);

    if (result < 0)
        return result;
    control->local.nic.datagram_qp = service->port.qp->qp_num;
    *taken = service;
    return 0;
}

void ud_service_catch_up(struct ud_service *service)
{
    ud_qp_poll(&service->port);
}

void ud_services_close_all(struct list *services)
{
    list_for_each (node, services) {
        struct ud_service *service = container_of(node, struct ud_service, node);
        ud_qp_close(&service->port);
        list_for_each (each, &service->ud_peers)
            ud_peer_free(container_of(each, struct ud_peer, node));
        free(service);
    }
}
