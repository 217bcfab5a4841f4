/* A host name with several addresses, through a stand-in for the name service. */
#include "tests/unit/runtime/connect/server.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <netdb.h>

#define SEVERAL "several.test"
#define SILENT "127.0.0.2"

enum {
    ADDRESSES = 8
};

/* SEVERAL is SILENT, and then 127.0.0.1 again and again. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **found)
{
    __typeof__(getaddrinfo) *real;

    *(void **)&real = dlsym(RTLD_NEXT, "getaddrinfo");
    if (!name || strcmp(name, SEVERAL) != 0)
        return real(name, service, hints, found);
    for (int i = 0; i < ADDRESSES; i++, found = &(*found)->ai_next)
        CHECK_EQ(real(i == 0 ? SILENT : "127.0.0.1", service, hints, found), 0);
    return 0;
}

Test(names, an_address_that_never_answers_leaves_time_for_the_next)
{
    if (test_provider() == PEAL_PROVIDER_SHM)
        cr_skip_test("shm has no host names");
    struct server server = start_server(PATIENCE_NS);
    const int silent = plain_socket(&server), filler = plain_socket(&server);
    struct sockaddr_in address;

    /* TCP drops what a full backlog has no room for. */
    memcpy(&address, &server.socket_address, sizeof address);
    address.sin_addr.s_addr = inet_addr(SILENT);
    CHECK_EQ(bind(silent, (struct sockaddr *)&address, sizeof address), 0);
    CHECK_EQ(listen(silent, 0), 0);
    CHECK_EQ(connect(filler, (struct sockaddr *)&address, sizeof address), 0);

    snprintf(server.address, sizeof server.address, "rdma://" SEVERAL ":%u", ntohs(address.sin_port));
    check_serves(&server);
    close(filler);
    close(silent);
    peal_close(server.end.runtime);
}
