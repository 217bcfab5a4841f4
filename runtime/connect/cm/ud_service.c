/* Addresses and sorts a station's datagrams, and beats to its contacts. Runs on the control thread. */
#include "runtime/connect/cm/ud_service.h"

#include <stdlib.h>

#include "runtime/connect/cm/ud_qp.h"
#include "verbs/base/error.h"

struct station {
    struct datagram_port port;
    struct list node;
    struct peal_runtime *runtime;
    notice_hearer *hear;
    struct list contacts;
};

struct contact {
    struct peer peer;
    struct list node;
    struct station *station;
    struct ibv_ah *address;
    uint32_t qp_number;
};

static void send_to(const struct contact *contact, struct datagram *datagram)
{
    struct station *station = contact->station;
    struct wire wire;

    datagram->to = contact->peer.id;
    datagram->notice.from = station->runtime->id;
    datagram->from_qp = station->port.qp->qp_num;

    const size_t length = datagram_encode(&wire, datagram);
    datagram_send(&station->port, contact->address, contact->qp_number, wire.bytes,
                  MIN(length, DATAGRAM_BYTES));
}

void contact_tell(struct contact *contact, const struct connection *connection, enum notice_kind kind)
{
    struct datagram datagram = {.to_address = connection->peer_address,
                                .notice = {kind, .from_address = connection->local.nic.address}};

    if (kind == NOTICE_READY)
        datagram.notice.endpoint = connection->local;
    send_to(contact, &datagram);
}

static struct contact *contact_find(const struct station *station, const struct runtime_id *id,
                                    uint32_t qp_number)
{
    list_for_each (node, &station->contacts) {
        struct contact *contact = container_of(node, struct contact, node);
        if (contact->qp_number == qp_number && runtime_id_equal(&contact->peer.id, id))
            return contact;
    }
    return NULL;
}

static void contact_free(struct contact *contact)
{
    list_remove(&contact->node);
    list_remove(&contact->peer.node);
    ibv_destroy_ah(contact->address);
    free(contact);
}

static void beat(struct peer *peer, bool is_lost)
{
    struct contact *contact = container_of(peer, struct contact, peer);

    /* This makes room for the next send, however many contacts there are. */
    station_catch_up(contact->station);
    if (list_is_empty(&peer->connections)) {
        if (datagram_port_is_idle(&contact->station->port) || is_lost)
            contact_free(contact);
    } else if (is_lost && !peer->heard) {
        list_for_each (node, &peer->connections)
            connection_lose_peer(container_of(node, struct connection, among_peers), -EHOSTDOWN);
    } else {
        send_to(contact, &(struct datagram){.notice.kind = NOTICE_BEAT});
    }
}

static int contact_make(struct station *station, const struct nic_path *path, const struct endpoint *peer,
                        struct contact **made)
{
    struct ibv_ah_attr address = path->address;
    struct contact *contact = malloc(sizeof *contact);

    if (!contact)
        return refuse(ENOMEM, "no memory to keep track of a peer");
    *contact = (struct contact){.peer = {.beat = beat, .id = peer->runtime},
                                .station = station,
                                .address = ibv_create_ah(station->port.domain->pd, &address),
                                .qp_number = peer->nic.datagram_qp};
    if (!contact->address) {
        free(contact);
        return domain_refuse(station->port.domain, "an address handle");
    }
    list_append(&station->contacts, &contact->node);
    heartbeat_add(&station->runtime->heartbeat, &contact->peer);
    *made = contact;
    return 0;
}

int contact_join(struct station *station, struct connection *connection, const struct nic_path *path,
                 const struct endpoint *peer, struct contact **joined)
{
    struct contact *contact = contact_find(station, &peer->runtime, peer->nic.datagram_qp);
    const int result = contact ? 0 : contact_make(station, path, peer, &contact);

    if (!contact)
        return result;
    contact->peer.heard = true;
    list_append(&contact->peer.connections, &connection->among_peers);
    *joined = contact;
    return 0;
}

void contact_leave(struct connection *connection)
{
    list_remove(&connection->among_peers);
}

static void hear(struct datagram_port *port, const uint8_t *bytes, size_t length)
{
    struct station *station = container_of(port, struct station, port);
    struct datagram datagram = {0};

    if (!datagram_decode(&datagram, bytes, length) || !runtime_id_equal(&datagram.to, &station->runtime->id))
        return;

    struct contact *contact = contact_find(station, &datagram.notice.from, datagram.from_qp);
    if (contact)
        contact->peer.heard = true;

    struct connection *connection =
        datagram.notice.kind == NOTICE_BEAT ? NULL : connection_at(station->runtime, datagram.to_address);
    if (connection && connection->call)
        station->hear(connection, &datagram.notice);
}

static struct station *station_find(const struct list *stations, const struct datagram_port *like)
{
    list_for_each (node, stations) {
        struct station *station = container_of(node, struct station, node);
        if (station->port.domain == like->domain && station->port.pkey_index == like->pkey_index)
            return station;
    }
    return NULL;
}

static int station_open(const struct station *model, struct list *stations, struct station **opened)
{
    struct station *station = malloc(sizeof *station);

    if (!station)
        return refuse(ENOMEM, "no memory for heartbeats");
    *station = *model;
    list_init(&station->contacts);

    const int result = datagram_port_open(&station->port);
    if (result < 0) {
        datagram_port_close(&station->port);
        free(station);
        return result;
    }
    list_append(stations, &station->node);
    *opened = station;
    return 0;
}

int station_take(struct list *stations, struct connection *connection, const struct nic_path *path,
                 notice_hearer *hearer, struct station **taken)
{
    struct peal_runtime *runtime = connection->runtime;
    const struct station model = {
        .port = {&runtime->control, connection->channel->qp.source->domain, path->pkey_index, .hear = hear},
        .runtime = runtime,
        .hear = hearer};
    struct station *station = station_find(stations, &model.port);
    const int result = station ? 0 : station_open(&model, stations, &station);

    if (result < 0)
        return result;
    connection->local.nic.datagram_qp = station->port.qp->qp_num;
    *taken = station;
    return 0;
}

void station_catch_up(struct station *station)
{
    datagram_port_poll(&station->port);
}

void stations_close_all(struct list *stations)
{
    list_for_each (node, stations) {
        struct station *station = container_of(node, struct station, node);
        datagram_port_close(&station->port);
        list_for_each (each, &station->contacts)
            contact_free(container_of(each, struct contact, node));
        free(station);
    }
}
