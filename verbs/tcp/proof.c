/* The frames of a join, and the tickets and proofs in them. Any thread. */
#include "verbs/tcp/join.h"

#include <endian.h>
#include <string.h>

#include "verbs/os/random.h"

void tcp_request_fields(struct wire *wire, struct tcp_request *request)
{
    wire_bytes(wire, request->ticket, sizeof request->ticket);
    wire_u32(wire, &request->to_poller);
    wire_u32(wire, &request->to_address);
    wire_u64(wire, &request->from.channel.runtime.words[0]);
    wire_u64(wire, &request->from.channel.runtime.words[1]);
    wire_u32(wire, &request->from.poller);
    wire_u32(wire, &request->from.channel.address);
    wire_u64(wire, &request->peer_timeout_ns);
    wire_bytes(wire, request->key, sizeof request->key);
    wire_bytes(wire, request->proof, sizeof request->proof);
}

void tcp_answer_fields(struct wire *wire, struct tcp_answer *answer)
{
    wire_u8(wire, &answer->has_link);
    wire_bytes(wire, answer->proof, sizeof answer->proof);
}

void tcp_ticket(const struct tcp_domain *tcp, uint32_t poller, uint32_t address,
                uint8_t ticket[TCP_KEY_BYTES])
{
    const uint32_t fields[] = {PROOF_TICKET, poller, address};

    secret_prove(tcp->key, fields, sizeof fields, ticket);
}

/* A proof is good for one channel, one step and one direction. It does not give the link's key away. */
void tcp_prove(const struct tcp_link *link, enum proof_kind kind, bool by_its_dialer,
               const struct tcp_request *request, uint8_t proof[TCP_KEY_BYTES])
{
    uint32_t fields[4 + TCP_KEY_BYTES / sizeof(uint32_t)] = {htobe32(kind), htobe32(by_its_dialer),
                                                             htobe32(request->to_address),
                                                             htobe32(request->from.channel.address)};

    memcpy(&fields[4], request->ticket, TCP_KEY_BYTES);
    secret_prove(link->key, fields, sizeof fields, proof);
}

bool tcp_is_proved(const struct tcp_link *link, enum proof_kind kind, const struct tcp_request *request,
                   const uint8_t proof[TCP_KEY_BYTES])
{
    uint8_t expected[TCP_KEY_BYTES];

    tcp_prove(link, kind, !link->was_dialed, request, expected);
    return secret_proofs_equal(expected, proof);
}

void tcp_make_key(uint8_t key[TCP_KEY_BYTES])
{
    const uint64_t words[] = {random_u64(), random_u64()};

    memcpy(key, words, TCP_KEY_BYTES);
}
