/* What the calls for feeds need of mcast://. Calls that fail set the error text. */
#pragma once

#include <peal/feed.h>

#include "pollers/state/subscription.h"
#include "runtime/control/state.h"
#include "verbs/mcast/membership.h"

/* In mcast.c, on the calling thread. */
bool is_mcast_address(const char *text);
int mcast_terms_read(struct membership_terms *terms, struct peal_runtime *runtime, const char *text,
                     int64_t timeout_ns);
/* What a packet has beside its message. */
uint32_t mcast_overhead(const struct peal_runtime *runtime);
int mcast_check_mtu(const struct peal_runtime *runtime, const struct membership *membership,
                    uint32_t message_size);

/* In sender.c: a publisher's end. The caller writes the ring through `writer`, until sender_end(). */
struct sender;
int sender_open(struct sender **opened, struct peal_runtime *runtime, const char *text,
                struct feed_shape shape, struct broadcast_cursor *writer);
/* On the publishing thread. Multicasts the message that has just been written. */
void sender_send(struct sender *sender, uint64_t number);
uint32_t sender_count_subscribers(const struct sender *sender);
/* Frees the address at once. The sender goes by itself, once its subscribers have all that was kept. */
void sender_end(struct sender *sender);

/*
 * In member.c: a subscriber's end. Joining sets the subscription's `receiver`, `reader` and alarm. Whether or
 * not it succeeds, member_free() may follow.
 */
int member_join(struct subscription *subscription, struct peal_runtime *runtime, const char *text,
                const struct peal_subscription_options *options);
/* On the control thread. */
int member_start(struct subscription *subscription);
void member_free(struct subscription *subscription);
