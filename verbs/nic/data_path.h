/* The part of the data path that is the same wherever a NIC moves the bytes. Runs on the poller. */
#pragma once

#include "verbs/data_path.h"

INLINE bool provider_may_spare_number(const struct connection *connection)
{
    (void)connection;
    return false;
}

INLINE void provider_expect_send(const struct connection *connection)
{
    (void)connection;
}

INLINE bool provider_gathers_doorbells(void)
{
    return false;
}

INLINE bool provider_has_unrung(const struct connection *connection)
{
    return connection->sends.queued != connection->sends.posted;
}

INLINE uint32_t provider_take_credits(struct connection *connection, uint32_t known)
{
    (void)connection;
    return known;
}

INLINE bool provider_leaves_copy(void)
{
    return false;
}
