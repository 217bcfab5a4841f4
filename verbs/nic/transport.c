/* Checks transport settings, on the thread that opens a runtime, a listener or a channel. */
#include "verbs/nic/transport.h"

#include "verbs/base/error.h"
#include "verbs/device/gid.h"
#include "verbs/device/loss.h"

enum {
    TIMER_CODES = 32,
    /* The bounds of the default ack timeout. A lost packet that no other follows stalls its channel so long.
     */
    ACK_CODE_LEAST = 14, /* 67 ms */
    ACK_CODE_MOST = 20,  /* 4.3 s */
    TRIES = 7,           /* with the default retry_count */
};

int domain_query_port(const struct domain *domain, struct ibv_port_attr *port)
{
    errno = ibv_query_port(domain->context, domain->port, port);
    if (errno)
        return refuse_errno("cannot query port %u of %s", domain->port, domain_name(domain));
    return port->state == IBV_PORT_ACTIVE
               ? 0
               : refuse(ENETDOWN, "port %u of %s is down", domain->port, domain_name(domain));
}

bool domain_port_is_down(const struct domain *domain)
{
    struct ibv_port_attr port;
    const int error = ibv_query_port(domain->context, domain->port, &port);

    return error ? error_is_of_lost_device(error) : port.state != IBV_PORT_ACTIVE;
}

/* Returns the P_Key, or a negative errno. An entry that is empty, or past the table's end, gives 0. */
static int read_pkey(const struct domain *domain, uint32_t index)
{
    __be16 pkey = 0;

    errno = 0;
    if (ibv_query_pkey(domain->context, domain->port, (int)index, &pkey) != 0)
        return error_is_shortage(errno) ? refuse_errno("cannot read the P_Keys of %s", domain_name(domain))
                                        : 0;
    return be16toh(pkey) & PKEY_PARTITION ? be16toh(pkey) : 0;
}

/* An empty entry would be taken, and would show only as a timeout. */
static int check_pkey(uint32_t index, const struct domain *domain)
{
    if (read_pkey(domain, index) == 0)
        return refuse(EINVAL, "pkey_index is %u, and that entry of port %u of %s is empty", index,
                      domain->port, domain_name(domain));
    return 0;
}

int find_pkeys(const struct peal_transport *transport, const struct domain *domain, uint16_t indexes[2],
               uint16_t pkeys[2])
{
    const uint32_t first = setting_or(transport->pkey_index, 0);
    const uint32_t end = transport->pkey_index ? first + 1 : domain->device.max_pkeys;

    pkeys[0] = pkeys[1] = 0;
    for (uint32_t index = first; index < end && !(pkeys[1] & PKEY_FULL_MEMBER); index++) {
        const int pkey = read_pkey(domain, index);

        if (pkey < 0)
            return pkey;
        if (pkey != 0 && (pkeys[0] == 0 || pkey == (pkeys[0] | PKEY_FULL_MEMBER))) {
            indexes[0] = indexes[1] = (uint16_t)index;
            pkeys[0] = pkeys[1] = (uint16_t)pkey;
        } else if (pkey & PKEY_FULL_MEMBER) {
            indexes[1] = (uint16_t)index;
            pkeys[1] = (uint16_t)pkey;
        }
    }
    return 0;
}

int nic_check_transport(const struct peal_transport *transport, const struct domain *domain)
{
    struct ibv_port_attr port;
    struct gid_choice gid;
    int result = domain_query_port(domain, &port);

    if (result < 0)
        return result;

    const struct limit {
        const char *key;
        uint32_t setting;
        uint32_t minimum;
        uint32_t maximum;
    } limits[] = {
        {"inline_size", transport->inline_size, 0, domain->can.max_inline},
        {"path_mtu", transport->path_mtu, 256, port_mtu_bytes(&port)},
        {"read_depth", transport->read_depth, 1,
         (uint32_t)MIN(domain->device.max_qp_init_rd_atom, UINT8_MAX)},
        {"responder_depth", transport->responder_depth, 1,
         (uint32_t)MIN(domain->device.max_qp_rd_atom, UINT8_MAX)},
        {"pkey_index", transport->pkey_index, 0, (uint32_t)MAX(port.pkey_tbl_len, 1) - 1},
    };
    for (const struct limit *limit = limits; result == 0 && limit < limits + ARRAY_LENGTH(limits); limit++)
        result = domain_check_setting(domain, limit->key, limit->setting, limit->minimum, limit->maximum);
    if (result == 0 && transport->pkey_index)
        result = check_pkey(setting_or(transport->pkey_index, 0), domain);
    if (result < 0 || transport->gid_index == 0)
        return result;
    result =
        gid_select(domain->context, domain->port, (int32_t)setting_or(transport->gid_index, 0), NULL, &gid);
    return result < 0 ? refuse(-result, "gid_index: %s", peal_error()) : 0;
}

/* Code n is 4.096 us times 2^n, and 0 means never. */
uint8_t ack_timeout_code(int64_t timeout_ns)
{
    uint8_t code = 1;

    while (code < TIMER_CODES - 1 && INT64_C(4096) << code < timeout_ns)
        code++;
    return code;
}

uint8_t default_ack_timeout_code(int64_t peer_timeout_ns)
{
    uint8_t code = ACK_CODE_MOST;

    while (code > ACK_CODE_LEAST && (INT64_C(4096) << code) * TRIES > peer_timeout_ns)
        code--;
    return code;
}

/* The steps run 10, 20, 30, 40, 60, 80, 120 us and so on from code 1. The longest is code 0. */
uint8_t rnr_timer_code(int64_t timer_ns)
{
    for (uint32_t code = 1; code < TIMER_CODES; code++)
        if ((code % 2 && code > 1 ? INT64_C(15000) : INT64_C(10000)) << code / 2 >= timer_ns)
            return (uint8_t)code;
    return 0;
}
