/*
 * Tells a peer how a channel has ended, when the usual goodbye has no connection to go on. A farewell
 * outlives its channel. The end that dialed takes it to the listener, in a frame of its own. The other end
 * keeps it, as the private data of its refusal should the peer ask to resume. The control thread's.
 */
#pragma once

#include "runtime/connect/handshake/greeting.h"
#include "runtime/connect/handshake/params.h"

struct farewell {
    uint32_t to; /* the address of the peer's channel */
    uint8_t is_orderly;
    uint8_t proof[SECRET_TAG_BYTES]; /* of the sender's token */
};

void farewell_fields(struct wire *wire, struct farewell *farewell);
bool farewell_is_proven(const struct farewell *farewell, const uint64_t senders_token[2]);

/* For a channel that has stopped. Without memory, the peer is left to its resume_timeout. */
void farewell_take_to_listener(const struct channel_control *control, const uint64_t own_token[2],
                               const struct connect_params *params);
void farewell_keep(const struct channel_control *control, const uint64_t own_token[2],
                   const uint64_t peer_token[2]);
/* Gives what is kept for a client that asks to resume, or no bytes. */
void farewell_find(const struct peal_runtime *runtime, const struct resume_greeting *greeting,
                   struct private_data *data);

void farewells_close_all(struct peal_runtime *runtime);
