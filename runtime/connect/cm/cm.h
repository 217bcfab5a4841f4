/*
 * cm://: channels set up by rdma_cm, with no TCP. All but route.c runs on the control thread.
 *
 * peal makes the queue pair in its own domain, and takes only the path and the first PSNs from librdmacm.
 * With a plain peer that is all. Between peal peers a request is too small for an endpoint, so the client's
 * follows in a message between the control threads. Each end makes an RC control QP for that, since some
 * devices have no UD:
 *
 *     client    request    CM_HELLO: its MTU, private data and control QP
 *     listener  reply      WELCOME, as on a socket, with its control QP; or the same refusal in a rejection
 *     client    message    READY: its endpoint, again and again until
 *     listener  message    STARTED
 *
 * Heartbeats and goodbyes are such messages too. A client that already has a control QP to that runtime sends
 * READY on that one, and both ends then destroy the new pair. Release 0.1 names no control QP, and the same
 * messages then go by UD. With a secret, proof.h gives the request and the reply.
 */
#pragma once

#include "runtime/connect/handshake/listener.h"

/* In route.c, on the calling thread. Moves a client's parameters to the domain that its route will use. */
int cm_choose_domain(struct connect_params *params);

/* In client.c and server.c. */
dialer dial_cm;
backend_opener listen_on_cm;

/* In context.c. Harmless if cm:// was never used. No channel or listener may be left. */
void cm_close(struct peal_runtime *runtime);
