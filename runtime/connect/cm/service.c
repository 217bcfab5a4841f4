/* Addresses and sorts a service's messages, and beats to its peers. Runs on the control thread. */
#include "runtime/connect/cm/service.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "runtime/control/heartbeat.h"
#include "verbs/base/error.h"

enum {
    LINGER_NS = 100000000, /* at the close, since a message last left */
};

struct cm_service {
    struct list node;
    struct peal_runtime *runtime;
    const struct domain *domain;
    cm_receiver *hear;
    struct ibv_comp_channel *events; /* of all its CQs */
    struct watch watch;
    struct list qps;
    struct list peers;
};

/* A control QP of a service: an RC one for each peer, and a UD one for each partition that needs one. */
struct service_qp {
    struct control_qp control;
    struct list node;
    struct cm_service *service;
    struct cm_peer *peer; /* NULL on UD */
    struct list sequels;
};

struct cm_peer {
    struct peer peer;
    struct list node;
    struct service_qp *qp;
    struct ibv_ah *address; /* these two are for UD */
    uint32_t qp_number;
    bool is_watched; /* a channel has joined it, so `peer.id` is set and the heartbeat frees it */
    bool was_heard;  /* since the last beat */
    struct timer freeing;
};

static void run_sequels(struct service_qp *qp)
{
    list_for_each_of (struct cm_sequel, sequel, &qp->sequels, node)
        sequel->run(sequel);
}

static void qp_poll(struct service_qp *qp)
{
    control_qp_poll(&qp->control);
    if (control_qp_is_idle(&qp->control))
        run_sequels(qp);
}

static void qp_close(struct service_qp *qp)
{
    run_sequels(qp);
    list_remove(&qp->node);
    control_qp_close(&qp->control);
    free(qp);
}

static struct cm_peer *find_by_ud(const struct service_qp *qp, const struct runtime_id *id,
                                  uint32_t qp_number)
{
    list_for_each_of (struct cm_peer, peer, &qp->service->peers, node)
        if (peer->qp == qp && peer->qp_number == qp_number && cm_peer_is(peer, id))
            return peer;
    return NULL;
}

static void hear(struct control_qp *control_qp, const uint8_t *bytes, size_t length)
{
    const struct service_qp *qp = container_of(control_qp, struct service_qp, control);
    struct cm_service *service = qp->service;
    struct datagram datagram = {0};

    if (!datagram_decode(&datagram, bytes, length) || !runtime_id_equal(&datagram.to, &service->runtime->id))
        return;

    struct cm_peer *peer = qp->peer ? qp->peer : find_by_ud(qp, &datagram.message.from, datagram.from_qp);
    if (peer)
        peer->was_heard = true;

    struct channel_control *control =
        datagram.message.kind == CM_BEAT ? NULL : channel_control_at(service->runtime, datagram.to_address);
    if (control)
        service->hear(control, &datagram.message, qp->peer);
}

/* NULL sets `*result`. */
static struct service_qp *qp_open(struct cm_service *service, enum ibv_qp_type type, int *result)
{
    struct service_qp *qp = malloc(sizeof *qp);

    if (!qp) {
        *result = refuse(ENOMEM, "no memory for heartbeats");
        return NULL;
    }
    *qp = (struct service_qp){.control = {service->domain, type, .hear = hear}, .service = service};
    list_init(&qp->sequels);
    list_append(&service->qps, &qp->node);
    if ((*result = control_qp_open(&qp->control, service->events)) == 0)
        return qp;
    qp_close(qp);
    return NULL;
}

static void send_to(const struct cm_peer *peer, struct datagram *datagram)
{
    struct service_qp *qp = peer->qp;
    struct wire wire;

    datagram->message.from = qp->service->runtime->id;
    datagram->from_qp = qp->control.qp->qp_num;

    const size_t length = datagram_encode(&wire, datagram);
    control_qp_send(&qp->control, peer->address, peer->qp_number, wire.bytes, MIN(length, DATAGRAM_BYTES));
}

void cm_peer_tell(struct cm_peer *peer, const struct channel_control *control, enum cm_message_kind kind)
{
    struct datagram datagram = {.to = control->peer,
                                .to_address = control->peer_address,
                                .message = {kind, .from_address = control->local.address}};

    if (kind == CM_READY)
        datagram.message.endpoint = control->local;
    send_to(peer, &datagram);
}

bool cm_peer_await(struct cm_peer *peer, struct cm_sequel *sequel)
{
    const bool waits = peer->qp->peer && !control_qp_is_idle(&peer->qp->control);

    if (waits)
        list_append(&peer->qp->sequels, &sequel->node);
    return waits;
}

static void peer_free(struct cm_peer *peer)
{
    timer_cancel(&peer->freeing);
    list_remove(&peer->node);
    if (peer->is_watched)
        list_remove(&peer->peer.node);
    if (peer->address)
        ibv_destroy_ah(peer->address);
    if (peer->qp->peer)
        qp_close(peer->qp);
    free(peer);
}

static bool has_beaten(struct peer *base)
{
    struct cm_peer *peer = container_of(base, struct cm_peer, peer);

    /* On UD this also makes room for the next send, however many peers there are. */
    qp_poll(peer->qp);

    const bool was_heard = peer->was_heard;
    peer->was_heard = false;
    return was_heard;
}

/* A peer without channels is freed once no send can still need its QP or its address handle. */
static void beat(struct peer *base)
{
    struct cm_peer *peer = container_of(base, struct cm_peer, peer);

    if (!list_is_empty(&base->channels))
        send_to(peer, &(struct datagram){.to = base->id, .message.kind = CM_BEAT});
    else if (control_qp_is_idle(&peer->qp->control))
        peer_free(peer);
}

static void give_up(struct peer *base)
{
    list_for_each_of (struct channel_control, control, &base->channels, among_peers)
        channel_control_lose_peer(control, -EHOSTDOWN);
    if (list_is_empty(&base->channels))
        peer_free(container_of(base, struct cm_peer, peer));
}

/* NULL sets the message. */
static struct cm_peer *peer_make(struct service_qp *qp)
{
    struct cm_peer *peer = malloc(sizeof *peer);

    if (!peer) {
        (void)refuse(ENOMEM, "no memory to keep track of a peer");
        return NULL;
    }
    *peer = (struct cm_peer){.peer = {has_beaten, beat, give_up, .poller = PEER_ON_ANY_POLLER}, .qp = qp};
    list_append(&qp->service->peers, &peer->node);
    return peer;
}

int cm_peer_open(struct cm_service *service, struct channel_control *control, struct cm_peer **opened)
{
    int result = 0;
    struct service_qp *qp = qp_open(service, IBV_QPT_RC, &result);

    if (!qp)
        return result;
    if (!(*opened = qp->peer = peer_make(qp))) {
        qp_close(qp);
        return -ENOMEM;
    }
    control->local.nic.datagram_qp = qp->control.qp->qp_num;
    control->local.features |= FEATURE_RC_CONTROL;
    return 0;
}

int cm_peer_connect(struct cm_peer *peer, const struct control_target *target)
{
    peer->qp->control.pkey_index = target->path->pkey_index;
    return control_qp_start(&peer->qp->control, target);
}

static void free_unless_joined(struct timer *timer)
{
    struct cm_peer *peer = container_of(timer, struct cm_peer, freeing);

    if (!peer->is_watched)
        peer_free(peer);
}

/* Not at once, since the caller may be hearing one of the peer's messages. */
void cm_peer_drop(struct cm_peer *peer)
{
    timer_start(&peer->qp->service->runtime->loop, &peer->freeing, 0, free_unless_joined);
}

bool cm_peer_is(const struct cm_peer *peer, const struct runtime_id *id)
{
    return peer->is_watched && runtime_id_equal(&peer->peer.id, id);
}

struct cm_peer *cm_peer_prefer_known(struct cm_peer *fresh, const struct runtime_id *id)
{
    struct cm_peer *chosen = fresh;

    list_for_each_of (struct cm_peer, peer, &fresh->qp->service->peers, node) {
        const struct control_qp *known = &peer->qp->control;
        if (cm_peer_is(peer, id) && known->type == IBV_QPT_RC && !known->is_broken &&
            known->pkey_index == fresh->qp->control.pkey_index)
            chosen = peer;
    }
    return chosen;
}

static struct service_qp *find_ud_qp(const struct cm_service *service, const struct nic_path *path)
{
    list_for_each_of (struct service_qp, qp, &service->qps, node)
        if (qp->control.type == IBV_QPT_UD && qp->control.pkey_index == path->pkey_index)
            return qp;
    return NULL;
}

int cm_service_use_ud(struct cm_service *service, struct channel_control *control,
                      const struct nic_path *path)
{
    struct service_qp *qp = find_ud_qp(service, path);
    int result = 0;

    if (!qp) {
        if (!(qp = qp_open(service, IBV_QPT_UD, &result)))
            return result;
        qp->control.pkey_index = path->pkey_index;
        if ((result = control_qp_start(&qp->control, NULL)) < 0) {
            qp_close(qp);
            return result;
        }
    }
    control->local.nic.datagram_qp = qp->control.qp->qp_num;
    control->local.features &= ~(uint32_t)FEATURE_RC_CONTROL;
    return 0;
}

int cm_peer_by_ud(struct cm_service *service, const struct nic_path *path, const struct endpoint *endpoint,
                  struct cm_peer **found)
{
    struct service_qp *qp = find_ud_qp(service, path);
    struct ibv_ah_attr address = path->address;
    struct cm_peer *peer = find_by_ud(qp, &endpoint->runtime, endpoint->nic.datagram_qp);

    if (!peer) {
        if (!(peer = peer_make(qp)))
            return -ENOMEM;
        peer->qp_number = endpoint->nic.datagram_qp;
        if (!(peer->address = ibv_create_ah(service->domain->pd, &address))) {
            const int result = domain_refuse(
                service->domain,
                "the address handle that a cm:// peer of release 0.1 needs (upgrade that peer)");
            peer_free(peer);
            return result;
        }
    }
    *found = peer;
    return 0;
}

void cm_peer_join(struct cm_peer *peer, struct channel_control *control, const struct runtime_id *id)
{
    if (!peer->is_watched) {
        peer->is_watched = true;
        peer->peer.id = *id;
        heartbeat_watch(control->runtime, &peer->peer);
    }
    peer->was_heard = true;
    list_append(&peer->peer.channels, &control->among_peers);
}

void cm_peer_leave(struct channel_control *control)
{
    list_remove(&control->among_peers);
}

static void wake(struct watch *watch)
{
    struct cm_service *service = container_of(watch, struct cm_service, watch);
    struct ibv_cq *cq;
    void *context;

    if (ibv_get_cq_event(service->events, &cq, &context) != 0) {
        /* The descriptor of a device that has gone would stay readable. */
        if (errno != EAGAIN && errno != EINTR)
            loop_unwatch(&service->runtime->loop, watch);
        return;
    }

    struct service_qp *qp = container_of(context, struct service_qp, control);
    ibv_ack_cq_events(cq, 1);
    qp->control.is_broken |= ibv_req_notify_cq(cq, 0) != 0;
    qp_poll(qp);
}

/* Returns how many messages have left so far, and whether more are still to leave. */
static uint32_t poll_all(struct cm_service *service, bool *is_busy)
{
    uint32_t sent = 0;

    *is_busy = false;
    list_for_each_of (struct service_qp, qp, &service->qps, node) {
        qp_poll(qp);
        sent += qp->control.sent;
        *is_busy |= !control_qp_is_idle(&qp->control);
    }
    return sent;
}

void cm_service_catch_up(struct cm_service *service)
{
    (void)poll_all(service, &(bool){false});
}

static void linger(struct cm_service *service)
{
    int64_t deadline_ns = deadline_after(LINGER_NS);
    bool is_busy = true;

    list_for_each_of (struct service_qp, qp, &service->qps, node)
        qp->control.hear = NULL;
    for (uint32_t before = 0; is_busy && clock_now_ns() < deadline_ns; sched_yield()) {
        const uint32_t sent = poll_all(service, &is_busy);
        if (sent != before)
            deadline_ns = deadline_after(LINGER_NS);
        before = sent;
    }
}

static void service_close(struct cm_service *service)
{
    loop_unwatch(&service->runtime->loop, &service->watch);
    list_for_each_of (struct cm_peer, peer, &service->peers, node)
        peer_free(peer);
    list_for_each_of (struct service_qp, qp, &service->qps, node)
        qp_close(qp);
    if (service->events)
        ibv_destroy_comp_channel(service->events);
    free(service);
}

static int watch_events(struct cm_service *service)
{
    service->events = ibv_create_comp_channel(service->domain->context);
    if (!service->events || fcntl(service->events->fd, F_SETFL, O_NONBLOCK) != 0)
        return domain_refuse(service->domain, "a completion channel for heartbeats");
    service->watch.fd = service->events->fd;
    return loop_watch(&service->runtime->loop, &service->watch, EPOLLIN);
}

int cm_service_take(struct list *services, const struct channel_control *control, cm_receiver *receiver,
                    struct cm_service **taken)
{
    const struct domain *domain = control->channel->connection.source->domain;

    list_for_each_of (struct cm_service, service, services, node) {
        if (service->domain == domain) {
            *taken = service;
            return 0;
        }
    }

    struct cm_service *service = malloc(sizeof *service);
    if (!service)
        return refuse(ENOMEM, "no memory for heartbeats");
    *service = (struct cm_service){
        .runtime = control->runtime, .domain = domain, .hear = receiver, .watch = {-1, wake}};
    list_init(&service->qps);
    list_init(&service->peers);

    const int result = watch_events(service);
    if (result < 0) {
        service_close(service);
        return result;
    }
    list_append(services, &service->node);
    *taken = service;
    return 0;
}

uint32_t cm_services_count_channels(const struct list *services, const struct domain *domain)
{
    uint32_t count = 0;

    list_for_each_of (const struct cm_service, service, services, node)
        list_for_each_of (const struct cm_peer, peer, &service->peers, node)
            if (service->domain == domain && peer->is_watched)
                list_for_each_of (struct channel_control, control, &peer->peer.channels, among_peers)
                    count += control->channel->domain != domain->index;
    return count;
}

void cm_services_close(struct list *services, const struct domain *domain)
{
    list_for_each_of (struct cm_service, service, services, node) {
        if (domain && service->domain != domain)
            continue;
        linger(service);
        list_remove(&service->node);
        service_close(service);
    }
}
