/* Describes the ports of a channel's rails, and pairs them with a peer's. Any thread but a poller. */
#include "runtime/connect/rails/pairing.h"

#include "verbs/device/gid.h"

enum {
    /* The rest of an address names the host, and is alike only by chance. */
    IPV4_PREFIX_BITS_MAX = 96 + 24,
    PREFIX_BITS_MAX = 64,
};

void rail_ports_query(const struct peal_runtime *runtime, const struct peal_transport *transport,
                      uint32_t count, struct rail_port ports[RAILS_MAX])
{
    const int32_t gid_index =
        transport->gid_index ? (int32_t)setting_or(transport->gid_index, 0) : GID_INDEX_ANY;

    for (uint32_t i = 0; i < count; i++) {
        const struct domain *domain = &runtime->set.domains.all[i + 1];
        struct gid_choice choice;

        ports[i] = (struct rail_port){.speed_mbps = domain_speed_mbps(domain)};
        if (gid_select(domain->context, domain->port, gid_index, NULL, &choice) == 0)
            memcpy(ports[i].gid, choice.entry.gid.raw, sizeof ports[i].gid);
    }
}

static uint32_t common_bits(const uint8_t a[16], const uint8_t b[16])
{
    const uint32_t limit = gid_is_ipv4(a) ? IPV4_PREFIX_BITS_MAX : PREFIX_BITS_MAX;
    uint32_t bits = 0;

    while (bits < limit && !((a[bits / 8] ^ b[bits / 8]) & 0x80 >> bits % 8))
        bits++;
    return bits;
}

void rail_ports_pair(const struct rail_port own[RAILS_MAX], const struct rail_port peers[RAILS_MAX],
                     uint32_t count, uint8_t partners[RAILS_MAX])
{
    uint32_t own_taken = 0;
    uint32_t peers_taken = 0;

    for (uint32_t left = count; left > 0; left--) {
        uint32_t best = 0;
        uint32_t best_merit = 0;

        for (uint32_t pair = 0; pair < count * count; pair++) {
            const uint32_t i = pair / count;
            const uint32_t j = pair % count;
            const uint32_t merit = 1 + 2 * common_bits(own[i].gid, peers[j].gid) + (i == j);

            if (merit > best_merit && !(own_taken & 1U << i) && !(peers_taken & 1U << j)) {
                best = pair;
                best_merit = merit;
            }
        }
        partners[best / count] = (uint8_t)(best % count);
        own_taken |= 1U << best / count;
        peers_taken |= 1U << best % count;
    }
}
