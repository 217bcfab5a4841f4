/* The efa provider's domains and the life of its links. verbs/provider.h says where each function runs. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "verbs/base/error.h"
#include "verbs/efa/beats.h"
#include "verbs/efa/efa.h"
#include "verbs/os/pages.h"
#include "verbs/os/random.h"

struct efa_domain {
    struct watch watch; /* the driver raises no event but that of a device that has gone */
    struct efa_beats beats;
};

static struct efa_beats *beats_of(const struct connection *connection)
{
    return &((struct efa_domain *)connection->source->domain->state)->beats;
}

static struct async_event lose_device(const struct connection *connection, void *unused)
{
    (void)connection;
    (void)unused;
    return (struct async_event){ASYNC_FAILED, -ENODEV};
}

static void hear(struct watch *watch)
{
    const struct domain *domain = container_of(watch, struct efa_domain, watch)->beats.domain;
    struct ibv_async_event event;

    if (ibv_get_async_event(domain->context, &event) != 0) {
        if (errno != EAGAIN && errno != EINTR)
            loop_unwatch(domain->services->loop, watch);
        return;
    }
    if (event.event_type == IBV_EVENT_DEVICE_FATAL)
        domain->services->tell_each(domain, lose_device, NULL);
    ibv_ack_async_event(&event);
}

static int efa_domain_start(struct domain *domain)
{
    struct efa_domain *efa = domain->state = malloc(sizeof *efa);

    if (!efa)
        return refuse(ENOMEM, "no memory to watch the events of %s", domain_name(domain));
    efa->watch = (struct watch){domain->context->async_fd, hear};
    efa_beats_init(&efa->beats, domain);
    /* The events of the application's own context are the application's to take. */
    if (domain->is_borrowed)
        return 0;
    if (fcntl(efa->watch.fd, F_SETFL, O_NONBLOCK) != 0)
        return refuse_errno("cannot watch the events of %s", domain_name(domain));
    return loop_watch(domain->services->loop, &efa->watch, EPOLLIN);
}

static void efa_domain_stop(struct domain *domain)
{
    struct efa_domain *efa = domain->state;

    if (!domain->is_borrowed)
        loop_unwatch(domain->services->loop, &efa->watch);
    efa_beats_close(&efa->beats);
    free(efa);
}

static void stop_sending(struct stream *stream)
{
    efa_link_fail(efa_link_of(stream), stream->cause);
}

static const struct stream_carrier carrier = {.send = efa_send,
                                              .receive = efa_receive,
                                              .await_room = efa_await_room,
                                              .failed = stop_sending,
                                              .start_bulk = efa_start_bulk};

static int efa_connection_open(struct connection *connection, const struct connection_setup *setup)
{
    const struct domain *domain = connection->source->domain;
    const int result = stream_connection_open(connection, setup);

    if (result < 0)
        return result;

    struct stream_qp *qp = connection->state;
    struct efa_link *link = qp->carrier_state = pages_reserve(sizeof *link, "a channel's stream");
    if (!link)
        return -ENOMEM;
    qp->responder.nics = 1U << domain->index;
    qp->tells_delivery = !stream_qp_may_resume(qp);
    link->source = efa_source_of(connection->source);
    link->qp = qp;
    link->mtu = MIN(link->source->srd.receive_bytes, setting_or(setup->transport->path_mtu, UINT32_MAX));
    link->token = random_u64();
    list_init(&link->poster);
    list_init(&link->failure);
    list_init(&link->bulk.holder);
    list_init(&link->bulk.mover);
    stream_init(&link->stream, &carrier, &link->source->streams);
    link->outbox = pages_alloc(sizeof *link->outbox, "a channel's packets");

    struct range range = range_of(link->outbox, sizeof *link->outbox);
    range.iova_offset = link->iova_offset = random_iova_offset(range.length);
    return link->outbox ? efa_qp_register(&link->source->srd, domain, range, &link->outbox_mr) : -ENOMEM;
}

/* A bulk QP cannot refuse what its device can do, so a channel that withholds any of that gets none. */
static uint32_t bulk_rights_of(const struct efa_link *link)
{
    const uint32_t rights = link->source->streams.source.domain->can.srd.rights;

    return (rights | PEAL_REMOTE_READ) & ~link->qp->responder.access ? 0 : rights;
}

static int efa_describe(struct connection *connection, struct endpoint *local)
{
    const struct efa_link *link = efa_link_of_connection(connection);
    const struct efa_source *source = link->source;

    local->fabric = FABRIC_EFA;
    local->max_message = UINT64_MAX;
    local->efa = (struct efa_endpoint){.format = EFA_FORMAT << 16 | STREAM_FORMAT,
                                       .qp_number = source->srd.qp->qp_base.qp_num,
                                       .qkey = source->srd.qkey,
                                       .mtu = link->mtu,
                                       .rights = bulk_rights_of(link),
                                       .token = link->token};
    memcpy(local->efa.gid, source->gid, sizeof source->gid);
    return connection->is_prepared ? efa_beats_describe(beats_of(connection), &local->efa) : 0;
}

static int efa_check_peer(const struct endpoint *local, const struct endpoint *peer)
{
    if (peer->efa.format != local->efa.format)
        return refuse(EPROTONOSUPPORT,
                      "the peer's packets have format %#x, and this end's %#x; upgrade the older",
                      peer->efa.format, local->efa.format);
    if (peer->efa.beats.qp_number > UINT16_MAX)
        return refuse(EINVAL, "the peer's queue pair for heartbeats, %#x, is out of range",
                      peer->efa.beats.qp_number);
    if (peer->efa.qp_number > UINT16_MAX || peer->efa.mtu < EFA_MTU_MIN || peer->address == 0)
        return refuse(EINVAL, "the peer's queue pair %#x, MTU %u or address %#x is out of range",
                      peer->efa.qp_number, peer->efa.mtu, peer->address);
    return 0;
}

static int efa_connect(struct connection *connection, const struct connection_ends *ends,
                       struct connection_limits *limits)
{
    struct efa_link *link = efa_link_of_connection(connection);
    const struct efa_endpoint *local = &ends->local->efa, *peer = &ends->peer->efa;
    const uint32_t rights = local->rights & peer->rights;
    int result = efa_check_peer(ends->local, ends->peer);

    if (result < 0 || (result = efa_find_host(link->source, peer->gid, &link->host)) < 0 ||
        (connection->is_prepared &&
         (result = efa_contact_take(beats_of(connection), ends->peer, &link->contact)) < 0))
        return result;
    stream_connect(connection, ends->peer, limits);
    limits->mtu = MIN(local->mtu, peer->mtu);
    link->route = (struct efa_route){link->host->ah, peer->qp_number, peer->qkey};
    link->payload_bytes = limits->mtu - (uint32_t)sizeof(struct efa_header);
    link->peer_address = ends->peer->address;
    link->peer_token = peer->token;
    link->qp->bulk_kinds =
        (rights & PEAL_REMOTE_READ ? 1U << OP_READ : 0) | (rights & PEAL_REMOTE_WRITE ? 1U << OP_WRITE : 0);
    /* CONNECTED: pairs with each load of it. */
    store_release(&link->is_connected, true);
    /* The peer must hear of this handshake even if nobody steps the poller for a while. */
    if (connection->is_prepared)
        efa_post_loose(link->source, link->route, efa_greeting(link));
    return 0;
}

static int efa_import(const struct domain *domain, const struct descriptor *descriptor, struct import *import)
{
    for (uint32_t i = 0; i < import->extent_count; i++) {
        import->extents[i].device_address = descriptor->extents[i].address;
        import->extents[i].device_key = descriptor->extents[i].keys[import->peer_domain];
    }
    return stream_import(domain, descriptor, import);
}

static void open_link(struct efa_link *link)
{
    const uint64_t caller = efa_sender(link->route.qkey, link->peer_address);

    /* The application gave its endpoint to one peer, and has taken that of another. */
    if (link->caller && link->caller != caller) {
        link->taken = link->ordered;
        efa_link_fail(link, -ECONNRESET);
    }
    link->caller = caller;
    link->is_open = true;
    stream_attach(&link->stream);
    stream_bind(&link->stream, link->qp->connection->address, &link->qp->expected, true);
    stream_has_input(&link->stream);
    if (link->error)
        stream_enlist(&link->source->failing, &link->failure);
}

static void efa_probe(struct connection *connection, bool is_overdue)
{
    struct efa_link *link = efa_link_of_connection(connection);

    if (is_overdue && !load_relaxed(&link->has_heard))
        efa_link_fail(link, -ETIMEDOUT);
    if (link->in_device == 0)
        link->owed |= 1U << EFA_ACK;
    efa_post(link);
}

/* A peer beats only once it has made its handshake. Until then it is efa_probe() that gives up on it. */
static bool efa_beat(const struct connection *connection)
{
    struct efa_link *link = efa_link_of_connection(connection);
    const uint32_t before = link->beats;

    link->beats = efa_contact_beat(beats_of(connection), link->contact);
    return link->beats != before || !load_relaxed(&link->has_heard);
}

static void efa_start(struct connection *connection)
{
    struct efa_link *link = efa_link_of_connection(connection);

    open_link(link);
    stream_start(connection);
    efa_link_tell_if_heard(link);
    efa_bulk_answer(link);
    efa_probe(connection, false);
}

static void efa_stop(struct connection *connection, int cause)
{
    struct efa_link *link = efa_link_of_connection(connection);

    /* The peer may have finished the handshake, and then it needs a goodbye. */
    if (!link->is_open && load_acquire(&link->is_connected))
        open_link(link);
    store_relaxed(&link->is_stopping, true);
    efa_bulk_stop(link);
    link->awaits_device = cause != -EHOSTDOWN && cause != -ENODEV && cause != -ENOLINK;
    stream_stop(connection, cause);
    if (!link->awaits_device || cause == -ESHUTDOWN || cause == -EPIPE || cause == -ECONNRESET)
        efa_link_fail(link, cause);
}

/* If the poller is stuck, it says no goodbye. */
static void efa_halt(struct connection *connection)
{
    const struct efa_link *link = efa_link_of_connection(connection);

    if (!load_relaxed(&link->is_stopping) && load_acquire(&link->is_connected))
        efa_post_loose(link->source, link->route,
                       (struct efa_header){link->token, .address = link->peer_address});
}

/* Packets cannot be flushed out of the shared QP. Those that outlast this wait hold no operation's buffer. */
static bool efa_is_flushed(struct connection *connection)
{
    struct efa_link *link = efa_link_of_connection(connection);

    if (link->completed == link->numbered && link->stream.batch.bytes == 0 && link->stream.goodbye_count == 0)
        efa_link_fail(link, -ECANCELED);
    return !link->awaits_device || link->source->is_broken || (link->error && link->in_device == 0);
}

static void efa_destroy(struct connection *connection)
{
    struct efa_link *link = connection->state ? efa_link_of_connection(connection) : NULL;

    if (!link)
        return;
    efa_bulk_destroy(link);
    if (link->contact)
        efa_contact_drop(beats_of(connection), link->contact);
    link->contact = NULL;
}

static void efa_forget(struct connection *connection)
{
    struct efa_link *link = efa_link_of_connection(connection);

    if (link) {
        mailbox_run(&link->source->streams.mail);
        if (link->is_open)
            stream_fail(&link->stream, -ECANCELED);
        stream_unlist(&link->failure);
        stream_unlist(&link->poster);
        efa_link_disown_requests(link);
    }
    stream_forget(connection);
}

static void efa_connection_close(struct connection *connection)
{
    struct efa_link *link = efa_link_of_connection(connection);

    if (link && mr_close(connection->source->domain, link->outbox_mr))
        pages_free(link->outbox, sizeof *link->outbox);
    if (link)
        stream_destroy(&link->stream);
    pages_free(link, sizeof *link);
    stream_connection_close(connection);
}

const struct provider efa_provider = {
    .kind = PEAL_PROVIDER_EFA,
    .cpu_moves_bytes = true,
    .domain_start = efa_domain_start,
    .domain_stop = efa_domain_stop,
    .source_open = efa_source_open,
    .source_close = efa_source_close,
    .connection_open = efa_connection_open,
    .describe = efa_describe,
    .connection_publish = stream_connection_publish,
    .check_peer = efa_check_peer,
    .connect = efa_connect,
    .import = efa_import,
    .windows_open = responder_windows_open,
    .beat = efa_beat,
    .tend = efa_bulk_tend,
    .connection_halt = efa_halt,
    .connection_destroy = efa_destroy,
    .connection_close = efa_connection_close,
    .transmit = streams_ring,
    .arm = efa_arm,
    .start = efa_start,
    .probe = efa_probe,
    .stop = efa_stop,
    .is_flushed = efa_is_flushed,
    .drained = stream_drained,
    .forget = efa_forget,
};
