/* Breaks this process's own TCP connections, as a fault of the network would. Any thread. */
#pragma once

/* Resets every connection to the port of this address, and drops what it has in transit. Gives how many. */
int cut_connections_to(const char *address);
