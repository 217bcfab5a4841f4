/* Keeps the table of a multicast feed's subscribers, on the feed's own thread, which never waits for a host.
 */
#include "runtime/feed/askers.h"

#include <stdlib.h>

#include "ring/base/clock.h"
#include "verbs/os/thread.h"

enum {
    NEAR_SERIALS = 1024,
    LIFETIME_SERIAL_BITS = 40, /* no subscriber makes more requests than these can count */
    LOOKUPS_MAX = 64,
    LOOKUP_PAUSE_NS = 1000000000, /* between two for one host */
    SPARE_HOSTS = 256,
};

static struct host *host_in(struct list *node)
{
    return container_of(node, struct host, node);
}

static struct asker *asker_in_host(struct list *node)
{
    return container_of(node, struct asker, in_host);
}

static bool is_at(const struct host *host, const struct ud_source *source)
{
    return ud_is_same_port(&host->path.source, source) && host->path.source.lid == source->lid;
}

static void set_has_left(struct askers *askers, struct asker *asker, bool has_left)
{
    store_relaxed(&askers->subscriber_count,
                  load_relaxed(&askers->subscriber_count) + asker->has_left - has_left);
    asker->has_left = has_left;
    asker->silent_beats = 0;
    list_remove(&asker->in_host);
    list_append(has_left ? asker->host->askers.next : &asker->host->askers, &asker->in_host);
    if (has_left)
        leave_list(&asker->in_turn);
}

static void asker_free(struct askers *askers, struct asker *asker)
{
    set_has_left(askers, asker, true);
    list_remove(&asker->in_bucket);
    list_remove(&asker->in_host);
    asker->host->asker_count--;
    askers->count--;
    free(asker);
}

static void forget_askers(struct askers *askers, struct host *host)
{
    list_for_each (node, &host->askers)
        asker_free(askers, asker_in_host(node));
}

static void *look_up(void *argument)
{
    struct host *host = argument;

    host->result = ud_peer_open(host->ud, &host->sought);
    store_relaxed(&host->is_looked_up, true);
    return NULL;
}

/* If it cannot start now, the host's next request tries again. */
static void start_lookup(struct askers *askers, struct host *host)
{
    if (!list_is_empty(&host->in_lookups) || askers->lookup_count == LOOKUPS_MAX ||
        clock_now_ns() < host->next_lookup_ns)
        return;
    host->ud = askers->ud;
    host->sought = (struct ud_peer){.source = host->path.source};
    store_relaxed(&host->is_looked_up, false);
    if (thread_start(&host->thread, "peal-job", NULL, look_up, host) < 0) {
        host->next_lookup_ns = deadline_after(MCAST_BEAT_NS);
        return;
    }
    list_append(&askers->lookups, &host->in_lookups);
    askers->lookup_count++;
}

static void finish_lookup(struct askers *askers, struct host *host)
{
    pthread_join(host->thread, NULL);
    leave_list(&host->in_lookups);
    askers->lookup_count--;
    host->next_lookup_ns = deadline_after(LOOKUP_PAUSE_NS);
    if (host->result == 0) {
        ud_peer_close(&host->retired);
        host->retired = host->path;
        host->path = host->sought;
        host->has_path = true;
        host->doubts_path = false;
    } else if (!host->has_path) {
        forget_askers(askers, host);
    }
}

void askers_take_paths(struct askers *askers)
{
    list_for_each (node, &askers->lookups) {
        struct host *host = container_of(node, struct host, in_lookups);
        if (load_relaxed(&host->is_looked_up))
            finish_lookup(askers, host);
    }
}

static void host_free(struct askers *askers, struct host *host)
{
    list_remove(&host->node);
    list_remove(&host->in_turn);
    askers->host_count--;
    ud_peer_close(&host->path);
    ud_peer_close(&host->retired);
    free(host);
}

static struct host *find_or_add_host(struct askers *askers, const struct ud_source *source)
{
    list_for_each (node, &askers->hosts)
        if (is_at(host_in(node), source))
            return host_in(node);

    struct host *host = askers->host_count < askers->places + SPARE_HOSTS ? calloc(1, sizeof *host) : NULL;
    if (!host)
        return NULL;
    host->path.source = *source;
    list_init(&host->askers);
    list_init(&host->in_turn);
    list_init(&host->asking);
    list_init(&host->in_lookups);
    list_append(&askers->hosts, &host->node);
    askers->host_count++;
    return host;
}

/* The host that has the most places gives one up. */
static void make_room(struct askers *askers, struct host *own)
{
    struct host *largest = own;

    list_for_each (node, &askers->hosts)
        if (host_in(node)->asker_count > largest->asker_count)
            largest = host_in(node);
    asker_free(askers, asker_in_host(largest->askers.next));
}

static struct list *bucket_of(struct askers *askers, const struct ud_source *source)
{
    return &askers->buckets[(source->qp_number + source->gid[sizeof source->gid - 1]) % ASKER_BUCKETS];
}

static struct asker *find(struct askers *askers, const struct ud_source *source)
{
    list_for_each (node, bucket_of(askers, source)) {
        struct asker *asker = container_of(node, struct asker, in_bucket);
        if (asker->qp_number == source->qp_number && is_at(asker->host, source))
            return asker;
    }
    return NULL;
}

/* Returns a new subscriber, as one that has left. One that cannot be taken now will ask again. */
static struct asker *enrol(struct askers *askers, const struct ud_source *source)
{
    struct host *host = find_or_add_host(askers, source);

    if (!host)
        return NULL;
    host->empty_beats = 0;
    host->doubts_path = true;
    start_lookup(askers, host);

    struct asker *asker = host->has_path || !list_is_empty(&host->in_lookups) ? malloc(sizeof *asker) : NULL;
    if (!asker)
        return NULL;
    if (askers->count == askers->places)
        make_room(askers, host);
    *asker = (struct asker){.host = host, .qp_number = source->qp_number, .has_left = true};
    list_init(&asker->in_turn);
    list_append(bucket_of(askers, source), &asker->in_bucket);
    list_append(&host->askers, &asker->in_host);
    host->asker_count++;
    askers->count++;
    return asker;
}

/*
 * Whether a request is a duplicate or a recording, or was overtaken by a later one or by its goodbye. Each
 * subscriber starts at a random serial, so a far one is from a new QP of that number.
 */
static bool is_outdated(const struct asker *asker, uint64_t serial)
{
    return (asker->request.serial - serial) >> LIFETIME_SERIAL_BITS == 0 ||
           (asker->has_left && serial - asker->request.serial < NEAR_SERIALS);
}

struct asker *askers_hear(struct askers *askers, const struct ud_source *source, const struct packet *packet)
{
    struct asker *asker = find(askers, source);

    if (packet->kind == PACKET_LEAVE && asker)
        set_has_left(askers, asker, true);
    if (packet->kind != PACKET_REQUEST || (asker && is_outdated(asker, packet->serial)))
        return NULL;
    if (asker && asker->host->doubts_path)
        start_lookup(askers, asker->host);
    if (!asker && !(asker = enrol(askers, source)))
        return NULL;
    set_has_left(askers, asker, false);
    asker->request = *packet;
    asker->next_bit = 0;
    return asker;
}

/* Beats are counted, not timed, so a publisher that was frozen does not blame its subscribers. */
void askers_sweep(struct askers *askers)
{
    list_for_each (host_node, &askers->hosts) {
        struct host *host = host_in(host_node);

        list_for_each (node, &host->askers) {
            struct asker *asker = asker_in_host(node);
            if (++asker->silent_beats > (asker->has_left ? MCAST_QUIET_BEATS : askers->patience))
                asker_free(askers, asker);
        }
        /* It stays for a while, as a send may still be using its address handle. */
        if (host->asker_count == 0 && list_is_empty(&host->in_lookups) &&
            ++host->empty_beats > MCAST_QUIET_BEATS)
            host_free(askers, host);
    }
}

void askers_open(struct askers *askers)
{
    list_init(&askers->hosts);
    list_init(&askers->lookups);
    for (size_t i = 0; i < ASKER_BUCKETS; i++)
        list_init(&askers->buckets[i]);
}

void askers_close(struct askers *askers)
{
    list_for_each (node, &askers->hosts) {
        struct host *host = host_in(node);
        if (!list_is_empty(&host->in_lookups))
            finish_lookup(askers, host);
        forget_askers(askers, host);
        host_free(askers, host);
    }
}
