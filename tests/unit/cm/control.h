/* What the wrapper of rdma_connect() in events.c does for the tests of control.c. */
#pragma once

#include <rdma/rdma_cma.h>

/* Rewrites a request as release 0.1 sends it, if the test asks for that. */
void age_request(struct rdma_conn_param *parameters);
