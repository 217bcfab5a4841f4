/* What a channel's handshakes ask of its resumption. On the control thread. Refusals set the error text. */
#pragma once

#include "runtime/connect/handshake/greeting.h"
#include "runtime/connect/handshake/handshake.h"

/* Before the first handshake. Does nothing unless the channel can resume. It takes either `dial`, or the
 * `address` of the listener that accepts the channel. */
int resumption_open(struct channel_control *control, const struct connect_params *params, dialer *dial,
                    const char *listener_address);

/* What this end's next greeting says. */
void resumption_describe(const struct channel_control *control, struct resume_greeting *greeting);
/*
 * Takes the peer's greeting. The first is refused unless both ends can resume, or neither. A later one gives
 * -ESTALE unless it is from the same peer.
 */
int resumption_agree(struct channel_control *control, const struct endpoint *peer,
                     const struct resume_greeting *greeting);

/*
 * For a client that asks to resume. Finds its channel, interrupts that, and ends any earlier attempt. The
 * caller then begins a handshake, and calls resumption_await().
 */
int resumption_admit(struct peal_runtime *runtime, const struct endpoint *peer,
                     const struct resume_greeting *greeting, struct channel_control **admitted);
/* For the WELCOME that answers an early HELLO. Gives -ESTALE unless it is the peer's admission of that. */
int resumption_check_admission(const struct channel_control *control, const struct endpoint *peer,
                               const struct resume_greeting *greeting);
/* For a listener whose client has confirmed its admission. Has the ends bring their connection to rest. */
void resumption_rest(struct channel_control *control);
/* For the HELLO that follows an early one, which was admitted with no interruption. */
int resumption_admit_rest(struct channel_control *control, const struct endpoint *peer,
                          const struct resume_greeting *greeting);
/* Whether a dialer's handshake has begun while the last connection is still there. */
bool resumption_is_early(const struct channel_control *control);
/* Calls `go_on` once the old connection is gone, which may be at once, unless the handshake ends first. */
void resumption_await(struct channel_control *control, void (*go_on)(struct handshake *handshake));

/* Ends the channel that a farewell names, if the farewell is from its peer. Always gives -ESTALE. */
int resumption_hear_farewell(struct peal_runtime *runtime, struct wire *wire);
/* For a dialer that is not welcomed back. Ends the channel if that shows the peer's end to be gone. */
void resumption_hear_refusal(struct channel_control *control, int result, const struct private_data *data);
/* The number of the latest attempt to resume; or 0. */
uint32_t resumption_attempt(const struct channel_control *control);

/* Gives the channel a new connection to greet with, unless this is its first handshake. */
int resumption_renew(struct channel_control *control);
