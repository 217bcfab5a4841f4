/* The tcp provider's table, its domain and its endpoints. verbs/provider.h says where each function runs. */
#include <ifaddrs.h>
#include <net/if.h>
#include <stdlib.h>

#include "verbs/base/error.h"
#include "verbs/net/socket.h"
#include "verbs/os/stack.h"
#include "verbs/tcp/join.h"

/* 0 for an address that a peer could not dial. IPv4 is better, and a loopback address is the last resort. */
static int merit_of(const struct ifaddrs *one, const char *wanted)
{
    struct in6_addr ip;

    if (!one->ifa_addr || !socket_address_as_gid(one->ifa_addr, &ip) || IN6_IS_ADDR_LINKLOCAL(&ip) ||
        !(one->ifa_flags & IFF_UP) || (*wanted && strcmp(wanted, one->ifa_name) != 0))
        return 0;
    return 1 + (one->ifa_addr->sa_family == AF_INET) + 2 * !(one->ifa_flags & IFF_LOOPBACK) +
           4 * !!(one->ifa_flags & IFF_RUNNING);
}

static int choose_address(void *argument)
{
    struct tcp_domain *tcp = argument;
    const char *wanted = tcp->domain->interface;
    struct ifaddrs *all = NULL;
    int best = 0;

    if (getifaddrs(&all) != 0)
        return refuse_errno("cannot list the network interfaces");
    for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
        struct in6_addr ip;
        if (merit_of(one, wanted) > best && socket_address_as_gid(one->ifa_addr, &ip)) {
            best = merit_of(one, wanted);
            memcpy(tcp->place.ip, &ip, sizeof ip);
        }
    }
    freeifaddrs(all);
    if (best > 0)
        return 0;
    return *wanted ? refuse(ENODEV,
                            "with the tcp provider, device names a network interface, and no "
                            "interface \"%s\" is up and has an IP address",
                            wanted)
                   : refuse(ENETDOWN, "no network interface is up and has an IP address");
}

static int listen_for_peers(struct tcp_domain *tcp)
{
    int result = on_large_stack(choose_address, tcp);

    if (result < 0)
        return result;

    struct socket_address address = socket_address_of_gid(tcp->place.ip, 0);
    const int fd = socket_listen(&address, SOCK_STREAM);
    if (fd < 0)
        return refuse_errno("cannot listen for the peers of prepared tcp channels");
    address = socket_name(fd, false);
    if ((result = tcp_joins_listen(tcp, fd)) == 0)
        tcp->place.port = socket_address_port(&address.any);
    return result;
}

/* Nothing listens until a channel is prepared. */
static int domain_start(struct domain *domain)
{
    struct tcp_domain *tcp = domain->state = malloc(sizeof *tcp);

    if (!tcp)
        return refuse(ENOMEM, "no memory for the tcp provider's state");
    *tcp = (struct tcp_domain){.domain = domain};
    tcp_make_key(tcp->key);
    list_init(&tcp->links);
    list_init(&tcp->joins);
    list_init(&tcp->bindings);
    pthread_mutex_init(&tcp->lock, NULL);
    return *domain->interface ? on_large_stack(choose_address, tcp) : 0;
}

static void domain_end(struct domain *domain)
{
    struct tcp_domain *tcp = domain->state;

    tcp_joins_close(tcp);
    tcp_links_close(tcp);
    pthread_mutex_destroy(&tcp->lock);
    free(tcp);
}

static int describe(struct connection *connection, struct endpoint *local)
{
    struct tcp_domain *tcp = connection->source->domain->state;
    int result = 0;

    local->fabric = FABRIC_TCP;
    local->max_message = UINT64_MAX;
    local->tcp = (struct tcp_endpoint){.format = STREAM_FORMAT,
                                       .poller = connection->source->poller_index,
                                       .has_secret = tcp->domain->services->secret != NULL};
    tcp_ticket(tcp, local->tcp.poller, connection->address, local->tcp.ticket);
    if (!connection->is_prepared)
        return 0;
    pthread_mutex_lock(&tcp->lock);
    if (tcp->place.port == 0)
        result = listen_for_peers(tcp);
    local->tcp.place = tcp->place;
    pthread_mutex_unlock(&tcp->lock);
    return result;
}

/* A listener sends this text to its client, so it must read true at both ends. */
static int check_peer(const struct endpoint *local, const struct endpoint *peer)
{
    if (peer->tcp.format != local->tcp.format)
        return refuse(
            EPROTONOSUPPORT,
            "one end has tcp stream format %u and the other format %u; run the same release of peal "
            "at both ends",
            MIN(local->tcp.format, peer->tcp.format), MAX(local->tcp.format, peer->tcp.format));
    if (peer->tcp.has_secret != local->tcp.has_secret)
        return refuse(EACCES, "one end has a secret_file, and the other has none");
    return 0;
}

static int connect_to(struct connection *connection, const struct connection_ends *ends,
                      struct connection_limits *limits)
{
    stream_connect(connection, ends->peer, limits);
    return connection->is_prepared ? tcp_join_prepared(connection, ends) : 0;
}

/* A channel that will resume has a socket of its own, whose end is all that tells an idle peer so. */
static void stop(struct connection *connection, int cause)
{
    struct stream *stream = ((struct stream_qp *)connection->state)->stream;

    stream_stop(connection, cause);
    if (stream && cause == -ENOLINK)
        stream_doom(stream, -ECONNABORTED);
}

const struct provider tcp_provider = {
    .kind = PEAL_PROVIDER_TCP,
    .scheme = "tcp://",
    .cpu_moves_bytes = true,
    .watches_peers = true,
    .domain_start = domain_start,
    .domain_stop = domain_end,
    .source_open = tcp_source_open,
    .source_close = tcp_source_close,
    .connection_open = stream_connection_open,
    .describe = describe,
    .connection_publish = stream_connection_publish,
    .check_peer = check_peer,
    .connect = connect_to,
    .take_socket = tcp_take_socket,
    .import = stream_import,
    .windows_open = responder_windows_open,
    .connection_close = stream_connection_close,
    .arm = tcp_source_look_soon,
    .transmit = streams_ring,
    .start = stream_start,
    .stop = stop,
    .drained = stream_drained,
    .forget = stream_forget,
};
