/* The address and the options of a client or a listener, and the domain that they call for. */
#pragma once

#include "runtime/connect/handshake/address.h"
#include "runtime/control/channel_control.h"

/* What either side has read from its arguments. */
struct connect_params {
    struct peal_runtime *runtime;
    struct address address;
    struct peal_channel_options options;
    struct private_data private_data;
    const struct domain *domain;
    uint16_t port_everywhere; /* the TCP port of a listener that is on all its host's addresses; or 0 */
};

enum role {
    ROLE_CLIENT,
    ROLE_LISTENER,
};

/* Reads the options, for the address that is in `params` already. */
int connect_params_read_options(struct connect_params *params, enum role role,
                                const struct peal_channel_options *given);
/* In rail_params.c, as a part of that. Gives a channel with rails its resume_timeout, and its first domain.
 */
int connect_params_read_rails(struct connect_params *params);
/* Reads the address and the options, and resolves the address. */
int connect_params_read(struct connect_params *params, struct peal_runtime *runtime, enum role role,
                        const char *text, const struct peal_channel_options *given);

/* The port by which rdma_cm reaches a peer. Named, since librdmacm opens a device context of its own. */
struct cm_route {
    char device[IBV_SYSFS_NAME_MAX]; /* empty for any other carrier */
    uint8_t port;
};

/* Refuses a domain that is off the route. */
int route_check(struct cm_route route, const struct domain *domain);
/* Moves `params` to the first domain on the route, unless the options name a domain, and checks it. */
int connect_params_follow_route(struct connect_params *params, struct cm_route route);
