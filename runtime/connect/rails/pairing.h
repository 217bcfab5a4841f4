/* Which of the peer's rails each of this end's is to reach. Rails are counted from 0 here. Any thread. */
#pragma once

#include "runtime/connect/handshake/greeting.h"

/* Asks the ports of domains 1 to `count` for their speeds and GIDs. One that is down may have neither. */
void rail_ports_query(const struct peal_runtime *runtime, const struct peal_transport *transport,
                      uint32_t count, struct rail_port ports[RAILS_MAX]);

/*
 * The likeliest pairs: those whose GIDs have the longest prefix in common, as within a subnet, and then those
 * of one number. Only a QP can show whether a pair is right.
 */
void rail_ports_pair(const struct rail_port own[RAILS_MAX], const struct rail_port peers[RAILS_MAX],
                     uint32_t count, uint8_t partners[RAILS_MAX]);
