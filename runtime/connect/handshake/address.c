/* Parses, resolves and prints addresses. Any thread but a poller. */
#include "runtime/connect/handshake/address.h"

#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "verbs/base/error.h"
#include "verbs/net/users.h"
#include "verbs/os/stack.h"

enum {
    SHM_NAME_MAX = 80,
};

static const char *const prefixes[] = {
    [SCHEME_SHM] = "shm://", [SCHEME_RDMA] = "rdma://", [SCHEME_CM] = "cm://", [SCHEME_TCP] = "tcp://"};

const char *address_prefix(const struct address *address)
{
    return prefixes[address->scheme];
}

static const char *after_prefix(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static bool take_name(struct address *address, const char *name, size_t length, size_t limit)
{
    for (size_t i = 0; i < length; i++)
        if ((unsigned char)name[i] <= ' ' || name[i] == 0x7f)
            return false;
    if (length == 0 || length > limit)
        return false;
    memcpy(address->name, name, length);
    return true;
}

static int parse_host_and_port(struct address *address, const char *text, const char *host)
{
    const bool bracketed = *host == '[';
    const char *end = strchr(host, bracketed ? ']' : ':');
    const char *colon = end && bracketed ? end + 1 : end;

    host += bracketed;
    if (!end || *colon != ':' || strchr(colon + 1, ':') ||
        !take_name(address, host, (size_t)(end - host), sizeof address->name - 1) ||
        strpbrk(address->name, "[]"))
        return refuse(EINVAL,
                      "\"%.200s\" must be %sHOST:PORT, with a host of at most %zu bytes, in brackets if IPv6",
                      text, prefixes[address->scheme], sizeof address->name - 1);

    const char *digits = colon + 1;
    const unsigned long port = strtoul(digits, NULL, 10);
    if (!*digits || digits[strspn(digits, "0123456789")] || port > UINT16_MAX)
        return refuse(EINVAL, "the port in \"%.200s\" must be a number from 0 to 65535", text);
    address->port = (uint16_t)port;
    return 0;
}

int address_parse(struct address *address, const char *text)
{
    const char *rest = NULL;

    *address = (struct address){.user = geteuid()};
    if (!text)
        return refuse(EINVAL, "the address is NULL");
    for (size_t i = 0; !rest && i < ARRAY_LENGTH(prefixes); i++) {
        rest = after_prefix(text, prefixes[i]);
        address->scheme = (enum scheme)i;
    }
    if (!rest)
        return refuse(EINVAL,
                      "\"%.200s\" is not an address: use shm://NAME, rdma://HOST:PORT, cm://HOST:PORT or "
                      "tcp://HOST:PORT",
                      text);
    if (address->scheme != SCHEME_SHM)
        return parse_host_and_port(address, text, rest);
    if (!take_name(address, rest, strlen(rest), SHM_NAME_MAX))
        return refuse(EINVAL, "the name in \"%.200s\" must have 1 to %d bytes, and no spaces", text,
                      SHM_NAME_MAX);
    return 0;
}

static int resolve_local(struct address *address)
{
    uid_t owner;
    const int result = user_outer_id(address->user, &owner);

    address->choices[address->choice_count++] =
        socket_abstract_address("peal/listener/%u/%s", owner, address->name);
    return result;
}

static int resolve_host(void *argument)
{
    struct address *address = argument;
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found;
    char port[8];

    snprintf(port, sizeof port, "%u", address->port);
    const int cause = getaddrinfo(address->name, port, &hints, &found);
    if (cause == EAI_MEMORY)
        return refuse(ENOMEM, "no memory to resolve the host %s", address->name);
    if (cause == EAI_SYSTEM)
        return refuse_errno("cannot resolve the host %s", address->name);
    if (cause != 0)
        return refuse(EHOSTUNREACH, "cannot resolve the host %s: %s", address->name, gai_strerror(cause));
    for (const struct addrinfo *one = found; one && address->choice_count < ADDRESS_CHOICES_MAX;
         one = one->ai_next) {
        struct socket_address *choice = &address->choices[address->choice_count++];
        memcpy(&choice->storage, one->ai_addr, one->ai_addrlen);
        choice->length = one->ai_addrlen;
    }
    freeaddrinfo(found);
    return 0;
}

int address_resolve(struct address *address)
{
    return address->scheme == SCHEME_SHM ? resolve_local(address) : on_large_stack(resolve_host, address);
}

static void describe(enum scheme scheme, const char *host, const struct sockaddr *with_port, char *text,
                     size_t capacity)
{
    const bool brackets = strchr(host, ':') != NULL;

    snprintf(text, capacity, "%s%s%s%s:%u", prefixes[scheme], brackets ? "[" : "", host, brackets ? "]" : "",
             socket_address_port(with_port));
}

void address_describe(const struct address *address, const struct sockaddr *bound,
                      char text[ADDRESS_TEXT_MAX])
{
    if (address->scheme == SCHEME_SHM)
        snprintf(text, ADDRESS_TEXT_MAX, "shm://%s", address->name);
    else
        describe(address->scheme, address->name, bound, text, ADDRESS_TEXT_MAX);
}

void address_describe_peer(enum scheme scheme, const struct sockaddr *peer, char text[PEAL_PEER_BYTES])
{
    char host[INET6_ADDRSTRLEN] = "";

    (void)getnameinfo(peer, sizeof(struct sockaddr_in6), host, sizeof host, NULL, 0, NI_NUMERICHOST);
    describe(scheme, host, peer, text, PEAL_PEER_BYTES);
}
