/* Addresses: whatever parses is described by a text that parses to the same. No name is ever looked up. */
#include "runtime/connect/handshake/address.h"

#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

#include "tests/unit/fuzz/common/frames.h"

typedef __typeof__(getaddrinfo) resolver;
resolver __real_getaddrinfo, __wrap_getaddrinfo;

int __wrap_getaddrinfo(const char *host, const char *port, const struct addrinfo *hints,
                       struct addrinfo **found)
{
    struct addrinfo numeric = *hints;

    numeric.ai_flags |= AI_NUMERICHOST;
    return __real_getaddrinfo(host, port, &numeric, found);
}

void fuzz_start(void)
{
    static const char *const seeds[] = {"shm://orders", "rdma://192.0.2.1:18515",
                                        "rdma://[2001:db8::1]:65535", "cm://host.example:0",
                                        "cm://[fe80::1%1]:7"};
    struct address address;

    for (size_t i = 0; i < ARRAY_LENGTH(seeds); i++) {
        REQUIRE(address_parse(&address, seeds[i]) == 0);
        fuzz_seed(seeds[i], strlen(seeds[i]));
    }
}

static void check_round_trip(const struct address *address)
{
    const struct sockaddr_in6 bound = {.sin6_family = AF_INET6, .sin6_port = htons(address->port)};
    char text[ADDRESS_TEXT_MAX];
    struct address again;

    address_describe(address, (const struct sockaddr *)&bound, text);
    REQUIRE(address_parse(&again, text) == 0);
    REQUIRE(again.scheme == address->scheme && again.port == address->port &&
            strcmp(again.name, address->name) == 0);
}

static void check_choice(const struct address *address)
{
    const struct socket_address *choice = address->choices;
    const size_t length = strlen(address->name);

    REQUIRE(address->choice_count > 0);
    /* Were a name cut short, two would share a socket. */
    if (address->scheme == SCHEME_SHM)
        REQUIRE(choice->length <= sizeof(struct sockaddr_un) &&
                memcmp((const char *)&choice->storage + choice->length - length, address->name, length) == 0);
    else
        REQUIRE(ntohs(((const struct sockaddr_in *)&choice->storage)->sin_port) == address->port);
}

void fuzz_one(const uint8_t *bytes, size_t length)
{
    char *text = fuzz_text(bytes, length);
    struct address address;

    if (ACCEPTS(address_parse(&address, text))) {
        check_round_trip(&address);
        if (ACCEPTS(address_resolve(&address)))
            check_choice(&address);
    }
    free(text);
}
