/* Agrees on a channel's rails with its peer, and chooses the rail of its own connection. Control thread. */
#include "runtime/connect/rails/rails.h"

#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/connect/rails/pairing.h"
#include "runtime/connect/rails/railing.h"
#include "verbs/base/error.h"
#include "verbs/device/gid.h"

static struct railing *railing_of(const struct channel_control *control)
{
    return control->rail_keeper ? container_of(control->rail_keeper, struct railing, keeper) : NULL;
}

void rails_note_failure(struct channel_control *control)
{
    if (control->rail_keeper && railing_of(control)->dials)
        lanes_note_failure(railing_of(control), control->local.domain - 1);
}

/* A control socket that was reset says nothing against the rail. */
static void heed(struct channel_control *control, uint32_t events)
{
    struct railing *railing = railing_of(control);

    if (!railing->is_open)
        return;
    if (events & CONTROL_RESUMED)
        lanes_note_proof(railing, control->local.domain - 1);
    if (events & (CONTROL_INTERRUPTED | CONTROL_STOPPED))
        lanes_close(railing);
    if (events & CONTROL_INTERRUPTED && !control->resumer->peer_has_paused &&
        load_relaxed(&control->channel->outage->cause) != -ECONNRESET)
        rails_note_failure(control);
}

static void forget(struct channel_control *control)
{
    lanes_close(railing_of(control));
    free(railing_of(control));
}

int rails_open(struct channel_control *control, struct connect_params *params, bool dials)
{
    if (!control->channel->rails)
        return 0;

    struct railing *railing = calloc(1, sizeof *railing);
    if (!railing)
        return refuse(ENOMEM, "no memory for a channel's rails");
    railing->keeper = (struct rail_keeper){heed, forget, lanes_hear};
    railing->control = control;
    railing->params = params;
    railing->dials = dials;
    railing->count = control->channel->rails->count;
    control->rail_keeper = &railing->keeper;
    return 0;
}

void rails_describe(const struct channel_control *control, struct rails_greeting *greeting)
{
    const struct railing *railing = railing_of(control);

    if (!railing)
        return;
    greeting->count = railing->count;
    greeting->domain = control->connected ? railing->partners[control->local.domain - 1] + 1U : 0;
    greeting->port_everywhere = railing->params->port_everywhere;
    if (!control->connected)
        rail_ports_query(control->runtime, &railing->params->options.transport, railing->count,
                         greeting->ports);
}

/* On RoCE a GID is an IP address, so the listener can still be dialed when the first address's link is down.
 */
static void add_address(struct address *address, const uint8_t gid[16], uint16_t port)
{
    struct sockaddr_in ipv4 = {.sin_family = AF_INET, .sin_port = htons(port)};
    struct sockaddr_in6 ipv6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    struct socket_address added = {.length = gid_is_ipv4(gid) ? sizeof ipv4 : sizeof ipv6};

    memcpy(&ipv4.sin_addr, gid + 12, sizeof ipv4.sin_addr);
    memcpy(&ipv6.sin6_addr, gid, sizeof ipv6.sin6_addr);
    memcpy(&added.storage, gid_is_ipv4(gid) ? (const void *)&ipv4 : &ipv6, added.length);
    if (IN6_IS_ADDR_UNSPECIFIED(&ipv6.sin6_addr) || IN6_IS_ADDR_LINKLOCAL(&ipv6.sin6_addr))
        return;
    for (uint32_t i = 0; i < address->choice_count; i++)
        if (memcmp(&address->choices[i].storage, &added.storage, added.length) == 0)
            return;
    if (address->choice_count < ADDRESS_CHOICES_MAX)
        address->choices[address->choice_count++] = added;
}

static void pair(struct railing *railing, const struct endpoint *peer, const struct rails_greeting *greeting)
{
    struct rail_port own[RAILS_MAX];

    rail_ports_query(railing->control->runtime, &railing->params->options.transport, railing->count, own);
    rail_ports_pair(own, greeting->ports, railing->count, railing->partners);
    for (uint32_t i = 0; i < railing->count; i++) {
        railing->peer_speeds_mbps[i] = greeting->ports[i].speed_mbps;
        if (peer->fabric == FABRIC_ROCE && greeting->port_everywhere)
            add_address(&railing->params->address, greeting->ports[i].gid, greeting->port_everywhere);
    }
}

int rails_agree(struct channel_control *control, const struct endpoint *peer,
                const struct rails_greeting *greeting)
{
    struct railing *railing = railing_of(control);
    const uint32_t count = railing ? railing->count : 0;

    if (greeting->count != count)
        return refuse(EPROTONOSUPPORT, "rails is %u at one end and %u at the other, and must be the same%s",
                      MAX(count, 1), MAX(greeting->count, 1),
                      greeting->count ? "" : "; release 0.1 has no rails");
    if (!railing)
        return 0;
    if (peer->domain - 1 >= count)
        return refuse(EPROTO, "the peer's connection is in its domain %u, which is not a rail", peer->domain);
    if (!control->connected && railing->dials)
        pair(railing, peer, greeting);
    if (!control->connected)
        return 0;
    if (MIN(control->local.max_message, peer->max_message) < control->channel->terms.max_message)
        return refuse(EMSGSIZE, "this rail's ports take shorter messages than the channel's first did");

    runtime_lock(control->runtime);
    control->peer_domain = peer->domain;
    list_for_each_of (struct remote, remote, &control->remotes, node)
        remote_take_rail(remote, peer->domain);
    runtime_unlock(control->runtime);
    return 0;
}

struct cm_route rails_route(const struct connect_params *params, const struct endpoint *client,
                            const struct rails_greeting *greeting)
{
    struct rail_port own[RAILS_MAX];
    uint8_t partners[RAILS_MAX];
    struct cm_route route = {0};

    if (greeting->count != rails_asked(&params->options.transport) || client->domain - 1 >= greeting->count ||
        params->options.domain || !params->domain->context)
        return route;
    rail_ports_query(params->runtime, &params->options.transport, greeting->count, own);
    rail_ports_pair(greeting->ports, own, greeting->count, partners);

    const struct domain *rails = &params->runtime->set.domains.all[1];
    const struct domain *domain = &rails[partners[client->domain - 1]];
    for (uint32_t i = 0; i < greeting->count && domain->provider->is_down(domain); i++)
        domain = &rails[i];
    snprintf(route.device, sizeof route.device, "%s", domain_name(domain));
    route.port = domain->port;
    return route;
}

void rails_admit(struct channel_control *control, const struct rails_greeting *greeting)
{
    if (control->rail_keeper)
        railing_of(control)->next_domain = greeting->domain;
}

/* Of the rails whose ports are up: one that has not failed, or that failed longest ago; and then the fastest.
 */
static uint32_t choose_domain(const struct railing *railing)
{
    const uint32_t current = railing->control->local.domain - 1;
    uint32_t best = railing->count;

    for (uint32_t step = 0; step < railing->count; step++) {
        const uint32_t i = (current + step) % railing->count;
        const struct domain *domain = railing_domain(railing, i);

        if (!domain->provider->is_down(domain) &&
            (best == railing->count || railing->failed_ns[i] < railing->failed_ns[best] ||
             (railing->failed_ns[i] == railing->failed_ns[best] && !railing->params->options.domain &&
              railing_speed_mbps(railing, i) > railing_speed_mbps(railing, best))))
            best = i;
    }
    return (best < railing->count ? best : current) + 1;
}

int rails_move(struct channel_control *control)
{
    struct railing *railing = railing_of(control);
    struct channel *channel = control->channel;
    const uint32_t entries = channel_cq_entries(channel);
    struct completion_source *source = NULL;

    if (!railing)
        return 0;

    const uint32_t number = railing->dials ? choose_domain(railing) : railing->next_domain;
    if (number - 1 >= railing->count)
        return refuse(EPROTO, "the peer asks for rail %u of %u", number, railing->count);

    const struct domain *domain = railing_domain(railing, number - 1);
    if (domain->provider->is_down(domain))
        return refuse(ENETDOWN, "the port of rail %u, on %s, is down", number, domain_name(domain));
    if (number == control->local.domain && load_relaxed(&channel->connection.source->cause) == 0)
        return 0;

    const int result = runtime_reserve_source(control->runtime, channel->poller, domain,
                                              (struct cq_demand){.own = entries}, &source);
    if (result < 0)
        return result;
    atomic_fetch_sub(&channel->connection.source->reserved, entries);
    runtime_lock(control->runtime);
    channel_control_set_source(control, source);
    runtime_unlock(control->runtime);
    return 0;
}

/* Frames are numbered from 0 on each connection, so each has keys of its own. */
static void derive_key(uint8_t key[SECRET_KEY_BYTES], const uint64_t senders[2], const uint64_t receivers[2],
                       uint32_t attempt)
{
    const uint64_t words[] = {htobe64(senders[0]), htobe64(senders[1]), htobe64(receivers[0]),
                              htobe64(receivers[1]), htobe64(attempt)};

    crypto_generichash(key, SECRET_KEY_BYTES, (const uint8_t *)words, sizeof words, NULL, 0);
}

void rails_start(struct channel_control *control, const uint64_t own_token[2], const uint64_t peer_token[2],
                 uint32_t attempt)
{
    struct railing *railing = railing_of(control);

    if (!railing)
        return;
    railing->session.is_open = true;
    derive_key(railing->session.send_key, own_token, peer_token, attempt);
    derive_key(railing->session.receive_key, peer_token, own_token, attempt);
    lanes_open(railing, attempt == 0 ? JOINING_FIRST : JOINING_AGAIN);
}
