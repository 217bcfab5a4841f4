/* The drivers that are always there: peal's, and the baselines that need no other software. */
#pragma once

#include "perf/bench/trial/contender.h"

extern const struct driver direct_echo, direct_sends, ring_mode_echo; /* peal/sends.c */
extern const struct driver ring_mode_writes, large_writes;            /* peal/writes.c */
extern const struct driver feed_messages;                             /* peal/feeds.c */
extern const struct driver ring_alone;                                /* peal/ring.c */
extern const struct driver stamped_echo, header_echo;                 /* bare/echo.c */
extern const struct driver bare_ring, bare_ring_pair, plain_copies;   /* bare/rings.c */
extern const struct driver socket_echo, socket_stream, sockperf;      /* bare/socket.c */
extern const struct driver nic_peal, nic_post_send, nic_extended;     /* nic/drivers.c */
extern const struct driver floor_bounce;                              /* floor.c */
