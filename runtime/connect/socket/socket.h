/* shm:// and rdma://: channels set up over a Unix or a TCP socket. Runs on the control thread. */
#pragma once

#include "runtime/connect/handshake/listener.h"

/* In client.c and server.c. */
dialer dial_socket;
backend_opener listen_on_socket;
