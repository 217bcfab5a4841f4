/* Finds sockets among the process's descriptors, by their ports. */
#include "tests/support/process/cut.h"

#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

enum {
    DESCRIPTORS_MAX = 256,
};

int cut_connections_to(const char *address)
{
    const uint16_t port = htons((uint16_t)strtoul(strrchr(address, ':') + 1, NULL, 10));
    int count = 0;

    for (int fd = 0; fd < DESCRIPTORS_MAX; fd++) {
        struct sockaddr_in6 peer = {0}; /* an IPv4 address has its port in the same place */
        if (getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}) == 0 &&
            peer.sin6_family != AF_UNIX && peer.sin6_port == port)
            count += connect(fd, &(struct sockaddr){AF_UNSPEC}, sizeof(struct sockaddr)) == 0 ||
                     shutdown(fd, SHUT_RDWR) == 0;
    }
    return count;
}
