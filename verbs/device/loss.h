/* Tells whether a device has had a fatal error, or was removed. Any thread but a poller. */
#pragma once

#include "verbs/base/error.h"
#include "verbs/device/domain.h"

/* For the result of ibv_query_port(). It is EIO once a device is removed, and up to the driver before that.
 */
static inline bool error_is_of_lost_device(int error)
{
    return error != 0 && !error_is_shortage(error);
}

static inline bool domain_is_lost(const struct domain *domain)
{
    struct ibv_port_attr port;

    return domain->context && error_is_of_lost_device(ibv_query_port(domain->context, domain->port, &port));
}
