/* Reads an mcast:// address, and checks that the runtime can use it. On the calling thread. */
#include "runtime/feed/mcast.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

#include "ring/base/clock.h"
#include "verbs/base/error.h"
#include "verbs/mcast/packet.h"
#include "verbs/mcast/seal.h"

static const char prefix[] = "mcast://";

bool is_mcast_address(const char *text)
{
    return text && strncmp(text, prefix, strlen(prefix)) == 0;
}

static int parse(struct sockaddr_in *group, const char *text)
{
    const size_t length = strcspn(text, ":");
    char host[INET_ADDRSTRLEN] = "";

    if (length < sizeof host)
        memcpy(host, text, length);
    *group = (struct sockaddr_in){.sin_family = AF_INET};
    if (!text[length] || inet_pton(AF_INET, host, &group->sin_addr) != 1 ||
        !IN_MULTICAST(ntohl(group->sin_addr.s_addr)))
        return refuse(EINVAL, "the address must be mcast://GROUP:PORT, with an IPv4 multicast group");

    const char *digits = text + length + 1;
    const unsigned long port = strtoul(digits, NULL, 10);
    if (digits[strspn(digits, "0123456789")] || port < 1 || port > UINT16_MAX)
        return refuse(EINVAL, "the port must be a number from 1 to 65535");
    group->sin_port = htons((uint16_t)port);
    return 0;
}

int mcast_terms_read(struct membership_terms *terms, struct peal_runtime *runtime, const char *text,
                     int64_t timeout_ns)
{
    *terms = (struct membership_terms){.deadline_ns = deadline_after(timeout_ns)};

    const int result = parse(&terms->group, text + strlen(prefix));
    if (result < 0)
        return result;

    KEEP_DOMAINS(runtime);
    const struct domain *domain = runtime_default_domain(runtime);
    if (domain->provider->is_verbs)
        snprintf(terms->device, sizeof terms->device, "%s", domain_name(domain));
    terms->port = domain->port;
    terms->traffic_class =
        (uint8_t)setting_or(runtime->config.transport.traffic_class, domain->traffic_class);
    return 0;
}

uint32_t mcast_overhead(const struct peal_runtime *runtime)
{
    return PACKET_HEADER_BYTES + (runtime->secret ? SEAL_BYTES : 0U);
}

int mcast_check_mtu(const struct peal_runtime *runtime, const struct membership *membership,
                    uint32_t message_size)
{
    const uint32_t most = membership->mtu - mcast_overhead(runtime);

    if (message_size > most)
        return refuse(EMSGSIZE, "message_size is %u, and one packet holds %u at this port's MTU of %u%s",
                      message_size, most, membership->mtu, runtime->secret ? ", with a secret_file" : "");
    return 0;
}
