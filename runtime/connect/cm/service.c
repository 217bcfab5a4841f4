/* Addresses and sorts a UD service's datagrams, and beats to its UD peers. Runs on the control thread. */
#include "runtime/connect/cm/service.h"

#include <stdlib.h>

#include "runtime/connect/cm/control_qp.h"
#include "runtime/control/heartbeat.h"
#include "verbs/base/error.h"

struct cm_service {
    struct control_qp port;
    struct list node;
    struct peal_runtime *runtime;
    cm_receiver *hear;
    struct list cm_peers;
};

struct cm_peer {
    struct peer peer;
    struct list node;
    struct cm_service *service;
    struct ibv_ah *address;
    uint32_t qp_number;
    bool was_heard; /* since the last beat */
};

static void send_to(const struct cm_peer *cm_peer, struct datagram *datagram)
{
    struct cm_service *service = cm_peer->service;
    struct wire wire;

    datagram->to = cm_peer->peer.id;
    datagram->message.from = service->runtime->id;
    datagram->from_qp = service->port.qp->qp_num;

    const size_t length = datagram_encode(&wire, datagram);
    control_qp_send(&service->port, cm_peer->address, cm_peer->qp_number, wire.bytes,
                    MIN(length, DATAGRAM_BYTES));
}

void cm_peer_tell(struct cm_peer *cm_peer, const struct channel_control *control, enum cm_message_kind kind)
{
    struct datagram datagram = {.to_address = control->peer_address,
                                .message = {kind, .from_address = control->local.address}};

    if (kind == CM_READY)
        datagram.message.endpoint = control->local;
    send_to(cm_peer, &datagram);
}

static struct cm_peer *cm_peer_find(const struct cm_service *service, const struct runtime_id *id,
                                    uint32_t qp_number)
{
    list_for_each (node, &service->cm_peers) {
        struct cm_peer *cm_peer = container_of(node, struct cm_peer, node);
        if (cm_peer->qp_number == qp_number && runtime_id_equal(&cm_peer->peer.id, id))
            return cm_peer;
    }
    return NULL;
}

static void cm_peer_free(struct cm_peer *cm_peer)
{
    list_remove(&cm_peer->node);
    list_remove(&cm_peer->peer.node);
    ibv_destroy_ah(cm_peer->address);
    free(cm_peer);
}

static bool has_beaten(struct peer *peer)
{
    struct cm_peer *cm_peer = container_of(peer, struct cm_peer, peer);

    /* This also makes room for the next send, however many peers there are. */
    cm_service_catch_up(cm_peer->service);

    const bool was_heard = cm_peer->was_heard;
    cm_peer->was_heard = false;
    return was_heard;
}

/* A peer without channels is freed once no send can still need its address handle. */
static void beat(struct peer *peer)
{
    struct cm_peer *cm_peer = container_of(peer, struct cm_peer, peer);

    if (!list_is_empty(&peer->channels))
        send_to(cm_peer, &(struct datagram){.message.kind = CM_BEAT});
    else if (control_qp_is_idle(&cm_peer->service->port))
        cm_peer_free(cm_peer);
}

static void give_up(struct peer *peer)
{
    list_for_each (node, &peer->channels)
        channel_control_lose_peer(container_of(node, struct channel_control, among_peers), -EHOSTDOWN);
    if (list_is_empty(&peer->channels))
        cm_peer_free(container_of(peer, struct cm_peer, peer));
}

static int cm_peer_make(struct cm_service *service, const struct nic_path *path, const struct endpoint *peer,
                        struct cm_peer **made)
{
    struct ibv_ah_attr address = path->address;
    struct cm_peer *cm_peer = malloc(sizeof *cm_peer);

    if (!cm_peer)
        return refuse(ENOMEM, "no memory to keep track of a peer");
    *cm_peer =
        (struct cm_peer){.peer = {has_beaten, beat, give_up, peer->runtime, .poller = PEER_ON_ANY_POLLER},
                         .service = service,
                         .address = ibv_create_ah(service->port.domain->pd, &address),
                         .qp_number = peer->nic.datagram_qp};
    if (!cm_peer->address) {
        free(cm_peer);
        return domain_refuse(service->port.domain, "an address handle");
    }
    list_append(&service->cm_peers, &cm_peer->node);
    heartbeat_watch(service->runtime, &cm_peer->peer);
    *made = cm_peer;
    return 0;
}

int cm_peer_join(struct cm_service *service, struct channel_control *control, const struct nic_path *path,
                 const struct endpoint *peer, struct cm_peer **joined)
{
    struct cm_peer *cm_peer = cm_peer_find(service, &peer->runtime, peer->nic.datagram_qp);
    const int result = cm_peer ? 0 : cm_peer_make(service, path, peer, &cm_peer);

    if (!cm_peer)
        return result;
    cm_peer->was_heard = true;
    list_append(&cm_peer->peer.channels, &control->among_peers);
    *joined = cm_peer;
    return 0;
}

void cm_peer_leave(struct channel_control *control)
{
    list_remove(&control->among_peers);
}

static void hear(struct control_qp *port, const uint8_t *bytes, size_t length)
{
    struct cm_service *service = container_of(port, struct cm_service, port);
    struct datagram datagram = {0};

    if (!datagram_decode(&datagram, bytes, length) || !runtime_id_equal(&datagram.to, &service->runtime->id))
        return;

    struct cm_peer *cm_peer = cm_peer_find(service, &datagram.message.from, datagram.from_qp);
    if (cm_peer)
        cm_peer->was_heard = true;

    struct channel_control *control =
        datagram.message.kind == CM_BEAT ? NULL : channel_control_at(service->runtime, datagram.to_address);
    if (control)
        service->hear(control, &datagram.message);
}

static struct cm_service *cm_service_find(const struct list *services, const struct control_qp *like)
{
    list_for_each (node, services) {
        struct cm_service *service = container_of(node, struct cm_service, node);
        if (service->port.domain == like->domain && service->port.pkey_index == like->pkey_index)
            return service;
    }
    return NULL;
}

static int cm_service_open(const struct cm_service *model, struct list *services, struct cm_service **opened)
{
    struct cm_service *service = malloc(sizeof *service);

    if (!service)
        return refuse(ENOMEM, "no memory for heartbeats");
    *service = *model;
    list_init(&service->cm_peers);

    const int result = control_qp_open(&service->port);
    if (result < 0) {
        control_qp_close(&service->port);
        free(service);
        return result;
    }
    list_append(services, &service->node);
    *opened = service;
    return 0;
}

int cm_service_take(struct list *services, struct channel_control *control, const struct nic_path *path,
                    cm_receiver *receiver, struct cm_service **taken)
{
    struct peal_runtime *runtime = control->runtime;
    const struct cm_service model = {
        .port = {&runtime->loop, control->channel->connection.source->domain, path->pkey_index, .hear = hear},
        .runtime = runtime,
        .hear = receiver};
    struct cm_service *service = cm_service_find(services, &model.port);
    const int result = service ? 0 : cm_service_open(&model, services, &service);

    if (result < 0)
        return result;
    control->local.nic.datagram_qp = service->port.qp->qp_num;
    *taken = service;
    return 0;
}

void cm_service_catch_up(struct cm_service *service)
{
    control_qp_poll(&service->port);
}

void cm_services_close_all(struct list *services)
{
    list_for_each (node, services) {
        struct cm_service *service = container_of(node, struct cm_service, node);
        control_qp_close(&service->port);
        list_for_each (each, &service->cm_peers)
            cm_peer_free(container_of(each, struct cm_peer, node));
        free(service);
    }
}
