/*
 * cm://: channels set up by rdma_cm, with no TCP. All but route.c runs on the control thread.
 *
 * peal makes the queue pair in its own domain, and takes only the path and the first PSNs from librdmacm.
 * With a plain peer that is all. Between peal peers a request is too small for an endpoint, so the client's
 * follows in a datagram:
 *
 *     client    request    CM_HELLO: its MTU and private data
 *     listener  reply      WELCOME, as on a socket; or the same refusal in a rejection
 *     client    datagram   READY: its endpoint, again and again until
 *     listener  datagram   STARTED
 *
 * Heartbeats and goodbyes are datagrams too. With a secret, proof.h gives the request and the reply.
 */
#ifndef PEAL_RUNTIME_CONNECT_CM_CM_H
#define PEAL_RUNTIME_CONNECT_CM_CM_H

#include "runtime/connect/handshake/listener.h"

/* In route.c, on the calling thread. Moves a client's parameters to the domain that its route will use. */
int cm_choose_domain(struct connect_params *params);

/* In client.c and server.c. */
dialer dial_cm;
backend_opener listen_on_cm;

/* In context.c. Harmless if cm:// was never used. No channel or listener may be left. */
void cm_close(struct peal_runtime *runtime);

#endif
