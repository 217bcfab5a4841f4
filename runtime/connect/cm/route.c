/*
 * Finds the domain for a cm:// client, on the calling thread. Its channel is made before rdma_cm resolves the
 * address, which takes packets and time. So this asks the kernel's tables, which takes neither.
 */
#include <unistd.h>

#include "runtime/connect/cm/cm.h"
#include "runtime/connect/cm/context.h"
#include "verbs/base/error.h"

/* Connecting a datagram socket sends nothing, and binds it to the source address of its route. */
static bool find_source(const struct socket_address *peer, struct sockaddr_in6 *source)
{
    const int fd = socket_dial(peer, SOCK_DGRAM);
    socklen_t length = sizeof *source;
    const bool found = fd >= 0 && getsockname(fd, (struct sockaddr *)source, &length) == 0;

    if (fd >= 0)
        close(fd);
    /* It is at the same offset for IPv4. */
    source->sin6_port = 0;
    return found;
}

/* Sets errno if it fails. */
static bool find_route(const struct socket_address *peer, struct cm_route *route)
{
    struct sockaddr_in6 source = {0};
    struct rdma_cm_id *id;

    if (!find_source(peer, &source) || rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) != 0)
        return false;

    const bool found = rdma_bind_addr(id, (struct sockaddr *)&source) == 0 && id->verbs;
    const int cause = errno;
    *route = cm_route_of(id);
    rdma_destroy_id(id);
    errno = cause;
    return found;
}

/* With no route through any domain, the plan stays as it is, and the handshake says what is wrong. */
int cm_choose_domain(struct connect_params *params)
{
    const bool has_choice =
        params->options.domain == 0 && domains_count(&params->runtime->set.domains) > DOMAIN_SHM + 2;

    for (uint32_t i = 0; has_choice && i < params->address.choice_count; i++) {
        struct cm_route route;

        errno = 0;
        if (find_route(&params->address.choices[i], &route)) {
            if (connect_params_follow_route(params, route) == 0)
                break;
        } else if (error_is_shortage(errno)) {
            return refuse_errno("cannot look for a route");
        }
    }
    return 0;
}
