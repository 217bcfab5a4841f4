/* What the tests of DC share. */
#pragma once

#include <string.h>

#include "tests/support/device.h"
#include "tests/unit/support/endpoints.h"

/* Fields of a struct peal_config. */
#define DC .transport.qp_type = PEAL_QP_DC
#define NO_PROBES .peer_timeout_ns = (3600 * PEAL_SECOND)
#define SMALL_DC DC, .receive_size = 256, .pool_buffers = 512

static inline int64_t send_number(const struct end *end, uint64_t number)
{
    return peal_send_copy(end->queue, end->channel, &number, sizeof number, number, 0);
}

/* Reaps the end's next message, which must be of its channel, and gives the number in it. */
static inline uint64_t take_number(struct end *end)
{
    const struct peal_completion message = EXPECT(end, PEAL_MESSAGE, 0);
    uint64_t number;

    CHECK_EQ(message.channel.id, end->channel.id);
    memcpy(&number, message.data, sizeof number);
    OK(peal_release(end->queue, &message));
    return number;
}

static inline uint32_t target_of(const struct end *end)
{
    return endpoint_of(end).nic.qp_number;
}
