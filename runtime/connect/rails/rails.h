/*
 * What a channel's handshakes ask of its rails. On the control thread. Each does nothing for a channel
 * without rails, and refusals set the error text.
 */
#pragma once

#include "runtime/connect/handshake/greeting.h"
#include "runtime/connect/handshake/params.h"

/* Before the first handshake. `params` last as long as the channel, and a dialer's gain addresses. */
int rails_open(struct channel_control *control, struct connect_params *params, bool dials);
void rails_describe(const struct channel_control *control, struct rails_greeting *greeting);
/* Takes the peer's greeting. Both ends must have as many rails. */
int rails_agree(struct channel_control *control, const struct endpoint *peer,
                const struct rails_greeting *greeting);

/* The port on which a listener can best answer a client's first greeting; or an empty route. */
struct cm_route rails_route(const struct connect_params *params, const struct endpoint *client,
                            const struct rails_greeting *greeting);
/* For a client that asks to resume, before rails_move(). */
void rails_admit(struct channel_control *control, const struct rails_greeting *greeting);
/* Takes a channel that has no connection to the rail of its next. */
int rails_move(struct channel_control *control);
/* A handshake has failed on the rail that rails_move() chose. */
void rails_note_failure(struct channel_control *control);
/* A handshake has succeeded. The tokens and the count of attempts are those of its greetings. */
void rails_start(struct channel_control *control, const uint64_t own_token[2], const uint64_t peer_token[2],
                 uint32_t attempt);
