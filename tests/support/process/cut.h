/* Breaks this process's own TCP connections, as a fault of the network would. Any thread. */
#ifndef PEAL_TESTS_SUPPORT_PROCESS_CUT_H
#define PEAL_TESTS_SUPPORT_PROCESS_CUT_H

/* Resets every connection to the port of this address, and drops what it has in transit. Gives how many. */
int cut_connections_to(const char *address);

#endif
