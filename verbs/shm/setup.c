/* The shm provider's table, and the life of its QPs. verbs/provider.h says where each function runs. */
#include <stdlib.h>
#include <unistd.h>

#include "ring/base/lines.h"
#include "verbs/base/error.h"
#include "verbs/os/pages.h"
#include "verbs/shm/link_table.h"

static int connection_open(struct connection *connection, const struct connection_setup *setup)
{
    const uint32_t depth = power_of_two_from(setup->send_depth);
    const bool stamps = connection->source->domain->ns_per_tick != 0;
    struct shm_qp *shm = lines_alloc(sizeof *shm + depth * sizeof shm->awaited[0]);

    if (!shm)
        return refuse(ENOMEM, "no memory for a channel's state");
    *shm = (struct shm_qp){
        .connection = connection,
        .address = connection->address,
        .acks_wanted = COUNTER_ORIGIN,
        .acks_received = COUNTER_ORIGIN,
        .receive_size = stamps ? 0 : MIN(setup->receive_size, SHM_SHORT_BYTES),
        .stamps = stamps,
        .responder = {shm_source_of(connection->source)->holds, connection, .access = setup->access},
        .acks_owed = COUNTER_ORIGIN,
        .acks_sent = COUNTER_ORIGIN,
        .awaited_mask = depth - 1,
    };
    list_init(&shm->turn);
    connection->state = shm;
    *setup->credit_op = (struct op){OP_CREDIT, .flags = OP_RINGING};
    return 0;
}

static void connection_close(struct connection *connection)
{
    struct shm_qp *shm = connection->state;

    if (shm->entry)
        link_release(shm->entry);
    for (size_t i = 0; i < ARRAY_LENGTH(shm->move.entries); i++)
        if (shm->move.entries[i])
            link_release(shm->move.entries[i]);
    free(shm);
}

static int describe(struct connection *connection, struct endpoint *local)
{
    const struct domain *domain = connection->source->domain;

    local->fabric = FABRIC_SHM;
    local->max_message = UINT64_MAX;
    local->shm =
        (struct shm_endpoint){connection->source->poller_index, domain->services->may_sleep, SHM_FORMAT};
    return shm_listener_follow_user(&link_table_of(domain)->listener);
}

/* QP: the channel is built before a record can find it. Pairs with shm_qp_in_slot(). */
static void connection_publish(struct connection *connection)
{
    store_release(shm_qp_entry(connection), connection->state);
}

static _Atomic uint64_t *position_word(const struct connection *connection, const struct shm_link *link)
{
    return shm_area_position(link->out_area, link->out_position_lines,
                             connection->address & ADDRESS_SLOT_MASK);
}

static uint64_t position(const struct connection *connection)
{
    const struct shm_link *link = atomic_load(&((const struct shm_qp *)connection->state)->first_link);

    return link ? position_in(load_relaxed(position_word(connection, link)), connection->address) : 0;
}

void shm_qp_bind(struct connection *connection, struct shm_link *link, uint32_t peer_address,
                 bool peer_has_buffers)
{
    struct shm_qp *shm = connection->state;

    shm->peer_address = peer_address;
    shm->peer_has_buffers = peer_has_buffers;
    if (link)
        store_relaxed(position_word(connection, link), 0);
    store_release(&shm->first_link, link);
    /* BOUND: the channel may stop at any moment, and then tells its peer. Pairs with stop(). */
    store_release(&shm->link, link);
}

static int connect_to(struct connection *connection, const struct connection_ends *ends,
                      struct connection_limits *limits)
{
    const struct endpoint *peer = ends->peer;
    struct shm_qp *shm = connection->state;

    /* A listener sends this text to its client, so it must read true at both ends. */
    if (peer->shm.format != SHM_FORMAT)
        return refuse(EPROTONOSUPPORT,
                      "one end has shm link format %u and the other format %u; run the same release of peal "
                      "at both ends",
                      MIN(SHM_FORMAT, peer->shm.format), MAX(SHM_FORMAT, peer->shm.format));
    limits->read_depth = RESPONDER_DEPTH;

    const int order = memcmp(&ends->local->runtime, &peer->runtime, sizeof peer->runtime);
    shm->move.leads = order ? order > 0 : shm->address > peer->address;
    shm->move.peer_poller = peer->shm.poller;
    return link_bind(connection, ends, &shm->entry);
}

static int map_part(const struct domain *domain, const struct import *import, enum region_part part)
{
    const int fd =
        shm_listener_fetch_region(domain, &import->peer, import->peer_user, import->extents->key, part);
    struct peer_mapping *mapping = import->mapping;

    if (fd < 0)
        return fd;

    const int result = part == PART_TRAILER
                           ? pages_map_shared(fd, page_bytes(), false, &mapping->trailer_apart)
                           : pages_map_shared(fd, mapping->length, mapping->is_writable, &mapping->bytes);
    close(fd);
    return result;
}

/*
 * A shared region of one extent is mapped here, and operations use the mapping. The peer's poller serves all
 * others, and those on a file that this process may not map with all its rights.
 */
static int import_region(const struct domain *domain, const struct descriptor *descriptor,
                         struct import *import)
{
    struct remote_extent *only = import->extents;
    const bool is_served = import->flags & (DESCRIPTOR_MAPPED_TO_READ | DESCRIPTOR_UNMAPPED);
    const bool is_apart = import->flags & DESCRIPTOR_TRAILER_APART;

    responder_import(descriptor, import);
    if (!(import->flags & PEAL_SHARED) || import->extent_count > 1)
        return 0;

    const size_t trailer = region_trailer_offset(only->length);
    struct peer_mapping *mapping = import->mapping = malloc(sizeof *mapping);
    if (!mapping)
        return refuse(ENOMEM, "no memory to keep track of a peer's shared region");
    *mapping = (struct peer_mapping){.length = is_served || is_apart ? only->length : trailer + page_bytes(),
                                     .is_writable = !is_served &&
                                                    import->flags & (PEAL_REMOTE_WRITE | PEAL_REMOTE_ATOMIC),
                                     .has_remote = true};

    int result = import->flags & DESCRIPTOR_UNMAPPED ? 0 : map_part(domain, import, PART_BYTES);
    if (result < 0 || is_served || (is_apart && (result = map_part(domain, import, PART_TRAILER)) < 0))
        return result;
    only->mapping = mapping->bytes;
    only->ended = is_apart ? mapping->trailer_apart : only->mapping + trailer;
    import->address = 0;
    return 0;
}

/* Only a started channel keeps its link mapped, and only a HELLO shows that the peer's half is attached. */
void shm_share_position(const struct shm_qp *shm)
{
    const struct shm_link *link = shm->has_started ? load_relaxed(&shm->link) : NULL;

    if (!link || shm->ended || shm->hello_link == 0 || shm->hello_link != link->number ||
        load_relaxed(&shm->connection->handed->shared_word))
        return;

    _Atomic uint64_t *word =
        shm_area_position(link->in_area, link->in_position_lines, shm->peer_address & ADDRESS_SLOT_MASK);
    if (word)
        handed_share(shm->connection->handed, word, shm->peer_address);
}

static void start(struct connection *connection)
{
    struct shm_qp *shm = connection->state;
    struct shm_link *link = load_relaxed(&shm->link);

    shm->has_started = true;
    shm_share_position(shm);
    shm->messages_out = shm->peer_has_buffers ? link : NULL;
    shm->messages_in = shm->receive_size > 0 && connection->receives.placed_bytes == 0 ? link : NULL;
    /* The HELLO goes ahead of the QP's first requests, if there is room. */
    shm->owes_hello = true;
    if (shm_send_hello(shm, link))
        shm_link_publish(link);
    if (shm_owes_answers(shm))
        shm_await_turn(shm);
}

static struct shm_link *link_numbered(const struct shm_source *source, uint64_t number)
{
    struct shm_link *link = source->likeliest;

    for (uint32_t left = source->link_count; left > 0; left--, link = shm_link_after(link))
        if (link->number == number)
            return link;
    return NULL;
}

static void stop(struct connection *connection, int cause)
{
    struct shm_qp *shm = connection->state;
    /* Pairs with BOUND. */
    struct shm_link *link = load_acquire(&shm->link);

    shm_end(shm);
    store_relaxed(&connection->handed->shared_word, NULL);
    shm->owes_hello = false;
    shm_leave_turns(shm);
    if (link) {
        /* The rest of the batch goes out with the goodbye: those records are other channels', or finished. */
        connection->sends.posted = connection->sends.queued - shm_withdraw(shm, link);
        (void)shm_answer(shm, link);
    }

    struct goodbye goodbye = {link ? shm->peer_address : shm->hello_address, shm->acks_owed, shm->reason,
                              connection->receives.retired - COUNTER_ORIGIN,
                              shm->move.previous ? RECORD_EARLY : 0};
    if (shm->responder.reply_count > 0) {
        /* The next unfinished request is then not the one that was refused. */
        goodbye.acks = responder_oldest(&shm->responder)->sequence;
        goodbye.reason = 0;
    }
    if (!goodbye.reason)
        goodbye.reason = cause == 0 ? CLOSE_ORDERLY : CLOSE_FAILED;
    if (!link)
        link = link_numbered(shm_source_of(connection->source), shm->hello_link);
    shm->stopped_untold = !link;
    shm->reason = goodbye.reason;
    if (goodbye.reason == CLOSE_ORDERLY)
        shm_source_of(connection->source)->closed_in_order[shm->address & ADDRESS_SLOT_MASK] = shm->address;
    if (link)
        shm_say_goodbye(link, goodbye);
}

static void forget(struct connection *connection)
{
    const struct shm_qp *shm = connection->state;
    /* The command to finish comes after any handshake. */
    struct shm_link *link = load_relaxed(&shm->link);

    /* The QP was bound after it stopped. The peer's HELLO would be answered, but only in a later pass. */
    if (shm->stopped_untold && link)
        shm_say_goodbye(link, (struct goodbye){shm->peer_address, COUNTER_ORIGIN, .reason = shm->reason});
    store_relaxed(shm_qp_entry(connection), NULL);
}

static void wake_peer(const struct connection *connection)
{
    shm_link_signal(load_relaxed(&((const struct shm_qp *)connection->state)->link));
}

const struct provider shm_provider = {
    .kind = PEAL_PROVIDER_SHM,
    .scheme = "shm://",
    .is_local = true,
    .cpu_moves_bytes = true,
    .maps_regions = true,
    .watches_peers = true,
    .domain_start = link_table_open,
    .domain_stop = link_table_close,
    .source_open = shm_source_open,
    .source_close = shm_source_close,
    .connection_open = connection_open,
    .describe = describe,
    .connection_publish = connection_publish,
    .connect = connect_to,
    .import = import_region,
    .windows_open = responder_windows_open,
    .position = position,
    .connection_close = connection_close,
    .arm = shm_source_arm,
    .disarm = shm_source_disarm,
    .start = start,
    .wake_peer = wake_peer,
    .stop = stop,
    .forget = forget,
    .tend = shm_tend,
    .prepare_move = shm_prepare_move,
    .leave = shm_leave,
    .arrive = shm_arrive,
};
